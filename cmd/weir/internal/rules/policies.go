// Package rules works out the inbound rules of pods from the cluster's objects,
// as the controller does.
package rules

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/internal/inboundpolicy"
)

// Policies are the InboundPolicies of one namespace, or of all.
type Policies struct {
	// Uncombined says that the controller is of a release in which one policy
	// governs a port whole. Versions cannot tell, since anybody may tag an image.
	// The status can: such a controller writes conditions and no rank.
	Uncombined bool

	byNamespace map[string][]*inboundpolicy.Policy // from the oldest
}

// NewPolicies takes the objects in any order.
func NewPolicies(objects []v1alpha1.InboundPolicy) *Policies {
	oldestFirst := func(a, b v1alpha1.InboundPolicy) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	}
	policies := &Policies{byNamespace: map[string][]*inboundpolicy.Policy{}}
	for _, object := range slices.SortedFunc(slices.Values(objects), oldestFirst) {
		policies.byNamespace[object.Namespace] = append(policies.byNamespace[object.Namespace], inboundpolicy.New(&object))
		if len(object.Status.Conditions) > 0 && object.Status.Rank == "" {
			policies.Uncombined = true
		}
	}
	return policies
}

// InForce returns the rules that the installed controller gives a meshed pod.
func (p *Policies) InForce(pod *Pod, chartStrict bool) inboundpolicy.Rules {
	if p.Uncombined {
		return p.oldestWins(pod, chartStrict)
	}
	return p.combined(pod, chartStrict)
}

func (p *Policies) combined(pod *Pod, chartStrict bool) inboundpolicy.Rules {
	return inboundpolicy.Combine(&pod.Pod, p.byNamespace[pod.namespace], chartStrict)
}

// Pod is a meshed pod.
type Pod struct {
	inboundpolicy.Pod
	namespace string
}

// NewPod returns nil for a pod that no policy can cover.
func NewPod(from *corev1.Pod) *Pod {
	inbound, meshed := inboundpolicy.InboundPorts(from)
	if !meshed {
		return nil
	}
	pod := &Pod{namespace: from.Namespace}
	pod.Labels, pod.Inbound = labels.Set(from.Labels), inbound
	for port := range inboundpolicy.TCPPorts(from) {
		pod.Ports = append(pod.Ports, inboundpolicy.Port{Name: port.Name, Number: uint16(port.ContainerPort)})
	}
	return pod
}

package backends

import (
	"cmp"
	"net/netip"
	"reflect"
	"slices"
	"time"
	"unique"

	"github.com/spiffe/go-spiffe/v2/spiffeid"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/lru"

	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/inboundpolicy"
	"github.com/weirmesh/weir/internal/mesh"
	"github.com/weirmesh/weir/internal/workload"
)

// Pod is what routing and inbound policy need of a Pod. It is immutable.
type Pod struct {
	Name        types.NamespacedName
	UID         string
	Created     time.Time
	Labels      Labels
	IPs         []netip.Addr // none once it has finished, for they are given out again
	Node        string       // empty until it is scheduled
	HostPorts   []HostPort   // TCP only
	HostNetwork bool
	Terminating bool
	Finished    bool
	Sidecar     *Sidecar // nil outside the mesh
}

// Sidecar is what a meshed pod has beyond any other. Pods may share one.
type Sidecar struct {
	Identity string
	Workload endpoints.Workload
	Inbound  mesh.InboundPorts
	Ports    []inboundpolicy.Port // the containers', TCP only
}

// HostPort is a port of a pod's node that leads to the pod.
type HostPort struct {
	IP             netip.Addr // not valid for all of the node's addresses
	Number, Target uint16
}

// Identity returns the SPIFFE ID of a service account. Kubernetes allows no
// character in either name that SPIFFE forbids.
func Identity(domain spiffeid.TrustDomain, namespace, account string) string {
	return domain.IDString() + "/ns/" + namespace + "/sa/" + account
}

// NewPod gives a meshed pod an identity in domain.
func NewPod(from *corev1.Pod, domain spiffeid.TrustDomain) *Pod {
	p := &Pod{
		Name:        types.NamespacedName{Namespace: from.Namespace, Name: from.Name},
		UID:         string(from.UID),
		Created:     from.CreationTimestamp.UTC(),
		Labels:      NewLabels(from.Labels),
		Node:        unique.Make(from.Spec.NodeName).Value(),
		HostNetwork: from.Spec.HostNetwork,
		Terminating: from.DeletionTimestamp != nil,
		Finished:    from.Status.Phase == corev1.PodSucceeded || from.Status.Phase == corev1.PodFailed,
	}
	for _, entry := range from.Status.PodIPs {
		if ip, ok := parseIP(entry.IP); ok && !p.Finished {
			p.IPs = append(p.IPs, ip)
		}
	}
	for port := range inboundpolicy.TCPPorts(from) {
		if port.HostPort != 0 && !p.Finished {
			p.HostPorts = append(p.HostPorts, newHostPort(port))
		}
	}
	if inbound, meshed := inboundpolicy.InboundPorts(from); meshed {
		p.Sidecar = &Sidecar{Identity: Identity(domain, from.Namespace, from.Spec.ServiceAccountName), Workload: workload.Of(from), Inbound: inbound}
		for port := range inboundpolicy.TCPPorts(from) {
			if port.Name != "" {
				p.Sidecar.Ports = append(p.Sidecar.Ports, inboundpolicy.Port{Name: port.Name, Number: portNumber(port.ContainerPort)})
			}
		}
	}
	return p
}

// recentWorkloads is how many workloads' pods may come at one time and still share.
const recentWorkloads = 1024

// PodReducer returns [NewPod] for a stream of pods. Those of a workload are listed
// and made together, and it gives them one [Sidecar].
func PodReducer(domain spiffeid.TrustDomain) func(*corev1.Pod) *Pod {
	type key struct {
		identity string
		workload endpoints.Workload
	}
	latest := lru.New(recentWorkloads) // *Sidecar by key
	return func(from *corev1.Pod) *Pod {
		p := NewPod(from, domain)
		if p.Sidecar == nil {
			return p
		}
		of := key{p.Sidecar.Identity, p.Sidecar.Workload}
		if known, _ := latest.Get(of); reflect.DeepEqual(known, p.Sidecar) {
			p.Sidecar = known.(*Sidecar)
		} else {
			latest.Add(of, p.Sidecar)
		}
		return p
	}
}

func newHostPort(from *corev1.ContainerPort) HostPort {
	port := HostPort{Number: portNumber(from.HostPort), Target: portNumber(from.ContainerPort)}
	if ip, ok := parseIP(from.HostIP); ok && !ip.IsUnspecified() {
		port.IP = ip
	}
	return port
}

// Starting reports that the pod is meshed and may have an IP that it has not reported.
func (p *Pod) Starting() bool {
	return p != nil && p.Sidecar != nil && p.Node != "" && len(p.IPs) == 0 && !p.Finished
}

// Workload is the zero value outside the mesh.
func (p *Pod) Workload() endpoints.Workload {
	if p.Sidecar == nil {
		return endpoints.Workload{}
	}
	return p.Sidecar.Workload
}

// IdentityAt returns the identity that answers at a port, or "" if no sidecar
// takes the port or p is nil.
func (p *Pod) IdentityAt(port uint16) string {
	if p == nil || p.Sidecar == nil || !p.Sidecar.Inbound.Takes(port) {
		return ""
	}
	return p.Sidecar.Identity
}

// Owner picks from the pods that report one IP the one that has it now: not one
// that terminates, and then the newest. It is nil for a node's IP.
func Owner(holders []*Pod) *Pod {
	if len(holders) == 0 {
		return nil
	}
	owner := slices.MinFunc(holders, func(a, b *Pod) int {
		return cmp.Or(trueFirst(!a.Terminating, !b.Terminating), b.Created.Compare(a.Created), cmp.Compare(a.UID, b.UID))
	})
	if owner.HostNetwork {
		return nil
	}
	return owner
}

// WithPods returns a copy of the slice whose members are joined to their pods,
// given the pods that report each IP.
//
// Kubernetes lists a pod only after the pod has reported its IP. So if it lists
// one that is not known, either that has ended or the news of it is on its way,
// and it may be meshed. Other slices can name hosts that are no pods, so
// mayBeMeshed decides for those of their members whose IP no pod reports.
func (s *Slice) WithPods(holders func(netip.Addr) []*Pod, mayBeMeshed func(*Member) bool) *Slice {
	joined := *s
	joined.Members = slices.Clone(s.Members)
	for i := range joined.Members {
		m := &joined.Members[i]
		pods := holders(m.IP)
		owner := Owner(pods)
		if at := slices.IndexFunc(pods, func(p *Pod) bool { return p.UID == m.UID }); at >= 0 {
			// A pod's IP is given out again before the pod is seen to have ended.
			m.Pod, m.Unverified = pods[at], pods[at].Sidecar == nil && owner != nil && owner.Sidecar != nil
			m.UID = m.Pod.UID // the same text, kept once
		} else {
			m.Pod, m.Unverified = owner, s.OfPods || len(pods) == 0 && mayBeMeshed(m)
		}
	}
	return &joined
}

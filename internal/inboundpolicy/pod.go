package inboundpolicy

import (
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/weirmesh/weir/internal/inject"
	"github.com/weirmesh/weir/internal/mesh"
)

// Pod is what policies can tell of a meshed pod.
type Pod struct {
	Labels  labels.Labels
	Inbound mesh.InboundPorts
	// Ports are the containers' TCP ports. Those with no name need not be there.
	Ports []Port
}

// Port is a container's port. Several containers may use one name.
type Port struct {
	Name   string
	Number uint16
}

// Find returns the numbers that a policy's port stands for, of those that the sidecar takes.
func (p *Pod) Find(port intstr.IntOrString) []uint16 {
	return slices.DeleteFunc(p.numbers(port), func(number uint16) bool { return !p.Inbound.Takes(number) })
}

// Has reports whether a policy's port stands for any, behind the sidecar or not.
func (p *Pod) Has(port intstr.IntOrString) bool { return len(p.numbers(port)) > 0 }

func (p *Pod) numbers(port intstr.IntOrString) (numbers []uint16) {
	if port.Type == intstr.Int {
		return []uint16{uint16(port.IntVal)}
	}
	for _, declared := range p.Ports {
		if declared.Name == port.StrVal {
			numbers = append(numbers, declared.Number)
		}
	}
	return numbers
}

// InboundPorts says which ports a pod's sidecar takes, if it has one. It goes by the
// containers, since labels and annotations can be edited while a pod runs.
func InboundPorts(pod *corev1.Pod) (ports mesh.InboundPorts, meshed bool) {
	first, _ := inject.Containers(pod)
	if first == nil {
		return ports, false
	}
	return mesh.InboundPortsOf(first.Args), true
}

// IsMeshed reports whether a pod has Weir's containers, and so whether policies can cover it.
func IsMeshed(pod *corev1.Pod) bool { return inject.HasContainers(pod) }

// TCPPorts yields those that a pod's containers declare.
func TCPPorts(pod *corev1.Pod) iter.Seq[*corev1.ContainerPort] {
	return func(yield func(*corev1.ContainerPort) bool) {
		for _, containers := range [][]corev1.Container{pod.Spec.Containers, pod.Spec.InitContainers} {
			for i := range containers {
				for j := range containers[i].Ports {
					port := &containers[i].Ports[j]
					if port.Protocol != corev1.ProtocolTCP {
						continue
					}
					if !yield(port) {
						return
					}
				}
			}
		}
	}
}

package edges

import (
	"iter"
	"maps"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/internal/inboundpolicy"
)

// closeDelay is how long after its pod has ended a connection may still be seen to close.
const closeDelay = time.Minute

// Inventory is the objects that the user may list, which give names to addresses.
type Inventory struct {
	byNamespace map[string][]*corev1.Pod
	byWorkload  map[Party][]*corev1.Pod
	byAddress   map[netip.Addr][]*corev1.Pod // from the last to start
	nodes       map[netip.Addr]string
	podNetworks []netip.Prefix
	services    map[types.NamespacedName]*corev1.Service
}

// NewInventory takes whether pods has those of every namespace. If not, an address that none of them has may still be a pod's.
func NewInventory(pods []corev1.Pod, allPods bool, nodes []corev1.Node, services []corev1.Service) *Inventory {
	in := &Inventory{
		byNamespace: map[string][]*corev1.Pod{}, byWorkload: map[Party][]*corev1.Pod{}, byAddress: map[netip.Addr][]*corev1.Pod{},
		nodes: map[netip.Addr]string{}, services: map[types.NamespacedName]*corev1.Service{},
	}
	for i := range pods {
		in.addPod(&pods[i])
	}
	for _, holders := range in.byAddress {
		slices.SortFunc(holders, func(a, b *corev1.Pod) int { return started(b).Compare(started(a)) })
	}
	for i := range nodes {
		in.addNode(&nodes[i], allPods)
	}
	for i := range services {
		in.services[types.NamespacedName{Namespace: services[i].Namespace, Name: services[i].Name}] = &services[i]
	}
	return in
}

func (in *Inventory) addPod(pod *corev1.Pod) {
	if !pod.Spec.HostNetwork {
		for _, address := range AddressesOf(pod) {
			in.byAddress[address] = append(in.byAddress[address], pod)
		}
	}
	if cluster.Finished(pod) {
		return
	}
	in.byNamespace[pod.Namespace] = append(in.byNamespace[pod.Namespace], pod)
	owner := WorkloadOf(pod)
	in.byWorkload[owner] = append(in.byWorkload[owner], pod)
	for _, host := range pod.Status.HostIPs { // for a user who may not list nodes
		in.addNodeAddress(host.IP, pod.Spec.NodeName)
	}
}

func (in *Inventory) addNode(node *corev1.Node, allPods bool) {
	for _, a := range node.Status.Addresses {
		in.addNodeAddress(a.Address, node.Name)
	}
	for _, text := range node.Spec.PodCIDRs {
		network, err := netip.ParsePrefix(text)
		if err != nil || !allPods {
			continue
		}
		in.podNetworks = append(in.podNetworks, network)
		// Network plugins give the first two to the node's tunnel and bridge, and NAT uses them as sources.
		in.nodes[network.Addr()], in.nodes[network.Addr().Next()] = node.Name, node.Name
	}
}

func (in *Inventory) addNodeAddress(text, node string) {
	if address, err := netip.ParseAddr(text); err == nil {
		in.nodes[address] = node
	}
}

// WhoHad returns who had an address when it was seen, and whether that party may have it still.
func (in *Inventory) WhoHad(address netip.Addr, seen time.Time) (_ Party, current bool) {
	address = address.Unmap()
	holders := in.byAddress[address]
	for i, pod := range holders {
		if !started(pod).After(seen) && !endedBefore(pod, seen.Add(-closeDelay)) {
			return WorkloadOf(pod), i == 0 && !cluster.Finished(pod)
		}
	}
	if len(holders) > 0 {
		return Party{Kind: KindGonePod, Name: address.String()}, false
	}
	if node, ok := in.nodes[address]; ok {
		return Party{Kind: KindNode, Name: node}, true
	}
	if slices.ContainsFunc(in.podNetworks, func(network netip.Prefix) bool { return network.Contains(address) }) {
		return Party{Kind: KindGonePod, Name: address.String()}, false
	}
	return Party{Kind: KindAddress, Name: address.String()}, true
}

// PodsOf returns those of a workload, or the meshed ones of an account.
func (in *Inventory) PodsOf(party Party) []*corev1.Pod {
	if party.Kind != KindAccount {
		return in.byWorkload[party]
	}
	return slices.DeleteFunc(slices.Clone(in.byNamespace[party.Namespace]), func(pod *corev1.Pod) bool {
		return pod.Spec.ServiceAccountName != party.Name || !inboundpolicy.IsMeshed(pod)
	})
}

// Workloads yields each with its pods that have not finished, in no order.
func (in *Inventory) Workloads() iter.Seq2[Party, []*corev1.Pod] { return maps.All(in.byWorkload) }

// Services yields them in no order.
func (in *Inventory) Services() iter.Seq[*corev1.Service] { return maps.Values(in.services) }

// Target is a port of a party.
type Target struct {
	Party
	Port uint16
}

// Targets returns the workloads behind a Service's port. It is not known if the Service could not be listed.
func (in *Inventory) Targets(service Target) (all []Target, known bool) {
	object := in.services[types.NamespacedName{Namespace: service.Namespace, Name: service.Name}]
	if object == nil || len(object.Spec.Selector) == 0 {
		return nil, false
	}
	i := slices.IndexFunc(object.Spec.Ports, func(p corev1.ServicePort) bool {
		return p.Port == int32(service.Port) && p.Protocol == corev1.ProtocolTCP
	})
	if i < 0 {
		return nil, false
	}
	selector := labels.SelectorFromValidatedSet(object.Spec.Selector)
	for _, pod := range in.byNamespace[service.Namespace] {
		if !selector.Matches(labels.Set(pod.Labels)) {
			continue
		}
		if t := (Target{WorkloadOf(pod), portOf(pod, object.Spec.Ports[i].TargetPort)}); t.Port != 0 && !slices.Contains(all, t) {
			all = append(all, t)
		}
	}
	return all, true
}

// portOf returns zero for a name that the pod lacks.
func portOf(pod *corev1.Pod, port intstr.IntOrString) uint16 {
	if port.Type == intstr.Int {
		return uint16(port.IntVal)
	}
	for declared := range inboundpolicy.TCPPorts(pod) {
		if declared.Name == port.StrVal {
			return uint16(declared.ContainerPort)
		}
	}
	return 0
}

// AddressesOf returns those that a pod reports.
func AddressesOf(pod *corev1.Pod) (all []netip.Addr) {
	for _, ip := range pod.Status.PodIPs {
		if address, err := netip.ParseAddr(ip.IP); err == nil {
			all = append(all, address)
		}
	}
	return all
}

// started is no later than when the pod got its addresses.
func started(pod *corev1.Pod) time.Time {
	if pod.Status.StartTime == nil {
		return pod.CreationTimestamp.Time
	}
	return pod.Status.StartTime.Time
}

func endedBefore(pod *corev1.Pod, t time.Time) bool {
	return cluster.Finished(pod) && !slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses),
		func(c corev1.ContainerStatus) bool {
			return c.State.Terminated != nil && !c.State.Terminated.FinishedAt.Time.Before(t)
		})
}

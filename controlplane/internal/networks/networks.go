// Package networks works out where a meshed pod or a Service may be. The result
// goes to every sidecar at each change, so it is coarse: it takes in the
// neighbours of what it has seen, where the next pod or node is likely to appear.
// It does no I/O and takes no locks.
//
// The networks are:
//
//   - all ports of the chart's clusterNetworks;
//   - all ports of the podNetwork around each pod's IP and each Node's pod range, unless clusterNetworks holds that;
//   - all ports of the ServiceCIDRs or, in a cluster with none, of the podNetwork around each cluster IP;
//   - in the subnet around each Node's addresses, the ports 30000 to 32767, any other node port, and meshed pods'
//     host ports;
//   - in the subnet around each load balancer IP and external IP, the ports of the Services that have such an IP.
//
// The subnet around an endpoint that a Service lists elsewhere is sent apart, with such endpoints' ports. Calls
// there enter the sidecar, since they may have a policy, but they do not depend on the controller.
package networks

import (
	"maps"
	"net/netip"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/endpoints"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
)

// Past these, a network's prefixes are shortened or its ports are joined into one range.
const (
	maxPrefixes = 256
	maxPorts    = 64
)

// size is the length of a prefix in each family.
type size struct{ ipv4, ipv6 int }

var (
	// podNetwork is the most that an AWS VPC's block can be, and a usual cluster's pod network.
	podNetwork = size{16, 56}
	// subnet is a usual network of hosts.
	subnet = size{24, 64}
)

// widen returns the prefix of this size that holds p, or p if that is wider.
func (s size) widen(p netip.Prefix) netip.Prefix {
	bits := s.ipv6
	if p.Addr().Is4() {
		bits = s.ipv4
	}
	return netip.PrefixFrom(p.Addr(), min(bits, p.Bits())).Masked()
}

func single(ip netip.Addr) netip.Prefix { return netip.PrefixFrom(ip, ip.BitLen()) }

// Index follows the cluster's objects. In its Replace methods, either may be nil.
type Index struct {
	configured    []netip.Prefix
	serviceRanges map[string][]netip.Prefix // by ServiceCIDR

	podRanges     counts[netip.Prefix] // as Nodes give them
	pods          counts[netip.Prefix] // around pods and pod ranges
	clusterIPs    counts[netip.Prefix] // around them, for a cluster with no ServiceCIDR
	nodes         counts[netip.Prefix]
	nodePorts     counts[uint16] // outside the default range, and meshed pods' host ports
	external      counts[netip.Prefix]
	externalPorts counts[uint16]
	listed        counts[netip.Prefix] // around endpoints that are not on the pods' network
	listedPorts   counts[uint16]

	wire    *discoveryv1.Networks
	changed bool // since wire was made
}

// NewIndex starts with the networks that the user has listed, within which it guesses nothing.
func NewIndex(configured []netip.Prefix) *Index {
	x := &Index{
		configured: configured, serviceRanges: map[string][]netip.Prefix{},
		podRanges: counts[netip.Prefix]{}, pods: counts[netip.Prefix]{}, clusterIPs: counts[netip.Prefix]{},
		nodes: counts[netip.Prefix]{}, nodePorts: counts[uint16]{}, external: counts[netip.Prefix]{}, externalPorts: counts[uint16]{},
		listed: counts[netip.Prefix]{}, listedPorts: counts[uint16]{},
	}
	x.wire = x.encode()
	return x
}

// counts has the keys that some object accounts for.
type counts[K comparable] map[K]int

// count adds by to a key's count, and notes if that makes the key come or go.
func count[K comparable](x *Index, in counts[K], key K, by int) {
	before := len(in)
	in[key] += by
	if in[key] == 0 {
		delete(in, key)
	}
	x.changed = x.changed || len(in) != before
}

// replace counts the new object first, so that what both have never goes.
func replace[T any](old, next *T, add func(*T, int)) {
	if next != nil {
		add(next, +1)
	}
	if old != nil {
		add(old, -1)
	}
}

// countAround counts the pod network that p is in, unless the user has listed it.
func (x *Index) countAround(in counts[netip.Prefix], p netip.Prefix, by int) {
	if !slices.ContainsFunc(x.configured, func(c netip.Prefix) bool { return c.Bits() <= p.Bits() && c.Contains(p.Addr()) }) {
		count(x, in, podNetwork.widen(p), by)
	}
}

func (x *Index) countNodePort(port uint16, by int) {
	if port != 0 && !endpoints.DefaultNodePorts.Contains(port) {
		count(x, x.nodePorts, port, by)
	}
}

// ReplacePod follows a change of a pod.
func (x *Index) ReplacePod(old, next *backends.Pod) {
	replace(old, next, func(pod *backends.Pod, by int) {
		if pod.HostNetwork {
			return
		}
		for _, ip := range pod.IPs {
			x.countAround(x.pods, single(ip), by)
		}
		for _, port := range pod.HostPorts {
			if pod.IdentityAt(port.Target) != "" {
				x.countNodePort(port.Number, by)
			}
		}
	})
}

// ReplaceNode follows a change of a node.
func (x *Index) ReplaceNode(old, next *backends.Node) {
	replace(old, next, func(node *backends.Node, by int) {
		for _, pods := range node.PodRanges {
			count(x, x.podRanges, pods, by)
			x.countAround(x.pods, pods, by)
		}
		for _, ip := range node.IPs {
			if !contain(node.PodRanges, ip) {
				count(x, x.nodes, subnet.widen(single(ip)), by)
			}
		}
	})
}

// ReplaceService follows a change of a Service.
func (x *Index) ReplaceService(old, next *backends.ServiceInfo) {
	replace(old, next, func(service *backends.ServiceInfo, by int) {
		for _, ip := range service.ClusterIPs {
			x.countAround(x.clusterIPs, single(ip), by)
		}
		external := slices.Concat(service.ExternalIPs, service.BalancerIPs)
		for _, ip := range external {
			count(x, x.external, subnet.widen(single(ip)), by)
		}
		for _, port := range service.Ports {
			x.countNodePort(port.NodePort, by)
			if len(external) > 0 {
				count(x, x.externalPorts, port.Number, by)
			}
		}
	})
}

// ReplaceSlice follows a change of an EndpointSlice that has been joined to its pods.
func (x *Index) ReplaceSlice(old, next *backends.Slice) {
	replace(old, next, func(slice *backends.Slice, by int) {
		lists := false
		for m := range slice.All() {
			if m.Pod == nil && !slice.OfPods || m.Pod != nil && m.Pod.HostNetwork {
				count(x, x.listed, subnet.widen(single(m.IP)), by)
				lists = true
			}
		}
		if lists {
			for _, port := range slice.Ports {
				count(x, x.listedPorts, port, by)
			}
		}
	})
}

// SetServiceRanges records a ServiceCIDR, or forgets it if there are no ranges.
func (x *Index) SetServiceRanges(name string, ranges []netip.Prefix) {
	x.changed = true
	if len(ranges) == 0 {
		delete(x.serviceRanges, name)
	} else {
		x.serviceRanges[name] = ranges
	}
}

func contain(prefixes []netip.Prefix, ip netip.Addr) bool {
	return slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(ip) })
}

// covers reports whether any key holds ip, at a cost that their number does not change.
func covers(prefixes counts[netip.Prefix], ip netip.Addr) bool {
	for bits := ip.BitLen(); bits >= 0; bits-- {
		if prefixes[netip.PrefixFrom(ip, bits).Masked()] > 0 {
			return true
		}
	}
	return false
}

// Reserved reports whether Kubernetes keeps ip for a Service or a pod.
func (x *Index) Reserved(ip netip.Addr) bool {
	for _, ranges := range x.serviceRanges {
		if contain(ranges, ip) {
			return true
		}
	}
	return covers(x.podRanges, ip)
}

// AmongPods reports whether a pod could be given ip.
func (x *Index) AmongPods(ip netip.Addr) bool { return contain(x.configured, ip) || covers(x.pods, ip) }

// Wire returns the networks as of the last [Index.Refresh]. It returns the same
// pointer until they change. The result must not be modified.
func (x *Index) Wire() *discoveryv1.Networks { return x.wire }

// Refresh brings [Index.Wire] up to date.
func (x *Index) Refresh() {
	if !x.changed {
		return
	}
	x.changed = false
	if wire := x.encode(); !proto.Equal(wire, x.wire) {
		x.wire = wire
	}
}

func (x *Index) encode() *discoveryv1.Networks {
	cluster := slices.AppendSeq(slices.Clone(x.configured), maps.Keys(x.pods))
	for _, ranges := range x.serviceRanges {
		cluster = append(cluster, ranges...)
	}
	if len(x.serviceRanges) == 0 {
		cluster = slices.AppendSeq(cluster, maps.Keys(x.clusterIPs))
	}
	usual := &discoveryv1.PortRange{First: uint32(endpoints.DefaultNodePorts.First), Last: uint32(endpoints.DefaultNodePorts.Last)}
	listed := &discoveryv1.Network{Ports: encodePorts(x.listedPorts)}
	if len(listed.Ports) > 0 { // since none would mean all
		listed.Prefixes = encodePrefixes(slices.Collect(maps.Keys(x.listed)))
	}
	return &discoveryv1.Networks{Listed: listed, Networks: []*discoveryv1.Network{
		{Prefixes: encodePrefixes(cluster)},
		{Prefixes: encodePrefixes(slices.Collect(maps.Keys(x.nodes))), Ports: append(encodePorts(x.nodePorts), usual)},
		{Prefixes: encodePrefixes(slices.Collect(maps.Keys(x.external))), Ports: encodePorts(x.externalPorts)},
	}}
}

// encodePrefixes may reorder and overwrite its argument.
func encodePrefixes(prefixes []netip.Prefix) (wire []string) {
	for limit := subnet; ; limit = (size{max(limit.ipv4-2, 0), max(limit.ipv6-4, 0)}) {
		slices.SortFunc(prefixes, netip.Prefix.Compare)
		prefixes = slices.Compact(prefixes)
		if len(prefixes) <= maxPrefixes {
			break
		}
		for i := range prefixes {
			prefixes[i] = limit.widen(prefixes[i])
		}
	}
	for _, prefix := range prefixes {
		wire = append(wire, prefix.String())
	}
	return wire
}

func encodePorts(ports counts[uint16]) (wire []*discoveryv1.PortRange) {
	sorted := slices.Sorted(maps.Keys(ports))
	if len(sorted) > maxPorts {
		return []*discoveryv1.PortRange{{First: uint32(sorted[0]), Last: uint32(sorted[len(sorted)-1])}}
	}
	for _, port := range sorted {
		wire = append(wire, &discoveryv1.PortRange{First: uint32(port), Last: uint32(port)})
	}
	return wire
}

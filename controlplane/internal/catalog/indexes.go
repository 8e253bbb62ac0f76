package catalog

import (
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/controlplane/internal/policy"
	"github.com/weirmesh/weir/controlplane/internal/routes"
)

// indexes are those of the catalog's stores. A key can have several holders even
// where Kubernetes allows one: after a relist, the next comes before the last is removed.
type indexes struct {
	servicesByIP       index[backends.ServiceInfo, netip.Addr]     // a cluster IP
	servicesByExternal index[backends.ServiceInfo, netip.AddrPort] // at an external or load balancer IP
	servicesByNodePort index[backends.ServiceInfo, uint16]
	slicesByIP         index[backends.Slice, netip.Addr]
	slicesByService    index[backends.Slice, types.NamespacedName]
	podsByIP           index[backends.Pod, netip.Addr]
	podsByHostPort     index[backends.Pod, hostPort]
	nodesByIP          index[backends.Node, netip.Addr]
	policiesByService  index[policy.Policy, types.NamespacedName]
	routesByAttachment index[routes.Route, attachment]
	routesByService    index[routes.Route, types.NamespacedName] // a parent or a backend
}

func addIndexes(c *Catalog) indexes {
	return indexes{
		servicesByIP:       addIndex(c.services, func(s *backends.ServiceInfo) []netip.Addr { return s.ClusterIPs }),
		servicesByExternal: addIndex(c.services, externalAddresses),
		servicesByNodePort: addIndex(c.services, nodePorts),
		slicesByIP:         addIndex(c.slices, memberIPs),
		slicesByService:    addIndex(c.slices, func(s *backends.Slice) []types.NamespacedName { return []types.NamespacedName{s.Service} }),
		podsByIP:           addIndex(c.pods, func(p *backends.Pod) []netip.Addr { return p.IPs }),
		podsByHostPort:     addIndex(c.pods, hostPorts),
		nodesByIP:          addIndex(c.nodes, func(n *backends.Node) []netip.Addr { return n.IPs }),
		policiesByService:  addIndex(c.policies, targets),
		routesByAttachment: addIndex(c.routes, attachments),
		routesByService:    addIndex(c.routes, namedServices),
	}
}

// hostPort is a port of one node.
type hostPort struct {
	node   string
	number uint16
}

func externalAddresses(service *backends.ServiceInfo) []netip.AddrPort {
	return addressesAt(service, service.ExternalIPs, service.BalancerIPs)
}

// addressesAt returns each of a Service's ports at each of the IPs.
func addressesAt(service *backends.ServiceInfo, ips ...[]netip.Addr) (addresses []netip.AddrPort) {
	for _, ip := range slices.Concat(ips...) {
		for _, port := range service.Ports {
			addresses = append(addresses, netip.AddrPortFrom(ip, port.Number))
		}
	}
	return addresses
}

func nodePorts(service *backends.ServiceInfo) []uint16 {
	ports := []uint16{service.HealthCheckPort}
	for _, port := range service.Ports {
		ports = append(ports, port.NodePort)
	}
	return slices.DeleteFunc(ports, func(port uint16) bool { return port == 0 })
}

func hostPorts(pod *backends.Pod) (ports []hostPort) {
	for _, port := range pod.HostPorts {
		ports = append(ports, hostPort{pod.Node, port.Number})
	}
	return ports
}

func memberIPs(slice *backends.Slice) (ips []netip.Addr) {
	for i := range slice.Members {
		ips = append(ips, slice.Members[i].IP)
	}
	return ips
}

func targets(p *policy.Policy) (services []types.NamespacedName) {
	for _, target := range p.Targets {
		services = append(services, target.Service)
	}
	return services
}

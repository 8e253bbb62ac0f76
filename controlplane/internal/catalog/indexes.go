package catalog

import (
	"net/netip"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/controlplane/internal/policy"
	"github.com/weirmesh/weir/internal/inboundpolicy"
)

// The indexes, and the types of their keys. A key can have several holders even
// where Kubernetes allows one: after a relist, the next comes before the last is removed.
const (
	byIP        = "ip"        // netip.Addr; of a Service, a cluster IP
	byExternal  = "external"  // netip.AddrPort, at an external or load balancer IP
	byNodePort  = "nodePort"  // nodePort
	byHostPort  = "hostPort"  // hostPort
	byService   = "service"   // types.NamespacedName
	byNamespace = "namespace" // namespace
)

var (
	serviceIndexes = toolscache.Indexers{
		byIP:       indexBy(func(s *backends.ServiceInfo) []netip.Addr { return s.ClusterIPs }),
		byExternal: indexBy(externalAddresses),
		byNodePort: indexBy(nodePorts),
	}
	sliceIndexes = toolscache.Indexers{
		byIP:      indexBy(memberIPs),
		byService: indexBy(func(s *backends.Slice) []types.NamespacedName { return []types.NamespacedName{s.Service} }),
	}
	podIndexes = toolscache.Indexers{
		byIP:        indexBy(func(p *backends.Pod) []netip.Addr { return p.IPs }),
		byHostPort:  indexBy(hostPorts),
		byNamespace: indexBy(func(p *backends.Pod) []namespace { return []namespace{namespace(p.Name.Namespace)} }),
	}
	nodeIndexes    = toolscache.Indexers{byIP: indexBy(func(n *backends.Node) []netip.Addr { return n.IPs })}
	policyIndexes  = toolscache.Indexers{byService: indexBy(targets)}
	inboundIndexes = toolscache.Indexers{
		byNamespace: indexBy(func(p *inboundpolicy.Policy) []namespace { return []namespace{namespace(p.Namespace)} }),
	}
)

type namespace string

func (n namespace) String() string { return string(n) }

// nodePort is a port of every node.
type nodePort uint16

func (p nodePort) String() string { return strconv.Itoa(int(p)) }

// hostPort is a port of one node.
type hostPort struct {
	node   string
	number uint16
}

func (p hostPort) String() string { return p.node + ":" + strconv.Itoa(int(p.number)) }

func externalAddresses(service *backends.ServiceInfo) (addresses []netip.AddrPort) {
	for _, ip := range slices.Concat(service.ExternalIPs, service.BalancerIPs) {
		for _, port := range service.Ports {
			addresses = append(addresses, netip.AddrPortFrom(ip, port.Number))
		}
	}
	return addresses
}

func nodePorts(service *backends.ServiceInfo) []nodePort {
	ports := []nodePort{nodePort(service.HealthCheckPort)}
	for _, port := range service.Ports {
		ports = append(ports, nodePort(port.NodePort))
	}
	return slices.DeleteFunc(ports, func(port nodePort) bool { return port == 0 })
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

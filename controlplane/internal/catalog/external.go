package catalog

import (
	"iter"
	"maps"
	"net/netip"
	"slices"

	"github.com/weirmesh/weir/controlplane/internal/backends"
)

// hostPort is a port of one node.
type hostPort struct {
	node   string
	number uint16
}

// externalAddresses yields a Service's ports at its external and load balancer IPs.
func externalAddresses(service *backends.Service) iter.Seq[netip.AddrPort] {
	return func(yield func(netip.AddrPort) bool) {
		for _, ip := range slices.Concat(service.ExternalIPs, service.BalancerIPs) {
			for _, port := range service.Ports {
				if !yield(netip.AddrPortFrom(ip, port.Number)) {
					return
				}
			}
		}
	}
}

// nodePorts returns the ports that a Service takes on every node.
func nodePorts(service *backends.Service) []uint16 {
	ports := []uint16{service.HealthCheckPort}
	for _, port := range service.Ports {
		ports = append(ports, port.NodePort)
	}
	return slices.DeleteFunc(ports, func(port uint16) bool { return port == 0 })
}

func (c *Catalog) indexExternal(service *backends.Service) {
	for addr := range externalAddresses(service) {
		c.servicesByAddress[addr] = append(c.servicesByAddress[addr], service)
	}
	for _, port := range nodePorts(service) {
		c.servicesByNodePort[port] = append(c.servicesByNodePort[port], service)
	}
}

func (c *Catalog) unindexExternal(service *backends.Service) {
	for addr := range externalAddresses(service) {
		unindex(c.servicesByAddress, addr, service)
	}
	for _, port := range nodePorts(service) {
		unindex(c.servicesByNodePort, port, service)
	}
}

// topicsOf yields, once each, the topics at the addresses of a Service, which may be nil.
func (c *Catalog) topicsOf(service *backends.Service) iter.Seq[*topic] {
	topics := map[*topic]bool{}
	if service == nil || len(c.topics) == 0 {
		return maps.Keys(topics)
	}
	for _, ip := range service.ClusterIPs {
		for _, t := range c.topics[ip] {
			topics[t] = true
		}
	}
	for addr := range externalAddresses(service) {
		topics[c.topics[addr.Addr()][addr.Port()]] = true
	}
	for _, port := range nodePorts(service) {
		for ip := range c.nodesByIP {
			if t := c.topics[ip][port]; t != nil {
				topics[t] = true
			}
		}
	}
	delete(topics, nil)
	return maps.Keys(topics)
}

// holder chooses among the Services that have one external address. kube-proxy
// writes NAT rules only for those with endpoints, and here the oldest of them has it.
func (c *Catalog) holder(addr netip.AddrPort, services []*backends.Service) *backends.Service {
	byAge := slices.SortedFunc(slices.Values(services), backends.CompareAge)
	served := slices.IndexFunc(byAge, func(service *backends.Service) bool {
		return slices.ContainsFunc(c.slicesByService[service.Name], func(slice *backends.Slice) bool {
			return slice.Serves(portAt(service, addr), addr.Addr())
		})
	})
	return byAge[max(served, 0)]
}

// portAt returns the port of a Service that has the external address.
func portAt(service *backends.Service, addr netip.AddrPort) backends.Port {
	return service.Ports[slices.IndexFunc(service.Ports, func(p backends.Port) bool { return p.Number == addr.Port() })]
}

// findExternal returns the Service port behind an external or load balancer
// address, or behind a port of the named node.
func (c *Catalog) findExternal(addr netip.AddrPort) (service *backends.Service, port backends.Port, node string) {
	if services := c.servicesByAddress[addr]; len(services) > 0 {
		service = c.holder(addr, services)
		return service, portAt(service, addr), ""
	}
	nodes, services := c.nodesByIP[addr.Addr()], c.servicesByNodePort[addr.Port()]
	if len(nodes) == 0 || len(services) == 0 {
		return nil, port, ""
	}
	// After a relist, the port's next holder can come before the last one's removal.
	service = slices.MaxFunc(services, backends.CompareAge)
	i := slices.IndexFunc(service.Ports, func(p backends.Port) bool { return p.NodePort == addr.Port() })
	if i < 0 || !service.HasFamilyOf(addr.Addr()) {
		return nil, port, ""
	}
	return service, service.Ports[i], nodes[0].Name
}

// findHostPort returns the newest pod that has a node's address as a host port,
// and the port of its own that this leads to.
func (c *Catalog) findHostPort(addr netip.AddrPort) (found *backends.Pod, target uint16) {
	for _, node := range c.nodesByIP[addr.Addr()] {
		for _, pod := range c.podsByHostPort[hostPort{node.Name, addr.Port()}] {
			for _, port := range pod.HostPorts {
				matches := port.Number == addr.Port() && (!port.IP.IsValid() || port.IP == addr.Addr())
				if matches && (found == nil || pod.Created.After(found.Created)) {
					found, target = pod, port.Target
				}
			}
		}
	}
	return found, target
}

// replaceHostPorts follows a change of a pod. Either may be nil.
func (c *Catalog) replaceHostPorts(old, next *backends.Pod) {
	for _, port := range hostPorts(old) {
		unindex(c.podsByHostPort, port, old)
	}
	for _, port := range hostPorts(next) {
		c.podsByHostPort[port] = append(c.podsByHostPort[port], next)
	}
	for _, port := range slices.Concat(hostPorts(old), hostPorts(next)) {
		if node := c.nodes[port.node]; node != nil {
			for _, ip := range node.IPs {
				c.resolveIP(ip)
			}
		}
	}
}

func hostPorts(pod *backends.Pod) (ports []hostPort) {
	if pod == nil {
		return nil
	}
	for _, port := range pod.HostPorts {
		ports = append(ports, hostPort{pod.Node, port.Number})
	}
	return ports
}

package catalog

import (
	"iter"
	"maps"
	"net/netip"
	"slices"

	"github.com/weirmesh/weir/controlplane/internal/backends"
)

// topicsOf yields, once each, the topics at the name and the addresses of a Service, which may be nil.
func (c *Catalog) topicsOf(service *backends.ServiceInfo) iter.Seq[*topic] {
	topics := map[*topic]bool{}
	if service == nil || len(c.topics) == 0 {
		return maps.Keys(topics)
	}
	for _, t := range c.topics[host{byName: true, service: service.Name}] {
		topics[t] = true
	}
	for _, ip := range service.ClusterIPs {
		for _, t := range c.topics[host{ip: ip}] {
			topics[t] = true
		}
	}
	for _, addr := range externalAddresses(service) {
		topics[c.topics[host{ip: addr.Addr()}][addr.Port()]] = true
	}
	if ports := nodePorts(service); len(ports) > 0 {
		for _, node := range c.nodes.all() {
			for _, ip := range node.IPs {
				for _, port := range ports {
					topics[c.topics[host{ip: ip}][port]] = true
				}
			}
		}
	}
	delete(topics, nil)
	return maps.Keys(topics)
}

// holder chooses among the Services that have one external address, and is nil if none has. kube-proxy
// writes NAT rules only for those with endpoints, and here the oldest of them has it.
func (c *Catalog) holder(addr netip.AddrPort) *backends.ServiceInfo {
	services := c.servicesByExternal.find(addr)
	if len(services) == 0 {
		return nil
	}
	byAge := slices.SortedFunc(slices.Values(services), backends.CompareAge)
	served := slices.IndexFunc(byAge, func(service *backends.ServiceInfo) bool { return c.serves(service, addr) })
	return byAge[max(served, 0)]
}

// serves reports whether a Service has an endpoint for one of its addresses.
func (c *Catalog) serves(service *backends.ServiceInfo, addr netip.AddrPort) bool {
	return slices.ContainsFunc(c.slicesByService.find(service.Name), func(slice *backends.Slice) bool {
		return slice.Serves(portAt(service, addr), addr.Addr())
	})
}

// portAt returns the port of a Service that has the address.
func portAt(service *backends.ServiceInfo, addr netip.AddrPort) backends.Port {
	return service.Ports[slices.IndexFunc(service.Ports, func(p backends.Port) bool { return p.Number == addr.Port() })]
}

// findExternal returns the Service port behind an external or load balancer
// address, or behind a port of the named node.
func (c *Catalog) findExternal(addr netip.AddrPort) (service *backends.ServiceInfo, port backends.Port, node string) {
	if service = c.holder(addr); service != nil {
		return service, portAt(service, addr), ""
	}
	nodes, services := c.nodesByIP.find(addr.Addr()), c.servicesByNodePort.find(addr.Port())
	if len(nodes) == 0 || len(services) == 0 {
		return nil, port, ""
	}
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
	for _, node := range c.nodesByIP.find(addr.Addr()) {
		for _, pod := range c.podsByHostPort.find(hostPort{node.Name, addr.Port()}) {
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

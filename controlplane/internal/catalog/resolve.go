package catalog

import (
	"iter"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/controlplane/internal/policy"
	"github.com/weirmesh/weir/endpoints"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
)

// resolveService works out again a Service's addresses and its endpoints' own.
func (c *Catalog) resolveService(name types.NamespacedName) {
	for t := range c.topicsOf(c.services.get(name)) {
		c.resolve(t)
	}
	for _, slice := range c.slicesByService.find(name) {
		c.resolveMembers(slice.All())
	}
}

func (c *Catalog) resolveMembers(members iter.Seq[*backends.Member]) {
	for m := range members {
		c.resolveIPs(m.IP)
		if m.Pod != nil {
			c.reviewInbound(m.Pod.Name) // for its protocols
		}
	}
}

func (c *Catalog) resolveIPs(ips ...netip.Addr) {
	for _, ip := range ips {
		for _, t := range c.topics[host{ip: ip}] {
			c.resolve(t)
		}
	}
}

// resolve finds what a topic's address leads to, and tells the subscribers if
// that has changed. A pod comes before an external IP, which anybody who may
// write a Service can choose.
func (c *Catalog) resolve(t *topic) {
	if t.host.byName {
		c.resolveName(t)
		return
	}
	ip := t.host.ip
	owner := backends.Owner(c.podsAt(ip))
	if service := c.findClusterIP(ip); service != nil {
		c.resolveClusterIP(t, service, ip)
	} else if service, port, node := c.findExternal(t.address()); service != nil && owner == nil {
		c.resolveBalanced(t, service, port, backends.NewExternalSet(service, port, ip, node))
	} else if pod, target := c.findHostPort(t.address()); pod != nil && !pod.HostNetwork && owner == nil {
		c.resolveHostPort(t, pod, target)
	} else {
		c.resolveDirect(t, owner)
	}
}

// findClusterIP returns the Service that has a cluster IP, or nil. Of two, the newer has taken it over.
func (c *Catalog) findClusterIP(ip netip.Addr) *backends.ServiceInfo {
	if services := c.servicesByIP.find(ip); len(services) > 0 {
		return slices.MaxFunc(services, backends.CompareAge)
	}
	return nil
}

// resolveDirect is for an address that is no Service's own. owner is the pod that has its IP, or nil.
func (c *Catalog) resolveDirect(t *topic, owner *backends.Pod) {
	switch d, listed := c.findListed(t.address(), owner); {
	case listed && d.Member.Unverified:
		t.leadTo(c.describe(d.Service, d.Port), nil)
	case listed:
		t.leadTo(c.describe(d.Service, d.Port), encode(d.Member.Endpoint(t.address())))
	case owner.IdentityAt(t.port) != "":
		c.leadToUnlisted(t, owner, t.address())
	case owner != nil:
		t.leadToUnmeshedPod(c.doubt(t.address(), owner))
	default:
		t.leadNowhere(c.doubt(t.address(), nil))
	}
}

func (c *Catalog) resolveName(t *topic) {
	if service := c.services.get(t.host.service); service != nil {
		c.resolveClusterIP(t, service, service.FirstFamily())
	} else {
		t.leadNowhere(reserved)
	}
}

// resolveClusterIP reads only the family of ip.
func (c *Catalog) resolveClusterIP(t *topic, service *backends.ServiceInfo, ip netip.Addr) {
	switch i := slices.IndexFunc(service.Ports, func(p backends.Port) bool { return p.Number == t.port }); {
	case i >= 0:
		c.resolveBalanced(t, service, service.Ports[i], backends.NewSet(service, service.Ports[i], ip))
	case service.Foreign:
		t.leadNowhere(noDoubt)
	default:
		t.leadNowhere(reserved) // the news of a new port may be on its way
	}
}

// resolveBalanced is given an empty set, for a topic that has none of this Service's.
func (c *Catalog) resolveBalanced(t *topic, service *backends.ServiceInfo, port backends.Port, set *backends.Set) {
	if t.balanced == service {
		set = t.set
	} else {
		for _, slice := range c.slicesByService.find(service.Name) {
			set.Replace(nil, slice)
		}
	}
	description := c.describe(service, port)
	description.AffinitySeconds = uint32(service.Affinity.Seconds())
	if t.host.byName && len(service.ClusterIPs) > 0 {
		description.ClusterAddress = discoveryv1.NewAddress(netip.AddrPortFrom(service.ClusterIPs[0], port.Number))
	}
	switch {
	case service.Foreign && !t.host.byName && !set.MayBeMeshed(): // its own proxy may have it, since nothing needs securing
		t.leadNowhere(noDoubt)
	case t.balanced == service:
		t.redescribe(description)
	default:
		t.balanceOver(service, description, set)
	}
}

func (c *Catalog) resolveHostPort(t *topic, pod *backends.Pod, target uint16) {
	switch i := slices.IndexFunc(pod.IPs, func(ip netip.Addr) bool { return ip.Is4() == t.host.ip.Is4() }); {
	case pod.IdentityAt(target) == "":
		t.leadNowhere(noDoubt)
	case i < 0:
		t.leadNowhere(reserved)
	default:
		c.leadToUnlisted(t, pod, netip.AddrPortFrom(pod.IPs[i], target))
	}
}

// findListed looks for an endpoint's own address in the slices, and passes over
// a pod whose IP has gone to another.
func (c *Catalog) findListed(addr netip.AddrPort, owner *backends.Pod) (backends.Direct, bool) {
	d, listed := backends.FindDirect(addr, c.slicesByIP.find(addr.Addr()), c.services.get, c.hasPolicy)
	if !listed || owner == nil || owner.UID == d.Member.UID {
		return d, listed
	}
	passedOn := d.Member.Terminating && !owner.Terminating || d.Member.Unverified && d.Member.Pod != owner
	return d, !passedOn
}

func (c *Catalog) leadToUnlisted(t *topic, pod *backends.Pod, addr netip.AddrPort) {
	t.leadTo(c.describeUnlisted(pod.Name.Namespace), encode(endpoints.Endpoint{Address: addr, UID: pod.UID, Identity: pod.IdentityAt(addr.Port())}))
}

func (c *Catalog) hasPolicy(service *backends.ServiceInfo, port backends.Port) bool {
	return len(policy.Layers(c.policiesByService.find(service.Name), service, port)) > 0
}

// describe returns what every address of a Service's port has in common.
// The layers of policy go unmerged, so that a sidecar that does not know one's
// value is left with that of the layer below.
func (c *Catalog) describe(service *backends.ServiceInfo, port backends.Port) *discoveryv1.Service {
	return &discoveryv1.Service{
		Namespace: service.Name.Namespace,
		Name:      service.Name.Name,
		Port:      uint32(port.Number),
		Protocol:  wireProtocols[port.Protocol],
		Policy:    c.encodePolicy(policy.Layers(c.policiesByService.find(service.Name), service, port)...),
	}
}

// describeUnlisted is for a meshed pod's port that no Service lists. It is a
// tunnel like any to an unknown address, but for the TLS.
func (c *Catalog) describeUnlisted(namespace string) *discoveryv1.Service {
	return &discoveryv1.Service{
		Namespace: namespace,
		Protocol:  discoveryv1.Protocol_PROTOCOL_TCP,
		Policy: c.encodePolicy(policy.Layer{
			Origin:   "a port that no Service lists",
			Settings: []endpoints.Setting{{Field: "timeouts.connect", Value: "0s"}},
		}),
	}
}

// encodePolicy puts the mesh-wide settings below the given layers.
func (c *Catalog) encodePolicy(layers ...policy.Layer) (wire []*discoveryv1.Setting) {
	for _, layer := range slices.Insert(layers, 0, policy.Layer{Origin: "chart values", Settings: c.config.Policy}) {
		for _, s := range layer.Settings {
			wire = append(wire, &discoveryv1.Setting{Field: s.Field, Value: s.Value, Origin: layer.Origin})
		}
	}
	return wire
}

var wireProtocols = map[endpoints.Protocol]discoveryv1.Protocol{
	endpoints.ProtocolAuto:  discoveryv1.Protocol_PROTOCOL_UNSPECIFIED,
	endpoints.ProtocolTCP:   discoveryv1.Protocol_PROTOCOL_TCP,
	endpoints.ProtocolHTTP:  discoveryv1.Protocol_PROTOCOL_HTTP,
	endpoints.ProtocolHTTP2: discoveryv1.Protocol_PROTOCOL_HTTP2,
}

func encode(e endpoints.Endpoint) *discoveryv1.Endpoint {
	return &discoveryv1.Endpoint{Address: discoveryv1.NewAddress(e.Address), Uid: e.UID, Identity: e.Identity, UnmeshedPod: e.UnmeshedPod}
}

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

// resolveService revisits a Service's cluster IPs and its endpoints' own addresses.
func (c *Catalog) resolveService(name types.NamespacedName) {
	if service := c.services[name]; service != nil {
		for _, ip := range service.ClusterIPs {
			c.resolveIP(ip)
		}
	}
	for _, slice := range c.slicesByService[name] {
		c.resolveMembers(slice.All())
	}
}

func (c *Catalog) resolveMembers(members iter.Seq[*backends.Member]) {
	for m := range members {
		c.resolveIP(m.IP)
		if m.Pod != nil {
			c.reviewInbound(m.Pod.Name) // for its protocols
		}
	}
}

func (c *Catalog) resolveIP(ip netip.Addr) {
	for _, t := range c.topics[ip] {
		c.resolve(t)
	}
}

// resolve finds what a topic's address leads to, and tells the subscribers if
// that has changed.
func (c *Catalog) resolve(t *topic) {
	if service := c.serviceByIP[t.address.Addr()]; service != nil {
		i := slices.IndexFunc(service.Ports, func(p backends.Port) bool { return p.Number == t.address.Port() })
		if i < 0 {
			t.leadTo(nil, nil)
		} else {
			c.resolveBalanced(t, service, service.Ports[i])
		}
	} else {
		c.resolveDirect(t)
	}
}

func (c *Catalog) resolveBalanced(t *topic, service *backends.Service, port backends.Port) {
	description := c.describe(service, port)
	description.AffinitySeconds = uint32(service.Affinity.Seconds())
	if t.balanced == service {
		t.redescribe(description)
		return
	}
	set := backends.NewSet(service, port, t.address.Addr())
	for _, slice := range c.slicesByService[service.Name] {
		set.Replace(nil, slice)
	}
	t.balanceOver(service, description, set)
}

// resolveDirect is for an address that is no cluster IP.
func (c *Catalog) resolveDirect(t *topic) {
	ip, port := t.address.Addr(), t.address.Port()
	owner := backends.Owner(c.podsByIP[ip])
	d, listed := backends.FindDirect(t.address, c.slicesByIP[ip], c.services, c.hasPolicy)
	if listed && d.Member.Terminating && owner != nil && !owner.Terminating && owner.UID != d.Member.UID {
		listed = false // the IP has passed on
	}
	switch {
	case listed && d.Member.Withheld:
		t.leadTo(c.describe(d.Service, d.Port), nil)
	case listed:
		t.leadTo(c.describe(d.Service, d.Port), encode(d.Member.Endpoint(t.address)))
	case owner.IdentityAt(port) != "":
		t.leadTo(c.describeUnlisted(owner.Name.Namespace), encode(endpoints.Endpoint{Address: t.address, UID: owner.UID, Identity: owner.IdentityAt(port)}))
	default:
		t.leadTo(nil, nil)
	}
}

func (c *Catalog) hasPolicy(service *backends.Service, port backends.Port) bool {
	return len(policy.Layers(c.policiesByService[service.Name], service, port)) > 0
}

// describe returns what every address of a Service's port has in common.
// The layers of policy go unmerged, so that a sidecar that does not know one's
// value is left with that of the layer below.
func (c *Catalog) describe(service *backends.Service, port backends.Port) *discoveryv1.Service {
	return &discoveryv1.Service{
		Namespace: service.Name.Namespace,
		Name:      service.Name.Name,
		Port:      uint32(port.Number),
		Protocol:  wireProtocols[port.Protocol],
		Policy:    c.encodePolicy(policy.Layers(c.policiesByService[service.Name], service, port)...),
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
	return &discoveryv1.Endpoint{Address: discoveryv1.NewAddress(e.Address), Uid: e.UID, Identity: e.Identity}
}

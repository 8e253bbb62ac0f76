// Package catalog knows what every address in the cluster leads to, and what
// each sidecar has yet to be told.
//
// Writers put an object in its indexed store, work out again the subscribed
// addresses that it bears on, and mark their subscriptions as changed; they never
// wait for a sidecar. Each stream collects its own news with [Session.Take] when
// it is able to send. One lock guards it all and is never held across I/O, so the
// stores are never ahead of what was worked out from them. Backend sets exist only
// for subscribed addresses, one for all their subscribers.
//
// # What an address leads to
//
//   - A Service's cluster IP, node port, load balancer IP or external IP, with one of its TCP ports, leads to its
//     backend set in that IP's family. So does its name, in its first family and with no routes.
//   - An address in a Service's EndpointSlice leads to that one endpoint, ready or not, with the Service's
//     protocol and policy.
//   - Any other port that a meshed pod's sidecar takes, or a host port that leads to one, is that one endpoint,
//     as a tunnel over mutual TLS with no connect timeout.
//   - The rest of the Nodes' pod ranges, the ServiceCIDRs and the nodes' ports 30000 to 32767 are reserved. A caller
//     waits for something to appear there.
//   - An address is unclaimed if either a pod or another host may be there, as in a VPC whose Nodes have no pod range,
//     and no pod is known. So is a terminating pod's IP that nothing above covers.
//   - Anything else, such as an unmeshed pod's other ports, has no service. The sidecar tunnels to the address.
//
// At an unclaimed address the sidecar connects, sends nothing, and asks again once something has accepted. A meshed
// pod accepts nothing until a replica knows its IP, so if no pod has the IP by then, it is another host. The sidecar
// remembers that, and later calls need no controller. doubt.go has the details.
//
// ExternalName Services and FQDN slices create no route. A load balancer with only a host name, or with
// "ipMode: Proxy", is an outside host. A Service that is labelled for another proxy than kube-proxy is left to
// that, unless one of its endpoints may be meshed.
//
// # The cost of a change
//
// A slice's event costs the size of that slice, however many sidecars subscribe. A Service that loses its last
// endpoint, or gains its first, is news for every sidecar. The package's benchmarks measure a change.
package catalog

import (
	"cmp"
	"net/netip"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/controlplane/internal/networks"
	"github.com/weirmesh/weir/controlplane/internal/policy"
	"github.com/weirmesh/weir/controlplane/internal/routes"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/inboundpolicy"
)

// Config holds the mesh-wide settings.
type Config struct {
	Policy []endpoints.Setting // that every service starts from
	Strict bool                // mutual TLS is required unless a policy says otherwise
	// ClusterNetworks hold pods and Services, by the user's word.
	ClusterNetworks []netip.Prefix
}

// Catalog is safe for concurrent use.
type Catalog struct {
	config Config

	mu sync.Mutex

	services *store[backends.ServiceInfo]
	slices   *store[backends.Slice] // joined to their pods
	pods     *store[backends.Pod]
	nodes    *store[backends.Node]
	policies *store[policy.Policy]
	inbound  *store[inboundpolicy.Policy]
	routes   *store[routes.Route]
	indexes
	networks *networks.Index
	unserved unserved

	tables        map[types.NamespacedName]routeTables // by Service
	externalNames sets.Set[types.NamespacedName]

	sessionsByPod map[types.NamespacedName][]*Session
	topics        map[host]map[uint16]*topic

	starting      map[string]time.Time // since when each meshed pod has had a node and no IP, by UID
	confirmations map[*subscription]*confirmation
}

// New returns an empty catalog.
func New(config Config) *Catalog {
	c := &Catalog{
		config:        config,
		services:      newStore[backends.ServiceInfo](),
		slices:        newStore[backends.Slice](),
		pods:          newStore[backends.Pod](),
		nodes:         newStore[backends.Node](),
		policies:      newStore[policy.Policy](),
		inbound:       newStore[inboundpolicy.Policy](),
		routes:        newStore[routes.Route](),
		tables:        map[types.NamespacedName]routeTables{},
		externalNames: sets.Set[types.NamespacedName]{},
		networks:      networks.NewIndex(config.ClusterNetworks),
		unserved:      unserved{addresses: map[netip.AddrPort][]string{}},
		sessionsByPod: map[types.NamespacedName][]*Session{},
		topics:        map[host]map[uint16]*topic{},
		starting:      map[string]time.Time{},
		confirmations: map[*subscription]*confirmation{},
	}
	c.indexes = addIndexes(c)
	return c
}

// SetService adds or replaces a Service, or removes it if next is nil.
func (c *Catalog) SetService(name types.NamespacedName, next *backends.ServiceInfo) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old, changed := c.services.update(name, next)
	if !changed {
		return
	}
	c.networks.ReplaceService(old, next)
	for t := range c.topicsOf(old) {
		c.resolve(t)
	}
	c.resolveService(name)
	c.reattach(c.routesByService.find(name))
	c.reviewUnserved(present(old, next)...)
	c.reviewNetworks()
}

// Service returns nil for a Service that is not known or creates no route.
func (c *Catalog) Service(name types.NamespacedName) *backends.ServiceInfo {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.services.get(name)
}

// SetPolicy adds or replaces a ServicePolicy, or removes it if next is nil.
func (c *Catalog) SetPolicy(name types.NamespacedName, next *policy.Policy) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old, changed := c.policies.update(name, next)
	if !changed {
		return
	}
	for _, p := range present(old, next) {
		for _, service := range targets(p) {
			c.resolveService(service)
		}
	}
}

// SetSlice adds or replaces an EndpointSlice, or removes it if next is nil.
func (c *Catalog) SetSlice(name types.NamespacedName, next *backends.Slice) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.setSlice(name, next)
	c.reviewNetworks()
}

// setSlice joins a slice to the pods that are known now.
func (c *Catalog) setSlice(name types.NamespacedName, next *backends.Slice) {
	old := c.slices.get(name)
	if next != nil {
		next = next.WithPods(c.podsAt, c.mayBeMeshed)
		next.Name = name
	}
	c.slices.put(name, next)
	c.networks.ReplaceSlice(old, next)
	if old != nil && next != nil && old.Service != next.Service {
		c.replace(old, nil)
		c.replace(nil, next)
	} else {
		c.replace(old, next)
	}
	c.resolveMembers(old.Without(next))
	c.resolveMembers(next.Without(old))
}

// replace applies a change among one Service's slices to its subscribed ports.
func (c *Catalog) replace(old, next *backends.Slice) {
	if old == nil && next == nil {
		return
	}
	service := c.services.get(cmp.Or(next, old).Service)
	c.reviewUnserved(present(service)...)
	for t := range c.topicsOf(service) {
		if t.balanced == service {
			t.apply(t.set.Replace(old, next))
		}
		if service.Foreign || len(c.servicesByExternal.find(t.address())) > 1 { // the endpoints decide who has the address
			c.resolve(t)
		}
	}
}

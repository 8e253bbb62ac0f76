// Package catalog knows what every address in the cluster leads to, and what
// each sidecar has yet to be told.
//
// Writers apply Kubernetes objects and mark subscriptions as changed; they
// never wait for a sidecar. Each stream collects its own news with
// [Session.Take] when it is able to send. One lock guards it all and is never
// held across I/O. Backend sets exist only for subscribed addresses, one for
// all their subscribers.
package catalog

import (
	"cmp"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/controlplane/internal/networks"
	"github.com/weirmesh/weir/controlplane/internal/policy"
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

	services map[types.NamespacedName]*backends.Service
	slices   map[types.NamespacedName]*backends.Slice
	policies map[types.NamespacedName]*policy.Policy
	pods     map[types.NamespacedName]*backends.Pod
	inbound  map[types.NamespacedName]*inboundpolicy.Policy
	nodes    map[string]*backends.Node
	networks *networks.Index

	serviceByIP        map[netip.Addr]*backends.Service
	servicesByAddress  map[netip.AddrPort][]*backends.Service // at external and load balancer IPs
	servicesByNodePort map[uint16][]*backends.Service
	nodesByIP          map[netip.Addr][]*backends.Node
	podsByHostPort     map[hostPort][]*backends.Pod
	slicesByService    map[types.NamespacedName][]*backends.Slice
	slicesByIP         map[netip.Addr][]*backends.Slice
	policiesByService  map[types.NamespacedName][]*policy.Policy
	podsByIP           map[netip.Addr][]*backends.Pod
	inboundByNamespace map[string][]*inboundpolicy.Policy

	sessionsByPod map[types.NamespacedName][]*Session
	topics        map[netip.Addr]map[uint16]*topic

	starting      map[string]time.Time // since when each meshed pod has had a node and no IP, by UID
	confirmations map[*subscription]*confirmation
}

// New returns an empty catalog.
func New(config Config) *Catalog {
	return &Catalog{
		config:             config,
		services:           map[types.NamespacedName]*backends.Service{},
		slices:             map[types.NamespacedName]*backends.Slice{},
		policies:           map[types.NamespacedName]*policy.Policy{},
		nodes:              map[string]*backends.Node{},
		networks:           networks.NewIndex(config.ClusterNetworks),
		servicesByAddress:  map[netip.AddrPort][]*backends.Service{},
		servicesByNodePort: map[uint16][]*backends.Service{},
		nodesByIP:          map[netip.Addr][]*backends.Node{},
		podsByHostPort:     map[hostPort][]*backends.Pod{},
		starting:           map[string]time.Time{},
		confirmations:      map[*subscription]*confirmation{},
		serviceByIP:        map[netip.Addr]*backends.Service{},
		slicesByService:    map[types.NamespacedName][]*backends.Slice{},
		slicesByIP:         map[netip.Addr][]*backends.Slice{},
		policiesByService:  map[types.NamespacedName][]*policy.Policy{},
		pods:               map[types.NamespacedName]*backends.Pod{},
		inbound:            map[types.NamespacedName]*inboundpolicy.Policy{},
		podsByIP:           map[netip.Addr][]*backends.Pod{},
		inboundByNamespace: map[string][]*inboundpolicy.Policy{},
		sessionsByPod:      map[types.NamespacedName][]*Session{},
		topics:             map[netip.Addr]map[uint16]*topic{},
	}
}

// SetService adds or replaces a Service, or removes it if next is nil.
func (c *Catalog) SetService(name types.NamespacedName, next *backends.Service) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.services[name]
	if reflect.DeepEqual(old, next) {
		return
	}
	if old != nil {
		delete(c.services, name)
		for _, ip := range old.ClusterIPs {
			// After a relist, the IP's next holder can come before this removal.
			if c.serviceByIP[ip] == old {
				delete(c.serviceByIP, ip)
			}
		}
		c.unindexExternal(old)
	}
	if next != nil {
		c.services[name] = next
		for _, ip := range next.ClusterIPs {
			c.serviceByIP[ip] = next
		}
		c.indexExternal(next)
	}
	c.networks.ReplaceService(old, next)
	for t := range c.topicsOf(old) {
		c.resolve(t)
	}
	c.resolveService(name)
	c.reviewNetworks()
}

// SetPolicy adds or replaces a ServicePolicy, or removes it if next is nil.
func (c *Catalog) SetPolicy(name types.NamespacedName, next *policy.Policy) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.policies[name]
	if reflect.DeepEqual(old, next) {
		return
	}
	var targets []policy.Target
	if old != nil {
		delete(c.policies, name)
		for _, target := range old.Targets {
			unindex(c.policiesByService, target.Service, old)
		}
		targets = append(targets, old.Targets...)
	}
	if next != nil {
		c.policies[name] = next
		for _, target := range next.Targets {
			c.policiesByService[target.Service] = append(c.policiesByService[target.Service], next)
		}
		targets = append(targets, next.Targets...)
	}
	for _, target := range targets {
		c.resolveService(target.Service)
	}
}

// SetSlice adds or replaces an EndpointSlice, or removes it if next is nil.
func (c *Catalog) SetSlice(name types.NamespacedName, next *backends.Slice) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.setSlice(name, next)
}

// setSlice joins a slice to the pods that are known now.
func (c *Catalog) setSlice(name types.NamespacedName, next *backends.Slice) {
	old := c.slices[name]
	if old != nil {
		delete(c.slices, name)
		unindex(c.slicesByService, old.Service, old)
		for i := range old.Members {
			unindex(c.slicesByIP, old.Members[i].IP, old)
		}
	}
	if next != nil {
		next = next.WithPods(c.podsByIP, c.mayBeMeshed)
		next.Name = name
		c.slices[name] = next
		c.slicesByService[next.Service] = append(c.slicesByService[next.Service], next)
		for i := range next.Members {
			ip := next.Members[i].IP
			c.slicesByIP[ip] = append(c.slicesByIP[ip], next)
		}
	}
	if old != nil && next != nil && old.Service != next.Service {
		c.replace(old, nil)
		c.replace(nil, next)
	} else {
		c.replace(old, next)
	}
	c.resolveMembers(old.Without(next))
	c.resolveMembers(next.Without(old))
}

func unindex[K, V comparable](index map[K][]V, key K, value V) {
	index[key] = slices.DeleteFunc(index[key], func(v V) bool { return v == value })
	if len(index[key]) == 0 {
		delete(index, key)
	}
}

// replace applies a change among one Service's slices to its subscribed ports.
func (c *Catalog) replace(old, next *backends.Slice) {
	slice := cmp.Or(next, old)
	if slice == nil || c.services[slice.Service] == nil {
		return
	}
	service := c.services[slice.Service]
	for t := range c.topicsOf(service) {
		if t.balanced == service {
			t.apply(t.set.Replace(old, next))
		}
		if service.Foreign || len(c.servicesByAddress[t.address]) > 1 { // the endpoints decide who has the address
			c.resolve(t)
		}
	}
}

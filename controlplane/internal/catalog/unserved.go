package catalog

import (
	"net/netip"
	"slices"

	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/endpoints"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
)

// unserved has the addresses at which a Service has no endpoints, and no routes of its own. Every
// sidecar is told of them all, since its pod's connect() has an outcome before the sidecar could ask.
type unserved struct {
	addresses map[netip.AddrPort][]string // with the namespaces whose own routes serve their callers
	changes   int                         // how many there have been
	recent    []netip.AddrPort            // the last of them: between maxPending and twice that, once there are so many
	snapshot  *discoveryv1.Unserved       // made on demand, for the namespaces that are not exempt
	exempt    map[string]bool             // the namespaces that addresses lists, made with snapshot
}

// reviewUnserved follows a change of some Services or of their slices.
func (c *Catalog) reviewUnserved(services ...*backends.ServiceInfo) {
	before := c.unserved.changes
	for _, service := range services {
		for _, addr := range addressesAt(service, service.ClusterIPs, service.BalancerIPs, service.ExternalIPs) {
			except, is := c.isUnserved(addr)
			c.unserved.set(addr, is, except)
		}
	}
	if c.unserved.changes != before {
		c.signalAll()
	}
}

// isUnserved leaves out an external IP, which anybody who may write a Service can choose, and which may be a pod's.
func (c *Catalog) isUnserved(addr netip.AddrPort) (except []string, is bool) {
	service := c.findClusterIP(addr.Addr())
	if service == nil {
		service = c.holder(addr)
	}
	if service == nil || service.Foreign || !slices.Contains(addressesAt(service, service.ClusterIPs, service.BalancerIPs), addr) || c.serves(service, addr) {
		return nil, false
	}
	routing := c.routingNamespaces(service.Name, addr.Port())
	if slices.Contains(routing, service.Name.Namespace) {
		return nil, false
	}
	return routing, true
}

func (u *unserved) set(addr netip.AddrPort, isUnserved bool, except []string) {
	if before, was := u.addresses[addr]; was == isUnserved && slices.Equal(before, except) {
		return
	}
	if isUnserved {
		u.addresses[addr] = except
	} else {
		delete(u.addresses, addr)
	}
	if len(u.recent) == 2*maxPending {
		u.recent = slices.Delete(u.recent, 0, maxPending)
	}
	u.changes, u.recent, u.snapshot = u.changes+1, append(u.recent, addr), nil
}

// has reports whether an address is unserved for the callers in a namespace.
func (u *unserved) has(addr netip.AddrPort, namespace string) bool {
	except, is := u.addresses[addr]
	return is && !slices.Contains(except, namespace)
}

func (u *unserved) all(namespace string) *discoveryv1.Unserved {
	if u.snapshot == nil {
		u.snapshot, u.exempt = u.list(func(netip.AddrPort) bool { return true }), map[string]bool{}
		for _, except := range u.addresses {
			for _, consumer := range except {
				u.exempt[consumer] = true
			}
		}
	}
	if u.exempt[namespace] {
		return u.list(func(addr netip.AddrPort) bool { return u.has(addr, namespace) })
	}
	return u.snapshot
}

func (u *unserved) list(wanted func(netip.AddrPort) bool) *discoveryv1.Unserved {
	snapshot := &discoveryv1.Unserved{Snapshot: true}
	for addr := range u.addresses {
		if len(snapshot.Added) == endpoints.MaxUnserved {
			break
		}
		if wanted(addr) {
			snapshot.Added = append(snapshot.Added, discoveryv1.NewAddress(addr))
		}
	}
	return snapshot
}

// last returns the sum of the last n changes.
func (u *unserved) last(n int, namespace string) *discoveryv1.Unserved {
	news := &discoveryv1.Unserved{}
	changed := slices.SortedFunc(slices.Values(u.recent[len(u.recent)-n:]), netip.AddrPort.Compare)
	for _, addr := range slices.Compact(changed) {
		if u.has(addr, namespace) {
			news.Added = append(news.Added, discoveryv1.NewAddress(addr))
		} else {
			news.Removed = append(news.Removed, discoveryv1.NewAddress(addr))
		}
	}
	return news
}

// TakeUnserved returns the addresses at which a Service has no endpoints, and from then
// on their changes since the last call, or nil. The result must not be modified.
func (s *Session) TakeUnserved() *discoveryv1.Unserved {
	s.catalog.mu.Lock()
	defer s.catalog.mu.Unlock()
	u, taken := &s.catalog.unserved, s.unserved
	if taken != nil && *taken == u.changes {
		return nil
	}
	s.unserved = new(u.changes)
	if taken == nil || u.changes-*taken > len(u.recent) {
		return u.all(s.caller.Pod.Namespace)
	}
	return u.last(u.changes-*taken, s.caller.Pod.Namespace)
}

package backends

import (
	"cmp"
	"iter"
	"maps"
	"net/netip"
	"slices"

	"github.com/weirmesh/weir/endpoints"
)

// Locality is where a caller runs. Any field may be unknown and empty.
type Locality struct {
	Node, Zone string
	IPs        []netip.Addr
}

// Group names the endpoints that some callers use. All callers that
// [Set.Choose] gives the same group share its members and its changes.
type Group struct {
	scope       scope
	place       string // the node or zone of the scope
	terminating bool   // serving while they terminate, as against ready
}

type scope uint8

const (
	anywhere scope = iota
	onNode
	hintedForNode
	hintedForZone
	nowhere // has no members
)

// Delta is how a group has changed. No endpoint is in both lists.
type Delta struct{ Added, Removed []endpoints.Endpoint }

// Set holds the endpoints of one port of a Service in one IP family. It is a
// function of the current slices alone, whatever order they came in, yet a
// change costs only the size of the slice that changed.
type Set struct {
	portName  string
	ipv6      bool
	nodeLocal bool
	preferred string         // a node whose endpoints come before all others
	sources   []netip.Prefix // that hold the only callers, if there are any

	// claims has more than one member for an address while it moves between
	// slices or between pods. The best of them stands for the address.
	claims map[netip.AddrPort][]*Member
	// groups has the members of each group of one place. Those of anywhere are
	// read from claims, for most sets have no other group.
	groups map[Group]map[netip.AddrPort]struct{}
	ready  int // members of the ready group of anywhere
	// Hints count only while every ready endpoint has them.
	readyWithoutNodeHint, readyWithoutZoneHint int
}

// NewSet returns the empty set of the endpoints behind a cluster IP and port.
func NewSet(service *ServiceInfo, port Port, clusterIP netip.Addr) *Set {
	s := newSet(port, clusterIP)
	s.nodeLocal = service.NodeLocal
	return s
}

// NewExternalSet returns the empty set of the endpoints behind an external or
// load balancer IP, or behind a node port if ip is that of a node. kube-proxy
// applies neither traffic policy to a pod's calls to these.
func NewExternalSet(service *ServiceInfo, port Port, ip netip.Addr, node string) *Set {
	s := newSet(port, ip)
	if service.ExternalLocal {
		s.preferred = node // which may take another node's pods for outsiders
	}
	if node == "" && !slices.Contains(service.ExternalIPs, ip) {
		s.sources = service.SourceRanges
	}
	return s
}

func newSet(port Port, ip netip.Addr) *Set {
	return &Set{
		portName: port.Name,
		ipv6:     ip.Is6(),
		claims:   map[netip.AddrPort][]*Member{},
		groups:   map[Group]map[netip.AddrPort]struct{}{},
	}
}

// MayBeMeshed reports whether any endpoint, ready or not, is or may be meshed.
func (s *Set) MayBeMeshed() bool {
	for addr := range s.claims {
		if m := s.best(addr); m.Unverified || m.Pod.IdentityAt(addr.Port()) != "" {
			return true
		}
	}
	return false
}

// Admits reports whether a caller may use the address at all. It applies only
// the source ranges of the set's own family, as kube-proxy does.
func (s *Set) Admits(caller Locality) bool {
	restricted := false
	for _, source := range s.sources {
		if source.Addr().Is6() == s.ipv6 {
			if slices.ContainsFunc(caller.IPs, source.Contains) {
				return true
			}
			restricted = true
		}
	}
	return !restricted
}

// Choose returns the group that a caller uses, which may be empty. It prefers
// what kube-proxy prefers: ready endpoints hinted for the caller's node, then
// for its zone, then all ready ones, and at last those that still serve while
// they terminate. A node-local Service never looks beyond the caller's node.
func (s *Set) Choose(caller Locality) Group {
	if !s.Admits(caller) {
		return Group{scope: nowhere}
	}
	if g := (Group{scope: onNode, place: s.preferred}); s.preferred != caller.Node && s.groups[g] != nil {
		return g
	}
	ready := Group{scope: anywhere}
	if s.nodeLocal {
		ready = Group{scope: onNode, place: caller.Node}
	} else if g := (Group{scope: hintedForNode, place: caller.Node}); s.readyWithoutNodeHint == 0 && s.groups[g] != nil {
		return g
	} else if g := (Group{scope: hintedForZone, place: caller.Zone}); s.readyWithoutZoneHint == 0 && s.groups[g] != nil {
		return g
	}
	if s.groups[ready] != nil || s.ready > 0 {
		return ready
	}
	return Group{scope: ready.scope, place: ready.place, terminating: true}
}

// Members returns a group's endpoints, sorted by address.
func (s *Set) Members(g Group) []endpoints.Endpoint {
	candidates, most := maps.Keys(s.groups[g]), len(s.groups[g])
	if g.scope == anywhere {
		candidates, most = maps.Keys(s.claims), len(s.claims)
	}
	members := make([]endpoints.Endpoint, 0, most)
	for addr := range candidates {
		if m := s.best(addr); slices.Contains(s.groupsOf(m), g) {
			members = append(members, m.Endpoint(addr))
		}
	}
	slices.SortFunc(members, func(a, b endpoints.Endpoint) int { return a.Address.Compare(b.Address) })
	return members
}

// Replace takes out a slice that it was given before and puts in another.
// Either may be nil. It returns the groups that changed.
func (s *Set) Replace(old, next *Slice) map[Group]Delta {
	before := map[netip.AddrPort]*Member{}
	touch := func(addr netip.AddrPort) {
		if _, touched := before[addr]; !touched {
			before[addr] = s.best(addr)
		}
	}
	for addr, m := range s.members(old) {
		touch(addr)
		s.claims[addr] = slices.DeleteFunc(s.claims[addr], func(claim *Member) bool { return claim == m })
	}
	for addr, m := range s.members(next) {
		touch(addr)
		s.claims[addr] = append(s.claims[addr], m)
	}
	deltas := map[Group]Delta{}
	for addr, was := range before {
		now := s.best(addr)
		if now == nil {
			delete(s.claims, addr)
		}
		if was == nil || now == nil || compareMembers(was, now) != 0 || was.Endpoint(addr) != now.Endpoint(addr) {
			s.regroup(addr, was, now, deltas)
		}
	}
	return deltas
}

// Serves reports whether a slice has an endpoint that takes calls to a port, in the family of ip.
func (s *Slice) Serves(port Port, ip netip.Addr) bool {
	_, hasPort := s.Ports[port.Name]
	return hasPort && slices.ContainsFunc(s.Members, func(m Member) bool { return m.IP.Is6() == ip.Is6() && m.usable() })
}

func (m *Member) usable() bool { return m.Ready || m.Serving && m.Terminating }

// members yields those of a slice that have the set's port and family.
func (s *Set) members(slice *Slice) iter.Seq2[netip.AddrPort, *Member] {
	return func(yield func(netip.AddrPort, *Member) bool) {
		if slice == nil {
			return
		}
		port, ok := slice.Ports[s.portName]
		if !ok {
			return
		}
		for i := range slice.Members {
			m := &slice.Members[i]
			if m.IP.Is6() != s.ipv6 {
				continue
			}
			if !yield(netip.AddrPortFrom(m.IP, port), m) {
				return
			}
		}
	}
}

func (s *Set) best(addr netip.AddrPort) *Member {
	if len(s.claims[addr]) == 0 {
		return nil
	}
	return slices.MinFunc(s.claims[addr], compareMembers)
}

// compareMembers orders the claims to one address, the best first. It returns
// 0 only for equal ones, so the choice never depends on the order of events.
func compareMembers(a, b *Member) int {
	return cmp.Or(
		trueFirst(!a.Terminating, !b.Terminating), // of two pods, the new holder of the IP
		trueFirst(!a.Unverified, !b.Unverified),
		trueFirst(a.Ready, b.Ready),
		trueFirst(a.Serving, b.Serving),
		trueFirst(a.UID != "", b.UID != ""),
		cmp.Compare(a.UID, b.UID),
		cmp.Compare(a.Node, b.Node),
		slices.Compare(a.ForNodes, b.ForNodes),
		slices.Compare(a.ForZones, b.ForZones),
	)
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}

// regroup moves an address from the groups of was to those of now.
func (s *Set) regroup(addr netip.AddrPort, was, now *Member, deltas map[Group]Delta) {
	s.countHints(was, -1)
	s.countHints(now, +1)
	from, to := s.groupsOf(was), s.groupsOf(now)
	for _, g := range from {
		if slices.Contains(to, g) && was.Endpoint(addr) == now.Endpoint(addr) {
			continue
		}
		e := was.Endpoint(addr)
		s.leave(g, addr)
		deltas[g] = Delta{Added: deltas[g].Added, Removed: append(deltas[g].Removed, e)}
	}
	for _, g := range to {
		if slices.Contains(from, g) && was.Endpoint(addr) == now.Endpoint(addr) {
			continue
		}
		e := now.Endpoint(addr)
		s.join(g, addr)
		deltas[g] = Delta{Added: append(deltas[g].Added, e), Removed: deltas[g].Removed}
	}
}

func (s *Set) join(g Group, addr netip.AddrPort) {
	switch {
	case g == Group{scope: anywhere}:
		s.ready++
	case g.scope != anywhere:
		if s.groups[g] == nil {
			s.groups[g] = map[netip.AddrPort]struct{}{}
		}
		s.groups[g][addr] = struct{}{}
	}
}

func (s *Set) leave(g Group, addr netip.AddrPort) {
	if g == (Group{scope: anywhere}) {
		s.ready--
	}
	delete(s.groups[g], addr)
	if len(s.groups[g]) == 0 {
		delete(s.groups, g)
	}
}

func (s *Set) countHints(m *Member, by int) {
	if m == nil || !m.Ready {
		return
	}
	if len(m.ForNodes) == 0 {
		s.readyWithoutNodeHint += by
	}
	if len(m.ForZones) == 0 {
		s.readyWithoutZoneHint += by
	}
}

// groupsOf names no group twice, since the API server refuses a repeated hint.
func (s *Set) groupsOf(m *Member) []Group {
	if m == nil || m.Unverified || !m.usable() {
		return nil
	}
	if s.nodeLocal {
		if m.Node == "" {
			return nil
		}
		return []Group{{scope: onNode, place: m.Node, terminating: !m.Ready}}
	}
	groups := []Group{{scope: anywhere, terminating: !m.Ready}}
	if m.Ready {
		if s.preferred != "" && m.Node == s.preferred {
			groups = append(groups, Group{scope: onNode, place: m.Node})
		}
		for _, node := range m.ForNodes {
			groups = append(groups, Group{scope: hintedForNode, place: node})
		}
		for _, zone := range m.ForZones {
			groups = append(groups, Group{scope: hintedForZone, place: zone})
		}
	}
	return groups
}

package pool

import (
	"net/netip"
	"slices"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/balance"
	"github.com/weirmesh/weir/dataplane/internal/health"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/endpoints"
)

// Set is the endpoints that one address leads to: all the ready ones for
// a cluster IP, and one for a pod IP.
type Set struct {
	pool      *Pool
	members   map[endpoints.Endpoint]*member
	unhealthy int                       // members that are ejected or probing
	trials    list.List[member]         // those that wait for a trial request
	open      [kinds]balance.Set[*host] // those that have room, by kind of ticket
	ranking   balance.Ranking[*member]  // all of them, or none: see [Set.ranked]
	queues    [lanes]queue
	waiting   int
	// identities counts the meshed members of each.
	identities map[string]int

	affinity time.Duration
	sticky   *member
	stuck    time.Duration // when sticky was last used
}

// member is a host's place in one Set.
type member struct {
	set       *Set
	host      *host
	entries   [kinds]balance.Entry[*host]
	trialNode list.Node[member]
}

// NewSet adds an empty set of endpoints. End it with [Set.Close].
func (pl *Pool) NewSet() *Set {
	pl.mu.Lock()
	defer pl.unlock()
	s := &Set{pool: pl, members: make(map[endpoints.Endpoint]*member), identities: make(map[string]int)}
	pl.sets[s] = struct{}{}
	return s
}

// SetFallback makes s's one endpoint an address of the service itself. That has a
// pool like any other, but is not counted among the endpoints.
func (s *Set) SetFallback(now time.Duration, address netip.AddrPort, identity string) {
	s.Apply(now, &endpoints.Update{Snapshot: true, Added: []endpoints.Endpoint{{Address: address, UID: fallbackUID, Identity: identity}}})
}

// Identity is the commonest among the meshed endpoints, or empty if none is
// meshed. known is false if there are no endpoints to tell by.
func (s *Set) Identity() (identity string, known bool) {
	s.pool.mu.Lock()
	defer s.pool.unlock()
	for id, n := range s.identities {
		if most := s.identities[identity]; n > most || n == most && id < identity {
			identity = id
		}
	}
	return identity, len(s.members) > 0
}

// fallbackUID is no pod's.
const fallbackUID = "fallback"

// Close removes every endpoint. Tickets are refused from then on.
func (s *Set) Close(now time.Duration) {
	s.Apply(now, &endpoints.Update{Snapshot: true})
	s.pool.mu.Lock()
	defer s.pool.unlock()
	delete(s.pool.sets, s)
}

// Apply changes the set. Endpoints that stay keep their connections and their
// record. A removed one finishes its requests, and its connections then close.
func (s *Set) Apply(now time.Duration, u *endpoints.Update) {
	s.pool.mu.Lock()
	defer s.pool.unlock()
	if u.Service != nil {
		s.affinity = u.Service.Affinity
	}
	before := len(s.members)
	gone := s.departures(u)
	for _, m := range gone {
		s.remove(m, now)
	}
	established := len(s.members) > 0
	for _, e := range u.Added {
		if s.members[e] == nil {
			s.add(e, u.Service, now, established)
		}
	}
	if len(s.members) > 1 || len(gone) > 0 {
		s.readmitExcess(now)
	}
	if before <= 1 || len(s.members) <= 1 { // see member.usable
		for _, m := range s.members {
			m.refresh()
		}
	}
	s.dispatch(now)
}

func (s *Set) departures(u *endpoints.Update) []*member {
	leaving := make(map[endpoints.Endpoint]*member, len(u.Removed))
	for _, e := range u.Removed {
		leaving[e] = s.members[e]
	}
	if u.Snapshot {
		for e, m := range s.members {
			leaving[e] = m
		}
	}
	for _, e := range u.Added {
		delete(leaving, e)
	}
	var gone []*member
	for _, m := range leaving {
		if m != nil {
			gone = append(gone, m)
		}
	}
	// In a fixed order, so that a seeded run repeats.
	slices.SortFunc(gone, func(x, y *member) int { return x.host.endpoint.Address.Compare(y.host.endpoint.Address) })
	return gone
}

// add starts a slow start only beside endpoints that are already serving.
func (s *Set) add(e endpoints.Endpoint, origin *endpoints.Service, now time.Duration, established bool) {
	pl := s.pool
	h := pl.hosts[e]
	if h == nil {
		h = &host{pool: pl, endpoint: e, origin: origin, loops: make([]loopLinks, pl.loops)}
		pl.hosts[e] = h
		h.refresh()
		if established {
			h.load.WarmUp(now)
		}
	}
	m := &member{set: s, host: h}
	for kind := range m.entries {
		m.entries[kind] = balance.Entry[*host]{Value: h, Load: &h.load}
	}
	s.members[e] = m
	s.ranking.Clear()
	if e.Identity != "" {
		s.identities[e.Identity]++
	}
	h.members = append(h.members, m)
	if h.health.State() != health.Healthy {
		s.unhealthy++
	}
	m.refresh()
}

func (s *Set) remove(m *member, now time.Duration) {
	h := m.host
	delete(s.members, h.endpoint)
	s.ranking.Clear()
	if id := h.endpoint.Identity; s.identities[id] > 1 {
		s.identities[id]--
	} else {
		delete(s.identities, id)
	}
	h.members = slices.DeleteFunc(h.members, func(other *member) bool { return other == m })
	for kind := range m.entries {
		s.open[kind].Include(&m.entries[kind], false)
	}
	m.trialNode.Remove()
	if h.health.State() != health.Healthy {
		s.unhealthy--
	}
	if s.sticky == m {
		s.sticky = nil
	}
	if len(h.members) == 0 {
		h.evictIdle(0)
		h.settle(now)
	}
}

// usable ignores health when there is no other endpoint, as for a pod's own IP.
func (m *member) usable() bool {
	return m.host.health.State() == health.Healthy || len(m.set.members) == 1
}

func (m *member) refresh() {
	s, h := m.set, m.host
	usable := m.usable()
	for kind := range m.entries {
		s.open[kind].Include(&m.entries[kind], usable && h.open[kind])
	}
	if h.health.State() != health.Probing || h.onTrial {
		m.trialNode.Remove()
	} else if !m.trialNode.Listed() {
		s.trials.PushBack(&m.trialNode, m)
	}
}

func (s *Set) isUsable(h *host) bool {
	m := s.members[h.endpoint]
	return m != nil && m.usable()
}

package pool

import (
	"cmp"
	"slices"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/health"
	"github.com/weirmesh/weir/endpoints"
)

// Acquire grants t a slot, refuses it, or queues it. It reports whether t has
// to wait for [Ticket.Notify]. Otherwise, and after that, see [Ticket.Link].
func (s *Set) Acquire(t *Ticket, now time.Duration) (queued bool) {
	pl := s.pool
	t.join(pl, now)
	pl.mu.Lock()
	defer pl.unlock()
	t.set, t.refusal = s, fault.None
	if t.attempts == 0 {
		pl.budget.earn(now)
		if t.heldLinks != nil {
			t.heldLinks.nextRequest(now)
		}
	}
	if pl.ejected.Len() > 0 && now >= pl.nextTrial {
		pl.startProbing(now)
	}
	q, rejoins := &s.queues[t.Kind.lane()], t.rejoins
	t.rejoins = nil
	switch {
	case rejoins != nil && t.mayRejoin(rejoins):
		rejoins.host.grant(t, rejoins, now)
	case len(s.members) == 0:
		t.refusal = fault.NoEndpoints
	case q.first.Len() > 0 && t.attempts == 0 && !t.mayOvertake():
		return s.enqueue(q, t, now)
	default:
		served := s.serve(t, now)
		if !served {
			return s.enqueue(q, t, now)
		}
	}
	return false
}

// mayOvertake reports whether t may take room that the waiters before it could not
// use. Pipelined requests would keep a link from ever coming free for those.
func (t *Ticket) mayOvertake() bool { return t.Kind.OfLink() == Exclusive || t.Kind == Stream }

// serve chooses an endpoint for t and claims a slot on it.
func (s *Set) serve(t *Ticket, now time.Duration) bool {
	if t.Kind != Tunnel && s.pool.atMaxRequests() {
		return false
	}
	if t.key != 0 {
		return s.serveByKey(t, now)
	}
	if s.sticky != nil && (now-s.stuck >= s.affinity || !s.sticky.usable()) {
		s.sticky = nil
	}
	if m := s.stickyFor(t); m != nil {
		s.stuck = now
		return m.host.claim(t, now, t.fresh)
	}
	followed := s.followProbe(t, now)
	if followed {
		return true
	}
	if m := s.trials.Front(); m != nil {
		claimed := m.host.claimTrial(t, now)
		if claimed {
			return true
		}
		m.trialNode.Remove()
		s.trials.PushBack(&m.trialNode, m)
	}
	h := s.pick(t.Kind, now, t.avoid())
	// A retry waits for an untried endpoint before it goes back to where it failed.
	if h == nil && t.attempts > 0 && !s.hasOtherThan(t.avoid()) {
		claimed := s.claimEarlyTrial(t, now)
		if claimed {
			return true
		}
		h = s.pick(t.Kind, now, nil)
	}
	if h == nil {
		return false
	}
	claimed := h.claim(t, now, t.fresh)
	if !claimed {
		h = s.claimElsewhere(t, now)
	}
	if h == nil {
		return false
	}
	if s.affinity > 0 && s.sticky == nil {
		s.sticky, s.stuck = s.members[h.endpoint], now
	}
	return true
}

// followProbe gives a stream the endpoint that its caller's probe has picked, so that the two cost one dial.
func (s *Set) followProbe(t *Ticket, now time.Duration) (claimed bool) {
	if !t.private || t.heldLinks.probed == nil || t.probe {
		return false
	}
	link := t.heldLinks.probed
	t.heldLinks.probed = nil
	if !s.isUsable(link.host) || link.state >= closing {
		return false
	}
	return link.host.claim(t, now, t.fresh)
}

// claimElsewhere follows a pick whose room was not for t. It tries an endpoint with
// room for a connection of t's own, and then those that t's caller has one to.
func (s *Set) claimElsewhere(t *Ticket, now time.Duration) *host {
	var candidates []*host
	if t.heldLinks != nil {
		for h := range t.heldLinks.links {
			if s.isUsable(h) && !slices.Contains(t.avoid(), h) {
				candidates = append(candidates, h)
			}
		}
		slices.SortFunc(candidates, func(x, y *host) int { // the address, so that a seeded run repeats
			return cmp.Or(cmp.Compare(x.slots, y.slots), x.endpoint.Address.Compare(y.endpoint.Address))
		})
	}
	if h := s.pick(Exclusive, now, t.avoid()); h != nil {
		candidates = slices.Insert(candidates, 0, h)
	}
	for _, h := range candidates {
		claimed := h.claim(t, now, t.fresh)
		if claimed {
			return h
		}
	}
	return nil
}

func (s *Set) pick(kind Kind, now time.Duration, avoid []*host) *host {
	balancer := s.pool.Policy().Balancer
	if balancer.Algorithm == endpoints.ConsistentHash { // and the request has no key
		balancer.Algorithm = endpoints.PeakEWMA
	}
	// An upgraded connection is no load, and outlasts any figure for latency. They would all go to whichever endpoint looks best just now.
	if kind == Upgrade && balancer.Algorithm == endpoints.PeakEWMA {
		balancer.Algorithm = endpoints.LeastRequest
	}
	if e := s.open[kind].Pick(balancer, now, s.pool.rng, avoid); e != nil {
		return e.Value
	}
	return nil
}

// stickyFor is the endpoint that session affinity holds t to, if any. A
// request that failed there may go elsewhere, unless its last attempt only met
// a stale connection: see [Ticket.Stay].
func (s *Set) stickyFor(t *Ticket) *member {
	if s.sticky == nil || s.sticky.host != t.staysWith && slices.Contains(t.avoid(), s.sticky.host) {
		return nil
	}
	return s.sticky
}

// hasOtherThan reports whether there is a healthy endpoint outside avoid.
func (s *Set) hasOtherThan(avoid []*host) bool {
	untried := len(s.members) - s.unhealthy
	for i, h := range avoid {
		if s.members[h.endpoint] != nil && h.health.State() == health.Healthy && !slices.Contains(avoid[:i], h) {
			untried--
		}
	}
	return untried > 0
}

// HasRoomToSpare reports whether half of the healthy endpoints' bounds would still be free after one more
// request. Work that nobody waits for asks this first, so that it keeps no other from a slot.
func (s *Set) HasRoomToSpare(kind Kind) bool {
	pl := s.pool
	if !pl.Bounds(kind) {
		return true
	}
	pl.mu.Lock()
	defer pl.unlock()
	return 2*(pl.requests+1) <= pl.bound(kind)*max(len(s.members)-s.unhealthy, 1)
}

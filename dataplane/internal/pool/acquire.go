package pool

import (
	"cmp"
	"slices"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/health"
)

// Acquire grants t a slot, refuses it, or queues it. It reports whether t has
// to wait for [Ticket.Notify]. Otherwise, and after that, see [Ticket.Link].
func (b *Backends) Acquire(t *Ticket, now time.Duration) (queued bool) {
	s := b.service
	t.join(s, now)
	s.mu.Lock()
	defer s.unlock()
	t.backends, t.refusal = b, fault.None
	if t.attempts == 0 {
		s.budget.earn(now)
		if t.heldLinks != nil {
			t.heldLinks.nextRequest(now)
		}
	}
	if s.ejected.Len() > 0 && now >= s.nextTrial {
		s.startProbing(now)
	}
	q := &b.queues[t.Kind.lane()]
	switch {
	case len(b.members) == 0:
		t.refusal = fault.NoEndpoints
	case q.first.Len() > 0 && t.attempts == 0 && !t.mayOvertake():
		return b.enqueue(q, t, now)
	default:
		if served := b.serve(t, now); !served {
			return b.enqueue(q, t, now)
		}
	}
	return false
}

// mayOvertake reports whether t may take room that the waiters before it could not
// use. Pipelined requests would keep a link from ever coming free for those.
func (t *Ticket) mayOvertake() bool { return t.Kind == Exclusive || t.Kind == Stream }

// serve chooses an endpoint for t and claims a slot on it.
func (b *Backends) serve(t *Ticket, now time.Duration) bool {
	if t.Kind != Tunnel && b.service.atMaxRequests() {
		return false
	}
	if m := b.stickyFor(t, now); m != nil {
		b.stuck = now
		return m.host.claim(t, now, t.fresh)
	}
	if m := b.trials.Front(); m != nil {
		if !slices.Contains(t.avoid(), m.host) && m.host.claimTrial(t, now) {
			return true
		}
		m.trialNode.Remove()
		b.trials.PushBack(&m.trialNode, m)
	}
	h := b.pick(t.Kind, now, t.avoid())
	// A retry waits for an untried endpoint before it goes back to where it failed.
	if h == nil && t.attempts > 0 && !b.hasOtherThan(t.avoid()) {
		if b.claimEarlyTrial(t, now) {
			return true
		}
		h = b.pick(t.Kind, now, nil)
	}
	if h == nil {
		return false
	}
	if claimed := h.claim(t, now, t.fresh); !claimed {
		if h = b.claimElsewhere(t, now); h == nil {
			return false
		}
	}
	if b.affinity > 0 && b.sticky == nil {
		b.sticky, b.stuck = b.members[h.endpoint], now
	}
	return true
}

// claimElsewhere follows a pick whose room was not for t. It tries an endpoint with
// room for a connection of t's own, and then those that t's caller has one to.
func (b *Backends) claimElsewhere(t *Ticket, now time.Duration) *host {
	var candidates []*host
	if t.heldLinks != nil {
		for h := range t.heldLinks.links {
			if m := b.members[h.endpoint]; m != nil && m.usable() && !slices.Contains(t.avoid(), h) {
				candidates = append(candidates, h)
			}
		}
		slices.SortFunc(candidates, func(x, y *host) int { // the address, so that a seeded run repeats
			return cmp.Or(cmp.Compare(x.slots, y.slots), x.endpoint.Address.Compare(y.endpoint.Address))
		})
	}
	if h := b.pick(Exclusive, now, t.avoid()); h != nil {
		candidates = slices.Insert(candidates, 0, h)
	}
	for _, h := range candidates {
		if claimed := h.claim(t, now, t.fresh); claimed {
			return h
		}
	}
	return nil
}

func (b *Backends) pick(kind Kind, now time.Duration, avoid []*host) *host {
	if e := b.open[kind].Pick(b.service.Policy().Balancer, now, b.service.rng, avoid); e != nil {
		return e.Value
	}
	return nil
}

// stickyFor is the endpoint that session affinity holds t to, if any. A
// request that failed there may go elsewhere, unless it only met a stale
// connection.
func (b *Backends) stickyFor(t *Ticket, now time.Duration) *member {
	if b.sticky != nil && (now-b.stuck >= b.affinity || !b.sticky.usable()) {
		b.sticky = nil
	}
	if b.sticky == nil || !t.fresh && slices.Contains(t.avoid(), b.sticky.host) {
		return nil
	}
	return b.sticky
}

// hasOtherThan reports whether there is a healthy endpoint outside avoid.
func (b *Backends) hasOtherThan(avoid []*host) bool {
	untried := len(b.members) - b.unwell
	for i, h := range avoid {
		if b.members[h.endpoint] != nil && h.health.State() == health.Healthy && !slices.Contains(avoid[:i], h) {
			untried--
		}
	}
	return untried > 0
}

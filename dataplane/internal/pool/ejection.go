package pool

import (
	"math"
	"slices"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/health"
)

// applyOutcome applies the outcome of t's attempt to the host's health.
func (h *host) applyOutcome(t *Ticket, now time.Duration, o health.Outcome) {
	if o == health.Unknown && !t.trial {
		return
	}
	pl := h.pool
	p := &pl.Policy().Ejection
	deserved := h.health.Observe(p, &pl.outcomes, now, o)
	switch {
	case t.trial:
		t.trial, h.onTrial = false, false
		h.changeHealth(func() {
			if h.health.State() == health.Probing {
				h.health.EndTrial(p, now, pl.rng, o)
			}
		})
	case deserved && h.ejectable():
		pl.counts.Ejections++
		h.changeHealth(func() { h.health.Eject(p, now, pl.rng) })
		h.evictIdle(0)
	default:
		return
	}
	h.settle(now)
}

// ejectable reports whether every address that balances over the host can do without it.
func (h *host) ejectable() bool {
	balanced := false
	for _, m := range h.members {
		if s := m.set; len(s.members) > 1 {
			if s.unhealthy >= s.mayEject() {
				return false
			}
			balanced = true
		}
	}
	return balanced
}

// mayEject is the most members that may be out at once. It is never all.
func (s *Set) mayEject() int {
	p := &s.pool.Policy().Ejection
	if p.ConsecutiveFailures == 0 {
		return 0
	}
	return max(min(len(s.members)*p.MaxPercent/100, len(s.members)-1), 0)
}

// changeHealth applies an edit, and keeps the lists that depend on health in step.
func (h *host) changeHealth(edit func()) {
	pl := h.pool
	wasHealthy := h.health.State() == health.Healthy
	edit()
	h.ejectedNode.Remove()
	if h.health.State() != health.Healthy {
		pl.ejected.PushBack(&h.ejectedNode, h)
	}
	if h.health.State() == health.Ejected {
		pl.nextTrial = min(pl.nextTrial, h.health.Until())
	}
	for _, m := range h.members {
		if healthy := h.health.State() == health.Healthy; healthy && !wasHealthy {
			m.set.unhealthy--
		} else if wasHealthy && !healthy {
			m.set.unhealthy++
		}
		m.refresh()
	}
}

// unhealthyHosts is a copy of the list, which changing a host's health reorders.
func (pl *Pool) unhealthyHosts() []*host {
	hosts := make([]*host, 0, pl.ejected.Len())
	for h := pl.ejected.Front(); h != nil; h = h.ejectedNode.Next() {
		hosts = append(hosts, h)
	}
	return hosts
}

// startProbing runs when a request arrives, so ejection needs no timer.
func (pl *Pool) startProbing(now time.Duration) {
	pl.nextTrial = math.MaxInt64
	for _, h := range pl.unhealthyHosts() {
		switch {
		case h.health.State() != health.Ejected:
		case now >= h.health.Until():
			h.changeHealth(h.health.Probe)
			h.settle(now)
		default:
			pl.nextTrial = min(pl.nextTrial, h.health.Until())
		}
	}
}

// claimTrial uses a new connection: an old one may lead into a black hole.
func (h *host) claimTrial(t *Ticket, now time.Duration) bool {
	if h.onTrial || slices.Contains(t.avoid(), h) {
		return false
	}
	claimed := h.claim(t, now, true)
	if claimed {
		t.trial, h.onTrial = true, true
		h.changeHealth(h.health.Probe)
	}
	return claimed
}

// claimEarlyTrial is for a request that has failed on every healthy endpoint.
// An ejected one may have recovered, and is then the better bet.
func (s *Set) claimEarlyTrial(t *Ticket, now time.Duration) bool {
	for h := s.pool.ejected.Front(); h != nil && s.unhealthy > 0; h = h.ejectedNode.Next() {
		if s.members[h.endpoint] == nil {
			continue
		}
		claimed := h.claimTrial(t, now)
		if claimed {
			return true
		}
	}
	return false
}

// readmitExcess restores maxPercent after the set has shrunk or the policy changed.
func (s *Set) readmitExcess(now time.Duration) {
	if s.unhealthy <= s.mayEject() {
		return
	}
	for _, h := range s.pool.unhealthyHosts() {
		if s.members[h.endpoint] != nil && s.unhealthy > s.mayEject() {
			h.changeHealth(func() { h.health.Readmit(now) })
			h.settle(now)
		}
	}
}

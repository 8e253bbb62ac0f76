package pool

import (
	"math"
	"slices"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/health"
)

// judge applies the outcome of t's attempt to the host's health.
func (h *host) judge(t *Ticket, now time.Duration, o health.Outcome) {
	if o == health.Unknown && !t.trial {
		return
	}
	s := h.service
	p := &s.Policy().Ejection
	deserved := h.health.Observe(p, &s.outcomes, now, o)
	switch {
	case t.trial:
		t.trial, h.onTrial = false, false
		h.changeHealth(func() {
			if h.health.State() == health.Probing {
				h.health.EndTrial(p, now, s.rng, o)
			}
		})
	case deserved && h.spare():
		s.counts.Ejections++
		h.changeHealth(func() { h.health.Eject(p, now, s.rng) })
		h.evictIdle(0)
	default:
		return
	}
	h.settle(now)
}

// spare reports whether every address that balances over the host can do without it.
func (h *host) spare() bool {
	balanced := false
	for _, m := range h.members {
		if b := m.backends; len(b.members) > 1 {
			if b.unwell >= b.mayEject() {
				return false
			}
			balanced = true
		}
	}
	return balanced
}

// mayEject is the most members that may be out at once. It is never all.
func (b *Backends) mayEject() int {
	p := &b.service.Policy().Ejection
	if p.ConsecutiveFailures == 0 {
		return 0
	}
	return max(min(len(b.members)*p.MaxPercent/100, len(b.members)-1), 0)
}

// changeHealth applies an edit, and keeps the lists that depend on health in step.
func (h *host) changeHealth(edit func()) {
	s := h.service
	wasHealthy := h.health.State() == health.Healthy
	edit()
	h.ejectedNode.Remove()
	if h.health.State() != health.Healthy {
		s.ejected.PushBack(&h.ejectedNode, h)
	}
	if h.health.State() == health.Ejected {
		s.nextTrial = min(s.nextTrial, h.health.Until())
	}
	for _, m := range h.members {
		if healthy := h.health.State() == health.Healthy; healthy && !wasHealthy {
			m.backends.unwell--
		} else if wasHealthy && !healthy {
			m.backends.unwell++
		}
		m.refresh()
	}
}

// unwellHosts is a copy of the list, which changing a host's health reorders.
func (s *Service) unwellHosts() []*host {
	hosts := make([]*host, 0, s.ejected.Len())
	for h := s.ejected.Front(); h != nil; h = h.ejectedNode.Next() {
		hosts = append(hosts, h)
	}
	return hosts
}

// startProbing runs when a request arrives, so ejection needs no timer.
func (s *Service) startProbing(now time.Duration) {
	s.nextTrial = math.MaxInt64
	for _, h := range s.unwellHosts() {
		switch {
		case h.health.State() != health.Ejected:
		case now >= h.health.Until():
			h.changeHealth(h.health.Probe)
			h.settle(now)
		default:
			s.nextTrial = min(s.nextTrial, h.health.Until())
		}
	}
}

// claimTrial uses a new connection: an old one may lead into a black hole.
func (h *host) claimTrial(t *Ticket, now time.Duration) bool {
	if !h.claim(t, now, true) {
		return false
	}
	t.trial, h.onTrial = true, true
	h.changeHealth(h.health.Probe)
	return true
}

// claimEarlyTrial is for a request that has failed on every healthy endpoint.
// An ejected one may have recovered, and is then the better bet.
func (b *Backends) claimEarlyTrial(t *Ticket, now time.Duration) bool {
	for h := b.service.ejected.Front(); h != nil && b.unwell > 0; h = h.ejectedNode.Next() {
		if b.members[h.endpoint] != nil && !h.onTrial && !slices.Contains(t.avoid(), h) && h.claimTrial(t, now) {
			return true
		}
	}
	return false
}

// readmitExcess restores maxPercent after the set has shrunk or the policy changed.
func (b *Backends) readmitExcess(now time.Duration) {
	if b.unwell <= b.mayEject() {
		return
	}
	for _, h := range b.service.unwellHosts() {
		if b.members[h.endpoint] != nil && b.unwell > b.mayEject() {
			h.changeHealth(func() { h.health.Readmit(now) })
			h.settle(now)
		}
	}
}

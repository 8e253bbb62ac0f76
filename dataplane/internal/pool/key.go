package pool

import (
	"slices"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/balance"
)

// A ticket with a key goes to the first endpoint, in the key's own order, that is healthy, has not
// failed it, and is within the bounds that the user has set. No other state has a part in it, so
// sidecars agree without talking. Load, slow start and session affinity have none.

const (
	// maxKeyChoices bounds the work for a ticket that finds the room of one endpoint after another to be some other caller's.
	maxKeyChoices = 8
	// maxStays keeps a ticket from going round and round with an endpoint that ends every connection at once.
	maxStays = 3
)

// keyed is a ticket's part in that.
type keyed struct {
	key uint64
	// staysWith has been tried, and is not to be avoided by the next attempt.
	staysWith *host
	stays     uint8
	// awaitsChoice says that the last look found the key's endpoint held back by the proxy's own limits.
	awaitsChoice bool
}

// Stay says that a granted ticket's attempt has failed only because of its connection, as when
// that was being closed or renewed. The next attempt of a key or a session then goes to the same endpoint.
// Call it before [Ticket.Release].
func (t *Ticket) Stay() {
	if t.staysWith != t.host && t.stays < maxStays {
		t.staysWith = t.host
		t.stays++
	}
}

// serveByKey is [Set.serve] for a ticket with a key.
func (s *Set) serveByKey(t *Ticket, now time.Duration) bool {
	avoid := t.avoid()
	// A retry waits for an untried endpoint before it goes back to where it failed.
	if t.attempts > 0 && (t.staysWith == nil || !s.isUsable(t.staysWith)) && !s.hasOtherThan(avoid) {
		claimed := s.claimEarlyTrial(t, now)
		if claimed {
			return true
		}
		avoid = nil
	}
	// A burst must not scatter a key for want of a turn to shake hands. An endpoint that hangs must not hold it for long.
	patient := t.state != waiting || now-t.queued < affinityPatience
	worthWaiting := func(m *member) bool { return patient && m.usable() && m.host.limitFor(t.Kind) == ofProxy }
	eligible := func(m *member) bool {
		if m.host != t.staysWith && slices.Contains(avoid, m.host) {
			return false
		}
		return m.host.open[t.Kind] && (m.usable() || m.trialNode.Listed()) || worthWaiting(m)
	}
	t.awaitsChoice = false
	var after balance.Rank
	for range maxKeyChoices {
		m, rank, found := s.ranked().Next(t.key, after, eligible)
		if !found {
			return false
		}
		claimed := m.claimByKey(t, now)
		if claimed {
			return true
		}
		if worthWaiting(m) {
			t.awaitsChoice = true
			return false
		}
		after = rank
	}
	return s.claimElsewhere(t, now) != nil
}

// claimByKey makes the trial of an ejected endpoint with one of its own keys, so that no other key moves for that.
func (m *member) claimByKey(t *Ticket, now time.Duration) bool {
	if m.trialNode.Listed() {
		claimed := m.host.claimTrial(t, now)
		if claimed {
			return true
		}
	}
	if !m.usable() {
		return false
	}
	return m.host.claim(t, now, t.fresh)
}

// ranked fills the ranking at the first need after a change, so a service that has no keys pays nothing.
func (s *Set) ranked() *balance.Ranking[*member] {
	if s.ranking.Len() > 0 {
		return &s.ranking
	}
	for e, m := range s.members {
		// A pod has the same keys at each of its addresses and ports. The UID of an endpoint
		// that is reached over a user's TLS stands for this proxy's settings, and names no pod.
		address := e.Address.String()
		name := e.UID
		if name == "" || m.host.hasOriginTLS() {
			name = address
		}
		s.ranking.Add(name, address, m)
	}
	return &s.ranking
}

package pool

import "github.com/weirmesh/weir/endpoints"

// DialTrouble is what has gone wrong with a dial. It stands for its endpoint until that next accepts one or replies.
type DialTrouble uint8

// The kinds of trouble.
const (
	noTrouble  DialTrouble = iota
	DialSlow               // the endpoint may be gone, or only overloaded
	DialFailed             // it is gone or does not listen, so no other address leads to it either
)

// NoteDial records the trouble of a granted ticket's dial.
func (t *Ticket) NoteDial(trouble DialTrouble) {
	t.host.pool.mu.Lock()
	defer t.host.pool.unlock()
	t.host.trouble = trouble
}

// Reach is what all requests together have found out about a set's endpoints.
type Reach uint8

// From the worst to the best.
const (
	AllFailing  Reach = iota // each one's last dial had trouble
	SomeUntried              // the others have no connection and no dial to tell by
	SomeWorking
)

// Reach is that of the set's best endpoint.
func (s *Set) Reach() (best Reach) {
	s.pool.mu.Lock()
	defer s.pool.unlock()
	for _, m := range s.members {
		best = max(best, m.host.reach())
	}
	return best
}

// reach takes a slow endpoint to be working for as long as it has connections that a bound may count.
func (h *host) reach() Reach {
	p := &h.pool.Policy().Pool
	bounded := min(p.MaxConnections, p.MaxStreams, p.MaxTunnels) < endpoints.Unbounded
	connected := h.links[active]+h.links[idle]+h.slotsWithoutLink+h.unpooled > 0
	switch {
	case h.trouble == noTrouble && (connected || h.dials() > 0), h.trouble == DialSlow && connected && bounded:
		return SomeWorking
	case h.trouble == noTrouble:
		return SomeUntried
	}
	return AllFailing
}

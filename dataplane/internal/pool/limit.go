package pool

import (
	"cmp"

	"github.com/weirmesh/weir/dataplane/internal/fault"
)

// limit is what a waiter waits for, by the name that a refusal gives it.
type limit string

const (
	noLimit       limit = ""
	ofConnections limit = "pool.maxConnections"
	ofStreams     limit = "pool.maxStreams"
	ofTunnels     limit = "pool.maxTunnels"
	ofDials       limit = "pool.maxDialing"
	ofRequests    limit = "maxRequests"
	// ofProxy is the only one that no user has set. Nobody is refused for it: the queue's own
	// limits do not apply, and the wait is no more than one in a server's listen backlog.
	ofProxy limit = "the proxy's own"
)

// sampled is how many endpoints are looked at for the reason of a wait.
const sampled = 8

// WaitsForBound reports whether the ticket was last seen to wait for a bound that the user has set.
func (t *Ticket) WaitsForBound() bool { return t.limit != ofProxy }

// ReviewLimit looks again at what a queued ticket waits for.
func (t *Ticket) ReviewLimit() {
	t.set.pool.mu.Lock()
	defer t.set.pool.unlock()
	t.limit = cmp.Or(t.set.limitFor(t), t.limit)
}

// Explain adds to a failure in the queue the limits that t has met.
func (t *Ticket) Explain(cause fault.Cause) fault.Fault {
	detail := "the limit is " + string(t.limit)
	switch {
	case cause == fault.NoEndpoints:
		detail = ""
	case cause == fault.OutOfResources:
		detail = "this service has the most callers waiting"
	case t.limit == ofRequests: // whose queue has no settings
	case cause == fault.QueueFull:
		detail += ", and the queue's is pool.maxPending"
	case cause == fault.QueueTimeout, cause == fault.QueueShed:
		detail += ", and the queue's is pool.pendingTimeout"
	}
	return fault.Fault{Cause: cause, Detail: detail}
}

// limitFor is what keeps t from the endpoints. It is a bound only if that holds for all that were looked at.
func (s *Set) limitFor(t *Ticket) limit {
	if t.Kind != Tunnel && s.pool.atMaxRequests() {
		return ofRequests
	}
	if t.awaitsChoice {
		return ofProxy
	}
	if s.sticky != nil && t.key == 0 {
		return s.sticky.host.limitFor(t.Kind)
	}
	found, seen := noLimit, 0
	for _, m := range s.members {
		if !m.usable() {
			continue
		}
		found, seen = cmp.Or(m.host.limitFor(t.Kind), found), seen+1
		if found == ofProxy || seen == sampled {
			break
		}
	}
	return found
}

func (h *host) limitFor(kind Kind) limit {
	switch p := &h.pool.Policy().Pool; {
	case !h.hasSlotFor(kind) && kind == Stream:
		return ofStreams
	case !h.hasSlotFor(kind):
		return ofTunnels
	case kind != Tunnel && h.full(p):
		return ofConnections
	case h.dials() >= p.MaxDialing:
		return ofDials
	case h.overShare, !h.mayDial(p):
		return ofProxy
	}
	return noLimit
}

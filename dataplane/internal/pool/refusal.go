package pool

import (
	"cmp"

	"github.com/weirmesh/weir/dataplane/internal/fault"
)

const (
	limitOfRequests = "maxRequests"
	limitOfProxy    = "its share of the proxy's connections and memory"
)

// Explain adds to a failure in the queue the limits that t has met.
func (t *Ticket) Explain(cause fault.Cause) fault.Fault {
	t.set.pool.mu.Lock()
	defer t.set.pool.unlock()
	detail := "the limit is " + cmp.Or(t.set.limitFor(t), t.limit, "pool.maxConnections")
	switch {
	case cause == fault.NoEndpoints:
		detail = ""
	case cause == fault.OutOfResources:
		detail = "this service has the most callers waiting"
	case t.limit == limitOfRequests: // whose queue has no settings
	case cause == fault.QueueFull:
		detail += ", and the queue's is pool.maxPending"
	case cause == fault.QueueTimeout, cause == fault.QueueShed:
		detail += ", and the queue's is pool.pendingTimeout"
	}
	return fault.Fault{Cause: cause, Detail: detail}
}

// limitFor names what keeps t from one of the endpoints. It is empty if nothing does just now.
func (s *Set) limitFor(t *Ticket) string {
	if t.Kind != Tunnel && s.pool.atMaxRequests() {
		return limitOfRequests
	}
	if s.sticky != nil {
		return s.sticky.host.limitFor(t.Kind)
	}
	for _, m := range s.members {
		if m.usable() {
			return m.host.limitFor(t.Kind)
		}
	}
	return ""
}

func (h *host) limitFor(kind Kind) string {
	switch p := &h.pool.Policy().Pool; {
	case !h.hasSlotFor(kind) && kind == Stream:
		return "pool.maxStreams"
	case !h.hasSlotFor(kind):
		return "pool.maxTunnels"
	case kind != Tunnel && h.full(p):
		return "pool.maxConnections"
	case !h.mayDial(p):
		return "pool.maxDialing"
	case h.overShare:
		return limitOfProxy
	}
	return ""
}

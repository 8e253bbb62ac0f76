package exchange

import (
	"cmp"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
)

// Deadline is when [TimerFired] is next due, if ever. An earlier one does no harm. With
// the default policy a request that does not queue has none, and touches no timer.
func (x *Exchange) Deadline() (when time.Duration, ever bool) {
	cause, when := x.nextDeadline()
	return when, cause != fault.None
}

// nextDeadline is the first limit that the exchange would run into as it
// stands, named by the failure it causes.
func (x *Exchange) nextDeadline() (cause fault.Cause, when time.Duration) {
	if x.state == Idle {
		return fault.None, 0
	}
	consider := func(c fault.Cause, from, limit time.Duration) {
		if limit > 0 && (cause == fault.None || from+limit < when) {
			cause, when = c, from+limit
		}
	}
	limits := &x.policy.Timeouts
	if x.state == HoldingSlot {
		longest := cmp.Or(limits.Drain, longestHold)
		return fault.DrainTimeout, x.drain.since + min(cmp.Or(x.drain.hold, longest), longest)
	}
	if x.drain.active && (x.state == Sent || x.caller == gone) {
		consider(fault.DrainTimeout, x.drain.since, limits.Drain)
	}
	if x.state == Queued && x.caller != gone {
		consider(fault.QueueTimeout, x.queuedAt, x.policy.Pool.PendingTimeout)
	}
	if x.caller == gone || x.isTunnel() {
		return cause, when
	}
	if x.state < Replying {
		consider(fault.RequestTimeout, x.started, limits.Request)
	}
	if x.state == Replying || x.state == Sent && x.uploading {
		consider(fault.Stalled, x.movedAt, limits.Stall)
	}
	return cause, when
}

package exchange

import (
	"cmp"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
)

// MinOverdue is the least time after which a reply is overdue.
const MinOverdue = time.Second

// Deadline is when [TimerFired] is next due, if ever. An earlier one does no harm.
func (x *Exchange) Deadline() (when time.Duration, ever bool) {
	cause, when := x.nextDeadline()
	if x.state == Delayed && (cause == fault.None || x.resumeAt < when) {
		return x.resumeAt, true
	}
	if overdue, will := x.overdueAt(); will && (cause == fault.None || overdue < when) {
		return overdue, true
	}
	return when, cause != fault.None
}

// overdueAt is when a request with no reply begins to count against its endpoint. The request goes on.
// An upload that has stopped counts too: if the caller is why, the siblings have such uploads as well.
func (x *Exchange) overdueAt() (when time.Duration, ever bool) {
	if x.state != Sent || x.overdue || x.drain.cancelled || x.isTunnel() || !x.ticket.HasSlot() {
		return 0, false
	}
	usual, compared := x.ticket.UsualLatency()
	return x.movedAt + max(MinOverdue, 4*usual), compared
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
	// A half-closed caller whose request holds no slot may wait for as long as it likes.
	if x.drain.active && (x.state == Sent && x.ticket.HasSlot() || x.caller == gone) {
		consider(fault.DrainTimeout, x.drain.since, limits.Drain)
	}
	if x.state == Queued && x.caller != gone {
		consider(fault.QueueTimeout, max(x.askedAt, x.reviewedAt), x.policy.Pool.PendingTimeout)
	}
	awaitsClose := x.recorded && x.Record.Outcome == Completed && !x.uploading && !x.ticket.HasSlot()
	if x.caller == gone || x.isTunnel() || awaitsClose {
		return cause, when
	}
	if limit := x.rule.Timeouts.Request; limit != nil {
		consider(fault.RuleTimeout, x.Record.Began, *limit)
	} else if x.state < Replying {
		consider(fault.RequestTimeout, x.Record.Began, limits.Request)
	}
	if limit := x.rule.Timeouts.BackendRequest; limit != nil && x.state >= Sent {
		consider(fault.AttemptTimeout, x.sentAt, *limit)
	}
	if x.state == Replying || x.state == Sent && x.uploading {
		consider(fault.Stalled, x.movedAt, limits.Stall)
	}
	return cause, when
}

// requestTimeout is the time for all attempts, or zero.
func (x *Exchange) requestTimeout() time.Duration {
	return *cmp.Or(x.rule.Timeouts.Request, &x.policy.Timeouts.Request)
}

// timeoutBlamesEndpoint reports that a timeout says something of the endpoint. That of a request
// which used up its time in the queue does not.
func (x *Exchange) timeoutBlamesEndpoint(cause fault.Cause) bool {
	return cause == fault.AttemptTimeout || cause != fault.Stalled && cause != fault.QueueTimeout && x.now-x.sentAt >= x.requestTimeout()/2
}

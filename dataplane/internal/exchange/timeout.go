package exchange

import (
	"cmp"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/health"
	"github.com/weirmesh/weir/dataplane/internal/pool"
)

// nextDeadline is the first limit that the exchange would run into as it
// stands, named by the failure it causes. With the default policy a request
// that does not queue has none, and touches no timer.
func (x *Exchange) nextDeadline() (cause fault.Cause, when time.Duration) {
	consider := func(c fault.Cause, from, limit time.Duration) {
		if limit > 0 && (cause == fault.None || from+limit < when) {
			cause, when = c, from+limit
		}
	}
	limits := &x.policy.Timeouts
	if x.state == outlasting {
		longest := cmp.Or(limits.Drain, longestOutlast)
		return fault.DrainTimeout, x.drain.since + min(cmp.Or(x.drain.hold, longest), longest)
	}
	if x.drain.active && (x.state == sent || x.caller == gone) {
		consider(fault.DrainTimeout, x.drain.since, limits.Drain)
	}
	if x.state == waiting && x.caller != gone {
		consider(fault.QueueTimeout, x.queuedAt, x.policy.Pool.PendingTimeout)
	}
	if x.caller == gone || x.isTunnel() {
		return cause, when
	}
	if x.state < replying {
		consider(fault.RequestTimeout, x.started, limits.Request)
	}
	if limits.Stall > 0 && (x.state == replying || x.state == sent && x.call.Progress().Uploading) {
		consider(fault.Stalled, x.movedAt, limits.Stall)
	}
	return cause, when
}

func (x *Exchange) setTimer() {
	if cause, when := x.nextDeadline(); cause != fault.None {
		x.timer.Set(when)
	} else {
		x.timer.Stop()
	}
}

func (x *Exchange) onTimer() {
	cause, when := x.nextDeadline()
	f := fault.Fault{Cause: cause}
	switch {
	case cause == fault.None:
	case when > x.now(): // a body has moved since the timer was set
		x.timer.Set(when)
	case x.state == outlasting:
		x.finish()
	case cause == fault.DrainTimeout && !x.First(): // closing now would cut off the replies in front
		x.refuse(f, false)
		x.drain.since = x.now()
		x.setTimer()
	case cause == fault.DrainTimeout:
		x.blameSlowness()
		x.refuse(f, false)
		x.giveUp()
	default:
		// A request that used up its time in the queue says little of its endpoint.
		if cause == fault.RequestTimeout && x.now()-x.sentAt >= x.policy.Timeouts.Request/2 {
			x.blameSlowness()
		}
		x.timedOut = cause == fault.RequestTimeout
		x.refuse(f, false)
		x.carryOnAlone(x.policy.OnTimeout)
	}
}

// blameSlowness counts a timeout against an endpoint that had the whole request.
func (x *Exchange) blameSlowness() {
	if x.state == sent && x.hasSlot && !x.call.Progress().Uploading {
		x.result = pool.Result{Outcome: health.Failure, Cause: fault.RequestTimeout, Latency: x.now() - x.sentAt}
		x.report()
	}
}

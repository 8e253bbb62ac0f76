package exchange

import (
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/health"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/stats"
)

// mayRetry is the one place that decides on a retry. A request that never
// reached an application adds no load by being sent again, so it needs no budget.
func (x *Exchange) mayRetry(p Progress) bool {
	switch {
	case x.caller == gone, x.drain.cancelled, x.retries >= x.policy.Retries.Attempts, !p.Replayable, p.Answered:
		return false
	case !p.Delivered:
		return true
	case !x.idempotent:
		return false
	case x.route.Service.Pool.SpendRetry(x.now()):
		return true
	}
	x.stats.Counts[stats.RetriesDenied]++
	return false
}

// mayPassOver spares a refused dial from costing an attempt while there is
// another endpoint to try. When a Service scales down, many pods stop listening
// before the news of it arrives, and a refusal takes no time and adds no load.
func (x *Exchange) mayPassOver() bool {
	return x.caller != gone && x.policy.Retries.Attempts > 0 && x.ticket.HasAlternative()
}

func (x *Exchange) retry() {
	x.retries++
	x.stats.Counts[stats.Retries]++
	x.restart()
}

func (x *Exchange) restart() {
	if x.state == connecting {
		x.dialWait += x.now() - x.boardedAt
	}
	x.leaveLink()
	x.drain = drain{}
	x.acquire()
}

// Displace starts over, at no cost in attempts, because the link will not serve
// the request through no fault of the request's or the endpoint's. The request
// must be one that was not run, or is safe to run twice.
func (x *Exchange) Displace() {
	if x.caller == gone {
		x.finish()
	} else {
		x.restart()
	}
}

// Isolate is [Exchange.Displace] to a new link, if the pool has room for one.
func (x *Exchange) Isolate() {
	x.ticket.WantFresh()
	x.Displace()
}

// MayRepeat reports whether [Exchange.Repeat] is open to the request.
func (x *Exchange) MayRepeat() bool {
	return x.idempotent && x.caller != gone && !x.drain.cancelled && x.mishaps < freeMishaps && x.call.Progress().Replayable
}

// Repeat closes the link and sends the request again, at no cost in attempts,
// because the proxy's own use of the link has spoilt the reply.
func (x *Exchange) Repeat() {
	x.mishaps++
	x.stats.Counts[stats.Retries]++
	x.discardLink()
	x.restart()
}

// freeMishaps is how often a request may start over through nobody's fault.
const freeMishaps = 4

// Refused ends an attempt whose stream the endpoint says it did not look at.
// Servers do that whenever they renew a connection, so the first few are free.
func (x *Exchange) Refused() {
	if replayable := x.call.Progress().Replayable; replayable && x.excuseMishap() {
		x.Displace()
	} else {
		x.Lost(fault.Fault{Cause: fault.StreamRefused}, replayable)
	}
}

// excuseMishap counts a mishap that is nobody's fault unless it keeps happening.
func (x *Exchange) excuseMishap() bool {
	x.mishaps++
	return x.mishaps <= freeMishaps
}

// TurnedAway ends an attempt that the endpoint's sidecar says it did not deliver.
// [Call.Progress] must say so too. reusable is as for [Exchange.Complete].
func (x *Exchange) TurnedAway(cause fault.Cause, reusable bool) {
	if !reusable {
		x.discardLink()
	}
	x.Lost(fault.Fault{Cause: cause}, true)
}

// mayHelp reports whether another attempt could go better.
func (x *Exchange) mayHelp(cause fault.Cause) bool {
	switch cause {
	case fault.OutOfResources, fault.NoIdentity, fault.Denied:
		return false
	case fault.PeerBusy, fault.NoPolicy:
		return x.ticket.HasAlternative()
	default:
		return true
	}
}

// Lost ends an attempt whose link or stream has failed. blame says that this may
// count against the endpoint.
func (x *Exchange) Lost(f fault.Fault, blame bool) {
	if x.drain.cancelled { // the endpoint's answer to the caller's FIN, and no failure
		if x.caller != gone {
			x.caller = gone
			x.call.Refuse(f, true)
		}
		x.conclude()
		return
	}
	p := Progress{Replayable: true}
	if x.state >= sent {
		p = x.call.Progress()
	}
	// A reused connection that ends at once, before any reply, was most likely
	// being closed as idle while the request was on its way.
	stale := x.state == sent && x.hasSlot && !x.isStream() && x.ticket.Reused() && !p.Answered &&
		f.Cause == fault.ConnectionLost && x.now()-x.sentAt <= reflex
	switch {
	case f.Cause == fault.PeerBusy, f.Cause == fault.NoPolicy:
		x.result = pool.Result{Shed: true}
	case !blame, !f.Cause.BlamesEndpoint():
	case stale:
		x.result = pool.Result{Stale: true}
	case x.state == connecting:
		x.result = pool.Result{Outcome: health.DialFailure, Cause: f.Cause}
	default:
		x.result = pool.Result{Outcome: health.Failure, Cause: f.Cause, Latency: x.now() - x.sentAt}
	}
	switch {
	case stale && !p.Delivered && p.Replayable:
		x.Displace()
	case f == bannerFirst && x.link.meshed && x.excuseMishap():
		x.Displace()
	case f.Cause == fault.ConnectRefused && p.Replayable && x.mayPassOver():
		x.stats.Counts[stats.Retries]++
		x.restart()
	// Inbound, retrying is for the caller's own sidecar, unless our pool caused the failure.
	case (stale || !p.Delivered || !x.route.Service.Inbound) && x.mayHelp(f.Cause) && x.mayRetry(p):
		x.retry()
	case x.state == connecting && x.fallBack():
	default:
		// Callers know what to do when a server closes a kept-alive connection,
		// and would take a 502 for final (RFC 9112 §9.3.1).
		x.refuse(f, stale)
		x.conclude()
	}
}

package exchange

import (
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/health"
	"github.com/weirmesh/weir/dataplane/internal/pool"
)

// This file tells the pool what an attempt has shown of its endpoint.

func outcomeOf(status int) health.Outcome {
	if status >= 500 {
		return health.ServerError
	}
	return health.Success
}

// measure takes a reply's head. Its result waits for the body's end, so that a reply
// that breaks off is a failure. A trial's does not, or a long download would keep its
// endpoint out.
func (x *Exchange) measure(r *Reply) {
	if !x.drain.cancelled { // or the reply may be to the cancellation, and is no measure of the endpoint
		x.result = pool.Result{Outcome: outcomeOf(r.Status), Latency: x.now - x.sentAt, IdleTimeout: r.IdleTimeout}
	}
	if x.drain.active {
		x.answeredWhileDraining()
	}
	if x.ticket.HasSlot() && !x.isStream() {
		x.ticket.Replied(x.now, r.Residue)
	}
	if x.ticket.HasSlot() && x.ticket.Trial() {
		x.report()
	}
}

// resultOf is zero for a failure that says nothing of the endpoint.
func (x *Exchange) resultOf(e *Event, retry retryKind) pool.Result {
	switch cause := e.Fault.Cause; {
	case cause == fault.PeerBusy, cause == fault.NoPolicy:
		return pool.Result{Shed: true}
	// An endpoint that never speaks TLS would be excused for ever, so that always counts.
	case !e.Blame, !cause.BlamesEndpoint(), retry == excusedRetry && e.Kind != LinkFailed:
		return pool.Result{}
	case x.metIdleClose(e):
		return pool.Result{Stale: true}
	case x.state < Sent:
		return pool.Result{Outcome: health.DialFailure, Cause: cause}
	default:
		return pool.Result{Outcome: health.Failure, Cause: cause, Latency: x.now - x.sentAt}
	}
}

// noteUnanswered tells the balancer how long a request waited in vain for its
// endpoint's connection or reply. One that hangs gives no other sign, and would
// look ever better as its estimate fades.
func (x *Exchange) noteUnanswered() {
	switch {
	case !x.ticket.HasSlot(), x.reported, x.isTunnel():
	case x.state == Connecting:
		x.ticket.Unanswered(x.now, x.now-x.grantedAt)
	case x.state == Sent && !x.uploading:
		x.ticket.Unanswered(x.now, x.now-x.sentAt)
	}
}

// blameSlowness counts a timeout against an endpoint that had the whole request.
func (x *Exchange) blameSlowness() {
	if x.state == Sent && x.ticket.HasSlot() && !x.uploading {
		x.result = pool.Result{Outcome: health.Failure, Cause: fault.RequestTimeout, Latency: x.now - x.sentAt}
		x.report()
	}
}

// report gives the pool the attempt's result, if it has one, at most once.
func (x *Exchange) report() {
	if x.reported || x.result == (pool.Result{}) {
		return
	}
	x.reported = true
	before, after := x.ticket.Report(x.now, x.result)
	if before == health.Healthy && after != health.Healthy {
		x.actions |= LogEjection
	} else if before != health.Healthy && after == health.Healthy {
		x.actions |= LogReadmission
	}
}

// releaseSlot reports the attempt and frees its slot, if that is still to do.
func (x *Exchange) releaseSlot() {
	if x.ticket.HasSlot() {
		x.report()
		x.ticket.Release(x.now)
	}
}

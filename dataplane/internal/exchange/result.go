package exchange

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/health"
	"github.com/weirmesh/weir/dataplane/internal/pool"
)

// This file tells the pool what an attempt has shown of its endpoint.

// judgeStatus takes a 429 for load, and for no sign of health either way: the endpoint's sidecar
// may have given it. As a success, its speed would draw requests from the endpoints that have room.
func judgeStatus(status int) (_ health.Outcome, shed bool) {
	switch {
	case status == 429:
		return health.Unknown, true
	case status >= 500:
		return health.ServerError, false
	}
	return health.Success, false
}

// measure takes a reply's head. Its result waits for the body's end, so that a reply
// that breaks off is a failure. A trial's does not, or a long download would keep its
// endpoint out.
func (x *Exchange) measure(r *Reply) {
	if !x.drain.cancelled { // or the reply may be to the cancellation, and is no measure of the endpoint
		x.result = pool.Result{Latency: x.now - x.sentAt, Since: x.sentAt, IdleTimeout: r.IdleTimeout}
		x.result.Outcome, x.result.Shed = judgeStatus(r.Status)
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
	case x.state < Sent && (cause == fault.ConnectTimeout || cause == fault.HandshakeTimeout):
		if x.proxyStalled() || e.Fault.ProxyStalled { // a dial that it has joined may be older than the attempt
			return pool.Result{}
		}
		return pool.Result{Outcome: health.SlowDial, Cause: cause, Since: x.grantedAt}
	case x.state < Sent:
		return pool.Result{Outcome: health.DialFailure, Cause: cause}
	default:
		return pool.Result{Outcome: health.Failure, Cause: cause, Latency: x.now - x.sentAt}
	}
}

// noteFailedDial comes before the decision on a retry, which the attempt's result follows.
func (x *Exchange) noteFailedDial(cause fault.Cause) {
	switch {
	case !x.dialFailed(cause):
	case cause == fault.ConnectTimeout, cause == fault.HandshakeTimeout:
		x.ticket.NoteDial(pool.DialSlow)
	case cause == fault.ConnectRefused, cause == fault.Unreachable, cause == fault.WrongIdentity:
		x.ticket.NoteDial(pool.DialFailed)
	}
}

// negligibleWait is a wait that says nothing of any endpoint.
const negligibleWait = 20 * time.Millisecond

// noteUnanswered tells the pool how long a request has waited in vain for its endpoint's
// connection or reply. One that hangs gives no other sign, and would look ever better as
// its estimate fades.
func (x *Exchange) noteUnanswered() {
	if !x.ticket.HasSlot() || x.reported || x.state != Connecting && (x.state != Sent || x.isTunnel()) {
		return
	}
	waited := x.now - x.owedSince()
	if !x.isTunnel() && (x.state == Connecting || !x.uploading) {
		x.ticket.Unanswered(x.now, waited)
	}
	if usual, _ := x.ticket.UsualLatency(); waited >= max(negligibleWait, 2*usual) {
		x.noteOverdue()
	}
}

// owedSince is when the endpoint was last given something to answer.
func (x *Exchange) owedSince() time.Duration {
	if x.state < Sent {
		return x.grantedAt
	}
	return x.movedAt
}

// proxyStalled reports that the proxy itself may be why there is no answer.
func (x *Exchange) proxyStalled() bool { return x.link.StalledAt > x.owedSince() }

// noteOverdue counts an attempt that goes on towards its endpoint's ejection.
func (x *Exchange) noteOverdue() {
	outcome, already := health.Timeout, x.overdue
	if x.state < Sent {
		outcome = health.SlowDial
	}
	x.overdue = true
	if !already && !x.proxyStalled() {
		x.logHealth(x.ticket.Overdue(x.now, x.owedSince(), outcome))
	}
}

// blameSlowness counts a timeout against an endpoint that had the whole request.
func (x *Exchange) blameSlowness() {
	if x.state == Sent && x.ticket.HasSlot() && !x.uploading && !x.proxyStalled() {
		x.result = pool.Result{Outcome: health.Timeout, Cause: fault.RequestTimeout, Latency: x.now - x.sentAt, Since: x.owedSince()}
		x.report()
	}
}

// report gives the pool the attempt's result, if it has one, at most once.
func (x *Exchange) report() {
	if x.reported || x.result == (pool.Result{}) {
		return
	}
	x.reported = true
	x.logHealth(x.ticket.Report(x.now, x.result))
}

func (x *Exchange) logHealth(before, after health.State) {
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

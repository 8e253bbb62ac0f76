package pool

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/health"
)

// Result is what an attempt showed of its endpoint.
type Result struct {
	Outcome health.Outcome
	Cause   fault.Cause // of a bad outcome other than a 5xx reply
	Latency time.Duration
	// Since is when the endpoint began to owe the reply, or the connection.
	Since time.Duration
	// IdleTimeout is what the endpoint advertised, or zero.
	IdleTimeout time.Duration
	// Stale says that a reused connection ended before any reply, as one does
	// when the request crosses an idle close.
	Stale bool
	// Shed says that the endpoint's sidecar had no room. That is load, and no failure.
	Shed bool
}

// Trial reports whether the attempt decides if an ejected endpoint comes back.
func (t *Ticket) Trial() bool { return t.trial }

// Report records the result of a granted ticket's attempt, at most once. It
// returns the endpoint's health before and after.
func (t *Ticket) Report(now time.Duration, r Result) (before, after health.State) {
	h, pl := t.host, t.host.pool
	pl.mu.Lock()
	defer pl.unlock()
	switch {
	case r.Stale:
		h.idleLimit.closed(now, t.idleFor)
		t.fresh = true
		t.Stay()
	case r.Outcome.Bad(), r.Shed:
		// Or an endpoint that fails fast would look the best of all.
		h.load.Observe(now, max(r.Latency, 2*pl.typical+time.Millisecond))
		h.load.Fail(now, 4*pl.typical+time.Millisecond)
	case r.Outcome == health.Success:
		h.idleLimit.advertised = r.IdleTimeout
		h.load.Observe(now, r.Latency)
		pl.typical += (r.Latency - pl.typical) / 16
		if t.Reused() || h.attempts == 0 {
			h.unstarvedLatency = r.Latency
		}
	}
	if r.Outcome == health.Success || r.Outcome == health.ServerError || r.Outcome == health.Timeout {
		t.measure(r.Since, r.Latency)
	}
	if r.Outcome == health.Success || r.Outcome == health.ServerError {
		h.trouble = noTrouble
	}
	h.attempts++
	if r.Outcome.Bad() {
		h.failures, h.lastFailure = h.failures+1, r.Cause
	}
	return t.observe(now, r.Since, r.Outcome)
}

// Overdue counts an attempt that has no answer yet, and may still get one, towards the
// endpoint's ejection. o is [health.SlowDial] or [health.Timeout]. It returns as Report does.
func (t *Ticket) Overdue(now, since time.Duration, o health.Outcome) (before, after health.State) {
	t.host.pool.mu.Lock()
	defer t.host.pool.unlock()
	return t.observe(now, since, o)
}

// observe judges slowness in the order that attempts began. In the order that they end, the slow
// ones would come in a run whenever the balancer has steered the quick ones away.
func (t *Ticket) observe(now, since time.Duration, o health.Outcome) (before, after health.State) {
	h := t.host
	switch slow := o == health.SlowDial || o == health.Timeout; {
	case slow && t.overdue:
		o = health.Unknown
	case slow && since < h.lastAnswered:
		o, t.overdue = health.Overtaken, true
	case slow:
		t.overdue = true
	case o == health.Success, o == health.Connected:
		h.lastAnswered = max(h.lastAnswered, since)
	}
	before = h.health.State()
	h.applyOutcome(t, now, o)
	return before, h.health.State()
}

// UsualLatency is the service's when a ticket was granted. compared is false if the
// endpoint could not be ejected anyway.
func (t *Ticket) UsualLatency() (usual time.Duration, compared bool) { return t.usual, t.compared }

// Unanswered records that a granted ticket's reply would have taken longer than
// waited. That can only raise the endpoint's latency, and is no failure.
func (t *Ticket) Unanswered(now, waited time.Duration) {
	h := t.host
	h.pool.mu.Lock()
	defer h.pool.unlock()
	if waited > h.load.Latency(now) {
		h.load.Observe(now, waited)
	}
	if h.measurements.isNews(waited) {
		t.measure(now-waited, waited)
	}
}

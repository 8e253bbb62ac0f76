package pool

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/health"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/endpoints"
)

// Kind is what a ticket needs of a connection.
type Kind uint8

// The kinds of ticket.
const (
	Exclusive Kind = iota // an HTTP/1.1 connection to itself
	Pipelined             // a place among pipelineDepth on an HTTP/1.1 connection
	Stream                // a stream on an HTTP/2 connection
	Tunnel                // only leave to dial: a tunnel is outside the bound
	kinds
)

type protocol uint8

const (
	http1 protocol = iota
	http2
	protocols
)

func (k Kind) protocol() protocol {
	if k == Stream {
		return http2
	}
	return http1
}

type ticketState uint8

const (
	unused ticketState = iota
	waiting
	working
	draining
	cancelled // draining, and the endpoint knows of the cancellation
)

// Ticket is one request's claim on a slot, over all its attempts. Set Loop and
// Notify, and then [Ticket.Reset] and [Set.Acquire] it.
type Ticket struct {
	Kind Kind
	Loop int
	// Notify says that a waiting ticket has been granted or refused.
	Notify func()

	state   ticketState
	set     *Set
	node    list.Node[Ticket]
	queued  time.Duration
	refusal fault.Cause

	host    *host
	link    *Link // nil after [Ticket.HoldSlot]
	idleFor time.Duration
	trial   bool

	caller    *Caller // nil for a tunnel, unless its caller is isolated
	serial    uint32  // among its caller's requests, from 1
	unsafe    bool
	private   bool       // it may use only links that its caller holds
	heldLinks *heldLinks // nil if there are none
	replied   bool
	residue   Residue

	attempts int
	tried    [12]*host // the last few
	fresh    bool      // the next attempt wants a new connection
}

// Demand is what the pool needs to know of a request.
type Demand struct {
	Kind Kind
	// Caller is the connection that it came on. A tunnel needs none.
	Caller *Caller
	// Unsafe says that it has a body or may change something, and so cannot simply be sent again.
	Unsafe bool
}

// Reset readies a released ticket for another request.
func (t *Ticket) Reset(d Demand) {
	*t = Ticket{Kind: d.Kind, Loop: t.Loop, Notify: t.Notify, caller: d.Caller, unsafe: d.Unsafe}
	if c := d.Caller; c != nil {
		c.requests++
		if c.requests == 0 {
			c.requests = 2
		}
		t.serial = c.requests
	}
}

// Link is the granted connection, or nil if the ticket was refused.
func (t *Ticket) Link() *Link { return t.link }

// HasSlot reports that the ticket is granted and not yet released. It must not be
// asked of a ticket that may be waiting.
func (t *Ticket) HasSlot() bool { return t.host != nil }

// Unsafe is as [Demand] said.
func (t *Ticket) Unsafe() bool { return t.unsafe }

// WantFresh has further attempts prefer a new connection.
func (t *Ticket) WantFresh() { t.fresh = true }

// Refusal is why the ticket was refused.
func (t *Ticket) Refusal() fault.Cause { return t.refusal }

// Reused reports whether the connection was taken from the idle ones.
func (t *Ticket) Reused() bool { return t.idleFor >= 0 }

func (t *Ticket) avoid() []*host { return t.tried[:min(t.attempts, len(t.tried))] }

// HasAlternative reports whether a granted ticket has a healthy endpoint left
// that it has not tried. It stops saying so after a dozen.
func (t *Ticket) HasAlternative() bool {
	t.host.pool.mu.Lock()
	defer t.host.pool.unlock()
	if t.attempts >= len(t.tried)-1 {
		return false
	}
	tried := t.tried
	tried[t.attempts] = t.host
	return t.set.hasOtherThan(tried[:t.attempts+1])
}

// LeaveQueue is for a waiting ticket. It reports false if that is
// too late, and Notify is on its way.
func (t *Ticket) LeaveQueue(now time.Duration) bool {
	pl := t.set.pool
	pl.mu.Lock()
	defer pl.unlock()
	if t.state != waiting {
		return false
	}
	t.set.leaveQueue(t)
	t.set.dispatch(now) // t may have stood in the way of another kind
	return true
}

// Result is what an attempt showed of its endpoint.
type Result struct {
	Outcome health.Outcome
	Cause   fault.Cause // of a bad outcome other than a 5xx reply
	Latency time.Duration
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
	h.attempts++
	if r.Outcome.Bad() {
		h.failures, h.lastFailure = h.failures+1, r.Cause
	}
	before = h.health.State()
	h.applyOutcome(t, now, r.Outcome)
	return before, h.health.State()
}

// Unanswered records that a granted ticket's reply would have taken longer than
// waited. That can only raise the endpoint's latency, and is no failure.
func (t *Ticket) Unanswered(now, waited time.Duration) {
	h := t.host
	h.pool.mu.Lock()
	defer h.pool.unlock()
	if waited > h.load.Latency(now) {
		h.load.Observe(now, waited)
	}
}

// Abandon marks a granted ticket's request as one that nobody waits for. It
// still counts as load. With [endpoints.AbandonAuto] it reports whether the
// endpoint may be told, which it may for a fifth of its slots.
func (t *Ticket) Abandon(mode endpoints.Abandon) (mayCancel bool) {
	h, pl := t.host, t.host.pool
	pl.mu.Lock()
	defer pl.unlock()
	if t.state == working {
		t.state = draining
		t.link.change(func() { t.link.abandoned++ })
		h.refresh()
	}
	slots := pl.Policy().Pool.MaxConnections
	if t.Kind == Stream {
		slots = pl.Policy().Pool.MaxStreams
	}
	already := h.cancelled
	if pl.maxRequests > 0 {
		slots, already = pl.maxRequests, pl.cancelled
	}
	if mode == endpoints.AbandonAuto && t.state == draining && already < slots/5 {
		t.state = cancelled
		h.countCancelled(+1)
	}
	return t.state == cancelled
}

// Resume undoes a plain drain, for a half-closed caller whose reply has come.
func (t *Ticket) Resume() {
	t.host.pool.mu.Lock()
	defer t.host.pool.unlock()
	t.stopDraining()
	t.state = working
	t.host.refresh()
}

// HoldSlot keeps an abandoned ticket's slot after its connection or stream has
// ended, because the endpoint may still be working. The slot counts against
// the bound until [Ticket.Release], but no longer as load. Call it before
// [Link.Closed].
func (t *Ticket) HoldSlot(now time.Duration) {
	h, link := t.host, t.link
	h.pool.mu.Lock()
	defer h.pool.unlock()
	if t.Kind != Stream {
		h.slotsWithoutLink++
		link.change(func() { link.state = gone })
	}
	h.applyOutcome(t, now, health.Unknown)
	t.leaveLink()
	link.rest(now)
}

// Release frees a granted ticket's slot. If its link is left without users it
// goes idle, so call [Link.Closed] or [Link.Retire] first if it must not.
// Acquiring the ticket again is a retry, which prefers another endpoint.
func (t *Ticket) Release(now time.Duration) {
	h, link := t.host, t.link
	h.pool.mu.Lock()
	defer h.pool.unlock()
	h.applyOutcome(t, now, health.Unknown)
	if link != nil {
		t.leaveLink()
	} else if t.Kind != Stream {
		h.slotsWithoutLink--
	}
	if t.state == cancelled {
		h.countCancelled(-1)
	}
	if t.Kind == Stream {
		h.streams--
	}
	h.slots--
	if t.Kind != Tunnel {
		h.pool.requests--
	}
	t.tried[t.attempts%len(t.tried)] = h
	t.attempts++
	t.state, t.host = unused, nil
	if link != nil {
		link.rest(now)
	} else {
		h.settle(now)
	}
}

func (t *Ticket) leaveLink() {
	link, full := t.link, t.host.full(&t.host.pool.Policy().Pool)
	link.change(func() {
		if t.replied && link.state == active {
			t.retireIfStarving()
			t.assignNextUser(full)
		}
		link.users--
		if t.state != working {
			link.abandoned--
		}
	})
	t.link = nil
	t.host.load.Active--
}

func (t *Ticket) stopDraining() {
	if t.state != working {
		t.link.change(func() { t.link.abandoned-- })
	}
	if t.state == cancelled {
		t.host.countCancelled(-1)
	}
}

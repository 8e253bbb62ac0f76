// Package exchange is the life of one request, written once for every protocol:
// pick, wait, dial, send, retry, time out, drain, finish. A [Call] supplies the
// bytes. Everything runs on one loop.
//
//	           ┌───────────── retry ────────────┬─────────┐
//	           ▼                                │         │
//	Start ─▶ waiting ─▶ [fetching] ─▶ connecting ─▶ sent ─▶ replying ─▶ finish
//	           │                          │          │                    ▲
//	           └─ refused, timed out or ──┘          └─▶ [outlasting] ────┤
//	              caller gone: never sent ────────────────────────────────┘
//
// The caller is a second dimension. It may be answered by a timeout, or leave,
// in any state; an exchange that was sent then goes on as a drain (abandon.go).
// Every path ends in finish, which frees the slot exactly once.
package exchange

import (
	"cmp"
	"log/slog"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/grpc"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/dataplane/internal/tap"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

// Call is the protocol's half of an exchange.
type Call interface {
	// Terminate ends the caller's connection after a panic, and calls [Exchange.Abort].
	netpoll.Party
	// Send begins an attempt on [Exchange.Link].
	Send()
	// Ready says that the link has news for the first exchange on it.
	Ready()
	// Progress says how far the attempt has come.
	Progress() Progress
	// Refuse gives the caller a failure in place of a reply, or breaks off the
	// reply if it has begun. The caller has no part in the exchange afterwards.
	// quietly asks for a close without a reply.
	Refuse(f fault.Fault, quietly bool)
	// Cancel tells the endpoint that the caller has left.
	Cancel()
	// Done is the last call. The exchange may be started again.
	Done()
}

// MaxHeldBody is how much of a request's body a [Call] keeps for a retry.
const MaxHeldBody = 64 << 10

// MaxReadAhead is how much of a request is read while it waits, so that its caller's close
// is seen. It is the most that Linux lets a caller have written and not sent (tcp_wmem).
const MaxReadAhead = 4 << 20

// Progress is what decides whether an attempt may be repeated.
type Progress struct {
	Delivered  bool // some of the request may have reached the application
	Uploading  bool // some of the request has yet to come from the caller
	Answered   bool // some of a reply has arrived
	Replayable bool // all that has come from the caller is still held
}

type state uint8

const (
	finished   state = iota
	waiting          // in the queue
	fetching         // granted; the news, or the link, is on its way from another loop
	connecting       // on a link that is being dialled
	sent
	replying   // the final head has come
	outlasting // only the slot is left, see [pool.Ticket.Outlast]
)

// Exchange is one request and its reply, or one tunnel.
type Exchange struct {
	// Tentative keeps a failure out of the counts and the log, because the
	// caller may yet turn out not to need the exchange.
	Tentative bool

	worker  *Worker
	call    Call
	party   netpoll.Party // call again, since converting one interface to another may allocate
	timer   *netpoll.Timer
	ticket  pool.Ticket
	node    list.Node[Exchange] // in link.users
	granted func()

	request
}

// request is the part of an exchange that starts afresh each time.
type request struct {
	route      *Route
	backends   *pool.Set
	policy     *endpoints.Policy // as it was at the start
	stats      *stats.Traffic
	idempotent bool

	state    state
	caller   callerState
	link     *Link
	hasSlot  bool
	promised bool // the ledger or another loop is to post a task that goes on with it
	retries  int
	mishaps  int         // that cost no attempt
	result   pool.Result // of this attempt, until it is reported
	judged   bool        // it has been reported
	counted  bool
	timedOut bool

	started  time.Duration
	queuedAt time.Duration
	sentAt   time.Duration
	headAt   time.Duration // when the reply's head went to the caller
	movedAt  time.Duration // when a body last made progress
	drain    drain

	grpcStatus grpc.Status
	story
}

// Init ties an exchange to its worker and call for good.
func (x *Exchange) Init(w *Worker, call Call) {
	x.worker, x.call, x.party = w, call, call
	x.timer = w.Loop.NewTimer(func() { x.guard(x.onTimer) })
	x.granted = func() { x.guard(x.endWait) }
	x.ticket = pool.Ticket{Loop: w.Loop.Index(), Notify: func() { w.Loop.Post(x.granted) }}
}

// Start looks for a connection. Like every other method it may call back into
// the [Call], up to Done, before it returns. subject is nil unless the worker is
// watched.
func (x *Exchange) Start(route *Route, demand pool.Demand, idempotent bool, subject *tap.Subject) {
	x.request = request{
		route:      route,
		backends:   route.Backends,
		policy:     route.Service.Pool.Policy(),
		stats:      x.worker.StatsOf(route.Service),
		idempotent: idempotent,
		started:    x.now(),
		story:      story{subject: subject},
	}
	demand.Caller = cmp.Or(route.Caller, demand.Caller)
	x.ticket.Reset(demand)
	if route.Refusal != fault.None {
		x.fail(fault.Fault{Cause: route.Refusal})
		return
	}
	if route.Fallback.preferred(x.now()) {
		x.backends = route.Fallback.Backends
		x.stats.Counts[stats.Fallbacks]++
	}
	x.acquire()
}

// Link is the connection that the request has been sent on, or nil.
func (x *Exchange) Link() *Link {
	if x.state != sent && x.state != replying {
		return nil
	}
	return x.link
}

// First reports that no other reply is to come on the link before this one.
func (x *Exchange) First() bool {
	return x.Link() != nil && (x.isStream() || x.link.users.Front() == x)
}

// Reused reports whether the link had been idle before this attempt.
func (x *Exchange) Reused() bool { return x.ticket.Reused() }

// Unsent reports that this attempt has not been sent.
func (x *Exchange) Unsent() bool { return x.state < sent }

// Queued reports that the request is waiting for a slot.
func (x *Exchange) Queued() bool { return x.state == waiting }

// Stats is where the exchange's traffic is counted.
func (x *Exchange) Stats() *stats.Traffic { return x.stats }

func (x *Exchange) now() time.Duration { return x.worker.Loop.Now() }

func (x *Exchange) isTunnel() bool { return x.ticket.Kind == pool.Tunnel }

func (x *Exchange) isStream() bool { return x.ticket.Kind == pool.Stream }

func (x *Exchange) acquire() {
	x.result, x.judged = pool.Result{}, false
	if !x.backends.Acquire(&x.ticket, x.now()) {
		x.useTicket()
		return
	}
	x.state, x.queuedAt, x.promised = waiting, x.now(), true
	x.setTimer()
	if x.caller == halfClosed {
		x.leaveQueue()
	}
}

// cancelTicket leaves the queue, unless the ticket has just been granted or refused.
func (x *Exchange) cancelTicket() bool {
	x.promised = x.promised && !x.ticket.Cancel(x.now())
	return !x.promised
}

func (x *Exchange) endWait() {
	x.promised = false
	x.queueWait += x.now() - x.queuedAt
	x.stats.QueueWait.Observe(x.now() - x.queuedAt)
	x.useTicket()
}

func (x *Exchange) useTicket() {
	x.state = fetching
	entry := x.ticket.Link()
	if entry == nil {
		if x.ticket.Refusal() != fault.NoEndpoints || !x.fallBack() {
			x.fail(fault.Fault{Cause: x.ticket.Refusal()})
		}
		return
	}
	x.hasSlot = true
	link, exists := entry.Owner.(*Link)
	if exists {
		x.stats.Counts[stats.Reuses]++
	} else {
		link = x.worker.newLink(x.route, entry, x.ticket.Kind)
		link.dial()
	}
	if link.worker != x.worker {
		x.setTimer()
		link.handOver(x.worker, func() {
			x.promised = false
			x.guard(func() { x.board(link) })
		})
		x.promised = true
		return
	}
	x.board(link)
}

// board puts the exchange on its link, which may have ended since it was granted.
func (x *Exchange) board(link *Link) {
	x.link, x.state, x.boardedAt = link, connecting, x.now()
	if link.dialFault.Cause != fault.None {
		x.Lost(link.dialFault, true)
		return
	}
	if link.state > linkOpen {
		x.Displace()
		return
	}
	x.worker.setIdle(link, false)
	link.users.PushBack(&x.node, x)
	switch {
	case x.caller == gone:
		x.finish()
	case link.state == linkOpen:
		x.send()
	default:
		x.setTimer()
	}
}

func (x *Exchange) send() {
	x.dialWait += x.now() - x.boardedAt
	x.state, x.sentAt, x.movedAt = sent, x.now(), x.now()
	x.setTimer()
	x.link.awaitFirstReply()
	x.call.Send()
	if x.state == sent && x.caller == halfClosed {
		x.abandon(x.policy.OnDisconnect)
	}
}

// fail ends an exchange that has no reply to give and nothing to drain.
func (x *Exchange) fail(f fault.Fault) {
	x.refuse(f, false)
	x.finish()
}

func (x *Exchange) refuse(f fault.Fault, quietly bool) {
	if x.caller == gone {
		return
	}
	if x.caller = gone; x.Tentative {
		x.call.Refuse(f, quietly)
		return
	}
	x.cause = f.Cause
	x.stats.Errors[f.Cause]++
	// A pod whose application is away or hangs up looks that way with a sidecar too.
	quietly = quietly || x.route.Service.Inbound && !x.isStream() && (f.Cause == fault.ConnectRefused || f.Cause == fault.ConnectionLost)
	if !quietly {
		x.count(f.Cause.Status())
	}
	attrs := []slog.Attr{slog.String("cause", f.Cause.String()), slog.String("error", f.Error())}
	if x.link != nil {
		attrs = append(attrs, slog.String("endpoint", x.link.entry.Endpoint().Address.String()))
	}
	x.worker.Log(slog.LevelWarn, x.route.Service, "Exchange failed", attrs...)
	x.call.Refuse(f, quietly)
}

// count counts the request once, by the status that its caller got.
func (x *Exchange) count(status int) {
	if x.isTunnel() && x.cause != fault.None {
		x.publish(0)
	}
	if x.counted || x.isTunnel() {
		return
	}
	x.counted = true
	x.publish(status)
	x.stats.CountRequest(status)
	took := cmp.Or(x.headAt, x.now()) - x.started
	x.stats.Latency.Observe(took)
	x.worker.Loop.Served(took)
}

// releaseSlot reports the attempt and frees its slot, if that is still to do.
func (x *Exchange) releaseSlot() {
	if x.hasSlot {
		x.report()
		x.hasSlot = false
		x.ticket.Release(x.now())
	}
}

// leaveLink ends the attempt. The link goes back to the pool if it is open.
func (x *Exchange) leaveLink() {
	link, aboard := x.link, x.node.Listed()
	x.node.Remove()
	if aboard && link.users.Len() == 0 {
		x.worker.Loop.Involve(link) // which nothing else would close until it is at rest
	}
	x.releaseSlot()
	x.link = nil
	if aboard {
		link.lostUser()
	}
}

func (x *Exchange) finish() {
	x.timer.Stop()
	x.count(0)
	x.leaveLink()
	x.request = request{}
	x.call.Done()
}

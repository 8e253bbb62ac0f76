package stage

import (
	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/dataplane/internal/observe"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/dataplane/internal/upstream"
	"github.com/weirmesh/weir/netpoll"
)

// Relay moves the bytes of one request in its protocol. Send, Refuse and Cancel carry out
// the actions of those names, and must not call [Request.Handle].
type Relay interface {
	// Terminate ends the caller's connection after a panic, and calls [Request.Abort].
	netpoll.Owner
	// Send begins an attempt on [Request.Upstream]. It may return an event to follow.
	Send() exchange.Event
	// Refuse gives the caller a failure in place of a reply, or breaks off the reply if it has begun.
	Refuse(exchange.Refusal)
	// Cancel tells the endpoint that the caller has left.
	Cancel()
	// Ready says that the upstream socket has news for the first request on it.
	Ready()
	// Done is the last call. After [Request.Clear] the request may be started again.
	Done()
}

// HTTPRelay is the relay of a request that rules apply to, and that may thus be sent more than once at a time.
// Copy and Successor make another relay for the same request, and return the request of that, which has not begun.
type HTTPRelay interface {
	Relay
	// Copy makes one that has no caller, or returns nil if the request cannot do without.
	Copy() (*Request, pool.Demand)
	// Successor makes one that takes the caller.
	Successor() *Request
	// CallerBehind reports that the reply waits for its caller to read.
	CallerBehind() bool
}

// Request runs one exchange at a time for a [Relay].
type Request struct {
	worker      *Worker
	relay       Relay
	timer       *netpoll.Timer
	user        upstream.User
	x           exchange.Exchange
	hijacked    pool.Lease         // on its way to [Request.Hijack]
	copyNode    list.Node[Request] // in the worker's copies
	watchedNode list.Node[Request] // in its watched
	perRequest
}

// perRequest is the part of a request that starts afresh each time.
type perRequest struct {
	// Decision is set by [Request.Decide].
	Decision route.Decision

	copies     *copies          // that wait for the rest of the request
	copyBytes  int              // that it counts as, if it is a copy
	conn       *upstream.Conn   // of this attempt
	offset     uint64           // of the request among the bytes written to that
	unrecorded exchange.Actions // while it is tentative
	tentative  bool             // see [Request.StartTentative]
	moving     bool             // conn is on its way from another loop
	busy       bool             // in Handle
}

// Init ties a request to its worker and relay for good.
func (r *Request) Init(w *Worker, relay Relay) {
	r.worker, r.relay, r.user = w, relay, upstream.User{Handler: r, Owner: relay}
	r.timer = w.Loop.NewTimerFor(relay, r.timerFired)
	dequeued := func() {
		w.Loop.WorkFor(r.user.Owner)
		r.Handle(exchange.Event{Kind: exchange.Dequeued})
	}
	r.x.Init(w.Loop.Index(), exchange.NewReplay(w.Loop.Buffers()), func() { w.Loop.Post(dequeued) })
}

func (r *Request) timerFired() {
	relay, isHTTP := r.relay.(HTTPRelay)
	r.Handle(exchange.Event{Kind: exchange.TimerFired, CallerBehind: isHTTP && r.x.State() == exchange.Replying && relay.CallerBehind()})
}

// Replay must be given the head before [Request.Decide].
func (r *Request) Replay() *exchange.Replay { return &r.x.Replay }

// KeepBody is [exchange.Replay.KeepBody], and must be given all of the body as it comes.
func (r *Request) KeepBody(data []byte, further int) {
	r.x.Replay.KeepBody(data, further)
	r.x.Record.RequestBytes += uint64(len(data))
	if r.copies != nil {
		r.keepForCopies(data)
	}
}

// Decide asks a route what is to be done with the request. [Request.Start] must follow.
func (r *Request) Decide(peer *route.Peer, to *route.Route) {
	w := r.worker
	w.head = r.x.Replay.Head()
	r.Decision = to.Decide(peer, &w.head, w.Loop.Now(), w.Rand)
	r.x.Record.Peer, r.x.Record.Dialled = peer, to.Backend
}

// Start looks for a link. uploading says that some of the request has yet
// to come. Like [Request.Handle] it may call Done before it returns.
func (r *Request) Start(peer *route.Peer, demand pool.Demand, uploading bool) {
	head := r.x.Replay.Head()
	demand.Key = r.Decision.Key
	// A tunnel that is dialled speculatively must not count as a request of a caller that shares links.
	if demand.Kind != pool.Tunnel || peer.Caller.Isolated {
		demand.Caller = &peer.Caller
	}
	r.x.Prepare(&r.Decision, head.Protocol, demand, uploading, r.worker.Loop.Now())
	r.worker.Observer.Begin(&r.x.Record, &head)
	r.listIfWatched()
	if len(r.Decision.Mirrors) > 0 {
		r.beginCopies(peer, &head, uploading)
	}
	r.Handle(exchange.Event{Kind: exchange.Begin})
}

// StartTentative is Decide and Start for a dial that has no request, and that the caller may turn
// out not to need. Its failure stays out of the counts and the log until [Request.Confirm].
func (r *Request) StartTentative(peer *route.Peer, to *route.Route, demand pool.Demand) {
	r.tentative = true
	r.Decide(peer, to)
	r.Start(peer, demand, false)
}

// RequestEdits are those for the head of the attempt that is being sent, and must be asked for once
// for each. They last until the next call on the loop.
func (r *Request) RequestEdits() []message.Edit {
	if !r.x.Record.Trace.Sampled {
		return r.Decision.RequestEdits
	}
	head := r.x.Replay.Head()
	return r.worker.Observer.Propagate(&r.x.Record, &head, r.Decision.RequestEdits)
}

// Handle gives the exchange an event, and any that follow from carrying out its actions.
// It returns all of those actions. If they have [exchange.Finish], it has called Done.
func (r *Request) Handle(e exchange.Event) (all exchange.Actions) {
	loop := r.worker.Loop
	if r.busy && loop.Terminating() { // the panic came in here, and Abort is to follow
		return 0
	} else if r.busy {
		panic("an exchange was given an event while its actions were being carried out")
	}
	loop.Involve(r.user.Owner)
	if r.copies != nil && e.Kind == exchange.RequestMoved && e.End {
		r.sendCopies()
	}
	r.busy = true
	for e.Kind != exchange.NoEvent {
		actions := r.x.Step(&e, r.linkStatus(), loop.Now())
		all |= actions
		e.Kind = exchange.NoEvent
		if actions != 0 {
			r.perform(actions, &e)
		}
	}
	r.busy = false
	r.setTimer()
	if r.copies != nil && all.Has(exchange.Refuse|exchange.Finish) { // so the rest of the request is not read
		r.dropCopies()
	}
	if all.Has(exchange.Finish) {
		r.watchedNode.Remove()
		r.user.EndStandby()
		r.relay.Done()
	}
	return all
}

// listIfWatched lets [Worker.RecordUnfinished] find a request whose record will outlive the process.
func (r *Request) listIfWatched() {
	if r.x.Record.Tapped || r.x.Record.Trace.Sampled {
		r.worker.watched.PushBack(&r.watchedNode, r)
	}
}

// setTimer leaves a timer that is due sooner than needed to fire, which finds the real deadline.
// So a request that is used again and again sets it about once a second.
func (r *Request) setTimer() {
	switch when, ever := r.x.Deadline(); {
	case ever && (!r.timer.Active() || when < r.timer.When()):
		r.timer.Set(when)
	case !ever && r.timer.When() > r.worker.Loop.Now()+exchange.MinOverdue:
		r.timer.Stop()
	}
}

func (r *Request) linkStatus() exchange.LinkStatus {
	status := exchange.LinkStatus{Standby: r.user.Standby(), StalledAt: r.worker.Loop.StalledAt()}
	if r.conn != nil && !r.moving {
		status.Delivered, status.Shared, status.Behind = r.Upstream() != nil && r.Delivered(), r.conn.Shared(), r.conn.Behind(&r.user)
	}
	return status
}

// ClaimTunnel is [exchange.Exchange.ClaimTunnel].
func (r *Request) ClaimTunnel() (claimed bool) { return r.x.ClaimTunnel() }

// Hijack ends a request whose link has become a tunnel, and leaves the socket open. Whoever
// closes that must end the lease.
func (r *Request) Hijack() pool.Lease {
	r.Handle(exchange.Event{Kind: exchange.Upgraded})
	lease := r.hijacked
	r.hijacked = pool.Lease{}
	return lease
}

// WatchTunnel is [observe.Observer.WatchTunnel], for a request that has its link and is about to become one.
func (r *Request) WatchTunnel() *observe.Tunnel {
	if !r.x.Record.Tapped {
		return nil
	}
	record := r.x.TunnelRecord(r.worker.Loop.Now())
	record.TLS = r.conn.Secured()
	return r.worker.Observer.WatchTunnel(&record)
}

// Ready implements [upstream.UserHandler].
func (r *Request) Ready() { r.relay.Ready() }

// Confirm says that the caller depends on a tentative request, so that its failure counts.
func (r *Request) Confirm() {
	r.tentative = false
	r.observe(r.unrecorded)
	r.unrecorded = 0
}

// Abort is the request's part in terminating its relay. It assumes no step to be whole.
// Done follows, even if the request had not started, though perhaps in a later turn.
func (r *Request) Abort() {
	r.busy = false
	if r.moving {
		r.Handle(exchange.Event{Kind: exchange.CallerGone})
		return
	}
	// Others may have been granted a place on a new link, and must hear of its end.
	if link := r.x.Link(); link != nil && r.conn == nil {
		r.conn = r.worker.Dialer.Own(link, r.x.Kind(), r.Decision.Route.Backend)
	}
	if r.conn != nil && r.conn.On(r.worker.Dialer) {
		r.conn.Abort(&r.user)
	}
	if r.x.State() != exchange.Idle {
		r.Handle(exchange.Event{Kind: exchange.Aborted})
		return
	}
	r.timer.Stop()
	r.user.EndStandby()
	r.hijacked.End(r.worker.Loop.Now())
	r.leaveLink(exchange.ReleaseLink)
	r.relay.Done()
}

// Clear lets go of all that a request holds once it is done, or if it was never started.
func (r *Request) Clear() {
	if r.copies != nil {
		r.dropCopies()
	}
	r.worker.copyBytes -= r.copyBytes
	r.copyNode.Remove()
	r.watchedNode.Remove()
	r.x.Clear(r.worker.Loop.Now())
	r.perRequest = perRequest{}
}

// Upstream is the connection that the request has been sent on, or nil.
func (r *Request) Upstream() *upstream.Conn {
	if r.x.State() < exchange.Sent {
		return nil
	}
	return r.conn
}

// Delivered reports that some of a request that has an upstream has left the proxy.
func (r *Request) Delivered() bool { return r.conn.Socket.Sent() > r.offset }

// First reports that the request has been sent, and no other reply is to come before its own.
func (r *Request) First() bool { return r.Upstream() != nil && !r.conn.Behind(&r.user) }

// Queued reports that the request is waiting for a slot.
func (r *Request) Queued() bool { return r.x.State() == exchange.Queued }

// WaitsForBound is [exchange.Exchange.WaitsForBound].
func (r *Request) WaitsForBound() bool { return r.x.WaitsForBound() }

// Private is [exchange.Exchange.Private].
func (r *Request) Private() bool { return r.x.Private() }

// Reused is [exchange.Exchange.Reused].
func (r *Request) Reused() bool { return r.x.Reused() }

// Answered is [exchange.Exchange.Answered].
func (r *Request) Answered() bool { return r.x.Answered() }

// Traffic is [exchange.Exchange.Traffic].
func (r *Request) Traffic() *stats.Traffic { return r.x.Traffic() }

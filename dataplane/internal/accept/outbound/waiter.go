package outbound

import (
	"errors"
	"io"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/detect"
	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/tunnel"
	"github.com/weirmesh/weir/dataplane/internal/upstream"
	"github.com/weirmesh/weir/netpoll"
	"github.com/weirmesh/weir/netpoll/buffer"
)

const (
	// lookupTimeout is how long a caller waits for the controller. It covers a
	// restart of that, and then the 8 s that a sidecar may pause between dials.
	lookupTimeout = 15 * time.Second
	// outsideLookupTimeout is how long a caller waits to hear whether an address outside
	// the mesh's networks has a policy. It then goes on, and so do those after it.
	outsideLookupTimeout = 250 * time.Millisecond
	// halfCloseTime is how soon a caller's FIN comes if it still means to read.
	halfCloseTime = 50 * time.Millisecond
	// connectionsPerWaiter leaves most connections to the addresses that are known.
	connectionsPerWaiter = 4
)

// waiter is a caller whose address is not settled. It stays on the first loop.
//
// At an unclaimed address it dials, and sends nothing. If nothing accepts, the
// caller fails as it would have anyway, and the address stays in doubt for the
// next. If something does, the controller can now tell whether that is a pod.
type waiter struct {
	out       *Outbound
	sub       *subscription
	node      list.Node[waiter] // in sub.waiters
	byAge     list.Node[waiter] // in out.waiters
	since     time.Duration
	ended     bool // the end of the caller's input has been seen
	readLimit int  // the caller's
	timeout   *netpoll.Timer
	caller    *netpoll.Conn
	dial      *upstream.Dial // only at an unclaimed address
	accepted  bool           // that has connected
}

// wait makes room at the cost of the oldest waiter, so that callers of an address
// that has nothing cannot keep out those whose answer is a moment away.
func (out *Outbound) wait(c *netpoll.Conn, sub *subscription) {
	first := out.dispatcher.First()
	if oldest := out.waiters.Front(); oldest != nil && out.waiters.Len() >= first.Limits.MaxConnections/connectionsPerWaiter {
		first.Loop.Step(oldest, oldest.giveUp)
	}
	w := &waiter{out: out, sub: sub, caller: c, since: first.Loop.Now(), readLimit: netpoll.DefaultReadLimit}
	w.timeout = first.Loop.NewTimerFor(w, w.giveUp)
	sub.waiters.PushBack(&w.node, w)
	out.waiters.PushBack(&w.byAge, w)
	c.SetHandler(w)
	first.Loop.Step(w, w.review)
}

// reviewWaiters follows a change of state.
func (out *Outbound) reviewWaiters(sub *subscription) {
	var next *waiter
	for w := sub.waiters.Front(); w != nil; w = next {
		next = w.node.Next()
		out.dispatcher.First().Loop.Step(w, w.review)
	}
}

func (w *waiter) deadline() time.Duration {
	if w.sub.optional() {
		return w.since + outsideLookupTimeout
	}
	return w.since + lookupTimeout
}

func (w *waiter) review() {
	w.timeout.Set(w.deadline()) // which moves with the mesh's networks
	switch state := w.sub.state; {
	case state == confirmed && w.accepted:
		w.leave()
		tunnel.JoinPlain(w.out.dispatcher.First().Worker, w.caller, w.dial.Socket, route.NewPeer(&w.sub.Destination), w.since)
	case w.sub.settled():
		peer := route.NewPeer(&w.sub.Destination)
		peer.Unread = len(w.caller.Input()) >= w.readLimit && w.closeMeansGivingUp()
		w.leave()
		w.closeUpstream()
		w.out.forward(w.caller, peer)
	case state == unknown, state == routed:
		w.closeUpstream()
	case w.dial == nil:
		w.startDial()
	case state == unclaimed && w.accepted:
		w.sub.state = confirming
		w.out.directory.Confirm(w.sub.Address)
	}
}

func (w *waiter) startDial() {
	dial, f := w.out.dispatcher.First().Dialer.Dial(upstream.Target{Address: w.sub.Address}, w)
	w.dial = dial
	if f.Cause != fault.None {
		w.leave()
		w.out.refuse(w.caller, w.sub.Address, f.Cause)
	}
}

// Dialed implements [upstream.DialOwner].
func (w *waiter) Dialed(f fault.Fault) {
	if f.Cause != fault.None {
		tunnel.ReportDirectFailure(w.out.dispatcher.First().Worker, &route.Peer{Destination: &w.sub.Destination}, f, w.since)
		w.Terminate()
		return
	}
	w.accepted = true
	w.dial.Socket.SetHandler(w)
	w.Ready()
}

// Ready serves both connections.
func (w *waiter) Ready() {
	err := w.caller.ReadErr()
	justEnded := err != nil && !w.ended
	w.ended = err != nil
	switch {
	case err != nil && !errors.Is(err, io.EOF) && len(w.caller.Input()) == 0:
		w.Terminate()
	case justEnded && w.closeMeansGivingUp():
		w.giveUp()
	case w.accepted && upstream.Failure(w.dial.Socket) != fault.None:
		w.Dialed(fault.Fault{Cause: upstream.Failure(w.dial.Socket)})
	default:
		w.readAhead()
		w.review()
	}
}

// readAhead takes in as much of a request as there is memory for, since its caller's FIN comes behind it.
func (w *waiter) readAhead() {
	buffers := w.out.dispatcher.First().Loop.Buffers()
	mayGrow := !buffers.Tight() && buffers.UntilScarce() > 2*buffer.BlockSize(len(w.caller.Input()))
	w.readLimit = netpoll.DefaultReadLimit
	if mayGrow && w.maySpeakHTTP() {
		w.readLimit = exchange.MaxReadAhead
	}
	w.caller.SetReadLimit(w.readLimit)
}

// closeMeansGivingUp is for an end of input that comes now. A request that nobody waits
// for must not run later, but in another protocol the caller may expect no reply.
func (w *waiter) closeMeansGivingUp() bool {
	return !w.sub.optional() && w.out.dispatcher.First().Loop.Now() >= w.since+halfCloseTime && w.maySpeakHTTP()
}

func (w *waiter) maySpeakHTTP() bool {
	data := w.caller.Input()
	return len(data) == 0 || new(detect.Detector).Examine(data) != detect.Other
}

func (w *waiter) giveUp() {
	if w.sub.optional() {
		w.sub.state = unmeshed
		w.out.reviewWaiters(w.sub)
		return
	}
	w.leave()
	w.closeUpstream()
	if len(w.caller.Input()) == 0 { // it waits for the server to speak
		w.out.dispatcher.Refuse(w.caller, fault.Fault{Cause: fault.Unverified, Detail: w.sub.Address.String()})
	} else {
		w.out.refuse(w.caller, w.sub.Address, fault.Unverified)
	}
}

func (w *waiter) leave() {
	if w.node.Listed() {
		w.node.Remove()
		w.byAge.Remove()
		w.timeout.Stop()
		w.caller.SetHandler(nil)
		w.caller.SetReadLimit(netpoll.DefaultReadLimit)
	}
}

func (w *waiter) closeUpstream() {
	if w.dial != nil {
		w.dial.Cancel()
		w.dial, w.accepted = nil, false
	}
}

// Terminate implements [netpoll.Owner].
func (w *waiter) Terminate() {
	w.leave()
	w.closeUpstream()
	w.caller.Terminate()
}

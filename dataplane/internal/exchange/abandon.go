package exchange

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/endpoints"
)

const (
	// maxDrainBytes is the most of an unwanted reply that is worth reading to
	// keep its connection.
	maxDrainBytes = 1 << 20
	// reflex is how soon after a cancellation an endpoint's close or answer is
	// taken for its server's reaction, with the handler perhaps still at work.
	// Node and nginx close at once, and Go's TimeoutHandler answers at once.
	reflex = 250 * time.Millisecond
	// longestOutlast applies when timeouts.drain sets no limit, since nothing
	// else would ever free such a slot.
	longestOutlast = 30 * time.Second
	// deliberateHalfClose is how soon a FIN follows its request if the caller still
	// means to read. A later one counts as giving up, though the reply is delivered.
	deliberateHalfClose = 10 * time.Millisecond
	// overrun is how many times its deadline a call's work is taken to go on.
	overrun = 10
)

type callerState uint8

const (
	present    callerState = iota
	halfClosed             // has sent a FIN, and may or may not be waiting
	gone                   // has left, or has had its answer from the proxy
)

// drain is the state of a request that was sent and then abandoned.
type drain struct {
	active    bool // timeouts.drain is running
	cancelled bool // the endpoint has been told
	held      bool // and this is one of the slots that may outlast their connection
	suspect   bool // and it reacted too quickly to have stopped
	since     time.Duration
	hold      time.Duration // how long the slot outlasts its stream, if less than timeouts.drain
	discarded int
}

// CallerHalfClosed says that the caller will send no more. It may be repeated.
func (x *Exchange) CallerHalfClosed() {
	if x.caller != present {
		return
	}
	x.caller = halfClosed
	if x.state < replying && x.now()-x.started > deliberateHalfClose {
		x.count(0)
	}
	switch {
	case x.state == waiting:
		x.leaveQueue()
	case x.state == connecting:
		x.noteUnanswered()
	case x.state == sent:
		x.abandon(x.policy.OnDisconnect)
	case x.state == replying && !x.link.Shared():
		x.Unpool()
		x.cancel()
	}
}

// leaveQueue never sends a request whose caller has probably given up.
func (x *Exchange) leaveQueue() {
	if x.cancelTicket() {
		x.fail(fault.Fault{Cause: fault.CallerLeft})
	}
}

// CallerGone says that the caller can receive nothing more.
func (x *Exchange) CallerGone() {
	x.caller = gone
	x.carryOnAlone(x.policy.OnDisconnect)
}

// Reject refuses a request that has turned out bad after it started.
func (x *Exchange) Reject(f fault.Fault) {
	x.refuse(f, false)
	x.carryOnAlone(x.policy.OnDisconnect)
}

// Withhold refuses a request from within [Call.Send], without having sent any of it.
func (x *Exchange) Withhold(f fault.Fault) { x.fail(f) }

// carryOnAlone does what is left to do once the caller is gone.
func (x *Exchange) carryOnAlone(mode endpoints.Abandon) {
	x.count(0)
	switch {
	case x.state == waiting && x.cancelTicket(), x.state == connecting:
		x.noteUnanswered()
		x.finish()
	case x.state <= fetching: // it ends when its link comes
		x.timer.Stop()
	case x.state == replying, !x.hasSlot, x.isTunnel():
		x.Complete(false)
	case x.drain.active:
		x.setTimer()
	default:
		x.abandon(mode)
	}
}

// abandon starts the drain of a request that has been sent and not answered.
func (x *Exchange) abandon(mode endpoints.Abandon) {
	// An endpoint that waits for the rest of a body must hear that none is coming.
	// One that has other callers' requests on the connection must not.
	uploading := x.call.Progress().Uploading
	x.noteUnanswered()
	if x.link.Shared() {
		mode = endpoints.AbandonDrain
	} else if uploading && mode == endpoints.AbandonDrain {
		mode = endpoints.AbandonAuto
	}
	if mode == endpoints.AbandonClose && x.caller == gone {
		x.Complete(false)
		return
	}
	x.drain = drain{active: true, since: x.now()}
	x.setTimer()
	if mode == endpoints.AbandonClose {
		x.Unpool()
		x.cancel()
		return
	}
	// Callers give up on uploads every day, and most servers have begun no work by
	// then. Holding all those slots would shut off a healthy endpoint.
	switch x.drain.held = x.ticket.Abandon(mode) || uploading && x.timedOut; {
	case !x.drain.held && !uploading:
	case x.isStream(): // a reset ends the stream, with no word on whether the work has stopped
		x.cancel()
		x.Complete(true)
	default:
		x.link.Retire()
		x.cancel()
	}
}

// DeadlinePassed ends a gRPC call that its server has reset at the caller's
// deadline. The handler may work on, and nothing will say when it stops, so the
// slot is kept for a time that follows the deadline.
func (x *Exchange) DeadlinePassed(f fault.Fault) {
	x.noteUnanswered()
	if x.state != sent || x.policy.OnDisconnect == endpoints.AbandonClose {
		x.Lost(f, false)
		return
	}
	x.refuse(f, false)
	x.ticket.Abandon(endpoints.AbandonDrain)
	x.drain = drain{suspect: true, since: x.now(), hold: max(overrun*(x.now()-x.sentAt), time.Millisecond)}
	x.Complete(true)
}

// noteUnanswered tells the balancer how long a request waited in vain for its
// endpoint's connection or reply. One that hangs gives no other sign, and would
// look ever better as its estimate fades.
func (x *Exchange) noteUnanswered() {
	switch {
	case !x.hasSlot, x.judged, x.isTunnel():
	case x.state == connecting:
		x.ticket.Unanswered(x.now(), x.now()-x.boardedAt)
	case x.state == sent && !x.call.Progress().Uploading:
		x.ticket.Unanswered(x.now(), x.now()-x.sentAt)
	}
}

func (x *Exchange) cancel() {
	x.drain.cancelled = true
	x.call.Cancel()
}

func (x *Exchange) answeredWhileDraining() {
	if x.drain.cancelled { // the reply may be to the cancellation, and is no measure of the endpoint
		x.result = pool.Result{}
		x.drain.suspect = x.drain.held && x.now()-x.drain.since <= reflex
	}
	if x.caller == halfClosed && !x.drain.suspect {
		x.drain.active = false
		if x.hasSlot {
			x.ticket.Resume()
		}
	}
}

// outlastIfSuspect runs just before the link of a cancelled request closes.
func (x *Exchange) outlastIfSuspect() {
	if x.state == sent && x.drain.held {
		x.drain.suspect = x.now()-x.drain.since <= reflex
	}
	if x.drain.suspect && x.hasSlot {
		x.ticket.Outlast(x.now())
		x.state = outlasting
	}
}

// Discarded counts bytes of an unwanted reply. It reports false if they were
// too many, and the exchange has ended.
func (x *Exchange) Discarded(n int) bool {
	if x.drain.discarded += n; x.drain.discarded <= maxDrainBytes {
		return true
	}
	x.giveUp()
	return false
}

func (x *Exchange) giveUp() {
	x.stats.Counts[stats.DrainsGivenUp]++
	x.drain.active, x.drain.held, x.drain.suspect = false, false, false
	x.Complete(false)
}

package exchange

import (
	"time"

	"github.com/weirmesh/weir/endpoints"
)

const (
	// maxDrainBytes is the most of an unwanted reply that is worth reading to
	// keep its connection.
	maxDrainBytes = 1 << 20
	// reactionTime is how soon after a cancellation an endpoint's close or answer is
	// taken for its server's reaction, with the handler perhaps still at work.
	// Node and nginx close at once, and Go's TimeoutHandler answers at once.
	reactionTime = 250 * time.Millisecond
	// longestHold applies to [HoldingSlot] when timeouts.drain sets no limit, since
	// nothing else would ever free the slot.
	longestHold = 30 * time.Second
	// deliberateHalfClose is how soon a FIN follows its request if the caller still
	// means to read. A later one counts as giving up, though the reply is delivered.
	deliberateHalfClose = 10 * time.Millisecond
	// deadlineOverrun is how many times its deadline a gRPC call's work is taken to go on.
	deadlineOverrun = 10
)

// drain is the state of a request that was sent and then abandoned. Its flags are not
// stages: a cancellation outlasts the timer, and a gRPC deadline holds a slot with no cancellation.
type drain struct {
	active      bool // timeouts.drain is running
	cancelled   bool // the endpoint has been told
	mayHoldSlot bool // the slot is one of those that may be held after their link has ended
	atWork      bool // the handler is taken to be running still, so the slot is to be held
	since       time.Duration
	hold        time.Duration // how long the slot is held, if less than timeouts.drain
	discarded   int
}

// drainMode is what the policy's mode comes to for this request.
func (x *Exchange) drainMode(mode endpoints.Abandon) endpoints.Abandon {
	switch {
	case x.link.Shared: // a cancellation would hit other callers' requests
		return endpoints.AbandonDrain
	case mode == endpoints.AbandonDrain && !x.uploading:
	case !x.route.Backend.Pool.Bounds(x.ticket.Kind): // so there is no slot to keep
		return endpoints.AbandonClose
	case mode == endpoints.AbandonDrain: // it must hear that no more of the body is coming
		return endpoints.AbandonAuto
	}
	return mode
}

// mayDrainReply is for a timeout. Many servers send a reply's head before they have done its work.
func (x *Exchange) mayDrainReply() bool {
	return x.state == Replying && x.ticket.HasSlot() && !x.drain.active && !x.drain.cancelled &&
		x.drainMode(x.policy.OnTimeout) == endpoints.AbandonDrain
}

func (x *Exchange) cancel() {
	x.drain.cancelled = true
	x.actions |= Cancel
}

func (x *Exchange) reactedAtOnce() bool { return x.now-x.drain.since <= reactionTime }

// answeredWhileDraining ends the drain if a half-closed caller is to get the reply.
func (x *Exchange) answeredWhileDraining() {
	x.drain.atWork = x.drain.cancelled && x.drain.mayHoldSlot && x.reactedAtOnce()
	if x.caller == halfClosed && !x.drain.atWork {
		x.drain.active = false
		if x.ticket.HasSlot() {
			x.ticket.Resume()
		}
	}
}

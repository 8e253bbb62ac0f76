package exchange

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/grpc"
	"github.com/weirmesh/weir/dataplane/internal/pool"
)

// Event is something that has happened to an exchange. Its kind says which of the
// other fields it uses.
type Event struct {
	Kind EventKind

	Fault fault.Fault
	// Blame says that the fault may count against the endpoint.
	Blame bool
	// Reusable says that an HTTP/1.1 link is fit for another request.
	Reusable bool
	// CallerBehind says that the reply waits for its caller to read.
	CallerBehind bool
	// End says that the request is whole.
	End   bool
	Bytes int
	Reply Reply
}

// EventKind names an event.
type EventKind uint8

// The events, with the fields that each uses.
const (
	NoEvent EventKind = iota

	// From the loop.

	Begin      // follows Prepare, and the action BeginAgain
	Dequeued   // the pool has granted or refused a waiting request
	TimerFired // [Exchange.Deadline] may have come: CallerBehind
	HandedOver // follows the action HandOver
	Exiting    // the proxy is about to, and only records matter
	Aborted    // a panic has ended the caller, and the link if that was its own

	// From the link.

	StillDialing // it is being dialled
	DialSlow     // and its endpoint is slow to answer; may be repeated
	// StandbyConnected says that a dial which the request has left is succeeding: [LinkStatus.Standby].
	StandbyConnected
	Connected  // it can take the request
	LinkFailed // it has closed: Fault, Blame
	// Unserved says that it will not serve the request, through no fault of the request's or
	// the endpoint's. The request has not run, or is safe to run twice.
	Unserved
	NeedsOwnLink // as Unserved, and a new link would serve it

	// From the caller.

	RequestMoved     // more of the request has come: End
	RequestInvalid   // and has turned out bad: Fault
	CallerHalfClosed // it will send no more; may be repeated
	CallerGone       // it can receive no more

	// From the endpoint.

	ReplyBegan     // the first byte has come
	ReplyHead      // the final head has: Reply
	ReplyMoved     // more has come, or gone on to the caller: Bytes that came
	ReplyStatus    // the status of a reply whose head had none: Reply
	ReplyUnbounded // it may never end, and so should hold no slot
	ReplyMisframed // its body is not as long as its head has said, and goes to the caller as it is: Fault
	ReplyWhole     // all of it has come, though the request goes on; may be repeated
	ReplyEnded     // it is whole, or no more of it will be read: Reusable
	Upgraded       // it has made the link a tunnel
	Established    // a tunnel's link is in use as one
	Declined       // the request was certainly not run: Fault, Blame, Reusable
	StrayReply     // what has come on a reused link is no reply: Fault, Blame
	StreamFailed   // on a link that is sound: Fault, Blame
	DeadlinePassed // the server has reset a gRPC call at its caller's deadline: Fault
)

// LinkStatus is what only the link and its loop know of an attempt.
type LinkStatus struct {
	// Delivered says that some of the request has left the proxy.
	Delivered bool
	// Shared says that other requests are pipelined on the link, so that none can be
	// broken off alone, and Behind that another's reply is to come first.
	Shared, Behind bool
	// Standby is a dial that an earlier attempt has left, and that is still under way.
	Standby *pool.Link
	// StalledAt is when the proxy itself was last kept from running.
	StalledAt time.Duration
}

// Reply is what an exchange needs to know of one.
type Reply struct {
	// Status is zero if it is to come at the end, as gRPC's does.
	Status int
	// GRPCStatus is what Status stands for, if HasGRPCStatus.
	GRPCStatus    grpc.Status
	HasGRPCStatus bool
	// Residue is what an HTTP/1.1 exchange may leave on its link.
	Residue pool.Residue
	// Endless says that it runs until a close that may never come, because the proxy has
	// kept the caller's "Connection: close" from the endpoint.
	Endless bool
	// Tunnel says that what follows is another protocol's, and no part of the reply.
	Tunnel bool
	// IdleTimeout is how long the endpoint says that it keeps an idle link, or zero.
	IdleTimeout time.Duration
}

// Actions is a set of things to do, in the order of their constants.
type Actions uint32

// The actions.
const (
	LogEjection Actions = 1 << iota
	LogReadmission
	LogFallback
	RecordFailure // the Record has a Fault
	RecordAttempt // the Record, which is sampled, has an Attempt that has ended
	RecordEnd     // the Record is whole, for the caller's part is over; at most once

	Send   // write the request to the link
	Refuse // give the caller the Refusal, after which it has no part in the exchange
	Cancel // tell the endpoint that the caller has left

	StandBy     // tell of the end of its dial, though the request leaves it
	RetireLink  // give it no more requests
	UnpoolLink  // it has left the pool, and closes with this exchange
	HijackLink  // leave its socket to the relay
	CloseLink   // leave it and close it
	ReleaseLink // leave it; a stream that is still open on it is reset

	// A step returns at most one of these four.

	Attach     // join [Exchange.Link], and pass on the event that this gives
	BeginAgain // pass on [Begin]
	HandOver   // leave this attempt to drain, and give the caller to an exchange that retries: [Exchange.PrepareSuccessor]
	Finish     // it is over

	// One of these answers ReplyHead, and is the relay's to carry out.

	DeliverReply
	DiscardReply // nobody wants it, but read it to its end
	RetryInstead // say ReplyEnded at once, and a retry follows
)

// Observations are the actions that only tell of something.
const Observations = LogEjection | LogReadmission | LogFallback | RecordFailure | RecordAttempt | RecordEnd

// Has reports whether the set has any of these.
func (a Actions) Has(these Actions) bool { return a&these != 0 }

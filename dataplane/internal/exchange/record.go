package exchange

import (
	"net/netip"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/grpc"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/trace"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/debugapi"
)

// Record is all that metrics, logs, taps and spans learn of a request or a tunnel.
type Record struct {
	Peer *route.Peer
	// Dialled is what the caller called, and Backend where that has led, which differs only by a
	// Rule. Both are nil for a tunnel to an address that is no service's.
	Dialled, Backend *route.Backend
	Rule             *endpoints.Rule // nil if none has matched
	Tally            *route.Tally    // nil unless Dialled has rules
	Protocol         message.Protocol
	// Copy marks a mirror's. It has no Rule, and its Backend for Dialled.
	Copy bool
	// Tapped says that somebody was watching when it began.
	Tapped bool
	// Method and Path are set only if it is tapped or sampled. They are safe to show, and have no query.
	Method, Path string
	// SentPath is Path after any rewrite, once a sampled request has been sent.
	SentPath string
	Trace    trace.Context
	// Endpoint is the attempt's, if that has a link, and TLS says whether the link is secured.
	Endpoint netip.AddrPort
	TLS      bool

	Outcome Outcome
	// Replied says that the endpoint's head has gone to the caller.
	Replied bool
	// CallerStalled says that the reply was broken off because its caller had stopped reading.
	CallerStalled bool
	// Closing marks a tunnel's second record, which only taps and the access log get.
	Closing bool
	// Status is what the caller got, or zero if it got no reply.
	Status        int
	GRPCStatus    grpc.Status
	HasGRPCStatus bool
	// Fault is why the proxy has failed it, if it has.
	Fault fault.Fault

	// RequestBytes and ReplyBytes are those of the bodies, with any chunks' framing, and of a tunnel.
	RequestBytes, ReplyBytes uint64
	// Retries counts the attempts before this one that had a slot, whatever they cost.
	Retries int

	// Began is by the loop's clock. From then Latency runs until the reply's head,
	// Duration until the status was known, and Total until the caller's part was over.
	Began, Latency, Duration, Total time.Duration
	// These three add up over all attempts. ServerTime runs from sending the request to the reply's head.
	QueueWait, DialWait, ServerTime time.Duration

	// Attempt is for the action [RecordAttempt].
	Attempt Attempt
}

// Outcome is how an exchange has ended for its caller.
type Outcome uint8

// The outcomes.
const (
	Completed Outcome = iota // it got a whole reply, of any status, or both sides closed its tunnel
	Refused                  // it got the proxy's Fault in place of a reply
	Broken                   // its reply broke off, or the endpoint reset its tunnel
	Abandoned                // it left first
	Opened                   // it has a tunnel, which goes on
)

// String is the outcome's name in logs and taps.
func (o Outcome) String() string {
	return [...]string{debugapi.Completed, debugapi.Refused, debugapi.Broken, debugapi.Abandoned, debugapi.Opened}[o]
}

// BodyTime runs from the reply's head to its end, or for as long as a tunnel lasted.
func (r *Record) BodyTime() time.Duration { return r.Total - r.Latency }

// CountedStatus is the status that a request counts as: a reply that broke off is a failure,
// whatever its head said, unless its caller is why.
func (r *Record) CountedStatus() int {
	if r.Outcome == Broken && !r.CallerStalled {
		return max(r.Fault.Cause.Status(), 500)
	}
	return r.Status
}

// Failed is [debugapi.Ending.Failed].
func (r *Record) Failed() bool {
	return debugapi.Ending{Status: r.Status, HTTP: r.Protocol != message.TCP, HasCause: r.Fault.Cause != fault.None, Broken: r.Outcome == Broken}.Failed()
}

// Attempt is one claim on a slot, from asking for it to freeing it. Its times are by the loop's clock, and in
// the order of their fields. A step that it skipped, or did not get to, takes no time.
type Attempt struct {
	// It waits in the queue from Began to Granted, for its link until Sent, and for the endpoint until Left.
	// From then until Ended it drains, with nobody waiting for it.
	Began, Granted, Sent, Left, Ended time.Duration
	// HadSlot is false if the pool refused it, or it left the queue.
	HadSlot bool
	// Status is the endpoint's, if one came, even if it was retried or came in the drain.
	Status int
	// Fault is why the attempt failed or was left, if the proxy knows of a cause.
	Fault fault.Fault
}

// settleStatus fixes the status that the caller gets, once.
func (x *Exchange) settleStatus(answer Reply) {
	if x.settled {
		return
	}
	r := &x.Record
	x.settled = true
	r.Status, r.GRPCStatus, r.HasGRPCStatus = answer.Status, answer.GRPCStatus, answer.HasGRPCStatus
	r.Latency, r.Duration = x.now-r.Began, x.now-r.Began
	if x.Record.Replied {
		r.Latency = x.headAt - r.Began
	}
}

// record completes the record once, when the caller's part is over. A tunnel has
// one only if it is established or has failed.
func (x *Exchange) record(outcome Outcome) {
	r := &x.Record
	if x.recorded || x.isTunnel() && x.state != Replying && r.Fault.Cause == fault.None {
		return
	}
	x.settleStatus(Reply{})
	x.addWait()
	x.recorded, x.leftAt = true, x.now
	x.actions |= RecordEnd
	r.Outcome, r.Total = outcome, x.now-r.Began
}

// recordFault is record for an exchange that a fault ends.
func (x *Exchange) recordFault(f fault.Fault) {
	x.Record.Fault, x.failure = f, f
	if x.Record.Replied {
		x.record(Broken)
	} else {
		x.record(Refused)
	}
}

// TunnelRecord is the record as it stands, for a tunnel that opens now.
func (x *Exchange) TunnelRecord(now time.Duration) Record {
	r := x.Record
	if !x.settled {
		r.Latency, r.Duration = now-r.Began, now-r.Began
	}
	return r
}

// addWait counts the wait that the exchange is in, which is ending, if its caller has had part in it.
func (x *Exchange) addWait() {
	if x.recorded {
		return
	}
	switch r := &x.Record; x.state {
	case Queued:
		r.QueueWait += x.now - x.askedAt
	case Granted, Connecting:
		r.DialWait += x.now - x.grantedAt
	case Sent:
		r.ServerTime += x.now - x.sentAt
	default:
	}
}

// recordAttempt is for an attempt that is about to free its slot. Only spans need it.
func (x *Exchange) recordAttempt() {
	if !x.Record.Trace.Sampled || x.reached == Idle {
		return
	}
	a := Attempt{
		Began: x.askedAt, Granted: x.now, Sent: x.now, Left: x.now, Ended: x.now,
		HadSlot: x.reached >= Granted, Status: x.status, Fault: x.failure,
	}
	if x.reached >= Granted {
		a.Granted = x.grantedAt
	}
	if x.reached == Sent {
		a.Sent = x.sentAt
	}
	if x.recorded && x.Record.Outcome != Completed {
		a.Left = max(x.leftAt, a.Sent)
	}
	x.Record.Attempt, x.reached = a, Idle
	x.actions |= RecordAttempt
}

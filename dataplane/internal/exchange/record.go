package exchange

import (
	"cmp"
	"net/netip"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/grpc"
	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/dataplane/internal/route"
)

// Record is all that metrics, logs and taps learn of a request or a tunnel.
type Record struct {
	Backend  *route.Backend
	Protocol message.Protocol
	// Tapped says that somebody was watching when it began. Only then are Method and
	// Target set, as the caller sent them.
	Tapped         bool
	Method, Target string
	// Endpoint is the attempt's, if that has a link.
	Endpoint netip.AddrPort
	TLS      bool

	// Status is what the caller got, or zero if it got no reply.
	Status        int
	GRPCStatus    grpc.Status
	HasGRPCStatus bool
	// Fault is why the proxy has failed it, if it has.
	Fault fault.Fault

	// Retries counts the attempts before this one that had a slot, whatever they cost.
	Retries             int
	QueueWait, DialWait time.Duration
	// Latency runs until the reply's head, and Duration until the status was known.
	Latency, Duration time.Duration
}

// Refusal is what a caller is to be told in place of a reply, or of the rest of one.
type Refusal struct {
	Fault fault.Fault
	// Redirect, if set, is the answer, and there is no fault.
	Redirect *message.Redirect
	// Quiet asks for a close with no explanation.
	Quiet bool
	// Unsent says that the last attempt was never sent, so that another endpoint might serve the request.
	Unsent bool
}

// Reply is the refusal as a reply of the proxy's own.
func (r *Refusal) Reply(protocol message.Protocol, method http1.Method) (head message.Head, body []byte) {
	if r.Redirect != nil {
		return r.Redirect.Head(protocol), nil
	}
	return message.Refusal(protocol, method, r.Fault)
}

// record completes the record once, with the status that the caller got. A tunnel has
// one only if it is established or has failed.
func (x *Exchange) record(answer Reply) {
	r := &x.Record
	if x.recorded || x.isTunnel() && x.state != Replying && r.Fault.Cause == fault.None {
		return
	}
	x.recorded = true
	x.actions |= RecordAnswer
	r.Status, r.GRPCStatus, r.HasGRPCStatus = answer.Status, answer.GRPCStatus, answer.HasGRPCStatus
	r.Latency, r.Duration = cmp.Or(x.headAt, x.now)-x.started, x.now-x.started
	switch x.state {
	case Queued:
		r.QueueWait += x.now - x.queuedAt
	case Granted, Connecting:
		r.DialWait += x.now - x.grantedAt
	default:
	}
}

// refuse gives the caller, if it is still there, a failure of the proxy's own.
func (x *Exchange) refuse(f fault.Fault, quietly bool) {
	if x.caller == gone {
		return
	}
	// A pod whose application is away or hangs up looks that way to a caller that has chosen it.
	quietly = quietly || x.route.Pinned && !x.isStream() && (f.Cause == fault.ConnectRefused || f.Cause == fault.ConnectionLost)
	x.tellCaller(f, quietly)
	x.Record.Fault = f
	x.actions |= RecordFailure
	if quietly || x.Record.Protocol == message.TCP {
		x.record(Reply{})
	} else {
		x.record(Reply{Status: f.Cause.Status(), GRPCStatus: grpc.StatusOf(f.Cause), HasGRPCStatus: x.Record.Protocol == message.GRPC})
	}
}

// tellCaller is refuse for an end that counts as no failure.
func (x *Exchange) tellCaller(f fault.Fault, quietly bool) {
	if x.caller != gone && x.caller != absent {
		x.Refusal = Refusal{Fault: f, Quiet: quietly, Unsent: x.state < Sent && !f.Cause.IsOfPolicy()}
		x.actions |= Refuse
	}
	x.dropCaller()
}

func (x *Exchange) dropCaller() {
	x.caller = gone
	x.Replay.Drop()
}

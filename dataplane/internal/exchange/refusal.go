package exchange

import (
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/grpc"
	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/message"
)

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

// refuse gives the caller, if it is still there, a failure of the proxy's own.
func (x *Exchange) refuse(f fault.Fault, quietly bool) {
	if x.caller == gone {
		return
	}
	// A pod whose application is away or hangs up looks that way to a caller that has chosen it.
	quietly = quietly || x.route.Pinned && !x.isStream() && (f.Cause == fault.ConnectRefused || f.Cause == fault.ConnectionLost)
	x.tellCaller(f, quietly)
	x.actions |= RecordFailure
	if !quietly && x.Record.Protocol != message.TCP {
		x.settleStatus(Reply{Status: f.Cause.Status(), GRPCStatus: grpc.StatusOf(f.Cause), HasGRPCStatus: x.Record.Protocol == message.GRPC})
	}
	x.recordFault(f)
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

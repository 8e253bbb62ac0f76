package observe

import (
	"cmp"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/grpc"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/trace"
)

// Spans follow OpenTelemetry's conventions for HTTP and gRPC. A hop has one Client span, which is the calling
// sidecar's attempt, and right below it one Server span, the called sidecar's request. Service graphs look for such pairs.

// other stands for a method that might be anything.
const other = "_OTHER"

// endTrace takes a sampled record that has ended. A WebSocket's ends with its handshake.
func (o *Observer) endTrace(r *exchange.Record) {
	t := &o.tracer
	span := trace.Span{Kind: trace.Internal, ID: r.Trace.Span, Parent: r.Trace.Parent, Start: r.Began, End: r.Began + r.Total}
	got := result{status: r.Status, grpcStatus: r.GRPCStatus, hasGRPCStatus: r.HasGRPCStatus, fault: r.Fault, broken: r.Outcome == exchange.Broken}
	operation := t.describeCall(r, r.Dialled, r.Path, &got)
	got.setError(&span, r.Backend.Inbound)
	if r.Outcome == exchange.Abandoned && !r.Replied {
		span.Error = cmp.Or(span.Error, r.Outcome.String())
	}
	t.add(trace.String("weir.outcome", r.Outcome.String()),
		trace.Int("http.request.body.size", r.RequestBytes), trace.Int("http.response.body.size", r.ReplyBytes))
	if r.Backend.Inbound {
		span.Kind, span.Name = trace.Server, words(operation, t.workload())
		t.describeCaller(r.Peer)
	} else {
		span.Name = words(operation, hostOf(r.Dialled))
	}
	if r.Rule != nil {
		span.Name = words(span.Name, cmp.Or(r.Rule.Route, "rule "+r.Rule.Name))
		t.add(trace.String("weir.route", r.Rule.Route), trace.String("weir.rule", r.Rule.Name))
	}
	if r.Copy {
		span.Name = words("mirror", span.Name)
		t.add(trace.Bool("weir.mirror", true))
	}
	t.emit(r, &span)
}

// AttemptEnded takes a sampled record that has an Attempt. After a drain, that is later than [Observer.Ended].
func (o *Observer) AttemptEnded(r *exchange.Record) {
	t, a := &o.tracer, &r.Attempt
	if a.Granted > a.Began {
		t.emit(r, &trace.Span{Name: "queue", Kind: trace.Internal, ID: trace.NewSpanID(), Parent: r.Trace.Span, Start: a.Began, End: a.Granted})
	}
	if !a.HadSlot {
		return
	}
	sent := r.Trace.Attempt != 0
	span := trace.Span{Kind: trace.Client, ID: cmp.Or(r.Trace.Attempt, trace.NewSpanID()), Parent: r.Trace.Span, Start: a.Granted, End: a.Ended}
	r.Trace.Attempt = 0
	got := result{status: a.Status, fault: a.Fault, broken: a.Fault.Cause != fault.None && a.Status != 0}
	if r.HasGRPCStatus && r.Fault.Cause == fault.None { // which only the last attempt's reply gives the record
		got.grpcStatus, got.hasGRPCStatus = r.GRPCStatus, true
	}
	path := cmp.Or(r.SentPath, r.Path)
	span.Name = words(t.describeCall(r, r.Backend, path, &got), hostOf(r.Backend))
	got.setError(&span, r.Backend.Inbound)
	if r.Backend.Inbound {
		span.Kind, span.Name = trace.Internal, "application"
	} else {
		t.describeEndpoint(r, path)
	}
	if resent := int(r.Trace.Sent) - 1; sent && resent > 0 {
		t.add(trace.Int("http.request.resend_count", resent))
	}
	t.emit(r, &span)
	if a.Sent > a.Granted {
		dial := trace.Span{Name: "dial", Kind: trace.Internal, ID: trace.NewSpanID(), Parent: span.ID, Start: a.Granted, End: a.Sent}
		if !sent {
			dial.Error, dial.Message = span.Error, span.Message
		}
		t.emit(r, &dial)
	}
	if a.Ended > a.Left {
		t.emit(r, &trace.Span{Name: "drain", Kind: trace.Internal, ID: trace.NewSpanID(), Parent: span.ID, Start: a.Left, End: a.Ended})
	}
}

func (t *tracer) add(attributes ...trace.Attribute) {
	t.attributes = append(t.attributes, attributes...)
}

// emit gives a span the attributes that have been added since the last.
func (t *tracer) emit(r *exchange.Record, span *trace.Span) {
	span.Attributes = t.attributes
	t.attributes = t.attributes[:0]
	t.encoded = r.Trace.AppendSpan(t.encoded[:0], span)
	t.queue.Add(t.encoded)
}

// describeCall returns the operation, which is one of few whatever callers send.
func (t *tracer) describeCall(r *exchange.Record, to *route.Backend, path string, got *result) (operation string) {
	t.add(trace.String("server.address", hostOf(to)))
	if to.ID.Port != 0 {
		t.add(trace.Int("server.port", to.ID.Port))
	}
	if got.fault.Cause != fault.None {
		t.add(trace.String("weir.cause", got.fault.Cause.String()))
	}
	if r.Protocol == message.GRPC {
		return t.describeRPC(strings.TrimPrefix(path, "/"), r.Replied, got)
	}
	t.add(trace.String("url.scheme", "http"), trace.String("url.path", path))
	if got.status != 0 {
		t.add(trace.Int("http.response.status_code", got.status))
	}
	switch r.Method {
	case http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete,
		http.MethodConnect, http.MethodOptions, http.MethodTrace, "QUERY":
		t.add(trace.String("http.request.method", r.Method))
		return r.Method
	}
	t.add(trace.String("http.request.method", other), trace.String("http.request.method_original", r.Method))
	return "HTTP"
}

// describeRPC knows that a method exists only from its server's answer. These two statuses can come without a look at it.
func (t *tracer) describeRPC(method string, replied bool, got *result) (operation string) {
	t.add(trace.String("rpc.system.name", "grpc"))
	if got.hasGRPCStatus {
		t.add(trace.String("rpc.response.status_code", got.grpcStatus.String()))
	}
	if replied && (got.hasGRPCStatus || got.status == 0) && got.grpcStatus != grpc.Unimplemented && got.grpcStatus != grpc.PermissionDenied {
		t.add(trace.String("rpc.method", method))
		return method
	}
	t.add(trace.String("rpc.method", other), trace.String("rpc.method_original", method))
	return "grpc"
}

func (t *tracer) describeCaller(p *route.Peer) {
	t.add(trace.String("client.address", textOf(p.Source)), trace.Bool("tls.established", p.Account != nil))
	if p.Account != nil {
		t.add(trace.String("weir.caller.namespace", p.Account.Namespace), trace.String("weir.caller.account", p.Account.Name),
			trace.String("weir.caller.workload", p.Workload.Name))
	}
}

func (t *tracer) describeEndpoint(r *exchange.Record, path string) {
	if r.Protocol != message.GRPC {
		authority := hostOf(r.Backend)
		if port := r.Backend.ID.Port; port != 0 {
			authority = net.JoinHostPort(authority, strconv.Itoa(int(port)))
		}
		t.add(trace.String("url.full", "http://"+authority+path))
	}
	if r.Endpoint.IsValid() {
		t.add(trace.String("network.peer.address", textOf(r.Endpoint.Addr())), trace.Int("network.peer.port", r.Endpoint.Port()),
			trace.Bool("tls.established", r.TLS))
	}
}

// result is what came of a request or an attempt.
type result struct {
	status        int // for gRPC, the one that its own is paired with
	grpcStatus    grpc.Status
	hasGRPCStatus bool
	fault         fault.Fault
	broken        bool
}

// setError sets a span's error. On a server's side, a caller's mistake is none.
func (a *result) setError(span *trace.Span, serving bool) {
	least := http.StatusBadRequest
	if serving {
		least = http.StatusInternalServerError
	}
	switch cause := a.fault.Cause; {
	case cause != fault.None && (a.broken || a.status == 0 || a.status >= least):
		span.Error, span.Message = cause.String(), a.fault.Error()
	case a.broken:
		span.Error = exchange.Broken.String()
	case a.status < least:
	case a.hasGRPCStatus:
		span.Error = a.grpcStatus.String()
	default:
		span.Error = strconv.Itoa(a.status)
	}
}

// hostOf is a Service's name in DNS, and is empty for the pod's own application.
func hostOf(b *route.Backend) string {
	if b.ID.Namespace == "" {
		return b.ID.Name
	}
	return b.ID.Name + "." + b.ID.Namespace
}

func textOf(address netip.Addr) string {
	if !address.IsValid() {
		return ""
	}
	return address.String()
}

func words(first, second string) string { return strings.TrimSpace(first + " " + second) }

// Package observe turns each [exchange.Record] into counts, a line of the log and an
// event for the taps. Nothing in it blocks: the log and the taps are drained off the loop.
package observe

import (
	"context"
	"log/slog"

	"github.com/weirmesh/weir/dataplane/internal/edge"
	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/dataplane/internal/tap"
)

// Observer belongs to one loop.
type Observer struct {
	// Other counts traffic that belongs to no backend.
	Other stats.Traffic
	// Lag counts how long the loop's turns take.
	Lag stats.Histogram
	// Edges is shared by all loops.
	Edges *edge.Table

	loop    int
	taps    *tap.Hub
	tunnels list.List[Tunnel] // that are open and watched
	log     *slog.Logger
	tracer  tracer
}

// New makes the observer of a loop. Writing to log must never block.
func New(loop int, taps *tap.Hub, log *slog.Logger) *Observer {
	return &Observer{loop: loop, taps: taps, log: log}
}

// Traffic is this loop's counts for a backend, which may be nil.
func (o *Observer) Traffic(b *route.Backend) *stats.Traffic {
	if b == nil {
		return &o.Other
	}
	return &b.Traffic[o.loop]
}

// Watched reports whether there is a tap or an access log.
func (o *Observer) Watched() bool { return o.taps.Watched() }

// Begin describes a request in its record, if anybody is watching or it is sampled.
func (o *Observer) Begin(r *exchange.Record, head *message.Head) {
	r.Tapped = o.taps.Watched()
	o.beginEdge(r)
	o.beginTrace(r, head)
	if r.Tapped || r.Trace.Sampled {
		r.Method, r.Path = describe(head)
	}
}

// Ended takes a record once its caller's part is over, or it has become a tunnel.
func (o *Observer) Ended(r *exchange.Record) {
	if r.Protocol != message.TCP {
		traffic := o.Traffic(r.Backend)
		traffic.Requests.Count(r.CountedStatus())
		traffic.Latency.Observe(r.Latency)
		o.countRoute(r)
	}
	o.countEdge(r)
	if r.Trace.Sampled {
		o.endTrace(r)
	}
	if r.Tapped {
		o.publish(r)
	}
}

// Failed takes a record that has a fault, which may come after its end.
func (o *Observer) Failed(r *exchange.Record) {
	if r.Endpoint.IsValid() {
		o.Error(r.Backend, "Exchange failed", r.Fault, slog.String("endpoint", r.Endpoint.String()))
	} else {
		o.Error(r.Backend, "Exchange failed", r.Fault)
	}
}

// Rejected takes a request that is refused before it becomes an exchange.
func (o *Observer) Rejected(peer *route.Peer, b *route.Backend, protocol message.Protocol, f fault.Fault) {
	r := refusal(peer, b, protocol, f)
	r.Status = f.Cause.Status()
	o.Traffic(b).Requests.Count(r.Status)
	o.countEdge(&r)
	o.publish(&r)
	o.Error(b, "Request refused", f)
}

// Refused shows taps and the access log a caller that is turned away, or cut off, with no request. It counts nothing.
func (o *Observer) Refused(peer *route.Peer, b *route.Backend, protocol message.Protocol, f fault.Fault) {
	r := refusal(peer, b, protocol, f)
	o.publish(&r)
}

func refusal(peer *route.Peer, b *route.Backend, protocol message.Protocol, f fault.Fault) exchange.Record {
	return exchange.Record{Peer: peer, Dialled: b, Backend: b, Protocol: protocol, Outcome: exchange.Refused, Fault: f}
}

// Error counts and logs a failure. b may be nil.
func (o *Observer) Error(b *route.Backend, text string, f fault.Fault, attrs ...slog.Attr) {
	o.Traffic(b).Errors[f.Cause]++
	o.Log(slog.LevelWarn, b, text, append(FaultAttrs(f), attrs...)...)
}

// FaultAttrs is how the log shows a fault.
func FaultAttrs(f fault.Fault) []slog.Attr {
	return []slog.Attr{slog.String("cause", f.Cause.String()), slog.String("error", f.Error())}
}

// Log writes a line about a backend, which may be nil.
func (o *Observer) Log(level slog.Level, b *route.Backend, text string, attrs ...slog.Attr) {
	if b != nil && b.Inbound {
		attrs = append(attrs, slog.Int("inboundPort", int(b.ID.Port)))
	} else if b != nil {
		attrs = append(attrs, slog.String("service", b.ID.String()))
	}
	o.log.LogAttrs(context.Background(), level, text, attrs...)
}

package observe

import (
	"encoding/hex"
	"log/slog"
	"strings"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/trace"
	"github.com/weirmesh/weir/internal/debugapi"
)

// maxText bounds a method or a path in an event.
const maxText = 256

// DebugID is a backend's name on the debug routes. b may be nil.
func DebugID(b *route.Backend) debugapi.ServiceID {
	if b == nil {
		return debugapi.ServiceID{Direction: debugapi.Outbound}
	}
	id := debugapi.ServiceID{Direction: debugapi.Outbound, Namespace: b.ID.Namespace, Name: b.ID.Name, Port: b.ID.Port}
	if b.Inbound {
		id.Direction = debugapi.Inbound
	}
	return id
}

// publish shows a record to whoever is watching, and tells its peer that they have seen it.
func (o *Observer) publish(r *exchange.Record) {
	if !o.taps.Watched() {
		return
	}
	e := eventOf(r)
	o.taps.Publish(&e)
	r.Peer.NoteShown(r.Fault.Cause)
}

func eventOf(r *exchange.Record) debugapi.Event {
	e := debugapi.Event{
		Time: time.Now(), ServiceID: DebugID(r.Backend), Caller: callerOf(r.Peer), Mirror: r.Copy, Closing: r.Closing, Endpoint: r.Endpoint, TLS: r.TLS,
		Protocol: r.Protocol.String(), Method: r.Method, Path: r.Path,
		Outcome: r.Outcome.String(), Status: r.Status, Retries: r.Retries, RequestBytes: r.RequestBytes, ReplyBytes: r.ReplyBytes,
		QueueWait: r.QueueWait.Seconds(), DialWait: r.DialWait.Seconds(), ServerTime: r.ServerTime.Seconds(), BodyTime: r.BodyTime().Seconds(),
		Duration: r.Duration.Seconds(), Total: r.Total.Seconds(),
	}
	if r.Rule != nil {
		e.Route = debugapi.Route{Namespace: r.Dialled.ID.Namespace, Service: r.Dialled.ID.Name, Port: r.Dialled.ID.Port, Name: r.Rule.Route, Rule: r.Rule.Name}
	}
	if r.Fault.Cause != fault.None {
		e.Cause = r.Fault.Cause.String()
	}
	if r.HasGRPCStatus {
		e.GRPCStatus = r.GRPCStatus.String()
	}
	if r.Trace.ID != (trace.ID{}) {
		e.TraceID = hex.EncodeToString(r.Trace.ID[:])
	}
	return e
}

func callerOf(p *route.Peer) debugapi.Caller {
	c := debugapi.Caller{Address: p.Source, Kind: p.Workload.Kind, Workload: p.Workload.Name}
	if p.Account != nil {
		c.TLS, c.Namespace, c.Account = true, p.Account.Namespace, p.Account.Name
	}
	return c
}

// RequestAttrs is how the log shows a request: as a tap does.
func RequestAttrs(head *message.Head) []slog.Attr {
	method, path := describe(head)
	return []slog.Attr{slog.String("method", method), slog.String("path", path)}
}

// describe borrows nothing from the head, and allocates once.
func describe(head *message.Head) (method, path string) {
	method, target := head.MethodAndTarget()
	text := appendPrintable(make([]byte, 0, 2*maxText), method)
	split := len(text)
	both := string(appendPrintable(text, pathOf(target)))
	return both[:split], both[split:]
}

// pathOf leaves out a target's query, parameters and authority, which can hold credentials.
func pathOf(target string) string {
	for _, end := range []byte("?#;") {
		if i := strings.IndexByte(target, end); i >= 0 {
			target = target[:i]
		}
	}
	return message.SplitTarget(target).Path
}

// appendPrintable percent-encodes all but visible ASCII, so that the text is safe in any log or terminal.
func appendPrintable(safe []byte, text string) []byte {
	const digits = "0123456789ABCDEF"
	limit := len(safe) + maxText
	for i := 0; i < len(text) && len(safe) < limit; i++ {
		if c := text[i]; c > ' ' && c <= '~' {
			safe = append(safe, c)
		} else {
			safe = append(safe, '%', digits[c>>4], digits[c&0xf])
		}
	}
	return safe[:min(len(safe), limit)]
}

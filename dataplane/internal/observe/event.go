package observe

import (
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/internal/debugapi"
)

// maxText bounds a method or a path in an event.
const maxText = 256

// DebugID is a backend's name on the debug routes.
func DebugID(b *route.Backend) debugapi.ServiceID {
	id := debugapi.ServiceID{Direction: debugapi.Outbound, Namespace: b.ID.Namespace, Name: b.ID.Name, Port: b.ID.Port}
	if b.Inbound {
		id.Direction = debugapi.Inbound
	}
	return id
}

// eventOf is a record as taps and the access log show it.
func eventOf(r *exchange.Record) *debugapi.Event {
	e := &debugapi.Event{
		Time: time.Now(), ServiceID: DebugID(r.Backend), Endpoint: r.Endpoint, TLS: r.TLS,
		Protocol: r.Protocol.String(), Method: printable(r.Method), Path: printable(pathOf(r.Target)),
		Status: r.Status, Retries: r.Retries,
		QueueWait: r.QueueWait.Seconds(), DialWait: r.DialWait.Seconds(), Duration: r.Duration.Seconds(),
	}
	if r.Fault.Cause != fault.None {
		e.Cause = r.Fault.Cause.String()
	}
	if r.HasGRPCStatus {
		e.GRPCStatus = r.GRPCStatus.String()
	}
	return e
}

// RequestAttrs is how the log shows a request: as a tap does, and with nothing borrowed from the head.
func RequestAttrs(head *message.Head) []slog.Attr {
	method, target := head.MethodAndTarget()
	return []slog.Attr{slog.String("method", printable(method)), slog.String("path", printable(pathOf(target)))}
}

// pathOf leaves out a target's query, parameters and authority, which can hold credentials.
func pathOf(target string) string {
	if end := strings.IndexAny(target, "?#;"); end >= 0 {
		target = target[:end]
	}
	return message.SplitTarget(target).Path
}

// printable percent-encodes all but visible ASCII, so that the text is safe in any log or terminal.
func printable(text string) string {
	var safe []byte
	for i := 0; i < len(text) && len(safe) < maxText; i++ {
		if c := text[i]; c > ' ' && c <= '~' {
			safe = append(safe, c)
		} else {
			safe = fmt.Appendf(safe, "%%%02X", c)
		}
	}
	return string(safe[:min(len(safe), maxText)])
}

package exchange

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/grpc"
	"github.com/weirmesh/weir/dataplane/internal/tap"
	"github.com/weirmesh/weir/internal/debugapi"
)

// story is what only a tap wants to know of an exchange.
type story struct {
	subject   *tap.Subject // nil if nobody was watching when it began
	queueWait time.Duration
	dialWait  time.Duration
	boardedAt time.Duration
	cause     fault.Cause
}

// Watched reports whether [Exchange.Start] should be given a subject.
func (w *Worker) Watched() bool { return w.Taps.Watched() }

// DebugID is the service's name on the debug routes.
func (s *Service) DebugID() debugapi.ServiceID {
	id := debugapi.ServiceID{Direction: debugapi.Outbound, Namespace: s.ID.Namespace, Name: s.ID.Name, Port: s.ID.Port}
	if s.Inbound {
		id.Direction = debugapi.Inbound
	}
	return id
}

// SetGRPCStatus takes the status that the endpoint gave a call, before
// [Exchange.Replied] or [Exchange.Settle] does.
func (x *Exchange) SetGRPCStatus(status grpc.Status) { x.grpcStatus = status }

func newEvent(s *Service, subject *tap.Subject, status int, cause fault.Cause) *debugapi.Event {
	e := &debugapi.Event{
		Time:      time.Now(), //nolint:forbidigo // it is shown, and decides nothing
		ServiceID: s.DebugID(), Protocol: subject.Protocol, Method: subject.Method, Path: subject.Path, Status: status,
	}
	if cause != fault.None {
		e.Cause = cause.String()
	}
	return e
}

// publish tells the taps of the exchange, at most once.
func (x *Exchange) publish(status int) {
	if x.subject == nil {
		return
	}
	e := newEvent(x.route.Service, x.subject, status, x.cause)
	e.QueueWait, e.DialWait, e.Duration = x.queueWait.Seconds(), x.dialWait.Seconds(), (x.now() - x.started).Seconds()
	e.Retries = x.ticket.Attempts()
	switch x.state {
	case waiting:
		e.QueueWait += (x.now() - x.queuedAt).Seconds()
	case connecting:
		e.DialWait += (x.now() - x.boardedAt).Seconds()
	default:
	}
	if x.link != nil {
		e.Endpoint, e.TLS = x.link.entry.Endpoint().Address, x.link.secured
	}
	switch {
	case x.subject.Protocol != "grpc" || status == 0:
	case x.cause != fault.None:
		e.GRPCStatus = grpc.StatusOf(x.cause).String()
	case x.grpcStatus.HTTP() == status:
		e.GRPCStatus = x.grpcStatus.String()
	}
	x.subject = nil
	x.worker.Taps.Publish(e)
}

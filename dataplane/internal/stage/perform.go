package stage

import (
	"log/slog"
	"net/netip"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/pool"
)

// perform carries out one step's actions in their order. If an event follows, it sets next.
func (r *Request) perform(actions exchange.Actions, next *exchange.Event) {
	if actions.Has(exchange.Observations) {
		r.observe(actions)
	}
	if actions.Has(exchange.DeliverReply | exchange.DiscardReply | exchange.RetryInstead) {
		r.conn.Answered()
	}
	if actions.Has(exchange.Send) {
		r.user.EndStandby()
		r.offset = r.conn.Socket.Written()
		if r.x.Kind() != pool.Tunnel { // which may have been dialled speculatively
			r.conn.AwaitReply()
		}
		*next = r.relay.Send()
	}
	if actions.Has(exchange.Refuse) {
		r.relay.Refuse(r.x.Refusal)
	}
	if actions.Has(exchange.Cancel) {
		r.relay.Cancel()
	}
	if actions.Has(exchange.StandBy) {
		r.conn.StandBy(&r.user)
	}
	if actions.Has(exchange.RetireLink) {
		r.conn.Retire()
	}
	if actions.Has(exchange.UnpoolLink) {
		r.conn.Unpool()
	}
	r.leaveLink(actions)
	switch {
	case actions.Has(exchange.Attach):
		*next = r.attach()
	case actions.Has(exchange.BeginAgain):
		r.x.Record.Endpoint, r.x.Record.TLS = netip.AddrPort{}, false
		*next = exchange.Event{Kind: exchange.Begin}
	case actions.Has(exchange.HandOver):
		r.handOver()
		*next = exchange.Event{Kind: exchange.HandedOver}
	}
}

func (r *Request) handOver() {
	next := r.httpRelay().Successor()
	r.worker.Loop.Involve(next.user.Owner)
	next.Decision = r.Decision
	next.x.PrepareSuccessor(&r.x)
	next.x.Record.Trace.Attempt = 0 // which stays with the attempt that drains
	next.listIfWatched()
	next.setTimer()
}

// httpRelay is only for a request that a rule has matched.
func (r *Request) httpRelay() HTTPRelay {
	relay, _ := r.relay.(HTTPRelay)
	return relay
}

// attach returns no event if the link must first come from another loop.
func (r *Request) attach() exchange.Event {
	w := r.worker
	r.conn = w.Dialer.Open(r.x.Link(), r.x.Kind(), r.Decision.Route.Backend, r.x.Record.Peer.Source)
	r.x.Record.Endpoint = r.x.Link().Endpoint().Address
	if r.conn.On(w.Dialer) {
		return r.conn.Attach(&r.user)
	}
	r.moving = true
	r.conn.MoveTo(w.Dialer, func() {
		w.Loop.WorkFor(r.user.Owner)
		r.moving = false
		r.Handle(r.conn.Attach(&r.user))
	})
	return exchange.Event{}
}

func (r *Request) leaveLink(actions exchange.Actions) {
	switch {
	case r.conn == nil:
		return
	case actions.Has(exchange.HijackLink):
		r.conn.Hijack(&r.user)
		r.hijacked = r.x.TakeLease()
	case actions.Has(exchange.CloseLink):
		r.conn.ReleaseAndClose(&r.user)
	case actions.Has(exchange.ReleaseLink):
		r.conn.Release(&r.user)
	default:
		return
	}
	r.conn = nil
}

func (r *Request) observe(actions exchange.Actions) {
	o, record := r.worker.Observer, &r.x.Record
	if r.conn != nil && !r.moving {
		record.TLS = r.conn.Secured()
	}
	if actions.Has(exchange.LogEjection) {
		o.Log(slog.LevelWarn, record.Backend, "Endpoint ejected", slog.String("endpoint", record.Endpoint.String()))
	}
	if actions.Has(exchange.LogReadmission) {
		o.Log(slog.LevelInfo, record.Backend, "Endpoint readmitted", slog.String("endpoint", record.Endpoint.String()))
	}
	if actions.Has(exchange.LogFallback) {
		o.Log(slog.LevelWarn, record.Backend, "No known endpoint answers and there is no controller; using kube-proxy")
	}
	if r.tentative {
		r.unrecorded |= actions & (exchange.RecordFailure | exchange.RecordEnd)
		return
	}
	if actions.Has(exchange.RecordFailure) {
		o.Failed(record)
	}
	if actions.Has(exchange.RecordAttempt) {
		o.AttemptEnded(record)
	}
	if actions.Has(exchange.RecordEnd) {
		o.Ended(record)
	}
}

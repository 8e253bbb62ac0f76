package proxy

import (
	"log/slog"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/tunnel"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

// acceptor admits a listener's connections and passes them on.
type acceptor struct {
	proxy    *Proxy
	admitted func(*netpoll.Conn)
}

func (a acceptor) Accepted(c *netpoll.Conn) {
	if a.proxy.first().AdmitCaller() {
		a.admitted(c)
	} else {
		a.proxy.turnAway(c, fault.Fault{Cause: fault.OutOfResources})
	}
}

func (a acceptor) AcceptFailed(err error) {
	a.proxy.countTurnedAway(fault.Fault{Cause: fault.OutOfResources, Detail: err.Error()})
}

func (p *Proxy) turnAway(c *netpoll.Conn, f fault.Fault) {
	c.Abort()
	p.countTurnedAway(f)
}

func (p *Proxy) countTurnedAway(f fault.Fault) {
	w := p.first()
	w.Stats.Errors[f.Cause]++
	w.Log(slog.LevelWarn, nil, "Connection refused", slog.String("cause", f.Cause.String()), slog.String("error", f.Error()))
}

// dispatch gives a caller, with a hold on its destination, to the next loop.
func (p *Proxy) dispatch(c *netpoll.Conn, d *exchange.Destination) { p.dispatchWaiter(c, d, false) }

// dispatchWaiter is told whether the caller's input was left unread during its wait, so that a close went unseen.
func (p *Proxy) dispatchWaiter(c *netpoll.Conn, d *exchange.Destination, unread bool) {
	d.Hold()
	p.deal(c, func(w *worker) { w.serve(c, d, unread) })
}

// deal calls serve on the loop whose turn it is, once the caller has got there.
func (p *Proxy) deal(c *netpoll.Conn, serve func(*worker)) {
	w := &p.workers[p.next]
	p.next = (p.next + 1) % len(p.workers)
	if w == p.first() {
		w.Loop.Guard(c, func() { serve(w) })
	} else {
		c.MoveTo(w.Loop, func() { w.Loop.Guard(c, func() { serve(w) }) })
	}
}

func (w *worker) serve(c *netpoll.Conn, d *exchange.Destination, unread bool) {
	switch route := d.Route(); {
	case route == nil && d.Listening:
		c.Abort() // the service was removed while the caller was on its way here
		d.Release()
	case route == nil:
		tunnel.Direct(w.Worker, c, d)
	case route.Protocol == endpoints.ProtocolAuto, route.Protocol == endpoints.ProtocolHTTP, route.Protocol == endpoints.ProtocolHTTP2:
		w.sniff(&sniffer{conn: c, destination: d, route: route, unread: unread})
	default:
		tunnel.Serve(w.Worker, route, c, d)
	}
}

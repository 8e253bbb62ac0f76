package tunnel

import (
	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/http2"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/dataplane/internal/tap"
	"github.com/weirmesh/weir/netpoll"
)

// Balanced is a tunnel to one of a service's endpoints. It is an exchange, so
// its dial is balanced, bounded and retried like a request's, and it counts as
// load for as long as it lasts. It holds no place in the pool.
type Balanced struct {
	x exchange.Exchange
	pipe
	committed bool
	yielded   bool
	failure   fault.Fault
	worker    *exchange.Worker
	service   *exchange.Service
}

// Dial starts to connect for a caller that may yet turn out to speak HTTP, and
// leaves the caller's connection alone. The caller's handler is woken when
// Connected, Spoke or Failed turns true. Follow it with Commit or Yield.
func Dial(w *exchange.Worker, route *exchange.Route, caller *netpoll.Conn) *Balanced {
	t := newBalanced(w, route, caller)
	t.x.Tentative = true
	t.start(route)
	return t
}

// Serve is Dial and Commit, for a caller that is known to need a tunnel.
func Serve(w *exchange.Worker, route *exchange.Route, caller *netpoll.Conn, d *exchange.Destination) {
	t := newBalanced(w, route, caller)
	t.Commit(d)
	t.start(route)
}

func newBalanced(w *exchange.Worker, route *exchange.Route, caller *netpoll.Conn) *Balanced {
	t := &Balanced{pipe: pipe{caller: caller, stats: w.StatsOf(route.Service)}, worker: w, service: route.Service}
	t.x.Init(w, t)
	return t
}

func (t *Balanced) start(route *exchange.Route) {
	t.worker.Loop.Involve(t)
	var subject *tap.Subject
	if t.worker.Watched() {
		subject = &tap.Subject{Protocol: "tcp"}
	}
	t.x.Start(route, pool.Demand{Kind: pool.Tunnel}, false, subject)
}

// Spoke reports that the endpoint has sent something or closed, so that the
// connection can be nothing but a tunnel.
func (t *Balanced) Spoke() bool {
	return t.upstream != nil && (len(t.upstream.Input()) > 0 || t.upstream.ReadErr() != nil)
}

// OpenedLikeHTTP2 reports that what the endpoint has sent is a SETTINGS frame.
func (t *Balanced) OpenedLikeHTTP2() bool { return http2.OpensLikeAServer(t.upstream.Input()) }

// Failed reports that no endpoint took the connection.
func (t *Balanced) Failed() bool { return t.failure.Cause != fault.None }

// Cause is why not.
func (t *Balanced) Cause() fault.Cause { return t.failure.Cause }

// Connected reports that one did.
func (t *Balanced) Connected() bool { return t.upstream != nil }

// Yield ends the tunnel. With keep, its unused connection goes to the pool, where
// the caller's first HTTP/1.1 request may well find it.
func (t *Balanced) Yield(keep bool) {
	switch t.yielded = true; {
	case t.Failed():
	case t.upstream == nil:
		t.x.CallerGone()
	default:
		t.x.Complete(keep && !t.Spoke())
	}
}

// Need says that the caller depends on this dial, so that its failure counts.
func (t *Balanced) Need() {
	if t.x.Tentative && t.Failed() {
		t.worker.TunnelFailed(t.service, t.failure)
	}
	t.x.Tentative = false
}

// Commit takes over the caller's connection and its hold on its destination.
func (t *Balanced) Commit(d *exchange.Destination) {
	t.Need()
	t.held, t.committed = d, true
	t.caller.SetHandler(t)
	if t.Failed() {
		t.end()
	} else if t.upstream != nil {
		t.establish()
	}
}

func (t *Balanced) establish() {
	t.stats.Counts[stats.Tunnels]++
	t.x.Established()
	t.caller.Wake()
}

// Terminate implements [exchange.Call].
func (t *Balanced) Terminate() {
	if !t.yielded {
		t.caller.Terminate()
	}
	t.release()
	t.x.Abort()
}

// Send implements [exchange.Call].
func (t *Balanced) Send() {
	t.upstream = t.x.Link().Conn
	if t.committed {
		t.establish()
	} else {
		t.caller.Wake()
	}
}

// Ready serves both connections.
func (t *Balanced) Ready() {
	switch {
	case !t.committed:
		if t.Spoke() {
			t.caller.Wake()
		}
	case t.upstream == nil:
		if wasReset(t.caller) {
			t.end()
			t.committed = false
			t.x.CallerGone()
		}
	case t.pump():
		t.release()
		t.x.Complete(false)
	}
}

// Refuse implements [exchange.Call]. A reset is all that TCP can say.
func (t *Balanced) Refuse(f fault.Fault, _ bool) {
	t.failure = f
	if t.committed {
		t.end()
	} else {
		t.caller.Wake()
	}
}

// Progress implements [exchange.Call]. A connected tunnel is never retried.
func (t *Balanced) Progress() exchange.Progress { return exchange.Progress{Delivered: true} }

// Cancel implements [exchange.Call]. A tunnel passes FINs on by itself.
func (t *Balanced) Cancel() {}

// Done implements [exchange.Call].
func (t *Balanced) Done() {}

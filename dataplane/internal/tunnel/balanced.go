package tunnel

import (
	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/http2"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/stage"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/netpoll"
)

// Balanced is a tunnel to one of a route's endpoints. It is a [stage.Relay], so
// its dial is balanced, bounded and retried like a request's, and it counts as
// load for as long as it lasts. It holds no place in the pool.
type Balanced struct {
	// Screen, if set, is shown the caller's first input, and again at each wake-up for as long as it holds that.
	Screen func(data []byte) Screening
	// ScreenReply, if set, is shown the endpoint's. Unless that passes, both are reset.
	ScreenReply func(data []byte) (pass bool)

	r stage.Request
	pipe
	state   state
	failure fault.Cause
}

// state says whose the caller's connection is.
//
//	speculative ─┬─▶ committed ─▶ callerReset
//	             └─▶ discarded
type state uint8

const (
	speculative state = iota // another handler's, which may yet find it to speak HTTP
	discarded                // another handler's for good
	committed                // the tunnel's
	callerReset              // nobody's, since it was reset during the dial
)

// Screening is what is to become of a caller's first input.
type Screening uint8

// The screenings.
const (
	Pass  Screening = iota
	Hold            // the endpoint's bytes go on meanwhile
	Block           // both connections close
)

// Dial starts to connect for a caller that may yet turn out to speak HTTP, and
// leaves the caller's connection alone. The caller's handler is woken when
// Connected, Spoke or Failure changes. Follow it with Commit or Discard.
func Dial(w *stage.Worker, to *route.Route, caller *netpoll.Conn, peer *route.Peer) *Balanced {
	t := &Balanced{pipe: pipe{caller: caller, traffic: w.Observer.Traffic(to.Backend)}}
	t.r.Init(w, t)
	t.r.StartTentative(peer, to, pool.Demand{Kind: pool.Tunnel})
	return t
}

// Connected reports that an endpoint has taken the connection.
func (t *Balanced) Connected() bool { return t.upstream != nil }

// Failure is why none did, or zero.
func (t *Balanced) Failure() fault.Cause { return t.failure }

// Spoke reports that the endpoint has sent something or closed, so that the
// connection can be nothing but a tunnel.
func (t *Balanced) Spoke() bool {
	return t.upstream != nil && (len(t.upstream.Input()) > 0 || t.upstream.ReadErr() != nil)
}

// OpenedLikeHTTP2 reports that what the endpoint has sent is a SETTINGS frame.
func (t *Balanced) OpenedLikeHTTP2() bool { return http2.OpensLikeAServer(t.upstream.Input()) }

// Discard ends the tunnel. With keep, its unused connection goes to the pool, where
// the caller's first HTTP/1.1 request may well find it.
func (t *Balanced) Discard(keep bool) {
	t.state = discarded
	if t.Connected() {
		t.r.Handle(exchange.Event{Kind: exchange.ReplyEnded, Reusable: keep && !t.Spoke()})
	} else {
		t.r.Handle(exchange.Event{Kind: exchange.CallerGone})
	}
}

// Confirm says that the caller depends on this dial, so that its failure counts.
func (t *Balanced) Confirm() { t.r.Confirm() }

// Commit takes over the caller's connection and its peer.
func (t *Balanced) Commit(peer *route.Peer) {
	t.peer, t.state, peer.Tunnelled = peer, committed, true
	t.caller.SetHandler(t)
	t.Confirm()
	if t.failure != fault.None {
		t.end()
	} else if t.Connected() {
		t.r.Handle(t.establish())
	}
}

func (t *Balanced) establish() exchange.Event {
	t.traffic.Counts[stats.Tunnels]++
	t.record = t.r.WatchTunnel()
	t.record.Opened(t.caller, t.upstream)
	if !inputEnded(t.caller) { // or nobody waits for the endpoint, as after a sidecar's speculative dial
		t.r.Upstream().AwaitReply()
	}
	t.caller.Wake()
	return exchange.Event{Kind: exchange.Established}
}

// Terminate implements [stage.Relay].
func (t *Balanced) Terminate() {
	t.record.Closed(exchange.Broken)
	if t.state != discarded {
		t.caller.Terminate()
	}
	t.release()
	t.r.Abort()
}

// Send implements [stage.Relay].
func (t *Balanced) Send() exchange.Event {
	t.upstream = t.r.Upstream().Socket
	if t.state == committed {
		return t.establish()
	}
	t.caller.Wake()
	return exchange.Event{}
}

// Ready serves both connections.
func (t *Balanced) Ready() {
	switch {
	case t.state != committed:
		if t.Spoke() {
			t.caller.Wake()
		}
	case t.Connected():
		if t.Spoke() {
			t.r.Upstream().Answered()
		}
		ended := t.screenAndPump()
		if ended {
			t.release()
			t.r.Handle(exchange.Event{Kind: exchange.ReplyEnded})
		} else if t.Screen == nil && t.ScreenReply == nil && !t.r.Upstream().AwaitsFirstReply() {
			t.settle()
		}
	case wasReset(t.caller):
		t.end()
		t.state = callerReset
		t.r.Handle(exchange.Event{Kind: exchange.CallerGone})
	}
}

// settle ends the request of a tunnel that has only bytes left to move. That is two thirds of its memory.
func (t *Balanced) settle() {
	now := t.caller.Loop().Now()
	t.lease = t.r.Hijack()
	t.peer.Caller.Close(now)
	(&joined{pipe: t.pipe}).takeOver()
	t.lease, t.record = pool.Lease{}, nil
}

func (t *Balanced) screenAndPump() (ended bool) {
	held := false
	if screen, data := t.Screen, t.caller.Input(); screen != nil && len(data) > 0 {
		switch screen(data) {
		case Pass:
			t.Screen = nil
		case Hold:
			held = true
		case Block:
			t.record.Closed(exchange.Broken)
			t.caller.Close()
			t.upstream.Close()
			return true
		}
	}
	if screen, data := t.ScreenReply, t.upstream.Input(); screen != nil && len(data) > 0 {
		t.ScreenReply = nil
		if pass := screen(data); !pass {
			t.record.Closed(exchange.Broken)
			t.caller.Abort()
			t.upstream.Abort() // a server would go on with what it has yet to read
			return true
		}
	}
	if held {
		t.record.Moved(0, forward(t.upstream, t.caller, &t.traffic.Counts[stats.TunnelBytesReceived]))
		return false
	}
	return t.pump()
}

// Refuse implements [stage.Relay]. A reset is all that TCP can say.
func (t *Balanced) Refuse(refusal exchange.Refusal) {
	t.failure = refusal.Fault.Cause
	if t.state == committed {
		t.end()
	} else {
		t.caller.Wake()
	}
}

// Cancel implements [stage.Relay]. A tunnel passes FINs on by itself.
func (t *Balanced) Cancel() {}

// Done implements [stage.Relay]. A tunnel's request is used once.
func (t *Balanced) Done() {}

package h2relay

import (
	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/http2"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/stage"
)

// An HTTP/2 client takes a connection for ready once it has the server's SETTINGS, and until a
// GOAWAY. So a caller gets ours only once an endpoint has sent its own, and is sent away when there is
// no endpoint left for it. If it has no request to find that out by, a probe dials for it.
// Where there are rules, no one backend stands for the service, so the caller is ready at once and stays.

// readiness is a caller's part in that.
type readiness struct {
	probe *probe // while one is under way
	// sessions are those that are the caller's alone.
	sessions      list.List[session]
	needsProbe    bool        // to answer a PING
	wasReady      bool        // an endpoint has taken it, or its probe found them busy
	outage        bool        // the last probe found none that would
	loss          sessionLoss // the worst since the last review
	offersConnect bool        // extended CONNECT
}

// sessionLoss says whether an endpoint has ended a session of the caller's.
type sessionLoss uint8

const (
	noLoss sessionLoss = iota
	lostUsed
	lostUnused // it had carried no stream
)

// join follows the caller's getting a place on a session.
func (c *caller) join(e *session, private bool) {
	if private && e.caller == nil && !c.closed {
		e.caller = c
		c.sessions.PushBack(&e.callerNode, e)
	}
	if e.limits.ConnectProtocol {
		c.offerConnect()
	}
	c.wasReady = true
	c.sendFirstSettings()
}

// offerConnect is for when an endpoint has offered extended CONNECT, or may. Some clients heed only the first SETTINGS.
func (c *caller) offerConnect() {
	if c.offersConnect {
		return
	}
	c.offersConnect = true
	if offer := (http2.Setting{ID: http2.EnableConnectProtocol, Value: 1}); c.sentSettings() {
		c.writeSettings(offer)
	} else {
		c.firstSettings = append(c.firstSettings, offer)
	}
}

// markLost follows an endpoint's GOAWAY, failure or removal.
func (e *session) markLost() {
	if c := e.caller; c != nil && !e.lost {
		c.loss = max(c.loss, lostUsed)
		if e.lastID == 0 {
			c.loss = lostUnused
		}
		c.socket.Wake()
	}
	e.lost = true
}

func (e *session) leaveCaller() {
	if e.caller != nil {
		e.heard()
		e.callerNode.Remove()
		e.caller = nil
	}
}

func (c *caller) hasSession() bool {
	for e := c.sessions.Front(); e != nil; e = e.callerNode.Next() {
		if !e.lost {
			return true
		}
	}
	return false
}

// reviewReadiness follows the caller's frames, and any news of its sessions or its probe.
func (c *caller) reviewReadiness(to *route.Route) {
	loss, pinged := c.loss, c.needsProbe
	c.loss, c.needsProbe = noLoss, false
	switch {
	case c.peer.Destination.HasRules():
		if pinged || c.outage || c.probe != nil || !c.sentSettings() {
			c.readyWithoutProbe()
		}
	case c.outage && c.sentSettings():
		c.announceClose()
	case c.outage && c.peer.TakesVerdicts:
		c.close()
	case c.outage:
		if !c.closeTimer.Active() {
			c.closeTimer.Set(c.server.now() + stage.RefusalPause)
		}
	// An endpoint that ends its sessions at once is not to be dialled again and again.
	case loss != noLoss && to.Pinned, loss == lostUnused && !c.hasSession():
		c.announceClose()
	case c.probe != nil:
	case pinged, loss != noLoss && !c.hasSession(), !c.sentSettings() && len(c.streams) == 0:
		c.startProbe(to)
	}
}

// forgetProbe ends any that is under way, and calls off the close that the last one has led to.
func (c *caller) forgetProbe() {
	c.endProbe()
	c.outage = false
	c.closeTimer.Stop()
}

func (c *caller) readyWithoutProbe() {
	c.forgetProbe()
	c.offerConnect()
	c.answerPings()
}

// probe is the [stage.Relay] of a dial that is made for no request.
type probe struct {
	r    stage.Request
	from *caller
}

func (c *caller) startProbe(to *route.Route) {
	p := &probe{from: c}
	c.probe = p
	p.r.Init(c.server.worker, p)
	p.r.StartTentative(c.peer, to, pool.Demand{Kind: pool.Stream, Probe: true})
}

// endProbe leaves any dial to the stream that follows.
func (c *caller) endProbe() {
	if p := c.probe; p != nil {
		c.probe = nil
		p.r.Handle(exchange.Event{Kind: exchange.CallerGone})
	}
}

// Send implements [stage.Relay].
func (p *probe) Send() exchange.Event {
	e, _ := p.r.Upstream().Session.(*session)
	p.from.join(e, p.r.Private())
	p.from.answerPings()
	return exchange.Event{Kind: exchange.ReplyEnded}
}

// Refuse implements [stage.Relay]. Any other failure than an outage is for each request to be told of.
func (p *probe) Refuse(refusal exchange.Refusal) {
	if cause := refusal.Fault.Cause; cause.IsOutage() || cause == fault.ConnectionLost {
		p.from.outage = true
		p.r.Confirm()
	} else {
		p.from.wasReady = true
		p.from.answerPings()
	}
	p.from.socket.Wake()
}

// Done implements [stage.Relay].
func (p *probe) Done() {
	if p.from.probe == p {
		p.from.probe = nil
	}
}

// Terminate implements [stage.Relay].
func (p *probe) Terminate() {
	p.Done()
	p.r.Abort()
	p.from.Terminate()
}

// Cancel implements [stage.Relay]. Nothing has been sent.
func (p *probe) Cancel() {}

// Ready implements [stage.Relay]. A link's news goes to its session instead.
func (p *probe) Ready() {}

// refuseAsFailedDial is for a request that was not sent, because no endpoint takes a connection. If the
// caller can act on that as on a failed dial of its own, refuseAsFailedDial has it do so and reports true.
func (c *call) refuseAsFailedDial() bool {
	from, pinned := c.from, c.r.Decision.Route.Pinned
	switch {
	case from.peer.TakesVerdicts, c.r.Decision.Rule != nil:
		return false
	case from.wasReady && (pinned || c.protocol == message.GRPC):
		from.announceClose()
		c.caller.reset(http2.RefusedStream)
	case pinned: // a client would try a refused stream again and again, on connections that all seem to open
		from.socket.Break()
		c.caller.close()
	default:
		return false
	}
	return true
}

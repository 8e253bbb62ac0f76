package h2relay

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/http2"
)

// A peer's keepalive must find the other side frozen in its own time. So a PING that follows silence is
// held, the other side is asked for a sign of life, and the PING is answered when that comes, or traffic does. A PING that follows
// traffic, as gRPC's for measuring bandwidth do, is answered at once.

const (
	// recentTraffic is how long a frame that has been passed on shows that its sender lives.
	recentTraffic = 50 * time.Millisecond
	// maxHeldPings is how many may wait. One more has them all answered.
	maxHeldPings = 64
	// keepaliveTimeout is gRPC's default. It stands in for the caller's own when one endpoint is frozen and
	// another has answered the PING, which to withhold would end the streams of both.
	keepaliveTimeout = 20 * time.Second
)

// keepalive is a connection's part in that.
type keepalive struct {
	pings     [][8]byte     // the peer's, unanswered
	trafficAt time.Duration // when the peer was last sent a part of a message
	asked     bool          // the peer has been asked for a sign of life, and has given none
}

func (c *conn) takePing(payload []byte) {
	c.pings = append(c.pings, [8]byte(payload))
	switch {
	case len(c.pings) > maxHeldPings:
		c.answerPings()
	case !c.sentSettings(): // which the answers follow
	case c.trafficAt != 0 && c.server.now()-c.trafficAt <= recentTraffic:
		c.answerPings()
	default:
		passed := c.role.passPingOn()
		if !passed {
			c.answerPings()
		}
	}
}

// answerPings begins with our first SETTINGS, which answers them too, and so must not happen inside the loop.
func (c *conn) answerPings() {
	c.sendFirstSettings()
	for i := range c.pings {
		c.write(http2.Ping, http2.Ack, 0, c.pings[i][:])
	}
	c.pings = c.pings[:0]
}

// noteTraffic comes before a head or data is written.
func (c *conn) noteTraffic() {
	c.trafficAt = c.server.now()
	c.answerPings()
}

// passPingOn asks each endpoint that has a stream of the caller's, or any one if none has.
func (c *caller) passPingOn() bool {
	busy := false
	for e := c.sessions.Front(); e != nil; e = e.callerNode.Next() {
		if len(e.streams) > 0 {
			busy = true
			e.ask()
		}
	}
	if e := c.sessions.Front(); e != nil && !busy {
		e.ask()
	}
	if c.sessions.Len() == 0 && len(c.streams) == 0 { // its last has been closed as idle
		c.needsProbe = true
		return true
	}
	return c.sessions.Len() > 0
}

// ask sends a server the probe that it will not count against a limit on pings. A sidecar gets a PING, to pass on.
func (e *session) ask() {
	switch {
	case e.asked:
		return
	case e.link.Meshed():
		e.write(http2.Ping, 0, 0, []byte(keepalivePing))
	default:
		e.writeSettings()
	}
	e.asked, e.askedAt = true, e.server.now()
}

// heard follows a sign of the endpoint's life, and the end of its connection.
func (e *session) heard() {
	if e.asked {
		e.asked = false
		e.caller.answerPings()
	}
}

// failedKeepalive reports an endpoint that is frozen, and whose caller is not going to find out.
func (e *session) failedKeepalive() bool {
	return e.asked && len(e.caller.pings) == 0 && e.server.now() >= e.askedAt+keepaliveTimeout
}

const keepalivePing = "is-alive"

func (e *session) passPingOn() bool {
	c := e.caller
	if c != nil && !c.asked {
		c.asked = true
		c.write(http2.Ping, 0, 0, []byte(keepalivePing))
	}
	return c != nil
}

// heard follows the caller's answer.
func (c *caller) heard() {
	if !c.asked {
		return
	}
	c.asked = false
	for e := c.sessions.Front(); e != nil; e = e.callerNode.Next() {
		e.answerPings()
	}
}

package simulation

import (
	"fmt"
	"slices"
	"strings"
)

// h2Caller has several requests open at once. Their names begin with their kind.
type h2Caller struct {
	h2Peer
	lastID uint32
}

func newH2Caller(w *h2World) *h2Caller {
	c := &h2Caller{h2Peer: h2Peer{world: w, name: fmt.Sprint("caller", w.requests)}}
	c.begin(w.dialled.Dial().Client(c.newWindow()))
	return c
}

func (c *h2Caller) act() {
	switch w := c.world.world; {
	case w.chance(2):
		w.log("%s leaves", c.name)
		oneOf(w, c.Close, c.Reset)()
	case w.chance(3):
		c.changeSettings()
	case w.chance(1):
		c.say("ping")
	case c.sentAway && len(c.streams) == 0:
		c.Close()
	case !c.sentAway && (len(c.streams) == 0 || len(c.streams) < 12 && w.chance(45)):
		c.request()
	case w.chance(25):
		c.reset(oneOf(w, c.streams...), oneOf(w, "CANCEL", "CANCEL", "INTERNAL_ERROR", "NO_ERROR"))
	default:
		s := oneOf(w, c.streams...)
		c.grant(s)
		c.sendSome(s)
	}
	c.send()
}

func (c *h2Caller) request() {
	w := c.world.world
	w.requests++
	c.lastID = (c.lastID + 1) | 1
	kind := oneOf(w, "get", "get", "put", "post", "rpc")
	s := &stream{id: c.lastID, name: fmt.Sprint(kind, w.requests)}
	s.expected = strings.Repeat(s.name, oneOf(w, 1, 1, 1, 1, 1, 1, 1000, 15000))
	c.world.bodies[s.name] = s.expected
	c.streams = append(c.streams, s)
	c.say("headers %d :path=/%s :scheme=http :method=%s", s.id, s.name,
		map[string]string{"get": "GET end", "put": "PUT", "post": "POST", "rpc": "POST content-type=application/grpc"}[kind])
	s.sentEnd = kind == "get"
	if !s.sentEnd {
		s.unsent, s.trailers = s.expected, oneOf(w, "", "", "x-name="+s.name)
	}
	if w.chance(85) {
		c.sendSome(s)
	}
}

func (c *h2Caller) observe() {
	if c.Closed() {
		return
	}
	c.take(c.handle)
	switch {
	case c.Err == nil:
	case slices.ContainsFunc(c.streams, c.isOwedAnEnd):
		c.fatal("the connection has ended: %v", c.Err)
	default:
		c.Close()
	}
}

// isOwedAnEnd is false for a stream that came after the last that a GOAWAY allows, or whose
// caller was closed before any frame of the proxy's, as when no endpoint takes a connection.
func (c *h2Caller) isOwedAnEnd(s *stream) bool {
	if c.Acks > 0 && (!c.sentAway || s.id <= c.lastServed) {
		return true
	}
	c.world.refused[s.name] = true
	if c.world.posts[s.name] {
		c.fatal("%s has run, and is said not to have been taken", s.name)
	}
	return false
}

func (c *h2Caller) handle(f frame) {
	w := c.world
	switch s := c.stream(f.id); {
	case f.id > c.lastID:
		c.fatal("%+v is for no stream", f)
	case s == nil:
	case f.kind == "reset":
		w.refused[s.name] = f.rest == "REFUSED_STREAM"
		if w.refused[s.name] && w.posts[s.name] {
			c.fatal("%s has run, and is said to be refused", s.name)
		}
		c.forget(s)
	case f.kind == "data" || s.gotHead:
		c.takeBody(s, f)
	case !strings.HasPrefix(f.rest, ":status=103"):
		s.gotHead, s.gotEnd, s.unchecked = true, f.end, strings.Contains(f.rest, "proxy-status=")
		if !s.unchecked && !strings.HasSuffix(f.rest, "x-name="+s.name) {
			c.fatal("%s gets the reply %+v", s.name, f)
		}
		w.replies++
		c.forgetIfEnded(s)
	}
}

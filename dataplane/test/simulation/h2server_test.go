package simulation

import (
	"bytes"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http2"

	"github.com/weirmesh/weir/dataplane/test/rig"
)

// h2Server is an endpoint that works on a whole request after its reset, until
// longestWork after it came.
type h2Server struct {
	*server
	world     *h2World
	ungreeted []*rig.Peer
	sessions  []*session
	// streamBound is the highest maxStreams under which what is at work now was sent.
	streamBound int
}

type session struct {
	h2Peer
	limit    int
	lastID   uint32
	arrivals map[uint32]time.Duration
	goneAway bool
}

func (s *h2Server) streams() (n int) {
	for _, c := range s.sessions {
		n += len(c.streams)
	}
	return n
}

// lowerBound follows lowered limits as far as the old work has gone.
func (s *h2Server) lowerBound() {
	limits := s.world.service.Policy.Pool
	s.bound = min(s.bound, max(limits.MaxConnections, len(s.sessions)+len(s.ungreeted)))
	if len(s.ungreeted) == 0 { // or streams that were granted may be waiting for it
		s.streamBound = min(s.streamBound, max(limits.MaxStreams, s.streams()+len(s.abandonedUntil)))
	}
}

func (s *h2Server) observe() {
	w := s.world
	for peer := s.Poll(); peer != nil; peer = s.Poll() {
		w.log("%s accepts", s.name)
		s.ungreeted = append(s.ungreeted, peer)
	}
	for _, p := range s.ungreeted {
		p.Poll()
		if p.Err != nil {
			p.Close()
		}
	}
	s.ungreeted = slices.DeleteFunc(s.ungreeted, (*rig.Peer).Closed)
	if w.chance(50) {
		s.greet()
	}
	for _, c := range s.sessions {
		c.take(func(f frame) { s.handle(c, f) })
		if c.Err != nil {
			if len(c.streams) > 0 {
				c.fatal("the proxy closed a connection that has %d streams", len(c.streams))
			}
			c.Close()
		}
	}
	s.forgetClosed()
	s.abandonedUntil = slices.DeleteFunc(s.abandonedUntil, func(until time.Duration) bool { return until <= w.rig.Now() })
	if open, atWork := len(s.sessions)+len(s.ungreeted), s.streams()+len(s.abandonedUntil); open > s.bound || atWork > s.streamBound {
		w.t.Fatalf("%s has %d connections of %d, and %d streams at work of %d", s.name, open, s.bound, atWork, s.streamBound)
	}
}

func (s *h2Server) forgetClosed() { s.sessions = slices.DeleteFunc(s.sessions, (*session).Closed) }

func (s *h2Server) greet() {
	s.ungreeted = slices.DeleteFunc(s.ungreeted, func(p *rig.Peer) (prefaced bool) {
		p.In, prefaced = bytes.CutPrefix(p.In, []byte(http2.ClientPreface))
		if prefaced {
			c := &session{h2Peer: h2Peer{world: s.world, name: s.name}, arrivals: make(map[uint32]time.Duration)}
			c.begin(p.Greet(c.newLimit(), c.newWindow()))
			s.world.log("%s greets with a limit of %d", s.name, c.limit)
			s.sessions = append(s.sessions, c)
		}
		return prefaced
	})
}

func (c *session) newLimit() http2.Setting {
	c.limit = oneOf(c.world.world, 0, 1, 1, 2, 2, 4, 4, 100, 100, 100)
	return http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: uint32(c.limit)}
}

func (s *h2Server) handle(c *session, f frame) {
	switch st := c.stream(f.id); {
	case f.id > c.lastID && f.kind != "headers":
		c.fatal("%+v is for no stream", f)
	case f.id > c.lastID:
		c.takeRequest(f)
	case st == nil:
	case f.kind == "reset":
		if s.world.strict && st.gotEnd && !st.sentHead {
			s.abandonedUntil = append(s.abandonedUntil, c.arrivals[f.id]+longestWork)
		}
		c.forget(st)
	default:
		c.takeBody(st, f)
	}
}

func (c *session) takeRequest(f frame) {
	w, previous := c.world, c.lastID
	c.lastID = f.id
	switch {
	case c.goneAway:
		return
	case w.chance(4):
		c.goAway(previous)
		return
	case len(c.streams) >= c.limit || w.chance(8):
		c.say("reset %d REFUSED_STREAM", f.id)
		return
	}
	name, _, _ := strings.Cut(strings.TrimPrefix(f.rest, ":path=/"), " ")
	if strings.Contains(f.rest, ":method=POST") {
		if w.posts[name] || w.refused[name] {
			c.fatal("%s ran again, or after its caller was told that it was refused", name)
		}
		w.posts[name] = true
	}
	if f.end != strings.HasPrefix(name, "get") {
		c.fatal("%+v has lost or gained a body", f)
	}
	c.arrivals[f.id] = w.rig.Now()
	c.streams = append(c.streams, &stream{id: f.id, name: name, gotHead: true, gotEnd: f.end, expected: w.bodies[name], unsent: w.bodies[name]})
}

func (c *session) goAway(lastID uint32) {
	if !c.goneAway {
		c.goneAway = true
		c.say("goaway %d NO_ERROR", lastID)
	}
}

func (s *h2Server) act() {
	w := s.world.world
	if w.chance(33) && s.startsOrStops() || len(s.sessions) == 0 {
		return
	}
	c := oneOf(w, s.sessions...)
	switch {
	case w.chance(2):
		w.log("%s drops a connection with %d streams", s.name, len(c.streams))
		oneOf(w, c.Close, c.Reset)()
	case w.chance(3):
		c.changeSettings(c.newLimit())
	case w.chance(1):
		c.goAway(c.lastID)
	case w.chance(1) && !c.goneAway:
		c.say("goaway %d NO_ERROR", 1<<31-1)
		c.say("ping")
	case len(c.streams) == 0:
	case w.chance(6):
		c.reset(oneOf(w, c.streams...), oneOf(w, "CANCEL", "INTERNAL_ERROR", "NO_ERROR"))
	default:
		st := oneOf(w, c.streams...)
		c.grant(st)
		c.answer(st)
	}
	c.send()
	s.forgetClosed()
}

func (c *session) answer(s *stream) {
	switch w := c.world.world; {
	case s.sentHead:
		c.sendSome(s)
	case !s.gotEnd && w.chance(70):
	case w.chance(5):
		c.say("headers %d :status=103", s.id)
	case w.chance(3):
		c.say("headers %d x-name=%s", s.id, s.name)
		c.reset(s, "INTERNAL_ERROR")
	case w.chance(15):
		c.say("headers %d :status=%s x-name=%s end", s.id, oneOf(w, "503", "200 grpc-status=14"), s.name)
		s.sentHead, s.sentEnd = true, true
		c.forgetIfEnded(s)
	default:
		c.say("headers %d :status=%d x-name=%s", s.id, oneOf(w, 200, 200, 200, 200, 503), s.name)
		s.sentHead, s.trailers = true, oneOf(w, "", "grpc-status=0 x-name="+s.name)
		c.sendSome(s)
	}
}

func (s *h2Server) catchUp() {
	for _, c := range s.sessions {
		c.catchUp(c.answer)
	}
}

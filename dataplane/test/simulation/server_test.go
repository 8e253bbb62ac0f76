package simulation

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/weirmesh/weir/dataplane/test/rig"
)

// server is an endpoint that works on after a connection has closed.
type server struct {
	*rig.Endpoint
	world   *world
	name    string
	stopped bool
	conns   []*conn
	// abandonedUntil has the times until which requests of closed connections are at work.
	abandonedUntil []time.Duration
	// bound is the highest maxConnections under which what is open now was opened.
	bound int
}

type conn struct {
	*rig.Peer
	queue   []string // the names of the unanswered requests
	unsent  string   // the rest of the first one's reply
	sawEnd  bool
	closing bool // after that reply
}

func (s *server) unanswered() (n int) {
	for _, c := range s.conns {
		n += len(c.queue)
		if len(c.In) > 0 {
			n++
		}
	}
	return n
}

// load counts connections that the proxy has not ended, and requests at work.
// One whose reply has begun is no longer at work.
func (s *server) load() (open, atWork int) {
	for _, c := range s.conns {
		if !c.sawEnd {
			open++
		}
		if len(c.queue) > 0 && c.unsent == "" {
			atWork++
		}
	}
	return open, atWork + len(s.abandonedUntil)
}

// lowerBound follows a lowered maxConnections as far as the old work has gone.
func (s *server) lowerBound() {
	open, atWork := s.load()
	if s.world.strict {
		open = len(s.conns) + len(s.abandonedUntil)
	}
	s.bound = min(s.bound, max(s.world.service.Policy.Pool.MaxConnections, open, atWork))
}

func (s *server) observe() {
	w := s.world
	for peer := s.Poll(); peer != nil; peer = s.Poll() {
		w.log("%s accepts", s.name)
		s.conns = append(s.conns, &conn{Peer: peer})
	}
	s.abandonedUntil = slices.DeleteFunc(s.abandonedUntil, func(until time.Duration) bool { return until <= w.rig.Now() })
	for _, c := range s.conns {
		c.Poll()
		for more := true; more; {
			more = s.takeRequest(c)
		}
		if c.Err != nil && !c.sawEnd {
			s.noticeEnd(c)
		}
	}
	s.forgetClosed()
	if open, atWork := s.load(); open > s.bound || w.strict && atWork > s.bound {
		w.t.Fatalf("%s has %d connections and %d requests at work, with a bound of %d", s.name, open, atWork, s.bound)
	}
}

func (s *server) forgetClosed() { s.conns = slices.DeleteFunc(s.conns, (*conn).Closed) }

func (s *server) takeRequest(c *conn) bool {
	w := s.world
	if !bytes.Contains(c.In, []byte("\r\n\r\n")) {
		return false
	}
	rest := bytes.NewReader(c.In)
	buffered := bufio.NewReader(rest)
	request, err := http.ReadRequest(buffered)
	if err != nil {
		w.t.Fatalf("%s received %q: %v", s.name, c.In, err)
	}
	body, err := io.ReadAll(request.Body)
	if err != nil {
		return false
	}
	c.In = c.In[len(c.In)-rest.Len()-buffered.Buffered():]
	name := request.URL.Path[1:]
	w.log("%s receives %s", s.name, name)
	if request.Method == http.MethodPost {
		if w.posts[name] || string(body) != name {
			w.t.Fatalf("POST %s ran again, or with the body %q", name, body)
		}
		w.posts[name] = true
	}
	c.queue = append(c.queue, name)
	return true
}

// noticeEnd reacts to a FIN in one of the ways that real servers do. Its work
// goes on in all of them, and only a reaction at once hides that from the proxy.
func (s *server) noticeEnd(c *conn) {
	w := s.world
	c.sawEnd, w.reacted = true, true
	w.log("%s sees %v with %v unanswered", s.name, c.Err, c.queue)
	switch {
	case len(c.queue) == 0 || c.unsent != "":
		c.Close()
	case w.chance(60):
		if w.chance(50) {
			c.offer(rig.Reply(503, c.queue[0]))
		}
		c.Close()
		w.log("%s closes and works on", s.name)
		s.abandonedUntil = append(s.abandonedUntil, w.rig.Now()+longestWork)
		w.rig.Settle() // before the clock can move
	}
}

func (c *conn) offer(text string) {
	_, _ = c.Offer([]byte(text)) // fails only after a reset, which observe then sees
}

// startsOrStops does so now and then, and reports whether it did.
func (s *server) startsOrStops() bool {
	switch w := s.world; {
	case s.stopped && w.chance(15):
		w.log("%s starts", s.name)
		s.stopped = false
		s.Start()
	case w.chance(2):
		w.log("%s stops listening", s.name)
		s.stopped = true
		s.Stop()
	default:
		return false
	}
	return true
}

func (s *server) act() {
	w := s.world
	busy := slices.DeleteFunc(slices.Clone(s.conns), func(c *conn) bool { return len(c.queue) == 0 })
	switch {
	case s.startsOrStops():
	case len(s.conns) > 0 && w.chance(8):
		c := oneOf(w, s.conns...)
		w.log("%s drops a connection with %v unanswered", s.name, c.queue)
		oneOf(w, c.Close, c.Reset)()
	case len(busy) > 0:
		s.answer(oneOf(w, busy...))
	}
	s.forgetClosed()
}

func (s *server) answer(c *conn) {
	w, name := s.world, c.queue[0]
	if c.unsent == "" {
		switch n := w.rng.IntN(100); {
		case n < 3:
			c.unsent, c.closing = "not HTTP\r\n\r\n", true
		case n < 13:
			c.unsent = rig.Reply(503, name)
		case n < 23:
			c.unsent, c.closing = rig.Reply(200, name, "Connection: close"), true
		case n < 40:
			c.unsent = fmt.Sprintf("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", len(name), name)
		default:
			c.unsent = rig.OK(name)
		}
	}
	n := len(c.unsent)
	if w.chance(20) {
		n = 1 + w.rng.IntN(n)
	}
	w.log("%s sends %q for %s", s.name, c.unsent[:n], name)
	c.offer(c.unsent[:n])
	c.unsent = c.unsent[n:]
	if c.unsent == "" {
		c.queue = c.queue[1:]
		if c.closing || c.sawEnd && len(c.queue) == 0 {
			c.Close()
		}
	}
}

func (s *server) catchUp() {
	for _, c := range s.conns {
		for len(c.queue) > 0 && !c.Closed() {
			s.answer(c)
		}
	}
	s.forgetClosed()
}

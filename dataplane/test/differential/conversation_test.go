package differential

import (
	"io"
	"sync"
)

// line carries a conversation: it is a socket, or one side of an HTTP/2 stream.
type line interface {
	io.ReadWriter
	// hangUp ends the sending half by FIN, or else both.
	hangUp(how ending)
}

func (s *socket) hangUp(how ending) {
	if how == byFIN {
		_ = s.CloseWrite() // the reading side finds a failure
		return
	}
	s.flush()
	s.end(how)
}

// converse plays one side of the conversation, and reports whether it came to a clean end.
func (r *record) converse(me side, l line) bool {
	c, v, other := r.talk, r.viewOf(me), theServer
	if me == theServer {
		other = theCaller
	}
	for _, round := range c.rounds {
		mine, theirs := round.caller, round.server
		if me == theServer {
			mine, theirs = theirs, mine
		}
		var sending sync.WaitGroup
		sending.Go(func() { r.send(me, l, r.content(me, mine)) })
		whole := v.took(r.take(other, exactly(l, theirs)))
		sending.Wait()
		if !whole {
			return false
		}
	}
	if me != c.ender {
		whole := v.took(r.take(other, l))
		r.send(me, l, r.content(me, c.lastWord))
		return whole
	}
	r.send(me, l, r.content(me, c.parting))
	l.hangUp(c.how)
	return c.how == byFIN && v.took(r.take(other, l))
}

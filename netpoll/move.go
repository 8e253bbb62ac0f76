package netpoll

import "slices"

type move struct {
	conn    *Conn
	to      *Loop
	arrived func()
}

// MoveTo gives the connection, with its pending input and output, to another
// loop of the group. The present loop must not touch it again. It has no
// handler until arrived, which runs on the new loop, sets one.
func (c *Conn) MoveTo(to *Loop, arrived func()) {
	c.handler = nil
	c.loop.moves = append(c.loop.moves, move{c, to, arrived})
}

// sendMoves runs last in a turn, when no caller is left that holds a connection.
func (l *Loop) sendMoves() {
	for _, m := range l.moves {
		c := m.conn
		isMoving := func(other *Conn) bool { return other == c }
		l.woken.conns = slices.DeleteFunc(l.woken.conns, isMoving)
		l.dirty.conns = slices.DeleteFunc(l.dirty.conns, isMoving)
		c.woken, c.dirty = false, false
		c.unwatch()
		l.disown(int(c.fd))
		l.buffers.inUse -= c.memory()
		m.to.Post(m.arrive)
	}
	clear(l.moves)
	l.moves = l.moves[:0]
}

func (m move) arrive() {
	c := m.conn
	c.loop = m.to
	m.to.own(int(c.fd), c)
	m.to.buffers.inUse += c.memory()
	c.markDirty()
	m.arrived()
}

func (c *Conn) memory() int { return cap(c.in.block) + cap(c.out.block) }

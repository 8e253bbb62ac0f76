package netpoll

// A shortage of memory never fails a connection. What cannot be kept is left in
// the kernel, where TCP slows its sender. Each connection can always take a little,
// so none waits for memory that a stalled one holds.
const (
	// tightPiece replaces readSize and highWater when memory is tight.
	tightPiece = 4 << 10
	// leastPiece replaces them when it is exhausted. It is also all the input that a
	// connection with the default read limit may then hold.
	leastPiece = 1 << 10
	// frameAllowance is what one with a higher limit may hold: an HTTP/2 frame, or
	// most heads. One connection at a time, Loop.largeReader, may go on to its limit.
	frameAllowance = 17 << 10
)

// piece is how much to read, or to gather for a write, where ample would be usual.
func (l *Loop) piece(ample int) int {
	switch {
	case !l.buffers.Tight():
		return ample
	case !l.buffers.Exhausted():
		return tightPiece
	}
	return leastPiece
}

// affordableRead is the most that the connection may read now.
func (c *Conn) affordableRead() int {
	l := c.loop
	size := l.piece(c.ampleRead())
	switch {
	case !l.buffers.Exhausted():
		return size
	case c.readLimit <= DefaultReadLimit:
		return max(size-c.in.Len(), 0)
	case c.in.Len() < frameAllowance, l.largeReader == c, !l.hasLargeReader():
		return size
	}
	return 0
}

// hasLargeReader reports that a connection is using the turn to read past frameAllowance.
func (l *Loop) hasLargeReader() bool {
	return l.largeReader != nil && l.largeReader.in.Len() >= frameAllowance
}

// pause stops reading until input is consumed, or there may be memory for more.
func (c *Conn) pause() {
	c.paused = true
	if !c.waiting {
		c.waiting = true
		c.loop.waiting.push(c)
	}
}

// resumeReading lets the paused connections try again, if any could now succeed.
func (l *Loop) resumeReading() {
	if l.buffers.Exhausted() && (l.largeReader == nil || l.hasLargeReader()) {
		return
	}
	l.largeReader = nil
	l.waiting.drain(func(c *Conn) {
		c.paused, c.waiting = false, false
		c.reviewInterest()
	})
}

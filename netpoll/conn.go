package netpoll

import (
	"errors"
	"io"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/netpoll/buffer"
)

// Handler serves a connection.
type Handler interface {
	// Ready is called when input arrives or ends, a dial ends, congestion
	// clears, writing fails, or [Conn.Wake] was called. It may also be called
	// when nothing has changed.
	Ready()
}

// HandlerFunc makes a function a [Handler].
type HandlerFunc func()

// Ready calls f.
func (f HandlerFunc) Ready() { f() }

// Conn is a non-blocking TCP connection, or a stream that acts as one. Its two directions end separately,
// and it stays open until [Conn.Close] or one of its variants,
// whatever the peer does. Methods of a closed Conn do nothing.
type Conn struct {
	loop    *Loop
	handler Handler
	watcher CloseWatcher

	in        buffer.Buffer
	out       buffer.Buffer
	readErr   error
	writeErr  error
	sent      uint64
	deadlines *deadlines
	coding    *coding
	splicing  *splicing
	transport Transport // of a stream, until it is closed

	allowances allowances

	fd        int32 // -1 once closed, and for a stream
	place     int32 // of a stream in loop.streams
	readLimit int32
	interest  uint32 // the events that epoll watches for, if watched
	ending    ending

	watched    bool // the descriptor is in epoll
	connecting bool
	borrowed   bool // in is the loop's own space, not pooled memory
	blocked    bool // the kernel's send buffer is full
	hungUp     bool // epoll reports HUP or ERR, and will whatever the interest
	finWanted  bool
	finSent    bool
	woken      bool // in loop.woken
	dirty      bool // in loop.dirty
	paused     bool // it is not read, for lack of memory
	bulkReads  bool
	waiting    bool // in loop.waiting
}

func (l *Loop) newConn(fd int) *Conn {
	c := &Conn{loop: l, fd: int32(fd), readLimit: DefaultReadLimit}
	l.group.conns.Add(1)
	l.own(fd, c)
	c.markDirty()
	return c
}

// Dial starts to connect. The handler is called once [Conn.Connecting] has
// turned false, and [Conn.WriteErr] then says whether it failed. An error here
// is local, such as a lack of descriptors. There is no timeout but the kernel's.
func (l *Loop) Dial(to netip.AddrPort, h Handler) (*Conn, error) {
	return Dialer{}.Dial(l, to, h)
}

func (c *Conn) destroyed() bool { return c.fd < 0 && c.transport == nil }

// Loop is the loop that owns the connection.
func (c *Conn) Loop() *Loop { return c.loop }

// SetHandler replaces the handler. The new one is not told of what has already
// happened unless [Conn.Wake] is called.
func (c *Conn) SetHandler(h Handler) { c.handler = h }

// Connecting reports whether a dial is still under way.
func (c *Conn) Connecting() bool { return c.connecting }

// Wake has the handler called again before the loop next sleeps.
func (c *Conn) Wake() {
	if !c.woken {
		c.woken = true
		c.loop.woken.push(c)
	}
}

func (c *Conn) wakeUp() {
	c.woken = false
	if c.transport != nil {
		c.serveStream()
	} else {
		c.run(c.notify)
	}
}

func (c *Conn) notify() {
	switch {
	case c.ending != open:
		c.markDirty()
	case c.handler != nil:
		c.handler.Ready()
	}
}

func (c *Conn) handle(events uint32) {
	c.run(func() { c.takeEvents(events) })
	c.keepInput()
	c.reviewInterest()
}

// run makes work a step for the connection. If the connection outlives a panic in
// that, its handler has more to do.
func (c *Conn) run(work func()) {
	completed := c.loop.Step(c, work)
	if !completed {
		c.Wake()
	}
}

func (c *Conn) takeEvents(events uint32) {
	if events&(unix.EPOLLERR|unix.EPOLLHUP) != 0 {
		c.hungUp = true
		// A reset leaves what arrived before it readable, so only writing ends here.
		if err := socketError(int(c.fd)); err != nil && c.connecting && !isReset(err) {
			c.fail(err)
		} else if err != nil {
			c.failWriting(err)
		}
	}
	if events&unix.EPOLLOUT != 0 || c.hungUp {
		c.connecting = false
		c.send(nil, 0)
		c.markDirty()
	}
	if events&^unix.EPOLLOUT != 0 && c.wantsInput() {
		c.receive()
	}
	c.notify()
}

// isReset tells the end of an established connection from a failure to make one.
func isReset(err error) bool { return errors.Is(err, unix.ECONNRESET) || errors.Is(err, unix.EPIPE) }

// fail ends both directions.
func (c *Conn) fail(err error) {
	c.connecting = false
	c.failWriting(err)
	if c.readErr == nil {
		c.readErr = err
	}
}

func (c *Conn) wantedEvents() uint32 {
	var events uint32
	if c.wantsInput() {
		events |= unix.EPOLLIN
	}
	if c.connecting || c.blocked {
		events |= unix.EPOLLOUT
	}
	return events
}

// reviewInterest leaves a change to the end of the turn, by when it has often
// been undone.
func (c *Conn) reviewInterest() {
	switch {
	case c.transport == nil && c.wantedEvents() != c.interest:
		c.markDirty()
	case c.transport != nil && c.wantsInput() && c.transport.Readable():
		c.Wake()
	}
}

func (c *Conn) syncInterest() {
	if c.transport != nil {
		c.reviewInterest()
		return
	}
	c.recount()
	events, op := c.wantedEvents(), unix.EPOLL_CTL_MOD
	switch {
	case events == 0 && c.hungUp:
		c.unwatch() // a hang-up cannot be masked, and would spin the loop
		return
	case !c.watched:
		op = unix.EPOLL_CTL_ADD
	case events == c.interest:
		return
	}
	if err := c.loop.control(op, int(c.fd), events); err != nil {
		c.unwatch()
		c.hungUp = true
		c.fail(err)
		return
	}
	c.watched, c.interest = true, events
}

func (c *Conn) unwatch() {
	if c.watched {
		_ = c.loop.control(unix.EPOLL_CTL_DEL, int(c.fd), 0) // cannot fail for a watched descriptor
		c.watched, c.interest = false, 0
	}
}

// endOfInput is what a read of zero bytes means. The kernel reports a reset
// once, to whichever call comes first, and reads then look like a clean end.
// EPIPE is what a reset gives when the peer's FIN had already arrived.
func (c *Conn) endOfInput() error {
	if c.writeErr != nil && !errors.Is(c.writeErr, unix.EPIPE) {
		return c.writeErr
	}
	return io.EOF
}

package netpoll

import (
	"errors"
	"io"
)

// Transport does for a stream what the kernel does for a socket. A stream is a [Conn] that has no
// descriptor, such as one of many inside another connection. It cannot be moved or spliced, and
// has no addresses.
//
// No method may call the stream's [Events]. After Close or Reset, all must do nothing.
type Transport interface {
	// Receive returns input: up to len(into) bytes in into, or any number that are lent until the current
	// [Events.Readable] returns. When there is none, it returns how the input has ended, if it has.
	Receive(into []byte) ([]byte, error)
	// Readable reports that Receive has input or an end to give.
	Readable() bool
	// Send takes what it can of first and then second. If that is not all, [Events.Writable] must follow.
	Send(first, second []byte) (int, error)
	// Room is how much Send would take now.
	Room() int
	// AnnounceEnd is as for [Conn]. It may be called again.
	AnnounceEnd()
	CloseWrite()
	Close()
	Reset()
	// PeerClosed and Unacknowledged are as for [Conn].
	PeerClosed() bool
	Unacknowledged() int
}

// Events is how a [Transport] gives news to its stream, as epoll does for a socket.
type Events Conn

// NewStream makes a connection that has no handler yet.
func (l *Loop) NewStream(t Transport) *Events {
	c := &Conn{loop: l, fd: -1, readLimit: DefaultReadLimit, transport: t, place: int32(len(l.streams))}
	l.streams = append(l.streams, c)
	l.group.streams.Add(1)
	return (*Events)(c)
}

// Conn is the stream. After the end of its input has arrived, [Conn.Wake] it.
func (e *Events) Conn() *Conn { return (*Conn)(e) }

// Readable has the stream read once if it wants input, and then calls its handler, in a step of its own.
// So only the handler of the connection that carries the stream may call it.
func (e *Events) Readable() {
	if c := e.Conn(); c.wantsInput() {
		c.serveStream()
	}
}

// Writable has the stream send what it has queued.
func (e *Events) Writable() {
	if c := e.Conn(); c.blocked {
		c.send(nil, 0)
		c.markDirty()
		if !c.blocked {
			c.Wake()
		}
	}
}

// WriteFailed ends the stream's output. The last unsent bytes that the transport had taken provably never left.
func (e *Events) WriteFailed(err error, unsent int) {
	c := e.Conn()
	c.sent -= uint64(unsent)
	c.failWriting(err)
	c.Wake()
}

func (c *Conn) serveStream() {
	c.run(func() {
		if c.wantsInput() {
			c.receive()
		}
		c.notify()
	})
	c.keepInput()
	c.reviewInterest()
}

func (c *Conn) receiveFromTransport(size int) {
	switch data, err := c.transport.Receive(c.loop.scratch[:size]); {
	case errors.Is(err, io.EOF):
		c.readErr = err
	case err != nil:
		c.fail(err)
	case c.ending == open && len(data) > 0:
		c.addInput(data)
	}
}

func (c *Conn) releaseTransport() {
	t, l := c.transport, c.loop
	last := len(l.streams) - 1
	l.streams[c.place], l.streams[last].place = l.streams[last], c.place
	l.streams[last], l.streams = nil, l.streams[:last]
	l.group.streams.Add(-1)
	c.transport = nil
	if c.ending == resetEnding {
		t.Reset()
	} else {
		t.Close()
	}
}

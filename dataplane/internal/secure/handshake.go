// Package secure puts TLS on a loop's connections. Handshakes run on goroutines,
// since they cost a millisecond and crypto/tls cannot pause one. Records are
// then sealed and opened on the loop.
package secure

import (
	"bytes"
	"crypto/tls"
	"net"
	"sync/atomic"
	"time"

	"github.com/weirmesh/weir/netpoll"
)

const (
	// maxHandshakes bounds those in progress, most of which only wait for their peer.
	maxHandshakes = 1024
	// handshakeBytes is about what one holds, with its goroutine. It counts as buffer memory.
	handshakeBytes = 32 << 10
)

// Handshakes starts and bounds a process's handshakes.
type Handshakes struct {
	running atomic.Int32
	// computing is held by those that are not waiting for their peer. It keeps a
	// burst of them from taking the loops' processors.
	computing chan struct{}
}

// NewHandshakes lets about half as many compute at once as there are loops.
func NewHandshakes(loops int) *Handshakes {
	return &Handshakes{computing: make(chan struct{}, (loops+1)/2)}
}

// Spare is how many more may start. Any goroutine may call it.
func (a *Handshakes) Spare() int { return maxHandshakes - int(a.running.Load()) }

// Handshake is one in progress. Its methods run on its loop.
type Handshake struct {
	all       *Handshakes
	loop      *netpoll.Loop
	owner     netpoll.Owner
	conn      *netpoll.Conn
	tls       *tls.Conn
	transport transport
	dial      func() *netpoll.Conn
	done      func(*tls.ConnectionState, error)

	wanted   int // bytes of input that the goroutine waits for
	wantedAt time.Duration
	input    chan received
	aborted  chan struct{}
}

type received struct {
	data []byte
	err  error
}

// Client starts a handshake, and calls dial once its first message is ready, so
// that this follows the connection at once. dial may abort the handshake and
// return nil. The rest is as for [Handshakes.Server].
func (a *Handshakes) Client(
	loop *netpoll.Loop, owner netpoll.Owner, config *tls.Config, dial func() *netpoll.Conn, done func(*tls.ConnectionState, error),
) *Handshake {
	h := &Handshake{all: a, loop: loop, owner: owner, dial: dial, done: done}
	h.tls = tls.Client(&h.transport, config)
	return h.start()
}

// Server starts a handshake, or returns nil if there are too many or memory is
// scarce. The connection's handler must pass its news to [Handshake.Ready] until
// done is called. After a success the connection speaks TLS. A panic, on the loop
// or on the goroutine, terminates owner, which must then abort the handshake.
func (a *Handshakes) Server(conn *netpoll.Conn, owner netpoll.Owner, config *tls.Config, done func(*tls.ConnectionState, error)) *Handshake {
	h := &Handshake{all: a, loop: conn.Loop(), owner: owner, conn: conn, done: done}
	h.tls = tls.Server(&h.transport, config)
	return h.start()
}

func (h *Handshake) start() *Handshake {
	running := h.all.running.Add(1)
	if running > maxHandshakes || h.loop.Buffers().Scarce() {
		h.all.running.Add(-1)
		return nil
	}
	h.loop.Buffers().Reserve(handshakeBytes)
	h.input, h.aborted = make(chan received, 1), make(chan struct{})
	h.transport.handshake = h
	go h.run()
	return h
}

func (h *Handshake) run() {
	err := net.ErrClosed
	h.all.computing <- struct{}{}
	defer func() {
		<-h.all.computing
		h.all.running.Add(-1)
		value := recover()
		if value != nil {
			cause := netpoll.Recovered(value)
			h.post(func() { panic(cause) })
		} else {
			h.post(func() { h.finish(err) })
		}
	}()
	if !h.isAborted() {
		err = h.tls.Handshake()
	}
}

func (h *Handshake) post(task func()) { h.loop.PostFor(h.owner, task) }

func (h *Handshake) finish(err error) {
	if h.isAborted() {
		return
	}
	h.Abort()
	if err != nil {
		h.done(nil, err)
		return
	}
	state := h.tls.ConnectionState()
	h.conn.SetCodec(newRecords(h.tls, &h.transport, h.conn, IsMesh(state.NegotiatedProtocol)))
	h.done(&state, nil)
}

// Abort ends the handshake without a call of done. The connection stays open.
func (h *Handshake) Abort() {
	if !h.isAborted() {
		close(h.aborted)
		h.loop.Buffers().Reserve(-handshakeBytes)
	}
}

func (h *Handshake) isAborted() bool {
	select {
	case <-h.aborted:
		return true
	default:
		return false
	}
}

// WaitingSince is when the handshake began to wait for its peer, or now if it is not waiting.
func (h *Handshake) WaitingSince() time.Duration {
	if h.wanted == 0 {
		return h.loop.Now()
	}
	return h.wantedAt
}

// Ready gives the goroutine any input that it is waiting for.
func (h *Handshake) Ready() {
	if h.wanted == 0 || h.isAborted() {
		return
	}
	switch data := h.conn.Input(); {
	case len(data) > 0:
		n := min(len(data), h.wanted)
		h.input <- received{data: bytes.Clone(data[:n])}
		h.conn.Consume(n)
	case h.conn.ReadErr() != nil:
		h.input <- received{err: h.conn.ReadErr()}
	default:
		return
	}
	h.wanted = 0
}

// read and write run on the goroutine.

func (h *Handshake) read(into []byte) (int, error) {
	<-h.all.computing
	defer func() { h.all.computing <- struct{}{} }()
	wanted := len(into)
	h.post(func() {
		h.wanted, h.wantedAt = wanted, h.loop.Now()
		h.Ready()
	})
	select {
	case r := <-h.input:
		return copy(into, r.data), r.err
	case <-h.aborted:
		return 0, net.ErrClosed
	}
}

func (h *Handshake) write(data []byte) {
	data = bytes.Clone(data)
	h.post(func() {
		if h.conn == nil && !h.isAborted() {
			h.conn = h.dial()
		}
		if !h.isAborted() {
			h.conn.Write(data)
		}
	})
}

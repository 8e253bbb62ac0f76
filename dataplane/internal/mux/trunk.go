package mux

import (
	"errors"
	"io"
	"math"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/netpoll"
)

// stalledAfter is the least that Linux usually waits for an acknowledgement (TCP_RTO_MIN).
const stalledAfter = 200 * time.Millisecond

var (
	errStreamID      = errors.New("the peer has opened a stream out of turn")
	errOverrun       = errors.New("the peer has sent data beyond a stream's window or end")
	errExcessCredit  = errors.New("the peer has given credit for bytes that were never sent")
	errUnreadAnswers = errors.New("the peer sends frames and does not read their answers")
)

// Trunk is a connection that carries streams.
type Trunk struct {
	host    *Host
	conn    *netpoll.Conn
	server  Server // nil on the client's side
	onClose func()
	timer   *netpoll.Timer

	parser    parser
	streams   map[uint32]*stream // until this side closes them
	closeWait list.List[stream]  // those that only the peer has closed, as in TCP's CLOSE_WAIT, oldest first
	lastID    uint32

	lent     []byte // of the input, while borrower's handler is being called
	borrower *stream

	roundTrip       time.Duration
	reads           uint32        // counts the times that input has come
	unanswered      bool          // it has written since then
	unansweredSince time.Duration // the first of those writes
	idleNode        list.Node[Trunk]
	idleSince       time.Duration
	retired         bool
	reading         bool // its input is lent to streams
	ended           bool

	windows
	scheduler
	delayedClose
}

func (h *Host) newTrunk(conn *netpoll.Conn, server Server, closed func()) *Trunk {
	t := &Trunk{
		host: h, conn: conn, server: server, onClose: closed, streams: make(map[uint32]*stream), roundTrip: conn.RoundTrip(),
		windows: windows{base: baseWindow, peerBase: baseWindow},
	}
	t.timer = h.loop.NewTimerFor(conn, t.review)
	t.closeTimer = h.loop.NewTimerFor(conn, t.sendHeldClose)
	h.trunks++
	conn.LimitUntransmitted(kernelQueue)
	conn.RetransmitSooner() // a lost packet holds up every stream
	conn.ReadInBulk()
	conn.SetHandler(t)
	t.fallIdle()
	conn.Wake()
	return t
}

func (t *Trunk) now() time.Duration { return t.host.loop.Now() }

// Open starts a stream on a client's trunk that is not [Trunk.Retired]. If the server refuses it, its input ends with a [Refusal].
func (t *Trunk) Open(purpose int) *netpoll.Conn {
	t.lastID++
	t.retired = t.lastID == math.MaxUint32
	s := t.newStream(t.lastID)
	t.writeControl(openFrame, s.id, purpose)
	return s.events.Conn()
}

// Retire has the trunk take no more streams, and close when it has none.
func (t *Trunk) Retire() {
	if t.server != nil && !t.retired {
		t.writeControl(retireFrame, 0, 0)
	}
	t.retired = true
	t.idleNode.Remove()
	if !t.reading {
		t.closeIfIdle()
	}
}

// Retired reports that it takes no more streams.
func (t *Trunk) Retired() bool { return t.retired || t.ended || t.failing() }

// failing reports that it cannot be written to. Its end follows once its input has been read.
func (t *Trunk) failing() bool { return t.conn.WriteErr() != nil }

// Streams counts those that are open.
func (t *Trunk) Streams() int { return len(t.streams) }

// RoundTrip is the network's, as it was at the start.
func (t *Trunk) RoundTrip() time.Duration { return t.roundTrip }

// Stalled reports that the peer's kernel has stopped acknowledging. TCP then waits longer for each
// try, so once the network is back a new connection gets through sooner.
func (t *Trunk) Stalled() bool {
	return t.unanswered && t.now()-t.unansweredSince >= stalledAfter && t.conn.Retransmitting()
}

// Ready implements [netpoll.Handler].
func (t *Trunk) Ready() {
	err := t.read()
	switch readErr := t.conn.ReadErr(); {
	case t.ended:
	case err != nil:
		t.conn.Abort()
		t.end(err)
	case errors.Is(readErr, io.EOF):
		t.end(io.ErrUnexpectedEOF)
	case readErr != nil:
		t.end(readErr)
	default:
		t.reviewBase()
		t.serveWaiting()
		t.closeIfIdle()
	}
}

func (t *Trunk) read() (err error) {
	input := t.conn.Input()
	if len(input) == 0 {
		return nil
	}
	t.reads++
	t.unanswered, t.reading = false, true
	for rest := input; len(rest) > 0 && err == nil && !t.ended; {
		f, data, after, found := t.parser.next(rest)
		rest = after
		if found {
			err = t.take(f, data)
		}
	}
	t.reading = false
	t.conn.Consume(len(input))
	if err == nil && t.queuedOutput() > maxQueuedOutput {
		return errUnreadAnswers
	}
	return err
}

func (t *Trunk) take(f frame, data []byte) error {
	switch s := t.streams[f.stream]; {
	case f.kind == openFrame:
		return t.accept(f.stream, f.value)
	case f.kind == retireFrame:
		t.Retire()
	case f.kind == windowFrame && f.stream == 0:
		t.setPeerBase(f.value)
	case s != nil:
		return s.take(f, data)
	}
	return nil
}

func (t *Trunk) accept(id uint32, purpose int) error {
	if t.server == nil || id <= t.lastID {
		return errStreamID
	}
	t.lastID = id
	t.noteOpen()
	refusal := Retired
	if !t.retired {
		refusal = t.server.Admit(purpose)
	}
	if refusal == Retired {
		t.Retire()
	}
	if refusal == Admitted {
		conn := t.newStream(id).events.Conn()
		t.host.loop.Step(conn, func() { t.server.Serve(conn, purpose) })
	} else {
		t.writeControl(refuseFrame, id, int(refusal))
	}
	return nil
}

func (t *Trunk) newStream(id uint32) *stream {
	s := &stream{trunk: t, id: id, reads: t.reads}
	s.events = t.host.loop.NewStream(s)
	t.streams[id] = s
	t.idleNode.Remove()
	return s
}

// forget leaves a close to the trunk's own step, since the stream's may be inside that.
func (t *Trunk) forget(s *stream) {
	delete(t.streams, s.id)
	if len(t.streams) > 0 || t.ended {
		return
	}
	t.fallIdle()
	if t.idleDeadline() <= t.now() {
		t.conn.Wake()
	}
}

func (t *Trunk) fallIdle() {
	t.idleSince = t.now()
	if t.server == nil && !t.retired {
		t.host.idle.PushBack(&t.idleNode, t)
	}
	t.reviewBy(t.idleDeadline())
}

func (t *Trunk) idleDeadline() time.Duration {
	switch {
	case t.retired, t.host.closing && t.lastID > 0:
		return t.idleSince
	case t.host.closing:
		return t.idleSince + firstStreamWait
	case t.server != nil:
		return t.idleSince + 2*IdleLimit
	}
	return t.idleSince + IdleLimit
}

func (t *Trunk) closeIfIdle() {
	switch {
	case len(t.streams) > 0, t.ended:
	case t.idleDeadline() <= t.now():
		t.end(nil)
	default:
		t.reviewBy(t.idleDeadline())
	}
}

func (t *Trunk) reviewBy(when time.Duration) {
	if !t.timer.Active() || when < t.timer.When() {
		t.timer.Set(when)
	}
}

func (t *Trunk) review() {
	t.expireCloseWait()
	t.reclaimWindows()
	t.closeIfIdle()
}

// end closes the connection. Streams may read what has come for them, and then fail with err.
func (t *Trunk) end(err error) {
	if t.ended {
		return
	}
	t.sendHeldClose()
	t.ended = true
	t.host.trunks--
	t.timer.Stop()
	t.idleNode.Remove()
	for _, s := range t.streams {
		s.fail(err, s.provablyUnsent())
	}
	if len(t.streams) > 0 {
		t.conn.Abort() // what they have been told is unsent must not arrive after all
	}
	// A credit that met a closed socket would reset it, and destroy the last streams' data.
	t.conn.Linger(netpoll.ClosedStallLimit)
	t.onClose()
}

// Terminate implements [netpoll.Owner].
func (t *Trunk) Terminate() {
	t.conn.Abort()
	t.end(unix.ECONNABORTED)
}

package mux

import (
	"errors"
	"io"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/netpoll"
	"github.com/weirmesh/weir/netpoll/buffer"
)

const (
	// closeWaitLimit is how long after its peer's close a stream that writes nothing finds that peer
	// gone, as a socket would by its first keep-alive probe.
	closeWaitLimit = netpoll.KeepAliveIdle
	// backlogRead is the most that is read at once of a stream whose reader is behind. More would only wait elsewhere.
	backlogRead = 32 << 10
)

// stream implements [netpoll.Transport].
type stream struct {
	trunk  *Trunk
	events *netpoll.Events
	node   list.Node[stream] // among those that wait to send, or else in [Trunk.closeWait]

	backlog  buffer.Queue
	inputErr error         // what follows the backlog
	since    time.Duration // its last credit, or the peer's close

	id    uint32
	reads uint32 // the trunk's, when it last sent
	inflow
	outflow

	// As with TCP, each direction ends by itself. The input's end is inputErr.
	endAnnounced     bool // this side has sent an endingFrame
	endSent          bool // this side has sent an endFrame
	peerAnnouncedEnd bool // the peer has sent an endingFrame
	sentAfterPeerEnd bool // this side has sent data since its input ended

	detached bool // one side has forgotten the stream, so no frame is sent for it
	released bool // this side has forgotten it
}

func (s *stream) take(f frame, data []byte) error {
	switch f.kind { //nolint:exhaustive // the trunk takes the rest
	case dataFrame:
		return s.takeData(data)
	case endFrame:
		s.endInput(io.EOF)
	case endingFrame:
		s.peerAnnouncedEnd = true
	case closeFrame:
		s.enterCloseWait()
	case resetFrame:
		s.fail(unix.ECONNRESET, 0)
	case refuseFrame:
		s.fail(refusalOf(f.value), int(s.events.Conn().Sent()))
	case creditFrame:
		return s.takeCredit(f.value)
	case windowFrame:
		s.setPeerWindow(f.value)
	}
	return nil
}

// takeData lends the bytes to the stream's handler, and copies only what that has no room for.
func (s *stream) takeData(data []byte) error {
	t, pool := s.trunk, s.trunk.host.loop.Buffers()
	s.held += int32(len(data))
	if s.inputErr != nil || int(s.held) > max(int(s.largestWindow), baseWindow) {
		return errOverrun
	}
	if s.backlog.Empty() {
		t.lent, t.borrower = data, s
		s.events.Readable()
		data, t.lent, t.borrower = t.lent, nil, nil
	}
	switch {
	case s.released, t.ended, len(data) == 0:
	case s.holdsTooMuch():
		s.events.Conn().Break()
	default:
		s.backlog.Append(pool, data)
	}
	return nil
}

func (s *stream) endInput(err error) {
	if s.inputErr == nil {
		s.inputErr = err
		s.events.Conn().Wake()
	}
}

// enterCloseWait follows the peer's close. As with TCP, that is an end of input, and only a write finds out more.
func (s *stream) enterCloseWait() {
	if s.detached {
		return
	}
	t := s.trunk
	s.detach()
	s.since = t.now()
	t.closeWait.PushBack(&s.node, s)
	t.reviewBy(s.since + closeWaitLimit)
	s.endInput(io.EOF)
	s.events.Writable()
}

func (t *Trunk) expireCloseWait() {
	for s := t.closeWait.Front(); s != nil; s = t.closeWait.Front() {
		if deadline := s.since + closeWaitLimit; deadline > t.now() {
			t.reviewBy(deadline)
			return
		}
		s.fail(unix.EPIPE, 0)
	}
}

// fail ends both directions. As with TCP, an input that had ended stays whole, and a write then gets EPIPE.
func (s *stream) fail(err error, unsent int) {
	s.detach()
	if errors.Is(s.inputErr, io.EOF) {
		err = unix.EPIPE
	}
	s.endInput(err)
	s.events.WriteFailed(err, unsent)
}

func (s *stream) detach() {
	s.detached, s.unsent = true, 0
	s.node.Remove()
	s.setWindow(0)
}

// Receive implements [netpoll.Transport].
func (s *stream) Receive(into []byte) (data []byte, err error) {
	t, behind := s.trunk, !s.backlog.Empty()
	switch {
	case behind:
		data = into[:s.backlog.Read(t.host.loop.Buffers(), into[:min(len(into), backlogRead)])]
	case t.borrower == s:
		// Copying the rest would save no memory, so a read takes it all unless it has been cut short.
		n := len(t.lent)
		if t.host.loop.Buffers().Tight() {
			n = min(n, len(into))
		}
		data, t.lent = t.lent[:n:n], t.lent[n:]
		if len(t.lent) > 0 { // of which the handler's next read must not be left unaware
			s.events.Conn().Wake()
		}
	default:
		return nil, s.inputErr
	}
	s.noteRead(len(data), behind)
	return data, nil
}

// Readable implements [netpoll.Transport].
func (s *stream) Readable() bool { return !s.backlog.Empty() || s.inputErr != nil }

// AnnounceEnd implements [netpoll.Transport].
func (s *stream) AnnounceEnd() {
	if !s.endAnnounced {
		s.endAnnounced = true
		s.tell(endingFrame, 0)
	}
}

// CloseWrite implements [netpoll.Transport].
func (s *stream) CloseWrite() {
	s.endSent = true
	s.tell(endFrame, 0)
}

// Close implements [netpoll.Transport]. Once both ends have passed there is nothing more to say.
func (s *stream) Close() {
	switch {
	case s.detached, s.endSent && s.inputErr != nil:
	case s.inputErr != nil && !s.sentAfterPeerEnd && s.trunk.mayHoldClose():
		s.trunk.holdClose(s.id)
	default:
		s.tell(closeFrame, 0)
	}
	s.release()
}

// Reset implements [netpoll.Transport].
func (s *stream) Reset() {
	s.tell(resetFrame, 0)
	s.release()
}

func (s *stream) tell(kind frameType, value int) {
	if !s.detached {
		s.trunk.writeControl(kind, s.id, value)
	}
}

func (s *stream) release() {
	if !s.released {
		s.released = true
		s.detach()
		s.backlog.Release(s.trunk.host.loop.Buffers())
		s.trunk.forget(s)
	}
}

// PeerClosed implements [netpoll.Transport].
func (s *stream) PeerClosed() bool { return s.inputErr != nil || s.peerAnnouncedEnd }

// Unacknowledged implements [netpoll.Transport]. Any input on the trunk shows the peer's kernel to be alive.
func (s *stream) Unacknowledged() int {
	switch {
	case s.detached:
		return int(s.refused)
	case s.reads != s.trunk.reads:
		return 0
	}
	return s.trunk.conn.Unacknowledged()
}

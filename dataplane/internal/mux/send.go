package mux

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/dataplane/internal/list"
)

// What has been written to a trunk leaves in that order, so little is written ahead of the wire. While the trunk
// is congested the rest stays with the streams, which take turns. A small message goes before them all.
const (
	// kernelQueue is how much the kernel may hold that it has yet to transmit.
	kernelQueue = 32 << 10
	// A stream writes up to freePiece at once, or fairPiece within fairInterval of any congestion.
	freePiece    = 124 << 10 // whose records fit the largest block that buffers are reused in
	fairPiece    = 16<<10 - headerSize
	fairInterval = 100 * time.Millisecond
	// smallMessage is the most that may overtake, and maxOvertaking the sum of those between two turns.
	smallMessage  = 4 << 10
	maxOvertaking = 32 << 10
	// maxQueuedOutput is how much may be queued before the peer counts as not reading. Data never takes it there, but
	// other frames have no window. It allows several for each stream that a sidecar can have.
	maxQueuedOutput = 4 << 20
)

// scheduler decides which of a trunk's streams writes next.
type scheduler struct {
	waiting   list.List[stream] // for the trunk, and not for credit
	turn      *stream
	overtaken int
	fairUntil time.Duration
	header    [headerSize]byte // scratch space
}

// outflow is a stream's flow control as a sender.
type outflow struct {
	uncredited int32
	peerWindow int32 // its own, or zero
	refused    int32 // the size of a write that came after the peer's close
	// unsent is how many of its last bytes were written to the trunk at or after mark.
	unsent int32
	mark   uint64
}

func (t *Trunk) queuedOutput() int { return int(t.conn.Written() - t.conn.Sent()) }

// Send implements [netpoll.Transport].
func (s *stream) Send(first, second []byte) (int, error) {
	t, size := s.trunk, len(first)+len(second)
	if s.detached {
		s.refused = int32(size)
		return 0, unix.EPIPE
	}
	allowed := min(size, s.sendWindow())
	if allowed <= 0 || t.failing() {
		return 0, nil
	}
	n := t.allot(s, allowed)
	if n < allowed && !s.node.Listed() {
		t.waiting.PushBack(&s.node, s)
		if !t.conn.Congested() {
			t.conn.Wake()
		}
	}
	if n > 0 {
		s.noteSent(n)
		first = first[:min(n, len(first))]
		t.write(frame{dataFrame, n, s.id}, first, second[:n-len(first)])
	}
	return n, nil
}

// Room implements [netpoll.Transport].
func (s *stream) Room() int {
	if t := s.trunk; t.conn.Congested() || t.waiting.Len() > 0 || t.now() < t.fairUntil {
		return 0
	}
	return min(s.sendWindow(), freePiece)
}

// allot is how many of size bytes a stream may write now.
func (t *Trunk) allot(s *stream, size int) int {
	congested := t.conn.Congested()
	if congested {
		t.fairUntil = t.now() + fairInterval
	}
	switch free := t.turn == s || !congested && t.waiting.Len() == 0; {
	case free && t.now() < t.fairUntil:
		return min(size, fairPiece)
	case free:
		return min(size, freePiece)
	case size <= smallMessage && t.overtaken < maxOvertaking:
		t.overtaken += headerSize + size
		return size
	}
	return 0
}

// serveWaiting gives at most one turn to each stream, so that the loop gets to its other work.
func (t *Trunk) serveWaiting() {
	for n := t.waiting.Len(); !t.conn.Congested(); n-- {
		t.overtaken = 0
		if t.waiting.Len() == 0 {
			return
		} else if n == 0 {
			t.conn.Wake()
			return
		}
		t.turn = t.waiting.Front()
		t.turn.node.Remove()
		t.turn.events.Writable()
		t.turn = nil
	}
	t.fairUntil = t.now() + fairInterval
}

func (s *stream) noteSent(n int) {
	conn := s.trunk.conn
	if s.provablyUnsent() == 0 {
		s.mark, s.unsent = conn.Written(), 0
	}
	s.unsent += int32(n)
	s.uncredited += int32(n)
	s.reads, s.sentAfterPeerEnd = s.trunk.reads, s.inputErr != nil
}

// provablyUnsent counts the stream's last bytes of which the kernel has taken none.
func (s *stream) provablyUnsent() int {
	if s.trunk.conn.Sent() > s.mark {
		return 0
	}
	return int(s.unsent)
}

func (t *Trunk) writeControl(kind frameType, stream uint32, value int) {
	t.write(frame{kind, value, stream}, nil, nil)
}

// write is a step of the trunk's own, so that a later panic in a stream's handler does not end the trunk too.
func (t *Trunk) write(f frame, first, second []byte) {
	t.sendHeldClose()
	if !t.unanswered {
		t.unanswered, t.unansweredSince = true, t.now()
	}
	t.host.loop.Step(t.conn, func() {
		f.encode(&t.header)
		t.conn.Write(t.header[:])
		t.conn.Write(first)
		t.conn.Write(second)
	})
}

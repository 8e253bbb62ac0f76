package mux

import (
	"math/bits"
	"slices"
	"time"
)

// A stream's window is how many bytes its sender may have sent beyond those that it has been given credit for.
// Most streams are idle or quiet, so they all have their trunk's base window, for which no memory is set aside.
// The receiver lowers that as its buffers fill. A stream that flows gets a larger window of its own, which is
// counted, and loses it when it stops.
//
// A sender obeys a smaller window from when it hears of it, so what was on its way still has to be kept.
const (
	// baseWindow is the base at the start, and its most.
	baseWindow = 64 << 10
	// tightWindow is its least until three quarters of the buffers are in use, and leastWindow after that.
	tightWindow = 4 << 10
	leastWindow = 1 << 10
	// A stream's own window is at most what passes in a round trip at 1 GB/s, within these two.
	nearWindow = 256 << 10
	maxWindow  = 4 << 20
	// windowShares is how many windows the memory that is left for them must hold.
	windowShares = 64

	// A window grows by windowGrowth if half of it has passed within growthInterval, or in as many round trips.
	windowGrowth   = 4
	growthInterval = 10 * time.Millisecond
	// windowIdle is how long a stream keeps its window without using half of it. It also
	// keeps the base from following every burst upwards.
	windowIdle = time.Second
)

// windows is a trunk's flow control.
type windows struct {
	base, peerBase int
	baseAt         time.Duration // when base last changed
	grown          []*stream     // those that have had a window of their own since the last review
	bulkUntil      time.Duration
}

// inflow is a stream's flow control as a receiver.
type inflow struct {
	held          int32 // received, and not yet given credit for
	read          int32 // the part of that which has left the backlog
	window        int32 // its own, or zero
	largestWindow int32
	listed        bool // in [windows.grown]
}

// CarriesBulk reports that a stream has been flowing fast, in either direction.
func (t *Trunk) CarriesBulk() bool { return t.now() < t.bulkUntil }

// affordable is the largest window that memory allows. All of them together stay within half of the buffers.
func (h *Host) affordable() int {
	pool := h.loop.Buffers()
	return (pool.Limit()/2 - pool.InUse() - h.granted) / windowShares
}

// memoryIsAmple reports that there is no need to ration windows.
func (h *Host) memoryIsAmple() bool {
	pool := h.loop.Buffers()
	return pool.InUse()+h.granted < pool.Limit()/8
}

func (t *Trunk) reviewBase() {
	pool := t.host.loop.Buffers()
	size := 1 << (bits.Len(uint(min(max(t.host.affordable(), tightWindow), baseWindow))) - 1)
	if pool.InUse() > pool.Limit()/4*3 {
		size = leastWindow
	}
	if size == t.base || size > t.base && t.now()-t.baseAt < windowIdle {
		return
	}
	t.base, t.baseAt = size, t.now()
	t.writeControl(windowFrame, 0, size)
	for _, s := range t.streams { // whose senders may now be waiting for credit that had not been due
		if s.creditDue() {
			s.giveCredit()
		}
	}
}

func (t *Trunk) setPeerBase(size int) {
	raised := size > t.peerBase
	t.peerBase = size
	if raised {
		for _, s := range t.streams {
			s.events.Writable()
		}
	}
}

func (s *stream) receiveWindow() int { return max(int(s.window), s.trunk.base) }

func (s *stream) creditDue() bool { return int(s.read) >= s.receiveWindow()/2 }

// noteRead gives a reader that is behind its credit in small steps, so that the sender sees it make progress.
func (s *stream) noteRead(n int, behind bool) {
	s.read += int32(n)
	if s.inputErr != nil || !s.creditDue() && (!behind || s.read < backlogRead) {
		return
	}
	t, size := s.trunk, int(s.window)
	if !behind && t.now()-s.since <= max(growthInterval, windowGrowth*t.roundTrip) {
		size = min(windowGrowth*s.receiveWindow(), max(nearWindow, int(min(t.roundTrip, maxWindow))), t.host.loop.Buffers().Limit()/16)
	}
	if !t.host.memoryIsAmple() {
		size = min(size, t.host.affordable())
	}
	if size <= t.base {
		size = 0
	} else {
		t.bulkUntil = t.now() + windowIdle
	}
	s.setWindow(size)
	s.giveCredit()
}

func (s *stream) giveCredit() {
	if s.inputErr == nil {
		s.tell(creditFrame, int(s.read))
		s.held, s.read, s.since = s.held-s.read, 0, s.trunk.now()
	}
}

func (s *stream) setWindow(size int) {
	t := s.trunk
	if size == int(s.window) {
		return
	}
	t.host.granted += size - int(s.window)
	s.window, s.largestWindow = int32(size), max(s.largestWindow, int32(size))
	if !s.listed {
		s.listed, t.grown = true, append(t.grown, s)
		t.reviewBy(t.now() + windowIdle)
	}
	s.tell(windowFrame, size)
}

func (t *Trunk) reclaimWindows() {
	t.grown = slices.DeleteFunc(t.grown, func(s *stream) bool {
		if s.window > 0 && t.now()-s.since >= windowIdle {
			s.setWindow(0)
			s.giveCredit()
		}
		s.listed = s.window > 0
		return !s.listed
	})
	if len(t.grown) > 0 && !t.ended {
		t.reviewBy(t.now() + windowIdle)
	}
}

// holdsTooMuch reports a stream that must go to save the process: the buffers are at twice their limit, and it holds
// more than it would now be allowed. That takes a peer which ignores the base, or very many that all begin at once.
func (s *stream) holdsTooMuch() bool {
	pool := s.trunk.host.loop.Buffers()
	return pool.InUse()/2 > pool.Limit() && int(s.held) > s.receiveWindow()
}

func (s *stream) takeCredit(n int) error {
	if n > int(s.uncredited) {
		return errExcessCredit
	}
	s.uncredited -= int32(n)
	if t := s.trunk; s.peerWindow > 0 {
		t.bulkUntil = t.now() + windowIdle
	}
	s.events.Writable()
	return nil
}

func (s *stream) setPeerWindow(size int) {
	s.peerWindow = int32(size)
	s.events.Writable()
}

// sendWindow is how many more bytes the peer has room for. It can be negative.
func (s *stream) sendWindow() int {
	return max(int(s.peerWindow), s.trunk.peerBase) - int(s.uncredited)
}

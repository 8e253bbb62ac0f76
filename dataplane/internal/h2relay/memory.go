package h2relay

import (
	"math/bits"

	"github.com/weirmesh/weir/dataplane/internal/http2"
	"github.com/weirmesh/weir/netpoll/buffer"
)

const (
	// minWindow is the smallest block of memory. It is reserved for each direction of
	// a call from its start, so that no stream ever waits for another's memory.
	minWindow = 1 << minWindowShift
	// maxWindow is what a stream's window grows to while its data flows freely.
	// It allows 250 MB/s over a round trip of a millisecond.
	maxWindow = 1 << maxWindowShift

	minWindowShift, maxWindowShift = 8, 18

	// The windows of one size and above may take 1/windowShare of the memory that is
	// left, counting spareWindows more of them for streams that have yet to come.
	windowShare, spareWindows = 4, 8

	// smallTrailers are always held, as a part of what a call costs.
	smallTrailers = 1 << 10
)

// windowCounts is how many of a loop's streams have a window of each size, by
// its power of two.
type windowCounts [maxWindowShift + 1]int

func (w *windowCounts) add(size, streams int) {
	if size > 0 {
		w[bits.Len(uint(size-1))] += streams
	}
}

// affordableWindow is the largest power of two, up to wanted, that so many more
// streams may have as their window.
//
// Only windows that are as large count against a size. So streams that are idle or
// stalled leave some memory however many they are, and thousands of small windows
// do not keep a busy stream from a large one.
func (s *Server) affordableWindow(wanted, streams int) int {
	pool := s.buffers()
	// Streams that have begun may use some of what is kept from new work.
	room := max(pool.UntilScarce(), (pool.Limit()-pool.Committed())/4) / windowShare
	streams += spareWindows
	for shift := maxWindowShift; shift > minWindowShift; shift-- {
		streams += s.windows[shift]
		if size := 1 << shift; size <= wanted && size <= room/streams {
			return size
		}
	}
	return minWindow
}

// affordableInitialWindow is the protocol's default while memory allows.
func (s *Server) affordableInitialWindow(streams int) int {
	return min(s.affordableWindow(http2.DefaultWindow+1, streams), http2.DefaultWindow)
}

// floodedWithFields reports that no more can be held of unfinished header blocks
// and waiting trailers, which no window limits.
func (s *Server) floodedWithFields() bool {
	pool := s.buffers()
	return pool.Exhausted() && s.fieldBytes > max(pool.Limit()/8, 2*s.worker.Limits.MaxHeadBytes)
}

// updateWindows gives both peers what window is due, and reserves the memory for it.
func (c *call) updateWindows() {
	if !c.r.Replay().Whole() {
		c.trailers.release(c.server)
	}
	switch {
	case c.endpoint.isOpen():
		c.caller.topUp(&c.endpoint.queued)
		c.endpoint.topUp(&c.caller.queued)
	case !c.done:
		c.caller.topUp(c.r.Replay().Buffer())
	}
	c.promise(c.requestRoom() + c.replyRoom())
}

func (c *call) promise(bytes int) {
	c.server.buffers().Promise(bytes - c.promised)
	c.promised = bytes
}

// requestRoom is the memory that the rest of the caller's window could still take.
func (c *call) requestRoom() int {
	switch {
	case c.done || c.uploaded:
		return 0
	case c.isDeferred():
		return growth(c.r.Replay().Buffer(), max(c.caller.window, 0))
	case !c.endpoint.isOpen():
		return growth(c.r.Replay().Buffer(), c.caller.promised())
	}
	queue := &c.endpoint.queued
	room := growth(queue, c.caller.promised())
	if c.r.Replay().Whole() { // after a failed attempt, all of it would go to the copy instead
		room = max(room, growth(c.r.Replay().Buffer(), c.caller.promised())-queue.Cap())
	}
	return room
}

// replyRoom is the same for the endpoint's window.
func (c *call) replyRoom() int {
	if c.done || c.reply == replyEnded || !c.wanted() {
		return 0
	}
	return growth(&c.caller.queued, c.endpoint.promised())
}

// growth is how much more memory a buffer needs to take more bytes.
func growth(b *buffer.Buffer, more int) int { return max(buffer.BlockSize(b.Len()+more)-b.Cap(), 0) }

package netpoll

import (
	"math"
	"math/bits"
	"time"
)

const (
	smallestShift = 8  // 256 B
	largestShift  = 17 // 128 KiB; larger blocks are left to the garbage collector
	// trimInterval is how long a free block may go unused before it is dropped.
	trimInterval = 5 * time.Second
)

// BufferPool lends a loop's memory in blocks whose sizes are powers of two.
type BufferPool struct {
	loop     *Loop
	classes  [largestShift - smallestShift + 1]sizeClass
	inUse    int
	promised int
	free     int
	limit    int
	scribble bool
	trimmer  *Timer
}

type sizeClass struct {
	free   [][]byte
	unused int // the fewest there were in free since the last trim
}

func (p *BufferPool) init(l *Loop, limit int, scribble bool) {
	*p = BufferPool{loop: l, limit: limit, scribble: scribble, trimmer: l.NewTimer(p.trim)}
}

// InUse is the size of the blocks that are on loan.
func (p *BufferPool) InUse() int { return p.inUse }

// Free is the size of the blocks that are kept for reuse. A block that goes
// unused for five to ten seconds is left to the garbage collector.
func (p *BufferPool) Free() int { return p.free }

// Limit is the loop's share of [Config.BufferLimit].
func (p *BufferPool) Limit() int { return p.limit }

// Reserve counts memory that is held elsewhere as on loan, so that it shares the
// limit. A negative size ends that.
func (p *BufferPool) Reserve(size int) { p.inUse += size }

// Promise sets memory aside for bytes that a peer has been invited to send. A
// negative size ends that.
func (p *BufferPool) Promise(size int) { p.promised += size }

// Committed is all that is on loan or promised.
func (p *BufferPool) Committed() int { return p.inUse + p.promised }

// Scarce reports that three quarters of the limit are committed, and new work
// should be refused.
func (p *BufferPool) Scarce() bool { return p.UntilScarce() < 0 }

// UntilScarce is how much more can be committed before memory is scarce.
func (p *BufferPool) UntilScarce() int { return p.limit/4*3 - p.Committed() }

// Tight reports that half of the limit is on loan, or that memory is scarce.
// Connections then read and write in small pieces.
func (p *BufferPool) Tight() bool { return p.inUse > p.limit/2 || p.Scarce() }

// Exhausted reports that more than the limit is committed. Connections then keep
// only the input that they need to move at all: see [Conn.SetReadLimit].
func (p *BufferPool) Exhausted() bool { return p.Committed() > p.limit }

// BlockSize is the memory that a [Buffer] needs for so many bytes.
func BlockSize(bytes int) int { return 1 << sizeShift(max(bytes, 1)) }

func sizeShift(size int) int { return max(bits.Len(uint(size-1)), smallestShift) }

// get returns an empty block with room for size bytes.
func (p *BufferPool) get(size int) []byte {
	shift := sizeShift(size)
	p.inUse += 1 << shift
	if shift <= largestShift {
		class := &p.classes[shift-smallestShift]
		if last := len(class.free) - 1; last >= 0 {
			block := class.free[last]
			class.free[last], class.free = nil, class.free[:last]
			class.unused = min(class.unused, last)
			p.free -= cap(block)
			return block
		}
	}
	return make([]byte, 0, 1<<shift)
}

func (p *BufferPool) put(block []byte) {
	p.inUse -= cap(block)
	p.endLoan(block)
	shift := sizeShift(cap(block))
	// Free blocks of one size are no use for another, so they have a cap of their own.
	if shift > largestShift || p.free+cap(block) > p.limit/4 {
		return
	}
	class := &p.classes[shift-smallestShift]
	class.free = append(class.free, block[:0])
	p.free += cap(block)
	if !p.trimmer.Active() {
		p.trimmer.Set(p.loop.now + trimInterval)
	}
}

func (p *BufferPool) endLoan(block []byte) {
	if p.scribble {
		for i := range block {
			block[i] = 0xDB
		}
	}
}

func (p *BufferPool) trim() {
	for i := range p.classes {
		class := &p.classes[i]
		keep := len(class.free) - class.unused
		p.free -= class.unused << (i + smallestShift)
		clear(class.free[keep:])
		class.free, class.unused = class.free[:keep], keep
	}
	if p.free > 0 {
		p.trimmer.Set(p.loop.now + trimInterval)
	}
}

// Buffer is a queue of bytes in pooled memory. The zero value is empty, and an
// empty buffer holds no memory. All calls on one buffer take the same pool.
type Buffer struct {
	block []byte
	start int
}

// Len is the number of bytes held.
func (b *Buffer) Len() int { return len(b.block) - b.start }

// Bytes lends the contents until the buffer is next changed.
func (b *Buffer) Bytes() []byte { return b.block[b.start:] }

// Cap is the memory that the buffer has on loan.
func (b *Buffer) Cap() int { return cap(b.block) }

// Append copies data to the end.
func (b *Buffer) Append(p *BufferPool, data []byte) { b.AppendWithin(p, data, math.MaxInt) }

// AppendWithin is [Buffer.Append] for an owner who knows that no more than further
// bytes can follow data for now. The buffer grows no larger than all that needs.
func (b *Buffer) AppendWithin(p *BufferPool, data []byte, further int) {
	if len(data) > cap(b.block)-len(b.block) {
		b.makeRoom(p, len(data), further)
	}
	b.block = append(b.block, data...)
}

// makeRoom slides the contents to the front only if that frees as much as it
// copies, or as much as will be needed, which keeps the cost of appending linear.
func (b *Buffer) makeRoom(p *BufferPool, n, further int) {
	held := b.Bytes()
	if spare := cap(b.block) - len(held) - n; spare >= further || spare >= 0 && b.start >= len(held) {
		b.block, b.start = b.block[:copy(b.block, held)], 0
		return
	}
	b.moveTo(p, len(held)+n+min(max(len(held)/2-n, 0), further))
}

// Shrink moves the contents to a smaller block, if one would hold size bytes.
func (b *Buffer) Shrink(p *BufferPool, size int) {
	if size = max(size, b.Len()); BlockSize(size) < cap(b.block) {
		b.moveTo(p, size)
	}
}

func (b *Buffer) moveTo(p *BufferPool, size int) {
	block := append(p.get(size), b.Bytes()...)
	b.Release(p)
	b.block = block
}

// Discard drops the first n bytes.
func (b *Buffer) Discard(p *BufferPool, n int) {
	b.start += n
	if b.start == len(b.block) {
		b.Release(p)
	}
}

// Release empties the buffer.
func (b *Buffer) Release(p *BufferPool) {
	if b.block != nil {
		p.put(b.block)
		*b = Buffer{}
	}
}

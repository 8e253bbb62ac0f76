package buffer

import "math"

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
func (b *Buffer) Append(p *Pool, data []byte) { b.AppendWithin(p, data, math.MaxInt) }

// AppendWithin is [Buffer.Append] for an owner who knows that no more than further
// bytes can follow data for now. The buffer grows no larger than all that needs.
func (b *Buffer) AppendWithin(p *Pool, data []byte, further int) {
	if len(data) > cap(b.block)-len(b.block) {
		b.makeRoom(p, len(data), further)
	}
	b.block = append(b.block, data...)
}

// Grow makes room for n bytes that are about to be appended.
func (b *Buffer) Grow(p *Pool, n int) {
	if n > cap(b.block)-len(b.block) {
		b.makeRoom(p, n, math.MaxInt)
	}
}

// makeRoom slides the contents to the front only if that frees as much as it
// copies, or as much as will be needed, which keeps the cost of appending linear.
func (b *Buffer) makeRoom(p *Pool, n, further int) {
	held := b.Bytes()
	if spare := cap(b.block) - len(held) - n; spare >= further || spare >= 0 && b.start >= len(held) {
		b.block, b.start = b.block[:copy(b.block, held)], 0
		return
	}
	b.moveTo(p, len(held)+n+min(max(len(held)/2-n, 0), further))
}

// Shrink moves the contents to a smaller block, if one would hold size bytes.
func (b *Buffer) Shrink(p *Pool, size int) {
	size = max(size, b.Len())
	if BlockSize(size) < cap(b.block) {
		b.moveTo(p, size)
	}
}

func (b *Buffer) moveTo(p *Pool, size int) {
	block := append(p.get(size), b.Bytes()...)
	b.Release(p)
	b.block = block
}

// Discard drops the first n bytes.
func (b *Buffer) Discard(p *Pool, n int) {
	b.start += n
	if b.start == len(b.block) {
		b.Release(p)
	}
}

// Release empties the buffer.
func (b *Buffer) Release(p *Pool) {
	if b.block != nil {
		p.put(b.block)
		*b = Buffer{}
	}
}

// Borrow returns a buffer over memory that is no pool's. It may only be read and
// given to [Buffer.Skip].
func Borrow(data []byte) Buffer { return Buffer{block: data} }

// Skip is [Buffer.Discard] for a borrowed buffer.
func (b *Buffer) Skip(n int) { b.start += n }

// Keep ends a loan, and copies what is left of it into the pool's memory.
func (b *Buffer) Keep(p *Pool) {
	loan := *b
	*b = Buffer{}
	b.Append(p, loan.Bytes())
	p.endLoan(loan.block)
}

package netpoll

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestBufferIsAQueueOfBytes(t *testing.T) {
	pool := newRig(t, Config{}).loop.Buffers()
	rng, source := rand.New(rand.NewPCG(3, 4)), noise(1<<19)
	var b Buffer
	var want bytes.Buffer
	for step := range 2000 {
		if n := rng.IntN(1 << rng.IntN(19)); rng.IntN(2) == 0 {
			piece := source[step : step+n]
			b.Append(pool, piece)
			want.Write(piece)
		} else {
			b.Discard(pool, len(want.Next(2*n)))
		}
		if !bytes.Equal(b.Bytes(), want.Bytes()) || b.Len() != want.Len() {
			t.Fatalf("step %d: the contents differ", step)
		}
		if pool.InUse() < b.Len() || b.Len() == 0 && pool.InUse() != 0 {
			t.Fatalf("step %d: %d bytes on loan for %d held", step, pool.InUse(), b.Len())
		}
	}
	b.Release(pool)
}

func TestAppendingCopiesALinearAmount(t *testing.T) {
	pool := newRig(t, Config{}).loop.Buffers()
	for name, discard := range map[string]int{"growing": 0, "sliding while nearly full": 1} {
		const appends = 1 << 17
		var b Buffer
		b.Append(pool, make([]byte, 1<<12-1))
		copied := 0
		for range appends {
			before := b.Bytes()
			if b.Append(pool, []byte{0}); &b.Bytes()[0] != &before[0] {
				copied += len(before)
			}
			b.Discard(pool, discard)
		}
		if copied > 3*appends {
			t.Errorf("%s: %d appends of a byte copied %d", name, appends, copied)
		}
		b.Release(pool)
	}
}

func borrow(pool *BufferPool, count, size int) (giveBack func()) {
	buffers := make([]Buffer, count)
	for i := range buffers {
		buffers[i].Append(pool, make([]byte, size))
	}
	return func() {
		for i := range buffers {
			buffers[i].Release(pool)
		}
	}
}

func TestFreeBlocksShrinkToWhatIsUsedAfterABurst(t *testing.T) {
	r := newRig(t, Config{})
	pool := r.loop.Buffers()
	borrow(pool, 100, 1000)()
	equal(t, "free after the burst", pool.Free(), 100<<10)
	r.advance(trimInterval)
	equal(t, "free after one interval", pool.Free(), 100<<10)
	borrow(pool, 3, 1000)()
	r.advance(trimInterval)
	equal(t, "free after light use", pool.Free(), 3<<10)
	r.advance(trimInterval)
	equal(t, "free after no use", pool.Free(), 0)
	equal(t, "timers that would wake an idle loop", len(r.loop.timers), 0)
}

func TestPoolKeepsNoHugeBlockAndAQuarterOfItsLimitAtMost(t *testing.T) {
	pool := newRig(t, Config{BufferLimit: 4 << 20}).loop.Buffers()
	borrow(pool, 1, 128<<10+1)()
	equal(t, "free after a huge block", pool.Free(), 0)
	borrow(pool, 20, 128<<10)()
	equal(t, "free after many", pool.Free(), 1<<20)
}

func TestMemoryIsScarcePastThreeQuartersOfALoopsShare(t *testing.T) {
	pool := newRig(t, Config{Loops: 2, BufferLimit: 8 << 10}).loop.Buffers()
	defer borrow(pool, 3, 1<<10)()
	equal(t, "scarce at three quarters", pool.Scarce(), false)
	defer borrow(pool, 1, 1)()
	equal(t, "scarce past them", pool.Scarce(), true)
}

func TestScribbleExposesReadsAfterALoan(t *testing.T) {
	r := newRig(t, Config{})
	c, peer := r.pair()
	var input []byte
	c.SetHandler(HandlerFunc(func() { input = c.Input() }))
	say(peer, "ab")
	r.until("input", func() bool { return len(input) == 2 })
	equal(t, "input after the handler returned", string(input), "\xdb\xdb")
	kept := c.Input()
	c.Consume(2)
	equal(t, "input after Consume", string(kept), "\xdb\xdb")
}

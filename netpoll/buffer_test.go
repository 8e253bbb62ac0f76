package netpoll

import (
	"testing"

	"github.com/weirmesh/weir/netpoll/buffer"
)

func borrow(pool *buffer.Pool, count, size int) (giveBack func()) {
	buffers := make([]buffer.Buffer, count)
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
	r.settle()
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

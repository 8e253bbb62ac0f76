package buffer

import (
	"bytes"
	"math"
	"math/rand/v2"
	"testing"
)

func TestBufferIsAQueueOfBytes(t *testing.T) {
	pool := new(NewPool(math.MaxInt, true))
	rng, source := rand.New(rand.NewPCG(3, 4)), make([]byte, 1<<19)
	_, _ = rand.NewChaCha8([32]byte{}).Read(source)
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
	pool := new(NewPool(math.MaxInt, true))
	for name, discard := range map[string]int{"growing": 0, "sliding while nearly full": 1} {
		const appends = 1 << 17
		var b Buffer
		b.Append(pool, make([]byte, 1<<12-1))
		copied := 0
		for range appends {
			before := b.Bytes()
			b.Append(pool, []byte{0})
			if &b.Bytes()[0] != &before[0] {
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

func TestBufferGrowsNoLargerThanWhatCanCome(t *testing.T) {
	const window = 64 << 10
	pool := new(NewPool(math.MaxInt, true))
	var b Buffer
	for range 1000 {
		for b.Len()+1000 <= window {
			b.AppendWithin(pool, make([]byte, 1000), window-b.Len()-1000)
		}
		equal(t, "bytes on loan", pool.InUse(), window)
		b.Discard(pool, 3000)
	}
	b.Discard(pool, b.Len()-1000)
	b.Shrink(pool, 2000)
	equal(t, "bytes on loan after shrinking", pool.InUse(), 2<<10)
	equal(t, "bytes held", b.Len(), 1000)
	b.Release(pool)
}

func equal(t *testing.T, what string, got, want int) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %d, want %d", what, got, want)
	}
}

package buffer

import (
	"bytes"
	"math"
	"math/rand/v2"
	"testing"
)

func TestQueueKeepsOrderAndWastesUnderTwoBlocks(t *testing.T) {
	pool := new(NewPool(math.MaxInt, true))
	rng, source, into := rand.New(rand.NewPCG(5, 6)), make([]byte, 1<<18), make([]byte, 1<<18)
	_, _ = rand.NewChaCha8([32]byte{}).Read(source)
	var q Queue
	var want bytes.Buffer
	for step := range 2000 {
		if n := rng.IntN(1 << rng.IntN(18)); rng.IntN(2) == 0 {
			q.Append(pool, source[step:step+n])
			want.Write(source[step : step+n])
		} else if got := into[:q.Read(pool, into[:n])]; !bytes.Equal(got, want.Next(n)) {
			t.Fatalf("step %d: a read of %d bytes gave the wrong %d", step, n, len(got))
		}
		if waste := pool.InUse() - want.Len(); waste < 0 || waste >= 2*chunkSize || q.Empty() != (want.Len() == 0) || q.Empty() && waste > 0 {
			t.Fatalf("step %d: %d bytes on loan for %d held; empty: %v", step, pool.InUse(), want.Len(), q.Empty())
		}
	}
	q.Append(pool, source)
	q.Release(pool)
	equal(t, "bytes on loan after a release", pool.InUse(), 0)
	q.Append(pool, source[:1])
	equal(t, "bytes on loan for one", pool.InUse(), BlockSize(1))
}

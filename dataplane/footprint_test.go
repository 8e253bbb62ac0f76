package dataplane

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"testing"
)

func forcedCollections() uint64 {
	samples := []metrics.Sample{{Name: "/gc/cycles/forced:gc-cycles"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64()
}

func TestSweeperCollectsOnlyASmallHeapThatHasGrown(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	var s sweeper
	sweeps := func() bool {
		before := forcedCollections()
		s.sweepIfGrown()
		return forcedCollections() > before
	}
	sweeps()
	if sweeps() {
		t.Error("it collected a heap that had not grown")
	}

	const garbage = 16 * tolerableGrowth
	runtime.KeepAlive(make([]byte, garbage))
	before, _ := runtimeMemory()
	swept := sweeps()
	if after, _ := runtimeMemory(); !swept || after > before-garbage/2 {
		t.Errorf("with %d bytes of garbage, memory went from %d to %d", garbage, before, after)
	}

	large := make([]byte, smallHeap)
	runtime.GC()
	if sweeps() {
		t.Error("it collected a large heap")
	}
	runtime.KeepAlive(large)
}

package dataplane

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"golang.org/x/sys/unix"
)

// This file keeps small what the proxy has resident, since every pod pays for it.
// The figures are from the benchmark's sidecar-footprint.

const (
	// connectionBytes is roughly what a connection costs in the heap.
	connectionBytes = 1 << 10
	memoryReview    = 5 * time.Second
)

// keepHeapSmall suits the runtime to a program that has 1 or 2 MB of live objects.
// Requests allocate nothing, so they pay for none of it.
func keepHeapSmall(profile bool) {
	collectEarly()
	// The heap profiler never forgets a stack, and scatters them over a table of 1.4 MB.
	if !profile {
		runtime.MemProfileRate = 0
	}
	// Where transparent huge pages are always on, as in Debian, the kernel fills in again what the
	// runtime has handed back, and charges for pages that are partly free: 10 MB after a burst.
	_ = unix.Prctl(unix.PR_SET_THP_DISABLE, 1, 0, 0, 0) // a sandbox may refuse
}

func collectEarly() {
	// Garbage fills the least heap that the collector allows: 4 MB at its default
	// of 100, and 2 MB at 50. Less gains nothing: the runtime leaves 1 MB above what is live.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
}

// returnMemory hands memory back to the kernel after a burst. Requests allocate
// nothing, so the garbage collector would not run by itself for two minutes.
func (p *process) returnMemory(ctx context.Context) {
	const worthIt = 1 << 20
	tick := time.NewTicker(memoryReview)
	defer tick.Stop()
	for peak, allocatedThen := 0, uint64(0); ; {
		select {
		case <-tick.C:
		case <-ctx.Done():
			return
		}
		if p.reviewLimit != nil {
			p.reviewLimit(ctx)
		}
		// Waking the loops is dear in an idle proxy, and what they hold grows only by allocating.
		allocatedNow := allocated()
		if uint64(peak)+allocatedNow-allocatedThen <= worthIt {
			continue
		}
		allocatedThen = allocatedNow
		buffers, err := p.proxy.BufferMemory(ctx)
		if err != nil {
			return
		}
		used := buffers + p.group.Conns()*connectionBytes
		peak = max(peak, used)
		if used < peak/2 && peak-used > worthIt {
			debug.FreeOSMemory()
			peak = used
		}
	}
}

// allocated is the size of all objects that the heap has ever had.
func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

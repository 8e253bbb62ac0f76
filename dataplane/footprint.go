package dataplane

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// This file keeps small what a sidecar has resident, since every pod pays for it.
// The figures are from the benchmark's sidecar-footprint.

// smallHeap is the most that is collected after a scrape, which takes a few milliseconds.
const smallHeap = 8 << 20

// keepHeapSmall suits the runtime to a program that has 1 or 2 MB of live objects.
// Requests allocate nothing, so they pay for none of it.
func keepHeapSmall(profile bool) {
	// Garbage fills the least heap that the collector allows: 4 MB at its default
	// of 100, and 2 MB at 50. Less gains nothing.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
	// The heap profiler never forgets a stack, and scatters them over a table of 1.4 MB.
	if !profile {
		runtime.MemProfileRate = 0
	}
}

// collectAfterScrapes frees each scrape's garbage, which is nearly all that a
// steady sidecar makes. The collector would let 1 MB pile up, and keep the pages.
func collectAfterScrapes(ctx context.Context, scraped <-chan struct{}) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for {
		select {
		case <-scraped:
		case <-ctx.Done():
			return
		}
		if metrics.Read(live); live[0].Value.Uint64() < smallHeap {
			debug.FreeOSMemory()
		}
	}
}

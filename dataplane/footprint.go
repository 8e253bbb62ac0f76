package dataplane

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// This file keeps small what the proxy has resident, since every pod pays for it.
// The figures are from the benchmark's sidecar-footprint.

const (
	// smallHeap is the most that is collected early, which takes a few milliseconds.
	smallHeap = 8 << 20
	// tolerableGrowth is about the garbage of one scrape.
	tolerableGrowth = 256 << 10
	// connectionBytes is roughly what a connection costs in the heap.
	connectionBytes = 1 << 10
	memoryReview    = 5 * time.Second
)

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

// sweeper frees the garbage of scrapes and probes, which is nearly all that a
// steady sidecar makes. The collector would let 1 MB pile up, and keep the pages.
type sweeper struct {
	least uint64 // the runtime's memory, at its lowest since the last sweep
}

// run looks after each request to the admin port, so an idle sidecar needs no timer.
func (s *sweeper) run(ctx context.Context, served <-chan struct{}) {
	for {
		select {
		case <-served:
			s.sweepIfGrown()
		case <-ctx.Done():
			return
		}
	}
}

func (s *sweeper) sweepIfGrown() {
	held, live := runtimeMemory()
	s.least = min(s.least, held)
	if held > s.least+tolerableGrowth && live < smallHeap {
		debug.FreeOSMemory()
		s.least, _ = runtimeMemory()
	}
}

// runtimeMemory is what the Go runtime has from the kernel, and the size of its live objects.
func runtimeMemory() (held, live uint64) {
	samples := []metrics.Sample{
		{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}, {Name: "/gc/heap/live:bytes"},
	}
	metrics.Read(samples)
	return samples[0].Value.Uint64() - samples[1].Value.Uint64(), samples[2].Value.Uint64()
}

// returnMemory hands memory back to the kernel after a burst. Requests allocate
// nothing, so the garbage collector would not run by itself for two minutes.
func (p *process) returnMemory(ctx context.Context) {
	const worthIt = 1 << 20
	tick := time.NewTicker(memoryReview)
	defer tick.Stop()
	for peak := 0; ; {
		select {
		case <-tick.C:
		case <-ctx.Done():
			return
		}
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

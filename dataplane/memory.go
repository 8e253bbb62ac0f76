package dataplane

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"
)

const (
	defaultBufferBytes = 256 << 20
	// reservedDescriptors are for listeners, the admin server, DNS and files.
	reservedDescriptors = 320
	// loopDescriptors are a loop's epoll instance, its wake-up and the two ends of its pipe.
	loopDescriptors = 4
	// connectionBytes is roughly what a connection costs in the heap.
	connectionBytes = 1 << 10
	memoryReview    = 5 * time.Second
)

// connectionsByDescriptors is the most connections that the process may open.
func connectionsByDescriptors(loops int) (int, error) {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return 0, fmt.Errorf("read the descriptor limit: %w", err)
	}
	descriptors := int(min(limit.Cur, 1<<20))
	return max(descriptors-reservedDescriptors-loops*loopDescriptors, descriptors/2), nil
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
		if peak = max(peak, used); used < peak/2 && peak-used > worthIt {
			debug.FreeOSMemory()
			peak = used
		}
	}
}

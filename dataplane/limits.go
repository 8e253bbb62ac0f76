package dataplane

import (
	"fmt"
	"runtime/debug"

	"golang.org/x/sys/unix"
)

const (
	defaultBufferBytes = 256 << 20
	// reservedDescriptors are for listeners, the admin server, DNS and files.
	reservedDescriptors = 320
	// loopDescriptors are a loop's epoll instance, its wake-up and the two ends of its pipe.
	loopDescriptors = 4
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

// shareMemory divides the container's limit. Buffers get a quarter. There is a
// connection for every 12 KiB, since the kernel's share of each is charged to
// the container too. The heap is collected hard from three fifths.
func (s *Sidecar) shareMemory() (connections, bufferBytes int, err error) {
	connections, err = connectionsByDescriptors(s.Workers)
	if s.MemoryLimit == 0 {
		return connections, defaultBufferBytes, err
	}
	debug.SetMemoryLimit(int64(s.MemoryLimit) / 5 * 3)
	return min(connections, s.MemoryLimit/(12<<10)), min(defaultBufferBytes, s.MemoryLimit/4), err
}

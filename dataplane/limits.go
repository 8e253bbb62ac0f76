package dataplane

import (
	"fmt"
	"runtime/debug"

	"golang.org/x/sys/unix"
)

const (
	defaultBufferBytes = 256 << 20
	// reservedDescriptors are for the admin server, DNS, files, a sidecar's listeners and their spare.
	reservedDescriptors = 320
	// loopDescriptors are a loop's epoll instance and a copy of that, its wake-up and the two ends of its pipe.
	loopDescriptors = 5
	// leastConnections are a caller's and an endpoint's.
	leastConnections = 2
)

// socketsByDescriptors is the most connections and listeners of services that the process may open.
func socketsByDescriptors(loops int) (int, error) {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return 0, fmt.Errorf("read the descriptor limit: %w", err)
	}
	descriptors := int(min(limit.Cur, 1<<20)) - loops*loopDescriptors
	return max(descriptors-reservedDescriptors, descriptors/2), nil
}

// shareSockets divides them in a standalone proxy. A connection cannot be taken back for a
// service that a reload adds, so up to a third of what is free is set aside for those.
// wanted is limits.maxConnections, or zero.
func shareSockets(sockets, services, maxServices, wanted int) (connections, listeners int, err error) {
	free := sockets - services
	if free < leastConnections {
		return 0, 0, fmt.Errorf("the descriptor limit (ulimit -n) leaves %d sockets, too few for %d services and their connections", max(sockets, 0), services)
	}
	connections = free - min(free/3, maxServices-services)
	if wanted > 0 {
		connections = min(connections, wanted)
	}
	return connections, sockets - connections, nil
}

// shareMemory divides the container's limit. Buffers get a quarter. There is a
// connection for every 12 KiB, since the kernel's share of each is charged to
// the container too. The heap is collected hard from three fifths.
func (s *Sidecar) shareMemory() (connections, bufferBytes int, err error) {
	connections, err = socketsByDescriptors(s.Workers)
	if s.MemoryLimit == 0 {
		return connections, defaultBufferBytes, err
	}
	debug.SetMemoryLimit(int64(s.MemoryLimit) / 5 * 3)
	return min(connections, s.MemoryLimit/(12<<10)), min(defaultBufferBytes, s.MemoryLimit/4), err
}

package dataplane

import (
	"fmt"
	"runtime/debug"

	"golang.org/x/sys/unix"
)

const (
	defaultBufferBytes = 256 << 20
	// A sidecar has a connection for each memoryPerConnection of its memory limit, and 1/bufferShare of it for buffers.
	memoryPerConnection = 12 << 10
	bufferShare         = 4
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

// budgets are a proxy's limits on what takes memory.
type budgets struct {
	connections int
	bufferBytes int
	socketBytes int // zero for no limit
	heapBytes   int // the same
}

// shareMemory divides a container's limit, which is zero if it has none. The heap, which the buffers are in,
// is collected hard from three fifths. The kernel's memory is charged to the container too, so connections are
// counted, and the bytes in sockets get five sixteenths.
func shareMemory(limit, sockets int) budgets {
	if limit == 0 {
		return budgets{connections: sockets, bufferBytes: defaultBufferBytes}
	}
	return budgets{
		connections: min(sockets, limit/memoryPerConnection),
		bufferBytes: min(defaultBufferBytes, limit/bufferShare),
		socketBytes: limit / 16 * 5,
		heapBytes:   limit / 5 * 3,
	}
}

func (b budgets) limitHeap() {
	if b.heapBytes > 0 {
		debug.SetMemoryLimit(int64(b.heapBytes))
	}
}

// Package edge keeps who has called a pod, and whom it has called, in bounded memory. It does no I/O.
//
// An edge is looked up once for each connection, under one mutex for all loops. A request only adds to
// counts that its connection already points to. Whatever a list cannot keep is added to that list's
// unlisted edge, so sums are always right and no plaintext is ever forgotten.
//
// A plaintext connection is not counted until either side has sent a byte or closed, since until then it may be
// a sidecar's.
package edge

import (
	"sync"
	"sync/atomic"
	"time"
)

// MaxEdges bounds each of four lists: meshed callers, unmeshed callers, Services and bare addresses.
// They are apart so that a flood of one kind costs the others nothing.
const MaxEdges = 500

// Table is one proxy's edges. Any goroutine may use it.
type Table struct {
	started time.Duration

	mu                  sync.Mutex
	meshed, unmeshed    callers
	services, addresses lru[destination, destinationCounts]
}

// NewTable begins to watch.
func NewTable(now time.Duration) *Table {
	t := &Table{started: now}
	t.meshed.maxSeries, t.unmeshed.maxSeries = MaxMeshedSeries, MaxUnmeshedSeries
	t.meshed.secured = true
	return t
}

// usage is what has passed along an edge. All but requests is under the table's mutex.
type usage struct {
	requests    atomic.Uint64
	connections uint64
	open        int
	first, last time.Duration
}

func (u *usage) connect(now time.Duration) {
	if u.connections == 0 {
		u.first = now
	}
	u.connections++
	u.open++
	u.last = max(u.last, now)
}

func (u *usage) disconnect(now time.Duration) {
	u.open--
	u.last = max(u.last, now)
}

func (u *usage) add(other *usage) {
	if other.connections > 0 && (u.connections == 0 || other.first < u.first) {
		u.first = other.first
	}
	u.requests.Add(other.requests.Load())
	u.connections += other.connections
	u.open += other.open
	u.last = max(u.last, other.last)
}

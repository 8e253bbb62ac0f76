package otlp

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weirmesh/weir/dataplane/internal/flush"
)

const (
	// maxQueued bounds the spans that wait and those that are being sent, together. They take some 300 bytes each.
	maxQueued = 512 << 10
	// batchBytes are enough to send at once.
	batchBytes = 32 << 10
	// headroom is for the spans of requests that have begun, and that the next hop may have been told of.
	headroom = 32 << 10
)

// Reason is why spans were dropped.
type Reason uint8

// The reasons. Under the first two, a request that is given no spans counts as one.
const (
	QueueFull    Reason = iota // maxQueued bytes were waiting
	RateLimit                  // callers asked for more traced requests than a sidecar follows
	ExportFailed               // the collector was absent, slow or busy for maxTries, or at shutdown
	Rejected                   // it refused a batch for good, or a part of one
	Reasons                    // their number
)

// String is the reason's label.
func (r Reason) String() string {
	return [...]string{"queue_full", "rate_limit", "export_failed", "rejected"}[r]
}

// Counts are of spans.
type Counts struct {
	Exported uint64
	Dropped  [Reasons]uint64
}

// batch is spans as [trace.Context.AppendSpan] writes them.
type batch struct {
	bytes []byte
	spans int
}

// Queue takes spans from the loops. No method waits for the collector.
type Queue struct {
	mu      sync.Mutex
	waiting batch
	taken   int // bytes that have not been released
	trigger flush.Trigger

	exported atomic.Uint64
	dropped  [Reasons]atomic.Uint64
}

// Add copies one encoded span.
func (q *Queue) Add(span []byte) {
	q.mu.Lock()
	defer q.mu.Unlock()
	b := &q.waiting
	before, after := len(b.bytes), len(b.bytes)+len(span)
	if q.taken+after > maxQueued {
		q.Drop(QueueFull, 1)
		return
	}
	if after > cap(b.bytes) { // in few steps, since each leaves garbage
		b.bytes = slices.Grow(b.bytes, min(max(before, batchBytes+batchBytes/4), maxQueued-q.taken-before))
	}
	b.bytes = append(b.bytes, span...)
	b.spans++
	q.trigger.Grew(before, after)
}

// Full reports that the spans of a request that begins now would probably be dropped.
func (q *Queue) Full() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.taken+len(q.waiting.bytes) > maxQueued-headroom
}

// Drop counts spans that are lost.
func (q *Queue) Drop(why Reason, spans int) { q.dropped[why].Add(uint64(spans)) }

// Counts are those since the start.
func (q *Queue) Counts() *Counts {
	c := &Counts{Exported: q.exported.Load()}
	for why := range Reasons {
		c.Dropped[why] = q.dropped[why].Load()
	}
	return c
}

// take empties the queue. The bytes are not used again, since
// neither gRPC nor net/http says when it has finished with those of a call that has failed.
func (q *Queue) take() batch {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.trigger.Emptied()
	b := q.waiting
	q.waiting, q.taken = batch{}, q.taken+len(b.bytes)
	return b
}

// release makes room for as much as has been taken.
func (q *Queue) release() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.taken = 0
}

package route

import (
	"sync/atomic"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/endpoints"
)

// Backend is what the proxy keeps for one port of a Service, or of the pod's own application.
type Backend struct {
	// ID has only a port if the backend is Inbound.
	ID      endpoints.ServiceID
	Inbound bool
	Pool    *pool.Pool
	Traffic []stats.Traffic // by loop, and touched only by that loop

	tallies   atomic.Pointer[tallies] // nil while it has no rules
	httpUntil atomic.Int64
	// Of its HTTP/1.1 replies, some have shown their own end, and some have run until
	// a close that they did not announce.
	framed, unframed atomic.Bool
}

// FramesReplies reports that the backend has so far shown where each of its HTTP/1.1
// replies ends, and so does not depend on being asked to close.
func (b *Backend) FramesReplies() bool { return b.framed.Load() && !b.unframed.Load() }

// NoteFraming seldom writes, because all loops share the memory.
func (b *Backend) NoteFraming(framed bool) {
	seen := &b.unframed
	if framed {
		seen = &b.framed
	}
	if !seen.Load() {
		seen.Store(true)
	}
}

// httpMemory is for how long, at most, a reply shows what a backend speaks.
const httpMemory = 2 * time.Second

// SpeaksHTTP reports that an endpoint has given an HTTP reply in the last second or two.
func (b *Backend) SpeaksHTTP(now time.Duration) bool { return now < time.Duration(b.httpUntil.Load()) }

// NoteHTTP seldom writes, because all loops share the memory.
func (b *Backend) NoteHTTP(now time.Duration) {
	if !b.SpeaksHTTP(now + httpMemory/2) {
		b.httpUntil.Store(int64(now + httpMemory))
	}
}

package observe

import (
	"errors"
	"log/slog"
	"sync/atomic"

	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/netpoll"
)

// Panics counts and logs a proxy's panics. Any goroutine may use it.
//
// A panic in a caller's work resets that caller, with all of its HTTP/2 streams. Its slots and buffers come back
// at once, with no drain. What it was using fares as follows:
//
//   - An HTTP/1.1 link, or a tunnel's other end, is reset, since nobody knows where its next reply begins.
//   - On a shared HTTP/2 link only the stream is reset. If the step had written to the link, that ends too, since
//     a frame or the header table may be half done.
//   - A trunk goes on, unless the panic was in the trunk's own code.
//   - Other requests on a link that ends are retried if that is safe, and otherwise fail with the cause "panic".
//     No endpoint is blamed.
//
// The process crashes if state that all connections share may be wrong, since a restart mends that. That is a panic
// inside a pool, in work that is no one connection's (accepting, the table of addresses, discovery, an idle link's
// move between loops), or in the clean-up after another panic.
type Panics struct {
	count atomic.Uint64
	log   *slog.Logger
}

// NewPanics starts from none.
func NewPanics(log *slog.Logger) *Panics { return &Panics{log: log} }

// Survive reports whether the process may go on once the panic's connection has
// ended. A pool is every connection's, and a wrong one would hang them all.
func (p *Panics) Survive(cause *netpoll.Panic) bool {
	if errors.Is(cause.Err, pool.ErrBroken) {
		return false
	}
	p.count.Add(1)
	p.log.Error("A panic has ended a connection", "error", cause.Err.Error(), "stack", string(cause.Stack))
	return true
}

// Count is how many were survived.
func (p *Panics) Count() uint64 { return p.count.Load() }

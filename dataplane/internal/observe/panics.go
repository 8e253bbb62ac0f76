package observe

import (
	"errors"
	"log/slog"
	"sync/atomic"

	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/netpoll"
)

// Panics counts and logs a proxy's panics. Any goroutine may use it.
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

package tap

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/flush"
	"github.com/weirmesh/weir/internal/debugapi"
)

const (
	// Lines are written together, since a write and a wake-up for each would cost more than the exchange.
	batchBytes = 32 << 10
	batchDelay = 100 * time.Millisecond
	// maxPending is how much may wait behind a write that is slow: about 2,500 lines.
	maxPending = 1 << 20
	// usualLine is room on the stack for all but the longest.
	usualLine = 1 << 10
)

// AccessLog turns every event into a line of JSON.
type AccessLog struct {
	mu      sync.Mutex
	pending []byte
	trigger flush.Trigger

	unreported atomic.Uint64 // lines dropped since the last that was kept
	dropped    atomic.Uint64
}

// OpenLog gives the hub its access log, which [AccessLog.Write] must then drain.
func (h *Hub) OpenLog() *AccessLog {
	l := &AccessLog{trigger: flush.NewTrigger(batchBytes, batchDelay)}
	h.log.Store(l)
	return l
}

// DroppedLines counts those that the access log had no room for.
func (h *Hub) DroppedLines() uint64 {
	if l := h.log.Load(); l != nil {
		return l.dropped.Load()
	}
	return 0
}

func (l *AccessLog) add(e *debugapi.Event) {
	e.Dropped = l.unreported.Swap(0)
	line := append(e.AppendJSON(make([]byte, 0, usualLine)), '\n')
	l.mu.Lock()
	defer l.mu.Unlock()
	before := len(l.pending)
	if before+len(line) > maxPending {
		l.unreported.Add(e.Dropped + 1)
		l.dropped.Add(1)
		return
	}
	l.pending = append(l.pending, line...)
	l.trigger.Grew(before, len(l.pending))
}

// Write passes whole lines on until ctx ends, and then those that wait. It returns early if a write fails.
func (l *AccessLog) Write(ctx context.Context, to io.Writer) error {
	var batch []byte
	for last := false; !last; {
		l.trigger.Await(ctx)
		last = ctx.Err() != nil
		if cap(batch) > 4*batchBytes { // from a stall that has passed
			batch = nil
		}
		l.mu.Lock()
		batch, l.pending = l.pending, batch[:0]
		l.trigger.Emptied()
		l.mu.Unlock()
		if len(batch) == 0 {
			continue
		}
		if _, err := to.Write(batch); err != nil {
			return err
		}
	}
	return nil
}

// Package looplog lets code on an event loop log without ever waiting for the
// output, and without a flood of failures becoming a flood of lines.
package looplog

import (
	"context"
	"log/slog"
	"sync"

	"golang.org/x/time/rate"
)

const (
	queueLength = 256
	// Each message may be logged this often, so that a common one cannot crowd out the rest.
	linesPerSecond = 1
	burst          = 10
)

// Handler queues records for [Handler.Run] to write. One that finds the queue
// full or its message over the rate is dropped, and the next line with that
// message says how many were. Messages must come from a fixed set.
type Handler struct {
	next slog.Handler
	*shared
}

type shared struct {
	queue    chan line
	mu       sync.Mutex
	messages map[string]*allowance
}

type line struct {
	to     slog.Handler
	record slog.Record
}

type allowance struct {
	limiter *rate.Limiter
	dropped int
}

// New makes a handler that writes to next.
func New(next slog.Handler) *Handler {
	return &Handler{next, &shared{queue: make(chan line, queueLength), messages: make(map[string]*allowance)}}
}

// Run writes records until ctx ends and the queue is empty.
func (h *Handler) Run(ctx context.Context) {
	for ctx.Err() == nil || len(h.queue) > 0 {
		select {
		case l := <-h.queue:
			_ = l.to.Handle(context.WithoutCancel(ctx), l.record) // there is nowhere to report a broken log
		case <-ctx.Done():
		}
	}
}

// Handle implements [slog.Handler].
func (h *Handler) Handle(_ context.Context, r slog.Record) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	a := h.messages[r.Message]
	if a == nil {
		a = &allowance{limiter: rate.NewLimiter(linesPerSecond, burst)}
		h.messages[r.Message] = a
	}
	allowed := len(h.queue) < queueLength
	if allowed {
		allowed = a.limiter.AllowN(r.Time, 1)
	}
	if !allowed {
		a.dropped++
		return nil
	}
	r = r.Clone()
	if a.dropped > 0 {
		r.AddAttrs(slog.Int("suppressed", a.dropped))
		a.dropped = 0
	}
	h.queue <- line{h.next, r} // has room, and only holders of mu send
	return nil
}

// Enabled implements [slog.Handler].
func (h *Handler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.next.Enabled(ctx, level)
}

// WithAttrs implements [slog.Handler].
func (h *Handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &Handler{h.next.WithAttrs(attrs), h.shared}
}

// WithGroup implements [slog.Handler].
func (h *Handler) WithGroup(name string) slog.Handler {
	return &Handler{h.next.WithGroup(name), h.shared}
}

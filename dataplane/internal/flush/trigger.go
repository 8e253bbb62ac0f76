// Package flush tells a goroutine when to send on what the loops have buffered, so that they
// wake it once for a batch and not for each entry.
package flush

import (
	"context"
	"time"
)

// Trigger fires when a buffer has a batch, or some time after its first byte. Call Grew and
// Emptied under the buffer's lock, and Await from one goroutine.
type Trigger struct {
	size        int
	delay       time.Duration
	begun, full chan struct{}
}

// NewTrigger takes the bytes that make a batch, and how long fewer may wait.
func NewTrigger(size int, delay time.Duration) Trigger {
	return Trigger{size, delay, make(chan struct{}, 1), make(chan struct{}, 1)}
}

// Grew takes the buffer's length before and after an addition. It never blocks.
func (t *Trigger) Grew(before, after int) {
	if before == 0 {
		signal(t.begun)
	}
	if before < t.size && after >= t.size {
		signal(t.full)
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Emptied takes back what Grew has said.
func (t *Trigger) Emptied() {
	for _, c := range []chan struct{}{t.begun, t.full} {
		select {
		case <-c:
		default:
		}
	}
}

// Await returns when the trigger fires or ctx ends. It sets no timer while the buffer is empty.
func (t *Trigger) Await(ctx context.Context) {
	select {
	case <-t.begun:
	case <-ctx.Done():
	}
	select {
	case <-t.full:
	case <-time.After(t.delay):
	case <-ctx.Done():
	}
}

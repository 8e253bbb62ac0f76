//go:build linux

package proc

import (
	"context"
	"fmt"
	"time"
)

// Patience is how long to wait for something that should happen at once. Only
// a fault takes this long, however busy the machine is.
const Patience = 30 * time.Second

// Await polls until done reports true or fails, for up to [Patience].
func Await(ctx context.Context, what string, done func() (bool, error)) error {
	return AwaitWithin(ctx, Patience, 10*time.Millisecond, what, done)
}

// AwaitWithin is [Await] with another limit, and another pause between polls.
func AwaitWithin(ctx context.Context, limit, pause time.Duration, what string, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for {
		ok, err := done()
		if err == nil && !ok {
			err = Pause(ctx, pause)
		}
		if err != nil {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
		if ok {
			return nil
		}
	}
}

// Pause sleeps for d, unless ctx ends first.
func Pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}

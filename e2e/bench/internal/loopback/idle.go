//go:build linux

package loopback

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/internal/caller"
	"github.com/weirmesh/weir/e2e/internal/proc"
)

const idleCallers = 8000

// idleMemoryScenario measures what a caller's idle connection adds to the
// proxy's resident memory. What a proxy sets aside at its start shows only in
// the totals.
func idleMemoryScenario() bench.Scenario {
	return bench.Scenario{
		Name:  "idle-memory",
		Title: fmt.Sprintf("%d callers make one request each, one after another, and stay connected", idleCallers),
		Run: subjects{}.each(func(ctx context.Context, t *trial) error {
			r, err := t.start(ctx, layout{backends: 1, needs: needs{ManyCallers: true}})
			if err != nil {
				return err
			}
			callers := make(caller.Callers, 1+idleCallers)
			for i := range callers {
				callers[i] = caller.New(r.address, patience)
			}
			defer callers.Close()
			// The first request brings the proxy's code into memory.
			if err := requestOnEach(callers[:1]); err != nil {
				return fmt.Errorf("warming up: %w", err)
			}
			before, err := r.proxy.ResidentMemory()
			if err := errors.Join(err, requestOnEach(callers[1:]), proc.Pause(ctx, t.Duration)); err != nil {
				return err
			}
			after, err := r.proxy.ResidentMemory()
			t.Record("memory per connection, bytes", float64(after-before)/idleCallers).Want(bench.AtMost(1024))
			t.Record("memory before, MB", float64(before)/1e6)
			t.Record("memory after, MB", float64(after)/1e6)
			return errors.Join(err, requestOnEach(callers)) // a proxy that had closed them would hold nothing
		}),
	}
}

// requestOnEach fails unless each caller gets the backend's reply and keeps its connection.
func requestOnEach(callers caller.Callers) error {
	for i, c := range callers {
		if r := c.Do(http.MethodGet); r.Want(bench.Reply) != nil || !c.Connected() {
			return fmt.Errorf("caller %d got %+v; still connected: %t", i+1, r, c.Connected())
		}
	}
	return nil
}

//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/weirmesh/weir/e2e/internal/caller"
	"github.com/weirmesh/weir/e2e/internal/proc"
)

const idleCallers = 8000

// idleMemoryScenario measures what a caller's idle connection adds to the
// proxy's resident memory. What a proxy sets aside at its start shows only in
// the totals.
func idleMemoryScenario() scenario {
	return scenario{
		name:  "idle-memory",
		title: fmt.Sprintf("%d callers make one request each, one after another, and stay connected", idleCallers),
		measures: []measure{
			{name: "memory per connection, bytes", target: atMost(1024)},
			{name: "memory before, MB"},
			{name: "memory after, MB"},
		},
		trial: func(ctx context.Context, t *trial) ([]float64, error) {
			r, err := t.start(ctx, layout{backends: 1, needs: needs{ManyCallers: true}})
			if err != nil {
				return nil, err
			}
			callers := make([]*caller.Caller, 1+idleCallers)
			for i := range callers {
				callers[i] = caller.New(r.address, patience)
				defer callers[i].Close()
			}
			// The first request brings the proxy's code into memory.
			if err := requestOnEach(callers[:1]); err != nil {
				return nil, fmt.Errorf("warming up: %w", err)
			}
			before, err := r.proxy.ResidentMemory()
			if err := errors.Join(err, requestOnEach(callers[1:]), proc.Pause(ctx, t.duration)); err != nil {
				return nil, err
			}
			after, err := r.proxy.ResidentMemory()
			// A proxy that had closed them would hold nothing.
			return []float64{float64(after-before) / idleCallers, float64(before) / 1e6, float64(after) / 1e6}, errors.Join(err, requestOnEach(callers))
		},
	}
}

// requestOnEach fails unless each caller gets the backend's reply and keeps its connection.
func requestOnEach(callers []*caller.Caller) error {
	for i, c := range callers {
		if r := c.Do(http.MethodGet); !r.OK() || r.Body != replyBody || !c.Connected() {
			return fmt.Errorf("caller %d got %+v; still connected: %t", i+1, r, c.Connected())
		}
	}
	return nil
}

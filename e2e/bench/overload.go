//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/weirmesh/weir/e2e/internal/backend"
	"github.com/weirmesh/weir/e2e/internal/caller"
	"github.com/weirmesh/weir/e2e/internal/proc"
)

// The overload case: more callers than slots, and far more work than patience.
const (
	overloadBound   = 10
	overloadCallers = 40
	overloadWork    = 2 * time.Second
	overloadTimeout = 100 * time.Millisecond
	// overloadRounds is enough for counts that hardly vary.
	overloadRounds = 1
)

func overloadScenarios() (scenarios []scenario) {
	for _, timeout := range []struct {
		where         string
		proxy, caller time.Duration
		connections   *target
	}{
		{"proxy", overloadTimeout, patience, atMost(overloadBound)},
		{"caller", 0, overloadTimeout, nil}, // passing a cancellation on spends a connection
	} {
		for _, server := range []struct {
			name, does string
			onFIN      backend.Reaction
		}{
			{"late", "answers late", backend.AnswerLate},
			{"close", "closes on FIN and works on", backend.Close},
			{"503", "answers 503 on FIN and works on", backend.Answer503},
		} {
			scenarios = append(scenarios, scenario{
				name: "overload-" + timeout.where + "-" + server.name,
				title: fmt.Sprintf("bound %d, %d callers, %s of work, a %s timeout in the %s; the server %s",
					overloadBound, overloadCallers, overloadWork, overloadTimeout, timeout.where, server.does),
				maxRounds: overloadRounds,
				together:  true,
				measures: []measure{
					{name: "most requests at work", target: atMost(overloadBound)},
					{name: "requests that reached the server"},
					{name: "connections that carried them", target: timeout.connections},
				},
				trial: overload(server.onFIN, timeout.proxy, timeout.caller),
			})
		}
	}
	return append(scenarios, scenario{
		name:      "lone-cancel",
		title:     "the same proxy settings; one caller leaves a server that stops work on FIN",
		maxRounds: overloadRounds,
		together:  true,
		measures:  []measure{{name: "cancellations that reached the server", higherIsBetter: true, target: atLeast(1)}},
		trial:     loneCancel,
	})
}

func slowLayout(onFIN backend.Reaction, proxyTimeout time.Duration) layout {
	return layout{
		backends:  1,
		behaviour: backend.Behaviour{Work: overloadWork, OnFIN: onFIN},
		needs:     needs{Bound: overloadBound, Timeout: proxyTimeout},
	}
}

func overload(onFIN backend.Reaction, proxyTimeout, callerTimeout time.Duration) func(context.Context, *trial) ([]float64, error) {
	return func(ctx context.Context, t *trial) ([]float64, error) {
		r, err := t.start(ctx, slowLayout(onFIN, proxyTimeout))
		if err != nil {
			return nil, err
		}
		load := caller.Load{Address: r.address, Callers: overloadCallers, Timeout: callerTimeout, Interval: overloadTimeout}
		results, loadErr := load.During(func() error { return proc.Pause(ctx, t.duration) })
		stats, err := r.backends[0].Stats()
		if err := errors.Join(loadErr, err, results.Check(replyBody)); err != nil {
			return nil, err
		}
		// A proxy that forwards little would hold any bound.
		if stats.Requests < overloadBound {
			return nil, fmt.Errorf("only %d of %d requests reached the server", stats.Requests, len(results))
		}
		return []float64{float64(stats.PeakAtWork), float64(stats.Requests), float64(stats.Connections)}, nil
	}
}

func loneCancel(ctx context.Context, t *trial) ([]float64, error) {
	r, err := t.start(ctx, slowLayout(backend.Cancel, 0))
	if err != nil {
		return nil, err
	}
	c := caller.New(r.address, overloadTimeout)
	defer c.Close()
	if result := c.Do(http.MethodGet); result.Err == nil {
		return nil, fmt.Errorf("got status %d before the caller left", result.Status)
	}
	var stats backend.Stats
	err = proc.Await(ctx, "the server to finish the request", func() (done bool, err error) {
		stats, err = r.backends[0].Stats()
		return stats.Requests > 0 && stats.AtWork == 0, err
	})
	return []float64{float64(stats.Cancelled)}, err
}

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
)

// The overload case: more callers than slots, and far more work than patience.
const (
	overloadBound   = 10
	overloadCallers = 40
	overloadWork    = 2 * time.Second
	overloadTimeout = 100 * time.Millisecond
	// overloadRounds is enough for counts that hardly vary.
	overloadRounds = 2
)

func overloadScenarios() (scenarios []scenario) {
	for _, timeout := range []struct {
		where         string
		proxy, caller time.Duration
	}{
		{"proxy", overloadTimeout, patience},
		{"caller", 0, overloadTimeout},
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
				measures:  []measure{{name: "most requests at work", target: atMost(overloadBound)}},
				trial:     overload(server.onFIN, timeout.proxy, timeout.caller),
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
		load := caller.Load{Address: r.address, Callers: overloadCallers, Duration: t.duration, Timeout: callerTimeout, Interval: overloadTimeout}
		results := load.Run(ctx)
		stats, err := r.backends[0].Stats()
		if err := errors.Join(err, results.Check(replyBody)); err != nil {
			return nil, err
		}
		// A proxy that forwards little would hold any bound.
		if stats.Requests < overloadBound {
			return nil, fmt.Errorf("only %d of %d requests reached the server", stats.Requests, len(results))
		}
		return []float64{float64(stats.PeakAtWork)}, nil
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
	for deadline := time.Now().Add(patience); ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		stats, err := r.backends[0].Stats()
		if err != nil || stats.Requests > 0 && stats.AtWork == 0 {
			return []float64{float64(stats.Cancelled)}, err
		}
	}
	return nil, errors.New("the server never finished the request")
}

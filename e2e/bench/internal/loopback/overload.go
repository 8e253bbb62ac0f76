//go:build linux

package loopback

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/internal/backend"
	"github.com/weirmesh/weir/e2e/internal/caller"
	"github.com/weirmesh/weir/e2e/internal/proc"
)

// The overload case: more callers than slots, and far more work than the timeout allows.
const (
	overloadBound   = 10
	overloadCallers = 40
	overloadWork    = 2 * time.Second
	overloadTimeout = 100 * time.Millisecond
	// overloadRounds is enough for counts that hardly vary.
	overloadRounds = 1
)

// overloadScenarios has the timeout in the proxy or in the caller. The server answers late, or reacts to a FIN and
// works on: it can close, as Node does, or answer 503, as Go's TimeoutHandler does. The server itself counts the
// requests at work.
func overloadScenarios() (scenarios []bench.Scenario) {
	for _, timeout := range []struct {
		where         string
		proxy, caller time.Duration
		connections   bench.Target
	}{
		{"proxy", overloadTimeout, patience, bench.AtMost(overloadBound)},
		{"caller", 0, overloadTimeout, bench.Target{}}, // passing a cancellation on spends a connection
	} {
		for _, server := range []struct {
			name, does string
			onFIN      backend.Reaction
		}{
			{"late", "answers late", backend.AnswerLate},
			{"close", "closes on FIN and works on", backend.Close},
			{"503", "answers 503 on FIN and works on", backend.Answer503},
		} {
			scenarios = append(scenarios, bench.Scenario{
				Name: "overload-" + timeout.where + "-" + server.name,
				Title: fmt.Sprintf("bound %d, %d callers, %s of work, a %s timeout in the %s; the server %s",
					overloadBound, overloadCallers, overloadWork, overloadTimeout, timeout.where, server.does),
				MaxRounds: overloadRounds,
				Together:  true,
				Run:       subjects{}.each(overload(server.onFIN, timeout.proxy, timeout.caller, timeout.connections)),
			})
		}
	}
	return append(scenarios, bench.Scenario{
		Name:      "lone-cancel",
		Title:     "the same proxy settings; one caller leaves a server that stops work on FIN",
		MaxRounds: overloadRounds,
		Together:  true,
		Run:       subjects{}.each(loneCancel),
	})
}

func slowLayout(onFIN backend.Reaction, proxyTimeout time.Duration) layout {
	return layout{
		backends:  1,
		behaviour: backend.Behaviour{Work: overloadWork, OnFIN: onFIN},
		needs:     needs{Bound: overloadBound, Timeout: proxyTimeout},
	}
}

func overload(onFIN backend.Reaction, proxyTimeout, callerTimeout time.Duration, connections bench.Target) trialFunc {
	return func(ctx context.Context, t *trial) error {
		r, err := t.start(ctx, slowLayout(onFIN, proxyTimeout))
		if err != nil {
			return err
		}
		load := caller.Load{Address: r.address, Callers: overloadCallers, Timeout: callerTimeout, Interval: overloadTimeout}
		results, loadErr := load.During(func() error { return proc.Pause(ctx, t.Duration) })
		stats, err := r.backends[0].Stats()
		if err := errors.Join(loadErr, err, results.Check(bench.Reply)); err != nil {
			return err
		}
		// A proxy that forwards little would hold any bound.
		if stats.Requests < overloadBound {
			return fmt.Errorf("only %d of %d requests reached the server", stats.Requests, len(results))
		}
		t.Record("most requests at work", float64(stats.PeakAtWork)).Want(bench.AtMost(overloadBound))
		t.Record("requests that reached the server", float64(stats.Requests))
		t.Record("connections that carried them", float64(stats.Connections)).Want(connections)
		return nil
	}
}

func loneCancel(ctx context.Context, t *trial) error {
	r, err := t.start(ctx, slowLayout(backend.Cancel, 0))
	if err != nil {
		return err
	}
	c := caller.New(r.address, overloadTimeout)
	defer c.Close()
	if result := c.Do(http.MethodGet); result.Err == nil {
		return fmt.Errorf("got status %d before the caller left", result.Status)
	}
	var stats backend.Stats
	err = proc.Await(ctx, "the server to finish the request", func() (done bool, err error) {
		stats, err = r.backends[0].Stats()
		return stats.Requests > 0 && stats.AtWork == 0, err
	})
	t.Record("cancellations that reached the server", float64(stats.Cancelled)).Want(bench.AtLeast(1))
	return err
}

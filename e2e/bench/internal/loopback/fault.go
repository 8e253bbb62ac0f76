//go:build linux

package loopback

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/internal/backend"
	"github.com/weirmesh/weir/e2e/internal/caller"
	"github.com/weirmesh/weir/e2e/internal/proc"
)

func percent(part, whole int) float64 { return 100 * float64(part) / float64(whole) }

func faultScenarios() []bench.Scenario {
	const slowWork = 200 * time.Millisecond
	failed := func(limit float64) func(*trial, caller.Results) {
		return func(t *trial, results caller.Results) {
			t.Record("failed requests", float64(results.Failed())).Want(bench.AtMost(limit))
		}
	}
	return []bench.Scenario{
		oneEndpointFails("endpoint-dies", "is killed", func(s *backend.Server) error { s.Kill(); return nil }, failed(0)),
		oneEndpointFails("endpoint-503", "answers 503", func(s *backend.Server) error {
			return s.Set(backend.Behaviour{Status: http.StatusServiceUnavailable, Work: healthyWork})
		}, failed(25)),
		oneEndpointFails("endpoint-slow", "slows to "+slowWork.String(),
			func(s *backend.Server) error { return s.Set(backend.Behaviour{Work: slowWork}) },
			func(t *trial, results caller.Results) {
				slow := results.Count(func(r caller.Result) bool { return !r.OK() || r.Latency >= slowWork })
				t.Record("slow or failed requests, %", percent(slow, len(results))).Want(bench.AtMost(0.3))
			}),
	}
}

const healthyWork = 2 * time.Millisecond

// oneEndpointFails breaks one of three endpoints a fifth of the way through a
// steady load, and measures the harm to callers.
func oneEndpointFails(name, how string, fault func(*backend.Server) error, record func(*trial, caller.Results)) bench.Scenario {
	const callers = 16
	return bench.Scenario{
		Name:      name,
		Title:     fmt.Sprintf("three endpoints, %s of work, %d callers; one %s", healthyWork, callers, how),
		MaxRounds: 3,
		Run: subjects{}.each(func(ctx context.Context, t *trial) error {
			r, err := t.start(ctx, layout{backends: 3, behaviour: backend.Behaviour{Work: healthyWork}, needs: needs{Failover: true}})
			if err != nil {
				return err
			}
			results, err := caller.Load{Address: r.address, Callers: callers, Timeout: patience}.During(func() error {
				end, faulty := time.Now().Add(t.Duration), r.backends[0]
				if err := proc.Pause(ctx, t.Duration/5); err != nil {
					return err
				}
				if stats, err := faulty.Stats(); err != nil || stats.Requests == 0 {
					return errors.Join(errors.New("the endpoint was not in use before its fault"), err)
				}
				return errors.Join(fault(faulty), proc.Pause(ctx, time.Until(end)))
			})
			record(t, results)
			t.Record("requests", float64(len(results)))
			return errors.Join(err, results.Check(bench.Reply))
		}),
	}
}

// idleCloseScenario sends POSTs just as the server gives up on an idle
// connection, and then, through the same proxy, well before it does. No proxy
// is told the server's limit.
//
// The server's FIN is delayed, as a network would delay it, and requests that arrive meanwhile are lost. Loopback
// alone leaves almost no such window.
func idleCloseScenario() bench.Scenario {
	const (
		idleTimeout = 50 * time.Millisecond
		closeLag    = 2 * time.Millisecond
		racingPosts = 2000 // at the standard duration
	)
	return bench.Scenario{
		Name:      "idle-close",
		Title:     fmt.Sprintf("POSTs to a server that closes idle connections at %s, unannounced; its FIN takes %s", idleTimeout, closeLag),
		MaxRounds: 1,
		Together:  true,
		Run: subjects{}.each(func(ctx context.Context, t *trial) error {
			r, err := t.start(ctx, layout{backends: 1, config: backend.Config{IdleTimeout: idleTimeout, CloseLag: closeLag}})
			if err != nil {
				return err
			}
			c := caller.New(r.address, patience)
			defer c.Close()
			posts := int(racingPosts * t.Duration / bench.StandardDuration)

			racing := postEvery(ctx, c, posts, 47*time.Millisecond, 51*time.Millisecond)
			between, betweenErr := r.backends[0].Stats()
			quick := postEvery(ctx, c, posts/4, 10*time.Millisecond, 10*time.Millisecond)
			after, afterErr := r.backends[0].Stats()
			reused := (after.Requests - between.Requests) - (after.Connections - between.Connections)
			t.Record("47 to 51 ms apart: failed, %", percent(racing.Failed(), len(racing))).Want(bench.Under(0.5))
			t.Record("10 ms apart: failed, %", percent(quick.Failed(), len(quick))).Want(bench.AtMost(0))
			t.Record("10 ms apart: reused a connection, %", percent(reused, len(quick))).Want(bench.AtLeast(95))
			t.Record("POSTs that ran twice", float64(after.Repeated)).Want(bench.AtMost(0))
			return errors.Join(betweenErr, afterErr, racing.Check(bench.Reply), quick.Check(bench.Reply))
		}),
	}
}

// postEvery sends POSTs with a pause from shortest to longest between a reply
// and the next request. Every subject gets the same pauses.
func postEvery(ctx context.Context, c *caller.Caller, posts int, shortest, longest time.Duration) (results caller.Results) {
	random := rand.New(rand.NewPCG(1, 1))
	for len(results) < posts && ctx.Err() == nil {
		sleepExactly(shortest + time.Duration(random.Int64N(int64(longest-shortest)+1)))
		results = append(results, c.Do(http.MethodPost))
	}
	return results
}

// sleepExactly avoids Go's timers, which can wake a millisecond late.
func sleepExactly(d time.Duration) {
	left := unix.NsecToTimespec(d.Nanoseconds())
	for {
		if err := unix.Nanosleep(&left, &left); !errors.Is(err, unix.EINTR) {
			return
		}
	}
}

//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/e2e/internal/backend"
	"github.com/weirmesh/weir/e2e/internal/caller"
	"github.com/weirmesh/weir/e2e/internal/proc"
)

// patience is how long a caller waits when its timeout is not the subject.
const patience = 10 * time.Second

func percent(part, whole int) float64 { return 100 * float64(part) / float64(whole) }

func faultScenarios() []scenario {
	const slowWork = 200 * time.Millisecond
	failed := func(results caller.Results) float64 { return float64(results.Failed()) }
	return []scenario{
		oneEndpointFails("endpoint-dies", "is killed",
			func(s *backend.Server) error { s.Kill(); return nil },
			measure{name: "failed requests", target: atMost(0)}, failed),
		oneEndpointFails("endpoint-503", "answers 503",
			func(s *backend.Server) error {
				return s.Set(backend.Behaviour{Status: http.StatusServiceUnavailable, Work: healthyWork})
			},
			measure{name: "failed requests", target: atMost(25)}, failed),
		oneEndpointFails("endpoint-slow", "slows to "+slowWork.String(),
			func(s *backend.Server) error { return s.Set(backend.Behaviour{Work: slowWork}) },
			measure{name: "slow or failed requests, %", target: atMost(0.3)},
			func(results caller.Results) float64 {
				return percent(results.Count(func(r caller.Result) bool { return !r.OK() || r.Latency >= slowWork }), len(results))
			}),
	}
}

const healthyWork = 2 * time.Millisecond

// oneEndpointFails breaks one of three endpoints a fifth of the way through a
// steady load, and measures the harm to callers.
func oneEndpointFails(name, how string, fault func(*backend.Server) error, m measure, harm func(caller.Results) float64) scenario {
	const callers = 16
	return scenario{
		name:      name,
		title:     fmt.Sprintf("three endpoints, %s of work, %d callers; one %s", healthyWork, callers, how),
		maxRounds: 3,
		measures:  []measure{m, {name: "requests", higherIsBetter: true}},
		trial: func(ctx context.Context, t *trial) ([]float64, error) {
			r, err := t.start(ctx, layout{backends: 3, behaviour: backend.Behaviour{Work: healthyWork}, needs: needs{Failover: true}})
			if err != nil {
				return nil, err
			}
			results, err := caller.Load{Address: r.address, Callers: callers, Timeout: patience}.During(func() error {
				end, victim := time.Now().Add(t.duration), r.backends[0]
				if err := proc.Pause(ctx, t.duration/5); err != nil {
					return err
				}
				if stats, err := victim.Stats(); err != nil || stats.Requests == 0 {
					return errors.Join(errors.New("the endpoint was not in use before its fault"), err)
				}
				return errors.Join(fault(victim), proc.Pause(ctx, time.Until(end)))
			})
			if err := errors.Join(err, results.Check(replyBody)); err != nil {
				return nil, err
			}
			return []float64{harm(results), float64(len(results))}, nil
		},
	}
}

// idleCloseScenario sends POSTs just as the server gives up on an idle
// connection, and then, through the same proxy, well before it does. No proxy
// is told the server's limit.
func idleCloseScenario() scenario {
	const (
		idleTimeout = 50 * time.Millisecond
		closeLag    = 2 * time.Millisecond
		racingPosts = 2000 // at the standard duration
	)
	return scenario{
		name:      "idle-close",
		title:     fmt.Sprintf("POSTs to a server that closes idle connections at %s, unannounced; its FIN takes %s", idleTimeout, closeLag),
		maxRounds: 1,
		together:  true,
		measures: []measure{
			{name: "47 to 51 ms apart: failed, %", target: under(0.5)},
			{name: "10 ms apart: failed, %", target: atMost(0)},
			{name: "10 ms apart: reused a connection, %", higherIsBetter: true, target: atLeast(95)},
			{name: "POSTs that ran twice", target: atMost(0)},
		},
		trial: func(ctx context.Context, t *trial) ([]float64, error) {
			r, err := t.start(ctx, layout{backends: 1, config: backend.Config{IdleTimeout: idleTimeout, CloseLag: closeLag}})
			if err != nil {
				return nil, err
			}
			c := caller.New(r.address, patience)
			defer c.Close()
			posts := int(racingPosts * t.duration / standardDuration)

			racing := postEvery(ctx, c, posts, 47*time.Millisecond, 51*time.Millisecond)
			between, betweenErr := r.backends[0].Stats()
			brisk := postEvery(ctx, c, posts/4, 10*time.Millisecond, 10*time.Millisecond)
			after, afterErr := r.backends[0].Stats()
			if err := errors.Join(ctx.Err(), betweenErr, afterErr, racing.Check(replyBody), brisk.Check(replyBody)); err != nil {
				return nil, err
			}
			reused := (after.Requests - between.Requests) - (after.Connections - between.Connections)
			return []float64{
				percent(racing.Failed(), len(racing)),
				percent(brisk.Failed(), len(brisk)),
				percent(reused, len(brisk)),
				float64(after.Repeated),
			}, nil
		},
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
	for errors.Is(unix.Nanosleep(&left, &left), unix.EINTR) {
		continue
	}
}

//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/weirmesh/weir/e2e/internal/proc"
)

const (
	fullEndpoints = 5000
	sliceSize     = 100 // as Kubernetes fills them
	changePause   = 10 * time.Millisecond
	// The load is a request on each connection at fixed times. A load as fast as
	// possible would differ between the Services, and CPU per request with it.
	connections = 64
	burstPause  = 8 * time.Millisecond
)

// rolling is a Service whose endpoints are replaced oldest first, so they are
// always a range of numbers.
type rolling struct {
	service, oldest, size int
	replaced              int
	slices                []*discoveryv1.EndpointSlice

	meshedPod // that calls it
	callers   []*caller
}

func newRolling(service, size int) *rolling {
	r := &rolling{service: service, oldest: service << 16, size: size}
	for at := 0; at < size; at += sliceSize {
		r.slices = append(r.slices, newSlice(service, fmt.Sprint(serviceName(service), "-", at), r.oldest+at, min(sliceSize, size-at)))
	}
	return r
}

// replace writes one slice with n new endpoints in place of the oldest, or fewer
// at the slice's end.
func (r *rolling) replace(ctx context.Context, c *cluster, n int) error {
	at := r.replaced % r.size
	slice, from := r.slices[at/sliceSize], at%sliceSize
	for i := from; i < min(from+n, len(slice.Endpoints)); i++ {
		slice.Endpoints[i].Addresses[0] = endpointIP(r.oldest + r.size).String()
		r.oldest++
		r.replaced++
	}
	_, err := c.write(ctx, slice)
	return err
}

// paced calls step at fixed times, or as soon after as it can, and returns how often.
func paced(length, pause time.Duration, step func() error) (int, error) {
	start, steps := time.Now(), int(length/pause)
	for i := range steps {
		if err := step(); err != nil {
			return 0, err
		}
		time.Sleep(time.Until(start.Add(time.Duration(i+1) * pause)))
	}
	return steps, nil
}

// load returns how many requests it sent, and how many endpoints answered. Each
// must be in the range from first up to end.
func (r *rolling) load(length time.Duration, first, end int) (requests, used int, err error) {
	answered := map[int]bool{}
	bursts, err := paced(length, burstPause, func() error {
		for _, c := range r.callers {
			if err := c.send(); err != nil {
				return err
			}
		}
		for _, c := range r.callers {
			endpoint, err := c.receive()
			if err != nil {
				return err
			}
			if endpoint < first || endpoint >= end {
				return fmt.Errorf("endpoint %d answered, but the Service has only %d to %d", endpoint, first, end-1)
			}
			answered[endpoint] = true
		}
		return nil
	})
	return bursts * connections, len(answered), err
}

// churn is the processes and the Services of the scenario.
type churn struct {
	*cluster
	controller *proc.Process
	// Nobody calls decoy. It changes while steady is measured, so that the rest of
	// the machine is as busy as for the others.
	steady, decoy *rolling
	large         []*rolling
}

// measureChurn compares a sidecar's CPU per request to a large Service that
// changes with that to a small steady one, and measures what an update costs.
func measureChurn(ctx context.Context, s settings, divisors []int) ([]figures, error) {
	results := make([]figures, len(divisors))
	return results, withCluster(ctx, s, func(ctx context.Context, c *cluster) error {
		ch := &churn{cluster: c, steady: newRolling(1, 3), decoy: newRolling(2, sliceSize)}
		for i, divisor := range divisors {
			ch.large, results[i] = append(ch.large, newRolling(3+i, fullEndpoints/divisor)), figures{}
		}
		endpoints, err := serveEndpoints(ctx)
		if err != nil {
			return err
		}
		defer endpoints.Close()
		if err := ch.start(ctx); err != nil {
			return err
		}
		for round := range c.rounds {
			for turn := range len(ch.large) + 1 {
				if i := (turn + round) % (len(ch.large) + 1); i < len(ch.large) { // so that none always goes first
					err = ch.measureLarge(ctx, ch.large[i], results[i])
				} else {
					err = ch.measureSteady(ctx, results)
				}
				if err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// start gives the sidecars one core, and all else another.
func (ch *churn) start(ctx context.Context) error {
	cores, err := proc.Cores()
	if err != nil {
		return err
	}
	called := append([]*rolling{ch.steady}, ch.large...)
	all := ch.decoy.slices
	for _, r := range called {
		all = append(all, r.slices...)
	}
	err = errors.Join(ch.addServices(ctx, 3+len(ch.large)), ch.addPods(ctx, 1),
		ch.addSlices(ctx, len(all), func(i int) *discoveryv1.EndpointSlice { return all[i] }), ch.pin(cores[0]))
	if err != nil {
		return err
	}
	if ch.controller, err = ch.startController(ctx); err != nil {
		return err
	}
	for i, r := range called {
		if r.meshedPod, err = ch.startSidecar(ctx, i, "taskset", "--cpu-list", strconv.Itoa(cores[len(cores)-1])); err != nil {
			return err
		}
		for range connections {
			c, err := newCaller(r.network, serviceAddress(r.service))
			if err != nil {
				return err
			}
			r.callers = append(r.callers, c)
		}
		if _, _, err := r.load(ch.trial(), r.oldest, r.oldest+r.size); err != nil {
			return fmt.Errorf("warming up: %w", err)
		}
	}
	return nil
}

func (ch *churn) trial() time.Duration { return ch.duration * 2 / 5 }

// cost is CPU time in microseconds.
type cost struct{ sidecar, controller float64 }

func (ch *churn) costOf(r *rolling, work func() error) (cost, error) {
	sidecar, err1 := r.sidecar.CPUTime()
	controller, err2 := ch.controller.CPUTime()
	err := work()
	sidecarAfter, err3 := r.sidecar.CPUTime()
	controllerAfter, err4 := ch.controller.CPUTime()
	return cost{(sidecarAfter - sidecar).Seconds() * 1e6, (controllerAfter - controller).Seconds() * 1e6}, errors.Join(err, err1, err2, err3, err4)
}

// underLoad returns the sidecar's CPU per request to one Service while another,
// or the same, changes.
func (ch *churn) underLoad(ctx context.Context, called, changing *rolling) (perRequest float64, used int, err error) {
	// An endpoint that went before the trial must not answer in it.
	first, end := called.oldest, called.oldest+called.size
	if called == changing {
		end += int(ch.trial() / changePause)
	}
	var requests int
	total, err := ch.costOf(called, func() (err error) {
		var changes errgroup.Group
		changes.Go(func() error {
			_, err := paced(ch.trial(), changePause, func() error { return changing.replace(ctx, ch.cluster, 1) })
			return err
		})
		requests, used, err = called.load(ch.trial(), first, end)
		return errors.Join(err, changes.Wait())
	})
	return total.sidecar / float64(requests), used, err
}

func (ch *churn) measureSteady(ctx context.Context, results []figures) error {
	perRequest, _, err := ch.underLoad(ctx, ch.steady, ch.decoy)
	for _, f := range results {
		f.add("steady request", perRequest)
	}
	return err
}

func (ch *churn) measureLarge(ctx context.Context, r *rolling, f figures) error {
	// The updates of the last round left endpoints with no connection. Dialling
	// those is no part of this trial. The last of them may still be on its way.
	if _, _, err := r.load(ch.trial()/2, r.oldest-r.replaced, r.oldest+r.size); err != nil {
		return err
	}
	start := time.Now()
	perRequest, used, err := ch.underLoad(ctx, r, r)
	if err != nil {
		return err
	}
	f.add("changes a second", float64(ch.trial()/changePause)/time.Since(start).Seconds())
	small, err1 := ch.updateCost(ctx, r, 1, ch.trial()/2)
	large, err2 := ch.updateCost(ctx, r, 10, ch.trial()/4)
	const requestsPerChange = connections * float64(changePause) / float64(burstPause)
	f.add("gross request", perRequest)
	f.add("net request", perRequest-small.sidecar/requestsPerChange)
	f.add("endpoints used", float64(used))
	f.add("sidecar update", small.sidecar)
	f.add("controller update", small.controller)
	f.add("sidecar update of ten", large.sidecar)
	f.add("controller update of ten", large.controller)
	return errors.Join(err1, err2)
}

// updateCost is that of one write that replaces n endpoints, with no requests.
// The next trial's replies show that the updates were applied.
func (ch *churn) updateCost(ctx context.Context, r *rolling, n int, length time.Duration) (cost, error) {
	var writes int
	total, err := ch.costOf(r, func() (err error) {
		writes, err = paced(length, changePause, func() error { return r.replace(ctx, ch.cluster, n) })
		return err
	})
	return cost{total.sidecar / float64(writes), total.controller / float64(writes)}, err
}

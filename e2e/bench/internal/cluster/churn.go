//go:build linux

package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/internal/caller"
	"github.com/weirmesh/weir/e2e/internal/proc"
)

const (
	fullEndpoints = 5000
	sliceSize     = 100 // as Kubernetes fills them
	changePause   = 10 * time.Millisecond
	// The load is a request on each connection at fixed times. A load as fast as
	// possible would differ between the Services, and CPU per request with it.
	burstPause = 8 * time.Millisecond
)

// rolling is a Service whose endpoints are replaced oldest first, so they are
// always a range of numbers.
type rolling struct {
	service, oldest, size int
	replaced              int
	slices                []*discoveryv1.EndpointSlice

	meshedPod // that calls it
	callers   caller.Callers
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

// every calls step at fixed times, or as soon after as it can, and returns how often.
func every(pause, length time.Duration, step func() error) (int, error) {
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
	bursts, err := every(burstPause, length, func() error {
		for _, c := range r.callers {
			if err := c.Send(http.MethodGet); err != nil {
				return err
			}
		}
		for _, c := range r.callers {
			endpoint, err := endpointOf(c.Receive())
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
	// uncalled changes while steady is measured, so that the rest of
	// the machine is as busy as for the others.
	steady, uncalled *rolling
	large            []*rolling
}

// churnScenario compares a sidecar's CPU per request to a large Service that
// changes with that to a small steady one, and measures what an update costs.
//
// "Updates aside" subtracts what the same updates cost an idle sidecar. That favours Weir, since each of those
// also pays for waking it.
func churnScenario() bench.Scenario {
	return bench.Scenario{
		Name:  "churn",
		Title: "a sidecar's calls to one Service of 5,000 endpoints that changes 100 times a second",
		Run:   inCluster(measureChurn),
	}
}

func measureChurn(ctx context.Context, c *cluster) (table bench.Table, err error) {
	ch := &churn{cluster: c, steady: newRolling(1, 3), uncalled: newRolling(2, sliceSize)}
	for i, size := range sizes {
		ch.large, table = append(ch.large, newRolling(3+i, fullEndpoints/size.divisor)), append(table, &bench.Column{Subject: size.subject})
	}
	endpoints, err := serveEndpoints(ctx)
	if err != nil {
		return nil, err
	}
	defer endpoints.Close()
	if err := ch.start(ctx); err != nil {
		return nil, err
	}
	// The steady Service has a turn in each round, but no column in the report.
	var steady []float64
	trials := make([][]churnTrial, len(table))
	err = c.RunRounds(ctx, append(table, &bench.Column{Subject: "three steady endpoints"}), func(ctx context.Context, i int) error {
		if i == len(table) {
			perRequest, _, err := ch.underLoad(ctx, ch.steady, ch.uncalled)
			steady = append(steady, perRequest)
			return err
		}
		t, err := ch.measureLarge(ctx, ch.large[i])
		trials[i] = append(trials[i], t)
		return err
	})
	if err != nil {
		return nil, err
	}
	for i, column := range table {
		for round, t := range trials[i] {
			t.record(column, steady[round])
		}
	}
	return table, nil
}

// churnTrial is what one large Service's trial found.
type churnTrial struct {
	changeRate, perRequest float64
	endpointsUsed          int
	one, ten               cost // of an update of so many endpoints
}

// record is given the CPU per request to the steady Service in the same round.
func (t churnTrial) record(c *bench.Column, steady float64) {
	const requestsPerChange = connections * float64(changePause) / float64(burstPause)
	net := t.perRequest - t.one.sidecar/requestsPerChange
	c.Record("changes a second that the machine kept up", t.changeRate).Want(bench.AtLeast(90))
	c.Record("CPU per request to three steady endpoints, µs", steady)
	c.Record("CPU per request with updates, µs", t.perRequest)
	c.Record("CPU per request, updates aside, µs", net)
	c.Record("ratio to three steady endpoints, with updates", t.perRequest/steady)
	c.Record("ratio to three steady endpoints, updates aside", net/steady).Want(bench.MedianAtMost(1.1))
	c.Record("endpoints that answered in a trial", float64(t.endpointsUsed))
	updates := func(whose string, one, ten float64) {
		c.Record(whose+" CPU per update of one endpoint, µs", one)
		c.Record(whose+" growth from a tenth of the size", one).OverLast().Want(bench.MedianAtMost(sameCost))
		c.Record(whose+" growth to an update of ten", ten/one).Want(bench.MedianAtMost(10))
	}
	updates("sidecar's", t.one.sidecar, t.ten.sidecar)
	updates("controller's", t.one.controller, t.ten.controller)
}

// start gives the sidecars one core, and all else another.
func (ch *churn) start(ctx context.Context) (err error) {
	called := append([]*rolling{ch.steady}, ch.large...)
	all := ch.uncalled.slices
	for _, r := range called {
		all = append(all, r.slices...)
	}
	err = errors.Join(ch.addServices(ctx, 3+len(ch.large)), ch.addPods(ctx, 1),
		ch.addSlices(ctx, len(all), func(i int) *discoveryv1.EndpointSlice { return all[i] }), ch.pin())
	if err != nil {
		return err
	}
	if ch.controller, err = ch.startController(ctx); err != nil {
		return err
	}
	for i, r := range called {
		if r.meshedPod, err = ch.startSidecar(ctx, i); err != nil {
			return err
		}
		for range connections {
			c, err := r.network.caller(r.service)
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

func (ch *churn) trial() time.Duration { return ch.Duration * 2 / 5 }

// cost is CPU time in microseconds.
type cost struct{ sidecar, controller float64 }

func (ch *churn) costOf(r *rolling, work func() error) (cost, error) {
	used, err := proc.CPUDuring(work, r.sidecar, ch.controller)
	return cost{bench.Micros(used[0]), bench.Micros(used[1])}, err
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
			_, err := every(changePause, ch.trial(), func() error { return changing.replace(ctx, ch.cluster, 1) })
			return err
		})
		requests, used, err = called.load(ch.trial(), first, end)
		return errors.Join(err, changes.Wait())
	})
	return total.sidecar / float64(requests), used, err
}

func (ch *churn) measureLarge(ctx context.Context, r *rolling) (t churnTrial, err error) {
	// The updates of the last round left endpoints with no connection. Dialling
	// those is no part of this trial. The last of them may still be on its way.
	if _, _, err := r.load(ch.trial()/2, r.oldest-r.replaced, r.oldest+r.size); err != nil {
		return t, err
	}
	start := time.Now()
	if t.perRequest, t.endpointsUsed, err = ch.underLoad(ctx, r, r); err != nil {
		return t, err
	}
	t.changeRate = float64(ch.trial()/changePause) / time.Since(start).Seconds()
	if t.one, err = ch.updateCost(ctx, r, 1, ch.trial()/2); err != nil {
		return t, err
	}
	t.ten, err = ch.updateCost(ctx, r, 10, ch.trial()/4)
	return t, err
}

// updateCost is that of one write that replaces n endpoints, with no requests.
// The next trial's replies show that the updates were applied.
func (ch *churn) updateCost(ctx context.Context, r *rolling, n int, length time.Duration) (cost, error) {
	var writes int
	total, err := ch.costOf(r, func() (err error) {
		writes, err = every(changePause, length, func() error { return r.replace(ctx, ch.cluster, n) })
		return err
	})
	return cost{total.sidecar / float64(writes), total.controller / float64(writes)}, err
}

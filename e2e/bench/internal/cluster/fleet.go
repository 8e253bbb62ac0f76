//go:build linux

package cluster

import (
	"context"
	"errors"
	"runtime/debug"
	"time"

	"github.com/prometheus/common/model"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/standalone"
)

const (
	fullStreams = 2000
	// Every sidecar follows the shared Service, and none the unsubscribed one.
	sharedService, unsubscribedService = 0, 1
	// changesPerSecond is for each second of a usual trial.
	changesPerSecond = 2
	// maxRestarts keeps the scenario short. Their targets are counts.
	maxRestarts = 3
)

// fleet is one controller of a large cluster, and its sidecars.
type fleet struct {
	*cluster
	controller           *proc.Process
	sidecars             *sidecars
	shared, unsubscribed *discoveryv1.EndpointSlice
	watch                plainWatch // of unsubscribed
	*bench.Column
}

// fleetScenario measures the controller's memory, how soon a change reaches every
// sidecar, and what a restart sets off.
//
// Its streams use the sidecar's own client, all in one process and on the same cores as the controller.
func fleetScenario() bench.Scenario {
	return bench.Scenario{Name: "fleet", Title: "one controller with 5,000 Services, 50,000 pods and 2,000 streams", Run: atEachSize(measureFleet)}
}

func measureFleet(ctx context.Context, c *cluster, divisor int, column *bench.Column) error {
	// Real sidecars do not share a heap, nor pause each other to collect it.
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	services := fullServices / divisor
	f := &fleet{cluster: c, shared: sliceOfPods(sharedService), unsubscribed: sliceOfPods(unsubscribedService), Column: column}
	err := errors.Join(c.addServices(ctx, services), c.addPods(ctx, services), c.addSlices(ctx, services, sliceOfPods))
	if err != nil {
		return err
	}
	if f.watch, err = c.watch(ctx, f.unsubscribed); err != nil {
		return err
	}
	if f.controller, err = c.startController(ctx); err != nil {
		return err
	}
	alone, err := f.controller.PeakMemory()
	if err != nil {
		return err
	}
	f.Record("peak memory before any stream, MB", float64(alone)/1e6)
	progress("the controller is ready")
	if f.sidecars, err = c.startSidecars(ctx, fullStreams/divisor, services); err != nil {
		return err
	}
	defer f.sidecars.stop()
	progress("%d sidecars have their certificates and endpoints", fullStreams/divisor)

	for round := range c.Rounds {
		if err := f.measureChanges(ctx); err != nil {
			return err
		}
		if round < min(maxRestarts, max(1, c.Rounds-1)) {
			if err := f.measureRestart(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// toggle changes whether a slice's first endpoint is ready, and returns how many are.
func toggle(slice *discoveryv1.EndpointSlice) int {
	ready := !*slice.Endpoints[0].Conditions.Ready
	slice.Endpoints[0].Conditions.Ready, slice.Endpoints[0].Conditions.Serving = &ready, &ready
	if ready {
		return len(slice.Endpoints)
	}
	return len(slice.Endpoints) - 1
}

// measureChanges times the plain watch on writes of its own. On the shared
// Service's, the pushes would slow it down and flatter the controller.
func (f *fleet) measureChanges(ctx context.Context) error {
	const settle = 30 * time.Millisecond
	var watched, reached []time.Duration
	cpu, err := proc.CPUDuring(func() error {
		for range changesPerSecond * int(f.Duration.Seconds()) {
			time.Sleep(settle)
			toggle(f.unsubscribed)
			seen, err := f.watch.timeWrite(ctx)
			if err != nil {
				return err
			}
			time.Sleep(settle)
			updates := f.sidecars.expect(toggle(f.shared), 1)
			start := time.Now()
			if _, err := f.write(ctx, f.shared); err != nil {
				return err
			}
			last, err := updates.await()
			if err != nil {
				return err
			}
			watched, reached = append(watched, seen), append(reached, last.Sub(start))
		}
		return nil
	}, f.controller)
	peak, peakErr := f.controller.PeakMemory()
	if err := errors.Join(err, peakErr); err != nil {
		return err
	}
	watch, reach := bench.Millis(bench.Percentile(watched, 50)), bench.Millis(bench.Percentile(reached, 50))
	f.Record("peak memory, MB", float64(peak)/1e6).Want(bench.AtMost(250))
	f.Record("growth of memory from a tenth of the size", float64(peak)).OverLast().Want(bench.MedianAtMost(10))
	f.Record("a write reaches a plain watch, p50, ms", watch)
	f.Record("a write reaches the last stream, p50, ms", reach)
	f.Record("the same at worst, ms", bench.Millis(bench.Percentile(reached, 100)))
	f.Record("last stream's delay over the plain watch's", reach/watch).Want(bench.MedianAtMost(25))
	f.Record("growth of that delay from a tenth of the size", reach).OverLast().Want(bench.MedianAtMost(10))
	f.Record("controller's CPU per change and stream, µs", bench.Micros(cpu[0])/float64(len(reached)*f.sidecars.count))
	return nil
}

// measureRestart kills the controller, changes the shared Service, starts another
// at once, and waits until every sidecar has all its updates.
func (f *fleet) measureRestart(ctx context.Context) error {
	reviewsBefore, err := f.tokenReviews(ctx)
	if err != nil {
		return err
	}
	updates := f.sidecars.expect(toggle(f.shared), subscriptionsEach)
	f.controller.Kill()
	start := time.Now()
	if _, err := f.write(ctx, f.shared); err != nil {
		return err
	}
	if f.controller, err = f.startController(ctx); err != nil {
		return err
	}
	ready := time.Now()
	last, err := updates.await()
	if err != nil {
		return err
	}
	reviews, err1 := f.tokenReviews(ctx)
	refusals, err2 := standalone.Metric(ctx, controllerMetrics, "weir_controller_refusals_total", nil)
	signed, err3 := standalone.Metric(ctx, controllerMetrics, "weir_controller_certificates_issued_total", nil)
	streams := float64(f.sidecars.count)
	f.Record("restart: from the kill until ready, s", ready.Sub(start).Seconds())
	f.Record("restart: from then until every stream is current, s", last.Sub(ready).Seconds())
	f.Record("restart: share of streams opened in the busiest second", float64(updates.busiestSecond())/streams).Want(bench.AtMost(0.5))
	f.Record("restart: token reviews per stream", float64(reviews-reviewsBefore)/streams).Want(bench.AtMost(1))
	f.Record("restart: calls refused and certificates signed", float64(refusals+signed)).Want(bench.AtMost(0))
	progress("every sidecar is back after a restart")
	return errors.Join(err1, err2, err3)
}

// tokenReviews is the API server's own count.
func (c *cluster) tokenReviews(ctx context.Context) (int, error) {
	text, err := c.api.RESTClient().Get().AbsPath("/metrics").SetHeader("Accept", "text/plain").DoRaw(ctx)
	if err != nil {
		return 0, err
	}
	return standalone.Sum(string(text), "apiserver_request_total", model.LabelSet{"resource": "tokenreviews"})
}

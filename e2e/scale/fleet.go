//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/standalone"
)

const (
	fullStreams = 2000
	// Every sidecar follows the shared Service, and none the unheard one.
	sharedService, unheardService = 0, 1
	// changesPerSecond is for each second of a usual trial.
	changesPerSecond = 2
	// maxRestarts keeps the scenario short. They are judged by counts.
	maxRestarts = 3
)

// fleet is one controller of a large cluster, and its sidecars.
type fleet struct {
	*cluster
	controller      *proc.Process
	sidecars        *sidecars
	shared, unheard *discoveryv1.EndpointSlice
	watch           plainWatch // of unheard
	figures
}

// measureFleet measures the controller's memory, how soon a change reaches every
// sidecar, and what a restart sets off.
func measureFleet(ctx context.Context, c *cluster, divisor int) (figures, error) {
	// Real sidecars do not share a heap, nor pause each other to collect it.
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	services := fullServices / divisor
	f := &fleet{cluster: c, shared: sliceOfPods(sharedService), unheard: sliceOfPods(unheardService), figures: figures{}}
	err := errors.Join(c.addServices(ctx, services), c.addPods(ctx, services), c.addSlices(ctx, services, sliceOfPods))
	if err != nil {
		return nil, err
	}
	if f.watch, err = c.watch(ctx, f.unheard); err != nil {
		return nil, err
	}
	if f.controller, err = c.startController(ctx); err != nil {
		return nil, err
	}
	alone, err := f.controller.PeakMemory()
	if err != nil {
		return nil, err
	}
	f.add("memory alone", float64(alone)/1e6)
	progress("the controller is ready")
	if f.sidecars, err = c.startSidecars(ctx, fullStreams/divisor, services); err != nil {
		return nil, err
	}
	defer f.sidecars.stop()
	progress("%d sidecars have their certificates and endpoints", fullStreams/divisor)

	for round := range c.rounds {
		if err := f.measureChanges(ctx); err != nil {
			return nil, err
		}
		peak, err := f.controller.PeakMemory()
		if err != nil {
			return nil, err
		}
		f.add("memory", float64(peak)/1e6)
		if round < min(maxRestarts, max(1, c.rounds-1)) {
			if err := f.measureRestart(ctx); err != nil {
				return nil, err
			}
		}
	}
	return f.figures, nil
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
	before, err := f.controller.CPUTime()
	if err != nil {
		return err
	}
	for range changesPerSecond * int(f.duration.Seconds()) {
		time.Sleep(settle)
		toggle(f.unheard)
		start := time.Now()
		version, err := f.write(ctx, f.unheard)
		if err != nil {
			return err
		}
		seen, err := f.watch.saw(version)
		if err != nil {
			return err
		}
		watched = append(watched, seen.Sub(start))

		time.Sleep(settle)
		news := f.sidecars.expect(toggle(f.shared), 1)
		start = time.Now()
		if _, err := f.write(ctx, f.shared); err != nil {
			return err
		}
		last, err := news.await()
		if err != nil {
			return err
		}
		reached = append(reached, last.Sub(start))
	}
	after, err := f.controller.CPUTime()
	f.add("watch", percentile(watched, 50))
	f.add("reach", percentile(reached, 50))
	f.add("slowest reach", percentile(reached, 100))
	f.add("push", (after-before).Seconds()*1e6/float64(len(reached)*f.sidecars.count))
	return err
}

// measureRestart kills the controller, changes the shared Service, starts another
// at once, and waits until every sidecar has all its news.
func (f *fleet) measureRestart(ctx context.Context) error {
	reviewsBefore, err := f.tokenReviews(ctx)
	if err != nil {
		return err
	}
	news := f.sidecars.expect(toggle(f.shared), subscriptionsEach)
	f.controller.Kill()
	start := time.Now()
	if _, err := f.write(ctx, f.shared); err != nil {
		return err
	}
	if f.controller, err = f.startController(ctx); err != nil {
		return err
	}
	ready := time.Now()
	last, err := news.await()
	if err != nil {
		return err
	}
	reviews, err1 := f.tokenReviews(ctx)
	refusals, err2 := standalone.Metric(ctx, controllerMetrics, "weir_controller_refusals_total", nil)
	signed, err3 := standalone.Metric(ctx, controllerMetrics, "weir_controller_certificates_issued_total", nil)
	f.add("ready", ready.Sub(start).Seconds())
	f.add("back", last.Sub(ready).Seconds())
	f.add("busiest second", float64(news.busiestSecond())/float64(f.sidecars.count))
	f.add("reviews", float64(reviews-reviewsBefore)/float64(f.sidecars.count))
	f.add("refused or signed", float64(refusals+signed))
	progress("every sidecar is back after a restart")
	return errors.Join(err1, err2, err3)
}

// tokenReviews is the API server's own count.
func (c *cluster) tokenReviews(ctx context.Context) (int, error) {
	text, err := c.api.RESTClient().Get().AbsPath("/metrics").SetHeader("Accept", "text/plain").DoRaw(ctx)
	if err != nil {
		return 0, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(string(text)))
	if err != nil {
		return 0, fmt.Errorf("read the API server's metrics: %w", err)
	}
	total := 0
	for _, series := range families["apiserver_request_total"].GetMetric() {
		for _, label := range series.GetLabel() {
			if label.GetName() == "resource" && label.GetValue() == "tokenreviews" {
				total += int(series.GetCounter().GetValue())
			}
		}
	}
	if total == 0 {
		return 0, errors.New("the API server reports no token review")
	}
	return total, nil
}

//go:build linux

package main

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/common/model"

	"github.com/weirmesh/weir/e2e/internal/backend"
	"github.com/weirmesh/weir/e2e/internal/caller"
	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/standalone"
)

const (
	webCallers = 16
	// sample is enough requests for shares to show.
	sample = 3000
	// overloadLength is the least that a step of overload lasts.
	overloadLength = 2 * time.Second
)

// load is callers that outwait any timeout, so every one shown is the proxy's.
func (s frontend) load(callers int) caller.Load {
	return caller.Load{Address: s.listen, Callers: callers, Timeout: proc.Patience}
}

// awaitRequests returns when the servers have together seen n more requests.
func awaitRequests(ctx context.Context, n int, servers ...*backend.Server) error {
	first := -1
	return proc.Await(ctx, "requests to reach the backends", func() (bool, error) {
		total := 0
		for _, server := range servers {
			stats, err := server.Stats()
			if err != nil {
				return false, err
			}
			total += stats.Requests
		}
		if first < 0 {
			first = total
		}
		return total >= first+n, nil
	})
}

// showShares draws how many replies came from each backend of web, and returns
// the smallest number.
func (d *demo) showShares(results caller.Results) (least int) {
	least = len(results)
	for _, b := range d.web.backends {
		n := results.Count(func(r caller.Result) bool { return r.OK() && r.Body == b.Body })
		bar(b.Body, n, len(results))
		least = min(least, n)
	}
	return least
}

func (d *demo) claimNoFailure(results caller.Results) {
	d.claimf(results.Failed() == 0, "%d of %d requests failed", results.Failed(), len(results))
	if i := slices.IndexFunc(results, func(r caller.Result) bool { return !r.OK() }); i >= 0 {
		sayf("The first: %+v", results[i])
	}
}

func (d *demo) balancing(ctx context.Context) error {
	heading("1. Balancing")
	sayf("%d callers send GETs to web. Replies by backend:", webCallers)
	results, err := d.web.load(webCallers).During(func() error { return awaitRequests(ctx, sample, d.web.backends...) })
	if err != nil {
		return err
	}
	least := d.showShares(results)
	d.claimf(least > 0, "every backend took a share; the smallest was %d%%", least*100/len(results))
	d.claimNoFailure(results)
	return nil
}

func (d *demo) exclusion(ctx context.Context) error {
	killed, others := d.web.backends[1], []*backend.Server{d.web.backends[0], d.web.backends[2]}
	web := model.LabelSet{"service": "web"}
	heading("2. A backend dies")
	sayf("The same load, and %s gets SIGKILL in the middle of it.", killed.Body)
	results, err := d.web.load(webCallers).During(func() error {
		if err := awaitRequests(ctx, sample/10, killed); err != nil {
			return err
		}
		killed.Kill()
		return errors.Join(awaitRequests(ctx, sample, others...), proc.Await(ctx, "an ejection", func() (bool, error) {
			ejections, err := standalone.Metric(ctx, d.admin, "weir_ejections_total", web)
			return ejections > 0, err
		}))
	})
	if err != nil {
		return err
	}
	d.showShares(results)
	healthy, err := d.metric(ctx, "weir_endpoints", web.Merge(model.LabelSet{"state": "healthy"}))
	if err != nil {
		return err
	}
	d.claimf(healthy == len(others), "the dead backend was ejected, leaving %d in use", healthy)
	d.claimNoFailure(results)
	return nil
}

// overload sends many callers to a hung service, for [overloadLength] after its
// backend has atWork requests, and draws the backend's peak.
func overload(ctx context.Context, s frontend, atWork int) (caller.Results, backend.Stats, error) {
	server, load := s.backends[0], s.load(overloadCallers)
	load.Interval = requestTimeout
	results, loadErr := load.During(func() error {
		return errors.Join(proc.Await(ctx, "the backend to fill up", func() (bool, error) {
			stats, err := server.Stats()
			return stats.AtWork >= atWork, err
		}), proc.Pause(ctx, overloadLength))
	})
	stats, err := server.Stats()
	if err := errors.Join(loadErr, err); err != nil {
		return nil, stats, err
	}
	// Closing lets about a bound's worth of requests through in each timeout.
	full := max(stats.PeakAtWork, bound*int(overloadLength/requestTimeout))
	bar("bound", bound, full)
	bar("most at work", stats.PeakAtWork, full)
	return results, stats, nil
}

func (d *demo) timeoutWithClose(ctx context.Context) error {
	heading("3. A slow backend, and the usual kind of timeout")
	sayf("The backend takes requests and finishes none. The timeout is %s, and %d callers keep asking.", requestTimeout, overloadCallers)
	sayf("With onTimeout: Close, a timeout closes the connection. The backend works on.")
	_, stats, err := overload(ctx, d.closing, bound+1)
	if err != nil {
		return err
	}
	d.claimf(stats.PeakAtWork > bound, "closing defeats the bound: %d requests were at work at once", stats.PeakAtWork)
	return nil
}

func (d *demo) timeoutWithoutClose(ctx context.Context) error {
	heading("4. The same, with Weir's default: timeout without close")
	sayf("The caller gets its 504 on time, but the slot stays taken until the backend has finished.")
	results, stats, err := overload(ctx, d.draining, bound)
	if err != nil {
		return err
	}
	draining, err := d.metric(ctx, "weir_pool_connections", model.LabelSet{"service": "draining", "state": "draining"})
	if err != nil {
		return err
	}
	var slowest time.Duration
	for _, r := range results {
		slowest = max(slowest, r.Latency)
	}
	refused := results.Count(func(r caller.Result) bool {
		return r.Status == http.StatusGatewayTimeout || r.Status == http.StatusServiceUnavailable
	})
	d.claimf(stats.PeakAtWork == bound && draining == bound, "the backend was held at its bound: at most %d at work", stats.PeakAtWork)
	d.claimf(refused == len(results),
		"no caller waited for the work: %d of %d got 504 or 503, the slowest in %s", refused, len(results), slowest.Round(time.Millisecond))
	return nil
}

func (d *demo) recovery(ctx context.Context) error {
	heading("5. The backend recovers")
	sayf("It finishes what it has, and is quick again. Weir discards the late replies.")
	server := d.draining.backends[0]
	if err := server.Set(quick); err != nil {
		return err
	}
	results, loadErr := d.draining.load(bound).During(func() error { return awaitRequests(ctx, sample/3, server) })
	stats, statsErr := server.Stats()
	_, err := d.metric(ctx, "weir_dials_total", model.LabelSet{"service": "draining"})
	if err := errors.Join(loadErr, statsErr, err); err != nil {
		return err
	}
	// The timeout still applies, and a busy machine can pass it.
	answered := results.Count(caller.Result.OK)
	wrong := results.Count(func(r caller.Result) bool { return errors.Is(r.Err, caller.ErrWrongReply) })
	d.claimf(answered > 0 && wrong == 0, "%d of %d requests got their own reply, and %d got someone else's", answered, len(results), wrong)
	d.claimf(stats.Connections == bound,
		"the drained connections were reused: all %d requests came over %d", stats.Requests, stats.Connections)
	return nil
}

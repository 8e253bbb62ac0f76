//go:build linux

package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"sync/atomic"
	"time"

	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/standalone"
	"github.com/weirmesh/weir/internal/mesh"
)

const (
	collectorAddress = controllerHost + ":4318"
	unobserved       = "with it off"
)

// observation is something that both sidecars of a pair do, beside a pair that does not.
type observation struct {
	target bench.Target
	memory bench.Target // for how many MB more a sidecar takes
	adjust func(*exec.Cmd)
	// check fails unless the work was done for so many requests, with nothing dropped.
	check func(ctx context.Context, p *pair, requests int) error
}

// observationScenarios send the requests of routeScenarios, with no routes. Those have no traceparent, so the calling
// sidecar samples 1% of them. Neither the collector nor the log's reader may lose anything.
func observationScenarios() []bench.Scenario {
	scenario := func(name, title string, start func(context.Context) (observation, error)) bench.Scenario {
		return bench.Scenario{
			Name: name, Title: "HTTP/1.1 between meshed pods, 64 connections, with " + title, Brief: true, Repeats: 8,
			Run: inCluster(func(ctx context.Context, c *cluster) (bench.Table, error) {
				o, err := start(ctx)
				if err != nil {
					return nil, err
				}
				return o.run(ctx, c)
			}),
		}
	}
	return []bench.Scenario{scenario("spans", "spans for 1% of requests", startSpans), scenario("access-log", "the access log", startAccessLog)}
}

// startSpans starts a collector that takes whatever it is sent.
func startSpans(ctx context.Context) (observation, error) {
	ln, err := new(net.ListenConfig).Listen(ctx, "tcp", collectorAddress)
	if err != nil {
		return observation{}, err
	}
	collector := http.Server{ReadHeaderTimeout: proc.Patience, Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
	})}
	context.AfterFunc(ctx, func() { _ = collector.Close() })
	go func() { _ = collector.Serve(ln) }()
	return observation{
		target: bench.Of(unobserved, 1.03), memory: bench.AtMost(2),
		adjust: func(cmd *exec.Cmd) {
			cmd.Env = append(cmd.Env, mesh.TracingEndpointVariable+"=http://"+collectorAddress, mesh.SampleRatioVariable+"=0.01")
		},
		check: func(ctx context.Context, p *pair, requests int) (err error) {
			for _, pod := range p.pods() {
				exported, err1 := standalone.Metric(ctx, pod.network.admin(), "weir_spans_exported_total", nil)
				dropped, err2 := standalone.Metric(ctx, pod.network.admin(), "weir_spans_dropped_total", nil)
				err = errors.Join(err, err1, err2)
				if exported < requests/110 || dropped > 0 { // a sampled request has at least one
					err = errors.Join(err, fmt.Errorf("a sidecar exported %d spans and dropped %d, for %d requests", exported, dropped, requests))
				}
			}
			return err
		},
	}, nil
}

// lineCounter reads a log from a pipe, as a container runtime does.
type lineCounter struct{ lines atomic.Int64 }

func (c *lineCounter) Write(text []byte) (int, error) {
	c.lines.Add(int64(bytes.Count(text, []byte("\n"))))
	return len(text), nil
}

func startAccessLog(context.Context) (observation, error) {
	log := new(lineCounter)
	return observation{
		target: bench.Of(unobserved, 1.15),
		adjust: func(cmd *exec.Cmd) { cmd.Args, cmd.Stdout = append(cmd.Args, "--access-log"), log },
		check: func(ctx context.Context, _ *pair, requests int) error {
			return proc.Await(ctx, "two lines for each request", func() (bool, error) { return log.lines.Load() >= 2*int64(requests), nil })
		},
	}, nil
}

func (o observation) run(ctx context.Context, c *cluster) (bench.Table, error) {
	if err := c.pin(); err != nil {
		return nil, err
	}
	pairs, err := c.startMeshedPairs(ctx, nginxApp, build{proxyPath, o.adjust}, build{program: proxyPath})
	if err != nil {
		return nil, err
	}
	requests := apiRequests(newAPI(fewRules), false, "")
	for i := range requests { // or the caller would have decided on sampling
		requests[i].Fields = strings.Replace(requests[i].Fields, sampledParent, "", 1)
	}
	table := bench.Table{{Subject: bench.Weir}, {Subject: unobserved, Peer: true}}
	err = c.runPairs(ctx, table, pairs, 2*c.Duration, func(_ context.Context, p *pair) (pairTrial, error) {
		trial, err := p.prepareRequests(requests, o.target)
		return func(ctx context.Context, length time.Duration, column *bench.Column) error {
			return errors.Join(trial(ctx, length, column), o.recordMemory(column, p, pairs[1]))
		}, err
	})
	if err != nil {
		return nil, err
	}
	served, err := standalone.Metric(ctx, pairs[0].server.network.admin(), "weir_requests_total", nil)
	return table, errors.Join(err, o.check(ctx, pairs[0], served), pairs[0].checkSecured(ctx), pairs[1].checkSecured(ctx))
}

// recordMemory takes the side on which a pair has most over the base.
func (o observation) recordMemory(column *bench.Column, p, base *pair) error {
	var more []int
	for i, pod := range p.pods() {
		own, err1 := pod.sidecar.ResidentMemory()
		theirs, err2 := base.pods()[i].sidecar.ResidentMemory()
		if err := errors.Join(err1, err2); err != nil {
			return err
		}
		more = append(more, own-theirs)
	}
	column.Record("more resident memory in a sidecar, MB", float64(max(more[0], more[1]))/1e6).Want(o.memory)
	return nil
}

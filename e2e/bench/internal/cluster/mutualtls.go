//go:build linux

package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/internal/caller"
)

// contest is a load on a pair of sidecars and on a pair of HAProxies. The proxies
// have one core, and all else another.
type contest struct {
	name, title string
	app         application
	haproxy     haproxyNeeds
	// prepare is called once for each pair.
	prepare func(context.Context, *pair) (pairTrial, error)
	repeats int
}

// steadyRepeats is for a ratio whose median over ten rounds differs from run to run by more than it does from its target.
const steadyRepeats = 6

// pairTrial runs a load for about as long as it is told, and records its measures.
type pairTrial func(ctx context.Context, length time.Duration, column *bench.Column) error

func mutualTLSScenarios() (all []bench.Scenario) {
	for _, k := range []contest{
		{"mutual-tls", "HTTP/1.1, 64 connections", nginxApp, haproxyNeeds{}, prepareBusy, 1},
		{"mutual-tls-1000", "HTTP/1.1, open loop at 1,000 requests a second on 64 connections", nginxApp, haproxyNeeds{}, preparePaced, steadyRepeats},
		{"mutual-tls-post", "HTTP/1.1, 64 callers, a connection for each POST", nginxApp, haproxyNeeds{ShortConnections: true}, preparePosts, 1},
		{"mutual-tls-grpc", "unary gRPC calls, 8 connections of 8 callers", grpcApp, haproxyNeeds{HTTP2: true}, prepareGRPC, 1},
		{"mutual-tls-bulk", "opaque TCP, one download as fast as it goes", patternApp, haproxyNeeds{Tunnel: true}, prepareBulk, 1},
	} {
		all = append(all, bench.Scenario{
			Name:     k.name,
			Title:    k.title + ", through two proxies in two pods with mutual TLS between them",
			Programs: []string{"haproxy"},
			Brief:    true,
			Repeats:  k.repeats,
			Run:      inCluster(k.run),
		})
	}
	return all
}

func (k contest) run(ctx context.Context, c *cluster) (bench.Table, error) {
	if err := c.pin(); err != nil {
		return nil, err
	}
	weir, err := c.startMeshedPair(ctx, k.app)
	if err != nil {
		return nil, err
	}
	haproxy, err := c.startHAProxyPair(ctx, k.app, k.haproxy)
	if err != nil {
		return nil, err
	}
	table := bench.Table{{Subject: bench.Weir}, {Subject: "haproxy", Peer: true}}
	err = c.runPairs(ctx, table, []*pair{weir, haproxy}, 2*c.Duration, k.prepare)
	return table, errors.Join(err, weir.checkSecured(ctx))
}

// runPairs warms each pair up with a trial of that length, and then runs the
// rounds. Each has its column.
func (c *cluster) runPairs(ctx context.Context, table bench.Table, pairs []*pair, warmUp time.Duration, prepare func(context.Context, *pair) (pairTrial, error)) (err error) {
	trials := make([]pairTrial, len(pairs))
	for i, p := range pairs {
		if trials[i], err = prepare(ctx, p); err == nil {
			err = trials[i](ctx, warmUp, &bench.Column{})
		}
		if err != nil {
			return fmt.Errorf("%s, warming up: %w", table[i].Subject, err)
		}
	}
	progress("the rounds begin")
	return c.RunRounds(ctx, table, func(ctx context.Context, i int) error { return trials[i](ctx, c.Duration, table[i]) })
}

// recordCost runs a load, which returns how many requests it made. The target is
// a ratio of CPU per request.
func (p *pair) recordCost(column *bench.Column, target bench.Target, load func() (int, error)) error {
	var requests int
	var elapsed time.Duration
	used, err := p.cpuDuring(func() (err error) {
		start := time.Now()
		requests, err = load()
		elapsed = time.Since(start)
		return err
	})
	n, both := float64(requests), used[0]+used[1]
	column.Record("CPU per request, both proxies, µs", bench.Micros(both)/n).Want(target)
	column.Record("the client's proxy, µs", bench.Micros(used[0])/n).Want(bench.BesideBestPeer())
	column.Record("the server's proxy, µs", bench.Micros(used[1])/n).Want(bench.BesideBestPeer())
	column.Record("requests a second", n/elapsed.Seconds())
	column.Record("proxies busy, % of a core", 100*both.Seconds()/elapsed.Seconds())
	return err
}

// closedLoop has each of [connections] callers make one call after another, and
// returns how many they made. The first failure ends it.
func closedLoop(ctx context.Context, length time.Duration, call func(caller int) error) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, length)
	defer cancel()
	callers, ctx := errgroup.WithContext(ctx)
	var calls atomic.Int64
	for i := range connections {
		callers.Go(func() (err error) {
			for err == nil && ctx.Err() == nil {
				err = call(i)
				calls.Add(1)
			}
			return err
		})
	}
	err := callers.Wait()
	return int(calls.Load()), err
}

func prepareBusy(_ context.Context, p *pair) (pairTrial, error) {
	callers, err := p.callers()
	return func(ctx context.Context, length time.Duration, column *bench.Column) error {
		return p.recordCost(column, bench.OfBestPeer(0.55), func() (int, error) { return keepBusy(ctx, callers, length) })
	}, err
}

func keepBusy(ctx context.Context, callers caller.Callers, length time.Duration) (int, error) {
	return closedLoop(ctx, length, func(i int) error { return callers[i].Do(http.MethodGet).Want(bench.Reply) })
}

// preparePaced keeps its connections, so that no trial pays for opening or closing them.
func preparePaced(ctx context.Context, p *pair) (pairTrial, error) {
	load, err := p.keptPaced(ctx)
	return func(ctx context.Context, length time.Duration, column *bench.Column) error {
		var latencies []time.Duration
		// Twice the length has ten requests beyond the 99th percentile.
		err := p.recordCost(column, bench.OfBestPeer(0.85), func() (_ int, err error) {
			latencies, err = load.Run(ctx, 2*length)
			return len(latencies), err
		})
		if err != nil {
			return err
		}
		column.Record("p50, µs", bench.Micros(bench.Percentile(latencies, 50))).Want(bench.OfBestPeer(1))
		column.Record("p99, µs", bench.Micros(bench.Percentile(latencies, 99))).Want(bench.OfBestPeer(1))
		return nil
	}, err
}

// preparePosts has each caller close once it has its reply, as curl does.
func preparePosts(_ context.Context, p *pair) (pairTrial, error) {
	post := func(int) error {
		c, err := p.client.network.caller(p.service)
		if err != nil {
			return err
		}
		defer c.Close()
		return c.Do(http.MethodPost).Want(bench.Reply)
	}
	return func(ctx context.Context, length time.Duration, column *bench.Column) error {
		// The callers share a core, so some are slow to speak. A sidecar waits longer for them after an HTTP reply.
		if err := post(0); err != nil {
			return err
		}
		return p.recordCost(column, bench.OfBestPeer(0.6), func() (int, error) { return closedLoop(ctx, length, post) })
	}, p.reusePorts()
}

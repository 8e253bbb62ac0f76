//go:build linux

package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/internal/caller"
	"github.com/weirmesh/weir/e2e/internal/proc"
)

// mutualTLSScenario measures the CPU per request of a pair of sidecars and of a
// pair of HAProxies. The proxies have one core, and all else another.
func mutualTLSScenario() bench.Scenario {
	return bench.Scenario{
		Name:     "mutual-tls",
		Title:    "HTTP/1.1, 64 connections, through two proxies in two pods with mutual TLS between them",
		Programs: []string{"nginx", "haproxy"},
		Brief:    true,
		Run: inCluster(func(ctx context.Context, c *cluster) (bench.Table, error) {
			if err := c.pin(); err != nil {
				return nil, err
			}
			weir, err := c.startMeshedPair(ctx)
			if err != nil {
				return nil, err
			}
			haproxy, err := c.startHAProxyPair(ctx)
			if err != nil {
				return nil, err
			}
			table, pairs := bench.Table{{Subject: bench.Weir}, {Subject: "haproxy", Peer: true}}, []*pair{weir, haproxy}
			callers := make([]caller.Callers, len(pairs))
			for i, p := range pairs {
				if callers[i], err = p.warmUp(ctx, 2*c.Duration); err != nil {
					return nil, fmt.Errorf("%s, warming up: %w", table[i].Subject, err)
				}
			}
			err = c.RunRounds(ctx, table, func(ctx context.Context, i int) error {
				return pairs[i].measureBusy(ctx, callers[i], c.Duration, table[i])
			})
			return table, errors.Join(err, weir.checkSecured(ctx))
		}),
	}
}

// warmUp connects the callers of a closed loop, and runs it for a while.
func (p *pair) warmUp(ctx context.Context, length time.Duration) (callers caller.Callers, err error) {
	for range connections {
		conn, err := p.connect()
		if err != nil {
			return nil, err
		}
		callers = append(callers, caller.Over(conn, proc.Patience))
	}
	return callers, p.measureBusy(ctx, callers, length, &bench.Column{})
}

func (p *pair) measureBusy(ctx context.Context, callers caller.Callers, length time.Duration, column *bench.Column) error {
	var results caller.Results
	var elapsed time.Duration
	used, err := p.cpuDuring(func() (err error) {
		start := time.Now()
		results, err = callers.During(0, func() error { return proc.Pause(ctx, length) })
		elapsed = time.Since(start)
		return err
	})
	for _, r := range results {
		if err := r.Want(bench.Reply); err != nil {
			return err
		}
	}
	n, both := float64(len(results)), used[0]+used[1]
	column.Record("CPU per request, both proxies, µs", bench.Micros(both)/n).Want(bench.OfBestPeer(0.9))
	column.Record("the client's proxy, µs", bench.Micros(used[0])/n)
	column.Record("the server's proxy, µs", bench.Micros(used[1])/n)
	column.Record("requests a second", n/elapsed.Seconds())
	column.Record("proxies busy, % of a core", 100*both.Seconds()/elapsed.Seconds())
	return err
}

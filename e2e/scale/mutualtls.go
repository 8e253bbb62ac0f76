//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weirmesh/weir/e2e/internal/proc"
)

// measureMutualTLS returns the CPU per request of a pair of sidecars and of a pair
// of HAProxies. The proxies have one core, and all else another.
func measureMutualTLS(ctx context.Context, s settings, _ []int) ([]figures, error) {
	results := []figures{{}, {}}
	return results, withCluster(ctx, s, func(ctx context.Context, c *cluster) error {
		cores, err := proc.Cores()
		if err != nil {
			return err
		}
		if err := c.pin(cores[0]); err != nil {
			return err
		}
		pinned := []string{"taskset", "--cpu-list", strconv.Itoa(cores[len(cores)-1])}
		weir, err := c.startMeshedPair(ctx, pinned...)
		if err != nil {
			return err
		}
		haproxy, err := c.startHAProxyPair(ctx, pinned...)
		if err != nil {
			return err
		}
		loads := []*closedLoop{{pair: weir}, {pair: haproxy}}
		for _, l := range loads {
			if err := errors.Join(l.open(), l.measure(2*c.duration, figures{})); err != nil {
				return fmt.Errorf("warming up: %w", err)
			}
		}
		for round := range c.rounds {
			for turn := range loads {
				i := (turn + round) % len(loads) // so that none always goes first
				if err := loads[i].measure(c.duration, results[i]); err != nil {
					return err
				}
			}
		}
		return weir.checkSecured(ctx)
	})
}

// closedLoop is callers that each send a request as soon as the last is answered.
type closedLoop struct {
	*pair
	callers []*caller
}

func (l *closedLoop) open() error {
	for range pairConnections {
		c, err := l.connect()
		if err != nil {
			return err
		}
		l.callers = append(l.callers, c)
	}
	return nil
}

func (l *closedLoop) close() (err error) {
	for _, c := range l.callers {
		err = errors.Join(err, c.Close())
	}
	return err
}

func (l *closedLoop) measure(length time.Duration, f figures) error {
	var requests atomic.Int64
	var elapsed time.Duration
	used, err := l.cpuTimes(func() error {
		var callers errgroup.Group
		start := time.Now()
		for _, c := range l.callers {
			callers.Go(func() error {
				n, err := c.callUntil(start.Add(length))
				requests.Add(n)
				return err
			})
		}
		err := callers.Wait()
		elapsed = time.Since(start)
		return err
	})
	n, both := float64(requests.Load()), (used[0] + used[1]).Seconds()
	f.add("request", 1e6*both/n)
	f.add("client", 1e6*used[0].Seconds()/n)
	f.add("server", 1e6*used[1].Seconds()/n)
	f.add("rate", n/elapsed.Seconds())
	f.add("busy", 100*both/elapsed.Seconds())
	return err
}

// callUntil checks every reply, and returns how many there were.
func (c *caller) callUntil(end time.Time) (replies int64, err error) {
	if err := c.SetDeadline(end.Add(proc.Patience)); err != nil {
		return 0, err
	}
	for ; time.Now().Before(end); replies++ {
		if err := c.call(); err != nil {
			return replies, err
		}
	}
	return replies, nil
}

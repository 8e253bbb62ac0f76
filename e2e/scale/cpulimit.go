//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// The limits are in thousandths of a core. The first is a quarter of the
	// chart's, and the second is about all that the load takes.
	modestLimit, tightLimit = 250, 100
	// At this haste each second has a scrape, and most trials a garbage collection.
	limitHaste = 10
)

// measureCPULimit returns the latencies through a pair of sidecars, and how often
// the kernel stopped them: under [modestLimit], under [tightLimit], and under none.
// Nothing is pinned, since a process spends its quota on all cores at once.
func measureCPULimit(ctx context.Context, s settings, _ []int) ([]figures, error) {
	results := []figures{{}, {}, {}}
	return results, withCluster(ctx, s, func(ctx context.Context, c *cluster) (err error) {
		p, err := c.startMeshedPair(ctx)
		if err != nil {
			return err
		}
		l := &limitedPair{pair: p, length: c.duration}
		l.visits, err = c.visits(ctx)
		for _, pod := range p.pods() {
			group, groupErr := newCPUGroup("weir-bench-"+pod.network.name, pod.sidecar)
			defer func() { err = errors.Join(err, group.close()) }()
			l.groups, err = append(l.groups, group), errors.Join(err, groupErr)
		}
		if err != nil {
			return err
		}
		if err := l.measure(ctx, 0, figures{}); err != nil { // to warm up
			return err
		}
		limits := []int64{modestLimit, tightLimit, 0}
		for round := range c.rounds {
			for turn := range limits {
				i := (turn + round) % len(limits) // so that none always goes first
				if err := l.measure(ctx, limits[i], results[i]); err != nil {
					return err
				}
			}
		}
		return p.checkSecured(ctx)
	})
}

type limitedPair struct {
	*pair
	groups []*cpuGroup
	visits []visit
	length time.Duration
}

func (l *limitedPair) periods() (all, throttled int, err error) {
	for _, g := range l.groups {
		a, t, readErr := g.periods()
		all, throttled, err = all+a, throttled+t, errors.Join(err, readErr)
	}
	return all, throttled, err
}

func (l *limitedPair) measure(ctx context.Context, millicores int64, f figures) error {
	for _, g := range l.groups {
		if err := g.limit(millicores); err != nil {
			return err
		}
	}
	var latencies []time.Duration
	periodsBefore, throttledBefore, err1 := l.periods()
	used, err2 := l.cpuTimes(func() error {
		return l.visited(ctx, l.visits, limitHaste, func() (err error) {
			latencies, err = l.paced(ctx, l.length)
			return err
		})
	})
	periods, throttled, err3 := l.periods()
	if err := errors.Join(err1, err2, err3); err != nil {
		return err
	}
	if millicores > 0 && periods == periodsBefore {
		return fmt.Errorf("the kernel did not apply the limit of %dm", millicores)
	}
	f.add("limit", float64(millicores))
	f.add("used", 1e3*max(used[0], used[1]).Seconds()/l.length.Seconds())
	f.add("periods", float64(periods-periodsBefore))
	f.add("throttled", float64(throttled-throttledBefore))
	for _, p := range []float64{50, 99, 99.9, 100} {
		f.add(fmt.Sprint("p", p), percentile(latencies, p))
	}
	return nil
}

//go:build linux

package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weirmesh/weir/e2e/bench/internal/bench"
)

const (
	// The limits are in thousandths of a core. The first is a quarter of the
	// chart's, and the second is about all that the load takes.
	modestLimit, tightLimit = 250, 100
	// At this pace each second has a scrape, and most trials a garbage collection.
	limitSpeedUp = 10
)

// cpuLimitScenario measures the latencies through a pair of sidecars, and how often
// the kernel stopped them: under [modestLimit], under [tightLimit], and under none.
// Nothing is pinned, since a process spends its quota on all cores at once.
func cpuLimitScenario() bench.Scenario {
	return bench.Scenario{
		Name:  "sidecar-cpu-limit",
		Title: "the same two at 1,000 requests a second, open loop, each under a CPU limit; Weir's figure is under a quarter of the chart's",
		Run:   inCluster(measureCPULimit),
	}
}

func measureCPULimit(ctx context.Context, c *cluster) (_ bench.Table, err error) {
	p, err := c.startMeshedPair(ctx, nginxApp)
	if err != nil {
		return nil, err
	}
	l := &limitedPair{pair: p, length: c.Duration}
	l.admin, err = c.adminRequests(ctx)
	for _, pod := range p.pods() {
		group, groupErr := newCPUGroup("weir-bench-"+pod.network.name, pod.sidecar)
		defer func() { err = errors.Join(err, group.close()) }()
		l.groups, err = append(l.groups, group), errors.Join(err, groupErr)
	}
	if err != nil {
		return nil, err
	}
	if err := l.measure(ctx, 0, &bench.Column{}); err != nil {
		return nil, fmt.Errorf("warming up: %w", err)
	}
	table, limits := bench.NewTable(bench.Weir, "a limit near its use", "no limit"), []int64{modestLimit, tightLimit, 0}
	err = c.RunRounds(ctx, table, func(ctx context.Context, i int) error { return l.measure(ctx, limits[i], table[i]) })
	return table, errors.Join(err, p.checkSecured(ctx))
}

type limitedPair struct {
	*pair
	groups []*cpuGroup
	admin  []adminRequest
	length time.Duration
}

func (l *limitedPair) periods() (all, throttled int, err error) {
	for _, g := range l.groups {
		a, t, readErr := g.periods()
		all, throttled, err = all+a, throttled+t, errors.Join(err, readErr)
	}
	return all, throttled, err
}

func (l *limitedPair) measure(ctx context.Context, millicores int64, column *bench.Column) error {
	for _, g := range l.groups {
		if err := g.limit(millicores); err != nil {
			return err
		}
	}
	var latencies []time.Duration
	periodsBefore, throttledBefore, err1 := l.periods()
	used, err2 := l.cpuDuring(func() error {
		return l.withAdminLoad(ctx, l.admin, limitSpeedUp, func() (err error) {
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
	column.Record("limit, thousandths of a core", float64(millicores))
	column.Record("used by the busier sidecar, thousandths of a core", bench.Millis(max(used[0], used[1]))/l.length.Seconds())
	column.Record("periods of 100 ms under the limit, of both", float64(periods-periodsBefore))
	// A limit delays a request in no other way, and this count has none of the machine's noise.
	column.Record("throttled periods", float64(throttled-throttledBefore)).Want(bench.AtMost(0))
	for _, p := range []float64{50, 99, 99.9} {
		column.Record(fmt.Sprintf("p%g, ms", p), bench.Millis(bench.Percentile(latencies, p)))
	}
	column.Record("slowest, ms", bench.Millis(bench.Percentile(latencies, 100)))
	return nil
}

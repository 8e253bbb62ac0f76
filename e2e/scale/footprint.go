//go:build linux

package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"

	"github.com/weirmesh/weir/e2e/internal/proc"
)

const (
	// Requests leave no garbage, but scrapes and probes do, and a sidecar's heap
	// takes many of them to reach its size. At this haste a second has ten scrapes.
	footprintHaste = 100
	memoryPause    = 17 * time.Millisecond // between readings, out of step with the scrapes
	// windDown lets the server's sidecar close its idle connections to the application.
	windDown = 1500 * time.Millisecond
)

// measureFootprint returns the memory and the CPU of the client's sidecar and of
// the server's. They live through all the rounds, each of which is a load and a rest.
func measureFootprint(ctx context.Context, s settings, _ []int) ([]figures, error) {
	results := []figures{{}, {}}
	return results, withCluster(ctx, s, func(ctx context.Context, c *cluster) error {
		p, err := c.startMeshedPair(ctx)
		if err != nil {
			return err
		}
		visits, err := c.visits(ctx)
		if err != nil {
			return err
		}
		// Any stall of 64 ms would fill the pool so, and it stays full for half a minute.
		burst := &closedLoop{pair: p}
		if err := errors.Join(burst.open(), burst.measure(c.duration/10, figures{}), burst.close()); err != nil {
			return err
		}
		if err := p.measureLoaded(ctx, visits, c.duration, []figures{{}, {}}); err != nil { // to warm up
			return err
		}
		for range c.rounds {
			probes := slices.DeleteFunc(slices.Clone(visits), func(v visit) bool { return v.path == scrapePath })
			unscraped := []figures{{}, {}}
			err := errors.Join(p.measureLoaded(ctx, probes, c.duration, unscraped), p.measureLoaded(ctx, visits, c.duration, results),
				p.measureIdle(ctx, visits, 2*c.duration, results))
			if err != nil {
				return err
			}
			for i, f := range unscraped {
				results[i].add("resident unscraped", f["resident"][0])
				results[i].add("private unscraped", f["private"][0])
			}
		}
		return p.checkSecured(ctx)
	})
}

// footprint is a process's memory in bytes, from its page tables.
type footprint struct {
	resident uint64
	// private is what no other process maps, and so what one more sidecar adds to a
	// node: the anonymous pages, and those of the program that the other sidecar
	// has not touched.
	private   uint64
	anonymous uint64
}

// raise keeps the greater of each figure and the process's present one.
func (f *footprint) raise(p *proc.Process) error {
	process, err := procfs.NewProc(p.ID())
	if err != nil {
		return err
	}
	pages, err := process.ProcSMapsRollup()
	status, statusErr := process.NewStatus()
	*f = footprint{max(f.resident, pages.Rss, status.VmHWM), max(f.private, pages.PrivateClean+pages.PrivateDirty), max(f.anonymous, status.RssAnon)}
	return errors.Join(err, statusErr)
}

// measureLoaded takes the most memory that any reading shows.
func (p *pair) measureLoaded(ctx context.Context, visits []visit, length time.Duration, results []figures) error {
	if err := errors.Join(p.client.sidecar.ResetPeakMemory(), p.server.sidecar.ResetPeakMemory()); err != nil {
		return err
	}
	var peaks [2]footprint
	err := p.visited(ctx, visits, footprintHaste, func() error {
		var requests errgroup.Group
		requests.Go(func() error { _, err := p.paced(ctx, length); return err })
		_, err := paced(length, memoryPause, func() error {
			return errors.Join(peaks[0].raise(p.client.sidecar), peaks[1].raise(p.server.sidecar))
		})
		return errors.Join(err, requests.Wait())
	})
	for i, peak := range peaks {
		results[i].add("resident", float64(peak.resident)/1e6)
		results[i].add("private", float64(peak.private)/1e6)
		results[i].add("anonymous", float64(peak.anonymous)/1e6)
	}
	return err
}

// measureIdle takes thousandths of a core, with the visits at their real pace.
func (p *pair) measureIdle(ctx context.Context, visits []visit, length time.Duration, results []figures) error {
	if err := proc.Pause(ctx, windDown); err != nil {
		return err
	}
	used, err := p.cpuTimes(func() error {
		return p.visited(ctx, visits, 1, func() error { return proc.Pause(ctx, length) })
	})
	for i := range used {
		results[i].add("idle", 1e3*used[i].Seconds()/length.Seconds())
	}
	return err
}

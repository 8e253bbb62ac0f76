//go:build linux

package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"

	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/internal/proc"
)

const (
	// Requests leave no garbage, but scrapes and probes do, and a sidecar's heap
	// takes many of them to reach its size. At this pace a second has ten scrapes.
	footprintSpeedUp = 100
	memoryPause      = 17 * time.Millisecond // between readings, out of step with the scrapes
	// windDown lets the server's sidecar close its idle connections to the application.
	windDown = 1500 * time.Millisecond
)

// footprintScenario measures the memory and the CPU of the client's sidecar and of
// the server's. Each round is a load and a rest.
func footprintScenario() bench.Scenario {
	return bench.Scenario{
		Name:  "sidecar-footprint",
		Title: "two injected sidecars with mutual TLS, scraped and probed, at 1,000 requests a second and then idle; Weir's figure is the greater of the two",
		Run:   inCluster(measureFootprint),
	}
}

func measureFootprint(ctx context.Context, c *cluster) (bench.Table, error) {
	p, err := c.startMeshedPair(ctx, nginxApp)
	if err != nil {
		return nil, err
	}
	admin, err := c.adminRequests(ctx)
	if err != nil {
		return nil, err
	}
	probes := slices.DeleteFunc(slices.Clone(admin), func(r adminRequest) bool { return r.path == scrapePath })
	// Any stall of 64 ms would fill the pool so, and it stays full for half a minute.
	callers, err := p.callers()
	if err != nil {
		return nil, err
	}
	_, err1 := keepBusy(ctx, callers, c.Duration/10)
	callers.Close()
	_, err2 := p.peaksUnderLoad(ctx, admin, c.Duration)
	if err := errors.Join(err1, err2); err != nil {
		return nil, fmt.Errorf("warming up: %w", err)
	}
	table := newSidesTable()
	megabytes := func(name string, client, server uint64) *bench.Measure {
		return table.record(name+", MB", float64(client)/1e6, float64(server)/1e6)
	}
	for range c.Rounds {
		unscraped, err1 := p.peaksUnderLoad(ctx, probes, c.Duration)
		peak, err2 := p.peaksUnderLoad(ctx, admin, c.Duration)
		idle, err3 := p.idleCPU(ctx, admin, 2*c.Duration)
		if err := errors.Join(err1, err2, err3); err != nil {
			return nil, err
		}
		megabytes("peak resident memory", peak[0].resident, peak[1].resident).Want(bench.AtMost(18))
		megabytes("peak private memory", peak[0].private, peak[1].private).Want(bench.AtMost(6))
		megabytes("peak anonymous memory", peak[0].anonymous, peak[1].anonymous)
		megabytes("peak resident memory if never scraped", unscraped[0].resident, unscraped[1].resident).Want(bench.AtMost(18))
		megabytes("peak private memory if never scraped", unscraped[0].private, unscraped[1].private).Want(bench.AtMost(6))
		// Kubernetes has no smaller amount of CPU than a thousandth of a core.
		table.record("CPU when idle, thousandths of a core", idle[0], idle[1]).Want(bench.AtMost(1))
	}
	return bench.Table(table), p.checkSecured(ctx)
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

// peaksUnderLoad returns the most memory that any reading shows.
func (p *pair) peaksUnderLoad(ctx context.Context, admin []adminRequest, length time.Duration) (peaks [2]footprint, err error) {
	if err := errors.Join(p.client.sidecar.ResetPeakMemory(), p.server.sidecar.ResetPeakMemory()); err != nil {
		return peaks, err
	}
	err = p.withAdminLoad(ctx, admin, footprintSpeedUp, func() error {
		var requests errgroup.Group
		requests.Go(func() error { _, err := p.paced(ctx, length); return err })
		_, err := every(memoryPause, length, func() error {
			return errors.Join(peaks[0].raise(p.client.sidecar), peaks[1].raise(p.server.sidecar))
		})
		return errors.Join(err, requests.Wait())
	})
	return peaks, err
}

// idleCPU returns thousandths of a core, with probes and scrapes at their real pace.
func (p *pair) idleCPU(ctx context.Context, admin []adminRequest, length time.Duration) ([2]float64, error) {
	pauseErr := proc.Pause(ctx, windDown)
	used, err := p.cpuDuring(func() error {
		return p.withAdminLoad(ctx, admin, 1, func() error { return proc.Pause(ctx, length) })
	})
	return [2]float64{bench.Millis(used[0]) / length.Seconds(), bench.Millis(used[1]) / length.Seconds()}, errors.Join(pauseErr, err)
}

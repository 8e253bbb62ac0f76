//go:build linux

package loopback

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/internal/standalone"
	"github.com/weirmesh/weir/internal/testport"
)

// Both are the most that the proxy allows.
const scrapedServices, scrapesAtOnce = 1000, 4

// scrapeScenario measures what a proxy's first scrapes add to its resident memory.
func scrapeScenario() bench.Scenario {
	return bench.Scenario{
		Name:  "scrape-memory",
		Title: "four scrapes at once, of a standalone proxy with 1,000 idle services",
		Run: func(ctx context.Context, s bench.Settings) (bench.Table, error) {
			weir, err := s.Weir()
			if err != nil {
				return nil, err
			}
			s.Subjects = []bench.Subject{weir}
			// The ports stay reserved, so the rounds share them.
			idle := make([]netip.AddrPort, scrapedServices-1)
			for i := range idle {
				if idle[i], err = testport.Reserve(); err != nil {
					return nil, err
				}
			}
			return subjects{}.each(func(ctx context.Context, t *trial) error { return t.measureScrapes(ctx, idle) })(ctx, s)
		},
	}
}

func (t *trial) measureScrapes(ctx context.Context, idle []netip.AddrPort) error {
	r, err := t.start(ctx, layout{backends: 1, needs: needs{MoreServices: idle}})
	if err != nil {
		return err
	}
	if err := errors.Join(standalone.AwaitReady(ctx, r.proxy, r.admin), r.proxy.ResetPeakMemory()); err != nil {
		return err
	}
	before, err1 := r.proxy.PeakMemory()
	var output atomic.Int64
	var scrapes errgroup.Group
	for range scrapesAtOnce {
		scrapes.Go(func() error {
			status, body, err := standalone.Get(ctx, r.admin, "/metrics")
			if err == nil && status != http.StatusOK {
				return fmt.Errorf("a scrape got %d: %.300q", status, body)
			}
			output.Add(int64(len(body)))
			return err
		})
	}
	err2 := scrapes.Wait()
	peak, err3 := r.proxy.PeakMemory()
	added, text := float64(peak-before), float64(output.Load())
	t.Record("peak memory added, over the four's output", added/text).Want(bench.AtMost(2))
	t.Record("peak memory added, MB", added/1e6)
	t.Record("the four's output, uncompressed, MB", text/1e6)
	t.Record("memory before, MB", float64(before)/1e6)
	return errors.Join(err1, err2, err3)
}

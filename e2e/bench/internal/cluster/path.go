//go:build linux

package cluster

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"

	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/bench/internal/pattern"
	"github.com/weirmesh/weir/e2e/internal/proc"
)

// endless is more bytes than any download has time for.
const endless = 1 << 50

// pathScenarios set a pair of sidecars against a pair of the released ones, where
// sharing a connection costs most: every load goes to one port of one pod. Nothing
// is pinned, since the link and the loads all need to run on time.
func pathScenarios() (all []bench.Scenario) {
	for _, s := range []struct {
		name, title string
		link        link
	}{
		{"path-direct", "no delay and no loss", link{}},
		{"path-1ms-loss", "a round trip of 1 ms and 1% loss each way", link{time.Millisecond, 0.01}},
		{"path-10ms-loss", "a round trip of 10 ms and 1% loss each way", link{10 * time.Millisecond, 0.01}},
	} {
		all = append(all, bench.Scenario{
			Name:          s.name,
			Title:         "HTTP/1.1 between meshed pods with " + s.title + ": 1,000 small requests a second on 64 connections, open loop, and downloads",
			Builds:        []string{linkPackage},
			NeedsReleased: true,
			MaxRounds:     3,
			Run:           inCluster(s.link.measure),
		})
	}
	return all
}

func (l link) measure(ctx context.Context, c *cluster) (bench.Table, error) {
	pairs, err := c.startBesideReleased(ctx, httpApp)
	if err != nil {
		return nil, err
	}
	for _, p := range pairs {
		err = errors.Join(err, p.client.network.useCubic(), p.server.network.useCubic())
	}
	if l != (link{}) {
		err = errors.Join(err, c.startLink(l, pairs))
	}
	if err != nil {
		return nil, err
	}
	table := bench.Table{{Subject: bench.Weir}, {Subject: "released", Peer: true}}
	if err := c.runPairs(ctx, table, pairs, c.Duration/5, preparePath); err != nil {
		return nil, err
	}
	if l != (link{}) {
		err = l.check(ctx)
	}
	return table, errors.Join(err, pairs[0].checkSecured(ctx), pairs[1].checkSecured(ctx))
}

func preparePath(ctx context.Context, p *pair) (pairTrial, error) {
	small, err := p.keptPaced(ctx)
	return func(ctx context.Context, length time.Duration, column *bench.Column) error {
		length /= 3 // for each of four loads
		alone, err := small.Run(ctx, length)
		if err != nil {
			return err
		}
		var beside []time.Duration
		besideRate, err := p.downloadDuring(func() (err error) {
			beside, err = small.Run(ctx, length)
			return err
		})
		if err := errors.Join(err, p.awaitQuiet(ctx)); err != nil {
			return err
		}
		one, err1 := p.goodput(ctx, 1, length)
		eight, err2 := p.goodput(ctx, 8, length)
		record := func(name string, value float64) { column.Record(name, value).Want(bench.BesideBestPeer()) }
		record("p50, ms", bench.Millis(bench.Percentile(alone, 50)))
		record("p99, ms", bench.Millis(bench.Percentile(alone, 99)))
		record("p50 beside a download, ms", bench.Millis(bench.Percentile(beside, 50)))
		record("p99 beside a download, ms", bench.Millis(bench.Percentile(beside, 99)))
		record("that download, MB a second", besideRate/1e6)
		record("one download, MB a second", one/1e6)
		record("eight downloads, MB a second", eight/1e6)
		return errors.Join(err1, err2)
	}, err
}

// goodput is the bytes a second of some downloads at once.
func (p *pair) goodput(ctx context.Context, downloads int, length time.Duration) (float64, error) {
	var total atomic.Int64
	var running errgroup.Group
	for range downloads {
		running.Go(func() error {
			rate, err := p.downloadDuring(func() error { return proc.Pause(ctx, length) })
			total.Add(int64(rate))
			return err
		})
	}
	err := running.Wait()
	return float64(total.Load()), errors.Join(err, p.awaitQuiet(ctx))
}

// awaitQuiet keeps what is left of a download, in the sockets and on the link, out of
// the next load. It returns after a pause in which the pods sent and got next to nothing.
func (p *pair) awaitQuiet(ctx context.Context) error {
	const pause, nextToNothing = 100 * time.Millisecond, 10 // packets
	self, err := procfs.Self()
	if err != nil {
		return err
	}
	var earlier uint64
	return proc.AwaitWithin(ctx, proc.Patience, pause, "the downloads' last packets", func() (bool, error) {
		devices, err := self.NetDev()
		var packets uint64
		for _, pod := range p.pods() {
			packets += devices[pod.network.name].RxPackets + devices[pod.network.name].TxPackets
		}
		quiet := packets-earlier <= nextToNothing
		earlier = packets
		return quiet, err
	})
}

// downloadDuring starts work once a download's head has come, and returns the bytes
// a second that came meanwhile.
func (p *pair) downloadDuring(work func() error) (float64, error) {
	conn, err := p.dial()
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	_, err = fmt.Fprintf(conn, "GET /%d HTTP/1.1\r\nHost: service\r\n\r\n", endless)
	if err := errors.Join(err, conn.SetDeadline(time.Now().Add(proc.Patience))); err != nil {
		return 0, err
	}
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // closing the body would read it all
	if err != nil {
		return 0, err
	}
	if reply.StatusCode != http.StatusOK {
		return 0, fmt.Errorf("the download's reply is %s", reply.Status)
	}
	var working errgroup.Group
	working.Go(func() error {
		defer conn.Close()
		return work()
	})
	start := time.Now()
	size, err := pattern.Check(reply.Body, endless)
	elapsed := time.Since(start)
	if errors.Is(err, net.ErrClosed) {
		err = nil
	}
	return float64(size) / elapsed.Seconds(), errors.Join(err, working.Wait())
}

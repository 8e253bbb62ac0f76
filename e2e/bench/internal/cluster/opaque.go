//go:build linux

package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/bench/internal/pattern"
	"github.com/weirmesh/weir/e2e/internal/proc"
)

const (
	gibibyte = 1 << 30
	// bulkBytesPerSecond sizes a download so that it lasts about as long as a trial.
	bulkBytesPerSecond = gibibyte / 2
	smallReplyBytes    = 64

	heldConnections = 15_000
	// heldPatience is how long one more connection may take before it counts as refused.
	heldPatience = 5 * time.Second
)

func prepareBulk(_ context.Context, p *pair) (pairTrial, error) {
	return func(_ context.Context, length time.Duration, column *bench.Column) error {
		conn, err := p.open(proc.Patience) // any handshake is left out
		if err != nil {
			return err
		}
		size, start := int64(bulkBytesPerSecond*length.Seconds()), time.Now()
		used, err := p.cpuDuring(func() error { return pattern.Download(conn, size, start.Add(length+proc.Patience)) })
		gibibytes := float64(size) / gibibyte
		column.Record("CPU per GiB, both proxies, ms", bench.Millis(used[0]+used[1])/gibibytes).Want(bench.OfBestPeer(1))
		column.Record("the client's proxy, ms", bench.Millis(used[0])/gibibytes)
		column.Record("the server's proxy, ms", bench.Millis(used[1])/gibibytes)
		column.Record("GiB a second", gibibytes/time.Since(start).Seconds())
		return err
	}, nil
}

// open returns a new connection that has made one small exchange.
func (p *pair) open(patience time.Duration) (*net.TCPConn, error) {
	conn, err := p.dial()
	if err != nil {
		return nil, err
	}
	if err := pattern.Exchange(conn, smallReplyBytes, time.Now().Add(patience)); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// newConnectionScenario sets the sidecars' CPU for a short connection against that
// for an exchange on a kept one. They have one core, and all else another.
func newConnectionScenario() bench.Scenario {
	return bench.Scenario{
		Name:  "mesh-new-connection",
		Title: "opaque TCP between meshed pods, one caller: connect, one small exchange and close, against that exchange on a kept connection",
		Brief: true, Repeats: steadyRepeats,
		Run: inCluster(func(ctx context.Context, c *cluster) (bench.Table, error) {
			if err := c.pin(); err != nil {
				return nil, err
			}
			p, err := c.startMeshedPair(ctx, patternApp)
			if err != nil {
				return nil, err
			}
			table := bench.NewTable(bench.Weir)
			err = c.runPairs(ctx, table, []*pair{p}, c.Duration, prepareNewConnections)
			return table, errors.Join(err, p.checkSecured(ctx))
		}),
	}
}

func prepareNewConnections(_ context.Context, p *pair) (pairTrial, error) {
	kept, err := p.open(proc.Patience)
	return func(_ context.Context, length time.Duration, column *bench.Column) error {
		exchange, err1 := p.microsEach(length, func() error { return pattern.Exchange(kept, smallReplyBytes, time.Now().Add(proc.Patience)) })
		connection, err2 := p.microsEach(length, func() error {
			conn, err := p.open(proc.Patience)
			if err != nil {
				return err
			}
			return conn.Close()
		})
		column.Record("a new connection, in exchanges on a kept one", connection/exchange).Want(bench.MedianAtMost(4))
		column.Record("the same, less the exchange that it carries", connection/exchange-1)
		column.Record("CPU for a new connection, both sidecars, µs", connection)
		column.Record("CPU for an exchange, both sidecars, µs", exchange)
		return errors.Join(err1, err2)
	}, errors.Join(err, p.reusePorts())
}

// microsEach repeats a step for a while, and returns both proxies' CPU for one.
func (p *pair) microsEach(length time.Duration, step func() error) (float64, error) {
	steps := 0
	used, err := p.cpuDuring(func() (err error) {
		for end := time.Now().Add(length); err == nil && time.Now().Before(end); steps++ {
			err = step()
		}
		return err
	})
	return bench.Micros(used[0]+used[1]) / float64(steps), err
}

// heldScenario measures how many connections two sidecars hold, and what an idle
// one adds to their resident memory.
func heldScenario() bench.Scenario {
	return bench.Scenario{
		Name:      "mesh-held-connections",
		Title:     "up to 15,000 opaque TCP connections between two meshed pods make one exchange each, and stay; Weir's figure is the greater of the two sidecars'",
		MaxRounds: 1,
		Run:       inCluster(measureHeld),
	}
}

func measureHeld(ctx context.Context, c *cluster) (bench.Table, error) {
	p, err := c.startMeshedPair(ctx, patternApp)
	if err != nil {
		return nil, err
	}
	// The first connection brings the sidecars' code into memory.
	first, err := p.open(proc.Patience)
	if err != nil {
		return nil, fmt.Errorf("warming up: %w", err)
	}
	defer first.Close()
	if err := p.checkSecured(ctx); err != nil {
		return nil, err
	}
	before, err1 := p.residentMemory()
	var held []*net.TCPConn
	for len(held) < heldConnections {
		conn, err := p.open(heldPatience)
		if err != nil {
			progress("connection %d failed: %v", len(held)+1, err)
			break
		}
		defer conn.Close()
		held = append(held, conn)
	}
	if len(held) == 0 {
		return nil, errors.New("only the first connection could be opened")
	}
	err2 := proc.Pause(ctx, c.Duration)
	after, err3 := p.residentMemory()
	working, deadline := 0.0, time.Now().Add(proc.Patience)
	for _, conn := range held {
		if err := pattern.Exchange(conn, smallReplyBytes, deadline); err == nil {
			working++
		}
	}
	table, n := newSidesTable(), float64(len(held))
	table.record("connections opened", n, n)
	table.record("connections that still work", working, working).Want(bench.AtLeast(heldConnections))
	table.record("memory per idle connection, bytes", (after[0]-before[0])/n, (after[1]-before[1])/n).Want(bench.AtMost(2048))
	table.record("memory before, MB", before[0]/1e6, before[1]/1e6)
	table.record("memory after, MB", after[0]/1e6, after[1]/1e6)
	return bench.Table(table), errors.Join(err1, err2, err3)
}

// residentMemory is each proxy's bytes, in the order of [pair.pods].
func (p *pair) residentMemory() ([2]float64, error) {
	client, err1 := p.client.sidecar.ResidentMemory()
	server, err2 := p.server.sidecar.ResidentMemory()
	return [2]float64{float64(client), float64(server)}, errors.Join(err1, err2)
}

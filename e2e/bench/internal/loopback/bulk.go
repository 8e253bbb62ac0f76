//go:build linux

package loopback

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/bench/internal/pattern"
	"github.com/weirmesh/weir/e2e/internal/proc"
)

const (
	gibibyte = 1 << 30
	// bulkBytesPerSecond sizes a stream so that it lasts about as long as a trial.
	bulkBytesPerSecond = 2 * gibibyte
)

// bulkScenario measures the CPU that a tunnel takes to pass one long stream.
func bulkScenario() bench.Scenario {
	return bench.Scenario{
		Name:  "tunnel-bulk",
		Title: "a TCP tunnel, one download as fast as it goes",
		Brief: true,
		Run: subjects{without: "nginx"}.each(func(ctx context.Context, t *trial) error {
			listener, address, err := proc.Listen()
			if err != nil {
				return err
			}
			defer listener.Close()
			go func() { _ = pattern.Serve(listener) }() // a failure shows in the download
			r, err := t.start(ctx, layout{running: []netip.AddrPort{address}, needs: needs{Tunnel: true, Bulk: true}})
			if err != nil {
				return err
			}
			size := int64(bulkBytesPerSecond * t.Duration.Seconds())
			if err := download(r.address, size/8); err != nil {
				return fmt.Errorf("warming up: %w", err)
			}
			var elapsed time.Duration
			cpu, err := proc.CPUDuring(func() error {
				defer func(start time.Time) { elapsed = time.Since(start) }(time.Now())
				return download(r.address, size)
			}, r.proxy)
			gibibytes := float64(size) / gibibyte
			t.Record("CPU per GiB, ms", bench.Millis(cpu[0])/gibibytes).Want(bench.OfBestPeer(1))
			t.Record("GiB a second", gibibytes/elapsed.Seconds())
			return err
		}),
	}
}

func download(address netip.AddrPort, size int64) error {
	conn, err := net.DialTCP("tcp4", nil, net.TCPAddrFromAddrPort(address))
	if err != nil {
		return err
	}
	return pattern.Download(conn, size, time.Now().Add(proc.Patience))
}

//go:build linux

package loopback

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/internal/caller"
)

// latencySamples is the fewest requests in a trial at the standard duration,
// which puts ten beyond the 99th percentile.
const latencySamples = 1000

// latencyScenario measures latency under an open-loop load, through each
// subject and with no proxy.
//
// The ratios are of whole latencies. They rank the subjects as the added ones
// do, and stay meaningful when noise takes a difference to zero or below.
func latencyScenario(rate, repeats int, also ...string) bench.Scenario {
	return bench.Scenario{
		Name:    fmt.Sprintf("latency-%d", rate),
		Title:   fmt.Sprintf("HTTP/1.1, open loop at %d requests a second on %d connections", rate, usualConnections),
		Brief:   true,
		Repeats: repeats,
		Run: subjects{also: append(also, fasthttpName, relayName), direct: true}.each(func(ctx context.Context, t *trial) error {
			r, err := t.start(ctx, layout{backends: 1})
			if err != nil {
				return err
			}
			load := caller.Paced{Connections: usualConnections, Rate: rate, Body: bench.Reply, Dial: func() (*net.TCPConn, error) {
				return net.DialTCP("tcp4", nil, net.TCPAddrFromAddrPort(r.address))
			}}
			interval := time.Second / time.Duration(rate)
			stretch := max(1, int(latencySamples*interval/(bench.StandardDuration/10)))
			latencies, err := load.Run(ctx, warmUp+t.Duration*time.Duration(stretch))
			if err != nil {
				return err
			}
			latencies = latencies[warmUp/interval:]
			p50, p99 := bench.Micros(bench.Percentile(latencies, 50)), bench.Micros(bench.Percentile(latencies, 99))
			t.Record("p50, µs", p50).Want(bench.OfBestPeer(1))
			t.Record("p99, µs", p99).Want(bench.OfBestPeer(1))
			t.Record("added to p50, µs", p50).LessLast()
			t.Record("added to p99, µs", p99).LessLast()
			return nil
		}),
	}
}

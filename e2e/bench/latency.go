//go:build linux

package main

import (
	"context"
	"fmt"
	"math"
	"net"
	"slices"
	"time"

	"github.com/weirmesh/weir/e2e/internal/caller"
)

// latencySamples is the fewest requests in a trial at the standard duration,
// which puts ten beyond the 99th percentile.
const latencySamples = 1000

func latencyScenarios() []scenario { return []scenario{latencyScenario(1000), latencyScenario(10_000)} }

// latencyScenario measures latency under an open-loop load, through each
// subject and with no proxy.
//
// The ratios are of whole latencies. They rank the subjects as the added ones
// do, and stay meaningful when noise takes a difference to zero or below.
func latencyScenario(rate int) scenario {
	s := scenario{
		brief: true,
		measures: []measure{
			{name: "p50, µs", compare: true, target: ofBestPeer(1)},
			{name: "p99, µs", compare: true, target: ofBestPeer(1)},
		},
		trial: func(ctx context.Context, t *trial) ([]float64, error) {
			r, err := t.start(ctx, layout{backends: 1})
			if err != nil {
				return nil, err
			}
			load := caller.Paced{Connections: usualConnections, Rate: rate, Body: replyBody, Dial: func() (*net.TCPConn, error) {
				return net.DialTCP("tcp4", nil, net.TCPAddrFromAddrPort(r.address))
			}}
			interval := time.Second / time.Duration(rate)
			stretch := max(1, int(latencySamples*interval/(standardDuration/10)))
			latencies, err := load.Run(ctx, warmUp+t.duration*time.Duration(stretch))
			if err != nil {
				return nil, err
			}
			latencies = latencies[warmUp/interval:]
			return []float64{quantile(latencies, 0.5), quantile(latencies, 0.99)}, nil
		},
	}
	return scenario{
		name:   fmt.Sprintf("latency-%d", rate),
		title:  fmt.Sprintf("HTTP/1.1, open loop at %d requests a second on %d connections", rate, usualConnections),
		guests: []string{fasthttpName, httputilName, relayName},
		whole: func(ctx context.Context, b *bench) (scenarioResult, error) {
			all := *b
			all.subjects = append(slices.Clone(b.subjects), subject{name: "direct"})
			result, err := all.runScenario(ctx, s)
			for _, m := range result.Measures {
				result.Measures = append(result.Measures, overLast("added to "+m.Name, m.Figures))
			}
			return result, err
		},
	}
}

// overLast takes the last subject's value from each one's, round by round.
func overLast(name string, figures []figure) measureResult {
	baseline, added := figures[len(figures)-1].Values, make([]figure, len(figures))
	for i, f := range figures {
		added[i] = figure{Subject: f.Subject, Peer: f.Peer}
		for round, value := range f.Values {
			added[i].Values = append(added[i].Values, value-baseline[round])
		}
	}
	return measure{name: name}.judge(added)
}

// quantile returns, in microseconds, the least latency that a share q of them
// do not exceed.
func quantile(latencies []time.Duration, q float64) float64 {
	sorted := slices.Sorted(slices.Values(latencies))
	return sorted[int(math.Ceil(q*float64(len(sorted))))-1].Seconds() * 1e6
}

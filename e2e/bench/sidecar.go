//go:build linux

package main

import (
	"context"
	"fmt"
	"slices"
)

// sidecarScenarios measure two injected sidecars, with mutual TLS between them.
func sidecarScenarios() []scenario {
	programs := clusterPrograms()
	if programs != nil {
		programs = append(programs, "nginx", "haproxy")
	}
	return []scenario{
		{
			name: "sidecar-footprint", programs: programs, whole: sidecarFootprint,
			title: "two injected sidecars with mutual TLS, scraped and probed, at 1,000 requests a second and then idle; Weir's figure is the greater of the two",
		},
		{
			name: "sidecar-cpu-limit", programs: programs, whole: sidecarCPULimit,
			title: "the same two at 1,000 requests a second, open loop, each under a CPU limit; Weir's figure is under a quarter of the chart's",
		},
		{
			name: "mutual-tls", programs: programs, whole: mutualTLSCost, brief: true,
			title: "HTTP/1.1, 64 connections, through two proxies in two pods with mutual TLS between them",
		},
	}
}

// keyedMeasure is a measure, and the name that e2e/scale has for it.
type keyedMeasure struct {
	key string
	measure
}

// judgeColumns takes each subject's values from the column of the same index.
func judgeColumns(subjects []figure, columns []clusterFigures, rows []keyedMeasure) (result scenarioResult, err error) {
	for _, row := range rows {
		figures := slices.Clone(subjects)
		for i := range figures {
			if figures[i].Values = columns[i][row.key]; len(figures[i].Values) == 0 {
				return result, fmt.Errorf("e2e/scale gave no figure for %q", row.name)
			}
		}
		result.Rounds, result.Measures = len(figures[0].Values), append(result.Measures, row.judge(figures))
	}
	return result, nil
}

func sidecarFootprint(ctx context.Context, b *bench) (scenarioResult, error) {
	sides, err := b.runScale(ctx, "footprint")
	if err != nil {
		return scenarioResult{}, err
	}
	greater := clusterFigures{}
	for key, values := range sides[0] {
		for round, value := range values {
			greater[key] = append(greater[key], max(value, sides[1][key][round]))
		}
	}
	subjects := []figure{{Subject: weirName}, {Subject: "the client's"}, {Subject: "the server's"}}
	return judgeColumns(subjects, []clusterFigures{greater, sides[0], sides[1]}, []keyedMeasure{
		{"resident", measure{name: "peak resident memory, MB", target: atMost(20)}},
		{"private", measure{name: "peak private memory, MB", target: atMost(8)}},
		{"anonymous", measure{name: "peak anonymous memory, MB"}},
		{"resident unscraped", measure{name: "peak resident memory if never scraped, MB", target: atMost(20)}},
		{"private unscraped", measure{name: "peak private memory if never scraped, MB", target: atMost(8)}},
		// Kubernetes has no smaller amount of CPU than a thousandth of a core.
		{"idle", measure{name: "CPU when idle, thousandths of a core", target: atMost(1)}},
	})
}

func sidecarCPULimit(ctx context.Context, b *bench) (scenarioResult, error) {
	limits, err := b.runScale(ctx, "cpu-limit")
	if err != nil {
		return scenarioResult{}, err
	}
	subjects := []figure{{Subject: weirName}, {Subject: "a limit near its use"}, {Subject: "no limit"}}
	return judgeColumns(subjects, limits, []keyedMeasure{
		{"limit", measure{name: "limit, thousandths of a core"}},
		{"used", measure{name: "used by the busier sidecar, thousandths of a core"}},
		{"periods", measure{name: "periods of 100 ms under the limit, of both"}},
		// A limit delays a request in no other way, and this count has none of the machine's noise.
		{"throttled", measure{name: "throttled periods", target: atMost(0)}},
		{"p50", measure{name: "p50, ms"}},
		{"p99", measure{name: "p99, ms"}},
		{"p99.9", measure{name: "p99.9, ms"}},
		{"p100", measure{name: "slowest, ms"}},
	})
}

func mutualTLSCost(ctx context.Context, b *bench) (scenarioResult, error) {
	pairs, err := b.runScale(ctx, "mutual-tls")
	if err != nil {
		return scenarioResult{}, err
	}
	return judgeColumns([]figure{{Subject: weirName}, {Subject: "haproxy", Peer: true}}, pairs, []keyedMeasure{
		{"request", measure{name: "CPU per request, both proxies, µs", compare: true, target: ofBestPeer(0.9)}},
		{"client", measure{name: "the client's proxy, µs"}},
		{"server", measure{name: "the server's proxy, µs"}},
		{"rate", measure{name: "requests a second", higherIsBetter: true}},
		{"busy", measure{name: "proxies busy, % of a core"}},
	})
}

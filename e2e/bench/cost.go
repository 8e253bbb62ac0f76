//go:build linux

package main

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/weirmesh/weir/e2e/internal/backend"
)

const (
	// warmUp fills the pools and lets heaps reach their size before a measurement.
	warmUp = 200 * time.Millisecond

	usualConnections = 64
	pipelineDepth    = 8
	largeHeadBytes   = 1 << 10
	largeReplyBytes  = 16 << 10
)

// costCase is a load from wrk, under which CPU per request is measured.
type costCase struct {
	name, title string
	load        wrkLoad
	layout      layout
	target      float64 // of the best peer
	guests      []string
	without     string
	repeats     int
}

func costScenarios() (scenarios []scenario) {
	usual := wrkLoad{connections: usualConnections}
	guests := []string{fasthttpName, relayName}
	for _, c := range []costCase{
		{
			name: "http1-64", title: "HTTP/1.1, 64 connections, 13-byte replies",
			load: usual, target: 0.8, repeats: 4, guests: []string{fasthttpName, httputilName, relayName},
		},
		{
			name: "http1-1", title: "HTTP/1.1, one connection",
			load: wrkLoad{connections: 1}, target: 1, guests: guests,
		},
		{
			name: "http1-1000", title: "HTTP/1.1, 1,000 connections",
			load: wrkLoad{connections: 1000}, target: 1, guests: guests,
		},
		{
			name: "http1-large-head", title: "HTTP/1.1, 64 connections, request heads of 1 KiB",
			load: wrkLoad{connections: usualConnections, fields: browserFields()}, target: 1, guests: guests,
		},
		{
			name: "http1-large-reply", title: "HTTP/1.1, 64 connections, replies of 16 KiB",
			load: usual, target: 1, guests: guests,
			layout: layout{config: backend.Config{Body: strings.Repeat("0123456789abcdef", largeReplyBytes/16)}, needs: needs{ReplyBuffer: 2 * largeReplyBytes}},
		},
		{
			name: "http1-pipelined", title: "HTTP/1.1, 64 connections; a proxy that can do so pipelines upstream, 8 deep",
			load: usual, target: 0.65, guests: []string{fasthttpName},
			layout: layout{needs: needs{PipelinedConnections: usualConnections / pipelineDepth}},
		},
		{
			name: "tunnel-small", title: "a TCP tunnel, 64 connections, small requests and replies",
			load: usual, target: 1, guests: []string{relayName}, without: "nginx",
			layout: layout{needs: needs{Tunnel: true}},
		},
		// This is last, since the kernel holds its connections for a minute afterwards.
		// The relay would dial for each of them, so it is no floor here.
		{
			name: "http1-close", title: "HTTP/1.1, 64 callers, a connection for each request",
			load: wrkLoad{connections: usualConnections, fields: []string{"Connection: close"}}, target: 1, guests: []string{fasthttpName},
			layout: layout{needs: needs{ShortConnections: true}},
		},
	} {
		scenarios = append(scenarios, c.scenario())
	}
	return scenarios
}

func (c costCase) scenario() scenario {
	c.layout.backends = 1
	return scenario{
		name:     c.name,
		title:    c.title,
		programs: []string{"wrk"},
		guests:   c.guests,
		without:  c.without,
		brief:    true,
		repeats:  c.repeats,
		measures: costMeasures(c.target),
		trial: func(ctx context.Context, t *trial) ([]float64, error) {
			r, err := t.start(ctx, c.layout)
			if err != nil {
				return nil, err
			}
			return c.load.cost(ctx, r, t.duration)
		},
	}
}

// browserFields is what a browser sends through an ingress, with a cookie that
// brings the head to [largeHeadBytes].
func browserFields() []string {
	fields := []string{
		"User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
		"Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
		"Accept-Language: en-GB,en;q=0.9",
		"Accept-Encoding: gzip, deflate, br, zstd",
		"Cache-Control: max-age=0",
		"Referer: https://shop.example/catalogue/garden?page=2",
		"Sec-Fetch-Dest: document",
		"Sec-Fetch-Mode: navigate",
		"Sec-Fetch-Site: same-origin",
		"Traceparent: 00-5d1c0e7a93b84f26a1c47e0b2f9d6c38-7b3e91d04ac5f268-01",
		"X-Forwarded-For: 192.0.2.17",
		"X-Forwarded-Proto: https",
		"X-Request-Id: 3f6b2c1e-8a47-4d90-b5e3-1c7a9f02d846",
		"Cookie: session=",
	}
	size := len(wrkLoad{fields: fields}.head(netip.MustParseAddrPort("127.0.0.1:40000")))
	fields[len(fields)-1] += strings.Repeat("c", largeHeadBytes-size)
	return fields
}

// workersScenario is the usual load on Weir alone, with one loop on one core and
// with two on two.
func workersScenario() scenario {
	s := costCase{load: wrkLoad{connections: usualConnections}}.scenario()
	s.measures[0].target = nil
	return scenario{
		name:     "workers",
		title:    fmt.Sprintf("HTTP/1.1, %d connections; two workers get two cores, one of them the load's unless there is a third", usualConnections),
		programs: s.programs,
		whole: func(ctx context.Context, b *bench) (scenarioResult, error) {
			i := slices.IndexFunc(b.subjects, func(s subject) bool { return s.name == weirName })
			if i < 0 {
				return scenarioResult{}, errNoSubject
			}
			two, both := b.subjects[i], *b
			two.name, two.workers = "weir, 2 workers", 2
			both.subjects = []subject{b.subjects[i], two}
			return both.runScenario(ctx, s)
		},
	}
}

// costMeasures sets Weir's CPU per request a target, as a ratio to the best peer's.
func costMeasures(target float64) []measure {
	return []measure{
		{name: "CPU per request, µs", compare: true, target: ofBestPeer(target)},
		{name: "requests a second", higherIsBetter: true},
		{name: "proxy busy, % of a core"},
	}
}

func costValues(requests int, cpu, elapsed time.Duration) []float64 {
	return []float64{cpu.Seconds() * 1e6 / float64(requests), float64(requests) / elapsed.Seconds(), 100 * cpu.Seconds() / elapsed.Seconds()}
}

//go:build linux

package loopback

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/weirmesh/weir/e2e/bench/internal/bench"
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

func costScenarios() []bench.Scenario {
	usual, withGo := wrkLoad{connections: usualConnections}, subjects{also: []string{fasthttpName, relayName}}
	withFastHTTP := subjects{also: []string{fasthttpName}}
	cost := func(name, title string, which subjects, load wrkLoad, l layout, ofBestPeer float64) bench.Scenario {
		return bench.Scenario{Name: name, Title: title, Programs: []string{"wrk"}, Brief: true, Run: which.each(load.cost(l, bench.OfBestPeer(ofBestPeer)))}
	}
	first := bench.Scenario{
		Name: "http1-64", Title: "HTTP/1.1, 64 connections, 13-byte replies", Programs: []string{"wrk"}, Brief: true, Repeats: 4,
		Run: subjects{also: []string{traefikName, fasthttpName, httputilName, relayName}}.each(usual.cost(layout{}, bench.OfBestPeer(1), bench.Of(relayName, 1.05))),
	}
	largeReply := backend.Config{Body: strings.Repeat("0123456789abcdef", largeReplyBytes/16)}
	return []bench.Scenario{
		first,
		cost("http1-1", "HTTP/1.1, one connection", withGo, wrkLoad{connections: 1}, layout{}, 1),
		cost("http1-1000", "HTTP/1.1, 1,000 connections", withGo, wrkLoad{connections: 1000}, layout{}, 1),
		cost("http1-large-head", "HTTP/1.1, 64 connections, request heads of 1 KiB",
			withGo, wrkLoad{usualConnections, browserFields()}, layout{}, 1),
		cost("http1-large-reply", "HTTP/1.1, 64 connections, replies of 16 KiB",
			withGo, usual, layout{config: largeReply, needs: needs{ReplyBuffer: 2 * largeReplyBytes}}, 1),
		cost("http1-pipelined", "HTTP/1.1, 64 connections; a proxy that can do so pipelines upstream, 8 deep",
			withFastHTTP, usual, layout{needs: needs{PipelinedConnections: usualConnections / pipelineDepth}}, 0.65),
		cost("tunnel-small", "a TCP tunnel, 64 connections, small requests and replies",
			subjects{also: []string{relayName}, without: "nginx"}, usual, layout{needs: needs{Tunnel: true}}, 1),
		// This is last, since the kernel holds its connections for a minute afterwards.
		// The relay would dial for each of them, so it is no floor here.
		cost("http1-close", "HTTP/1.1, 64 callers, a connection for each request",
			withFastHTTP, wrkLoad{usualConnections, []string{"Connection: close"}}, layout{needs: needs{ShortConnections: true}}, 1),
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
func workersScenario() bench.Scenario {
	return bench.Scenario{
		Name:     "workers",
		Title:    fmt.Sprintf("HTTP/1.1, %d connections; two workers get two cores, one of them the load's unless there is a third", usualConnections),
		Programs: []string{"wrk"},
		Brief:    true,
		Run: func(ctx context.Context, s bench.Settings) (bench.Table, error) {
			one, err := s.Weir()
			if err != nil {
				return nil, err
			}
			two := one
			two.Name, two.Workers = "weir, 2 workers", 2
			s.Subjects = []bench.Subject{one, two}
			return subjects{}.each(wrkLoad{connections: usualConnections}.cost(layout{}, bench.Target{}))(ctx, s)
		},
	}
}

// recordCost is for a load as fast as it goes. The targets are for CPU per request.
func (t *trial) recordCost(requests int, cpu, elapsed time.Duration, targets ...bench.Target) {
	for _, target := range targets {
		name := "CPU per request, µs"
		if target.Base != "" {
			name = "CPU per request beside the " + target.Base + ", µs"
		}
		t.Record(name, bench.Micros(cpu)/float64(requests)).Want(target)
	}
	t.Record("requests a second", float64(requests)/elapsed.Seconds())
	t.Record("proxy busy, % of a core", 100*cpu.Seconds()/elapsed.Seconds())
}

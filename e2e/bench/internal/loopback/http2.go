//go:build linux

package loopback

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os/exec"
	"regexp"
	"strconv"
	"time"

	"github.com/weirmesh/weir/e2e/bench/configs"
	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/standalone"
	"github.com/weirmesh/weir/internal/testport"
)

const (
	h2Connections = 8
	h2Streams     = 8
)

// http2Scenario measures CPU per request with HTTP/2 on both sides.
//
// The backend is nginx, whose own count of requests is checked against h2load's replies, statuses and body bytes.
// nginx is not measured as a proxy, since it shares no HTTP/2 connection among requests.
func http2Scenario() bench.Scenario {
	return bench.Scenario{
		Name:     "http2-8x8",
		Title:    fmt.Sprintf("HTTP/2, %d connections of %d streams, %d-byte replies", h2Connections, h2Streams, len(bench.Reply)),
		Programs: []string{"h2load", "nginx"},
		Brief:    true,
		// nginx does not share an HTTP/2 connection among requests.
		Run: subjects{without: "nginx"}.each(func(ctx context.Context, t *trial) error {
			server, err := startH2Backend(ctx, t.group)
			if err != nil {
				return err
			}
			r, err := t.start(ctx, layout{running: []netip.AddrPort{server.Listen}, needs: needs{HTTP2: true}})
			if err != nil {
				return err
			}
			if err := sampleH2Reply(ctx, r.address); err != nil {
				return err
			}
			if _, err := runH2load(ctx, r, server, warmUp); err != nil {
				return fmt.Errorf("warming up: %w", err)
			}
			run, err := runH2load(ctx, r, server, t.Duration)
			t.recordCost(run.succeeded, run.cpu, t.Duration, bench.OfBestPeer(0.85))
			return err
		}),
	}
}

func startH2Backend(ctx context.Context, group *proc.Group) (configs.Backend, error) {
	listen, err1 := testport.Reserve()
	status, err2 := testport.Reserve()
	b := configs.Backend{Dir: group.Path(""), Body: bench.Reply, Listen: listen, HTTP2: true, Status: status}
	argv, err3 := b.Configure(group.Path("backend.conf"))
	if err := errors.Join(err1, err2, err3); err != nil {
		return b, err
	}
	process, err := group.StartArgs("the backend", argv...)
	if err != nil {
		return b, err
	}
	return b, process.AwaitListening(ctx, status)
}

var nginxRequests = regexp.MustCompile(`requests\n \d+ \d+ (\d+)`)

// requestsServed counts those that ask for the count too.
func requestsServed(ctx context.Context, b configs.Backend) (n int, err error) {
	_, text, err := standalone.Get(ctx, b.Status, "/")
	if err != nil {
		return 0, err
	}
	err = scan(text, nginxRequests, &n)
	return n, err
}

// scan reads a number for each of a pattern's groups.
func scan(text string, pattern *regexp.Regexp, numbers ...*int) (err error) {
	match := pattern.FindStringSubmatch(text)
	if match == nil {
		return fmt.Errorf("nothing matches %q in:\n%s", pattern, text)
	}
	for i := 0; i < len(numbers) && err == nil; i++ {
		*numbers[i], err = strconv.Atoi(match[i+1])
	}
	return err
}

// h2loadRun is h2load's totals, and what they cost the proxy.
type h2loadRun struct {
	succeeded, failed, ok, dataBytes int

	cpu    time.Duration
	served int // requests that the backend counted
}

var h2loadTotals = regexp.MustCompile(`(?s)(\d+) succeeded, (\d+) failed.*status codes: (\d+) 2xx.*\((\d+)\) data`)

func runH2load(ctx context.Context, r *rig, server configs.Backend, duration time.Duration) (run h2loadRun, err error) {
	cmd := exec.CommandContext(ctx, "h2load", "--clients", strconv.Itoa(h2Connections), "--max-concurrent-streams", strconv.Itoa(h2Streams),
		"--duration", fmt.Sprintf("%dms", duration.Milliseconds()), "http://"+r.address.String()+"/")

	var output string
	before, err1 := requestsServed(ctx, server)
	cpu, err2 := proc.CPUDuring(func() (err error) {
		output, err = proc.Output(cmd)
		return err
	}, r.proxy)
	after, err3 := requestsServed(ctx, server)
	if err := errors.Join(err1, err2, err3); err != nil {
		return run, err
	}
	run.cpu, run.served = cpu[0], after-before-1
	if err := scan(output, h2loadTotals, &run.succeeded, &run.failed, &run.ok, &run.dataBytes); err != nil {
		return run, err
	}
	if err := run.check(); err != nil {
		return run, fmt.Errorf("%w\n%s", err, output)
	}
	return run, nil
}

// check is as [wrkRun.check].
func (r h2loadRun) check() error {
	const underWay = h2Connections * h2Streams
	switch size := len(bench.Reply); {
	case r.succeeded == 0 || r.failed > 0 || r.ok < r.succeeded:
		return fmt.Errorf("h2load counted %d replies, %d of them 2xx, and %d failures", r.succeeded, r.ok, r.failed)
	case r.served < r.succeeded || r.served > r.succeeded+2*underWay:
		return fmt.Errorf("h2load counted %d replies, but the backend %d requests", r.succeeded, r.served)
	case r.dataBytes < r.succeeded*size || r.dataBytes > (r.succeeded+underWay)*size:
		return fmt.Errorf("h2load read %d bytes, which is not %d bodies of %d", r.dataBytes, r.succeeded, size)
	}
	return nil
}

func sampleH2Reply(ctx context.Context, address netip.AddrPort) error {
	var h2c http.Protocols
	h2c.SetUnencryptedHTTP2(true)
	client := http.Client{Transport: &http.Transport{Protocols: &h2c}, Timeout: patience}
	defer client.CloseIdleConnections()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address.String(), http.NoBody)
	if err != nil {
		return err
	}
	reply, err := client.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err == nil && (reply.StatusCode != http.StatusOK || string(body) != bench.Reply) {
		return fmt.Errorf("the sample reply is not the backend's: %s %.300q", reply.Status, body)
	}
	return err
}

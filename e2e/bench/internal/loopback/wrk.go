//go:build linux

package loopback

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/internal/proc"
)

// wrkLoad is some connections, each sending GETs as fast as they are answered.
type wrkLoad struct {
	connections int
	fields      []string // besides Host
}

// head is the request, as wrk sends it but for the order of its fields.
func (l wrkLoad) head(address netip.AddrPort) string {
	lines := append([]string{"GET / HTTP/1.1", "Host: " + address.String()}, l.fields...)
	return strings.Join(lines, "\r\n") + "\r\n\r\n"
}

// wrkScript makes wrk end with its totals as JSON. It has no hook per reply,
// which would make wrk parse each one in Lua and so change the load.
const wrkScript = `function done(summary)
  local e = summary.errors
  io.write(string.format('\n{"Requests":%d,"Bytes":%d,"Microseconds":%d,"Errors":%d}',
    summary.requests, summary.bytes, summary.duration, e.connect + e.read + e.write + e.status + e.timeout))
end
`

// wrkRun is wrk's totals.
type wrkRun struct {
	Requests, Bytes, Microseconds, Errors int

	served int // requests that the backend counted
}

// reading is a rig's running totals.
type reading struct {
	at     time.Time
	served int
	cpu    time.Duration
}

func (r *rig) read() (reading, error) {
	stats, statsErr := r.backends[0].Stats()
	cpu, cpuErr := r.proxy.CPUTime()
	return reading{time.Now(), stats.Requests, cpu}, errors.Join(statsErr, cpuErr)
}

// cost returns a trial that loads one backend and checks the replies. Its measures
// are of a window in the middle of the load, so they leave out the opening and
// closing of wrk's connections.
func (l wrkLoad) cost(layout layout, targets ...bench.Target) trialFunc {
	layout.backends = 1
	return func(ctx context.Context, t *trial) error {
		r, err := t.start(ctx, layout)
		if err != nil {
			return err
		}
		replySize, sampleErr := l.sampleReply(r.address, r.backends[0].Body)
		before, err := r.read()
		if err := errors.Join(sampleErr, err); err != nil {
			return err
		}
		var first, last reading
		run, err := l.during(ctx, t.group, r.address, func() (err error) {
			if err := r.warmUp(ctx, before.served+warmUpRequests*l.connections); err != nil {
				return err
			}
			if first, err = r.read(); err != nil {
				return err
			}
			if err := proc.Pause(ctx, t.Duration); err != nil {
				return err
			}
			last, err = r.read()
			return err
		})
		after, afterErr := r.read()
		if err := errors.Join(err, afterErr); err != nil {
			return err
		}
		if last.served == first.served {
			return fmt.Errorf("no request reached the backend in %s", t.Duration)
		}
		t.recordCost(last.served-first.served, last.cpu-first.cpu, last.at.Sub(first.at), targets...)
		run.served = after.served - before.served
		return run.check(l.connections, replySize)
	}
}

// warmUpRequests, for each connection, is enough for them all to be in use.
const warmUpRequests = 4

// warmUp lasts for [warmUp], and until the backend has had so many requests.
func (r *rig) warmUp(ctx context.Context, requests int) error {
	if err := proc.Pause(ctx, warmUp); err != nil {
		return err
	}
	return proc.Await(ctx, "the load to get going", func() (bool, error) {
		stats, err := r.backends[0].Stats()
		return stats.Requests >= requests, err
	})
}

// during runs wrk for as long as work does. wrk itself counts only in seconds.
func (l wrkLoad) during(ctx context.Context, group *proc.Group, address netip.AddrPort, work func() error) (run wrkRun, err error) {
	args := []string{"wrk", "--threads", "1", "--connections", strconv.Itoa(l.connections), "--duration", "10m"}
	for _, field := range l.fields {
		args = append(args, "--header", field)
	}
	script, err := group.WriteFile("totals.lua", wrkScript)
	if err != nil {
		return run, err
	}
	wrk, err := group.StartArgs("wrk", append(args, "--script", script, "http://"+address.String()+"/")...)
	if err != nil {
		return run, err
	}
	if err := errors.Join(work(), wrk.Signal(os.Interrupt)); err != nil {
		return run, err
	}
	if _, err := wrk.Wait(ctx); err != nil {
		return run, err
	}
	output := wrk.Output()
	if err := json.Unmarshal([]byte(output[strings.LastIndexByte(output, '\n')+1:]), &run); err != nil {
		return run, fmt.Errorf("%w\n%s", err, output)
	}
	return run, nil
}

// check accounts for every reply: none failed, each came from the backend, and
// each had the size of a correct one. A request on each connection may have
// been under way when this run ended, or the one before it.
func (r wrkRun) check(connections, replySize int) error {
	switch {
	case r.Requests == 0 || r.Errors > 0:
		return fmt.Errorf("wrk counted %d replies and %d errors", r.Requests, r.Errors)
	case r.served < r.Requests || r.served > r.Requests+2*connections:
		return fmt.Errorf("wrk counted %d replies, but the backend %d requests", r.Requests, r.served)
	case r.Bytes < r.Requests*replySize || r.Bytes >= (r.Requests+connections)*replySize:
		return fmt.Errorf("wrk read %d bytes, which is not %d replies of %d", r.Bytes, r.Requests, replySize)
	}
	return nil
}

// sampleReply sends the request that wrk sends, checks the reply, and returns
// its size on the wire.
func (l wrkLoad) sampleReply(address netip.AddrPort, body string) (int, error) {
	conn, err := net.DialTimeout("tcp", address.String(), patience)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(patience)); err != nil {
		return 0, err
	}
	if _, err := io.WriteString(conn, l.head(address)); err != nil {
		return 0, err
	}
	var wire bytes.Buffer
	var reply fasthttp.Response
	if err := reply.Read(bufio.NewReader(io.TeeReader(conn, &wire))); err != nil {
		return 0, fmt.Errorf("read a sample reply: %w", err)
	}
	if reply.StatusCode() != fasthttp.StatusOK || string(reply.Body()) != body {
		return 0, fmt.Errorf("the sample reply is not the backend's: %.300q", wire.String())
	}
	return wire.Len(), nil
}

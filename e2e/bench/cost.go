//go:build linux

package main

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
	"os/exec"
	"strconv"
	"time"

	"github.com/valyala/fasthttp"
)

// warmUp fills the pools and lets heaps reach their size before a measurement.
const warmUp = time.Second

// httpCost measures CPU per request with so many keep-alive connections, each
// sending small GETs as fast as they are answered.
func httpCost(name string, connections int) scenario {
	return scenario{
		name:     name,
		title:    fmt.Sprintf("HTTP/1.1, %d connections, %d-byte replies", connections, len(replyBody)),
		programs: []string{"wrk"},
		measures: costMeasures(),
		trial: func(ctx context.Context, t *trial) ([]float64, error) {
			r, err := t.start(ctx, layout{backends: 1})
			if err != nil {
				return nil, err
			}
			if _, err := runWrk(ctx, t, r, connections, warmUp); err != nil {
				return nil, fmt.Errorf("warming up: %w", err)
			}
			run, err := runWrk(ctx, t, r, connections, t.duration)
			if err != nil {
				return nil, err
			}
			return costValues(run.Requests, run.cpu, time.Duration(run.Microseconds)*time.Microsecond), nil
		},
	}
}

func costMeasures() []measure {
	return []measure{
		{name: "CPU per request, µs", compare: true, target: ofBestPeer(1)},
		{name: "requests a second", higherIsBetter: true},
		{name: "proxy's core busy, %"},
	}
}

func costValues(requests int, cpu, elapsed time.Duration) []float64 {
	return []float64{cpu.Seconds() * 1e6 / float64(requests), float64(requests) / elapsed.Seconds(), 100 * cpu.Seconds() / elapsed.Seconds()}
}

// wrkScript makes wrk end with its totals as JSON. It has no hook per reply,
// which would make wrk parse each one in Lua and so change the load.
const wrkScript = `function done(summary)
  local e = summary.errors
  io.write(string.format('\n{"Requests":%d,"Bytes":%d,"Microseconds":%d,"Errors":%d}',
    summary.requests, summary.bytes, summary.duration, e.connect + e.read + e.write + e.status + e.timeout))
end
`

// wrkRun is wrk's totals, and what they cost the proxy.
type wrkRun struct {
	Requests, Bytes, Microseconds, Errors int

	cpu    time.Duration
	served int // requests that the backend counted
}

// runWrk loads a rig that has one backend, and checks the replies.
func runWrk(ctx context.Context, t *trial, r *rig, connections int, duration time.Duration) (run wrkRun, err error) {
	script, err := t.group.WriteFile("totals.lua", wrkScript)
	if err != nil {
		return run, err
	}
	server := r.backends[0]
	replySize, err := sampleReply(r.address, server.Body)
	if err != nil {
		return run, err
	}
	cmd := exec.CommandContext(ctx, "wrk", "--threads", "1", "--connections", strconv.Itoa(connections),
		"--duration", strconv.Itoa(int(duration.Seconds())), "--script", script, "http://"+r.address.String()+"/")

	statsBefore, err1 := server.Stats()
	cpuBefore, err2 := r.proxy.CPUTime()
	output, err3 := cmd.CombinedOutput()
	cpuAfter, err4 := r.proxy.CPUTime()
	statsAfter, err5 := server.Stats()
	if err := errors.Join(err1, err2, err3, err4, err5); err != nil {
		return run, fmt.Errorf("%w\n%s", err, output)
	}
	run.cpu, run.served = cpuAfter-cpuBefore, statsAfter.Requests-statsBefore.Requests
	if err = json.Unmarshal(output[bytes.LastIndexByte(output, '\n')+1:], &run); err == nil {
		err = run.check(connections, replySize)
	}
	if err != nil {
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
func sampleReply(address netip.AddrPort, body string) (int, error) {
	conn, err := net.DialTimeout("tcp", address.String(), patience)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(patience)); err != nil {
		return 0, err
	}
	if _, err := fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: %s\r\n\r\n", address); err != nil {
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

//go:build linux

package loopback

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/endpoints/file"
)

func TestRepliesThatDoNotAddUpAreRefused(t *testing.T) {
	const connections, size = 2, 100
	if err := (wrkRun{Requests: 50, Bytes: 5040, served: 52}).check(connections, size); err != nil {
		t.Error(err)
	}
	for name, run := range map[string]wrkRun{
		"nothing sent":          {},
		"an error":              {Requests: 50, Bytes: 5000, served: 50, Errors: 1},
		"answered by the proxy": {Requests: 50, Bytes: 5000, served: 49},
		"sent twice":            {Requests: 50, Bytes: 5000, served: 100},
		"a short reply":         {Requests: 50, Bytes: 4999, served: 50},
		"long replies":          {Requests: 50, Bytes: 5200, served: 50},
	} {
		if run.check(connections, size) == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}

func TestWeirsConfigurationIsValid(t *testing.T) {
	group, err := proc.NewGroup()
	if err != nil {
		t.Fatal(err)
	}
	defer group.Close()
	at := func(port uint16) netip.AddrPort { return netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), port) }
	for want, n := range map[string]needs{"maxConnections: 1000000": {}, "maxConnections: 10": {Bound: 10}, "request: 100ms": {Timeout: 100 * time.Millisecond}} {
		argv, err := configure(group, Subjects("weir-proxy")[0], configValues{needs: n, Listen: at(1), Admin: at(2), Endpoints: []netip.AddrPort{at(3), at(4)}})
		if err != nil {
			t.Fatal(err)
		}
		if f, err := file.Load(argv[len(argv)-1]); err != nil || !strings.Contains(f.String(), want+"\n") {
			t.Errorf("%+v: got %v, %v; want %s", n, f, err, want)
		}
	}
}

func TestStreamsThatDoNotAddUpAreRefused(t *testing.T) {
	const n, bytes = 1000, 1000 * len(bench.Reply)
	if err := (h2loadRun{succeeded: n, ok: n + 3, dataBytes: bytes, served: n + 64}).check(); err != nil {
		t.Error(err)
	}
	for name, run := range map[string]h2loadRun{
		"nothing sent":          {},
		"a failure":             {succeeded: n, ok: n, dataBytes: bytes, served: n, failed: 1},
		"a redirect":            {succeeded: n, ok: n - 1, dataBytes: bytes, served: n},
		"answered by the proxy": {succeeded: n, ok: n, dataBytes: bytes, served: n - 1},
		"sent twice":            {succeeded: n, ok: n, dataBytes: bytes, served: 2 * n},
		"a short reply":         {succeeded: n, ok: n, dataBytes: bytes - 1, served: n},
		"long replies":          {succeeded: n, ok: n, dataBytes: 2 * bytes, served: n},
	} {
		if run.check() == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}

//go:build linux

package http2

import (
	"context"
	"fmt"
	"log"
	"net/netip"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/prometheus/common/model"

	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/standalone"
	"github.com/weirmesh/weir/internal/testport"
)

// build compiles the program for the first test that needs it.
var build func() (path string, err error)

func TestMain(m *testing.M) {
	scratch, err := proc.NewGroup()
	if err != nil {
		log.Fatal(err)
	}
	defer scratch.Close()
	build = sync.OnceValues(func() (string, error) {
		return scratch.Path("weir-proxy"), standalone.Build(context.Background(), scratch.Path("weir-proxy"))
	})
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// patient is a context that only a fault can outlast.
func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*proc.Patience)
	t.Cleanup(cancel)
	return ctx
}

// site is a folder and some free addresses, for programs that end with the test.
type site struct {
	*proc.Group
	t *testing.T
}

func newSite(t *testing.T) site {
	t.Helper()
	group, err := proc.NewGroup()
	must(t, err)
	t.Cleanup(func() { must(t, group.Close()) })
	return site{group, t}
}

func (s site) address() netip.AddrPort {
	s.t.Helper()
	address, err := testport.Reserve()
	must(s.t, err)
	return address
}

func (s site) file(name, text string) string {
	s.t.Helper()
	path, err := s.WriteFile(name, text)
	must(s.t, err)
	return path
}

// weir is a running proxy with one service.
type weir struct {
	*proc.Process
	t              *testing.T
	address, admin netip.AddrPort
}

// startWeir has the protocol detected. policy is in YAML's flow style, without its braces.
func startWeir(t *testing.T, policy string, endpoints ...netip.AddrPort) weir {
	t.Helper()
	return startWeirFor(t, "auto", policy, endpoints...)
}

func startWeirFor(t *testing.T, protocol, policy string, endpoints ...netip.AddrPort) weir {
	t.Helper()
	var list strings.Builder
	for _, e := range endpoints {
		fmt.Fprintf(&list, "%q, ", e)
	}
	return runWeir(t, func(listen netip.AddrPort) string {
		return fmt.Sprintf("services: [{name: peer, listen: %q, protocol: %s, endpoints: [%s], "+
			"policy: {timeouts: {connect: %[4]s, tlsHandshake: %[4]s}, %s}}]\n", listen, protocol, &list, proc.Patience, policy)
	})
}

// runWeir asks settings for all of the file but the admin address.
func runWeir(t *testing.T, settings func(listen netip.AddrPort) string) weir {
	t.Helper()
	program, err := build()
	must(t, err)
	s := newSite(t)
	w := weir{t: t, address: s.address(), admin: s.address()}
	config := fmt.Sprintf("admin: %s\n%s", w.admin, settings(w.address))
	w.Process, err = s.Start("weir-proxy", exec.Command(program, "run", "--config", s.file("weir.yaml", config)))
	must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("The proxy's log:\n%.5000s", w.Output())
		}
	})
	must(t, standalone.AwaitReady(t.Context(), w.Process, w.admin))
	return w
}

// count sums a metric's series. A count of zero may have none.
func (w weir) count(name string, labels model.LabelSet) int {
	w.t.Helper()
	_, metrics, err := standalone.Get(w.t.Context(), w.admin, "/metrics")
	must(w.t, err)
	if !strings.Contains(metrics, "\n"+name) {
		return 0
	}
	n, err := standalone.Metric(w.t.Context(), w.admin, name, labels)
	must(w.t, err)
	return n
}

// wantRelayed shows how the traffic was carried. Any peer would work in a tunnel.
func (w weir) wantRelayed() {
	w.t.Helper()
	requests, tunnels, failures := w.count("weir_requests_total", nil), w.count("weir_tunnels_total", nil), w.count("weir_errors_total", nil)
	if requests == 0 || tunnels+failures > 0 {
		w.t.Errorf("the proxy counts %d requests, %d tunnels and %d errors", requests, tunnels, failures)
	}
}

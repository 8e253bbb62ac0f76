//go:build linux

package fidelity

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/netip"
	"os/exec"
	"strings"
	"sync"
	"testing"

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
		path := scratch.Path("weir-proxy")
		return path, standalone.Build(context.Background(), path)
	})
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newGroup holds processes and files until the test ends.
func newGroup(t *testing.T) *proc.Group {
	t.Helper()
	group, err := proc.NewGroup()
	must(t, err)
	t.Cleanup(func() { must(t, group.Close()) })
	return group
}

func freeAddress(t *testing.T) netip.AddrPort {
	t.Helper()
	address, err := testport.Reserve()
	must(t, err)
	return address
}

// serve runs a Go server.
func serve(t *testing.T, handler http.Handler) netip.AddrPort {
	t.Helper()
	listener, address, err := proc.Listen()
	must(t, err)
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }() // ends with Close
	t.Cleanup(func() { server.Close() })
	return address
}

// weir is a running proxy that is told nothing of its endpoint's protocol.
type weir struct {
	t              *testing.T
	address, admin netip.AddrPort
}

func startWeir(t *testing.T, endpoint netip.AddrPort) weir {
	t.Helper()
	program, err := build()
	must(t, err)
	group, w := newGroup(t), weir{t, freeAddress(t), freeAddress(t)}
	file, err := group.WriteFile("weir.yaml", fmt.Sprintf(
		"admin: %s\nservices: [{name: peer, listen: %q, endpoints: [%q], policy: {timeouts: {connect: %s}}}]\n",
		w.admin, w.address, endpoint, proc.Patience))
	must(t, err)
	proxy, err := group.Start("weir-proxy", exec.Command(program, "run", "--config", file))
	must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("The proxy's log:\n%s", proxy.Output())
		}
	})
	must(t, standalone.AwaitReady(t.Context(), proxy, w.admin))
	return w
}

// wantCounts shows how the traffic was carried. Any peer would work in a tunnel.
func (w weir) wantCounts(requests, tunnels int) {
	w.t.Helper()
	_, metrics, err := standalone.Get(w.t.Context(), w.admin, "/metrics")
	must(w.t, err)
	for name, want := range map[string]int{"weir_requests_total": requests, "weir_tunnels_total": tunnels, "weir_errors_total": 0} {
		got := 0
		if strings.Contains(metrics, "\n"+name+"{") { // a count of zero may have no series
			got, err = standalone.Metric(w.t.Context(), w.admin, name, nil)
			must(w.t, err)
		}
		if got != want {
			w.t.Errorf("%s is %d, want %d", name, got, want)
		}
	}
}

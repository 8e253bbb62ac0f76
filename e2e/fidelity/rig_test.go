//go:build linux

package fidelity

import (
	"fmt"
	"net/http"
	"net/netip"
	"testing"

	"github.com/weirmesh/weir/dataplane/test/live"
	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/proxytest"
)

func TestMain(m *testing.M) {
	live.PlayRole(nil)
	proxytest.Main(m)
}

var must = proxytest.Must

// serve runs a Go server, for HTTP/1.1 and HTTP/2.
func serve(t *testing.T, handler http.Handler) netip.AddrPort {
	t.Helper()
	listener, address, err := proc.Listen()
	must(t, err)
	server := &http.Server{Handler: handler, Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(listener) }() // ends with Close
	t.Cleanup(func() { server.Close() })
	return address
}

// weir is a running proxy that has no policy, and is told nothing of its endpoint's protocol.
type weir struct{ proxytest.Weir }

func startWeir(t *testing.T, endpoint netip.AddrPort) weir {
	t.Helper()
	return weir{proxytest.StartWeir(t, func(listen netip.AddrPort) string {
		return fmt.Sprintf("services: [{name: peer, listen: %q, endpoints: [%q]}]\n", listen, endpoint)
	})}
}

// wantCounts shows how the traffic was carried. Any peer would work in a tunnel.
func (w weir) wantCounts(requests, tunnels int) {
	w.T.Helper()
	for name, want := range map[string]int{"weir_requests_total": requests, "weir_tunnels_total": tunnels, "weir_errors_total": 0} {
		if got := w.Count(name, nil); got != want {
			w.T.Errorf("%s is %d, want %d", name, got, want)
		}
	}
}

//go:build linux

package http2

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/proxytest"
)

func TestMain(m *testing.M) { proxytest.Main(m) }

var must = proxytest.Must

// patient is a context that only a fault can outlast.
func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*proc.Patience)
	t.Cleanup(cancel)
	return ctx
}

// weir is a running proxy with one service.
type weir struct{ proxytest.Weir }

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
	return weir{proxytest.StartWeir(t, func(listen netip.AddrPort) string {
		return fmt.Sprintf("services: [{name: peer, listen: %q, protocol: %s, endpoints: [%s], "+
			"policy: {timeouts: {connect: %[4]s, tlsHandshake: %[4]s}, %s}}]\n", listen, protocol, &list, proc.Patience, policy)
	})}
}

// wantRelayed shows how the traffic was carried. Any peer would work in a tunnel.
func (w weir) wantRelayed() {
	w.T.Helper()
	requests, tunnels, failures := w.Count("weir_requests_total", nil), w.Count("weir_tunnels_total", nil), w.Count("weir_errors_total", nil)
	if requests == 0 || tunnels+failures > 0 {
		w.T.Errorf("the proxy counts %d requests, %d tunnels and %d errors", requests, tunnels, failures)
	}
}

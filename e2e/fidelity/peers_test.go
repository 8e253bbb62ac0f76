//go:build linux && e2e

package fidelity

import (
	"context"
	"net/netip"
	"os/exec"
	"testing"

	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/proxytest"
)

// bothWays wants a transcript to be the same with no proxy and through Weir.
func bothWays(t *testing.T, server netip.AddrPort, want string, talk func(netip.AddrPort) string) weir {
	t.Helper()
	if got := talk(server); got != want {
		t.Fatalf("with no proxy:\n%.2000s\nwant:\n%.2000s", got, want)
	}
	w := startWeir(t, server)
	if got := talk(w.Address); got != want {
		t.Errorf("through Weir:\n%.2000s\nwith no proxy:\n%.2000s", got, want)
	}
	return w
}

// wantOnlyTunnels shows that nothing was taken for HTTP.
func (w weir) wantOnlyTunnels() {
	w.T.Helper()
	requests, tunnels, failures := w.Count("weir_requests_total", nil), w.Count("weir_tunnels_total", nil), w.Count("weir_errors_total", nil)
	if tunnels == 0 || requests+failures > 0 {
		w.T.Errorf("the proxy counts %d requests, %d tunnels and %d errors", requests, tunnels, failures)
	}
}

// patient is a context that only a fault can outlast.
func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*proc.Patience)
	t.Cleanup(cancel)
	return ctx
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	text, err := proc.Output(cmd)
	must(t, err)
	return text
}

// background starts a program, which the test must wait for or kill.
func background(t *testing.T, cmd *exec.Cmd) *proc.Process {
	t.Helper()
	process, err := proxytest.NewGroup(t).Start(cmd.Path, cmd)
	must(t, err)
	return process
}

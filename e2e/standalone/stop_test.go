//go:build linux

package standalone

import (
	"errors"
	"net"
	"net/http"
	"net/netip"
	"os"
	"syscall"
	"testing"

	"github.com/weirmesh/weir/e2e/internal/backend"
	"github.com/weirmesh/weir/e2e/internal/proc"
)

func (r *rig) refuses(address netip.AddrPort) bool {
	conn, err := new(net.Dialer).DialContext(r.t.Context(), "tcp", address.String())
	if err == nil {
		conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

func TestStopRefusesNewCallersAndFinishesWork(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		t.Run(signal.String(), func(t *testing.T) {
			r := newRig(t)
			server := r.backend("a", backend.Behaviour{})
			r.start(r.web(server))
			r.wantReply(r.caller(r.listen).Do(http.MethodGet), "a") // and stays connected, idle
			must(t, server.Set(backend.Behaviour{Hang: true}))
			atWork := r.hang(r.listen, server)

			must(t, r.proxy.Signal(signal))
			r.awaitLog(1, "Shutting down")
			r.wantAdmin("/ready", http.StatusServiceUnavailable)
			r.wantAdmin("/live", http.StatusOK)
			if !r.refuses(r.listen) {
				t.Error("a new caller was not refused")
			}
			must(t, server.Set(backend.Behaviour{}))
			r.wantReply(<-atWork, "a")
			r.wantExit(0)
			if r.logged("still in use") > 0 {
				t.Error("an idle connection held the proxy up for all of its grace")
			}
		})
	}
}

func TestSecondSignalStopsAtOnce(t *testing.T) {
	r := newRig(t)
	server := r.backend("a", backend.Behaviour{Hang: true})
	r.start(r.web(server))
	atWork := r.hang(r.listen, server)

	// Signals that come close together count as one.
	must(t, proc.Await(t.Context(), "the proxy to end", func() (bool, error) {
		return errors.Is(r.proxy.Signal(syscall.SIGTERM), os.ErrProcessDone), nil
	}))
	r.wantExit(-1)
	if result := <-atWork; result.Err == nil {
		t.Errorf("the request at work got %+v, want a broken connection", result)
	}
}

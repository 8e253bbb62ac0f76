//go:build linux

package standalone

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/common/model"
	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/e2e/internal/backend"
	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/standalone"
)

const descriptors = 64

// crowd opens twice as many silent connections as the proxy has descriptors,
// and returns once the last has been reset.
func (r *rig) crowd(address netip.AddrPort) (leave func()) {
	r.t.Helper()
	var conns []net.Conn
	var err error
	for range 2 * descriptors {
		var conn net.Conn
		conn, err = new(net.Dialer).DialContext(r.t.Context(), "tcp", address.String())
		if err == nil {
			conns = append(conns, conn)
		}
	}
	if err == nil { // or the reset came before the dial had returned
		last := conns[len(conns)-1]
		must(r.t, last.SetDeadline(time.Now().Add(proc.Patience)))
		_, err = last.Read(make([]byte, 1))
	}
	if !errors.Is(err, syscall.ECONNRESET) {
		r.t.Fatalf("the last caller got %v, want a reset", err)
	}
	return func() {
		for _, conn := range conns {
			conn.Close()
		}
	}
}

func TestProxyThatRunsOutOfDescriptorsShedsCallersAndRecovers(t *testing.T) {
	r := newRig(t)
	server := r.backend("a", backend.Behaviour{})
	r.start(r.web(server))
	inside := r.caller(r.listen)
	r.wantReply(inside.Do(http.MethodGet), "a")
	// Lowered after the start, so that the proxy's own cap does not come first.
	must(t, unix.Prlimit(r.proxy.ID(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: descriptors, Max: descriptors}, nil))

	leave := r.crowd(r.listen)
	r.awaitLog(1, "Connection refused", syscall.EMFILE.Error())
	probe, err := new(net.Dialer).DialContext(t.Context(), "tcp", r.admin.String())
	must(t, err)
	defer probe.Close()
	for range 100 {
		r.wantReply(inside.Do(http.MethodGet), "a")
	}

	leave()
	must(t, standalone.AwaitReady(t.Context(), r.proxy, r.admin))
	r.await("the crowd to be gone", func() bool { return r.metric("weir_open_connections", nil) <= 2 })
	r.wantReply(r.caller(r.listen).Do(http.MethodGet), "a")
	if shed := r.metric("weir_errors_total", model.LabelSet{"cause": "out_of_resources"}); shed < descriptors || shed > 3*descriptors {
		t.Errorf("%d refusals were counted for %d callers", shed, 2*descriptors)
	}
}

func TestCapLeavesDescriptorsForEndpointsAndProbes(t *testing.T) {
	r := newRig(t)
	server := r.backend("a", backend.Behaviour{})
	r.write(r.web(server))
	r.launch(exec.Command("sh", "-c", fmt.Sprintf(`ulimit -n %d && exec "$@"`, descriptors), "sh", r.program, "run", "--config", r.file))
	must(t, standalone.AwaitReady(t.Context(), r.proxy, r.admin))
	inside := r.caller(r.listen)
	r.wantReply(inside.Do(http.MethodGet), "a")

	defer r.crowd(r.listen)()
	r.wantAdmin("/live", http.StatusOK)
	r.wantReply(inside.Do(http.MethodGet), "a")
	if r.logged(syscall.EMFILE.Error()) > 0 {
		t.Error("the descriptors ran out")
	}
}

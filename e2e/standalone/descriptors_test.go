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

// crowd opens more silent connections than the proxy has room for, and returns
// once the last has been reset.
func (r *rig) crowd(address netip.AddrPort, callers int) (leave func()) {
	r.t.Helper()
	var conns []net.Conn
	var err error
	for range callers {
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

func (r *rig) launchWithDescriptors(limit int) {
	r.t.Helper()
	r.launch(exec.Command("sh", "-c", fmt.Sprintf(`ulimit -n %d && exec "$@"`, limit), "sh", r.program, "run", "--config", r.file))
	must(r.t, standalone.AwaitReady(r.t.Context(), r.proxy, r.admin))
}

func TestProxyThatRunsOutOfDescriptorsShedsCallersAndRecovers(t *testing.T) {
	r := newRig(t)
	server := r.backend("a", backend.Behaviour{})
	r.start(r.web(server))
	inside := r.caller(r.listen)
	r.wantReply(inside.Do(http.MethodGet), "a")
	// Lowered after the start, so that the proxy's own cap does not come first.
	must(t, unix.Prlimit(r.proxy.ID(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: descriptors, Max: descriptors}, nil))

	leave := r.crowd(r.listen, 2*descriptors)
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
	r.launchWithDescriptors(descriptors)
	inside := r.caller(r.listen)
	r.wantReply(inside.Do(http.MethodGet), "a")

	defer r.crowd(r.listen, 2*descriptors)()
	r.wantAdmin("/live", http.StatusOK)
	r.wantReply(inside.Do(http.MethodGet), "a")
	if r.logged(syscall.EMFILE.Error()) > 0 {
		t.Error("the descriptors ran out")
	}
}

func TestProbesAndReloadsWorkWithAThousandServicesAndNoRoomForCallers(t *testing.T) {
	const limit, most = 4096, 1000
	for name, c := range map[string]struct {
		services int
		limits   string
	}{
		"one is added":               {services: most - 1},
		"nearly all are added":       {services: 1},
		"maxConnections is too high": {services: most - 1, limits: "limits: {maxConnections: 100000}\n"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			server := r.backend("a", backend.Behaviour{})
			address := func(network byte, i int) netip.AddrPort {
				return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, network, byte(i >> 8), byte(i)}), r.listen.Port())
			}
			write := func(network byte, n int) {
				services := []string{r.web(server)}
				for i := 1; i < n; i++ {
					services = append(services, service(fmt.Sprint("s", i), address(network, i), "http", server.Address.String()))
				}
				r.write(append(services, c.limits)...)
			}
			write(1, c.services)
			r.launchWithDescriptors(limit)
			inside := r.caller(r.listen)
			r.wantReply(inside.Do(http.MethodGet), "a")

			leave := r.crowd(r.listen, limit)
			defer leave()
			for reloads, network := range []byte{1, 2} { // the second moves every service but one
				r.wantAdmin("/live", http.StatusOK)
				write(network, most)
				r.await("the reload to end", func() bool { return r.logged(reloaded)+r.logged(notReloaded) > reloads })
			}
			r.wantAdmin("/live", http.StatusOK)
			r.wantReply(inside.Do(http.MethodGet), "a")
			if r.logged(notReloaded)+r.logged(syscall.EMFILE.Error()) > 0 {
				t.Fatal("the descriptors ran out")
			}
			leave()
			r.await("the last service to answer", func() bool { return r.caller(address(2, most-1)).Do(http.MethodGet).OK() })
		})
	}
}

func TestReloadThatDescriptorsDoNotAllowChangesNothing(t *testing.T) {
	const room = 10 // for listeners, as the first refusal says
	r := newRig(t)
	server := r.backend("a", backend.Behaviour{})
	services := func(addresses ...netip.AddrPort) (items []string) {
		for i, address := range addresses {
			items = append(items, service(fmt.Sprint("s", i), address, "http", server.Address.String()))
		}
		return items
	}
	r.write(r.web(server))
	r.launchWithDescriptors(descriptors)
	var others []netip.AddrPort
	for range room + 1 {
		others = append(others, r.freeAddress())
	}

	r.write(services(others...)...)
	r.awaitLog(1, notReloaded, fmt.Sprint("descriptors were set aside for ", room))
	r.wantReply(r.caller(r.listen).Do(http.MethodGet), "a")

	// These fit only once the old listener has closed, and then the last cannot be bound.
	r.write(services(append(others[:room-1], r.backend("b", backend.Behaviour{}).Address)...)...)
	r.awaitLog(1, notReloaded, syscall.EADDRINUSE.Error())
	r.wantReply(r.caller(r.listen).Do(http.MethodGet), "a")
}

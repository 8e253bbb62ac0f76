//go:build linux

package standalone

import (
	"fmt"
	"net/http"
	"net/netip"
	"os/exec"
	"strings"
	"testing"

	"github.com/prometheus/common/model"

	"github.com/weirmesh/weir/e2e/internal/backend"
	"github.com/weirmesh/weir/e2e/internal/caller"
	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/proxytest"
	"github.com/weirmesh/weir/e2e/internal/standalone"
)

func TestMain(m *testing.M) {
	backend.Main()
	proxytest.Main(m)
}

var must = proxytest.Must

// rig is one test's proxy, its file and its backends.
type rig struct {
	t             *testing.T
	group         *proc.Group
	program, file string
	admin, listen netip.AddrPort
	proxy         *proc.Process
}

// newRig makes the test parallel.
func newRig(t *testing.T) *rig {
	t.Helper()
	t.Parallel()
	group := proxytest.NewGroup(t)
	r := &rig{t: t, group: group.Group, program: proxytest.Program(t), file: group.Path("weir.yaml")}
	t.Cleanup(func() {
		if t.Failed() && r.proxy != nil {
			t.Logf("The proxy's log:\n%s", r.proxy.Output())
		}
	})
	r.admin, r.listen = r.freeAddress(), r.freeAddress()
	return r
}

func (r *rig) freeAddress() netip.AddrPort { return proxytest.FreeAddress(r.t) }

// backend starts a server that answers with its name.
func (r *rig) backend(name string, b backend.Behaviour) *backend.Server {
	r.t.Helper()
	server, err := backend.Start(r.group, backend.Config{Body: name}, b)
	must(r.t, err)
	return server
}

// service is one item of a file's services. Dials get all the time they need.
func service(name string, listen netip.AddrPort, protocol, endpoint string) string {
	return fmt.Sprintf("  - {name: %s, listen: %q, protocol: %s, endpoints: [%q], policy: {timeouts: {connect: %s}}}\n",
		name, listen, protocol, endpoint, proc.Patience)
}

// web is the service at r.listen. With its protocol declared, only a request
// causes a dial.
func (r *rig) web(server *backend.Server) string {
	return service("web", r.listen, "http", server.Address.String())
}

// write renames a file with these services, on its lines from 3, into place.
func (r *rig) write(services ...string) {
	r.t.Helper()
	r.putFile("services:\n" + strings.Join(services, ""))
}

func (r *rig) launch(cmd *exec.Cmd) {
	r.t.Helper()
	var err error
	r.proxy, err = r.group.Start("weir-proxy", cmd)
	must(r.t, err)
}

// start runs the proxy with these services, and waits until it is ready.
func (r *rig) start(services ...string) {
	r.t.Helper()
	r.startFile("services:\n" + strings.Join(services, ""))
}

func (r *rig) wantExit(want int) {
	r.t.Helper()
	code, err := r.proxy.Wait(r.t.Context())
	must(r.t, err)
	if code != want {
		r.t.Errorf("the exit code is %d, want %d", code, want)
	}
}

func (r *rig) await(what string, done func() bool) {
	r.t.Helper()
	must(r.t, proc.Await(r.t.Context(), what, func() (bool, error) { return done(), r.proxy.Err() }))
}

// logged counts the lines of the proxy's output that have all the parts.
func (r *rig) logged(parts ...string) (n int) {
lines:
	for line := range strings.Lines(r.proxy.Output()) {
		for _, part := range parts {
			if !strings.Contains(line, part) {
				continue lines
			}
		}
		n++
	}
	return n
}

func (r *rig) awaitLog(times int, parts ...string) {
	r.t.Helper()
	r.await(fmt.Sprintf("%d lines with %q", times, parts), func() bool { return r.logged(parts...) >= times })
}

func (r *rig) metric(name string, labels model.LabelSet) int {
	r.t.Helper()
	value, err := standalone.Metric(r.t.Context(), r.admin, name, labels)
	must(r.t, err)
	return value
}

func (r *rig) wantAdmin(path string, want int) {
	r.t.Helper()
	status, body, err := standalone.Get(r.t.Context(), r.admin, path)
	if err != nil || status != want {
		r.t.Errorf("%s: got %d %q, %v; want %d", path, status, body, err, want)
	}
}

func (r *rig) stats(server *backend.Server) backend.Stats {
	r.t.Helper()
	stats, err := server.Stats()
	must(r.t, err)
	return stats
}

// caller keeps one connection and never retries, so a dropped connection shows
// as a failed request.
func (r *rig) caller(address netip.AddrPort) *caller.Caller {
	c := caller.New(address, proc.Patience)
	r.t.Cleanup(c.Close)
	return c
}

func (r *rig) wantReply(result caller.Result, from string) {
	r.t.Helper()
	if !result.OK() || result.Body != from {
		r.t.Errorf("got status %d, body %q, error %v; want a reply from %s", result.Status, result.Body, result.Err, from)
	}
}

// hang sends a POST, which no proxy may repeat, and returns once the hanging
// server is at work on it.
func (r *rig) hang(address netip.AddrPort, server *backend.Server) <-chan caller.Result {
	r.t.Helper()
	before, result := r.stats(server).AtWork, make(chan caller.Result, 1)
	go func() {
		c := caller.New(address, proc.Patience)
		defer c.Close()
		result <- c.Do(http.MethodPost)
	}()
	r.await("the request to arrive", func() bool { return r.stats(server).AtWork > before })
	return result
}

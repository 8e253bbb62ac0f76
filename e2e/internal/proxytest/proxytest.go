//go:build linux

// Package proxytest runs weir-proxy and other programs for as long as a test lasts.
// Its functions end the test on an error.
package proxytest

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/netip"
	"os/exec"
	"sync"
	"testing"

	"github.com/prometheus/common/model"

	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/standalone"
	"github.com/weirmesh/weir/internal/testenv"
	"github.com/weirmesh/weir/internal/testport"
)

// build compiles the program for the first test that needs it. Only then is
// "go test" noting which sources the results depend on.
var build func() (path string, err error)

// Main is the TestMain of a package that runs weir-proxy.
func Main(m *testing.M) {
	scratch, err := proc.NewGroup()
	if err != nil {
		log.Fatal(err)
	}
	defer scratch.Close()
	path := scratch.Path("weir-proxy")
	build = sync.OnceValues(func() (string, error) { return path, standalone.Build(context.Background(), path) })
	m.Run()
}

// Must ends the test if there is an error.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Program returns the path of weir-proxy.
func Program(t *testing.T) string {
	t.Helper()
	path, err := build()
	Must(t, err)
	return path
}

// FreeAddress reserves a port on loopback.
func FreeAddress(t *testing.T) netip.AddrPort {
	t.Helper()
	address, err := testport.Reserve()
	Must(t, err)
	return address
}

// Run returns the output of a program that ends by itself.
func Run(t *testing.T, program string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*proc.Patience)
	defer cancel()
	output, err := proc.Output(exec.CommandContext(ctx, testenv.NeedProgram(t, program), args...))
	Must(t, err)
	return output
}

// Group is a [proc.Group] that ends with the test.
type Group struct {
	*proc.Group
	t *testing.T
}

func NewGroup(t *testing.T) Group {
	t.Helper()
	group, err := proc.NewGroup()
	Must(t, err)
	t.Cleanup(func() { Must(t, group.Close()) })
	return Group{group, t}
}

// File writes one in the group's folder, and returns its path.
func (g Group) File(name, text string) string {
	g.t.Helper()
	path, err := g.WriteFile(name, text)
	Must(g.t, err)
	return path
}

// Daemon starts a program, and returns when it listens on address.
func (g Group) Daemon(address netip.AddrPort, program string, args ...string) {
	g.t.Helper()
	process, err := g.Start(program, exec.Command(testenv.NeedProgram(g.t, program), args...))
	Must(g.t, err)
	Must(g.t, process.AwaitListening(g.t.Context(), address))
}

// Nginx serves the group's folder, given the parameters of "listen" and the
// server's other directives.
func (g Group) Nginx(parameters, directives string) netip.AddrPort {
	g.t.Helper()
	address := FreeAddress(g.t)
	g.Daemon(address, "nginx", "-e", "stderr", "-p", g.Path(""), "-c", g.File("nginx.conf", fmt.Sprintf(`
		daemon off; master_process off; pid nginx.pid; error_log stderr;
		events {}
		http {
			access_log off; client_max_body_size 0;
			client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
			server { listen %s %s; root .; %s }
		}`, address, parameters, directives)))
	return address
}

// Weir is a running proxy.
type Weir struct {
	*proc.Process
	T              *testing.T
	Address, Admin netip.AddrPort
}

// StartWeir asks settings for all of the file but the admin address, and returns
// when the proxy is ready. A test that fails shows the proxy's log.
func StartWeir(t *testing.T, settings func(listen netip.AddrPort) string) Weir {
	t.Helper()
	g, w := NewGroup(t), Weir{T: t, Address: FreeAddress(t), Admin: FreeAddress(t)}
	file := g.File("weir.yaml", fmt.Sprintf("admin: %s\n%s", w.Admin, settings(w.Address)))
	var err error
	w.Process, err = g.StartArgs("weir-proxy", Program(t), "run", "--config", file)
	Must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("The proxy's log:\n%.5000s", w.Output())
		}
	})
	Must(t, standalone.AwaitReady(t.Context(), w.Process, w.Admin))
	return w
}

// Count sums a metric's series. A count of zero may have none.
func (w Weir) Count(name string, labels model.LabelSet) int {
	w.T.Helper()
	n, err := standalone.Metric(w.T.Context(), w.Admin, name, labels)
	if !errors.Is(err, standalone.ErrNoSeries) {
		Must(w.T, err)
	}
	return n
}

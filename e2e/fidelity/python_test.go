//go:build linux && e2e

package fidelity

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/weirmesh/weir/e2e/internal/proxytest"
)

func TestCurlSeesTheSameOfPythonServers(t *testing.T) {
	t.Parallel()
	// A server that lets every upload begin may reset a refused one, with no proxy too.
	accepted := calls[:len(calls)-1]
	// An HTTP/1.0 server never says to continue.
	unexpecting := slices.Clone(accepted)
	for i := range unexpecting {
		unexpecting[i].Expect = false
	}
	for name, c := range map[string]struct {
		server server
		calls  []call
	}{
		"http.server, HTTP/1.0":            {pythonServer("HTTPServer", "HTTP/1.0"), unexpecting},
		"http.server, HTTP/1.1":            {pythonServer("HTTPServer", "HTTP/1.1"), calls},
		"http.server, threading, HTTP/1.0": {pythonServer("ThreadingHTTPServer", "HTTP/1.0"), unexpecting},
		"http.server, threading, HTTP/1.1": {pythonServer("ThreadingHTTPServer", "HTTP/1.1"), calls},
		"gunicorn, sync":                   {gunicorn("--worker-class=sync"), accepted},
		"gunicorn, gthread":                {gunicorn("--worker-class=gthread", "--threads=2", "--keep-alive=120"), accepted},
	} {
		t.Run(name, func(t *testing.T) { compare(t, curl, c.server, c.calls) })
	}
}

func TestServerWithOneThreadAnswersCallersThatComeAtOnce(t *testing.T) {
	t.Parallel()
	for name, s := range map[string]server{
		"http.server, HTTP/1.0": pythonServer("HTTPServer", "HTTP/1.0"),
		"http.server, HTTP/1.1": pythonServer("HTTPServer", "HTTP/1.1"),
		"gunicorn":              gunicorn("--worker-class=sync"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const callers = 8
			bothWays(t, s(t), strings.Repeat("done\n", callers), func(address netip.AddrPort) string {
				return proxytest.Run(t, "python3", "testdata/together.py", "http://"+address.String()+"/slow")
			}).wantCounts(callers, 0)
		})
	}
}

func pythonServer(class, version string) server {
	return func(t *testing.T) netip.AddrPort {
		address := proxytest.FreeAddress(t)
		proxytest.NewGroup(t).Daemon(address, "python3", "testdata/store.py", class, version, address.Addr().String(), fmt.Sprint(address.Port()))
		return address
	}
}

func gunicorn(options ...string) server {
	return func(t *testing.T) netip.AddrPort {
		address, group := proxytest.FreeAddress(t), proxytest.NewGroup(t)
		source, err := os.ReadFile("testdata/store.py")
		must(t, err)
		group.File("store.py", string(source)) // Python writes its cache beside what it imports
		group.Daemon(address, "gunicorn", append([]string{"--bind=" + address.String(), "--chdir=" + group.Path(""), "store"}, options...)...)
		return address
	}
}

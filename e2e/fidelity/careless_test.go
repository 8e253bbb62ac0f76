//go:build linux && e2e

package fidelity

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weirmesh/weir/e2e/internal/proxytest"
)

func TestCallersThatConnectForEachRequestSeeTheSameOfCarelessServers(t *testing.T) {
	get, post := []string{"/"}, []string{"/", "--data", "password=secret"}
	unsized := []string{"/unsized", "--header", "Connection: close"}
	const hello, refused = "hello 200\n", "who are you? 401\n"
	whole := strings.Repeat("x", 2000) + " 200\n"
	for name, c := range map[string]struct {
		server string
		calls  [][]string
		want   string
	}{
		"unread body":                         {"threaded", [][]string{post, get, post, post, get}, refused + hello + refused + refused + hello},
		"unread body, and one thread":         {"single", [][]string{get, post, get}, hello + refused + hello},
		"stream that stops at a FIN":          {"asyncio", [][]string{unsized, unsized}, whole + whole},
		"the same after a sized reply":        {"asyncio", [][]string{get, unsized, unsized}, hello + whole + whole},
		"reply that ends only if it is asked": {"threaded", [][]string{get, unsized, unsized}, hello + whole + whole},
	} {
		t.Run(name, func(t *testing.T) {
			script, err := filepath.Abs("testdata/careless.py")
			must(t, err)
			direct := proxytest.FreeAddress(t)
			proxytest.NewGroup(t).Daemon(direct, "python3", script, c.server, direct.Addr().String(), fmt.Sprint(direct.Port()))
			for _, address := range []netip.AddrPort{direct, startWeir(t, direct).Address} {
				got := ""
				for _, call := range c.calls {
					got += proxytest.Run(t, "curl", append([]string{
						"--disable", "--silent", "--show-error", "--noproxy", "*", "--max-time", "20", "--write-out", " %{http_code}\n",
						"http://" + address.String() + call[0],
					}, call[1:]...)...)
				}
				if got != c.want {
					t.Errorf("direct: %v; got %d bytes, want %d:\n%.700s", address == direct, len(got), len(c.want), got)
				}
			}
		})
	}
}

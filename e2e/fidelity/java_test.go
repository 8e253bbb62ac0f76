//go:build linux && e2e

package fidelity

import (
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/h2c" //nolint:staticcheck // net/http takes no upgrade to HTTP/2

	"github.com/weirmesh/weir/e2e/internal/proxytest"
)

// By default the client offers an upgrade to HTTP/2 with each request.
func TestJavaClientSeesTheSameOfServers(t *testing.T) {
	t.Parallel()
	//nolint:staticcheck // as above
	upgrading := func(t *testing.T) netip.AddrPort { return serve(t, h2c.NewHandler(goHandler(), &http2.Server{})) }
	cases := []struct {
		name, offered, spoken string
		server                server
		requests, tunnels     int
	}{
		{"HTTP/1.1", "HTTP_1_1", "HTTP_1_1", goServer, 6, 0},
		{"a refusal that keeps its connection", "HTTP_1_1", "HTTP_1_1", pythonServer("ThreadingHTTPServer", "HTTP/1.1"), 5, 1}, // Java skips the body
		{"upgrade ignored", "HTTP_2", "HTTP_1_1", goServer, 6, 0},
		{"upgrade accepted", "HTTP_2", "HTTP_2", upgrading, 1, 1},
	}
	// One JVM makes all the calls, and spends no CPU on optimizing them.
	args := []string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "testdata/Client.java", proxytest.NewGroup(t).File("payload", string(payload))}
	var proxies []weir
	for _, c := range cases {
		w := startWeir(t, c.server(t))
		proxies, args = append(proxies, w), append(args, c.offered, "http://"+c.server(t).String(), c.offered, "http://"+w.Address.String())
	}
	transcripts := strings.Split(clockFields.ReplaceAllString(proxytest.Run(t, "java", args...), ""), "\f")
	for i, c := range cases {
		direct, proxied := transcripts[2*i], transcripts[2*i+1]
		if strings.Count(direct, c.spoken+" 200 the payload") != 2 || c.spoken == "HTTP_1_1" && !strings.Contains(direct, "HTTP_1_1 403") {
			t.Errorf("%s, with no proxy:\n%s", c.name, direct)
		} else if proxied != direct {
			t.Errorf("%s, through Weir:\n%s\nwith no proxy:\n%s", c.name, proxied, direct)
		}
		proxies[i].wantCounts(c.requests, c.tunnels)
	}
}

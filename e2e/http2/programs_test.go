//go:build linux && e2e

package http2

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/weirmesh/weir/e2e/internal/proxytest"
)

// serveNginx keeps nginx's limits: 128 streams, and a GOAWAY after 1,000 requests.
func serveNginx(t *testing.T) netip.AddrPort {
	group := proxytest.NewGroup(t)
	group.File("payload", string(payload))
	return group.Nginx("http2", `
		location = /      { return 200 "Hello, world!"; }
		location /stored  { dav_methods PUT; }
		location /denied  { return 403 "no\n"; }`)
}

func TestCurlAndNghttpMoveLargeBodiesIntact(t *testing.T) {
	t.Parallel()
	upload := proxytest.NewGroup(t).File("payload", string(payload))
	curl := func(args ...string) string {
		return proxytest.Run(t, "curl", append([]string{"--disable", "--silent", "--show-error", "--noproxy", "*", "--http2-prior-knowledge"}, args...)...)
	}
	toGo, toNginx := startWeir(t, "", serveGo(t, 100)), startWeir(t, "", serveNginx(t))
	goURL, nginxURL := "http://"+toGo.Address.String(), "http://"+toNginx.Address.String()
	curl("--fail", "--upload-file", upload, nginxURL+"/stored")
	for name, got := range map[string]string{
		"curl from nginx":                  curl(nginxURL + "/stored"),
		"curl to and from Go":              curl("--data-binary", "@"+upload, goURL+"/echo"),
		"nghttp to and from Go, padded":    proxytest.Run(t, "nghttp", "--padding=200", "--continuation", "--data", upload, goURL+"/echo"),
		"nghttp from nginx, small windows": proxytest.Run(t, "nghttp", "--window-bits=10", "--header-table-size=0", nginxURL+"/payload"),
	} {
		if got != string(payload) {
			t.Errorf("%s: got %d bytes that are not the payload", name, len(got))
		}
	}
	toGo.wantRelayed()
	toNginx.wantRelayed()
}

func TestNginxsGoAwaysFailNoPostUnderLoad(t *testing.T) {
	t.Parallel()
	w := startWeir(t, "", serveNginx(t))
	got := proxytest.Run(t, "h2load", "--requests=20000", "--clients=8", "--max-concurrent-streams=32",
		"--data="+proxytest.NewGroup(t).File("body", "some body"), "http://"+w.Address.String()+"/")
	if !strings.Contains(got, "status codes: 20000 2xx") || !strings.Contains(got, "(260000) data") {
		t.Error(got)
	}
	w.wantRelayed()
}

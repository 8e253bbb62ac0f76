//go:build linux && e2e

package http2

import (
	"fmt"
	"net/netip"
	"os/exec"
	"strings"
	"testing"

	"github.com/weirmesh/weir/internal/testenv"
)

// run returns the output of a program that ends by itself.
func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(patient(t), testenv.NeedProgram(t, program), args...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, output[max(len(output)-5000, 0):], &stderr)
	}
	return string(output)
}

// daemon starts a program that listens on address.
func (s site) daemon(address netip.AddrPort, program string, args ...string) {
	s.t.Helper()
	process, err := s.Start(program, exec.Command(testenv.NeedProgram(s.t, program), args...))
	must(s.t, err)
	must(s.t, process.AwaitListening(s.t.Context(), address))
}

// serveNginx keeps nginx's limits: 128 streams, and a GOAWAY after 1,000 requests.
func serveNginx(t *testing.T) netip.AddrPort {
	s := newSite(t)
	address := s.address()
	s.file("payload", string(payload))
	s.daemon(address, "nginx", "-e", "stderr", "-p", s.Path(""), "-c", s.file("nginx.conf", fmt.Sprintf(`
		daemon off; master_process off; pid nginx.pid; error_log stderr;
		events {}
		http {
			access_log off; client_max_body_size 0;
			client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
			server {
				listen %s http2; root .;
				location = /      { return 200 "Hello, world!"; }
				location /stored  { dav_methods PUT; }
				location /denied  { return 403 "no\n"; }
			}
		}`, address)))
	return address
}

func TestCurlAndNghttpMoveLargeBodiesIntact(t *testing.T) {
	t.Parallel()
	upload := newSite(t).file("payload", string(payload))
	curl := func(args ...string) string {
		return run(t, "curl", append([]string{"--disable", "--silent", "--show-error", "--noproxy", "*", "--http2-prior-knowledge"}, args...)...)
	}
	toGo, toNginx := startWeir(t, "", serveGo(t, 100)), startWeir(t, "", serveNginx(t))
	goURL, nginxURL := "http://"+toGo.address.String(), "http://"+toNginx.address.String()
	curl("--fail", "--upload-file", upload, nginxURL+"/stored")
	for name, got := range map[string]string{
		"curl from nginx":                  curl(nginxURL + "/stored"),
		"curl to and from Go":              curl("--data-binary", "@"+upload, goURL+"/echo"),
		"nghttp to and from Go, padded":    run(t, "nghttp", "--padding=200", "--continuation", "--data", upload, goURL+"/echo"),
		"nghttp from nginx, small windows": run(t, "nghttp", "--window-bits=10", "--header-table-size=0", nginxURL+"/payload"),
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
	got := run(t, "h2load", "--requests=20000", "--clients=8", "--max-concurrent-streams=32",
		"--data="+newSite(t).file("body", "some body"), "http://"+w.address.String()+"/")
	if !strings.Contains(got, "status codes: 20000 2xx") || !strings.Contains(got, "(260000) data") {
		t.Error(got)
	}
	w.wantRelayed()
}

//go:build linux

package standalone

import (
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/common/model"

	"github.com/weirmesh/weir/e2e/internal/backend"
	"github.com/weirmesh/weir/e2e/internal/proc"
)

func TestBadFileStopsTheProxyWithTheFieldAndWhatIsValid(t *testing.T) {
	for name, c := range map[string]struct{ rest, want string }{
		"unknown key":  {"policy: {balancer: {algo: RoundRobin}}", `services[0].policy.balancer: unknown key "algo": want one of algorithm, hashHeader, hashCookie, slowStart`},
		"no unit":      {"policy: {timeouts: {request: 5}}", `services[0].policy.timeouts.request: "5" is not valid: want a duration with a unit`},
		"out of range": {"policy: {pool: {maxConnections: 0}}", `services[0].policy.pool.maxConnections: "0" is not valid: want a whole number from 1 to`},
		"no choice":    {"protocol: smtp", `services[0].protocol: "smtp" is not valid: want one of auto, http, http2, tcp`},
		"syntax":       {"policy: ]", "not valid YAML or JSON"},
	} {
		for _, command := range []string{"run", "check"} {
			t.Run(name+"/"+command, func(t *testing.T) {
				r := newRig(t)
				r.write(fmt.Sprintf("  - {name: web, listen: %q, endpoints: [%q], %s}\n", r.listen, r.freeAddress(), c.rest))
				r.launch(exec.Command(r.program, command, "--config", r.file))
				r.wantExit(1)
				if want := "weir-proxy: " + r.file + ":3: " + c.want; !strings.HasPrefix(r.proxy.Output(), want) {
					t.Errorf("the output does not begin with %q", want)
				}
			})
		}
	}
}

func TestMissingFileIsNamed(t *testing.T) {
	r := newRig(t)
	r.launch(exec.Command(r.program, "run", "--config", r.file))
	r.wantExit(1)
	if r.logged(r.file, "no such file") != 1 {
		t.Error("the output does not name the file and the cause")
	}
}

func TestTakenPortStopsTheProxyAndIsNamed(t *testing.T) {
	for _, owner := range []string{"admin", "service web"} {
		t.Run(owner, func(t *testing.T) {
			r := newRig(t)
			holder, taken, err := proc.Listen()
			must(t, err)
			defer holder.Close()
			if owner == "admin" {
				r.admin = taken
			} else {
				r.listen = taken
			}
			r.write(service("web", r.listen, "auto", r.freeAddress().String()))
			r.launch(exec.Command(r.program, "run", "--config", r.file))
			r.wantExit(1)
			if r.logged(owner, taken.String(), "address already in use") != 1 {
				t.Error("the output does not name the owner, the address and the cause")
			}
		})
	}
}

func TestSamplesAreValidAndSoIsWhatCheckPrints(t *testing.T) {
	samples, err := filepath.Glob("../../config/standalone/*")
	if err != nil || len(samples) == 0 {
		t.Fatalf("found no samples: %v", err)
	}
	for _, sample := range samples {
		t.Run(filepath.Base(sample), func(t *testing.T) {
			r := newRig(t)
			check := func(path string) string {
				r.launch(exec.Command(r.program, "check", "--config", path))
				r.wantExit(0)
				return r.proxy.Output()
			}
			printed := check(sample)
			path, err := r.group.WriteFile("printed.yaml", printed)
			must(t, err)
			if again := check(path); again != printed || !strings.Contains(printed, "maxConnections: ") {
				t.Errorf("the settings in force differ from those printed first:\n%s", printed)
			}
		})
	}
}

func TestEndpointMayBeLocalhost(t *testing.T) {
	r := newRig(t)
	server := r.backend("a", backend.Behaviour{})
	r.start(service("web", r.listen, "auto", fmt.Sprintf("localhost:%d", server.Address.Port())))
	r.wantReply(r.caller(r.listen).Do(http.MethodGet), "a")
}

func TestAdminServerReportsHealthAndAccountsForRequests(t *testing.T) {
	r := newRig(t)
	server, deadListen := r.backend("a", backend.Behaviour{}), r.freeAddress()
	r.start(r.web(server), service("dead", deadListen, "http", r.freeAddress().String()))
	c := r.caller(r.listen)
	for range 3 {
		r.wantReply(c.Do(http.MethodGet), "a")
	}
	must(t, server.Set(backend.Behaviour{Status: http.StatusNotFound}))
	c.Do(http.MethodGet)
	r.caller(deadListen).Do(http.MethodGet)

	for _, m := range []struct {
		name   string
		labels model.LabelSet
		want   int
	}{
		{"weir_requests_total", model.LabelSet{"service": "web", "status_class": "2xx"}, 3},
		{"weir_requests_total", model.LabelSet{"service": "web", "status_class": "4xx"}, 1},
		{"weir_requests_total", model.LabelSet{"service": "dead", "status_class": "5xx"}, 1},
		{"weir_requests_total", nil, 5},
		{"weir_errors_total", model.LabelSet{"service": "dead"}, 1},
		{"weir_dials_total", model.LabelSet{"service": "web"}, 1},
		{"weir_reuses_total", model.LabelSet{"service": "web"}, 3},
		{"weir_pool_connections", model.LabelSet{"service": "web", "state": "idle"}, 1},
		{"weir_endpoints", model.LabelSet{"service": "web", "state": "healthy"}, 1},
	} {
		if got := r.metric(m.name, m.labels); got != m.want {
			t.Errorf("%s%s is %d, want %d", m.name, m.labels, got, m.want)
		}
	}
	// A dead endpoint is no fault of the proxy's.
	r.wantAdmin("/live", http.StatusOK)
	r.wantAdmin("/ready", http.StatusOK)
	r.wantAdmin("/", http.StatusNotFound)
}

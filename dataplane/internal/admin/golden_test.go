package admin

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/golden"
)

func TestMetricsMatchTheGoldenFile(t *testing.T) {
	r := newRig(t)
	r.ExportEndpoints()
	r.ask(r.serve(endpoints.ServiceID{Name: "web"}), "GET /")
	golden.Check(t, "testdata/metrics.golden", golden.Metrics(t, r.Metrics, "../../../docs/metrics.md"))
}

// The paths are spelled out, since a constant would follow a route that is renamed.
func TestRoutesMatchTheGoldenFile(t *testing.T) {
	r := newRig(t)
	r.Ready.Store(true)
	debug := string(newDebugPort(t))
	var routes strings.Builder
	for _, path := range []string{"/live", "/ready", "/serving", "/metrics", "/v1/services", "/v1/tap", "/debug/pprof/", "/debug/pprof/goroutine"} {
		fmt.Fprintf(&routes, "%s\n\tadmin port: %s\n\tdebug port: %s\n", path, statusAndType(t, r.address, path), statusAndType(t, debug, path))
	}
	golden.Check(t, "testdata/routes.golden", routes.String())
}

// statusAndType leaves the body unread, because a tap's has no end.
func statusAndType(t *testing.T, address, path string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+path, nil)
	check(t, err)
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 20 * time.Second}
	reply, err := client.Do(request)
	check(t, err)
	defer reply.Body.Close()
	return fmt.Sprint(reply.StatusCode, " ", reply.Header.Get("Content-Type"))
}

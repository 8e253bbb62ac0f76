package admin

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/internal/golden"
)

//go:generate go test -vet=off -run ^TestReference$ . -update

// sections has Weir's own metrics, by their sections of the manual.
var sections = map[string][]golden.Metric{
	"traffic":   describe(trafficMetrics, trafficLabels),
	"routes":    describe(routeMetrics, routeLabels),
	"callers":   describe(callerMetrics, callerLabels),
	"endpoints": describe(endpointMetrics, endpointLabels),
	"sidecar": slices.Concat(describe(workloadMetrics, workloadLabels), describe(proxyMetrics, nil),
		describe(discoveryMetrics, nil), describe(spanMetrics, nil)),
}

func TestMetricsMatchTheGoldenFile(t *testing.T) {
	golden.Check(t, "testdata/metrics.golden", golden.MetricLines(slices.Concat(slices.Collect(maps.Values(sections))...)))
}

func TestReference(t *testing.T) {
	for name, metrics := range sections {
		golden.Section(t, "../../../docs/reference/metrics.md", name, golden.MetricTable(metrics))
	}
}

func describe[T any](metrics []metric[T], labels []string) (all []golden.Metric) {
	for _, m := range metrics {
		all = append(all, golden.Metric{Name: m.name, Type: string(m.kind), Help: m.help, Labels: slices.Concat(labels, strings.Fields(m.label))})
	}
	return all
}

// The paths are spelled out, since a constant would follow a route that is renamed.
func TestRoutesMatchTheGoldenFile(t *testing.T) {
	r := newRig(t)
	r.Ready.Store(true)
	debug := string(newDebugPort(t))
	var routes strings.Builder
	for _, path := range []string{"/live", "/ready", "/serving", "/metrics", "/v1/services", "/v1/edges", "/v1/tap", "/debug/pprof/", "/debug/pprof/goroutine"} {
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

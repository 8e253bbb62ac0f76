//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/model"

	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/e2e/testapp/wire"
	"github.com/weirmesh/weir/internal/mesh"
)

func TestDashboardsShowWhatHappened(t *testing.T) {
	t.Parallel()
	c := harness.Connect(t)
	ns := c.MeshedNamespace()
	applyPolicy(ns, "server", `targetRefs: [{name: server}], balancer: {algorithm: RoundRobin},
		pool: {maxConnections: 1, maxPending: 1, pendingTimeout: 0s}, timeouts: {request: 2s, drain: 5m},
		retries: {attempts: 1, onStatus: [429]}, ejection: {consecutiveFailures: 3, baseDuration: 10m, maxDuration: 10m}`)
	ns.Apply(fmt.Sprintf(`{apiVersion: v1, kind: List, items: [
		{apiVersion: v1, kind: Service, metadata: {name: rpc}, spec: {selector: {app: server}, ports: [{port: 80, targetPort: %d}]}},
		{apiVersion: weirmesh.io/v1alpha1, kind: InboundPolicy, metadata: {name: bound}, spec: {podSelector: {}, maxRequests: 100}}]}`, wire.GRPCPort))
	server := ns.Server("server", 2, harness.Serving("-every-protocol"))
	clients := ns.Client("client",
		harness.WithAnnotation("weirmesh.io/proxy-endpoint-metrics", "true"), harness.WithAnnotation("weirmesh.io/proxy-access-log", "true"))
	prometheus := ns.StartPrometheus()
	ns.AwaitReady()
	client, sick := clients.Pod(), server.Pods()[0]

	statuses, drains := map[int]float64{}, 0.0
	send := func(query string, callers, requests int) {
		for status, n := range client.Load(harness.Load{URL: server.URL("/?" + query), Callers: callers, Requests: requests}).ByStatus {
			statuses[status] += float64(n)
		}
	}
	overload := func() (shed float64) {
		send("", 1, 20)
		send("work=400ms", 6, 6)
		shed = statuses[http.StatusServiceUnavailable]
		send("work=2200ms", 2, 2)
		drains += 2
		client.AwaitMetric("weir_drains_completed_total", toServer(ns, nil), drains)
		return shed
	}
	// A cause has no series until it first occurs, and a rate needs a sample from before.
	expectNoFailure(t, client.Load(harness.Load{URL: "grpc://rpc." + ns.Name + ":80", Requests: 4}))
	overload()
	clear(statuses)
	start := time.Now()
	prometheus.AwaitScrapes("weir_build_info", 3)
	prometheus.AwaitScrapes("weir_controller_streams", len(c.Controller().Pods()))

	applyPolicy(ns, "rpc", "targetRefs: [{name: rpc}], pool: {maxConnections: 7}") // for the controller to push
	shed := overload()
	send("status=429", 1, 1)
	sick.Behave("status=500")
	send("", 1, 100)
	send("work=3m", 1, 1) // holds the last healthy endpoint's only slot
	prometheus.AwaitScrapes("weir_build_info", 3)

	const requests, timeouts, retries = 130, 3, 1
	failures := statuses[http.StatusInternalServerError]
	if statuses[http.StatusGatewayTimeout] != timeouts || shed == 0 || failures == 0 {
		t.Fatalf("the caller got %v, want %d timeouts, some requests shed and some failures", statuses, timeouts)
	}
	queries := dashboardQueries(t)
	harness.Eventually(t, "the dashboards", func() error {
		v := view{prometheus: prometheus, queries: queries, namespace: ns.Name, from: start, to: time.Now()}
		return errors.Join(
			v.expectCount("weir-overview/Requests/A", nil, requests),
			v.expectCount("weir-overview/Requests by service/A", model.LabelSet{"service": "server"}, requests),
			v.expectCount("weir-service/Requests by caller/A", model.LabelSet{"pod": model.LabelValue(client.Name)}, requests),
			v.expectCount("weir-service/Requests by status/A", model.LabelSet{"status_class": "5xx"}, timeouts+shed+failures),
			v.expectCount("weir-service/Requests by serving pod/A", nil, requests+retries-shed-1), // one is still at work
			v.expectCount("weir-pools/Timeouts/A", model.LabelSet{"cause": "request_timeout"}, timeouts),
			v.expectCount("weir-pools/Shed requests/A", model.LabelSet{"cause": "queue_full"}, shed),
			v.expectCount("weir-pools/Drains/A", nil, 2),
			v.expectCount("weir-pools/Drains/B", nil, 0),
			v.expectCount("weir-pools/Retries/A", nil, retries),
			v.expectCount("weir-pools/Ejections/A", nil, 1),
			v.expect("weir-service/Success/A", nil, 1-1.1*(timeouts+shed+failures)/requests, 1-0.9*(timeouts+shed+failures)/requests),
			v.expect("weir-service/Latency, p99/A", nil, 1, 5),
			v.expect("weir-service/Saturation/A", nil, 1, 1),
			v.expect("weir-pools/Connections by state/A", model.LabelSet{"state": "draining"}, 1, 1),
			v.expect("weir-pools/Endpoints by health/A", model.LabelSet{"state": "ejected"}, 1, 1),
			v.expect("weir-pools/Callers that keep an endpoint out/A",
				model.LabelSet{"endpoint_address": model.LabelValue(strings.TrimPrefix(sick.URL(""), "http://"))}, 1, 1),
			v.expect("weir-health/Sidecars by version/A", nil, 3, 3),
			v.expect("weir-health/Mutual TLS/A", nil, 1, 1),
			v.expectDataEverywhere(),
		)
	})
	t.Logf("%d queries return data, after replies of %v", len(queries), statuses)

	if log := client.Logs(mesh.ProxyContainer); !strings.Contains(log, `"status":429`) {
		t.Errorf("the access log lacks the request that got 429:\n%s", log)
	}
	expectDocumentedMetrics(t, client.Metrics(), sick.Metrics(), c.Controller().Pods()[0].Metrics())
}

// dashboardQueries returns those of the chart's panels, as "uid/title/refId",
// and of its variables.
func dashboardQueries(t *testing.T) map[string]string {
	t.Helper()
	files, err := filepath.Glob(harness.Path("charts/weir/dashboards/*.json"))
	if err != nil {
		t.Fatal(err)
	}
	labelValues := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`)
	queries := map[string]string{}
	for _, file := range files {
		var dashboard struct {
			UID    string
			Panels []struct {
				Title   string
				Targets []struct{ RefID, Expr string }
			}
			Templating struct {
				List []struct{ Name, Type, Query string }
			}
		}
		text, err := os.ReadFile(file)
		if err := errors.Join(err, json.Unmarshal(text, &dashboard)); err != nil {
			t.Fatal(err)
		}
		for _, panel := range dashboard.Panels {
			for _, target := range panel.Targets {
				name := dashboard.UID + "/" + panel.Title + "/" + target.RefID
				if queries[name] != "" {
					t.Errorf("two queries are named %s", name)
				}
				queries[name] = target.Expr
			}
		}
		for _, v := range dashboard.Templating.List {
			if v.Type == "query" {
				queries[dashboard.UID+"/$"+v.Name] = labelValues.ReplaceAllString(v.Query, `count by ($2) ($1) unless on ($2) vector(0)`)
			}
		}
	}
	return queries
}

// A view fills in the dashboards' variables, as Grafana would. Rates are over all of its time.
type view struct {
	prometheus *harness.Prometheus
	queries    map[string]string
	namespace  string
	from, to   time.Time
}

func (v view) query(name, service string) (model.Vector, error) {
	got, err := v.prometheus.Query(strings.NewReplacer("$namespace", v.namespace, "$service", service, "$pod", ".*",
		"$__rate_interval", fmt.Sprint(v.to.Sub(v.from).Milliseconds(), "ms")).Replace(v.queries[name]), v.to)
	got = slices.DeleteFunc(got, func(s *model.Sample) bool { return math.IsNaN(float64(s.Value)) })
	if err == nil && len(got) == 0 {
		err = fmt.Errorf("%s has no data: %s", name, v.queries[name])
	}
	return got, err
}

func (v view) expectDataEverywhere() (all error) {
	for name := range v.queries {
		_, err := v.query(name, ".+")
		all = errors.Join(all, err)
	}
	return all
}

// expect adds up the series that have the labels, for the Service "server".
func (v view) expect(name string, labels model.LabelSet, least, most float64) error {
	got, err := v.query(name, "server")
	var sum float64
	for _, s := range got {
		if has := model.LabelSet(s.Metric); has.Merge(labels).Equal(has) {
			sum += float64(s.Value)
		}
	}
	if err == nil && (sum < least || sum > most) {
		err = fmt.Errorf("%s%v is %v, want %v to %v, from %v", name, labels, sum, least, most, got)
	}
	return err
}

// expectCount is for a rate of n events in the view's time. Prometheus extends
// the slope between the first and last samples to the ends, which adds a little.
func (v view) expectCount(name string, labels model.LabelSet, n float64) error {
	rate := n / v.to.Sub(v.from).Seconds()
	return v.expect(name, labels, rate*0.999, rate*1.15)
}

// expectDocumentedMetrics holds the names, types and labels of docs/metrics.md
// against scrapes that between them have every metric.
func expectDocumentedMetrics(t *testing.T, scrapes ...harness.Metrics) {
	t.Helper()
	exported := harness.Metrics{}
	for _, scrape := range scrapes {
		maps.Copy(exported, scrape)
	}
	maps.DeleteFunc(exported, func(name string, _ *dto.MetricFamily) bool { return !strings.HasPrefix(name, "weir_") })
	if problems, err := promlint.NewWithMetricFamilies(slices.Collect(maps.Values(exported))).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("promlint: %v, %v", problems, err)
	}
	page, err := os.ReadFile(harness.Path("docs/metrics.md"))
	if err != nil {
		t.Fatal(err)
	}
	labelNames := strings.NewReplacer("traffic", "direction port service service_namespace", "`", "", ",", "")
	for _, row := range regexp.MustCompile("(?m)^\\| `(weir_\\w+)` \\| (\\w+) \\|([^|]*)\\|").FindAllStringSubmatch(string(page), -1) {
		family := exported[row[1]]
		if family == nil {
			t.Errorf("docs/metrics.md has %s, which nothing exports", row[1])
			continue
		}
		delete(exported, row[1])
		var labels []string
		for _, pair := range family.GetMetric()[0].GetLabel() {
			labels = append(labels, pair.GetName())
		}
		slices.Sort(labels) // their order means nothing in the text format
		documented := slices.Sorted(strings.FieldsSeq(labelNames.Replace(row[3])))
		if !strings.EqualFold(row[2], family.GetType().String()) || !slices.Equal(labels, documented) {
			t.Errorf("docs/metrics.md has %s, but it is a %s with %v", row[0], family.GetType(), labels)
		}
	}
	for name := range exported {
		t.Errorf("docs/metrics.md lacks %s", name)
	}
}

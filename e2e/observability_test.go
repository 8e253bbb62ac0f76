//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/model"
	corev1 "k8s.io/api/core/v1"

	"github.com/weirmesh/weir/e2e/internal/gatewayapi"
	"github.com/weirmesh/weir/e2e/internal/grafana"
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
	ns.Kubectl("create", "serviceaccount", "client")
	clients := ns.Client("client", func(pod *corev1.PodTemplateSpec) { pod.Spec.ServiceAccountName = "client" },
		harness.WithAnnotation("weirmesh.io/proxy-endpoint-metrics", "true"), harness.WithAnnotation("weirmesh.io/proxy-access-log", "true"),
		harness.WithAnnotation("weirmesh.io/proxy-tracing-endpoint", "127.0.0.1:4317"), // where nothing listens
		harness.WithAnnotation("weirmesh.io/proxy-tracing-sample-ratio", "1"))
	ns.Server("web", 1)
	ns.Server("legacy", 1, harness.Unmeshed())
	prometheus := ns.StartPrometheus()
	c.InstallRouteCRDs(gatewayapi.Standard)
	ns.AwaitReady()
	client, sick := clients.Pod(), server.Pods()[0]
	site := site{ns: ns, web: ns.Workload("web").Pod(), legacy: ns.Workload("legacy").Pod(), client: client, stranger: sick}
	site.configure(t)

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
	// A cause, a rule or a caller has no series until it first occurs, and a rate needs a sample from before.
	site.visit(t)
	expectNoFailure(t, client.Load(harness.Load{URL: "grpc://rpc." + ns.Name + ":80", Requests: 4}))
	overload()
	clear(statuses)
	const sidecars = 4
	prometheus.AwaitScrapes("weir_build_info", sidecars) // or the first errors would be counted after the start
	start := time.Now()
	prometheus.AwaitScrapes("weir_build_info", sidecars)
	prometheus.AwaitScrapes("weir_controller_streams", len(c.Controller().Pods()))

	toLegacy := site.visit(t)
	applyPolicy(ns, "rpc", "targetRefs: [{name: rpc}], pool: {maxConnections: 7}") // for the controller to push
	shed := overload()
	send("status=429", 1, 1)
	sick.Behave("status=500")
	send("", 1, 100)
	send("work=3m", 1, 1) // holds the last healthy endpoint's only slot
	prometheus.AwaitScrapes("weir_build_info", sidecars)

	const requests, timeouts, retries = 130, 3, 1
	failures := statuses[http.StatusInternalServerError]
	if statuses[http.StatusGatewayTimeout] != timeouts || shed == 0 || failures == 0 {
		t.Fatalf("the caller got %v, want %d timeouts, some requests shed and some failures", statuses, timeouts)
	}
	v := view{grafana.View{
		Dashboards: readDashboards(t), Prometheus: prometheus.Query, From: start, Chosen: map[string]string{"namespace": ns.Name},
	}}
	harness.Eventually(t, "the dashboards", func() error {
		v.To = time.Now()
		whole, v := v, v.with("service", "server")
		return errors.Join(
			v.expectCount("weir-overview/Requests/A", nil, requests),
			v.expectCount("weir-overview/Requests by service/A", model.LabelSet{"service": "server"}, requests),
			v.expectCount("weir-service/Requests by caller/A", model.LabelSet{"pod": model.LabelValue(client.Name)}, requests),
			v.expectCount("weir-service/Requests by calling workload/A", model.LabelSet{"workload": "client"}, requests),
			v.expectCount("weir-service/Requests by status/A", model.LabelSet{"status_class": "5xx"}, timeouts+shed+failures),
			v.with("pod", "server-.*").expectCount("weir-service/Requests by serving pod/A", nil, requests+retries-shed-1), // one is still at work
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
			v.expect("weir-health/Sidecars by version/A", nil, sidecars, sidecars),
			v.with("pod", "server-.*").expect("weir-health/Mutual TLS/A", nil, 1, 1),
			v.expect("weir-health/Agents/A", nil, 1, math.Inf(1)),
			v.expect("weir-health/Spans dropped/A", model.LabelSet{"reason": "export_failed"}, math.SmallestNonzeroFloat64, math.Inf(1)),
			v.expectCount("weir-health/Spans exported/A", nil, 0),
			site.expectShown(whole, toLegacy),
			whole.Check(),
		)
	})
	t.Logf("every query returns data, after replies of %v", statuses)
	expectFaultsAreFound(t, v.View)

	if log := client.Logs(mesh.ProxyContainer); !strings.Contains(log, `"status":429`) {
		t.Errorf("the access log lacks the request that got 429:\n%s", log)
	}
	expectDocumentedMetrics(t, client.Metrics(), site.web.Metrics(), sick.Metrics(), c.Controller().Pods()[0].Metrics(), c.AgentMetrics(c.Agents()[0]))
}

func readDashboards(t *testing.T) grafana.Dashboards {
	t.Helper()
	all, err := grafana.Read(harness.Path("charts/weir/dashboards"))
	if err != nil {
		t.Fatal(err)
	}
	return all
}

type view struct{ grafana.View }

func (v view) with(variable, value string) view {
	v.Chosen = maps.Clone(v.Chosen)
	v.Chosen[variable] = value
	return v
}

// expect adds up the series that have the labels, of which there must be one.
func (v view) expect(name string, labels model.LabelSet, least, most float64) error {
	got, err := v.Result(name)
	sum, found := 0.0, false
	for _, s := range got {
		if has := model.LabelSet(s.Metric); has.Merge(labels).Equal(has) {
			sum, found = sum+float64(s.Value), true
		}
	}
	if !found || sum < least || sum > most {
		return errors.Join(fmt.Errorf("%s%v is %v, want %v to %v, from %v", name, labels, sum, least, most, got), err)
	}
	return nil
}

// expectCount is for a rate of n events in the view's time. Prometheus extends
// the slope between the first and last samples to the ends, which adds a little.
func (v view) expectCount(name string, labels model.LabelSet, n float64) error {
	rate := n / v.To.Sub(v.From).Seconds()
	return v.expect(name, labels, rate*0.999, rate*1.15)
}

// expectDocumentedMetrics holds the names, types and labels of docs/reference/metrics.md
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
	commonLabels := regexp.MustCompile("(?m)^Common labels: (.*)")
	metricRow := regexp.MustCompile("(?m)^\\| `(weir_\\w+)(.*?)` \\| (\\w+) \\|")
	for section := range strings.SplitSeq(readText(t, "docs/reference/metrics.md"), "\n## ") {
		var common string
		if line := commonLabels.FindStringSubmatch(section); line != nil {
			common = line[1]
		}
		for _, row := range metricRow.FindAllStringSubmatch(section, -1) {
			name, documented, kind := row[1], regexp.MustCompile(`\w+`).FindAllString(common+row[2], -1), row[3]
			family := exported[name]
			if family == nil {
				if name != "weir_agent_kernel_module_missing" { // which a whole kernel leaves without a series
					t.Errorf("the manual has %s, which nothing exports", name)
				}
				continue
			}
			delete(exported, name)
			var labels []string
			for _, pair := range family.GetMetric()[0].GetLabel() {
				labels = append(labels, pair.GetName())
			}
			slices.Sort(labels) // their order means nothing in the text format
			slices.Sort(documented)
			if !strings.EqualFold(kind, family.GetType().String()) || !slices.Equal(labels, documented) {
				t.Errorf("the manual has %s as a %s with %v, but it is a %s with %v", name, kind, documented, family.GetType(), labels)
			}
		}
	}
	for name := range exported {
		t.Errorf("the manual lacks %s", name)
	}
}

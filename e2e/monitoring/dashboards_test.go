//go:build e2e

package monitoring

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/weirmesh/weir/e2e/internal/grafana"
)

// mixedMesh has what the cluster test lacks: several namespaces, a sidecar of release 0.1, a pod that is being
// replaced by one of its name, a caller with no workload, callers over the limit, and one that speaks no HTTP.
func mixedMesh() (all []series) {
	sidecar := func(namespace, name, instance, workload string) string {
		pod := fmt.Sprintf("namespace=%q, pod=%q, instance=%q", namespace, name, instance)
		all = append(all, gauge("weir_build_info", pod, 1))
		if workload != "" {
			all = append(all, gauge("weir_workload_info", pod+`, workload="`+workload+`"`, 1))
		}
		return pod
	}
	count := func(name, labels string, perSecond int) { all = append(all, counter(name, labels, 60*perSecond)) }
	calls := func(pod, namespace, workload string, perSecond int) {
		caller := fmt.Sprintf(`%s, %s, caller_namespace=%q, caller_workload=%q, secured="true"`, pod, inbound, namespace, workload)
		count("weir_caller_connections_total", caller, 1)
		if perSecond > 0 {
			count("weir_caller_requests_total", caller+`, status_class="2xx"`, perSecond)
		}
	}
	web, old := sidecar("shop", "web-0", "a", "web"), sidecar("shop", "old-1", "b", "")
	calls(web, "edge", "gateway", 1)
	calls(sidecar("shop", "web-0", "c", "web"), "edge", "gateway", 2)
	calls(web, "", "(other)", 4)
	calls(web, "batch", "", 8)
	db := sidecar("data", "db-0", "d", "db")
	calls(db, "shop", "web", 0)
	calls(db, "batch", "report", 16)

	count("weir_errors_total", old+", "+inbound+`, cause="no_policy"`, 1)
	for pod, plaintext := range map[string]int{web: 0, old: 3} {
		all = append(all, gauge("weir_plaintext_callers_total", pod+", "+inbound, plaintext), gauge("weir_tls_connections_total", pod+", "+outbound, 3))
	}
	return append(all, gauge("weir_plaintext_connections_total", web+`, direction="outbound"`, 1))
}

func TestDashboardsLeaveNobodyOutOfAMixedMesh(t *testing.T) {
	dashboards, err := grafana.Read(chart + "/dashboards")
	must(t, err)
	view := grafana.View{Dashboards: dashboards, To: time.Time{}.Add(5 * time.Minute), Chosen: map[string]string{"namespace": "shop"}}
	type sample struct {
		Labels string  `json:"labels"`
		Value  float64 `json:"value"`
	}
	type test struct {
		Expr    string   `json:"expr"`
		At      string   `json:"eval_time"`
		Samples []sample `json:"exp_samples"`
	}
	var tests []test
	expect := func(query, by string, want map[string]float64) {
		expr, err := view.Expr(query)
		must(t, err)
		next := test{Expr: fmt.Sprintf("round(sum by (%s) (%s), 0.25)", by, expr), At: "20m"}
		for _, value := range slices.Sorted(maps.Keys(want)) {
			next.Samples = append(next.Samples, sample{fmt.Sprintf("{%s=%q}", by, value), want[value]})
		}
		tests = append(tests, next)
	}
	expect("weir-callers/Requests by caller/A", "caller", map[string]float64{"edge/gateway": 3, "(other)": 4, "batch/(unknown)": 8})
	expect("weir-callers/Weir's errors by workload/A", "workload", map[string]float64{"old-1": 1})
	expect("weir-encryption/Workloads that took plaintext/A", "workload", map[string]float64{"old-1": 3})
	expect("weir-encryption/Workloads that sent plaintext/A", "destination", map[string]float64{"(no Service)": 1})
	expect("weir-overview/Service map/B", "source", map[string]float64{"edge/gateway": 3, "(other)": 4, "batch/(unknown)": 8, "shop/web": 0})
	expect("weir-overview/Service map/A", "title", map[string]float64{"web": 15, "db": 0, "gateway": 0, "(other)": 0, "(unknown)": 0})
	share, err := view.Expr("weir-encryption/Encrypted, outbound/A")
	must(t, err)
	tests = append(tests, test{share, "20m", []sample{{"{}", 0.75}}})

	input, err := json.Marshal(mixedMesh())
	must(t, err)
	expected, err := json.Marshal(tests)
	must(t, err)
	runSuite(t, fmt.Sprintf("tests: [{interval: 1m, input_series: %s, promql_expr_test: %s}]", input, expected))
}

//go:build e2e

package monitoring

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/internal/testenv"
)

const (
	chart = "../../charts/weir"

	outbound = `direction="outbound", service_namespace="shop", service="web"`
	inbound  = `direction="inbound", port="8080"`
	pod      = `namespace="shop", pod="web-1"`

	unverified = pod + `, direction="outbound", cause="unverified_destination"`
)

// series has a sample a minute, in promtool's notation.
type series struct {
	Name   string `json:"series"`
	Values string `json:"values"`
}

func counter(name, labels string, perMinute int) series {
	return series{name + "{" + labels + "}", fmt.Sprintf("0+%dx20", perMinute)}
}

func gauge(name, labels string, value int) series {
	return series{name + "{" + labels + "}", fmt.Sprintf("%d+0x20", value)}
}

func requests(labels, class string, perMinute int) series {
	return counter("weir_requests_total", labels+`, status_class="`+class+`"`, perMinute)
}

// durations has slow of every thousand between two bounds, and the rest below.
func durations(name, low, high string, slow int) []series {
	bucket := func(le string, n int) series { return counter(name+"_bucket", pod+`, le="`+le+`"`, n) }
	return []series{bucket(low, 1000-slow), bucket(high, 1000), bucket("+Inf", 1000)}
}

const (
	sidecarExpiry     = "weir_certificate_expiration_timestamp_seconds"
	controllerExpiry  = "weir_controller_certificate_expiration_timestamp_seconds"
	leading           = "leader_election_master_status"
	exported, dropped = "weir_spans_exported_total", "weir_spans_dropped_total"
	installFailures   = "weir_agent_install_failures_total"
	day               = 86400
)

// cases are evaluated at 20 minutes, which is 1200 by the clock.
var cases = map[string]struct{ firing, quiet [][]series }{
	"WeirServiceFailing": {
		firing: [][]series{
			{requests(outbound, "2xx", 94), requests(outbound, "5xx", 6), requests(inbound, "2xx", 100)},
			{requests(outbound, "2xx", 94), requests(outbound, "none", 6)},
		},
		quiet: [][]series{
			{requests(outbound, "4xx", 96), requests(outbound, "5xx", 4), requests(inbound, "5xx", 100)},
			{requests(outbound, "5xx", 1)},
		},
	},
	"WeirConnectionsFailing": {
		firing: [][]series{
			{requests(outbound, "2xx", 0), counter("weir_tunnels_total", outbound, 0), counter("weir_errors_total", outbound+`, cause="connect_refused"`, 10)},
			{requests(outbound, "4xx", 100), counter("weir_tunnels_total", outbound, 0), counter("weir_errors_total", outbound+`, cause="denied"`, 100)},
			failuresOfShortLivedPods(),
		},
		quiet: [][]series{{
			requests(outbound, "2xx", 100), counter("weir_tunnels_total", outbound, 100),
			counter("weir_errors_total", outbound+`, cause="connection_lost"`, 9), counter("weir_errors_total", outbound+`, cause="queue_full"`, 50),
		}},
	},
	"WeirPodRefusingCallers": {
		firing: [][]series{{counter("weir_errors_total", inbound+", "+pod+`, cause="plaintext_refused"`, 7)}},
		quiet: [][]series{{
			counter("weir_errors_total", inbound+", "+pod+`, cause="denied"`, 5), counter("weir_errors_total", outbound+", "+pod+`, cause="denied"`, 50),
		}},
	},
	"WeirServiceSaturated": {
		firing: [][]series{{requests(outbound, "2xx", 1000), counter("weir_errors_total", outbound+`, cause="queue_shed"`, 11)}},
		quiet: [][]series{{
			requests(outbound, "2xx", 1000), counter("weir_errors_total", outbound+`, cause="queue_shed"`, 9),
			counter("weir_errors_total", outbound+`, cause="request_timeout"`, 100),
		}},
	},
	"WeirDrainsGivenUp": {
		firing: [][]series{{counter("weir_drains_given_up_total", outbound, 1)}},
		quiet:  [][]series{{{"weir_drains_given_up_total{" + outbound + "}", "0+0x16 9+0x3"}}},
	},
	"WeirEndpointsEjected": {
		firing: [][]series{{
			requests(outbound, "2xx", 10),
			{"weir_endpoints{" + outbound + `, state="ejected"}`, "1+0x14 0 1+0x4"},
			{"weir_endpoints{" + outbound + `, state="probing"}`, "0+0x14 1 0+0x4"},
		}},
		quiet: [][]series{
			{requests(outbound, "2xx", 10), gauge("weir_endpoints", outbound+`, state="ejected"`, 0), gauge("weir_endpoints", outbound+`, state="healthy"`, 3)},
			{requests(outbound, "2xx", 0), gauge("weir_endpoints", outbound+`, state="ejected"`, 1)},
		},
	},
	"WeirRetryBudgetSpent": {
		firing: [][]series{{counter("weir_retries_denied_total", outbound, 1)}},
		quiet:  [][]series{{gauge("weir_retries_denied_total", outbound, 50)}},
	},
	"WeirSidecarWithoutController": {
		firing: [][]series{{counter("weir_discovery_staleness_seconds", pod, 60)}},
		quiet:  [][]series{{{"weir_discovery_staleness_seconds{" + pod + "}", "0+0x15 60+60x4"}}},
	},
	"WeirAddressesUnverified": {
		firing: [][]series{{counter("weir_errors_total", unverified, 1)}},
		quiet: [][]series{
			{{"weir_errors_total{" + unverified + "}", "0+0x17 9+0x2"}},
			{counter("weir_errors_total", outbound+", "+pod+`, cause="connect_refused"`, 50)},
		},
	},
	"WeirSidecarCertificateExpiring": {
		firing: [][]series{{gauge(sidecarExpiry, pod, 1100)}, {gauge(sidecarExpiry, pod, -day)}},
		quiet:  [][]series{{gauge(sidecarExpiry, pod, 2400)}, {gauge(sidecarExpiry, pod, day)}},
	},
	"WeirSidecarLagging": {
		firing: [][]series{durations("weir_loop_lag_seconds", "0.05", "0.1", 20)},
		quiet:  [][]series{durations("weir_loop_lag_seconds", "0.05", "0.1", 5)},
	},
	"WeirSidecarNearConnectionLimit": {
		firing: [][]series{{gauge("weir_open_connections", pod, 81), gauge("weir_max_connections", pod, 100)}},
		quiet:  [][]series{{gauge("weir_open_connections", pod, 79), gauge("weir_max_connections", pod, 100)}},
	},
	"WeirControllerDown": {
		firing: [][]series{{{"weir_controller_streams{" + pod + "}", "3+0x10 stale"}}},
		quiet:  [][]series{{{"weir_controller_streams{" + pod + "}", "3+0x10 stale"}, gauge("weir_controller_streams", `pod="other"`, 0)}},
	},
	"WeirSidecarPanicked": {
		firing: [][]series{{{"weir_panics_total{" + pod + "}", "0+0x14 1+0x5"}}},
		quiet:  [][]series{{gauge("weir_panics_total", pod, 3)}},
	},
	"WeirSpansDropped": {
		firing: [][]series{
			{counter(exported, pod, 94), counter(dropped, pod+`, reason="queue_full"`, 6), counter(dropped, pod+`, reason="rejected"`, 0)},
			{
				counter(exported, pod, 0), counter(dropped, pod+`, reason="export_failed"`, 1),
				counter(exported, `pod="other"`, 0), counter(dropped, `pod="other", reason="export_failed"`, 1),
			},
		},
		quiet: [][]series{
			{counter(exported, pod, 96), counter(dropped, pod+`, reason="queue_full"`, 4)},
			{counter(exported, pod, 0), counter(dropped, pod+`, reason="queue_full"`, 0)},
			{counter(exported, pod, 0), {dropped + "{" + pod + `, reason="export_failed"}`, "0+0x10 100+100x9"}},
		},
	},
	"WeirAgentWithoutAPIServer": {
		firing: [][]series{{gauge("weir_agent_watching", pod, 0), gauge("weir_agent_watching", `pod="other"`, 1)}},
		quiet:  [][]series{{{"weir_agent_watching{" + pod + "}", "1+0x16 0+0x3"}}},
	},
	"WeirAgentFailing": {
		firing: [][]series{{counter(installFailures, pod, 1), gauge("weir_agent_pods_starting", pod, 1)}},
		quiet: [][]series{
			{{installFailures + "{" + pod + "}", "0+0x14 9+0x5"}, gauge("weir_agent_pods_starting", pod, 1)},
			{counter(installFailures, pod, 1), gauge("weir_agent_pods_starting", pod, 0)},
		},
	},
	"WeirControllerWithoutLeader": {
		firing: [][]series{{gauge(leading, `name="weir-controller"`, 0), gauge(leading, `name="another"`, 1)}},
		quiet:  [][]series{{gauge(leading, `name="weir-controller", pod="a"`, 0), gauge(leading, `name="weir-controller", pod="b"`, 1)}},
	},
	"WeirControllerPushesSlow": {
		firing: [][]series{durations("weir_controller_push_delay_seconds", "1", "2.5", 20)},
		quiet:  [][]series{durations("weir_controller_push_delay_seconds", "1", "2.5", 5)},
	},
	"WeirControllerCertificateExpiring": {
		firing: [][]series{{gauge(controllerExpiry, `certificate="workload_issuer"`, 6*day)}},
		quiet:  [][]series{{gauge(controllerExpiry, `certificate="workload_issuer"`, 8*day), gauge(controllerExpiry, `certificate="serving"`, day)}},
	},
}

type rule struct {
	Alert, Expr string
	Annotations map[string]string
}

type ruleGroups struct {
	Groups []struct{ Rules []rule }
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, file string) string {
	t.Helper()
	text, err := os.ReadFile(file)
	must(t, err)
	return string(text)
}

func rules(t *testing.T) (all []rule) {
	t.Helper()
	var file ruleGroups
	must(t, yaml.Unmarshal([]byte(read(t, chart+"/alerts.yaml")), &file))
	for _, group := range file.Groups {
		all = append(all, slices.DeleteFunc(group.Rules, func(r rule) bool { return r.Alert == "" })...)
	}
	if len(all) != len(cases) {
		t.Fatalf("there are %d alerts, and cases for %d", len(all), len(cases))
	}
	return all
}

func TestEachAlertFiresAndStaysQuiet(t *testing.T) {
	file, err := filepath.Abs(chart + "/alerts.yaml")
	must(t, err)
	suite := fmt.Sprintf("rule_files: [%q]\ntests:\n", file)
	add := func(input []series, alerts string, want int) {
		text, err := yaml.Marshal(input)
		must(t, err)
		suite += fmt.Sprintf("- interval: 1m\n  promql_expr_test: [{expr: %q, eval_time: 20m, exp_samples: [{labels: '{}', value: %d}]}]\n  input_series:\n  %s\n",
			"count(ALERTS{"+alerts+`, alertstate="firing"}) or vector(0)`, want, strings.ReplaceAll(string(text), "\n", "\n  "))
	}
	for _, r := range rules(t) {
		c, named := cases[r.Alert], `alertname="`+r.Alert+`"`
		if len(c.firing) == 0 || len(c.quiet) == 0 {
			t.Errorf("%s needs a case that fires and one that does not", r.Alert)
		}
		for _, input := range c.quiet {
			add(input, named, 0)
		}
		// It must have every label that its summary quotes.
		for _, label := range regexp.MustCompile(`\$labels\.(\w+)`).FindAllStringSubmatch(r.Annotations["summary"], -1) {
			named += ", " + label[1] + `!=""`
		}
		for _, input := range c.firing {
			add(input, named, 1)
		}
	}
	runSuite(t, suite)
}

// runSuite runs a file of promtool's tests.
func runSuite(t *testing.T, suite string) {
	t.Helper()
	promtool, path := testenv.NeedProgram(t, "promtool"), filepath.Join(t.TempDir(), "suite.yaml")
	must(t, os.WriteFile(path, []byte(suite), 0o600))
	if out, err := exec.CommandContext(t.Context(), promtool, "test", "rules", path).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

// The cluster test holds docs/reference/metrics.md against what is exported.
func TestEachAlertHasARunbookEntryAndUsesDocumentedMetrics(t *testing.T) {
	runbook, metrics := read(t, "../../docs/runbook.md"), read(t, "../../docs/reference/metrics.md")
	for _, r := range rules(t) {
		if url := r.Annotations["runbook_url"]; url != "docs/runbook.md#"+strings.ToLower(r.Alert) || !strings.Contains(runbook, "\n## "+r.Alert+"\n") {
			t.Errorf("%s has no entry at %s", r.Alert, url)
		}
		for _, name := range regexp.MustCompile(`weir_\w+`).FindAllString(r.Expr, -1) {
			if !regexp.MustCompile("(?m)^\\| `" + strings.TrimSuffix(name, "_bucket") + "[`{]").MatchString(metrics) {
				t.Errorf("%s uses %s, which is not documented", r.Alert, name)
			}
		}
	}
}

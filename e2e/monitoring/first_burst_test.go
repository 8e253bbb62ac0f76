//go:build e2e

package monitoring

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/weirmesh/weir/e2e/internal/grafana"
)

const target = pod + `, job="weir", instance="a"`

func TestFirstBurstOfACauseIsSeenAndAnOldCountIsNoBurst(t *testing.T) {
	dashboards, err := grafana.Read(chart + "/dashboards")
	must(t, err)
	view := grafana.View{Dashboards: dashboards, To: time.Time{}.Add(5 * time.Minute), Chosen: map[string]string{"namespace": "shop"}}
	panel, err := view.Expr("weir-overview/Weir's errors by service/A")
	must(t, err)
	file, err := filepath.Abs(chart + "/alerts.yaml")
	must(t, err)

	const always, lately = "1+0x20", "_x18 1+0x2"
	for name, c := range map[string]struct {
		errors, scraped string
		started, want   int
	}{
		"the first burst":                     {"_x18 600+0x2", always, 0, 2},
		"a burst before a pod's first scrape": {"_x18 600+0x2", lately, 1050, 2},
		"a burst that is over":                {"_x10 600+0x10", always, 0, 0},
		"a count from before any scrape":      {"_x18 600+0x2", lately, 0, 0},
		"a count from before an outage":       {"600+0x10 stale _x6 600+0x2", "1+0x10 stale _x6 1+0x2", 0, 0},
		"steady errors":                       {"0+60x20", always, 0, 1},
	} {
		t.Run(name, func(t *testing.T) {
			input, err := json.Marshal([]series{
				{"weir_errors_total{" + target + ", " + outbound + `, cause="queue_full"}`, c.errors},
				{"weir_build_info{" + target + "}", c.scraped},
				gauge("process_start_time_seconds", target, c.started),
			})
			must(t, err)
			expect := func(expr string) string {
				return fmt.Sprintf("{expr: %q, eval_time: 20m, exp_samples: [{labels: '{}', value: %d}]}", "round(sum("+expr+"), 0.25)", c.want)
			}
			runSuite(t, fmt.Sprintf("rule_files: [%q]\ntests: [{interval: 1m, input_series: %s, promql_expr_test: [%s, %s]}]",
				file, input, expect(panel), expect("weir:errors:rate5m")))
		})
	}
}

// failuresOfShortLivedPods has a new pod each minute, as of a CronJob, that fails 60 calls before its first scrape and no more.
func failuresOfShortLivedPods() (all []series) {
	for minute := 1; minute <= 20; minute++ {
		labels := fmt.Sprintf(`job="weir", instance="%d"`, minute)
		life := func(value int) string { return fmt.Sprintf("_x%d %d+0x1 stale", minute, value) }
		all = append(all,
			series{"process_start_time_seconds{" + labels + "}", life(60*minute - 30)},
			series{"weir_errors_total{" + labels + ", " + outbound + `, cause="connect_refused"}`, life(60)})
	}
	return append(all, requests(outbound, "2xx", 0), counter("weir_tunnels_total", outbound, 0))
}

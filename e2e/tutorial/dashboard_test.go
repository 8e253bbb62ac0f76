//go:build e2e && linux

package tutorial

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/model"

	"github.com/weirmesh/weir/e2e/internal/grafana"
	"github.com/weirmesh/weir/e2e/internal/harness"
)

// rateInterval is Grafana's $__rate_interval over a short range: four scrapes.
const rateInterval = 20 * time.Second

// described has what the page's table says of each panel: that its first query has such a series, near that value.
var described = map[string]struct {
	labels model.LabelSet
	value  float64
}{
	"Connections by state": {model.LabelSet{"state": "draining"}, 9},
	"Timeouts":             {model.LabelSet{"cause": "request_timeout"}, 45},
	"Drains":               {nil, 3},
}

// checkDashboard follows the page's link, and runs the queries of the dashboard that it finds there.
func checkDashboard(t *testing.T, page string) {
	t.Helper()
	link := regexp.MustCompile(`<(http://(localhost:\d+)/d/([\w-]+)\S*)>`).FindStringSubmatch(page)
	rows := regexp.MustCompile(`(?m)^\| ([^|]+) \|`).FindAllStringSubmatch(page, -1)
	if link == nil || len(rows) != 2+len(described) {
		t.Fatalf("want a link to a dashboard and a table of %d panels, got %q and %q", len(described), link, rows)
	}
	address, uid, folder := link[2], link[3], t.TempDir()
	harness.Eventually(t, link[1], func() error { return download(link[1], filepath.Join(folder, "dashboard.json")) })
	served, err := grafana.Read(folder)
	must(t, err)
	all, err := grafana.Read(harness.Path("charts/weir/dashboards")) // which its links lead to
	must(t, err)
	all[uid] = served[uid]

	view := grafana.View{Dashboards: all, Prometheus: harness.PrometheusAt(address).Query}
	harness.Eventually(t, "the dashboard's panels", func() error {
		view.To = time.Now()
		view.From = view.To.Add(-rateInterval)
		problems := view.CheckVariables(uid)
		for _, title := range aboveLastRow(all[uid]) {
			if !strings.Contains(page, `"`+title+`" and the last row may stay empty`) {
				problems = errors.Join(problems, view.CheckPanel(uid+"/"+title))
			}
		}
		for _, row := range rows[2:] {
			problems = errors.Join(problems, checkDescribed(view, uid, row[1]))
		}
		return problems
	})
}

func aboveLastRow(d *grafana.Dashboard) (titles []string) {
	var inRow []string
	for _, p := range d.Panels {
		if p.Type == "row" {
			titles, inRow = append(titles, inRow...), nil
		} else {
			inRow = append(inRow, p.Title)
		}
	}
	return titles
}

func checkDescribed(view grafana.View, uid, title string) error {
	want, known := described[title]
	if !known {
		return fmt.Errorf("nothing checks what the page says of %s", title)
	}
	series, err := view.Result(strings.Join([]string{uid, title, "A"}, "/"))
	for _, s := range series {
		if has := model.LabelSet(s.Metric); has.Merge(want.labels).Equal(has) && near(float64(s.Value), want.value) {
			return nil
		}
	}
	return errors.Join(fmt.Errorf("%s has %v, want %v", title, series, want), err)
}

func download(url, file string) error {
	reply, err := (&http.Client{Timeout: time.Minute}).Get(url)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil || reply.StatusCode != http.StatusOK {
		return errors.Join(errors.New(reply.Status), err)
	}
	return os.WriteFile(file, body, 0o600)
}

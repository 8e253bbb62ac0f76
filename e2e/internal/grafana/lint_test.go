package grafana

import (
	"fmt"
	"image"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// These checks need no Prometheus. TestDashboardsShowWhatHappened runs those that do.

const root = "../../../"

type linter struct {
	all      Dashboards
	metrics  []string // from the manual, which is generated from the programs
	problems []string
}

func newLinter(t *testing.T) *linter {
	t.Helper()
	all, err := Read(root + "charts/weir/dashboards")
	if err != nil {
		t.Fatal(err)
	}
	page, err := os.ReadFile(root + "docs/reference/metrics.md")
	if err != nil {
		t.Fatal(err)
	}
	return &linter{all: all, metrics: captures("(?m)^\\| `(weir_\\w+)", string(page))}
}

func (l *linter) report(d *Dashboard, format string, args ...any) {
	l.problems = append(l.problems, d.UID+": "+fmt.Sprintf(format, args...))
}

func (l *linter) run() string {
	for _, d := range l.all {
		l.checkLayout(d)
		l.checkVariables(d)
		for _, p := range d.Panels {
			l.checkLinks(d, p)
			for _, target := range p.Targets {
				l.checkUnit(d, p, target.Expr)
				l.checkMetrics(d, p, target.Expr)
			}
		}
	}
	return strings.Join(l.problems, "\n")
}

func (p *Panel) area() image.Rectangle {
	at := p.GridPos
	return image.Rectangle{image.Pt(at.X, at.Y), image.Pt(at.X+at.W, at.Y+at.H)}
}

func (l *linter) checkLayout(d *Dashboard) {
	const columns = 24
	for i, p := range d.Panels {
		if area := p.area(); area.Empty() || area.Min.X < 0 || area.Min.Y < 0 || area.Max.X > columns {
			l.report(d, "%s at %v is off the grid", p.Title, area)
		}
		for _, earlier := range d.Panels[:i] {
			if p.area().Overlaps(earlier.area()) {
				l.report(d, "%s overlaps %s", p.Title, earlier.Title)
			}
			if p.Title == earlier.Title && p.Type != "row" && earlier.Type != "row" {
				l.report(d, "two panels are called %s", p.Title)
			}
		}
	}
}

// variablesIn leaves out the groups of label_replace, such as $1, which Grafana leaves alone.
func variablesIn(text string) []string { return captures(`\$\{?([A-Za-z_]\w*)`, text) }

func (l *linter) checkVariables(d *Dashboard) {
	defined, used := []string{"__rate_interval", "__url_time_range", "__field", "__data"}, map[string]bool{}
	use := func(user, text string) {
		for _, name := range variablesIn(text) {
			used[name] = true
			if !slices.Contains(defined, name) {
				l.report(d, "%s uses $%s, which is not defined before it", user, name)
			}
		}
	}
	for _, v := range d.Templating.List {
		use("$"+v.Name, v.Query+" "+v.Datasource.UID)
		defined = append(defined, v.Name)
	}
	clear(used) // a variable that only narrows another's choice changes no panel
	for _, p := range d.Panels {
		use(p.Title, p.Datasource.UID)
		for _, target := range p.Targets {
			use(p.Title, target.Expr)
			// Several values, or All, become a regular expression.
			for _, name := range captures(`[^~]"\$([a-z]\w*)`, target.Expr) {
				l.report(d, "%s compares $%s as if it had one value", p.Title, name)
			}
		}
		for _, link := range p.Links() {
			use(p.Title, link.URL)
		}
	}
	for _, v := range d.Templating.List {
		if !used[v.Name] {
			l.report(d, "no panel uses $%s", v.Name)
		}
	}
}

func (l *linter) checkLinks(d *Dashboard, p *Panel) {
	for _, link := range p.Links() {
		uid, variables := link.destination()
		to := l.all[uid]
		if to == nil {
			l.report(d, "%s links to %q, which is no dashboard", p.Title, uid)
			continue
		}
		for name := range variables {
			if to.Variable(name) == nil {
				l.report(d, "%s sets $%s, which %s lacks", p.Title, name, uid)
			}
		}
		if !strings.Contains(link.URL, "${datasource:queryparam}") || !strings.Contains(link.URL, "${__url_time_range}") {
			l.report(d, "a link of %s loses the data source or the time", p.Title)
		}
	}
}

// unitRules go by Prometheus's names for metrics. The first that matches a query, without
// its selectors and strings, gives the units that suit it.
var unitRules = []struct {
	pattern string
	units   []string
}{
	{`histogram_quantile|_seconds_sum.* / .*_seconds_count|_timestamp_seconds.* - time\(\)`, []string{"s"}},
	{` / |rate\(\w+_seconds_total`, []string{"percentunit"}},
	{`rate\(\w+_bytes_total`, []string{"binBps"}},
	{`rate\(\w*(requests|calls|errors|denials|retries|drains)\w*_total`, []string{"reqps", "ops"}},
	{`rate\(`, []string{"ops"}},
	{`_seconds\b`, []string{"s"}},
	{`_bytes\b`, []string{"bytes"}},
	{``, []string{"short"}},
}

// units returns the panel's units, wherever its type keeps them.
func (p *Panel) units() []string {
	if p.Type == "nodeGraph" {
		return []string{p.Options.Nodes.MainStatUnit, p.Options.Edges.MainStatUnit}
	}
	for _, o := range p.FieldConfig.Overrides {
		for _, property := range o.Properties {
			if property.Unit != "" {
				return []string{property.Unit}
			}
		}
	}
	return []string{p.FieldConfig.Defaults.Unit}
}

func (l *linter) checkUnit(d *Dashboard, p *Panel, expr string) {
	bare := regexp.MustCompile(`\{[^}]*\}|"[^"]*"`).ReplaceAllString(expr, "")
	bare = strings.ReplaceAll(bare, " / on () group_left () increase(vector(time())", " per second") // which makes a rate, and no ratio
	for _, rule := range unitRules {
		if !regexp.MustCompile(rule.pattern).MatchString(bare) {
			continue
		}
		for _, unit := range p.units() {
			if !slices.Contains(rule.units, unit) {
				l.report(d, "%s has the unit %q, and its query is in %v", p.Title, unit, rule.units)
			}
		}
		return
	}
}

// checkMetrics finds a wrong name even where an empty result is no fault, as on one side of an "or".
func (l *linter) checkMetrics(d *Dashboard, p *Panel, expr string) {
	for _, name := range captures(`\b(weir_\w+?)(?:_bucket|_sum|_count)?\b`, expr) {
		if !slices.Contains(l.metrics, name) {
			l.report(d, "%s uses %s, which is not documented", p.Title, name)
		}
	}
}

func TestDashboardsAreSound(t *testing.T) {
	if problems := newLinter(t).run(); problems != "" {
		t.Error(problems)
	}
}

func TestEachFaultInADashboardIsFound(t *testing.T) {
	const uid = "weir-overview"
	replace := func(text *string, old, with string) { *text = strings.Replace(*text, old, with, 1) }
	// p is a graph of requests at the left edge, with links.
	for want, spoil := range map[string]func(all Dashboards, p *Panel){
		"Failures by service overlaps":   func(_ Dashboards, p *Panel) { p.GridPos.W++ },
		"overlaps Requests by service":   func(_ Dashboards, p *Panel) { p.GridPos.H++ },
		"(25,1008) is off the grid":      func(_ Dashboards, p *Panel) { p.GridPos.X, p.GridPos.Y = 17, 1000 },
		"two panels are called Success":  func(_ Dashboards, p *Panel) { p.Title = "Success" },
		`has the unit "s"`:               func(_ Dashboards, p *Panel) { p.FieldConfig.Defaults.Unit = "s" },
		`has the unit "percent"`:         func(all Dashboards, _ *Panel) { all.Panel(uid + "/Success").FieldConfig.Defaults.Unit = "percent" },
		`has the unit "ms"`:              func(all Dashboards, _ *Panel) { all.Panel(uid + "/Latency, p99").FieldConfig.Defaults.Unit = "ms" },
		`Service map has the unit ""`:    func(all Dashboards, _ *Panel) { all.Panel(uid + "/Service map").Options.Edges.MainStatUnit = "" },
		"uses $services, which is not":   func(_ Dashboards, p *Panel) { replace(&p.Targets[0].Expr, "$service", "$services") },
		"$service uses $namespace":       func(all Dashboards, _ *Panel) { slices.Reverse(all[uid].Templating.List) },
		"compares $service as if":        func(_ Dashboards, p *Panel) { replace(&p.Targets[0].Expr, `=~"$service`, `="$service`) },
		"no panel uses $pod":             func(all Dashboards, _ *Panel) { all[uid].Templating = all["weir-service"].Templating },
		`links to "weir-service", which`: func(all Dashboards, _ *Panel) { delete(all, "weir-service") },
		`Service map links to`:           func(all Dashboards, _ *Panel) { delete(all, "weir-callers") },
		"sets $svc, which weir-service":  func(_ Dashboards, p *Panel) { replace(&p.Links()[0].URL, "var-service", "var-svc") },
		"loses the data source or the":   func(_ Dashboards, p *Panel) { replace(&p.Links()[0].URL, "${__url_time_range}", "") },
		"uses weir_request_total":        func(_ Dashboards, p *Panel) { replace(&p.Targets[0].Expr, "requests", "request") },
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			l := newLinter(t)
			spoil(l.all, l.all.Panel(uid+"/Requests by service"))
			if got := l.run(); !strings.Contains(got, want) {
				t.Errorf("the problems are:\n%s", got)
			}
		})
	}
}

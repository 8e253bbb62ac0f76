package grafana

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"
)

// A View is the dashboards as somebody sees them. Rates are over all of its time.
type View struct {
	Dashboards Dashboards
	Prometheus func(expr string, at time.Time) (model.Vector, error)
	From, To   time.Time
	// Chosen has the values of variables. The others are at "All".
	Chosen map[string]string
}

// Expr returns the query that is named "uid/title/refId", with its variables filled in.
func (v View) Expr(name string) (string, error) {
	uid, _, _ := strings.Cut(name, "/")
	end := strings.LastIndex(name, "/")
	if p := v.Dashboards.Panel(name[:end]); p != nil {
		for _, target := range p.Targets {
			if target.RefID == name[end+1:] {
				return v.interpolate(v.Dashboards[uid], target.Expr), nil
			}
		}
	}
	return "", fmt.Errorf("there is no query %s", name)
}

// Result runs the query of [View.Expr]. To have no data is an error.
func (v View) Result(name string) (model.Vector, error) {
	expr, err := v.Expr(name)
	if err != nil {
		return nil, err
	}
	return v.run(expr)
}

func (v View) interpolate(d *Dashboard, expr string) string {
	values := []string{"$__rate_interval", fmt.Sprint(v.To.Sub(v.From).Milliseconds(), "ms")}
	for _, variable := range d.Templating.List {
		values = append(values, "$"+variable.Name, cmp.Or(v.Chosen[variable.Name], variable.AllValue))
	}
	return strings.NewReplacer(values...).Replace(expr)
}

func (v View) run(expr string) (model.Vector, error) {
	got, err := v.Prometheus(expr, v.To)
	got = slices.DeleteFunc(got, func(s *model.Sample) bool { return math.IsNaN(float64(s.Value)) })
	if err == nil && len(got) == 0 {
		err = fmt.Errorf("no data from %.400s", expr)
	}
	return got, err
}

var labelValues = regexp.MustCompile(`^label_values\((.+), (\w+)\)$`)

// options returns the values that a variable offers.
func (v View) options(d *Dashboard, variable *Variable) (values []string, err error) {
	parts := labelValues.FindStringSubmatch(variable.Query)
	if parts == nil {
		return nil, fmt.Errorf("$%s is not a query for a label's values", variable.Name)
	}
	series, err := v.run(v.interpolate(d, "count by ("+parts[2]+") ("+parts[1]+")"))
	for _, s := range series {
		if value := s.Metric[model.LabelName(parts[2])]; value != "" {
			values = append(values, string(value))
		}
	}
	if len(values) == 0 {
		return nil, errors.Join(fmt.Errorf("$%s offers no value", variable.Name), err)
	}
	return values, nil
}

// Check runs [View.CheckVariables] and [View.CheckPanel] on everything.
func (v View) Check() (all error) {
	for uid, d := range v.Dashboards {
		all = errors.Join(all, v.CheckVariables(uid))
		for _, p := range d.Panels {
			if p.Type != "row" {
				all = errors.Join(all, v.CheckPanel(uid+"/"+p.Title))
			}
		}
	}
	return all
}

// CheckVariables requires each of a dashboard's variables to offer a value.
func (v View) CheckVariables(uid string) (all error) {
	for _, variable := range v.Dashboards[uid].Templating.List {
		if variable.Type != "query" {
			continue
		}
		if _, err := v.options(v.Dashboards[uid], variable); err != nil {
			all = errors.Join(all, fmt.Errorf("%s: %w", uid, err))
		}
	}
	return all
}

// CheckPanel requires each query of the panel "uid/title" to have data, and that to suit its legend, links and form.
func (v View) CheckPanel(name string) error {
	if err := v.checkPanel(name); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func (v View) checkPanel(name string) (all error) {
	p := v.Dashboards.Panel(name)
	var tables []table
	for _, target := range p.Targets {
		series, err := v.Result(name + "/" + target.RefID)
		if err != nil {
			return err
		}
		if target.Format == "table" {
			tables = append(tables, tableOf(target.RefID, series, len(p.Targets)))
			continue
		}
		all = errors.Join(all, checkLegend(target.LegendFormat, series), v.checkLinks(p.Links(), "__field.labels", series))
	}
	return errors.Join(all, v.checkTables(p, tables))
}

// fill replaces each match of a pattern with the label that its first group names.
func fill(text, pattern string, labels model.Metric) (filled string, err error) {
	reference := regexp.MustCompile(pattern)
	return reference.ReplaceAllStringFunc(text, func(match string) string {
		label := reference.FindStringSubmatch(match)[1]
		value := labels[model.LabelName(label)]
		if value == "" {
			err = fmt.Errorf("%v has no %s", labels, label)
		}
		return string(value)
	}), err
}

func checkLegend(legend string, series model.Vector) error {
	seen := map[string]bool{}
	for _, s := range series {
		name, err := fill(legend, `\{\{\s*(\w+)\s*\}\}`, s.Metric)
		if err != nil {
			return fmt.Errorf("the legend %s: %w", legend, err)
		}
		if seen[name] {
			return fmt.Errorf("two series have the legend %q", name)
		}
		seen[name] = true
	}
	return nil
}

// checkLinks follows each link from each series, whose labels it knows under the prefix. From one at least it
// must arrive at values that are on offer. Not from all: nothing is about a caller outside the mesh.
func (v View) checkLinks(links []*Link, prefix string, series model.Vector) error {
	for _, l := range links {
		var err error
		for _, s := range series {
			if err = v.follow(l, prefix, s.Metric); err == nil {
				break
			}
		}
		if err != nil {
			return fmt.Errorf("the link %s: %w", l.URL, err)
		}
	}
	return nil
}

func (v View) follow(l *Link, prefix string, labels model.Metric) (err error) {
	uid, variables := l.destination()
	v.Chosen = map[string]string{}
	for name, text := range variables {
		if v.Chosen[name], err = fill(text, `\$\{`+regexp.QuoteMeta(prefix)+`\.(\w+)\}`, labels); err != nil {
			return err
		}
	}
	for name, value := range v.Chosen {
		d := v.Dashboards[uid]
		if d == nil || d.Variable(name) == nil {
			return fmt.Errorf("it leads to no dashboard with $%s", name)
		}
		if offered, err := v.options(d, d.Variable(name)); !slices.Contains(offered, value) {
			return errors.Join(fmt.Errorf("$%s does not offer %q", name, value), err)
		}
	}
	return nil
}

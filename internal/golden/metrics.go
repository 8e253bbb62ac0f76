package golden

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirmesh/weir/internal/reference/section"
)

// description reads a [prometheus.Desc], which shows its fields only as text.
var description = regexp.MustCompile(`^Desc\{fqName: "(weir_\w+)", help: (".*"), unit: .* variableLabels: \{(.*)\}\}$`)

// Metric describes one of Weir's metrics.
type Metric struct {
	Name, Type, Help string
	Labels           []string
}

// Metrics describes Weir's metrics in registry, by name. Each must have a series, since only that shows its type.
func Metrics(t testing.TB, registry *prometheus.Registry) (all []Metric) {
	t.Helper()
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	types := make(map[string]string)
	for _, family := range families {
		types[family.GetName()] = strings.ToLower(family.GetType().String())
	}
	descs := make(chan *prometheus.Desc)
	go func() {
		registry.Describe(descs)
		close(descs)
	}()
	for desc := range descs {
		if fields := description.FindStringSubmatch(desc.String()); fields != nil {
			if types[fields[1]] == "" {
				t.Errorf("%s has no series", fields[1])
			}
			help, _ := strconv.Unquote(fields[2])
			all = append(all, Metric{fields[1], types[fields[1]], help, strings.Fields(strings.ReplaceAll(fields[3], ",", " "))})
		}
	}
	slices.SortFunc(all, func(a, b Metric) int { return strings.Compare(a.Name, b.Name) })
	return all
}

// MetricLines is what queries depend on: a line for each metric, with its name, its labels and its type.
func MetricLines(metrics []Metric) string {
	var lines []string
	for _, m := range metrics {
		lines = append(lines, fmt.Sprintf("%s{%s} %s\n", m.Name, strings.Join(m.Labels, ","), m.Type))
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}

// MetricTable is a section of the manual. It names the labels that all of the metrics have once, and any others after a metric's name.
type MetricTable []Metric

// Sections implements [section.Content].
func (all MetricTable) Sections(patterns [][]string) ([]string, error) {
	shared := slices.DeleteFunc(slices.Clone(all[0].Labels), func(label string) bool {
		return slices.ContainsFunc(all, func(m Metric) bool { return !slices.Contains(m.Labels, label) })
	})
	table := section.Table{Columns: []string{"Metric", "Type", "Meaning"}}
	for _, m := range all {
		name := m.Name
		if own := slices.DeleteFunc(slices.Clone(m.Labels), func(label string) bool { return slices.Contains(shared, label) }); len(own) > 0 {
			name += "{" + strings.Join(own, ",") + "}"
		}
		table.Add(m.Name, section.Code(name), m.Type, m.Help)
	}
	texts, err := table.Sections(patterns)
	if len(shared) > 0 {
		for i := range texts {
			texts[i] = "Common labels: " + section.Code(shared...) + ".\n\n" + texts[i]
		}
	}
	return texts, err
}

package golden

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
)

// description reads a [prometheus.Desc], which shows its fields only as text.
var description = regexp.MustCompile(`^Desc\{fqName: "(weir_\w+)", help: (".*"), unit: .* variableLabels: \{(.*)\}\}$`)

// Metric describes one of Weir's metrics. Its type may be unknown.
type Metric struct {
	Name, Type, Help string
	Labels           []string
}

// Metrics is [Documented] for Weir's metrics in registry, which knows the types of those that have a series.
func Metrics(t testing.TB, registry *prometheus.Registry, reference string) string {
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
	var all []Metric
	for desc := range descs {
		if fields := description.FindStringSubmatch(desc.String()); fields != nil {
			help, _ := strconv.Unquote(fields[2])
			all = append(all, Metric{fields[1], types[fields[1]], help, strings.Split(fields[3], ",")})
		}
	}
	return Documented(t, all, reference)
}

// Documented is a line for each metric: its name, its labels and its type. It fails
// the test for one that the Markdown page at reference does not list with its help text.
func Documented(t testing.TB, metrics []Metric, reference string) string {
	t.Helper()
	page := read(t, reference)
	var lines []string
	for _, m := range metrics {
		if !regexp.MustCompile("(?m)^\\| `" + m.Name + "` \\| " + m.Type + ".*\\| " + regexp.QuoteMeta(m.Help) + " \\|$").MatchString(page) {
			t.Errorf("%s has no row for the %s %s with the meaning: %s", reference, cmp.Or(m.Type, "metric"), m.Name, m.Help)
		}
		lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s{%s} %s", m.Name, strings.Join(m.Labels, ","), m.Type))+"\n")
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}

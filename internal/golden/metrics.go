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

// Metrics is a line for each of Weir's metrics in registry: its name, its labels
// and, if it has a series, its type. It fails the test for a metric that the
// Markdown page at reference does not list with its help text.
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
	page := read(t, reference)
	var lines []string
	for desc := range descs {
		fields := description.FindStringSubmatch(desc.String())
		if fields == nil {
			continue
		}
		name, labels := fields[1], fields[3]
		help, _ := strconv.Unquote(fields[2])
		if !regexp.MustCompile("(?m)^\\| `" + name + "` \\| " + types[name] + ".*\\| " + regexp.QuoteMeta(help) + " \\|$").MatchString(page) {
			t.Errorf("%s has no row for the %s %s with the meaning: %s", reference, cmp.Or(types[name], "metric"), name, help)
		}
		lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s{%s} %s", name, labels, types[name]))+"\n")
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}

package admin

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/weirmesh/weir/endpoints"
)

// The record is read from the code's text, which could mislead.
func TestRecordedMetricsHaveTheirTypesAndLabelsInAScrape(t *testing.T) {
	record, err := os.ReadFile("../../../internal/contract/record/metrics.txt")
	check(t, err)
	r := newRig(t)
	r.ExportEndpoints()
	r.ask(r.serve(endpoints.ServiceID{Name: "web"}), "GET /")
	families, err := r.Metrics.Gather()
	check(t, err)
	scraped := map[string]string{}
	for _, family := range families {
		var labels []string
		for _, pair := range family.GetMetric()[0].GetLabel() {
			labels = append(labels, pair.GetName())
		}
		scraped[family.GetName()] = fmt.Sprintf("%s {%s}", strings.ToLower(family.GetType().String()), strings.Join(labels, ","))
	}
	compared := 0
	for line := range strings.Lines(string(record)) {
		name, want, _ := strings.Cut(strings.TrimSpace(line), " ")
		if got, ok := scraped[name]; ok {
			compared++
			if got != want {
				t.Errorf("%s is a %s, and recorded as a %s", name, got, want)
			}
		}
	}
	if compared == 0 {
		t.Error("the scrape has no recorded metric")
	}
}

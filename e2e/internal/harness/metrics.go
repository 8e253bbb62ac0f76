package harness

import (
	"bytes"
	"fmt"
	"strconv"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"k8s.io/client-go/rest"

	"github.com/weirmesh/weir/internal/mesh"
)

// Labels selects the series that have all of these label values.
type Labels map[string]string

// Metrics is one scrape, by metric name.
type Metrics map[string]*dto.MetricFamily

// Metrics scrapes the pod's sidecar, or the controller.
func (p *Pod) Metrics() Metrics {
	c := p.ns.cluster
	c.t.Helper()
	port := strconv.Itoa(mesh.AdminPort)
	if p.Namespace == SystemNamespace {
		port = "8080"
	}
	return c.scrape(c.API.CoreV1().Pods(p.Namespace).ProxyGet("http", p.Name, port, "/metrics", nil))
}

func (c *Cluster) scrape(request rest.ResponseWrapper) Metrics {
	c.t.Helper()
	text, err := request.DoRaw(c.context())
	c.must(err)
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	c.must(err)
	return families
}

// AwaitMetric waits until the sum of the sidecar's matching series is want.
func (p *Pod) AwaitMetric(name string, labels Labels, want float64) {
	t := p.ns.cluster.t
	t.Helper()
	Eventually(t, fmt.Sprintf("%s%v in %s to be %v", name, labels, p.Name, want), func() error {
		metrics := p.Metrics()
		// A misspelt name must not pass for zero.
		if metrics[name] == nil {
			return fmt.Errorf("the sidecar has no %s", name)
		}
		if got := metrics.Sum(name, labels); got != want {
			return fmt.Errorf("it is %v, from %v", got, metrics[name].GetMetric())
		}
		return nil
	})
}

// Sum adds up a metric's matching series: the values of counters and gauges,
// and the sample counts of histograms.
func (m Metrics) Sum(name string, labels Labels) float64 {
	var sum float64
	for _, series := range m[name].GetMetric() {
		if labels.match(series) {
			sum += series.GetCounter().GetValue() + series.GetGauge().GetValue() + float64(series.GetHistogram().GetSampleCount())
		}
	}
	return sum
}

func (l Labels) match(series *dto.Metric) bool {
	matched := 0
	for _, pair := range series.GetLabel() {
		if want, ok := l[pair.GetName()]; ok && want == pair.GetValue() {
			matched++
		}
	}
	return matched == len(l)
}

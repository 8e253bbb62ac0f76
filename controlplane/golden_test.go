package controlplane

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirmesh/weir/controlplane/internal/catalog"
	"github.com/weirmesh/weir/controlplane/internal/discovery"
	"github.com/weirmesh/weir/controlplane/internal/webhook"
	"github.com/weirmesh/weir/internal/golden"
	"github.com/weirmesh/weir/internal/inject"
)

//go:generate go test -vet=off -run ^TestReference$ . -update

func describeMetrics(t *testing.T) []golden.Metric {
	t.Helper()
	registry := prometheus.NewRegistry()
	newExpiryGauge(registry).WithLabelValues("serving")
	discovery.NewServer(discovery.Config{Catalog: catalog.New(catalog.Config{})}, registry)
	webhook.New(inject.Config{}, nil, registry)
	return golden.Metrics(t, registry)
}

func TestMetricsMatchTheGoldenFile(t *testing.T) {
	golden.Check(t, "testdata/metrics.golden", golden.MetricLines(describeMetrics(t)))
}

func TestReference(t *testing.T) {
	golden.Section(t, "../docs/reference/metrics.md", "controller", golden.MetricTable(describeMetrics(t)))
}

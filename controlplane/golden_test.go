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

func TestMetricsMatchTheGoldenFile(t *testing.T) {
	registry := prometheus.NewRegistry()
	discovery.NewServer(discovery.Config{Catalog: catalog.New(catalog.Config{})}, registry)
	webhook.New(inject.Config{}, nil, registry)
	golden.Check(t, "testdata/metrics.golden", golden.Metrics(t, registry, "../docs/metrics.md"))
}

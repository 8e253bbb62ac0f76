package admin

import (
	"context"
	"net/netip"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirmesh/weir/dataplane/internal/health"
	"github.com/weirmesh/weir/dataplane/internal/proxy"
	"github.com/weirmesh/weir/internal/debugapi"
)

// endpointCollector has series for each endpoint, which go when it does. They
// are opt-in, since there are as many as callers times the pods that they call.
type endpointCollector struct {
	proxy                                             *proxy.Proxy
	healthy, latency, connections, attempts, failures *prometheus.Desc
}

// ExportEndpoints adds series for each endpoint to /metrics.
func (s *Server) ExportEndpoints() {
	each := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("weir_endpoint_"+name, help, slices.Concat(serviceLabels, []string{"endpoint_address"}, labels), nil)
	}
	s.Metrics.MustRegister(&endpointCollector{
		proxy:       s.proxy,
		healthy:     each("healthy", "1 unless the endpoint is ejected or on trial."),
		latency:     each("latency_seconds", "The balancer's estimate of the endpoint's latency."),
		connections: each("connections", "Connections that count against the endpoint's bound, by state.", "state"),
		attempts:    each("attempts_total", "Attempts whose outcome said something of the endpoint."),
		failures:    each("failures_total", "Those of them that failed or got a 5xx."),
	})
}

// Describe implements [prometheus.Collector].
func (c *endpointCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{c.healthy, c.latency, c.connections, c.attempts, c.failures} {
		out <- desc
	}
}

// Collect implements [prometheus.Collector].
func (c *endpointCollector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), loopTimeout)
	defer cancel()
	services, err := c.proxy.Describe(ctx)
	if err != nil {
		out <- prometheus.NewInvalidMetric(c.healthy, err)
		return
	}
	for _, s := range services {
		seen := make(map[netip.AddrPort]bool) // several addresses can lead to one
		for _, a := range s.Addresses {
			for i := range a.Endpoints {
				if e := &a.Endpoints[i]; !seen[e.Address] {
					seen[e.Address] = true
					c.collect(series{out, []string{string(s.Direction), s.Namespace, s.Name, portLabel(s.Port), e.Address.String()}}, e)
				}
			}
		}
	}
}

func (c *endpointCollector) collect(to series, e *debugapi.Endpoint) {
	healthy := 0
	if e.Health == health.Healthy.String() {
		healthy = 1
	}
	to.gauge(c.healthy, healthy)
	to.out <- prometheus.MustNewConstMetric(c.latency, prometheus.GaugeValue, e.Latency, to.labels...)
	to.gauge(c.connections, e.Dialing, "dialing")
	to.gauge(c.connections, e.Busy, "busy")
	to.gauge(c.connections, e.Draining, "draining")
	to.gauge(c.connections, e.Idle, "idle")
	to.counter(c.attempts, e.Attempts)
	to.counter(c.failures, e.Failures)
}

package admin

import (
	"cmp"
	"net/netip"

	"github.com/weirmesh/weir/dataplane/internal/health"
	"github.com/weirmesh/weir/internal/debugapi"
)

// ExportEndpoints adds series for each endpoint to /metrics, which go when it does. They
// are opt-in, since there are as many as callers times the pods that they call.
func (s *Server) ExportEndpoints() { s.exportsEndpoints.Store(true) }

var endpointLabels = []string{"direction", "endpoint_address", "port", "service", "service_namespace"}

var endpointMetrics = []metric[debugapi.Endpoint]{
	{
		family{gauge, "weir_endpoint_healthy", "", "1 unless the endpoint is ejected or probing."},
		func(to *lines, e *debugapi.Endpoint) { to.truth(e.Health == health.Healthy.String()) },
	},
	{
		family{gauge, "weir_endpoint_latency_seconds", "", "The balancer's latency estimate, which fades without requests."},
		func(to *lines, e *debugapi.Endpoint) { to.value(e.Latency) },
	},
	{
		family{summary, "weir_endpoint_reply_seconds", "", "Measured time until an attempt was answered or given up."},
		func(to *lines, e *debugapi.Endpoint) {
			m := cmp.Or(e.Measured, new(debugapi.Measured))
			to.totals(m.Seconds, float64(m.Count))
		},
	},
	{
		family{gauge, "weir_endpoint_last_reply_seconds", "", "Measured time of the latest reply."},
		func(to *lines, e *debugapi.Endpoint) {
			if m := e.Measured; m != nil {
				to.value(m.Recent[len(m.Recent)-1].Latency)
			}
		},
	},
	{
		family{gauge, "weir_endpoint_connections", "state", "Connections to the endpoint."},
		func(to *lines, e *debugapi.Endpoint) { to.connections(e.Dialing, e.Busy, e.Draining, e.Idle) },
	},
	{
		family{counter, "weir_endpoint_attempts_total", "", "Attempts that count towards the endpoint's health."},
		func(to *lines, e *debugapi.Endpoint) { to.value(float64(e.Attempts)) },
	},
	{
		family{counter, "weir_endpoint_failures_total", "", "Attempts that failed or got a 5xx."},
		func(to *lines, e *debugapi.Endpoint) { to.value(float64(e.Failures)) },
	},
}

func endpointSection(services []debugapi.ServiceState) grid[debugapi.Endpoint] {
	var subjects []subject[debugapi.Endpoint]
	seen := make(map[netip.AddrPort]bool) // several addresses of a service can lead to one
	for _, s := range services {
		clear(seen)
		for _, a := range s.Addresses {
			for i := range a.Endpoints {
				if e := &a.Endpoints[i]; !seen[e.Address] {
					seen[e.Address] = true
					labels := labelText(endpointLabels, string(s.Direction), e.Address.String(), portLabel(s.Port), s.Name, s.Namespace)
					subjects = append(subjects, subject[debugapi.Endpoint]{labels, e})
				}
			}
		}
	}
	return grid[debugapi.Endpoint]{endpointMetrics, subjects}
}

package admin

import (
	"strconv"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/grpc"
	"github.com/weirmesh/weir/dataplane/internal/health"
	"github.com/weirmesh/weir/dataplane/internal/proxy"
	"github.com/weirmesh/weir/dataplane/internal/stats"
)

// trafficLabels are empty, direction aside, for traffic that is no service's.
// Prometheus gives "namespace" to the scraped pod, hence the longer name.
// No label may hold a path, a Host or a caller's address, since traffic could then make any number of series.
var trafficLabels = []string{"direction", "port", "service", "service_namespace"}

// scope says which traffic a metric has series for. Each takes in those before it.
type scope uint8

const (
	ofServices     scope = iota // and inbound ports that have been used
	ofOtherTraffic              // outbound, and no service's
	ofUnusedPorts               // inbound, as after a port scan
)

type traffic struct {
	*proxy.BackendSnapshot
	scope scope // the narrowest that has it
}

// trafficMetrics are made from a snapshot at each scrape, so a service's series go when it does.
var trafficMetrics = []metric[traffic]{
	ofServices.metric(family{counter, "weir_requests_total", "status_class", "Finished requests, by status: 1xx to 5xx, or none without a reply."},
		func(to *lines, s *proxy.BackendSnapshot) { to.byClass(&s.Stats.Requests) }),
	ofServices.metric(family{counter, "weir_grpc_calls_total", "grpc_status", "Finished gRPC calls, by status."},
		func(to *lines, s *proxy.BackendSnapshot) {
			for status := range grpc.Statuses {
				if n := s.Stats.GRPC[status]; n > 0 {
					to.labelled(status.String(), float64(n))
				}
			}
		}),
	ofUnusedPorts.metric(family{counter, "weir_errors_total", "cause", "Requests and connections that Weir itself failed."},
		func(to *lines, s *proxy.BackendSnapshot) {
			for cause := range fault.Count {
				if n := s.Stats.Errors[cause]; n > 0 { // most never occur
					to.labelled(cause.String(), float64(n))
				}
			}
		}),
	ofServices.metric(family{histogram, "weir_request_duration_seconds", "", "Time until the reply's headers, including queueing and retries."},
		func(to *lines, s *proxy.BackendSnapshot) { to.histogram(&s.Stats.Latency) }),
	ofServices.metric(family{histogram, "weir_queue_wait_seconds", "", "Time in the queue, for requests that waited."},
		func(to *lines, s *proxy.BackendSnapshot) { to.histogram(&s.Stats.QueueWait) }),
	ofServices.metric(family{gauge, "weir_pool_connections", "state", "Connections to all endpoints: dialing, busy, draining or idle."},
		func(to *lines, s *proxy.BackendSnapshot) {
			to.connections(s.Pool.Dialing, s.Pool.Busy, s.Pool.Draining, s.Pool.Idle)
		}),
	ofServices.metric(family{gauge, "weir_pool_max_connections", "", "Each endpoint's pool.maxConnections; 1000000 if unset."},
		func(to *lines, s *proxy.BackendSnapshot) { to.value(float64(s.Policy.Pool.MaxConnections)) }),
	ofServices.metric(family{gauge, "weir_pool_streams", "", "HTTP/2 streams to all endpoints, including abandoned ones."},
		func(to *lines, s *proxy.BackendSnapshot) { to.value(float64(s.Pool.Streams)) }),
	ofServices.metric(family{gauge, "weir_pool_max_streams", "", "Each endpoint's pool.maxStreams; 1000000 if unset."},
		func(to *lines, s *proxy.BackendSnapshot) { to.value(float64(s.Policy.Pool.MaxStreams)) }),
	ofServices.metric(family{gauge, "weir_max_requests", "", "An inbound port's maxRequests, if set."},
		func(to *lines, s *proxy.BackendSnapshot) {
			if s.Pool.MaxRequests > 0 {
				to.value(float64(s.Pool.MaxRequests))
			}
		}),
	ofServices.metric(family{gauge, "weir_pool_pending_requests", "", "Requests waiting for a slot."},
		func(to *lines, s *proxy.BackendSnapshot) { to.value(float64(s.Pool.Waiting)) }),
	ofServices.metric(family{gauge, "weir_retry_budget", "", "Retries that the budget allows now."},
		func(to *lines, s *proxy.BackendSnapshot) { to.value(float64(s.RetryBudget)) }),
	ofServices.metric(family{gauge, "weir_endpoints", "state", "Known endpoints: healthy, ejected or probing."},
		func(to *lines, s *proxy.BackendSnapshot) {
			for state := range health.States {
				to.labelled(state.String(), float64(s.Pool.Endpoints[state]))
			}
		}),
	ofServices.metric(family{counter, "weir_ejections_total", "", "Ejections of healthy endpoints."},
		func(to *lines, s *proxy.BackendSnapshot) { to.value(float64(s.Pool.Ejections)) }),
	ofServices.count(stats.Dials, "weir_dials_total", "Connections dialled to endpoints."),
	ofServices.count(stats.Reuses, "weir_reuses_total", "Attempts that reused a connection."),
	ofServices.count(stats.Retries, "weir_retries_total", "Attempts after a request's first."),
	ofServices.count(stats.RetriesDenied, "weir_retries_denied_total", "Retries that the budget refused."),
	ofServices.count(stats.DrainsCompleted, "weir_drains_completed_total", "Abandoned requests that the endpoint finished."),
	ofServices.count(stats.DrainsGivenUp, "weir_drains_given_up_total", "Abandoned requests that passed timeouts.drain or 1 MiB of reply."),
	ofServices.count(stats.CopiesDropped, "weir_mirror_drops_total", "Copies for this mirror that were dropped."),
	ofOtherTraffic.count(stats.Fallbacks, "weir_fallbacks_total", "Calls sent through kube-proxy, with mutual TLS, for lack of a controller and a working endpoint."),
	ofServices.count(stats.Secured, "weir_tls_connections_total", "Connections secured with TLS."),
	ofServices.count(stats.Handshakes, "weir_tls_handshakes_total", "Successful handshakes. Between sidecars, one serves many connections."),
	ofServices.count(stats.PlaintextCallers, "weir_plaintext_callers_total", "Inbound connections admitted without the mesh's TLS."),
	ofOtherTraffic.count(stats.PlaintextConnections, "weir_plaintext_connections_total", "Outbound connections made without the sidecar's TLS."),
	ofServices.count(stats.Audited, "weir_audited_callers_total", "Inbound connections admitted only by audit mode."),
	ofServices.count(stats.AuditedRequests, "weir_audited_requests_total", "Inbound requests admitted only by audit mode."),
	ofOtherTraffic.count(stats.Tunnels, "weir_tunnels_total", "Tunnels: connections carried as plain bytes, including upgrades."),
	ofOtherTraffic.count(stats.TunnelBytesSent, "weir_tunnel_sent_bytes_total", "Bytes tunnelled from callers."),
	ofOtherTraffic.count(stats.TunnelBytesReceived, "weir_tunnel_received_bytes_total", "Bytes tunnelled to callers."),
}

func (s scope) metric(f family, write func(*lines, *proxy.BackendSnapshot)) metric[traffic] {
	return metric[traffic]{f, func(to *lines, t *traffic) {
		if t.scope <= s {
			write(to, t.BackendSnapshot)
		}
	}}
}

func (s scope) count(which stats.Counter, name, help string) metric[traffic] {
	return s.metric(family{counter, name, "", help}, func(to *lines, b *proxy.BackendSnapshot) { to.value(float64(b.Stats.Counts[which])) })
}

func (l *lines) byClass(requests *stats.ByClass) {
	for i, class := range stats.StatusClasses {
		l.labelled(class, float64(requests[i]))
	}
}

func (l *lines) connections(dialing, busy, draining, idle int) {
	l.labelled("dialing", float64(dialing))
	l.labelled("busy", float64(busy))
	l.labelled("draining", float64(draining))
	l.labelled("idle", float64(idle))
}

func trafficSection(snapshot *proxy.Snapshot) grid[traffic] {
	subjects := make([]subject[traffic], 0, 1+len(snapshot.Services))
	add := func(t traffic, labels ...string) {
		subjects = append(subjects, subject[traffic]{labelText(trafficLabels, labels...), &t})
	}
	add(traffic{&proxy.BackendSnapshot{Stats: snapshot.Other}, ofOtherTraffic}, "outbound", "", "", "")
	for i := range snapshot.Services {
		s := &snapshot.Services[i]
		port := portLabel(s.ID.Port)
		switch {
		case !s.Inbound:
			add(traffic{s, ofServices}, "outbound", port, s.ID.Name, s.ID.Namespace)
		case s.Pool.EverConnected || s.Pool.Slots > 0:
			add(traffic{s, ofServices}, "inbound", port, "", "")
		default:
			add(traffic{s, ofUnusedPorts}, "inbound", port, "", "")
		}
	}
	return grid[traffic]{trafficMetrics, subjects}
}

func portLabel(port uint16) string {
	if port == 0 {
		return ""
	}
	return strconv.Itoa(int(port))
}

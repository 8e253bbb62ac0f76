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
	ofServices.metric(family{counter, "weir_requests_total", "status_class", `Requests, by the status that the caller got; "none" if it got no reply.`},
		func(to *lines, s *proxy.BackendSnapshot) {
			for i, class := range stats.StatusClasses {
				to.labelled(class, float64(s.Stats.Requests[i]))
			}
		}),
	ofServices.metric(family{counter, "weir_grpc_calls_total", "grpc_status", "gRPC calls, by the status that the caller got."},
		func(to *lines, s *proxy.BackendSnapshot) {
			for status := range grpc.Statuses {
				if n := s.Stats.GRPC[status]; n > 0 {
					to.labelled(status.String(), float64(n))
				}
			}
		}),
	ofUnusedPorts.metric(family{counter, "weir_errors_total", "cause", "Requests and connections that the proxy itself failed, by cause."},
		func(to *lines, s *proxy.BackendSnapshot) {
			for cause := range fault.Count {
				if n := s.Stats.Errors[cause]; n > 0 { // most never occur
					to.labelled(cause.String(), float64(n))
				}
			}
		}),
	ofServices.metric(family{histogram, "weir_request_duration_seconds", "", "Time from a request's head to its reply's head, with queueing and retries."},
		func(to *lines, s *proxy.BackendSnapshot) { to.histogram(&s.Stats.Latency) }),
	ofServices.metric(family{histogram, "weir_queue_wait_seconds", "", "Time in the queue, of requests that waited and were then served or shed."},
		func(to *lines, s *proxy.BackendSnapshot) { to.histogram(&s.Stats.QueueWait) }),
	ofServices.metric(family{gauge, "weir_pool_connections", "state", "Connections that count against the endpoints' bounds, by state."},
		func(to *lines, s *proxy.BackendSnapshot) {
			to.connections(s.Pool.Dialing, s.Pool.Busy, s.Pool.Draining, s.Pool.Idle)
		}),
	ofServices.metric(family{gauge, "weir_pool_max_connections", "", "The bound on each endpoint's connections (pool.maxConnections)."},
		func(to *lines, s *proxy.BackendSnapshot) { to.value(float64(s.Policy.Pool.MaxConnections)) }),
	ofServices.metric(family{gauge, "weir_pool_streams", "", "HTTP/2 streams that count against the endpoints' bounds, abandoned ones included."},
		func(to *lines, s *proxy.BackendSnapshot) { to.value(float64(s.Pool.Streams)) }),
	ofServices.metric(family{gauge, "weir_pool_max_streams", "", "The bound on each endpoint's streams (pool.maxStreams)."},
		func(to *lines, s *proxy.BackendSnapshot) { to.value(float64(s.Policy.Pool.MaxStreams)) }),
	ofServices.metric(family{gauge, "weir_max_requests", "", "The bound on requests at work in the pod (maxRequests), on the inbound ports that have one."},
		func(to *lines, s *proxy.BackendSnapshot) {
			if s.Pool.MaxRequests > 0 {
				to.value(float64(s.Pool.MaxRequests))
			}
		}),
	ofServices.metric(family{gauge, "weir_pool_pending_requests", "", "Requests that are waiting for a slot."},
		func(to *lines, s *proxy.BackendSnapshot) { to.value(float64(s.Pool.Waiting)) }),
	ofServices.metric(family{gauge, "weir_retry_budget", "", "Retries that the budget would allow now."},
		func(to *lines, s *proxy.BackendSnapshot) { to.value(float64(s.RetryBudget)) }),
	ofServices.metric(family{gauge, "weir_endpoints", "state", "Known endpoints, by health."},
		func(to *lines, s *proxy.BackendSnapshot) {
			for state := range health.States {
				to.labelled(state.String(), float64(s.Pool.Endpoints[state]))
			}
		}),
	ofServices.metric(family{counter, "weir_ejections_total", "", "Times that a healthy endpoint was ejected."},
		func(to *lines, s *proxy.BackendSnapshot) { to.value(float64(s.Pool.Ejections)) }),
	ofServices.count(stats.Dials, "weir_dials_total", "Connections dialled to endpoints."),
	ofServices.count(stats.Reuses, "weir_reuses_total", "Attempts that needed no dial of their own."),
	ofServices.count(stats.Retries, "weir_retries_total", "Attempts after a request's first."),
	ofServices.count(stats.RetriesDenied, "weir_retries_denied_total", "Retries that the budget did not allow."),
	ofServices.count(stats.DrainsCompleted, "weir_drains_completed_total", "Abandoned requests that the endpoint finished."),
	ofServices.count(stats.DrainsGivenUp, "weir_drains_given_up_total", "Abandoned requests that passed timeouts.drain or 1 MiB of reply."),
	ofServices.count(stats.CopiesDropped, "weir_mirror_drops_total", "Copies for this service as a mirror that were not sent, for their size or for want of room."),
	ofOtherTraffic.count(stats.Fallbacks, "weir_fallbacks_total", "Requests and connections sent through kube-proxy, over mutual TLS, because no known endpoint answered and there was no controller."),
	ofServices.count(stats.Secured, "weir_tls_connections_total", "Connections secured with TLS: outbound to endpoints, inbound from callers."),
	ofServices.count(stats.Handshakes, "weir_tls_handshakes_total", "TLS handshakes that succeeded. Between sidecars one serves many connections."),
	ofServices.count(stats.PlaintextCallers, "weir_plaintext_callers_total", "Inbound connections admitted without the mesh's TLS."),
	ofOtherTraffic.count(stats.PlaintextConnections, "weir_plaintext_connections_total", "Outbound connections established without TLS of the sidecar's."),
	ofServices.count(stats.Audited, "weir_audited_callers_total", "Inbound connections that only an InboundPolicy's audit mode let in."),
	ofServices.count(stats.AuditedRequests, "weir_audited_requests_total", "Inbound requests whose method and path only an InboundPolicy's audit mode let in."),
	ofOtherTraffic.count(stats.Tunnels, "weir_tunnels_total", "Connections carried as plain bytes, upgraded ones included."),
	ofOtherTraffic.count(stats.TunnelBytesSent, "weir_tunnel_sent_bytes_total", "Bytes that tunnels carried away from callers."),
	ofOtherTraffic.count(stats.TunnelBytesReceived, "weir_tunnel_received_bytes_total", "Bytes that tunnels carried to callers."),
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

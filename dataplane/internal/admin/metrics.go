package admin

import (
	"context"
	"slices"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/grpc"
	"github.com/weirmesh/weir/dataplane/internal/health"
	"github.com/weirmesh/weir/dataplane/internal/proxy"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/internal/version"
)

// serviceLabels are empty, direction aside, for traffic that is no service's.
// Prometheus gives "namespace" to the scraped pod, hence the longer name.
var serviceLabels = []string{"direction", "service_namespace", "service", "port"}

// collector turns a snapshot into metrics at each scrape. So a request touches
// nothing of Prometheus's, and a service's series go when it does.
type collector struct {
	proxy *proxy.Proxy
	all   []*prometheus.Desc

	counters [stats.Counters]*prometheus.Desc

	requests, errors, latency, queueWait       *prometheus.Desc
	pool, bound, pending, endpoints, ejections *prometheus.Desc
	calls, streams, streamBound                *prometheus.Desc
	expiry, maxRequests                        *prometheus.Desc
	retryBudget, lag, connectionLimit, info    *prometheus.Desc
	connections, bufferBytes, panics           *prometheus.Desc
}

func newCollector(p *proxy.Proxy) *collector {
	c := &collector{proxy: p}
	global := func(name, help string, labels ...string) *prometheus.Desc {
		desc := prometheus.NewDesc("weir_"+name, help, labels, nil)
		c.all = append(c.all, desc)
		return desc
	}
	each := func(name, help string, labels ...string) *prometheus.Desc {
		return global(name, help, slices.Concat(serviceLabels, labels)...)
	}
	c.requests = each("requests_total", `Requests, by the status that the caller got; "none" if it got no reply.`, "status_class")
	c.calls = each("grpc_calls_total", "gRPC calls, by the status that the caller got.", "grpc_status")
	c.errors = each("errors_total", "Requests and connections that the proxy itself failed, by cause.", "cause")
	c.latency = each("request_duration_seconds", "Time from a request's head to its reply's head, with queueing and retries.")
	c.queueWait = each("queue_wait_seconds", "Time in the queue, of requests that waited and were then served or shed.")
	c.pool = each("pool_connections", "Connections that count against the endpoints' bounds, by state.", "state")
	c.bound = each("pool_max_connections", "The bound on each endpoint's connections (pool.maxConnections).")
	c.streams = each("pool_streams", "HTTP/2 streams that count against the endpoints' bounds, abandoned ones included.")
	c.streamBound = each("pool_max_streams", "The bound on each endpoint's streams (pool.maxStreams).")
	c.maxRequests = each("max_requests", "The bound on requests at work in the pod (maxRequests), on the inbound ports that have one.")
	c.pending = each("pool_pending_requests", "Requests that are waiting for a slot.")
	c.retryBudget = each("retry_budget", "Retries that the budget would allow now.")
	c.endpoints = each("endpoints", "Known endpoints, by health.", "state")
	c.ejections = each("ejections_total", "Times that a healthy endpoint was ejected.")
	c.counters = [stats.Counters]*prometheus.Desc{
		stats.Dials:               each("dials_total", "Connections dialled to endpoints."),
		stats.Reuses:              each("reuses_total", "Attempts that needed no dial of their own."),
		stats.Retries:             each("retries_total", "Attempts after a request's first."),
		stats.RetriesDenied:       each("retries_denied_total", "Retries that the budget did not allow."),
		stats.DrainsCompleted:     each("drains_completed_total", "Abandoned requests that the endpoint finished."),
		stats.DrainsGivenUp:       each("drains_given_up_total", "Abandoned requests that passed timeouts.drain or 1 MiB of reply."),
		stats.Fallbacks:           each("fallbacks_total", "Requests and connections sent through kube-proxy, over mutual TLS, because no known endpoint answered and there was no controller."),
		stats.Secured:             each("tls_connections_total", "Connections secured with TLS: outbound to endpoints, inbound from callers."),
		stats.Handshakes:          each("tls_handshakes_total", "TLS handshakes that succeeded. Between sidecars one serves many connections."),
		stats.PlaintextCallers:    each("plaintext_callers_total", "Inbound connections admitted without the mesh's TLS."),
		stats.Audited:             each("audited_callers_total", "Inbound connections that only an InboundPolicy's audit mode let in."),
		stats.Tunnels:             each("tunnels_total", "Connections carried as plain bytes, upgraded ones included."),
		stats.TunnelBytesSent:     each("tunnel_sent_bytes_total", "Bytes that tunnels carried away from callers."),
		stats.TunnelBytesReceived: each("tunnel_received_bytes_total", "Bytes that tunnels carried to callers."),
	}
	c.connections = global("open_connections", "Open connections of callers and to endpoints.")
	c.expiry = global("certificate_expiration_timestamp_seconds", "When the sidecar's certificate expires; absent while it has none.")
	c.connectionLimit = global("max_connections", "The limit on open connections.")
	c.lag = global("loop_lag_seconds", "How long the event loops' turns take, and so how long an event may wait.")
	c.info = global("build_info", "Always 1.", "version")
	c.bufferBytes = global("buffer_bytes", "Memory that holds bytes in transit.")
	c.panics = global("panics_total", "Panics that each ended a connection and spared the process. Every one is a bug in Weir, and is logged.")
	return c
}

// Describe implements [prometheus.Collector].
func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range c.all {
		out <- desc
	}
}

// Collect implements [prometheus.Collector].
func (c *collector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), loopTimeout)
	defer cancel()
	snapshot, err := c.proxy.Snapshot(ctx)
	if err != nil {
		out <- prometheus.NewInvalidMetric(c.connections, err)
		return
	}
	global := series{out: out}
	global.gauge(c.connections, snapshot.Connections)
	global.gauge(c.connectionLimit, c.proxy.Limits().MaxConnections)
	global.gauge(c.info, 1, version.String())
	global.histogram(c.lag, &snapshot.Lag)
	global.gauge(c.bufferBytes, snapshot.BufferBytes)
	global.counter(c.panics, c.proxy.Panics().Count())
	if expiry := c.proxy.Identity().Expiry(); !expiry.IsZero() {
		global.gauge(c.expiry, int(expiry.Unix()))
	}
	other := series{out, []string{"outbound", "", "", ""}}
	c.collectErrors(other, &snapshot.Other)
	for _, i := range []stats.Counter{stats.Fallbacks, stats.Tunnels, stats.TunnelBytesSent, stats.TunnelBytesReceived} {
		other.counter(c.counters[i], snapshot.Other.Counts[i])
	}
	for i := range snapshot.Services {
		s := &snapshot.Services[i]
		port := portLabel(s.ID.Port)
		switch {
		case !s.Inbound:
			c.collectService(series{out, []string{"outbound", s.ID.Namespace, s.ID.Name, port}}, s)
		case s.Pool.EverConnected || s.Pool.Slots > 0:
			c.collectService(series{out, []string{"inbound", "", "", port}}, s)
		default: // as after a port scan
			c.collectErrors(series{out, []string{"inbound", "", "", port}}, &s.Stats)
		}
	}
}

func portLabel(port uint16) string {
	if port == 0 {
		return ""
	}
	return strconv.Itoa(int(port))
}

func (c *collector) collectService(to series, s *proxy.BackendSnapshot) {
	for i, class := range stats.StatusClasses {
		to.counter(c.requests, s.Stats.Requests[i], class)
	}
	for i, desc := range c.counters {
		to.counter(desc, s.Stats.Counts[i])
	}
	for status := range grpc.Statuses {
		if n := s.Stats.GRPC[status]; n > 0 {
			to.counter(c.calls, n, status.String())
		}
	}
	c.collectErrors(to, &s.Stats)
	to.histogram(c.latency, &s.Stats.Latency)
	to.histogram(c.queueWait, &s.Stats.QueueWait)
	to.gauge(c.pool, s.Pool.Dialing, "dialing")
	to.gauge(c.pool, s.Pool.Busy, "busy")
	to.gauge(c.pool, s.Pool.Draining, "draining")
	to.gauge(c.pool, s.Pool.Idle, "idle")
	to.gauge(c.bound, s.Policy.Pool.MaxConnections)
	to.gauge(c.streams, s.Pool.Streams)
	to.gauge(c.streamBound, s.Policy.Pool.MaxStreams)
	if s.Pool.MaxRequests > 0 {
		to.gauge(c.maxRequests, s.Pool.MaxRequests)
	}
	to.gauge(c.retryBudget, s.RetryBudget)
	to.gauge(c.pending, s.Pool.Waiting)
	for state := range health.States {
		to.gauge(c.endpoints, s.Pool.Endpoints[state], state.String())
	}
	to.counter(c.ejections, s.Pool.Ejections)
}

// collectErrors leaves out causes that never occurred, which is most of them.
func (c *collector) collectErrors(to series, s *stats.Traffic) {
	for cause := range fault.Count {
		if n := s.Errors[cause]; n > 0 {
			to.counter(c.errors, n, cause.String())
		}
	}
}

// series writes metrics that share their first labels.
type series struct {
	out    chan<- prometheus.Metric
	labels []string
}

func (s series) counter(desc *prometheus.Desc, n uint64, labels ...string) {
	s.out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(n), slices.Concat(s.labels, labels)...)
}

func (s series) gauge(desc *prometheus.Desc, n int, labels ...string) {
	s.out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(n), slices.Concat(s.labels, labels)...)
}

func (s series) histogram(desc *prometheus.Desc, h *stats.Histogram) {
	buckets, count := make(map[float64]uint64, len(stats.Bounds)), uint64(0)
	for i, bound := range stats.Bounds {
		count += h.Buckets[i]
		buckets[bound.Seconds()] = count
	}
	s.out <- prometheus.MustNewConstHistogram(desc, count+h.Buckets[len(stats.Bounds)], h.Seconds, buckets, s.labels...)
}

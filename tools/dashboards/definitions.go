package main

import "github.com/grafana/grafana-foundation-sdk/go/units"

// Links and bookmarks depend on these.
const (
	overviewUID   = "weir-overview"
	routesUID     = "weir-routes"
	callersUID    = "weir-callers"
	encryptionUID = "weir-encryption"
	serviceUID    = "weir-service"
	poolsUID      = "weir-pools"
	healthUID     = "weir-health"
)

var goldenSignals = row{"Now", []panel{{
	title: "Requests", unit: units.RequestsPerSecond, form: figure,
	description: "Requests from meshed callers. Each counts once, however many attempts it took.",
	queries:     one("requests", rate("", "weir_requests_total", toService)),
}, {
	title: "Success", unit: units.PercentUnit, form: figure,
	description: "The share of requests whose caller got a whole reply that was not a 5xx.",
	queries:     one("success", "1 - "+failureShare("", toService)),
}, {
	title: "Latency, p99", unit: units.Seconds, form: figure,
	description: "From a request's head to its reply's head, with queueing and retries.",
	queries:     one("p99", quantile(.99, "", "weir_request_duration_seconds", toService)),
}, {
	title: "Saturation", unit: units.PercentUnit, form: figure,
	description: "Connections in use against pool.maxConnections, in the fullest pool of any caller. At 100% requests queue.",
	queries:     one("saturation", saturation("", "weir_pool_connections", toService+inUse, "weir_pool_max_connections")),
}}}

var overview = definition{
	uid: overviewUID, title: "Weir / Overview",
	description: "Every service, as its meshed callers see it. Click a series for that service.",
	variables:   []variable{namespaces, services},
	rows: []row{goldenSignals, {"Services: the ten highest", []panel{{
		title: "Requests by service", unit: units.RequestsPerSecond, links: serviceLinks,
		description: "Requests from meshed callers.",
		queries:     one(serviceName, top(rate(byService, "weir_requests_total", toService))),
	}, {
		title: "Failures by service", unit: units.PercentUnit, links: serviceLinks,
		description: "The share of requests that ended in a 5xx, a broken reply or no reply.",
		queries:     one(serviceName, top(failureShare(byService, toService))),
	}, {
		title: "Latency by service, p99", unit: units.Seconds, links: serviceLinks,
		description: "As callers see it, with queueing and retries.",
		queries:     one(serviceName, top(quantile(.99, byService, "weir_request_duration_seconds", toService))),
	}}}, {"Who calls whom, narrowed by namespace and not by service", []panel{serviceMap}}, {"Protection: the ten highest", []panel{{
		title: "Weir's errors by service", unit: units.RequestsPerSecond, links: serviceLinks,
		description: "Requests and connections that a sidecar itself failed. docs/reference/errors.md explains each cause. Empty until there is one.",
		queries:     one(serviceName+" {{cause}}", top(rate(byService+", cause", "weir_errors_total", toService))),
	}, {
		title: "Saturation by service", unit: units.PercentUnit, links: serviceLinks,
		description: "Connections in use against pool.maxConnections, in the service's fullest caller.",
		queries:     one(serviceName, top(saturation(byService, "weir_pool_connections", toService+inUse, "weir_pool_max_connections"))),
	}, {
		title: "Ejected endpoints by service", unit: units.Short, links: serviceLinks,
		description: "Endpoints that are ejected or on trial, in the caller that has the most.",
		queries:     one(serviceName, top("max by ("+byService+") ("+sum("instance, port, "+byService, "weir_endpoints", toService+`, state!="healthy"`)+")")),
	}}}},
}

var perService = definition{
	uid: serviceUID, title: "Weir / Service",
	description: "One service: its golden signals, who calls it, and which of its pods is at fault.",
	variables:   []variable{namespaces, services, pods},
	rows: []row{goldenSignals, {"As meshed callers see it", []panel{{
		title: "Requests by status", unit: units.RequestsPerSecond,
		description: `By the status that the caller got. A reply that broke off is a 5xx. "none" is a request with no reply, as when its caller left.`,
		queries:     one("{{status_class}}", rate("status_class", "weir_requests_total", toService)),
	}, {
		title: "Latency", unit: units.Seconds,
		description: "From a request's head to its reply's head, with queueing and retries.",
		queries:     percentiles("weir_request_duration_seconds", toService),
	}, {
		title: "Weir's errors by cause", unit: units.RequestsPerSecond,
		description: "Failures that a sidecar made itself; any other 5xx is the service's own. docs/reference/errors.md explains each cause. Empty until there is one.",
		queries:     one("{{cause}}", rate("cause", "weir_errors_total", toService)),
	}}}, {"Callers: the ten highest", []panel{{
		title: "Requests by calling workload", unit: units.RequestsPerSecond, links: workloadLinks,
		description: "The meshed workloads that call the service.",
		queries:     one(workloadName, top(perWorkload("", rate(byPod, "weir_requests_total", toService), everyWorkload))),
	}, {
		title: "Requests by caller", unit: units.RequestsPerSecond, links: podLinks,
		description: "The meshed pods that call the service.",
		queries:     one(podName, top(rate(byPod, "weir_requests_total", toService))),
	}, {
		title: "Failures by caller", unit: units.PercentUnit, links: podLinks,
		description: "The share of requests that ended in a 5xx, a broken reply or no reply. If one caller stands out, look at it or its node.",
		queries:     one(podName, top(failureShare(byPod, toService))),
	}, {
		title: "Latency by caller, p99", unit: units.Seconds, links: podLinks,
		description: "With the time in that caller's queue.",
		queries:     one(podName, top(quantile(.99, byPod, "weir_request_duration_seconds", toService))),
	}}}, {"Serving pods of the namespace, narrowed by pod and not by service: the ten highest", []panel{{
		title: "Requests by serving pod", unit: units.RequestsPerSecond, links: podLinks,
		description: "What arrives at each meshed pod, from any caller. Each retry counts, so do not add this to the callers' figures.",
		queries:     one(podName, top(rate(byPod, "weir_requests_total", intoPods))),
	}, {
		title: "Failures by serving pod", unit: units.PercentUnit, links: podLinks,
		description: "The share that ended in a 5xx, a broken reply or no reply, including those that a caller's retry then mended.",
		queries:     one(podName, top(failureShare(byPod, intoPods))),
	}, {
		title: "Latency by serving pod, p99", unit: units.Seconds, links: podLinks,
		description: "The application's own time, and any wait for the pod's maxRequests.",
		queries:     one(podName, top(quantile(.99, byPod, "weir_request_duration_seconds", intoPods))),
	}}}, {"gRPC and TCP", []panel{{
		title: "gRPC calls by status", unit: units.RequestsPerSecond,
		description: "By the status that the caller got. Empty unless the service speaks gRPC.",
		queries:     one("{{grpc_status}}", rate("grpc_status", "weir_grpc_calls_total", toService)),
	}, {
		title: "TCP connections", unit: units.OpsPerSecond,
		description: "New connections that are carried as plain bytes, WebSockets included.",
		queries:     one("opened", rate("", "weir_tunnels_total", toService)),
	}, {
		title: "TCP bytes", unit: units.BytesPerSecondIEC,
		description: "What those connections carry.",
		queries: []query{
			{"to the service", rate("", "weir_tunnel_sent_bytes_total", toService)},
			{"from it", rate("", "weir_tunnel_received_bytes_total", toService)},
		},
	}}}},
}

var pools = definition{
	uid: poolsUID, title: "Weir / Pools and protection",
	description: "How near a service is to its bounds, and what its callers' sidecars are doing to protect it.",
	variables:   []variable{namespaces, services, pods},
	rows: []row{{"Saturation", []panel{{
		title: "Connections by state", unit: units.Short,
		description: "Over all callers. A draining connection carries a request that was given up on and that the endpoint is still working on.",
		queries:     one("{{state}}", sum("state", "weir_pool_connections", toService)),
	}, {
		title: "Use of the bound by caller", unit: units.PercentUnit, links: podLinks,
		description: "Against pool.maxConnections, and pool.maxStreams for HTTP/2, times the healthy endpoints. At 100% requests queue.",
		queries: []query{
			{podName + " connections", top(saturation(byPod, "weir_pool_connections", toService+inUse, "weir_pool_max_connections"))},
			{podName + " streams", top(saturation(byPod, "weir_pool_streams", toService, "weir_pool_max_streams"))},
		},
	}, {
		title: "Reuse and dials", unit: units.OpsPerSecond,
		description: "Attempts on a connection that was open, and new connections. Many dials mean that endpoints close them, or that pool.maxIdle is low.",
		queries: []query{
			{"reused", rate("", "weir_reuses_total", toService)},
			{"dialled", rate("", "weir_dials_total", toService)},
		},
	}}}, {"Queue", []panel{{
		title: "Waiting requests", unit: units.Short,
		description: "Requests in the callers' queues.",
		queries:     one("waiting", sum("", "weir_pool_pending_requests", toService)),
	}, {
		title: "Queue wait", unit: units.Seconds,
		description: "Of the requests that had to wait.",
		queries:     percentiles("weir_queue_wait_seconds", toService),
	}, {
		title: "Shed requests", unit: units.RequestsPerSecond,
		description: "Requests that were refused because every endpoint was at its bound. Empty until there is one.",
		queries:     one("{{cause}}", rate("cause", "weir_errors_total", toService+`, cause=~"queue_.+|caller_left|peer_busy"`)),
	}}}, {"Timeouts and retries", []panel{{
		title: "Timeouts", unit: units.RequestsPerSecond,
		description: "Requests that passed one of the policy's timeouts. Empty until there is one.",
		queries:     one("{{cause}}", rate("cause", "weir_errors_total", toService+`, cause=~"(request|connect|handshake|drain)_timeout|stalled"`)),
	}, {
		title: "Drains", unit: units.RequestsPerSecond,
		description: "Abandoned requests that kept their slot. One that is given up frees it while the endpoint may still be at work.",
		queries: []query{
			{"completed", rate("", "weir_drains_completed_total", toService)},
			{"given up", rate("", "weir_drains_given_up_total", toService)},
		},
	}, {
		title: "Retries", unit: units.RequestsPerSecond,
		description: "Attempts after a request's first, and those that retries.budgetPercent did not allow.",
		queries: []query{
			{"made", rate("", "weir_retries_total", toService)},
			{"denied", rate("", "weir_retries_denied_total", toService)},
		},
	}, {
		title: "Retry budget", unit: units.Short,
		description: "Retries that are left, in the caller that has the fewest.",
		queries:     one("left", "min(weir_retry_budget{"+toService+"})"),
	}}}, {"Ejection", []panel{{
		title: "Endpoints by health", unit: units.Short,
		description: "Each caller decides for itself, so this is the most that any has in each state.",
		queries:     one("{{state}}", "max by (state) (weir_endpoints{"+toService+"})"),
	}, {
		title: "Ejections", unit: units.OpsPerSecond,
		description: "Times that a caller ejected a healthy endpoint.",
		queries:     one("ejections", rate("", "weir_ejections_total", toService)),
	}, {
		title: "Work in serving pods", unit: units.Short, links: podLinks,
		description: "Busy and draining connections from each sidecar of the namespace to its application, and requests that wait for its maxRequests. Narrowed by pod, not by service.",
		queries: []query{
			{podName + " at work", top(sum(byPod, "weir_pool_connections", intoPods+inUse))},
			{podName + " waiting", top(sum(byPod, "weir_pool_pending_requests", intoPods))},
		},
	}}}, {"Endpoints, from callers with weirmesh.io/proxy-endpoint-metrics: the ten highest", []panel{{
		title: "Callers that keep an endpoint out", unit: units.Short,
		description: "How many callers have it ejected or on trial.",
		queries:     one(endpointName, top("sum by ("+byEndpoint+") (1 - weir_endpoint_healthy{"+toService+"})")),
	}, {
		title: "Failures by endpoint", unit: units.PercentUnit,
		description: "The share of attempts that failed or got a 5xx.",
		queries:     one(endpointName, top(share(rate(byEndpoint, "weir_endpoint_failures_total", toService), rate(byEndpoint, "weir_endpoint_attempts_total", toService)))),
	}, {
		title: "Latency by endpoint", unit: units.Seconds,
		description: "The mean time to a reply's head, as callers measured it.",
		queries: one(endpointName, top(share(
			rate(byEndpoint, "weir_endpoint_reply_seconds_sum", toService), rate(byEndpoint, "weir_endpoint_reply_seconds_count", toService)))),
	}, {
		title: "Latest reply by endpoint", unit: units.Seconds,
		description: "What its latest reply took, in the caller where that is longest. It shows a slow endpoint that the balancers now avoid.",
		queries:     one(endpointName, top("max by ("+byEndpoint+") (weir_endpoint_last_reply_seconds{"+toService+"})")),
	}}}},
}

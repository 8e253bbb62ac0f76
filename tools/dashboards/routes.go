package main

import (
	"fmt"

	"github.com/grafana/grafana-foundation-sdk/go/units"
)

const (
	routeRequests  = "weir_route_requests_total"
	routeDurations = "weir_route_request_duration_seconds"
	onRoutes       = toService + `, route=~"$route"`

	byRule, ruleName       = byService + ", route, rule", serviceName + ": {{route}} {{rule}}"
	byBackend, backendName = byRule + ", backend", ruleName + " to {{backend}}"
)

var backendLinks = []link{{"The backend's service",
	url(serviceUID, "var-namespace=${__field.labels.backend_namespace}&var-service=${__field.labels.backend_service}")}}

// topBackends adds the labels of [backendLinks], from a backend such as "shop/web-v2:80".
func topBackends(expr string) string {
	const backend = "(.+)/(.+):.+"
	return setWhere(setWhere(top(expr), "backend_namespace", "$1", "backend", backend), "backend_service", "$2", "backend", backend)
}

// split is each backend's share of its rule's requests, for the ten busiest.
func split() string {
	ofBackend := top(rate(byBackend, routeRequests, onRoutes))
	return fmt.Sprintf("%s / on (%s) group_left () (%s > 0)", ofBackend, byRule, rate(byRule, routeRequests, onRoutes))
}

var routes = definition{
	uid: routesUID, title: "Weir / Routes",
	description: "Which rule is slow or failing, and how a canary compares. Only services with an HTTPRoute or a GRPCRoute are here, as their meshed callers see them.",
	variables:   []variable{namespaces, services, {"route", routeRequests + "{" + toService + "}", "route", ".*"}},
	rows: []row{{"Rules: the ten highest", []panel{{
		title: "Requests by rule", unit: units.RequestsPerSecond,
		description: `"(none)" is what no rule matched, and "(other)" what is over a sidecar's limit on series.`,
		queries:     one(ruleName, top(rate(byRule, routeRequests, onRoutes))),
	}, {
		title: "Failures by rule", unit: units.PercentUnit,
		description: "The share of requests that ended in a 5xx, a broken reply or no reply.",
		queries:     one(ruleName, top(failedShareOf(routeRequests, byRule, onRoutes))),
	}, {
		title: "Latency by rule, p99", unit: units.Seconds,
		description: "From a request's head to its reply's head, with queueing and retries.",
		queries:     one(ruleName, top(quantile(.99, byRule, routeDurations, onRoutes))),
	}}}, {"Backends and canaries: the ten highest", []panel{{
		title: "Split", unit: units.PercentUnit, links: backendLinks,
		description: "Each backend's share of its rule's requests. It should follow the weights.",
		queries:     one(backendName, topBackends(split())),
	}, {
		title: "Failures by backend", unit: units.PercentUnit, links: backendLinks,
		description: "The share of its own requests that each backend failed, so a small canary compares with the rest.",
		queries:     one(backendName, topBackends(failedShareOf(routeRequests, byBackend, onRoutes))),
	}, {
		title: "Latency by backend, p99", unit: units.Seconds, links: backendLinks,
		description: "With queueing and retries.",
		queries:     one(backendName, topBackends(quantile(.99, byBackend, routeDurations, onRoutes))),
	}}}, {"All of the chosen routes", []panel{{
		title: "Requests by status", unit: units.RequestsPerSecond,
		description: "By the status that the caller got. A request that no rule matches gets a 404.",
		queries:     one("{{status_class}}", rate("status_class", routeRequests, onRoutes)),
	}, {
		title: "Latency", unit: units.Seconds,
		description: "With queueing and retries.",
		queries:     percentiles(routeDurations, onRoutes),
	}}}},
}

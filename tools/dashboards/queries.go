package main

import (
	"fmt"
	"slices"
	"strings"
)

// A request between meshed pods is counted by both sidecars, so every selector
// of traffic names a direction. Only the caller's side knows the service.
const (
	toService = `direction="outbound", service_namespace=~"$namespace", service=~"$service"`
	ofPods    = `namespace=~"$namespace", pod=~"$pod"`
	intoPods  = `direction="inbound", ` + ofPods

	failed = `, status_class=~"5xx|none"`
	inUse  = `, state!="idle"`
)

// Groupings, and their legends.
const (
	byService, serviceName   = "service_namespace, service", "{{service_namespace}}/{{service}}"
	byPod, podName           = "namespace, pod", "{{namespace}}/{{pod}}"
	byEndpoint, endpointName = "endpoint_address", "{{endpoint_address}}"
)

var (
	namespaces = variable{"namespace", `weir_endpoints{direction="outbound"}`, "service_namespace", ".*"}
	services   = variable{"service", `weir_endpoints{direction="outbound", service_namespace=~"$namespace"}`, "service", ".+"}
	pods       = variable{"pod", `weir_build_info{namespace=~"$namespace"}`, "pod", ".*"}

	serviceLinks = []link{{"This service", serviceURL(serviceUID)}, {"Its routes", serviceURL(routesUID)}, {"Its pools", serviceURL(poolsUID)}}
	podLinks     = []link{{"This sidecar", url(healthUID, "var-namespace=${__field.labels.namespace}&var-pod=${__field.labels.pod}")}}
)

func serviceURL(uid string) string {
	return url(uid, "var-namespace=${__field.labels.service_namespace}&var-service=${__field.labels.service}")
}

func url(uid, variables string) string {
	return "/d/" + uid + "?${datasource:queryparam}&${__url_time_range}&" + variables
}

// sum adds up a gauge. An empty by gives one series.
func sum(by, metric, selector string) string {
	return fmt.Sprintf("sum by (%s) (%s{%s})", by, metric, selector)
}

// rate adds up a counter's growth per second.
func rate(by, metric, selector string) string {
	series := metric + "{" + selector + "}"
	growth := "rate(" + series + "[$__rate_interval])"
	if slices.Contains(sparseCounters, metric) {
		growth += " or " + set(firstGrowth(series), "first", "true")
	}
	return sumOf(by, growth)
}

// sparseCounters have no series until they have counted something.
var sparseCounters = []string{"weir_errors_total", "weir_grpc_calls_total", callerDenials}

// firstGrowth is what PromQL's rate leaves out of a series that began in its window: the first sample. That is
// growth only if the sidecar was being scraped before, or has just started. alerts.yaml does the same.
func firstGrowth(series string) string {
	const seconds = "increase(vector(time())[$__rate_interval:5s])" // older Grafanas give the window only as a duration
	return fmt.Sprintf("(min_over_time(%[1]s[$__rate_interval]) unless %[1]s offset $__rate_interval) / on () group_left () %[2]s and on (job, instance) "+
		"(weir_build_info offset $__rate_interval or max_over_time(process_start_time_seconds[$__rate_interval]) > time() - scalar(%[2]s))", series, seconds)
}

func quantile(q float64, by, histogram, selector string) string {
	return fmt.Sprintf("histogram_quantile(%v, %s)", q, rate(labels(by, "le"), histogram+"_bucket", selector))
}

// labels joins two lists of labels, either of which may be empty.
func labels(some, more string) string { return strings.Trim(some+", "+more, ", ") }

func percentiles(histogram, selector string) (queries []query) {
	for _, percent := range []float64{50, 95, 99} {
		queries = append(queries, query{fmt.Sprint("p", percent), quantile(percent/100, "", histogram, selector)})
	}
	return queries
}

// share has no value while the whole is zero.
func share(part, whole string) string { return fmt.Sprintf("%s / (%s > 0)", part, whole) }

func failureShare(by, selector string) string {
	return failedShareOf("weir_requests_total", by, selector)
}

func failedShareOf(requests, by, selector string) string {
	return share(rate(by, requests, selector+failed), rate(by, requests, selector))
}

// set gives every series a label with a fixed value.
func set(expr, label, value string) string { return setWhere(expr, label, value, label, ".*") }

// setWhere sets a label in the series whose label source matches the pattern. The value may quote its groups.
func setWhere(expr, label, value, source, pattern string) string {
	return fmt.Sprintf("label_replace(%s, %q, %q, %q, %q)", expr, label, value, source, pattern)
}

// join sets a label to the values of others, with slashes between them.
func join(expr, label string, sources ...string) string {
	return fmt.Sprintf(`label_join(%s, %q, "/", "%s")`, expr, label, strings.Join(sources, `", "`))
}

func sumOf(by, expr string) string { return fmt.Sprintf("sum by (%s) (%s)", by, expr) }

// aggregation is [sum] or [rate].
type aggregation func(by, metric, selector string) string

// saturation is what a sidecar uses of the bounds of a service port's healthy
// endpoints, in the sidecar where that is most.
func saturation(by, used, usedSelector, bound string) string {
	const pool = "job, instance, " + byPod + ", " + byService + ", port"
	room := fmt.Sprintf("%s * %s", sum(pool, bound, toService), sum(pool, "weir_endpoints", toService+`, state="healthy"`))
	return fmt.Sprintf("max by (%s) (%s)", by, share(sum(pool, used, usedSelector), room))
}

// ofSidecars keeps a metric that every Go program has to the chosen sidecars.
func ofSidecars(expr string) string {
	return fmt.Sprintf("sum by (%s) (%s and on (job, instance) weir_build_info{%s})", byPod, expr, ofPods)
}

// top keeps a graph readable in a large mesh.
func top(expr string) string { return "topk(10, " + expr + ")" }

func one(legend, expr string) []query { return []query{{legend, expr}} }

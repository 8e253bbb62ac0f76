package main

import "github.com/grafana/grafana-foundation-sdk/go/units"

const (
	callerRequests    = "weir_caller_requests_total"
	callerConnections = "weir_caller_connections_total"
	callerDenials     = "weir_caller_denials_total"
)

// intoEachWorkload is the rate of an inbound counter in each chosen workload.
func intoEachWorkload(further, metric, filter string) string {
	return perWorkload(further, rate(labels(byPod, further), metric, intoNamespaces+filter), chosenWorkloads)
}

// denials has no rate in it, since that would miss those before a series' first scrape, which may be all.
func denials() string {
	const detail = "caller_account, port, cause"
	ofPods := nameCaller(sum(byPod+", "+callerLabels+", "+detail, callerDenials, intoNamespaces))
	return perWorkload("caller, "+detail, ofPods, chosenWorkloads) + " > 0"
}

var callers = definition{
	uid: callersUID, title: "Weir / Callers",
	description: "Who calls a workload, and who fails or is turned away, as its own sidecars see it. Callers outside the mesh count, and so does each retry.",
	variables:   []variable{podNamespaces, workloads},
	rows: []row{{"Now", []panel{{
		title: "Requests", unit: units.RequestsPerSecond, form: figure,
		description: "What arrives, from any caller.",
		queries:     one("requests", intoWorkloads(rate, "", "weir_requests_total", "")),
	}, {
		title: "Success", unit: units.PercentUnit, form: figure,
		description: "The share of requests whose caller got a whole reply that was not a 5xx. A denial is a 4xx.",
		queries:     one("success", "1 - "+share(intoWorkloads(rate, "", "weir_requests_total", failed), intoWorkloads(rate, "", "weir_requests_total", ""))),
	}, {
		title: "Latency, p99", unit: units.Seconds, form: figure,
		description: "The application's own time, and any wait for the pod's maxRequests.",
		queries:     one("p99", "histogram_quantile(0.99, "+intoWorkloads(rate, "le", "weir_request_duration_seconds_bucket", "")+")"),
	}, {
		title: "Denials", unit: units.RequestsPerSecond, form: figure,
		description: "Requests and connections that a policy or its rate limit refused.",
		queries:     one("denials", intoWorkloads(rate, "", callerDenials, "")+" or 0 * "+intoWorkloads(sum, "", callerConnections, "")),
	}}}, {"Callers: the ten highest", []panel{{
		title: "Requests by caller", unit: units.RequestsPerSecond,
		description: `By calling workload. All callers outside the mesh are "(unmeshed)", and weir edges names them. "(other)" is what is over a sidecar's limit on series.`,
		queries:     one("{{caller}}", top(byCaller(rate, "", callerRequests, ""))),
	}, {
		title: "Failures by caller", unit: units.PercentUnit,
		description: "The share that ended in a 5xx, a broken reply or no reply.",
		queries:     one("{{caller}}", top(share(byCaller(rate, "", callerRequests, failed), byCaller(rate, "", callerRequests, "")))),
	}, {
		title: "New connections by caller", unit: units.OpsPerSecond,
		description: "Those that were let in, so callers that speak no HTTP are here too.",
		queries:     one("{{caller}}", top(byCaller(rate, "", callerConnections, ""))),
	}}}, {"Denials", []panel{{
		title: "Denials by caller", unit: units.RequestsPerSecond,
		description: "The ten highest. Empty until there is one.",
		queries:     one("{{caller}} {{cause}}", top(byCaller(rate, "cause", callerDenials, ""))),
	}, {
		title: "Who has been denied", unit: units.Short, form: list, links: workloadRowLinks,
		description: "What the running sidecars have counted, whatever the time range. A caller goes an hour after its last connection. A policy names the account. weir edges names the policy.",
		columns:     []string{"workload", "namespace", "port", "caller", "caller_account", "cause"},
		queries:     one("denials", denials()),
	}}}, {"Inbound errors: the ten highest", []panel{{
		title: "Failures by workload", unit: units.PercentUnit, links: workloadLinks,
		description: "The share that ended in a 5xx, a broken reply or no reply, including those that a caller's retry then mended.",
		queries:     one(workloadName, top(share(intoEachWorkload("", "weir_requests_total", failed), intoEachWorkload("", "weir_requests_total", "")))),
	}, {
		title: "Weir's errors by workload", unit: units.RequestsPerSecond, links: workloadLinks,
		description: "Requests and connections that the called sidecar itself failed or refused. docs/reference/errors.md explains each cause. Empty until there is one.",
		queries:     one(workloadName+" {{cause}}", top(intoEachWorkload("cause", "weir_errors_total", ""))),
	}, {
		title: "Let in only by audit mode", unit: units.OpsPerSecond, links: workloadLinks,
		description: "What an InboundPolicy with mode Audit would refuse if it were enforced.",
		queries: []query{
			{workloadName + " connections", top(intoEachWorkload("", "weir_audited_callers_total", ""))},
			{workloadName + " requests", top(intoEachWorkload("", "weir_audited_requests_total", ""))},
		},
	}}}},
}

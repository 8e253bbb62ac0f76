package main

import "github.com/grafana/grafana-foundation-sdk/go/units"

var health = definition{
	uid: healthUID, title: "Weir / Proxies and control plane",
	description: "Whether Weir itself is well. The variables choose sidecars; the panels of the controller and the node agent are for the whole mesh.",
	variables:   []variable{podNamespaces, pods},
	rows: []row{{"Now", []panel{{
		title: "Sidecars by version", unit: units.Short, form: figure,
		description: "A pod keeps its sidecar's version until it is replaced.",
		queries:     one("{{version}}", sum("version", "weir_build_info", ofPods)),
	}, {
		title: "Sidecars without a controller", unit: units.Short, form: figure,
		description: "They work on with the endpoints and policies that they had.",
		queries:     one("sidecars", "sum(1 - weir_discovery_connected{"+ofPods+"})"),
	}, {
		title: "Mutual TLS", unit: units.PercentUnit, form: figure,
		description: "The share of the connections that these sidecars have admitted since they started. The rest came from outside the mesh.",
		queries:     one("share", encryptedShare(plaintextIn, intoPods)),
	}, {
		title: "First certificate to expire", unit: units.Seconds, form: figure,
		description: "A sidecar renews at half of identity.lifetime, so less than that means that one cannot.",
		queries:     one("left", "min(weir_certificate_expiration_timestamp_seconds{"+ofPods+"}) - time()"),
	}}}, {"Sidecars' load: the ten highest", []panel{{
		title: "CPU", unit: units.PercentUnit,
		description: "100% is one core, which is all that one worker can use.",
		queries:     one(podName, top(ofSidecars("rate(process_cpu_seconds_total{"+ofPods+"}[$__rate_interval])"))),
	}, {
		title: "Memory", unit: units.BytesIEC,
		description: "Resident memory, and the part of it that holds bytes in transit.",
		queries: []query{
			{podName, top(ofSidecars("process_resident_memory_bytes{" + ofPods + "}"))},
			{podName + " buffers", top(sum(byPod, "weir_buffer_bytes", ofPods))},
		},
	}, {
		title: "Loop lag, p99", unit: units.Seconds,
		description: "How long an event may wait for its loop. It grows when a sidecar is short of CPU.",
		queries:     one(podName, top(quantile(.99, byPod, "weir_loop_lag_seconds", ofPods))),
	}, {
		title: "Open connections", unit: units.PercentUnit,
		description: "Against the sidecar's limit, which follows from its memory limit.",
		queries:     one(podName, top(share(sum(byPod, "weir_open_connections", ofPods), sum(byPod, "weir_max_connections", ofPods)))),
	}}}, {"Sidecars' discovery and callers", []panel{{
		title: "Staleness", unit: units.Seconds,
		description: "How long a sidecar has been without the controller. The ten highest.",
		queries:     one(podName, top(sum(byPod, "weir_discovery_staleness_seconds", ofPods))),
	}, {
		title: "Updates and fallbacks", unit: units.OpsPerSecond,
		description: "News from the controller, and traffic sent through kube-proxy, still encrypted, for want of it.",
		queries: []query{
			{"updates", rate("", "weir_discovery_updates_total", ofPods)},
			{"fallbacks", rate("", "weir_fallbacks_total", `direction="outbound", `+ofPods)},
		},
	}, {
		title: "Callers' new connections", unit: units.OpsPerSecond,
		description: "Strict would refuse those in plaintext, and an enforced InboundPolicy those that are audited.",
		queries: []query{
			{"mutual TLS", rate("", "weir_tls_connections_total", intoPods)},
			{"plaintext", rate("", "weir_plaintext_callers_total", intoPods)},
			{"audited", rate("", "weir_audited_callers_total", intoPods)},
		},
	}}}, {"Spans, from sidecars with tracing on", []panel{{
		title: "Spans exported", unit: units.OpsPerSecond,
		description: "Spans that the collector took.",
		queries:     one("exported", rate("", "weir_spans_exported_total", ofPods)),
	}, {
		title: "Spans dropped", unit: units.OpsPerSecond,
		description: "Spans that are missing from traces. Requests are not affected. docs/runbook.md explains each reason, under WeirSpansDropped.",
		queries:     one("{{reason}}", rate("reason", "weir_spans_dropped_total", ofPods)),
	}, {
		title: "Spans dropped by pod", unit: units.OpsPerSecond,
		description: "The ten highest. If every pod drops spans, look at the collector.",
		queries:     one(podName, top(rate(byPod, "weir_spans_dropped_total", ofPods))),
	}}}, {"Node agent, under redirect.mode NodeAgent", []panel{{
		title: "Agents", unit: units.Short,
		description: "One for each node. One that has lost the API server cannot start its node's new pods. weir check names the nodes and modules.",
		queries: []query{
			{"watching", "sum(weir_agent_watching)"},
			{"without the API server", "sum(1 - weir_agent_watching)"},
			{"lacking a kernel module", "count(weir_agent_watching and on (job, instance) weir_agent_kernel_module_missing) or 0 * count(weir_agent_watching)"},
		},
	}, {
		title: "Pods waiting for their rules", unit: units.Short,
		description: "Pods whose weir-init has yet to see the rules work, by agent. The ten highest. It should return to 0 within seconds.",
		queries:     one("{{pod}}", top(sum("pod", "weir_agent_pods_starting", ""))),
	}, {
		title: "Rules installed", unit: units.OpsPerSecond,
		description: "One for each new pod.",
		queries:     one("installed", rate("", "weir_agent_installs_total", "")),
	}, {
		title: "Failures to install rules", unit: units.OpsPerSecond,
		description: "By agent, whose log names each pod. The ten highest.",
		queries:     one("{{pod}}", top(rate("pod", "weir_agent_install_failures_total", ""))),
	}}}, {"Controller: discovery", []panel{{
		title: "Subscribers", unit: units.Short,
		description: "Sidecars' streams to each replica, and the addresses that they follow.",
		queries: []query{
			{"{{pod}} streams", sum("pod", "weir_controller_streams", "")},
			{"{{pod}} subscriptions", sum("pod", "weir_controller_subscriptions", "")},
		},
	}, {
		title: "Push delay", unit: units.Seconds,
		description: "From the controller's learning of a change to its handing the news to a sidecar's stream.",
		queries:     percentiles("weir_controller_push_delay_seconds", ""),
	}, {
		title: "Refused calls", unit: units.OpsPerSecond,
		description: "Calls for a stream or a certificate. docs/reference/metrics.md explains each reason.",
		queries:     one("{{call}} {{reason}}", rate("call, reason", "weir_controller_refusals_total", "")),
	}}}, {"Controller: injection and certificates", []panel{{
		title: "Injections", unit: units.OpsPerSecond,
		description: "Admission requests for pods. A refusal's cause is in the events of the pod's owner.",
		queries:     one("{{result}}", rate("result", "weir_controller_injections_total", "")),
	}, {
		title: "Certificates issued", unit: units.OpsPerSecond,
		description: "One for each new sidecar, and one for each renewal.",
		queries:     one("issued", rate("", "weir_controller_certificates_issued_total", "")),
	}, {
		title: "Controller's certificates", unit: units.Seconds,
		description: "The time that each has left. The controller replaces its own; an issuer of yours is yours to renew.",
		queries:     one("{{certificate}}", "min by (certificate) (weir_controller_certificate_expiration_timestamp_seconds) - time()"),
	}}}},
}

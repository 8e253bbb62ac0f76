package main

import (
	"fmt"

	"github.com/grafana/grafana-foundation-sdk/go/units"
)

const (
	plaintextIn  = "weir_plaintext_callers_total"
	plaintextOut = "weir_plaintext_connections_total"

	fromNamespaces = `direction="outbound", ` + inNamespaces
)

// encryptedShare is of the connections that have TLS or that the metric plaintext counts. It leaves out
// a sidecar that lacks that metric, whose connections would all seem to be encrypted.
func encryptedShare(plaintext, selector string) string {
	secured := fmt.Sprintf("sum(weir_tls_connections_total{%s} and on (job, instance) %s{%[1]s})", selector, plaintext)
	return share(secured, "("+secured+" + "+sum("", plaintext, selector)+")")
}

// plaintextOf aggregates a count of plaintext by workload, and keeps those that have some.
func plaintextOf(aggregate aggregation, further, metric, selector string) string {
	return perWorkload(further, aggregate(labels(byPod, further), metric, selector), namespacesWorkload) + " > 0"
}

// nameDestination adds the label destination, which is a Service if there is one.
func nameDestination(expr string) string {
	return setWhere(join(expr, "destination", "service_namespace", "service"), "destination", "(no Service)", "service", "")
}

// The figures and lists have no rate in them, which would miss a connection that lasts.
var encryption = definition{
	uid: encryptionUID, title: "Weir / Encryption",
	description: "What Weir does not encrypt, into and out of the namespaces' meshed pods, whatever the applications do themselves. " +
		"Skipped ports, calls to outside the mesh's networks and calls between unmeshed pods pass no sidecar, and are not here.",
	variables: []variable{podNamespaces},
	rows: []row{{"Since the running sidecars started", []panel{{
		title: "Encrypted, inbound", unit: units.PercentUnit, form: figure,
		description: "The share of admitted connections that had mutual TLS.",
		queries:     one("share", encryptedShare(plaintextIn, intoNamespaces)),
	}, {
		title: "Plaintext connections, inbound", unit: units.Short, form: figure,
		description: "From callers outside the mesh. At 0, mtls: Strict would have refused nobody.",
		queries:     one("connections", sum("", plaintextIn, intoNamespaces)),
	}, {
		title: "Encrypted, outbound", unit: units.PercentUnit, form: figure,
		description: "The share of established connections that had TLS from the sidecar. Sidecars of release 0.1 are left out.",
		queries:     one("share", encryptedShare(plaintextOut, fromNamespaces)),
	}, {
		title: "Plaintext connections, outbound", unit: units.Short, form: figure,
		description: "To endpoints outside the mesh. Sidecars of release 0.1 do not count them.",
		queries:     one("connections", sum("", plaintextOut, fromNamespaces)),
	}}}, {"What has been plaintext since then", []panel{{
		title: "Workloads that took plaintext", unit: units.Short, form: list, links: workloadRowLinks,
		description: "Mesh their callers, which weir edges names. Empty if there is none.",
		columns:     []string{"workload", "namespace", "port"},
		queries:     one("connections", plaintextOf(sum, "port", plaintextIn, intoNamespaces)),
	}, {
		title: "Workloads that sent plaintext", unit: units.Short, form: list, links: workloadRowLinks,
		description: "Mesh the destinations' pods. weir edges names the addresses. Empty if there is none.",
		columns:     []string{"workload", "namespace", "destination", "port"},
		queries: one("connections",
			sumOf(byWorkload+", destination, port", nameDestination(plaintextOf(sum, byService+", port", plaintextOut, fromNamespaces)))),
	}}}, {"What is still plaintext: the ten highest", []panel{{
		title: "Plaintext requests, inbound", unit: units.RequestsPerSecond, links: workloadLinks,
		description: "From callers outside the mesh, whether they were let in or not. Empty if there is none.",
		queries:     one(workloadName, top(plaintextOf(rate, "", callerRequests, intoNamespaces+`, secured="false"`))),
	}, {
		title: "New plaintext connections, inbound", unit: units.OpsPerSecond, links: workloadLinks,
		description: "Of any protocol. One that stays open shows only as it begins.",
		queries:     one(workloadName, top(plaintextOf(rate, "", plaintextIn, intoNamespaces))),
	}, {
		title: "New plaintext connections, outbound", unit: units.OpsPerSecond,
		description: "Of any protocol, by destination. One that stays open shows only as it begins.",
		queries:     one("{{destination}}", top(nameDestination(rate(byService, plaintextOut, fromNamespaces))+" > 0")),
	}}}},
}

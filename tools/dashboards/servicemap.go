package main

import (
	"fmt"

	"github.com/grafana/grafana-foundation-sdk/go/units"
)

// Grafana's node graph reads tables by their fields' names, so the queries make labels of those names:
// id, title, subtitle and color for a node, and id, source, target, secondarystat and color for an edge.
// It fails on an edge whose end is no node, so the nodes are worked out from the edges.
var serviceMap = panel{
	title: "Service map", unit: units.RequestsPerSecond, form: network,
	description: "Calls into and out of the namespaces, by workload. A node shows the requests that it gets from those on the map, and is red if over 5% fail. " +
		"An orange edge has carried plaintext. An edge at 0 is idle, not HTTP or denied. A Service is shown only if it has endpoints outside the mesh.",
	queries: []query{{"nodes", mapNodes()}, {"edges", mapEdges()}},
	// The menu takes what is before the slash for a heading.
	links: []link{{"Workload/Its callers", workloadURL("${__data.fields.subtitle}", "${__data.fields.title}")}},
}

// calls has the rate of requests by source, target and secured. Each comes from the called sidecar,
// which knows both workloads, or else from the caller's, which knows the Service.
func calls(filter string) string {
	const by = byPod + ", " + callerLabels
	touching := func(metric, filter string) string {
		return rate(by, metric, intoNamespaces+filter) + " or " + rate(by, metric, `direction="inbound", caller_namespace=~"$namespace"`+filter)
	}
	// A caller that speaks no HTTP has only connections.
	inbound := fmt.Sprintf("(%s or 0 * (%s))", touching(callerRequests, filter), touching(callerConnections, ""))
	inbound = join(join(nameCaller(withWorkload(inbound, everyWorkload)), "source", "caller"), "target", "namespace", "workload")

	const services, ports = fromNamespaces + `, service!=""`, byPod + ", " + byService + ", port"
	outbound := fmt.Sprintf("(%s and %s > 0)", rate(ports, "weir_requests_total", services+filter), sum(ports, plaintextOut, services))
	outbound = join(join(withWorkload(outbound, namespacesWorkload), "source", "namespace", "workload"), "target", "service_namespace", "service")
	outbound = set(setWhere(outbound, "target", "$1 (Service)", "target", "(.+)"), "secured", "false")

	return sumOf("source, target, secured", inbound+" or "+outbound)
}

func mapEdges() string {
	edges := join(calls(""), "id", "source", "target", "secured")
	edges = setWhere(set(edges, "secondarystat", "mutual TLS"), "secondarystat", "plaintext", "secured", "false")
	return setWhere(set(edges, "color", "gray"), "color", "orange", "secured", "false")
}

func mapNodes() string {
	at := func(end, filter string) string { return sumOf("id", join(calls(filter), "id", end)) }
	nodes := fmt.Sprintf("%s or on (id) %s or on (id) %s",
		set(at("target", "")+" < 20 * "+at("target", failed), "color", "red"),
		set(at("target", ""), "color", "green"),
		set("0 * "+at("source", ""), "color", "gray"))
	return setWhere(setWhere(nodes, "title", "$1", "id", "(?:.+/)?(.+)"), "subtitle", "$1", "id", "(.+)/.+")
}

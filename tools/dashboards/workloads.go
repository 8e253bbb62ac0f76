package main

import "fmt"

// A series knows its pod, and only weir_workload_info knows the pod's workload.
const (
	inNamespaces   = `namespace=~"$namespace"`
	intoNamespaces = `direction="inbound", ` + inNamespaces

	byWorkload, workloadName = "namespace, workload", "{{namespace}}/{{workload}}"
	// callerLabels are those that [nameCaller] needs.
	callerLabels = "caller_namespace, caller_workload, secured"
)

var (
	everyWorkload      = workloadsOf(".*", ".*")
	namespacesWorkload = workloadsOf("$namespace", ".*")
	chosenWorkloads    = workloadsOf("$namespace", "$workload")

	podNamespaces = variable{"namespace", "weir_build_info", "namespace", ".*"}
	workloads     = variable{"workload", "weir_workload_info{" + inNamespaces + "}", "workload", ".*"}

	workloadLinks = []link{{"Its callers", workloadURL("${__field.labels.namespace}", "${__field.labels.workload}")}}
	// workloadRowLinks are for a list.
	workloadRowLinks = []link{{"Its callers", workloadURL("${__data.fields.namespace}", "${__data.fields.workload}")}}
)

func workloadURL(namespace, workload string) string {
	return url(callersUID, "var-namespace="+namespace+"&var-workload="+workload)
}

// workloadsOf is 1 for each pod whose namespace and workload match. A sidecar that is of release 0.1
// or has no certificate names no workload, and then the pod stands for itself.
// While a pod is replaced by one of the same name it can have two series, which would fail a join.
func workloadsOf(namespace, workload string) string {
	known := fmt.Sprintf(`weir_workload_info{namespace=~%q, workload!="", workload=~%q}`, namespace, workload)
	unknown := fmt.Sprintf(`weir_build_info{namespace=~%q, pod=~%q} unless on (%s) weir_workload_info{workload!=""}`, namespace, workload, byPod)
	return fmt.Sprintf("topk by (%s) (1, %s or %s)", byPod, known, join(unknown, "workload", "pod"))
}

// withWorkload keeps the series of some pods, and adds the label workload.
func withWorkload(expr, pods string) string {
	return fmt.Sprintf("%s * on (%s) group_left (workload) %s", expr, byPod, pods)
}

// perWorkload adds up pods' series by workload, and by any further labels.
func perWorkload(further, expr, pods string) string {
	return sumOf(labels(byWorkload, further), withWorkload(expr, pods))
}

// intoWorkloads aggregates an inbound metric over the workloads that the variables choose.
func intoWorkloads(aggregate aggregation, by, metric, filter string) string {
	return sumOf(by, withWorkload(aggregate(labels(byPod, by), metric, intoNamespaces+filter), chosenWorkloads))
}

// nameCaller adds the label caller: "shop/web", "(unmeshed)", or "(other)" for those over the sidecar's limit.
func nameCaller(expr string) string {
	expr = setWhere(expr, "caller_workload", "(unknown)", "caller_workload", "")
	expr = join(expr, "caller", "caller_namespace", "caller_workload")
	expr = setWhere(expr, "caller", "$1", "caller", "/(.*)")
	return setWhere(expr, "caller", "(unmeshed)", "secured", "false")
}

// byCaller is [intoWorkloads] by the label caller, and by any further labels.
func byCaller(aggregate aggregation, further, metric, filter string) string {
	return sumOf(labels("caller", further), nameCaller(intoWorkloads(aggregate, labels(callerLabels, further), metric, filter)))
}

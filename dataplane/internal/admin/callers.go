package admin

import (
	"slices"
	"strconv"

	"github.com/weirmesh/weir/dataplane/internal/edge"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/endpoints"
)

// callerLabels have no caller_workload for a certificate from a controller of release 0.1.
var callerLabels = []string{"direction", "port", "caller_namespace", "caller_account", "caller_workload", "secured"}

// callerMetrics count no request for a meshed caller that is denied, since it is refused before it can send one.
var callerMetrics = []metric[edge.Series]{
	{
		family{counter, "weir_caller_requests_total", "status_class", "Inbound requests, by caller."},
		func(to *lines, s *edge.Series) {
			// Most classes never occur. A rate misses the first count of a new series, and that must not be the first failure.
			called := slices.Max(s.Requests[:]) > 0
			for i, class := range stats.StatusClasses {
				if n := s.Requests[i]; n > 0 || called && class == "5xx" {
					to.labelled(class, float64(n))
				}
			}
		},
	},
	{
		family{counter, "weir_caller_connections_total", "", "Inbound connections admitted, by caller."},
		func(to *lines, s *edge.Series) { to.value(float64(s.Connections)) },
	},
	{
		family{counter, "weir_caller_denials_total", "cause", "Requests and connections refused by the pod's inbound policy."},
		func(to *lines, s *edge.Series) {
			for _, d := range s.Denials {
				to.labelled(d.Cause.String(), float64(d.Count))
			}
		},
	},
}

func callerSection(all []edge.Series) grid[edge.Series] {
	subjects := make([]subject[edge.Series], len(all))
	for i := range all {
		s := &all[i]
		labels := labelText(callerLabels, "inbound", portLabel(s.Port), s.Account.Namespace, s.Account.Name, s.Workload, strconv.FormatBool(s.Secured))
		subjects[i] = subject[edge.Series]{labels, s}
	}
	return grid[edge.Series]{callerMetrics, subjects}
}

var workloadLabels = []string{"account", "workload", "workload_kind"}

var workloadMetrics = []metric[struct{}]{{
	family{gauge, "weir_workload_info", "", "1, labelled with the pod's identity."},
	func(to *lines, _ *struct{}) { to.value(1) },
}}

// workloadSection is empty for a proxy that has no certificate.
func workloadSection(account endpoints.Account, workload endpoints.Workload) grid[struct{}] {
	if account == (endpoints.Account{}) {
		return grid[struct{}]{}
	}
	return grid[struct{}]{workloadMetrics, []subject[struct{}]{{labels: labelText(workloadLabels, account.Name, workload.Name, workload.Kind)}}}
}

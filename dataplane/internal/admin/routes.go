package admin

import (
	"slices"

	"github.com/weirmesh/weir/dataplane/internal/proxy"
	"github.com/weirmesh/weir/dataplane/internal/stats"
)

var routeLabels = slices.Concat(trafficLabels, []string{"route", "rule", "backend"})

// routeMetrics are 24 series for each rule and backend, from the first request that it sends there. They
// last through edits of the route, and go with the rule or the backend. A mirror's copies are not counted.
var routeMetrics = []metric[stats.Requests]{
	{
		family{counter, "weir_route_requests_total", "status_class", "Finished requests, by rule and backend."},
		func(to *lines, r *stats.Requests) { to.byClass(&r.ByClass) },
	},
	{
		family{histogram, "weir_route_request_duration_seconds", "", "Time until the reply's headers, by rule and backend."},
		func(to *lines, r *stats.Requests) { to.histogram(&r.Latency) },
	},
}

func routeSection(snapshot *proxy.Snapshot) grid[stats.Requests] {
	var subjects []subject[stats.Requests]
	for i := range snapshot.Services {
		s := &snapshot.Services[i]
		for j := range s.Shares {
			share := &s.Shares[j]
			labels := labelText(routeLabels, "outbound", portLabel(s.ID.Port), s.ID.Name, s.ID.Namespace, share.ID.Route, share.ID.Rule, share.ID.Backend)
			subjects = append(subjects, subject[stats.Requests]{labels, &share.Requests})
		}
	}
	return grid[stats.Requests]{routeMetrics, subjects}
}

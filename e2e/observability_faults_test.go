//go:build e2e

package e2e

import (
	"errors"
	"strings"
	"testing"

	"github.com/weirmesh/weir/e2e/internal/grafana"
)

// expectFaultsAreFound spoils the dashboards of a view that has passed its checks, in one way at a time.
func expectFaultsAreFound(t *testing.T, v grafana.View) {
	t.Helper()
	const graph, list, network = "weir-overview/Requests by service", "weir-callers/Who has been denied", "weir-overview/Service map"
	type panel = *grafana.Panel
	replace := func(text *string, old, with string) { *text = strings.ReplaceAll(*text, old, with) }
	variable := func() *grafana.Variable { return v.Dashboards["weir-service"].Variable("pod") }
	for _, c := range []struct {
		panel, want string
		spoil       func(panel)
	}{
		{graph, "no data", func(p panel) { replace(&p.Targets[0].Expr, "outbound", "out") }},
		{graph, "has no pod", func(p panel) { p.Targets[0].LegendFormat += "{{pod}}" }},
		{graph, "two series have the legend", func(p panel) { p.Targets[0].LegendFormat = "{{service_namespace}}" }},
		{graph, "has no namespace", func(p panel) { replace(&p.Links()[0].URL, "labels.service_namespace", "labels.namespace") }},
		{graph, "does not offer", func(p panel) { replace(&p.Links()[0].URL, "labels.service}", "labels.service_namespace}") }},
		{graph, "$pod offers no value", func(panel) { replace(&variable().Query, ", pod)", ", pod_name)") }},
		{graph, "$pod offers no value", func(panel) { replace(&variable().Query, "weir_build_info", "weir_info") }},
		{list, "has no field caller_account", func(p panel) { replace(&p.Targets[0].Expr, "caller_account, ", "") }},
		{list, "has no pod", func(p panel) { replace(&p.Links()[0].URL, "fields.workload", "fields.pod") }},
		{list, "does not offer", func(p panel) { replace(&p.Links()[0].URL, "__data.fields", "__field.labels") }},
		{list, "matches no field", func(p panel) { p.Transformations[0].Options.RenameByName = nil }},
		{network, "has no field mainstat", func(p panel) {
			p.Transformations[0].ID, p.Transformations[0].Options.RenameByName = "organize", map[string]string{"Value #A": "mainstat"}
		}},
		{network, "an empty result would fail", func(p panel) { p.Targets[0].RefID = "nodes" }},
		{network, "joins the tables", func(p panel) { p.Transformations[0].Options.TimeSeries = nil }},
		{network, "with the field source", func(p panel) { p.Targets[1].Expr = "sum without (source) (" + p.Targets[1].Expr + ")" }},
		{network, "no id of its own", func(p panel) { p.Targets[1].Expr = "sum without (id) (" + p.Targets[1].Expr + ")" }},
		{network, "is no node", func(p panel) { p.Targets[0].Expr += " > 0" }},
	} {
		v.Dashboards = readDashboards(t)
		c.spoil(v.Dashboards.Panel(c.panel))
		if err := errors.Join(v.CheckPanel(c.panel), v.CheckVariables("weir-service")); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("with a fault in %s, the checks gave %v, want %q", c.panel, err, c.want)
		}
	}
}

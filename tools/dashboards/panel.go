package main

import (
	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/cog/variants"
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/nodegraph"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/stat"
	"github.com/grafana/grafana-foundation-sdk/go/table"
	"github.com/grafana/grafana-foundation-sdk/go/timeseries"
)

// A form is how a panel shows its queries.
type form int

const (
	graph  form = iota // each series over time
	figure             // the latest value
	// list has a row for each series of its one query, and calls the column of values by the query's legend.
	list
	// network has a query for its nodes and one for its edges, which Grafana knows by their labels.
	network
)

type panel struct {
	title, description, unit string
	form                     form
	queries                  []query
	// columns are the labels of a list, in order.
	columns []string
	// links lead from a series, a row or a node to the dashboards about it.
	links []link
}

type query struct{ legend, expr string }

type link struct{ title, url string }

func (p panel) builder(id, width uint32) cog.Builder[dashboard.Panel] {
	switch p.form {
	case figure:
		return stat.NewPanelBuilder().Id(id).Title(p.title).Description(p.description).Unit(p.unit).
			Datasource(datasource).Targets(p.targets()).Span(width).Height(4).
			ColorMode(common.BigValueColorModeNone).GraphMode(common.BigValueGraphModeNone).
			ReduceOptions(common.NewReduceDataOptionsBuilder().Calcs([]string{"lastNotNull"}))
	case list:
		values := p.queries[0].legend
		return table.NewPanelBuilder().Id(id).Title(p.title).Description(p.description).
			Datasource(datasource).Targets(p.targets()).Span(width).Height(8).Filterable(true).
			Footer(common.NewTableFooterOptionsBuilder().Show(false).Reducer([]string{})).
			WithTransformation(arrangeColumns(p.columns, values)).
			SortBy([]cog.Builder[common.TableSortByFieldState]{common.NewTableSortByFieldStateBuilder().DisplayName(values).Desc(true)}).
			// As a default, the unit would show the port 8080 as 8.08 K.
			OverrideByName(values, []dashboard.DynamicConfigValue{{Id: "unit", Value: p.unit}}).
			OverrideByName(p.columns[0], p.linksProperty())
	case network:
		return nodegraph.NewPanelBuilder().Id(id).Title(p.title).Description(p.description).
			Datasource(datasource).Targets(p.targets()).Span(width).Height(16).
			WithTransformation(valueAsMainStat).
			Nodes(nodegraph.NewNodeOptionsBuilder().MainStatUnit(p.unit)).Edges(nodegraph.NewEdgeOptionsBuilder().MainStatUnit(p.unit)).
			// A node's menu repeats a link for every field that has it.
			OverrideByName("title", p.linksProperty())
	default:
		var links []cog.Builder[dashboard.DashboardLink]
		for _, l := range p.links {
			links = append(links, dashboard.NewDashboardLinkBuilder(l.title).Type(dashboard.DashboardLinkTypeLink).Url(l.url))
		}
		return timeseries.NewPanelBuilder().Id(id).Title(p.title).Description(p.description).Unit(p.unit).
			Datasource(datasource).Targets(p.targets()).Span(width).Height(8).Min(0).DataLinks(links).
			Legend(common.NewVizLegendOptionsBuilder().ShowLegend(true).DisplayMode(common.LegendDisplayModeList).Placement(common.LegendPlacementBottom)).
			Tooltip(common.NewVizTooltipOptionsBuilder().Mode(common.TooltipDisplayModeMulti).Sort(common.SortOrderDescending))
	}
}

func (p panel) targets() (targets []cog.Builder[variants.Dataquery]) {
	for i, q := range p.queries {
		target := prometheus.NewDataqueryBuilder().RefId(string(rune('A' + i))).Expr(q.expr)
		switch p.form {
		case graph:
			target.Range().LegendFormat(q.legend)
		case figure:
			target.Instant().LegendFormat(q.legend)
		case list, network:
			target.Instant().Format(prometheus.PromQueryFormatTable)
		}
		targets = append(targets, target)
	}
	return targets
}

func (p panel) linksProperty() []dashboard.DynamicConfigValue {
	var links []map[string]string
	for _, l := range p.links {
		links = append(links, map[string]string{"title": l.title, "url": l.url})
	}
	return []dashboard.DynamicConfigValue{{Id: "links", Value: links}}
}

// The SDK has no types for transformations' options. These follow
// packages/grafana-data/src/transformations/transformers in Grafana's source.

// arrangeColumns is for a Prometheus table, whose fields are Time, the labels and Value.
func arrangeColumns(labels []string, values string) dashboard.DataTransformerConfig {
	order := map[string]int{"Value": len(labels)}
	for i, label := range labels {
		order[label] = i
	}
	return dashboard.DataTransformerConfig{Id: "organize", Options: struct {
		Exclude map[string]bool   `json:"excludeByName"`
		Order   map[string]int    `json:"indexByName"`
		Rename  map[string]string `json:"renameByName"`
	}{map[string]bool{"Time": true}, order, map[string]string{"Value": values}}}
}

// valueAsMainStat copies each table's one number into a new field. Renaming would not do: that sets a
// display name, and the node graph goes by names. Unless timeSeries is false, the tables are first joined on Time.
var valueAsMainStat = dashboard.DataTransformerConfig{Id: "calculateField", Options: struct {
	Alias      string            `json:"alias"`
	Mode       string            `json:"mode"`
	Reduce     map[string]string `json:"reduce"`
	TimeSeries bool              `json:"timeSeries"`
}{"mainstat", "reduceRow", map[string]string{"reducer": "sum"}, false}}

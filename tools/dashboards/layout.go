package main

import (
	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/cog/variants"
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/stat"
	"github.com/grafana/grafana-foundation-sdk/go/timeseries"
)

const (
	tag       = "weir"
	gridWidth = 24
)

var datasource = common.DataSourceRef{Type: new("prometheus"), Uid: new("${datasource}")}

type definition struct {
	uid, title, description string
	variables               []variable
	rows                    []row
}

// A variable offers the values of a label. Any of them, or all, may be chosen.
type variable struct {
	name, series, label string
	all                 string // the regular expression for "All"
}

// A row's panels share its width equally.
type row struct {
	title  string
	panels []panel
}

type panel struct {
	title, description, unit string
	queries                  []query
	// figure shows only the latest value, in place of a graph.
	figure bool
	// links lead from a series to the dashboards about it.
	links []link
}

type query struct{ legend, expr string }

type link struct{ title, url string }

//nolint:staticcheck // the SDK would have Grafana's second schema, which older releases lack
func (b definition) build() (dashboard.Dashboard, error) {
	d := dashboard.NewDashboardBuilder(b.title)
	d.Uid(b.uid).Description(b.description).Tags([]string{tag}).
		Time("now-1h", "now").Refresh("30s").Tooltip(dashboard.DashboardCursorSyncCrosshair)
	d.Link(dashboard.NewDashboardLinkBuilder("Weir").Type(dashboard.DashboardLinkTypeDashboards).Tags([]string{tag}).IncludeVars(true).KeepTime(true))
	d.WithVariable(dashboard.NewDatasourceVariableBuilder("datasource").Type("prometheus"))
	for _, v := range b.variables {
		d.WithVariable(v.builder())
	}
	var id uint32
	for _, r := range b.rows {
		id++
		d.WithRow(dashboard.NewRowBuilder(r.title).Id(id))
		for _, p := range r.panels {
			id++
			d.WithPanel(p.builder(id, gridWidth/uint32(len(r.panels))))
		}
	}
	return d.Build()
}

func (v variable) builder() *dashboard.QueryVariableBuilder {
	return dashboard.NewQueryVariableBuilder(v.name).Datasource(datasource).
		Query(dashboard.StringOrMap{String: new("label_values(" + v.series + ", " + v.label + ")")}).
		Refresh(dashboard.VariableRefreshOnTimeRangeChanged).Sort(dashboard.VariableSortAlphabeticalAsc).
		Multi(true).IncludeAll(true).AllValue(v.all).
		Current(dashboard.VariableOption{
			Text:  dashboard.StringOrArrayOfString{String: new("All")},
			Value: dashboard.StringOrArrayOfString{String: new("$__all")},
		})
}

func (p panel) builder(id, width uint32) cog.Builder[dashboard.Panel] {
	var targets []cog.Builder[variants.Dataquery]
	for i, q := range p.queries {
		target := prometheus.NewDataqueryBuilder().RefId(string(rune('A' + i))).Expr(q.expr).LegendFormat(q.legend)
		if p.figure {
			targets = append(targets, target.Instant())
		} else {
			targets = append(targets, target.Range())
		}
	}
	if p.figure {
		return stat.NewPanelBuilder().Id(id).Title(p.title).Description(p.description).Unit(p.unit).
			Datasource(datasource).Targets(targets).Span(width).Height(4).
			ColorMode(common.BigValueColorModeNone).GraphMode(common.BigValueGraphModeNone).
			ReduceOptions(common.NewReduceDataOptionsBuilder().Calcs([]string{"lastNotNull"}))
	}
	var links []cog.Builder[dashboard.DashboardLink]
	for _, l := range p.links {
		links = append(links, dashboard.NewDashboardLinkBuilder(l.title).Type(dashboard.DashboardLinkTypeLink).Url(l.url))
	}
	return timeseries.NewPanelBuilder().Id(id).Title(p.title).Description(p.description).Unit(p.unit).
		Datasource(datasource).Targets(targets).Span(width).Height(8).Min(0).DataLinks(links).
		Legend(common.NewVizLegendOptionsBuilder().ShowLegend(true).DisplayMode(common.LegendDisplayModeList).Placement(common.LegendPlacementBottom)).
		Tooltip(common.NewVizTooltipOptionsBuilder().Mode(common.TooltipDisplayModeMulti).Sort(common.SortOrderDescending))
}

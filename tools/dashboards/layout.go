package main

import (
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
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

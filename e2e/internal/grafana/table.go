package grafana

import (
	"errors"
	"fmt"
	"slices"

	"github.com/prometheus/common/model"
)

// A table is what Grafana's Prometheus data source makes of a query in that format: a field for
// the time, one for each label and one for the value. See transformDFToTable in its source.
type table struct {
	refID  string
	rows   model.Vector
	fields []string
}

func tableOf(refID string, rows model.Vector, queries int) table {
	t := table{refID, rows, []string{"Time", "Value"}}
	if queries > 1 {
		t.fields[1] += " #" + refID
	}
	for _, row := range rows {
		for label := range row.Metric {
			if !t.has(string(label)) {
				t.fields = append(t.fields, string(label))
			}
		}
	}
	return t
}

func (t table) has(field string) bool { return slices.Contains(t.fields, field) }

func (t table) need(fields ...string) error {
	for _, field := range fields {
		if !t.has(field) {
			return fmt.Errorf("the table %s has no field %s", t.refID, field)
		}
	}
	return nil
}

// transform applies a panel's transformations to the tables' fields. It returns the display names that
// they set, by field. Overrides go by those, and the node graph does not.
func transform(p *Panel, tables []table) (displayNames map[string]string, err error) {
	for _, step := range p.Transformations {
		for i, t := range tables {
			switch options := step.Options; step.ID {
			case "organize":
				displayNames = options.RenameByName
				for field := range options.IndexByName {
					err = errors.Join(err, t.need(field))
				}
			case "calculateField":
				if len(tables) > 1 && (options.TimeSeries == nil || *options.TimeSeries) {
					return nil, errors.New("calculateField joins the tables into one")
				}
				tables[i].fields = append(tables[i].fields, options.Alias)
			default:
				return nil, fmt.Errorf("no check knows the transformation %s", step.ID)
			}
		}
	}
	return displayNames, err
}

func (v View) checkTables(p *Panel, tables []table) error {
	displayNames, err := transform(p, tables)
	if err != nil {
		return err
	}
	for _, o := range p.FieldConfig.Overrides {
		named := func(field string) bool { return field == o.Matcher.Options || displayNames[field] == o.Matcher.Options }
		i := slices.IndexFunc(tables, func(t table) bool { return slices.ContainsFunc(t.fields, named) })
		if i < 0 {
			return fmt.Errorf("the override for %s matches no field", o.Matcher.Options)
		}
		for _, property := range o.Properties {
			err = errors.Join(err, v.checkLinks(property.Links, "__data.fields", tables[i].rows))
		}
	}
	if p.Type == "nodeGraph" {
		err = errors.Join(err, checkGraph(tables))
	}
	return err
}

// checkGraph follows public/app/plugins/panel/nodeGraph/utils.ts in Grafana's source,
// which knows the edges by their field source.
func checkGraph(tables []table) error {
	at := slices.IndexFunc(tables, func(t table) bool { return t.has("source") })
	if len(tables) != 2 || at < 0 || tables[1-at].has("source") {
		return errors.New("a node graph needs one table with the field source, and one without")
	}
	nodes, edges := tables[1-at], tables[at]
	// An empty result has no field id. Grafana then passes over the table, unless it has one of these names.
	if nodes.refID == "nodes" || edges.refID == "edges" {
		return errors.New("with such a refId, an empty result would fail the panel")
	}
	isNode, nodesErr := nodes.ids()
	_, edgesErr := edges.ids()
	if err := errors.Join(nodes.need("title", "mainstat"), edges.need("target", "mainstat"), nodesErr, edgesErr); err != nil {
		return err
	}
	for _, edge := range edges.rows {
		if !isNode[edge.Metric["source"]] || !isNode[edge.Metric["target"]] {
			return fmt.Errorf("an end of the edge %v is no node", edge.Metric)
		}
	}
	return nil
}

func (t table) ids() (map[model.LabelValue]bool, error) {
	ids := map[model.LabelValue]bool{"": false}
	for _, row := range t.rows {
		if _, taken := ids[row.Metric["id"]]; taken {
			return nil, fmt.Errorf("%v in %s has no id of its own", row.Metric, t.refID)
		}
		ids[row.Metric["id"]] = true
	}
	return ids, nil
}

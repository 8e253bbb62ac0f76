// Package grafana reads dashboards' JSON and does with it what Grafana would, as far as tests need:
// it fills in variables, runs the queries, and turns their results into legends, links and tables.
//
// It follows a reading of Grafana's source. So it cannot say how a dashboard looks, which releases
// of Grafana can draw the service map, or what the queries cost in a large mesh.
package grafana

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// Dashboards are by UID.
type Dashboards map[string]*Dashboard

type Dashboard struct {
	UID        string
	Panels     []*Panel
	Templating struct{ List []*Variable }
}

type Variable struct {
	Name, Type, Query, AllValue string
	Datasource                  struct{ UID string }
}

type Panel struct {
	Type, Title string
	GridPos     struct{ X, Y, W, H int }
	Datasource  struct{ UID string }
	Targets     []*Target
	FieldConfig struct {
		Defaults struct {
			Unit  string
			Links []*Link
		}
		Overrides []*Override
	}
	Transformations []*Transformation
	Options         struct{ Nodes, Edges struct{ MainStatUnit string } }
}

type Target struct{ RefID, Expr, LegendFormat, Format string }

type Link struct{ URL string }

// An Override is for the field with the display name in Matcher.Options.
type Override struct {
	Matcher    struct{ Options string }
	Properties []*Property
}

// A Property is a unit or links.
type Property struct {
	Unit  string
	Links []*Link
}

func (p *Property) UnmarshalJSON(text []byte) error {
	var property struct {
		ID    string
		Value json.RawMessage
	}
	if err := json.Unmarshal(text, &property); err != nil {
		return err
	}
	switch property.ID {
	case "unit":
		return json.Unmarshal(property.Value, &p.Unit)
	case "links":
		return json.Unmarshal(property.Value, &p.Links)
	}
	return fmt.Errorf("no check knows the property %q", property.ID)
}

type Transformation struct {
	ID      string
	Options struct {
		// Of organize.
		IndexByName  map[string]int
		RenameByName map[string]string
		// Of calculateField.
		Alias      string
		TimeSeries *bool
	}
}

// Read reads the JSON files in a folder.
func Read(folder string) (Dashboards, error) {
	files, err := filepath.Glob(filepath.Join(folder, "*.json"))
	if len(files) == 0 {
		return nil, errors.Join(err, fmt.Errorf("%s has no dashboards", folder))
	}
	all := Dashboards{}
	for _, file := range files {
		var d Dashboard
		text, err := os.ReadFile(file)
		if err := errors.Join(err, json.Unmarshal(text, &d)); err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		all[d.UID] = &d
	}
	return all, nil
}

// Panel finds one by "uid/title", or returns nil.
func (all Dashboards) Panel(name string) *Panel {
	uid, title, _ := strings.Cut(name, "/")
	if d := all[uid]; d != nil {
		for _, p := range d.Panels {
			if p.Title == title && p.Type != "row" {
				return p
			}
		}
	}
	return nil
}

// Variable returns nil if there is none of that name.
func (d *Dashboard) Variable(name string) *Variable {
	for _, v := range d.Templating.List {
		if v.Name == name {
			return v
		}
	}
	return nil
}

// Links returns those of the panel and of its fields.
func (p *Panel) Links() (links []*Link) {
	links = append(links, p.FieldConfig.Defaults.Links...)
	for _, o := range p.FieldConfig.Overrides {
		for _, property := range o.Properties {
			links = append(links, property.Links...)
		}
	}
	return links
}

// destination returns the UID that a link leads to, and the text that it gives each variable.
func (l *Link) destination() (uid string, variables map[string]string) {
	path, query, _ := strings.Cut(l.URL, "?")
	variables = map[string]string{}
	for parameter := range strings.SplitSeq(query, "&") {
		name, value, _ := strings.Cut(parameter, "=")
		if name, sets := strings.CutPrefix(name, "var-"); sets {
			variables[name] = value
		}
	}
	if uid, local := strings.CutPrefix(path, "/d/"); local {
		return uid, variables
	}
	return "", variables
}

// captures returns the first group of each match.
func captures(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

package main

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/grafana/grafana-foundation-sdk/go/cog/plugins"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
)

func TestDashboardsMeetGrafanasSchema(t *testing.T) {
	plugins.RegisterDefaultPlugins()
	for _, b := range definitions {
		text, err := render(b)
		if err != nil {
			t.Fatalf("%s: %v", b.uid, err)
		}
		var read dashboard.Dashboard //nolint:staticcheck // the schema that build uses
		// The SDK reports success as an empty list of errors, which is not nil.
		if err := errors.Join(read.UnmarshalJSONStrict(text), read.Validate()); err != nil && err.Error() != "" {
			t.Errorf("%s: %v", b.uid, err)
		}
	}
}

func eachPanel(check func(definition, panel)) {
	for _, b := range definitions {
		for _, r := range b.rows {
			for _, p := range r.panels {
				check(b, p)
			}
		}
	}
}

func (b definition) has(name string) bool {
	return slices.ContainsFunc(b.variables, func(v variable) bool { return v.name == name })
}

func captures(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func TestPanelsAreExplainedAndUseOnlyTheirDashboardsVariables(t *testing.T) {
	eachPanel(func(b definition, p panel) {
		if p.description == "" || p.unit == "" || len(p.queries) == 0 {
			t.Errorf("%s lacks a description, a unit or a query", p.title)
		}
		for _, q := range p.queries {
			for _, name := range captures(`\$([a-z]+)`, q.expr) {
				if !b.has(name) {
					t.Errorf("%s uses $%s, which %s lacks", p.title, name, b.uid)
				}
			}
		}
	})
}

func TestNoQueryCountsBothSidesOfARequest(t *testing.T) {
	const traffic = `(weir_(?:requests?|grpc|errors|pool|queue|tunnels?|tls|retries|drains|dials|reuses)_\w+(?:\{[^}]*\})?)`
	eachPanel(func(_ definition, p panel) {
		for _, q := range p.queries {
			for _, selector := range captures(traffic, q.expr) {
				if !strings.Contains(selector, `direction="`) {
					t.Errorf("%s: %s names no direction", p.title, selector)
				}
			}
		}
	})
}

func TestLinksSetVariablesThatExistFromLabelsThatTheSeriesHas(t *testing.T) {
	eachPanel(func(_ definition, p panel) {
		for _, l := range p.links {
			to := slices.IndexFunc(definitions, func(b definition) bool { return strings.HasPrefix(l.url, "/d/"+b.uid+"?") })
			for _, name := range captures(`var-(\w+)=`, l.url) {
				if to < 0 || !definitions[to].has(name) {
					t.Errorf("%s: %s leads to no dashboard with $%s", p.title, l.url, name)
				}
			}
			for _, label := range captures(`labels\.(\w+)`, l.url) {
				if !strings.Contains(p.queries[0].legend, "{{"+label+"}}") {
					t.Errorf("%s: its series have no %s", p.title, label)
				}
			}
		}
	})
}

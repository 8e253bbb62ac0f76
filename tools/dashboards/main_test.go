package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/grafana/grafana-foundation-sdk/go/cog/plugins"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
)

// The checks of layout, variables, legends and links are in e2e/internal/grafana.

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

func eachPanel(check func(panel)) {
	for _, b := range definitions {
		for _, r := range b.rows {
			for _, p := range r.panels {
				check(p)
			}
		}
	}
}

func captures(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func TestPanelsAreExplained(t *testing.T) {
	eachPanel(func(p panel) {
		if p.description == "" || len(p.queries) == 0 {
			t.Errorf("%s lacks a description or a query", p.title)
		}
	})
}

func TestNoQueryCountsBothSidesOfARequest(t *testing.T) {
	const traffic = `(weir_(?:requests?|grpc|errors|pool|queue|tunnels?|tls|retries|drains|dials|reuses|route|caller|plaintext|audited)_\w+(?:\{[^}]*\})?)`
	eachPanel(func(p panel) {
		for _, q := range p.queries {
			for _, selector := range captures(traffic, q.expr) {
				if !strings.Contains(selector, `direction="`) {
					t.Errorf("%s: %s names no direction", p.title, selector)
				}
			}
		}
	})
}

// unknownUnits returns the units in a dashboard that are not among the constants of the SDK's package units.
// Grafana would take one for a suffix, and show the number unscaled.
func unknownUnits(t *testing.T, b definition) []string {
	t.Helper()
	folder, listErr := exec.CommandContext(t.Context(), "go", "list", "-f", "{{.Dir}}", "github.com/grafana/grafana-foundation-sdk/go/units").Output()
	source, readErr := os.ReadFile(filepath.Join(strings.TrimSpace(string(folder)), "types_gen.go"))
	text, err := render(b)
	if err := errors.Join(listErr, readErr, err); err != nil {
		t.Fatal(err)
	}
	ids := captures(`(?m)^const \w+ = "(.*)"$`, string(source))
	used := captures(`(?:"unit":|StatUnit":|"id": "unit",\s*"value":) "(.*?)"`, string(text))
	return slices.DeleteFunc(used, func(unit string) bool { return slices.Contains(ids, unit) })
}

func TestUnitsAreGrafanas(t *testing.T) {
	for _, b := range definitions {
		if unknown := unknownUnits(t, b); len(unknown) > 0 {
			t.Errorf("%s has the units %q", b.uid, unknown)
		}
	}
	for _, form := range []form{graph, figure, list, network} {
		p := panel{form: form, unit: "seconds", columns: []string{"pod"}, queries: one("up", "up")}
		if got := unknownUnits(t, definition{title: "Broken", rows: []row{{"", []panel{p}}}}); !slices.Contains(got, p.unit) {
			t.Errorf("the unit %q passes in the form %d", p.unit, form)
		}
	}
}

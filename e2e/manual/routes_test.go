package manual

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/yuin/goldmark/ast"
)

// The cluster tests apply the files of config/routes, so a guide that shows one shows what works.
// A block whose fence says "yaml rule" is one of a file's rules.
func TestGuidesShowOnlySampleRoutes(t *testing.T) {
	var samples []string
	for _, path := range glob(t, "config/routes/*.yaml") {
		text := string(read(t, path))
		_, rules, _ := strings.Cut(text, "\n  rules:")
		samples = append(samples, strings.TrimSpace(text))
		for _, rule := range strings.Split(rules, "\n    - ")[1:] {
			samples = append(samples, "- "+strings.TrimSpace(strings.ReplaceAll(rule, "\n    ", "\n")))
		}
	}
	for _, name := range []string{"canary.md", "routing.md"} {
		path := filepath.Join(root, "docs/guides", name)
		p, found := parsePage(path, read(t, path)), 0
		for _, block := range nodes[*ast.FencedCodeBlock](p.tree) {
			text := strings.TrimSpace(string(block.Lines().Value(p.source)))
			if string(block.Language(p.source)) != "yaml" || strings.Contains(text, "kind: ServicePolicy") {
				continue
			}
			found++
			if !slices.Contains(samples, text) {
				t.Errorf("%s shows a route or a rule that is not in config/routes:\n%s", name, text)
			}
		}
		if found == 0 {
			t.Errorf("%s shows no route", name)
		}
	}
}

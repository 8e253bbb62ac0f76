package inject

//go:generate go test -vet=off -run ^TestReference$ . -update

import (
	"maps"
	"slices"
	"testing"

	"github.com/weirmesh/weir/internal/golden"
	"github.com/weirmesh/weir/internal/reference/section"
)

func TestReference(t *testing.T) {
	table := section.Table{Columns: []string{"Example", "Effect"}}
	for _, name := range slices.Sorted(maps.Keys(annotations)) {
		a := annotations[name]
		if _, _, err := newSidecar(Config{}, map[string]string{name: a.example}); err != nil || a.effect == "" {
			t.Errorf("%s has the effect %q, and its example gives %v", name, a.effect, err)
		}
		table.Add(name, section.Code(name+`: "`+a.example+`"`), a.effect)
	}
	golden.Section(t, "../../docs/reference/annotations.md", "annotations", table)
}

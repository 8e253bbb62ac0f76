package inject

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/weirmesh/weir/internal/golden"
)

func TestLabelsAndAnnotationsMatchTheGoldenFile(t *testing.T) {
	lines := []string{Label, InjectedLabel, SkippedAnnotation}
	for _, name := range slices.Sorted(maps.Keys(annotations)) {
		lines = append(lines, name+": "+annotations[name].want)
	}
	golden.Check(t, "testdata/annotations.golden", strings.Join(lines, "\n")+"\n")
}

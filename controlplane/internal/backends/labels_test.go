package backends

import (
	"maps"
	"testing"

	"k8s.io/apimachinery/pkg/labels"
)

func TestLabelsAnswerAsTheirMapDoes(t *testing.T) {
	for _, set := range []labels.Set{nil, {"app": ""}, {"app": "web", "example.com/app": "job", "tier": "", "web": "app"}} {
		compact := NewLabels(set)
		for _, key := range []string{"", "ap", "app", "example.com/app", "tier", "web", "job"} {
			if compact.Has(key) != set.Has(key) || compact.Get(key) != set.Get(key) {
				t.Errorf("%v has %q as %q (%t)", set, key, compact.Get(key), compact.Has(key))
			}
		}
		if compact != NewLabels(maps.Clone(set)) {
			t.Errorf("two pods with %v do not share them", set)
		}
	}
}

package backends

import (
	"strings"
	"unique"

	"k8s.io/apimachinery/pkg/labels"
)

// Labels is a pod's labels as one text, which the pods of a workload share. A
// map of six labels takes 600 bytes for each pod. The zero value has none.
type Labels struct{ text unique.Handle[string] }

// NewLabels relies on the API server's allowing no comma or equals sign in a label.
func NewLabels(from labels.Set) Labels {
	if len(from) == 0 {
		return Labels{}
	}
	return Labels{unique.Make(from.String())}
}

// Lookup implements [labels.Labels].
func (l Labels) Lookup(key string) (value string, exists bool) {
	if l == (Labels{}) {
		return "", false
	}
	for label := range strings.SplitSeq(l.text.Value(), ",") {
		if name, value, _ := strings.Cut(label, "="); name == key {
			return value, true
		}
	}
	return "", false
}

// Has implements [labels.Labels].
func (l Labels) Has(key string) bool {
	_, exists := l.Lookup(key)
	return exists
}

// Get implements [labels.Labels].
func (l Labels) Get(key string) string {
	value, _ := l.Lookup(key)
	return value
}

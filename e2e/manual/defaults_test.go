package manual

import (
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A field that the API server filled in would override the policies of lower ranks.
func TestInboundPolicyFieldThatIsLeftOutGetsNoDefault(t *testing.T) {
	spec := readResources(t)[schema.GroupVersionKind{Group: "weirmesh.io", Version: "v1alpha1", Kind: "InboundPolicy"}].Properties["spec"]
	if len(spec.Properties) == 0 {
		t.Fatal("the schema has no fields")
	}
	for name, field := range spec.Properties {
		if field.Default != nil {
			t.Errorf("%s defaults to %v", name, *field.Default)
		}
	}
}

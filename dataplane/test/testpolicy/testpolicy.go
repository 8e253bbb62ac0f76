// Package testpolicy lets a test write a policy on one line. It is apart from the rig,
// which the tests inside the proxy's own packages cannot import.
package testpolicy

import (
	"strings"
	"testing"

	"github.com/weirmesh/weir/endpoints"
)

// Parse reads settings such as "pool.maxConnections=1 timeouts.request=1s".
func Parse(t testing.TB, text string) endpoints.Policy {
	t.Helper()
	var settings []endpoints.Setting
	for setting := range strings.FieldsSeq(text) {
		field, value, _ := strings.Cut(setting, "=")
		settings = append(settings, endpoints.Setting{Field: field, Value: value})
	}
	policy, err := endpoints.NewPolicy(settings...)
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

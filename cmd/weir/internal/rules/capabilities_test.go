package rules

import (
	"slices"
	"testing"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
	"github.com/weirmesh/weir/internal/inboundpolicy"
)

func TestRefusalsNameThePortsAndFieldsThatASidecarIsTooOldFor(t *testing.T) {
	rules := Field[*inboundpolicy.List]{Value: &inboundpolicy.List{Rules: make([]inboundpolicy.AllowRule, 1)}}
	rate := Field[*inboundpolicy.Rate]{Value: new(inboundpolicy.Rate)}
	named, unnamed := Field[v1alpha1.CallerIdentityMode]{Value: v1alpha1.CallerIdentityHeader}, Field[v1alpha1.CallerIdentityMode]{Value: v1alpha1.CallerIdentityNone}
	ports := []Port{{Number: 80, Allow: rules, TotalRate: rate}, {Number: 81, Audit: rules, CallerIdentity: unnamed}, {CallerRate: rate, CallerIdentity: named}}
	states := func(c discoveryv1.Capability) string { return `weir_capability{name="` + c.String() + "\"} 1\n" }
	limits := states(discoveryv1.Capability_CAPABILITY_RATE_LIMITS) + states(discoveryv1.Capability_CAPABILITY_IDENTITY_HEADER)
	for metrics, want := range map[string][]string{
		"": {
			"port 80 refuses every caller: the sidecar is too old for allow.rules and rateLimit",
			"any other port refuses every caller: the sidecar is too old for rateLimit and callerIdentity",
		},
		limits: {"port 80 refuses every caller: the sidecar is too old for allow.rules"},
		limits + states(discoveryv1.Capability_CAPABILITY_REQUEST_RULES): nil,
	} {
		sidecar, err := cluster.ParseMetrics(metrics)
		if got := Refusals(ports, sidecar); err != nil || !slices.Equal(got, want) {
			t.Errorf("with %q: got %q, %v", metrics, got, err)
		}
	}
}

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
	rules := []v1alpha1.AllowRule{{Callers: v1alpha1.Callers{CIDRs: []string{"10.0.0.0/8"}}, HTTP: []v1alpha1.HTTPRequests{{Path: "/health"}}}}
	rate := &v1alpha1.Rate{Requests: 1}
	port := func(number uint16, spec v1alpha1.InboundPolicySpec) Port {
		policies := []*inboundpolicy.Policy{inboundpolicy.New(&v1alpha1.InboundPolicy{Spec: spec})}
		return new(Pod).port(number, inboundpolicy.Combine(new(inboundpolicy.Pod), policies, false))
	}
	ports := []Port{
		port(80, v1alpha1.InboundPolicySpec{Allow: &v1alpha1.Allow{Rules: rules}, RateLimit: &v1alpha1.RateLimit{Total: rate}}),
		port(81, v1alpha1.InboundPolicySpec{Allow: &v1alpha1.Allow{Mode: v1alpha1.AllowAudit, Rules: rules}, CallerIdentity: v1alpha1.CallerIdentityNone}),
		port(inboundpolicy.OtherPorts, v1alpha1.InboundPolicySpec{RateLimit: &v1alpha1.RateLimit{PerCaller: rate}, CallerIdentity: v1alpha1.CallerIdentityHeader}),
	}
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

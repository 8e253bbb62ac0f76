package discovery

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
	"github.com/weirmesh/weir/internal/sorted"
)

// lacking returns the capabilities that a rule needs and a sidecar has not stated.
// A new field of a rule that refuses callers needs a line here, and one in inboundpolicy's Rule.Needs for the CLI.
func lacking(rule *discoveryv1.InboundRule, has discoveryv1.Capabilities) (lacks discoveryv1.Capabilities) {
	need := func(c discoveryv1.Capability, used bool) {
		if used && !has.Has(c) {
			lacks = append(lacks, c)
		}
	}
	need(discoveryv1.Capability_CAPABILITY_STRICT, rule.GetStrict())
	need(discoveryv1.Capability_CAPABILITY_MAX_REQUESTS, rule.GetMaxRequests() > 0)
	need(discoveryv1.Capability_CAPABILITY_REQUEST_RULES, !rule.GetAudit() && len(rule.GetAllow().GetRules()) > 0)
	need(discoveryv1.Capability_CAPABILITY_RATE_LIMITS, rule.GetTotalRate() != nil || rule.GetCallerRate() != nil)
	need(discoveryv1.Capability_CAPABILITY_IDENTITY_HEADER, rule.GetIdentityHeader())
	return lacks
}

// enforceable returns a pod's rules for one sidecar. In place of a rule that the
// sidecar would partly ignore, it has an empty allow list, which admits nobody.
func enforceable(rules *discoveryv1.Inbound, has discoveryv1.Capabilities) (_ *discoveryv1.Inbound, lacks discoveryv1.Capabilities) {
	fit := func(rule *discoveryv1.InboundRule) *discoveryv1.InboundRule {
		missing := lacking(rule, has)
		if len(missing) == 0 {
			return rule
		}
		lacks = append(lacks, missing...)
		policy := cmp.Or(rule.GetPolicy(), rule.GetTotalRate().GetPolicy(), rule.GetCallerRate().GetPolicy()) // for its log
		return &discoveryv1.InboundRule{Policy: policy, Allow: &discoveryv1.AllowList{}}
	}
	rules = proto.CloneOf(rules)
	rules.DefaultRule = fit(rules.GetDefaultRule())
	for port, rule := range rules.GetRules() {
		rules.Rules[port] = fit(rule)
	}
	return rules, sorted.Set(lacks)
}

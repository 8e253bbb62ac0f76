// Package inbound puts the rules that [inboundpolicy.Combine] gives a pod in the
// form that sidecars are sent, and reports on them in the policies' status.
package inbound

import (
	"slices"
	"strings"

	"github.com/weirmesh/weir/controlplane/internal/backends"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
	"github.com/weirmesh/weir/internal/inboundpolicy"
)

// subject returns what policies can tell of a pod.
func subject(pod *backends.Pod) *inboundpolicy.Pod {
	result := &inboundpolicy.Pod{Labels: pod.Labels}
	if pod.Sidecar != nil {
		result.Inbound, result.Ports = pod.Sidecar.Inbound, pod.Sidecar.Ports
	}
	return result
}

// Rules returns what the policies of a pod's namespace ask of it.
func Rules(pod *backends.Pod, policies []*inboundpolicy.Policy, meshStrict bool) *discoveryv1.Inbound {
	rules := &discoveryv1.Inbound{MeshStrict: meshStrict, Rules: map[uint32]*discoveryv1.InboundRule{}}
	for port, rule := range inboundpolicy.Combine(subject(pod), policies, meshStrict) {
		if port == inboundpolicy.OtherPorts {
			rules.DefaultRule = encodeRule(rule)
		} else {
			rules.Rules[uint32(port)] = encodeRule(rule)
		}
	}
	return rules
}

// encodeRule keeps all that refuses a caller in the fields that every sidecar knows.
func encodeRule(rule *inboundpolicy.Rule) *discoveryv1.InboundRule {
	access := accessPolicies(rule)
	wire := &discoveryv1.InboundRule{
		Policy: access, AccessPolicies: &access,
		Strict: rule.Strict, Allow: encodeList(rule.Allow()), MaxRequests: uint32(rule.MaxRequests()),
	}
	if audit := encodeList(rule.Audit()); wire.GetAllow() != nil {
		wire.AuditList = audit
	} else {
		wire.Allow, wire.Audit = audit, audit != nil
	}
	if len(rule.BoundFrom) > 0 {
		wire.Policy = rule.BoundFrom[0].Name
	}
	return wire
}

// accessPolicies names the policies that can have a caller refused or audited.
func accessPolicies(rule *inboundpolicy.Rule) string {
	policies := slices.Concat(rule.AllowFrom, rule.AuditFrom)
	if rule.Strict {
		policies = append(policies, rule.MTLSFrom...)
	}
	names := inboundpolicy.Names(policies)
	slices.Sort(names)
	return strings.Join(slices.Compact(names), ",")
}

func encodeList(list *inboundpolicy.List) *discoveryv1.AllowList {
	if list == nil {
		return nil
	}
	wire := &discoveryv1.AllowList{Namespaces: list.Namespaces, Networks: list.Networks}
	for _, account := range list.Accounts {
		wire.Accounts = append(wire.Accounts, &discoveryv1.Account{Namespace: account.Namespace, Name: account.Name})
	}
	return wire
}

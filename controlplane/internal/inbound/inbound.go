// Package inbound puts the rules that [inboundpolicy.Combine] gives a pod in the
// form that sidecars are sent, and reports on them in the policies' status.
package inbound

import (
	"slices"
	"strings"

	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/endpoints"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
	"github.com/weirmesh/weir/internal/inboundpolicy"
	"github.com/weirmesh/weir/internal/sorted"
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

// encodeRule keeps the enforced list in the fields that every sidecar knows.
func encodeRule(rule *inboundpolicy.Rule) *discoveryv1.InboundRule {
	access := accessPolicies(rule)
	wire := &discoveryv1.InboundRule{
		Policy: access, AccessPolicies: &access,
		Strict: rule.Strict, Allow: encodeList(rule.Allow()), MaxRequests: uint32(rule.MaxRequests()), IdentityHeader: rule.IdentityHeader,
		TotalRate: encodeRate(rule.TotalRate(), rule.TotalRateFrom), CallerRate: encodeRate(rule.CallerRate(), rule.CallerRateFrom),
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
	if rule.IdentityHeader {
		policies = append(policies, rule.CallerIdentityFrom...)
	}
	return strings.Join(sorted.Set(inboundpolicy.Names(policies)), ",")
}

func encodeList(list *inboundpolicy.List) *discoveryv1.AllowList {
	if list == nil {
		return nil
	}
	wire := encodeCallers(&list.Callers)
	for _, rule := range list.Rules {
		encoded := &discoveryv1.AllowRule{Callers: encodeCallers(&rule.Callers)}
		for _, requests := range rule.Requests() {
			encoded.Requests = append(encoded.Requests, encodeRequests(&requests))
		}
		wire.Rules = append(wire.Rules, encoded)
	}
	return wire
}

func encodeCallers(callers *inboundpolicy.Callers) *discoveryv1.AllowList {
	wire := &discoveryv1.AllowList{Namespaces: callers.Namespaces, Networks: callers.Networks}
	for _, account := range callers.Accounts {
		wire.Accounts = append(wire.Accounts, &discoveryv1.Account{Namespace: account.Namespace, Name: account.Name})
	}
	return wire
}

func encodeRequests(r *endpoints.RequestRule) *discoveryv1.AllowedRequests {
	wire := &discoveryv1.AllowedRequests{Methods: r.Methods, GrpcMethod: r.GRPCMethod}
	switch {
	case r.GRPCService != "":
		wire.Target = &discoveryv1.AllowedRequests_GrpcService{GrpcService: r.GRPCService}
	case r.Path.Type == endpoints.MatchPrefix:
		wire.Target = &discoveryv1.AllowedRequests_PathPrefix{PathPrefix: r.Path.Value}
	default:
		wire.Target = &discoveryv1.AllowedRequests_Path{Path: r.Path.Value}
	}
	return wire
}

func encodeRate(rate *inboundpolicy.Rate, from []*inboundpolicy.Policy) *discoveryv1.RateLimit {
	if rate == nil {
		return nil
	}
	return &discoveryv1.RateLimit{
		Policy:   strings.Join(inboundpolicy.Names(from), ","),
		Requests: uint32(rate.Requests), PerNanoseconds: int64(rate.Per), Burst: uint32(rate.Burst),
	}
}

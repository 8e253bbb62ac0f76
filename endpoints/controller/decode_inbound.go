package controller

import (
	"net/netip"
	"time"

	"github.com/weirmesh/weir/endpoints"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
)

func decodeInbound(wire *discoveryv1.Inbound) *endpoints.Inbound {
	in := &endpoints.Inbound{
		Default:   decodeRule(wire.GetDefaultRule()),
		Ports:     map[uint16]endpoints.InboundRule{},
		Protocols: map[uint16]endpoints.Protocol{},
	}
	for port, rule := range wire.GetRules() {
		in.Ports[uint16(port)] = decodeRule(rule)
	}
	for port, protocol := range wire.GetProtocols() {
		in.Protocols[uint16(port)] = decodeProtocol(protocol)
	}
	return in
}

func decodeRule(wire *discoveryv1.InboundRule) endpoints.InboundRule {
	rule := endpoints.InboundRule{
		Strict:         wire.GetStrict(),
		Allow:          decodeAllowList(wire.GetAllow()),
		Audit:          decodeAllowList(wire.GetAuditList()),
		AccessPolicies: wire.GetAccessPolicies(),
		MaxRequests:    int(wire.GetMaxRequests()),
		Policy:         wire.GetPolicy(),
		TotalRate:      decodeRate(wire.GetTotalRate()),
		CallerRate:     decodeRate(wire.GetCallerRate()),
		IdentityHeader: wire.GetIdentityHeader(),
	}
	if wire.GetAudit() {
		rule.Allow, rule.Audit = nil, rule.Allow
	}
	if wire != nil && wire.AccessPolicies == nil {
		rule.AccessPolicies = rule.Policy
	}
	return rule
}

func decodeRate(wire *discoveryv1.RateLimit) endpoints.RateLimit {
	return endpoints.RateLimit{Policy: wire.GetPolicy(), Requests: int(wire.GetRequests()), Burst: int(wire.GetBurst()), Per: time.Duration(wire.GetPerNanoseconds())}
}

func decodeAllowList(wire *discoveryv1.AllowList) *endpoints.AllowList {
	if wire == nil {
		return nil
	}
	list := decodeCallers(wire)
	for _, rule := range wire.GetRules() {
		list.Rules = append(list.Rules, endpoints.AllowRule{Callers: decodeCallers(rule.GetCallers()), Requests: decodeRequests(rule.GetRequests())})
	}
	return &list
}

// decodeCallers skips a network that it cannot read, which then admits nobody.
func decodeCallers(wire *discoveryv1.AllowList) endpoints.AllowList {
	list := endpoints.AllowList{Namespaces: wire.GetNamespaces()}
	for _, account := range wire.GetAccounts() {
		list.Accounts = append(list.Accounts, endpoints.Account{Namespace: account.GetNamespace(), Name: account.GetName()})
	}
	for _, text := range wire.GetNetworks() {
		if network, err := netip.ParsePrefix(text); err == nil {
			list.Networks = append(list.Networks, network)
		}
	}
	return list
}

// decodeRequests skips an entry with no target that it knows, which then allows nothing.
func decodeRequests(wire []*discoveryv1.AllowedRequests) (all []endpoints.RequestRule) {
	for _, entry := range wire {
		r := endpoints.RequestRule{Methods: entry.GetMethods(), GRPCMethod: entry.GetGrpcMethod()}
		switch {
		case entry.GetPath() != "":
			r.Path = endpoints.TextMatch{Type: endpoints.MatchExact, Value: entry.GetPath()}
		case entry.GetPathPrefix() != "":
			r.Path = endpoints.TextMatch{Type: endpoints.MatchPrefix, Value: entry.GetPathPrefix()}
		case entry.GetGrpcService() != "":
			r.GRPCService = entry.GetGrpcService()
		default:
			continue
		}
		all = append(all, r)
	}
	return all
}

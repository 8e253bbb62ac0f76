package inboundpolicy

import (
	"errors"
	"fmt"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/endpoints"
)

// AllowRule lets some callers make some requests. It has only the entries that a sidecar can enforce.
type AllowRule struct {
	Callers
	HTTP []v1alpha1.HTTPRequests `json:"http,omitempty"`
	GRPC []v1alpha1.GRPCCalls    `json:"grpc,omitempty"`
}

// Requests returns its entries as a sidecar takes them.
func (r *AllowRule) Requests() (all []endpoints.RequestRule) {
	for _, entry := range r.HTTP {
		all = append(all, httpRequests(entry)...)
	}
	for _, entry := range r.GRPC {
		all = append(all, grpcCalls(entry)...)
	}
	return all
}

func httpRequests(entry v1alpha1.HTTPRequests) []endpoints.RequestRule {
	path := endpoints.TextMatch{Type: endpoints.MatchExact, Value: string(entry.Path)}
	if entry.Path == "" {
		path = endpoints.TextMatch{Type: endpoints.MatchPrefix, Value: string(entry.PathPrefix)}
	}
	return []endpoints.RequestRule{{Methods: entry.Methods, Path: path}}
}

func grpcCalls(entry v1alpha1.GRPCCalls) (calls []endpoints.RequestRule) {
	if len(entry.Methods) == 0 {
		return []endpoints.RequestRule{{GRPCService: entry.Service}}
	}
	for _, method := range entry.Methods {
		calls = append(calls, endpoints.RequestRule{GRPCService: entry.Service, GRPCMethod: method})
	}
	return calls
}

// readRules leaves out what the schema lets by and a sidecar could not enforce, which so allows nothing.
func (p *Policy) readRules() {
	for i, from := range p.Spec.Allow.Rules {
		rule := AllowRule{
			HTTP: enforceable(p, fmt.Sprintf("allow.rules[%d].http", i), from.HTTP, httpRequests),
			GRPC: enforceable(p, fmt.Sprintf("allow.rules[%d].grpc", i), from.GRPC, grpcCalls),
		}
		rule.add(from.Callers, p.Namespace)
		p.rules = append(p.rules, rule)
	}
}

func enforceable[T any](p *Policy, field string, entries []T, requests func(T) []endpoints.RequestRule) (kept []T) {
	for i, entry := range entries {
		if err := check(requests(entry)); err != nil {
			p.Unenforceable = append(p.Unenforceable, fmt.Errorf("%s[%d] allows nothing: %w", field, i, err))
		} else {
			kept = append(kept, entry)
		}
	}
	return kept
}

var errEmptyEntry = errors.New("it names no path or service")

func check(requests []endpoints.RequestRule) error {
	for _, r := range requests {
		if r.Path.Value == "" && r.GRPCService == "" { // which a sidecar would take for every request
			return errEmptyEntry
		}
		if err := r.Check(); err != nil {
			return err
		}
	}
	return nil
}

package controller

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/weirmesh/weir/endpoints"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
)

// decodeRoutes returns routes that the proxy can carry out, whatever it is given. The
// error names the first rule that answers 500, or was left out, to make that so.
func decodeRoutes(wire *discoveryv1.Routes) (_ *endpoints.Routes, first error) {
	all := wire.GetRules()
	if len(all) > endpoints.MaxRules {
		all, first = all[:endpoints.MaxRules], fmt.Errorf("the rules past the first %d are left out", endpoints.MaxRules)
	}
	routes := &endpoints.Routes{OnlyGRPC: wire.GetOnlyGrpc()}
	for _, w := range all {
		rule, kept := decodeRouteRule(w), true
		if err := cmp.Or(checkKnown(w.ProtoReflect()), rule.Check()); err != nil {
			first = cmp.Or(first, fmt.Errorf("the rule %q of %q: %w", rule.Name, rule.Route, err))
			rule, kept = rule.Refusing()
		}
		if kept {
			routes.Rules = append(routes.Rules, rule)
		}
	}
	return routes, first
}

// checkKnown looks through a message for what decoding would lose.
func checkKnown(m protoreflect.Message) (err error) {
	if len(m.GetUnknown()) > 0 {
		return fmt.Errorf("a %s has a field that this release does not know", m.Descriptor().Name())
	}
	if withPort, ok := m.Interface().(interface{ GetPort() uint32 }); ok && withPort.GetPort() > math.MaxUint16 {
		return fmt.Errorf("%d is not a port", withPort.GetPort())
	}
	if mirror, ok := m.Interface().(*discoveryv1.Mirror); ok && mirror.GetService().GetName() == "" {
		return errors.New("a mirror names no service")
	}
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.Message() == nil:
		case field.IsList():
			for i := range value.List().Len() {
				err = cmp.Or(err, checkKnown(value.List().Get(i).Message()))
			}
		default:
			err = checkKnown(value.Message())
		}
		return err == nil
	})
	return err
}

func decodeEach[W, V any](wire []W, decode func(W) V) (values []V) {
	for _, w := range wire {
		values = append(values, decode(w))
	}
	return values
}

func decodeRouteRule(wire *discoveryv1.RouteRule) endpoints.Rule {
	rule := endpoints.Rule{
		Route: wire.GetRoute(), Name: wire.GetName(), GRPC: wire.GetGrpc(),
		Matches:  decodeEach(wire.GetMatches(), decodeRouteMatch),
		Filters:  decodeEach(wire.GetFilters(), decodeFilter),
		Backends: decodeEach(wire.GetBackends(), decodeBackend),
		Timeouts: endpoints.RuleTimeouts{
			Request:        (*time.Duration)(wire.RequestTimeoutNanos),
			BackendRequest: (*time.Duration)(wire.BackendRequestTimeoutNanos),
		},
	}
	if retry := wire.GetRetry(); retry != nil {
		rule.Retry = &endpoints.RuleRetry{
			Codes:   decodeEach(retry.GetCodes(), func(code int32) int { return int(code) }),
			Backoff: time.Duration(retry.GetBackoffNanos()),
		}
		if retry.Attempts != nil {
			rule.Retry.Attempts = new(int(retry.GetAttempts()))
		}
	}
	return rule
}

func decodeRouteMatch(wire *discoveryv1.RouteMatch) endpoints.Match {
	text := func(w *discoveryv1.TextMatch) endpoints.TextMatch {
		return endpoints.TextMatch{Type: endpoints.MatchType(w.GetType()), Value: w.GetValue()}
	}
	named := func(w *discoveryv1.NamedMatch) endpoints.NamedMatch {
		return endpoints.NamedMatch{Name: w.GetName(), TextMatch: text(w.GetText())}
	}
	return endpoints.Match{
		Path: text(wire.GetPath()), Method: wire.GetMethod(), Query: decodeEach(wire.GetQuery(), named),
		GRPCService: text(wire.GetGrpcService()), GRPCMethod: text(wire.GetGrpcMethod()),
		Headers: decodeEach(wire.GetHeaders(), named),
	}
}

func decodeBackend(wire *discoveryv1.RouteBackend) endpoints.RuleBackend {
	return endpoints.RuleBackend{
		Service: decodeServiceName(wire.GetService()), Weight: int(wire.GetWeight()), Filters: decodeEach(wire.GetFilters(), decodeFilter),
	}
}

func decodeServiceName(wire *discoveryv1.ServiceName) endpoints.ServiceID {
	return endpoints.ServiceID{Namespace: wire.GetNamespace(), Name: wire.GetName(), Port: uint16(wire.GetPort())}
}

func decodeFilter(wire *discoveryv1.RouteFilter) endpoints.Filter {
	filter := endpoints.Filter{RequestHeaders: decodeHeaderChanges(wire.GetRequestHeaders()), ReplyHeaders: decodeHeaderChanges(wire.GetReplyHeaders())}
	if w := wire.GetRedirect(); w != nil {
		filter.Redirect = &endpoints.Redirect{
			Status: int(w.GetStatus()), Scheme: w.GetScheme(), Hostname: w.GetHostname(), Port: uint16(w.GetPort()), Path: decodePathChange(w.GetPath()),
		}
	}
	if w := wire.GetRewrite(); w != nil {
		filter.Rewrite = &endpoints.Rewrite{Hostname: w.GetHostname(), Path: decodePathChange(w.GetPath())}
	}
	if w := wire.GetMirror(); w != nil {
		filter.Mirror = &endpoints.Mirror{Service: decodeServiceName(w.GetService()), Numerator: int(w.GetNumerator()), Denominator: int(w.GetDenominator())}
	}
	return filter
}

func decodeHeaderChanges(wire *discoveryv1.HeaderChanges) *endpoints.HeaderChanges {
	if wire == nil {
		return nil
	}
	header := func(w *discoveryv1.Header) endpoints.Header {
		return endpoints.Header{Name: w.GetName(), Value: w.GetValue()}
	}
	return &endpoints.HeaderChanges{Set: decodeEach(wire.GetSet(), header), Add: decodeEach(wire.GetAdd(), header), Remove: wire.GetRemove()}
}

func decodePathChange(wire *discoveryv1.PathChange) *endpoints.PathChange {
	if wire == nil {
		return nil
	}
	return &endpoints.PathChange{Prefix: wire.GetPrefix(), Value: wire.GetValue()}
}

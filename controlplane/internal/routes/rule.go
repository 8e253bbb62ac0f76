package routes

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/weirmesh/weir/endpoints"
)

// reference is a rule's mention of another object.
type reference struct {
	service     endpoints.ServiceID
	unsupported string // the object, if it is no Service
	mirror      bool
}

// addRule reads one of spec.rules. One that is not valid keeps its requests, and answers them with 500.
func (s *Spec) addRule(index int, object map[string]any) {
	reader := ruleReader{namespace: s.Name.Namespace}
	read := reader.httpRule
	if s.Kind == GRPC {
		read = reader.grpcRule
	}
	rule := read(object)
	rule.Route, rule.Name = s.String(), cmp.Or(rule.Name, strconv.Itoa(index))
	s.written++
	s.references = append(s.references, reader.references...)
	err := cmp.Or(reader.err, rule.Check())
	if err == nil {
		s.rules = append(s.rules, rule)
		return
	}
	p := problem{reason: gatewayv1.RouteReasonUnsupportedValue}
	if errors.Is(err, endpoints.ErrIncompatibleFilters) {
		p.reason = gatewayv1.RouteReasonIncompatibleFilters
	}
	if refusing, ok := rule.Refusing(); ok {
		s.rules = append(s.rules, refusing)
		p.sentence = fmt.Sprintf("rules[%d] answers %s: %v.", index, s.Kind.failure(), err)
	} else {
		p.sentence = fmt.Sprintf("rules[%d] matches no request: %v.", index, err)
	}
	s.invalid = append(s.invalid, p)
}

// ruleReader turns one rule into plain values. It reads on after an error, since the matches are needed even then.
type ruleReader struct {
	namespace  string
	references []reference
	err        error // the first
}

func (r *ruleReader) failf(format string, args ...any) {
	r.err = cmp.Or(r.err, fmt.Errorf(format, args...))
}

func decode[T any](r *ruleReader, object map[string]any) (rule T) {
	if err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(object, &rule, true); err != nil {
		r.failf("it is not of a form that this release of Weir knows: %w", err)
	}
	return rule
}

func each[From, To any](all []From, convert func(From) To) (converted []To) {
	for _, from := range all {
		converted = append(converted, convert(from))
	}
	return converted
}

func (r *ruleReader) httpRule(object map[string]any) endpoints.Rule {
	from := decode[gatewayv1.HTTPRouteRule](r, object)
	rule := r.actions(&from)
	rule.Matches = each(from.Matches, httpMatch)
	return rule
}

// grpcRule relies on a GRPCRoute's filters and backends being a subset of an HTTPRoute's.
func (r *ruleReader) grpcRule(object map[string]any) endpoints.Rule {
	from := decode[gatewayv1.GRPCRouteRule](r, object)
	filter := func(f gatewayv1.GRPCRouteFilter) gatewayv1.HTTPRouteFilter {
		return gatewayv1.HTTPRouteFilter{
			Type: gatewayv1.HTTPRouteFilterType(f.Type), RequestMirror: f.RequestMirror, ExtensionRef: f.ExtensionRef,
			RequestHeaderModifier: f.RequestHeaderModifier, ResponseHeaderModifier: f.ResponseHeaderModifier,
		}
	}
	rule := r.actions(&gatewayv1.HTTPRouteRule{
		Name: from.Name, Filters: each(from.Filters, filter), SessionPersistence: from.SessionPersistence,
		BackendRefs: each(from.BackendRefs, func(b gatewayv1.GRPCBackendRef) gatewayv1.HTTPBackendRef {
			return gatewayv1.HTTPBackendRef{BackendRef: b.BackendRef, Filters: each(b.Filters, filter)}
		}),
	})
	rule.GRPC, rule.Matches = true, each(from.Matches, grpcMatch)
	return rule
}

// text takes an absent type for Exact, which is the default of all but a path.
func text[T ~string](matchType *T, value string) endpoints.TextMatch {
	return endpoints.TextMatch{Type: endpoints.MatchType(ptr.Deref(matchType, T(endpoints.MatchExact))), Value: value}
}

func httpMatch(from gatewayv1.HTTPRouteMatch) endpoints.Match {
	path := ptr.Deref(from.Path, gatewayv1.HTTPPathMatch{})
	return endpoints.Match{
		Path:   text(cmp.Or(path.Type, new(gatewayv1.PathMatchPathPrefix)), ptr.Deref(path.Value, "/")),
		Method: string(ptr.Deref(from.Method, "")),
		Query: each(from.QueryParams, func(q gatewayv1.HTTPQueryParamMatch) endpoints.NamedMatch {
			return endpoints.NamedMatch{Name: string(q.Name), TextMatch: text(q.Type, q.Value)}
		}),
		Headers: each(from.Headers, func(h gatewayv1.HTTPHeaderMatch) endpoints.NamedMatch {
			return endpoints.NamedMatch{Name: string(h.Name), TextMatch: text(h.Type, h.Value)}
		}),
	}
}

func grpcMatch(from gatewayv1.GRPCRouteMatch) endpoints.Match {
	match := endpoints.Match{Headers: each(from.Headers, func(h gatewayv1.GRPCHeaderMatch) endpoints.NamedMatch {
		return endpoints.NamedMatch{Name: string(h.Name), TextMatch: text(h.Type, h.Value)}
	})}
	method := ptr.Deref(from.Method, gatewayv1.GRPCMethodMatch{})
	if name := ptr.Deref(method.Service, ""); name != "" {
		match.GRPCService = text(method.Type, name)
	}
	if name := ptr.Deref(method.Method, ""); name != "" {
		match.GRPCMethod = text(method.Type, name)
	}
	return match
}

// actions reads all of a rule but its matches.
func (r *ruleReader) actions(from *gatewayv1.HTTPRouteRule) endpoints.Rule {
	rule := endpoints.Rule{Name: string(ptr.Deref(from.Name, "")), Filters: each(from.Filters, r.filter), Backends: each(from.BackendRefs, r.backend)}
	if t := from.Timeouts; t != nil {
		rule.Timeouts = endpoints.RuleTimeouts{Request: r.duration(t.Request), BackendRequest: r.duration(t.BackendRequest)}
	}
	if retry := from.Retry; retry != nil {
		rule.Retry = &endpoints.RuleRetry{
			Codes:    each(retry.Codes, func(code gatewayv1.HTTPRouteRetryStatusCode) int { return int(code) }),
			Attempts: retry.Attempts, Backoff: ptr.Deref(r.duration(retry.Backoff), 0),
		}
	}
	if from.SessionPersistence != nil {
		r.failf("sessionPersistence is not supported: use a ServicePolicy's balancer to hash a header or a cookie")
	}
	return rule
}

// duration reads the form of GEP-2257, which is a subset of Go's.
func (r *ruleReader) duration(from *gatewayv1.Duration) *time.Duration {
	if from == nil {
		return nil
	}
	d, err := time.ParseDuration(string(*from))
	if err != nil {
		r.failf("%q is not a duration", *from)
	}
	return &d
}

func (r *ruleReader) backend(from gatewayv1.HTTPBackendRef) endpoints.RuleBackend {
	return endpoints.RuleBackend{Service: r.service(from.BackendObjectReference, false), Weight: int(ptr.Deref(from.Weight, 1)), Filters: each(from.Filters, r.filter)}
}

// service returns zero for an object of another kind. A mesh needs no ReferenceGrant for another namespace.
func (r *ruleReader) service(from gatewayv1.BackendObjectReference, mirror bool) endpoints.ServiceID {
	ref := reference{mirror: mirror}
	if group, kind := ptr.Deref(from.Group, ""), ptr.Deref(from.Kind, "Service"); isCore(group) && kind == "Service" {
		ref.service = endpoints.ServiceID{
			Namespace: cmp.Or(string(ptr.Deref(from.Namespace, "")), r.namespace), Name: string(from.Name), Port: uint16(ptr.Deref(from.Port, 0)),
		}
	} else {
		ref.unsupported = describeObject(group, kind, from.Name)
	}
	r.references = append(r.references, ref)
	return ref.service
}

func describeObject(group gatewayv1.Group, kind gatewayv1.Kind, name gatewayv1.ObjectName) string {
	return fmt.Sprintf("%s %q of the group %q", kind, name, group)
}

func (r *ruleReader) filter(from gatewayv1.HTTPRouteFilter) (filter endpoints.Filter) {
	switch {
	case from.Type == gatewayv1.HTTPRouteFilterRequestHeaderModifier && from.RequestHeaderModifier != nil:
		filter.RequestHeaders = headerChanges(from.RequestHeaderModifier)
	case from.Type == gatewayv1.HTTPRouteFilterResponseHeaderModifier && from.ResponseHeaderModifier != nil:
		filter.ReplyHeaders = headerChanges(from.ResponseHeaderModifier)
	case from.Type == gatewayv1.HTTPRouteFilterRequestRedirect && from.RequestRedirect != nil:
		to := from.RequestRedirect
		filter.Redirect = &endpoints.Redirect{
			Status: ptr.Deref(to.StatusCode, 302), Scheme: ptr.Deref(to.Scheme, ""), Hostname: string(ptr.Deref(to.Hostname, "")),
			Port: uint16(ptr.Deref(to.Port, 0)), Path: r.pathChange(to.Path),
		}
	case from.Type == gatewayv1.HTTPRouteFilterURLRewrite && from.URLRewrite != nil:
		filter.Rewrite = &endpoints.Rewrite{Hostname: string(ptr.Deref(from.URLRewrite.Hostname, "")), Path: r.pathChange(from.URLRewrite.Path)}
	case from.Type == gatewayv1.HTTPRouteFilterRequestMirror && from.RequestMirror != nil:
		filter.Mirror = r.mirror(from.RequestMirror)
	default:
		r.failf("a filter of the type %q is not supported", from.Type)
		if ref := from.ExtensionRef; ref != nil {
			r.references = append(r.references, reference{unsupported: describeObject(ref.Group, ref.Kind, ref.Name)})
		}
	}
	return filter
}

func headerChanges(from *gatewayv1.HTTPHeaderFilter) *endpoints.HeaderChanges {
	header := func(h gatewayv1.HTTPHeader) endpoints.Header {
		return endpoints.Header{Name: string(h.Name), Value: h.Value}
	}
	return &endpoints.HeaderChanges{Set: each(from.Set, header), Add: each(from.Add, header), Remove: from.Remove}
}

func (r *ruleReader) pathChange(from *gatewayv1.HTTPPathModifier) *endpoints.PathChange {
	switch {
	case from == nil:
	case from.Type == gatewayv1.FullPathHTTPPathModifier && from.ReplaceFullPath != nil:
		return &endpoints.PathChange{Value: *from.ReplaceFullPath}
	case from.Type == gatewayv1.PrefixMatchHTTPPathModifier && from.ReplacePrefixMatch != nil:
		return &endpoints.PathChange{Prefix: true, Value: *from.ReplacePrefixMatch}
	default:
		r.failf("a path of the type %q is not supported", from.Type)
	}
	return nil
}

func (r *ruleReader) mirror(from *gatewayv1.HTTPRequestMirrorFilter) *endpoints.Mirror {
	mirror := &endpoints.Mirror{Service: r.service(from.BackendRef, true), Numerator: int(ptr.Deref(from.Percent, 100)), Denominator: 100}
	if f := from.Fraction; f != nil {
		mirror.Numerator, mirror.Denominator = int(f.Numerator), int(ptr.Deref(f.Denominator, 100))
	}
	return mirror
}

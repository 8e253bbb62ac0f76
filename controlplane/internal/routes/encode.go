package routes

import (
	"github.com/weirmesh/weir/endpoints"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
)

// encoder puts valid rules in their wire form. A backend that is not usable
// keeps its share, which gets 500, and a mirror that is not is dropped.
type encoder struct {
	usable func(endpoints.ServiceID) bool
}

func (e encoder) rule(from endpoints.Rule) *discoveryv1.RouteRule {
	rule := &discoveryv1.RouteRule{
		Route: from.Route, Name: from.Name, Grpc: from.GRPC,
		Matches: each(from.Matches, encodeMatch), Filters: e.filters(from.Filters), Backends: each(from.Backends, e.backend),
		RequestTimeoutNanos: (*int64)(from.Timeouts.Request), BackendRequestTimeoutNanos: (*int64)(from.Timeouts.BackendRequest),
	}
	if retry := from.Retry; retry != nil {
		rule.Retry = &discoveryv1.RouteRetry{Codes: each(retry.Codes, func(code int) int32 { return int32(code) }), BackoffNanos: int64(retry.Backoff)}
		if retry.Attempts != nil {
			rule.Retry.Attempts = new(int32(*retry.Attempts))
		}
	}
	return rule
}

func encodeMatch(from endpoints.Match) *discoveryv1.RouteMatch {
	named := func(m endpoints.NamedMatch) *discoveryv1.NamedMatch {
		return &discoveryv1.NamedMatch{Name: m.Name, Text: encodeText(m.TextMatch)}
	}
	return &discoveryv1.RouteMatch{
		Path: encodeText(from.Path), Method: from.Method, Query: each(from.Query, named),
		GrpcService: encodeText(from.GRPCService), GrpcMethod: encodeText(from.GRPCMethod), Headers: each(from.Headers, named),
	}
}

func encodeText(from endpoints.TextMatch) *discoveryv1.TextMatch {
	if from == (endpoints.TextMatch{}) {
		return nil
	}
	return &discoveryv1.TextMatch{Type: string(from.Type), Value: from.Value}
}

func (e encoder) backend(from endpoints.RuleBackend) *discoveryv1.RouteBackend {
	backend := &discoveryv1.RouteBackend{Weight: int32(from.Weight)}
	if e.usable(from.Service) {
		backend.Service, backend.Filters = encodeService(from.Service), e.filters(from.Filters)
	}
	return backend
}

func encodeService(id endpoints.ServiceID) *discoveryv1.ServiceName {
	return &discoveryv1.ServiceName{Namespace: id.Namespace, Name: id.Name, Port: uint32(id.Port)}
}

func (e encoder) filters(all []endpoints.Filter) (wire []*discoveryv1.RouteFilter) {
	for _, from := range all {
		filter := &discoveryv1.RouteFilter{}
		switch {
		case from.RequestHeaders != nil:
			filter.Kind = &discoveryv1.RouteFilter_RequestHeaders{RequestHeaders: encodeHeaderChanges(from.RequestHeaders)}
		case from.ReplyHeaders != nil:
			filter.Kind = &discoveryv1.RouteFilter_ReplyHeaders{ReplyHeaders: encodeHeaderChanges(from.ReplyHeaders)}
		case from.Redirect != nil:
			to := from.Redirect
			filter.Kind = &discoveryv1.RouteFilter_Redirect{Redirect: &discoveryv1.Redirect{
				Status: int32(to.Status), Scheme: to.Scheme, Hostname: to.Hostname, Port: uint32(to.Port), Path: encodePathChange(to.Path),
			}}
		case from.Rewrite != nil:
			filter.Kind = &discoveryv1.RouteFilter_Rewrite{Rewrite: &discoveryv1.Rewrite{Hostname: from.Rewrite.Hostname, Path: encodePathChange(from.Rewrite.Path)}}
		case from.Mirror != nil && !e.usable(from.Mirror.Service):
			continue
		case from.Mirror != nil:
			filter.Kind = &discoveryv1.RouteFilter_Mirror{Mirror: &discoveryv1.Mirror{
				Service: encodeService(from.Mirror.Service), Numerator: int32(from.Mirror.Numerator), Denominator: int32(from.Mirror.Denominator),
			}}
		}
		wire = append(wire, filter)
	}
	return wire
}

func encodeHeaderChanges(from *endpoints.HeaderChanges) *discoveryv1.HeaderChanges {
	header := func(h endpoints.Header) *discoveryv1.Header { return &discoveryv1.Header{Name: h.Name, Value: h.Value} }
	return &discoveryv1.HeaderChanges{Set: each(from.Set, header), Add: each(from.Add, header), Remove: from.Remove}
}

func encodePathChange(from *endpoints.PathChange) *discoveryv1.PathChange {
	if from == nil {
		return nil
	}
	return &discoveryv1.PathChange{Prefix: from.Prefix, Value: from.Value}
}

package route

import (
	"cmp"
	"slices"
	"strings"

	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/debugapi"
)

// Rules is a service's [endpoints.Routes], indexed so that a request meets only the
// matches that its path or its gRPC service allows. It does not change.
type Rules struct {
	// Each list is in the order of precedence.
	byPath    map[string][]match
	byPattern []match
	byPrefix  map[string][]match // without a slash at the end
	// longestPrefix keeps the work for a path of many segments from growing with its length.
	longestPrefix int
	onlyGRPC      bool

	byService map[string][]match
	otherGRPC []match

	all []*rule
	// unmatched counts the requests that no rule takes, and passed those on which the rules have no say.
	unmatched, passed *Tally
}

// Resolver gives the destination that stands for a rule's backend, or nil.
type Resolver func(endpoints.ServiceID) *Destination

// compile makes the rules of a service. With none, no request matches.
func compile(service endpoints.ServiceID, routes *endpoints.Routes, resolve Resolver, ts *tallies) *Rules {
	rules := &Rules{
		byPath: make(map[string][]match), byPrefix: make(map[string][]match), byService: make(map[string][]match), onlyGRPC: routes.OnlyGRPC,
		unmatched: ts.get(debugapi.ShareID{Rule: debugapi.None, Backend: debugapi.None}),
		passed:    ts.get(debugapi.ShareID{Rule: debugapi.None, Backend: service.String()}),
	}
	var all []match
	fields := make(fieldIDs)
	for i := range routes.Rules {
		r := compileRule(&routes.Rules[i], resolve, ts)
		rules.all = append(rules.all, r)
		if len(r.Matches) == 0 {
			all = append(all, match{rule: r})
		}
		for j := range r.Matches {
			all = append(all, compileMatch(r, &r.Matches[j], fields))
		}
	}
	slices.SortStableFunc(all, byPrecedence)
	for i := range all {
		rules.index(&all[i])
	}
	return rules
}

func (r *Rules) addTallies(to map[*Tally]bool) {
	to[r.unmatched], to[r.passed] = true, true
	for _, rule := range r.all {
		for i := range rule.actions {
			to[rule.actions[i].tally] = true
		}
	}
}

// byPrecedence is Gateway API's order, after what the index has settled.
func byPrecedence(x, y match) int {
	return cmp.Or(
		cmp.Compare(y.subject.kind, x.subject.kind), cmp.Compare(y.method.kind, x.method.kind),
		cmp.Compare(len(y.headers), len(x.headers)), cmp.Compare(len(y.query), len(x.query)),
	)
}

func (r *Rules) index(m *match) {
	key := m.subject.literal
	switch kind := m.subject.kind; {
	case m.rule.GRPC && kind == exact:
		r.byService[key] = append(r.byService[key], *m)
	case m.rule.GRPC:
		r.otherGRPC = append(r.otherGRPC, *m)
	case kind == exact:
		r.byPath[key] = append(r.byPath[key], *m)
	case kind == pattern:
		r.byPattern = append(r.byPattern, *m)
	default:
		r.byPrefix[key] = append(r.byPrefix[key], *m)
		r.longestPrefix = max(r.longestPrefix, len(key))
	}
}

// apply reports whether the rules have a say on a request. Those for gRPC leave the port's other requests alone.
func (r *Rules) apply(head *message.Head) bool { return !r.onlyGRPC || head.Protocol == message.GRPC }

// find returns the match that takes a request, or nil.
func (r *Rules) find(head *message.Head) *match {
	method, target := head.MethodAndTarget()
	t := message.SplitTarget(target)
	req, path := request{head: head, query: t.Query}, t.Path
	if path == "" && strings.Contains(t.Origin, "://") { // RFC 9110 §4.2.3
		path = "/"
	}
	if head.Protocol == message.GRPC {
		service, name, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
		if m := req.first(r.byService[service], service, name); m != nil {
			return m
		} else if m := req.first(r.otherGRPC, service, name); m != nil {
			return m
		}
	}
	if m := req.first(r.byPath[path], path, method); m != nil {
		return m
	} else if m := req.first(r.byPattern, path, method); m != nil {
		return m
	}
	end := len(path)
	if end > r.longestPrefix {
		end = max(strings.LastIndexByte(path[:r.longestPrefix+1], '/'), 0)
	}
	for ; end >= 0; end = strings.LastIndexByte(path[:end], '/') {
		if m := req.first(r.byPrefix[path[:end]], path, method); m != nil {
			return m
		}
	}
	return nil
}

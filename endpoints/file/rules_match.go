package file

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/endpoints/internal/field"
)

const (
	wantMatches     = "a list of matches, such as [{path: {value: /api}}]"
	wantMethod      = "an HTTP method such as GET, or for gRPC a mapping with the keys type, service, method"
	wantMatchedPath = `a path with no "//", "." or ".." segment, or encoded slash`
	wantGRPCService = "a gRPC service with its package, such as shop.v1.Cart"
	wantGRPCMethod  = "a gRPC method without its service, such as AddItem"
)

var (
	grpcService = matcher(`^(?i)\.?[a-z_][a-z_0-9]*(\.[a-z_][a-z_0-9]*)*$`)
	grpcMethod  = matcher(`^[A-Za-z_][A-Za-z_0-9]*$`)
	unclearPath = matcher(`//|/\.\.?(/|$)|%2[fF]`)
)

var everyPath = endpoints.TextMatch{Type: endpoints.MatchPrefix, Value: "/"}

// matches also settles the kind of the rule. It is a GRPCRoute's if a match names a gRPC
// service or method. Any other rule of a GRPCRoute is a valid HTTP one, which takes the same calls.
func (p *ruleParser) matches(n node) {
	for _, item := range p.upTo(maxMatches, n, wantMatches) {
		p.rule.Matches = append(p.rule.Matches, p.match(item))
	}
	if p.rule.GRPC {
		return
	}
	if len(p.rule.Matches) == 0 {
		p.rule.Matches = make([]endpoints.Match, 1)
	}
	for i := range p.rule.Matches {
		if m := &p.rule.Matches[i]; m.Path == (endpoints.TextMatch{}) {
			m.Path = everyPath
		}
	}
}

func (p *ruleParser) match(item node) endpoints.Match {
	values := p.mapping(item, "path", "method", "headers", "queryParams")
	m := endpoints.Match{Headers: p.namedMatches(values["headers"]), Query: p.namedMatches(values["queryParams"])}
	if n, given := values["path"]; given {
		m.Path = p.pathMatch(n)
	}
	if n, given := values["method"]; given && n.Kind == yaml.MappingNode {
		p.rule.GRPC = true
		m.GRPCService, m.GRPCMethod = p.grpcMatch(n)
	} else {
		p.text(n, &m.Method, wantMethod, isHTTPMethod)
		m.Method = strings.ToUpper(m.Method)
	}
	return m
}

func isHTTPMethod(text string) bool {
	return slices.Contains([]string{"GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH"}, strings.ToUpper(text))
}

func (p *ruleParser) pathMatch(n node) endpoints.TextMatch {
	path, values := everyPath, p.mapping(n, "type", "value")
	p.set(values["type"], field.Choice("", &path.Type, endpoints.MatchPrefix, endpoints.MatchExact, endpoints.MatchRegexp))
	if path.Type == endpoints.MatchRegexp {
		p.text(values["value"], &path.Value, wantText, isNotEmpty)
	} else {
		p.text(values["value"], &path.Value, wantMatchedPath, func(text string) bool { return !unclearPath(text) })
	}
	return path
}

func (p *ruleParser) matchType(n node) endpoints.MatchType {
	how := endpoints.MatchExact
	p.set(n, field.Choice("", &how, endpoints.MatchExact, endpoints.MatchRegexp))
	return how
}

func (p *ruleParser) grpcMatch(n node) (service, method endpoints.TextMatch) {
	values := p.mapping(n, "type", "service", "method")
	if values["method"].isAbsent() {
		p.required(n, values, "service", "a service, a method or both")
	}
	how := p.matchType(values["type"])
	part := func(n node, want string, valid func(string) bool) (m endpoints.TextMatch) {
		if how == endpoints.MatchRegexp {
			want, valid = wantText, isNotEmpty
		}
		p.text(n, &m.Value, want, valid)
		if m.Value != "" {
			m.Type = how
		}
		return m
	}
	return part(values["service"], wantGRPCService, grpcService), part(values["method"], wantGRPCMethod, grpcMethod)
}

func (p *ruleParser) namedMatches(n node) (matches []endpoints.NamedMatch) {
	for _, item := range p.upTo(maxRuleItems, n, "a list of conditions, such as [{name: version, value: two}]") {
		values := p.mapping(item, "name", "value", "type")
		m := endpoints.NamedMatch{Name: p.requiredText(item, values, "name")}
		m.Type, m.Value = p.matchType(values["type"]), p.requiredText(item, values, "value")
		if m.Name != "" && slices.ContainsFunc(matches, func(other endpoints.NamedMatch) bool { return other.Name == m.Name }) {
			p.faultf(values["name"], "%s is already in this list: want each name once, and a match for each alternative", values["name"])
		}
		matches = append(matches, m)
	}
	return matches
}

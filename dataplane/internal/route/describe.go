package route

import (
	"cmp"
	"strings"

	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/debugapi"
)

// Describe lists the rules in the order of their routes. r may be nil.
func (r *Rules) Describe() (all []debugapi.Rule) {
	if r == nil {
		return nil
	}
	for _, compiled := range r.all {
		rule := debugapi.Rule{Route: compiled.Route, Name: compiled.Name}
		for i := range compiled.Matches {
			rule.Matches = append(rule.Matches, describeMatch(&compiled.Matches[i], compiled.GRPC))
		}
		if len(rule.Matches) == 0 {
			rule.Matches = []string{describeMatch(new(endpoints.Match), compiled.GRPC)}
		}
		below := 0
		for _, a := range compiled.actions {
			rule.Backends = append(rule.Backends, debugapi.RuleBackend{Name: a.tally.ID.Backend, Weight: max(a.below-below, 1)})
			below = a.below
		}
		all = append(all, rule)
	}
	return all
}

// describeMatch is in the form of [debugapi.Rule.Matches].
func describeMatch(m *endpoints.Match, grpc bool) string {
	words := []string{m.Method, describeText(m.Path, "/*")}
	if grpc {
		words = []string{"gRPC", describeText(m.GRPCService, "*") + "/" + describeText(m.GRPCMethod, "*")}
	}
	for _, h := range m.Headers {
		words = append(words, h.Name+":"+describeText(h.TextMatch, "*"))
	}
	for _, q := range m.Query {
		words = append(words, "?"+q.Name+"="+describeText(q.TextMatch, "*"))
	}
	return strings.TrimSpace(strings.Join(words, " "))
}

func describeText(m endpoints.TextMatch, unset string) string {
	switch m.Type {
	case endpoints.MatchPrefix:
		return strings.TrimSuffix(m.Value, "/") + "/*"
	case endpoints.MatchRegexp:
		return "~" + m.Value
	default:
		return cmp.Or(m.Value, unset)
	}
}

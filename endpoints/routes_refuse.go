package endpoints

import (
	"regexp"
	"slices"
)

// Refusing returns what stands in for a rule that cannot be carried out: one that passes
// [Rule.Check] and answers the same requests with 500, so that no broader rule gets them.
//
// A condition that is not valid is widened to what is still known of it, and keeps its rank.
// A match of which nothing is then known is left out, or one slip would fail every
// request to the service. ok is false if that leaves no match.
func (r *Rule) Refusing() (_ Rule, ok bool) {
	refusing := Rule{Route: r.Route, Name: r.Name, GRPC: r.GRPC}
	for _, m := range r.Matches {
		if m.Check(r.GRPC) == nil {
			refusing.Matches = append(refusing.Matches, m)
		} else if wide := m.widened(); wide.Check(r.GRPC) == nil && wide.narrows() {
			refusing.Matches = append(refusing.Matches, wide)
		}
	}
	return refusing, len(r.Matches) == 0 || len(refusing.Matches) > 0
}

const anyText = "(?s:.*)"

func (m Match) widened() Match {
	if m.checkPath() != nil {
		m.Path = m.Path.widened()
	}
	m.Headers, m.Query = slices.Clone(m.Headers), slices.Clone(m.Query)
	texts := []*TextMatch{&m.GRPCService, &m.GRPCMethod}
	for _, named := range [][]NamedMatch{m.Headers, m.Query} {
		for i := range named {
			texts = append(texts, &named[i].TextMatch)
		}
	}
	for _, text := range texts {
		if text.check() != nil {
			*text = text.widened()
		}
	}
	return m
}

// narrows reports whether a widened match leaves some requests to other rules.
func (m *Match) narrows() bool {
	open := []TextMatch{{}, {MatchPrefix, "/"}, {MatchRegexp, anyText}, {MatchRegexp, "/" + anyText}}
	return m.Method != "" || len(m.Headers)+len(m.Query) > 0 ||
		slices.ContainsFunc([]TextMatch{m.Path, m.GRPCService, m.GRPCMethod}, func(t TextMatch) bool { return !slices.Contains(open, t) })
}

func (m TextMatch) widened() TextMatch {
	if m.Type != MatchRegexp {
		return TextMatch{MatchRegexp, anyText}
	}
	return TextMatch{MatchRegexp, regexp.QuoteMeta(literalStart(m.Value)) + anyText}
}

package endpoints

import (
	"regexp"
	"slices"
	"strings"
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

// optional matches a repetition that may be empty. It reaches back over flags and empty quotes.
var optional = regexp.MustCompile(`^(\(\?[\w-]*\)|\\Q\\E|\+)*[*?{]`)

// literalStart returns the text that an expression begins with, even one that cannot be parsed.
func literalStart(expression string) string {
	const marks = `\.+*?()|[]{}^$`
	if hasAlternatives(expression) {
		return ""
	}
	var start []rune
	for rest := []rune(strings.TrimPrefix(expression, "^")); len(rest) > 0; rest = rest[1:] {
		switch c := rest[0]; {
		case c == '\\' && len(rest) > 1 && strings.ContainsRune(marks+"/-", rest[1]):
			rest = rest[1:]
		case strings.ContainsRune(marks, c) && optional.MatchString(string(rest)): // what came last may be absent
			return string(start[:max(len(start)-1, 0)])
		case strings.ContainsRune(marks, c):
			return string(start)
		}
		start = append(start, rest[0])
	}
	return string(start)
}

// hasAlternatives reports whether an expression has a | outside any group.
func hasAlternatives(expression string) bool {
	depth := 0
	for i := 0; i < len(expression); i++ {
		switch expression[i] {
		case '\\':
			i++
		case '[': // to the end of the class, whose first member may be a ]
			if end := strings.IndexByte(expression[min(i+2, len(expression)):], ']'); end >= 0 {
				i += end + 2
			}
		case '(':
			depth++
		case ')':
			depth--
		case '|':
			if depth <= 0 {
				return true
			}
		}
	}
	return false
}

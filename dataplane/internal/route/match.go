package route

import (
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/endpoints"
)

// match is one [endpoints.Match].
type match struct {
	// subject is for the path, or a gRPC call's service, and method for either kind of method.
	subject, method text
	headers, query  []fieldMatch
	rule            *rule
}

// textKind is in the order of precedence, from the lowest.
type textKind uint8

const (
	anyText textKind = iota // or a path's prefix, which the index tests
	pattern
	exact
)

// text is one [endpoints.TextMatch].
type text struct {
	kind textKind
	// literal is all of an exact text. Of any other it is the start, which spares most requests the expression.
	literal    string
	expression *regexp.Regexp
}

func (t *text) takes(value string) bool {
	switch t.kind {
	case exact:
		return value == t.literal
	case pattern:
		return strings.HasPrefix(value, t.literal) && t.expression.MatchString(value)
	default:
		return true
	}
}

func compileText(m endpoints.TextMatch) text {
	switch m.Type {
	case endpoints.MatchExact:
		return text{kind: exact, literal: m.Value}
	case endpoints.MatchRegexp:
		expression, err := endpoints.CompileRegexp(m.Value)
		if err != nil {
			panic("a rule was not checked: " + err.Error())
		}
		start, _ := regexp.MustCompile(m.Value).LiteralPrefix() // which an anchored one seldom tells
		return text{kind: pattern, literal: start, expression: expression}
	default:
		return text{literal: strings.TrimSuffix(m.Value, "/")}
	}
}

// field is a header, by its name in lower case, or a query parameter.
type field struct {
	name    string
	inQuery bool
}

// fieldIDs numbers the fields that some rules ask about, from 1.
type fieldIDs map[field]int

type fieldMatch struct {
	field
	id    int
	value text
}

func compileMatch(r *rule, m *endpoints.Match, ids fieldIDs) match {
	compiled := match{rule: r, headers: compileFields(m.Headers, false, ids), query: compileFields(m.Query, true, ids)}
	if r.GRPC {
		compiled.subject, compiled.method = compileText(m.GRPCService), compileText(m.GRPCMethod)
		return compiled
	}
	compiled.subject = compileText(m.Path)
	if m.Method != "" {
		compiled.method = text{kind: exact, literal: m.Method}
	}
	return compiled
}

func compileFields(matches []endpoints.NamedMatch, inQuery bool, ids fieldIDs) (compiled []fieldMatch) {
	for _, m := range matches {
		f := field{name: m.Name, inQuery: inQuery}
		if !inQuery {
			f.name = strings.ToLower(f.name)
		}
		if ids[f] == 0 {
			ids[f] = len(ids) + 1
		}
		if !slices.ContainsFunc(compiled, func(earlier fieldMatch) bool { return earlier.field == f }) {
			compiled = append(compiled, fieldMatch{field: f, id: ids[f], value: compileText(m.TextMatch)})
		}
	}
	return compiled
}

// request is a head while it is being matched.
type request struct {
	head  *message.Head
	query string
	// seen has the fields that were last looked up, since many rules tend to ask about the same few.
	seen [8]lookup
}

type lookup struct {
	id    int
	value string
	found bool
}

// first returns the first match that takes the request, or nil.
func (r *request) first(matches []match, subject, method string) *match {
	for i := range matches {
		if m := &matches[i]; m.method.takes(method) && m.subject.takes(subject) && r.has(m.headers) && r.has(m.query) {
			return m
		}
	}
	return nil
}

func (r *request) has(fields []fieldMatch) bool {
	for i := range fields {
		f := &fields[i]
		l := &r.seen[uint(f.id)%uint(len(r.seen))]
		if l.id != f.id {
			l.id = f.id
			l.value, l.found = r.value(f.field)
		}
		if !l.found || !f.value.takes(l.value) {
			return false
		}
	}
	return true
}

// value is a header's values together, or a parameter's first.
func (r *request) value(f field) (value string, found bool) {
	if !f.inQuery {
		return r.head.Header(f.name)
	}
	for pair := range strings.SplitSeq(strings.TrimPrefix(r.query, "?"), "&") {
		if name, value, _ := strings.Cut(pair, "="); unescape(name) == f.name {
			return unescape(value), true
		}
	}
	return "", false
}

// unescape leaves a text with a faulty escape as it is.
func unescape(text string) string {
	if plain, err := url.QueryUnescape(text); err == nil {
		return plain
	}
	return text
}

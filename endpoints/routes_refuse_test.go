package endpoints

import (
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
)

func TestRefusingRuleKeepsWhatIsKnownOfItsMatches(t *testing.T) {
	path := func(expression string) Match { return Match{Path: TextMatch{MatchRegexp, expression}} }
	header := func(kind MatchType, value string) Match {
		return Match{Path: TextMatch{MatchPrefix, "/"}, Headers: []NamedMatch{{"x-user", TextMatch{kind, value}}}}
	}
	for name, c := range map[string]struct{ matches, want []Match }{
		"no matches":               {nil, nil},
		"valid ones":               {[]Match{path("/a+"), {}}, []Match{path("/a+"), {}}},
		"a path's start":           {[]Match{path(`^/v1\.0/admin/(a|b`)}, []Match{path(`/v1\.0/admin/(?s:.*)`)}},
		"an optional last letter":  {[]Match{path("/users?[")}, []Match{path("/user(?s:.*)")}},
		"a header stays required":  {[]Match{header(MatchRegexp, "(")}, []Match{header(MatchRegexp, "(?s:.*)")}},
		"a type of a later API":    {[]Match{header("Glob", "a*")}, []Match{header(MatchRegexp, "(?s:.*)")}},
		"one of which none stays":  {[]Match{path("/("), path("/a|/b["), path("/ok")}, []Match{path("/ok")}},
		"a method that is invalid": {[]Match{{Method: "get"}, path("/ok")}, []Match{path("/ok")}},
	} {
		rule := Rule{Route: "r", Name: "n", Matches: c.matches, Filters: []Filter{{}}, Backends: []RuleBackend{{Weight: 1}}, Retry: &RuleRetry{}}
		got, ok := rule.Refusing()
		if want := (Rule{Route: "r", Name: "n", Matches: c.want}); !ok || !reflect.DeepEqual(got, want) || got.Check() != nil {
			t.Errorf("%s: got %+v and %t, want %+v", name, got, ok, want)
		}
	}
	// With no match left, it would take every request.
	rule := Rule{Matches: []Match{path("(")}}
	if got, ok := rule.Refusing(); ok {
		t.Errorf("a rule of which nothing is known became %+v", got)
	}
}

func TestEveryTextOfAnExpressionHasItsLiteralStart(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	build := func(most int, parts ...string) (text string) {
		for range random.IntN(most + 1) {
			text += parts[random.IntN(len(parts))]
		}
		return text
	}
	matched := 0
	for range 5000 {
		expression := build(6, "a", "a", "b", "(", ")", "|", "?", "*", "+", "{0,1}", "[(]", "[]b]", `\(`, `\.`, "^", ".")
		compiled, err := CompileRegexp(expression)
		if err != nil {
			continue
		}
		start := literalStart(expression)
		for range 20 {
			if text := build(3, "a", "b", "(", "."); compiled.MatchString(text) {
				matched += min(len(start), 1)
				if !strings.HasPrefix(text, start) {
					t.Fatalf("%q matches %q, which does not begin with %q", expression, text, start)
				}
			}
		}
	}
	if matched < 100 {
		t.Errorf("only %d texts put a start to the test", matched)
	}
}

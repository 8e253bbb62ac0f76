package endpoints

import (
	"strings"
	"testing"
	"time"
)

func TestRuleThatCannotBeCarriedOutSaysWhereAndWhy(t *testing.T) {
	matching := func(how MatchType, value string) []Match { return []Match{{Path: TextMatch{Type: how, Value: value}}} }
	setting := func(name, value string) []Filter {
		return []Filter{{RequestHeaders: &HeaderChanges{Set: []Header{{name, value}}}}}
	}
	rewrite := []Filter{{Rewrite: &Rewrite{Path: &PathChange{Prefix: true, Value: "/a"}}}}
	for want, rule := range map[string]Rule{
		`matches[0].path: "a" is not valid`:          {Matches: matching(MatchExact, "a")},
		`matches[0].path: "(" is not an RE2`:         {Matches: matching(MatchRegexp, "(")},
		"is too complex":                             {Matches: matching(MatchRegexp, "[a-z]{1000}[0-9]{1000}x")},
		`method: "get" is not valid`:                 {Matches: []Match{{Method: "get"}}},
		`filters[0]: the value "a\r\nb: c"`:          {Filters: setting("A", "a\r\nb: c")},
		`"a b" is not a header's name`:               {Filters: setting("a b", "c")},
		`"Content-Length" cannot be changed`:         {Filters: setting("Content-Length", "0")},
		`"Host" can only be set, to a host`:          {Filters: setting("Host", "a/b")},
		"needs a rule with one match":                {Matches: matching(MatchExact, "/a"), Filters: rewrite},
		"backendRefs[0].filters[0]: a request can":   {Filters: rewrite, Backends: []RuleBackend{{Filters: rewrite}}},
		"backendRefs[0].weight: -1":                  {Backends: []RuleBackend{{Weight: -1}}},
		"a gRPC rule can have no redirect":           {GRPC: true, Filters: rewrite},
		`"/a b" is not valid`:                        {Filters: []Filter{{Rewrite: &Rewrite{Path: &PathChange{Value: "/a b"}}}}},
		"the status 200 is not valid":                {Filters: []Filter{{Redirect: &Redirect{Status: 200}}}},
		"1 in 0 is no share":                         {Filters: []Filter{{Mirror: &Mirror{Numerator: 1}}}},
		"it is longer than timeouts.request":         {Timeouts: RuleTimeouts{Request: new(time.Second), BackendRequest: new(time.Minute)}},
		"retry.codes: [200] is not valid":            {Retry: &RuleRetry{Codes: []int{200}}},
		"retry.attempts: 11 is not valid: want 0 to": {Retry: &RuleRetry{Attempts: new(MaxRuleAttempts + 1)}},
	} {
		if err := rule.Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

package endpoints_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/weirmesh/weir/endpoints"
)

func TestRequestRuleIsValidOrNamesItsFault(t *testing.T) {
	type rule = endpoints.RequestRule
	prefix := func(path string) rule {
		return rule{Path: endpoints.TextMatch{Type: endpoints.MatchPrefix, Value: path}}
	}
	longest := "/" + strings.Repeat("a", endpoints.MaxRulePath-1)
	for want, rules := range map[string][]rule{
		"": {
			{}, prefix("/"), prefix("/a/"), prefix("/.well-known/a..b"), prefix("/v1/items:search"), prefix("/caf%C3%A9/a%20b"), prefix(longest),
			{Methods: []string{"GET", "M-SEARCH"}}, {Methods: slices.Repeat([]string{"GET"}, endpoints.MaxRuleMethods)},
			{GRPCService: "Orders"}, {GRPCService: "shop.v1.Orders", GRPCMethod: "Get_2"},
		},
		"methods: 17 are too many":       {{Methods: slices.Repeat([]string{"GET"}, endpoints.MaxRuleMethods+1)}},
		"methods[1]: CONNECT cannot":     {{Methods: []string{"GET", "CONNECT"}}},
		"leave the list out":             {{Methods: []string{"*"}}},
		"want a method in capitals":      {{Methods: []string{"get"}}, {Methods: []string{""}}, {Methods: []string{"GET,PUT"}}},
		"is not supported":               {{Path: endpoints.TextMatch{Type: endpoints.MatchRegexp, Value: "/a"}}, {Path: endpoints.TextMatch{Value: "/a"}}},
		"1025 bytes are too many":        {prefix(longest + "a")},
		"want a path that begins with /": {prefix(""), prefix("a"), prefix("/a?b"), prefix("/café"), prefix("/a/{id}")},
		"* is no wildcard":               {prefix("/a/*")},
		"two hexadecimal digits":         {prefix("/100%")},
		"a control character":            {prefix("/a%00"), prefix("/caf%E9")},
		"a doubled or encoded slash":     {prefix("/a//b"), prefix("/a%2Fb")},
		"a semicolon":                    {prefix("/a;b"), prefix("/a%5Cb"), prefix("/a%2541")},
		"a dot segment":                  {prefix("/a/../b"), prefix("/a/%2e"), prefix("/a%20/b")},
		"grpc: a rule for gRPC":          {{GRPCService: "a", Methods: []string{"POST"}}, {GRPCService: "a", Path: prefix("/a").Path}},
		"grpc.service:":                  {{GRPCMethod: "Get"}, {GRPCService: "a/Get"}, {GRPCService: ".."}, {GRPCService: "shop.*"}},
		"grpc.method:":                   {{GRPCService: "a", GRPCMethod: "*"}, {GRPCService: "a", GRPCMethod: "a.b"}},
	} {
		for _, r := range rules {
			if err := r.Check(); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
				t.Errorf("%.100v: got %v, want %q", r, err, want)
			}
		}
	}
}

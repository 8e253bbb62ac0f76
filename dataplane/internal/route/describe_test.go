package route

import (
	"fmt"
	"testing"

	"github.com/weirmesh/weir/endpoints"
)

func TestRulesAreDescribedInTheirOwnOrder(t *testing.T) {
	is := func(value string) endpoints.TextMatch {
		return endpoints.TextMatch{Type: endpoints.MatchExact, Value: value}
	}
	v1, v2 := endpoints.ServiceID{Namespace: "shop", Name: "v1", Port: 80}, endpoints.ServiceID{Name: "v2"}
	r := newRouter(t,
		endpoints.Rule{Name: "rest", Backends: []endpoints.RuleBackend{{Service: v1, Weight: 9}, {Service: v2}, {Weight: 2}}},
		endpoints.Rule{Name: "items", Matches: []endpoints.Match{{Path: is("/a")}, {
			Method: "GET", Path: endpoints.TextMatch{Type: endpoints.MatchPrefix, Value: "/items/"},
			Headers: []endpoints.NamedMatch{{Name: "version", TextMatch: is("2")}},
			Query:   []endpoints.NamedMatch{{Name: "page", TextMatch: endpoints.TextMatch{Type: endpoints.MatchRegexp, Value: "[0-9]+"}}},
		}}},
		endpoints.Rule{Name: "rpc", GRPC: true, Matches: []endpoints.Match{{GRPCService: is("shop.Cart")}}, Backends: []endpoints.RuleBackend{{Service: v2, Weight: 5}}},
	)
	const want = "[{ rest [/*] [{shop/v1:80 9} {(none) 2}]} { items [/a GET /items/* version:2 ?page=~[0-9]+] [{(none) 1}]} { rpc [gRPC shop.Cart/*] [{v2 5}]}]"
	if got := fmt.Sprint(r.peer.Destination.Route().Rules.Describe()); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

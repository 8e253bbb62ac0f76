package debugapi

import (
	"net/netip"
	"net/url"
	"testing"
	"time"
)

func TestEachFilterSurvivesTheQueryAndChooses(t *testing.T) {
	event := &Event{
		ServiceID: ServiceID{Outbound, "shop", "web", 80}, Protocol: "http1", Method: "GET", Path: "/a b/c",
		Endpoint: netip.MustParseAddrPort("10.0.0.7:8080"), Duration: 0.01, Total: 0.2, Status: 404,
		Route:  Route{"shop", "front", 80, "HTTPRoute shop/split", "items"},
		Caller: Caller{Address: netip.MustParseAddr("10.0.0.9"), Namespace: "ops", Account: "robot", Workload: "report"},
	}
	for f, want := range map[Filter]bool{
		{}: true, {Failed: true}: false,
		{Direction: Outbound}: true, {Direction: Inbound}: false,
		{Service: "web"}: true, {Service: "shop/web"}: true, {Service: "other/web"}: false, {Service: "web:80"}: true, {Service: "web:81"}: false,
		{Endpoint: "10.0.0.7"}: true, {Endpoint: "10.0.0.7:8080"}: true, {Endpoint: "10.0.0.70"}: false,
		{Service: "front"}: true, {Route: "split"}: true, {Route: "items"}: true, {Route: "split/items"}: true, {Route: "shop"}: false,
		{Caller: "10.0.0.9"}: true, {Caller: "10.0.0.7"}: false, {Caller: "robot"}: true, {Caller: "ops/report"}: true, {Caller: "shop/report"}: false,
		{Method: "get"}: true, {Method: "POST"}: false,
		{Path: "/a b"}: true, {Path: "/c"}: false,
		{Status: "404"}: true, {Status: "4xx"}: true, {Status: "400"}: false, {Status: "5xx"}: false,
		{Slower: 100 * time.Millisecond}: true, {Slower: time.Second}: false,
	} {
		query, _ := url.ParseQuery(f.Query().Encode())
		if got, err := ParseFilter(query); got != f || err != nil || got.Matches(event) != want {
			t.Errorf("%+v came back as %+v, %v; want a match: %v", f, got, err, want)
		}
	}
}

func TestFilterThatIsNotSetIsNotSent(t *testing.T) {
	if query := new(Filter).Query(); query.Has("route") || query.Has("caller") {
		t.Errorf("a sidecar of the release before would refuse %v", query)
	}
}

func TestBadFilterIsRefused(t *testing.T) {
	for _, text := range []string{"direction=up", "status=5", "status=50x", "slower=5", "failed=maybe", "endpoint=web-1", "colour=red"} {
		query, _ := url.ParseQuery(text)
		if _, err := ParseFilter(query); err == nil {
			t.Errorf("%s was taken", text)
		}
	}
}

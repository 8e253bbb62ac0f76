package controller

import (
	"errors"
	"net/netip"
	"reflect"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/weirmesh/weir/endpoints"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
)

// fullRoutes has a message of every type that a rule can hold.
func fullRoutes() *discoveryv1.Routes {
	web := func() *discoveryv1.ServiceName {
		return &discoveryv1.ServiceName{Namespace: "shop", Name: "web", Port: 80}
	}
	return &discoveryv1.Routes{Rules: []*discoveryv1.RouteRule{{
		Route: "HTTPRoute shop/web", Name: "0",
		Matches: []*discoveryv1.RouteMatch{{
			Path:    &discoveryv1.TextMatch{Type: "PathPrefix", Value: "/a"},
			Headers: []*discoveryv1.NamedMatch{{Name: "x", Text: &discoveryv1.TextMatch{Type: "RegularExpression", Value: "a+"}}},
		}},
		Filters: []*discoveryv1.RouteFilter{
			{Kind: &discoveryv1.RouteFilter_RequestHeaders{RequestHeaders: &discoveryv1.HeaderChanges{Set: []*discoveryv1.Header{{Name: "a", Value: "b"}}}}},
			{Kind: &discoveryv1.RouteFilter_Mirror{Mirror: &discoveryv1.Mirror{Service: web(), Numerator: 1, Denominator: 2}}},
		},
		Backends: []*discoveryv1.RouteBackend{
			{Service: web(), Weight: 1, Filters: []*discoveryv1.RouteFilter{
				{Kind: &discoveryv1.RouteFilter_Rewrite{Rewrite: &discoveryv1.Rewrite{Path: &discoveryv1.PathChange{Prefix: true, Value: "/b"}}}},
			}},
			{Service: web(), Weight: 1, Filters: []*discoveryv1.RouteFilter{
				{Kind: &discoveryv1.RouteFilter_Redirect{Redirect: &discoveryv1.Redirect{Status: 301, Port: 443}}},
			}},
		},
		RequestTimeoutNanos: new(int64(1e9)), Retry: &discoveryv1.RouteRetry{Codes: []int32{503}, Attempts: new(int32(2))},
	}}}
}

func TestRuleWithAnUnknownFieldAnywhereAnswers500(t *testing.T) {
	whole, err := decodeRoutes(fullRoutes())
	must(t, err)
	want := []endpoints.Rule{{Route: "HTTPRoute shop/web", Name: "0", Matches: whole.Rules[0].Matches}}
	wire := fullRoutes()
	var messages []protoreflect.Message
	must(t, protorange.Range(wire.GetRules()[0].ProtoReflect(), func(at protopath.Values) error {
		if m, ok := at.Index(-1).Value.Interface().(protoreflect.Message); ok {
			messages = append(messages, m)
		}
		return nil
	}))
	if len(messages) < 20 {
		t.Fatalf("the rule has only %d messages", len(messages))
	}
	for _, m := range messages {
		m.SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 1))
		if got, err := decodeRoutes(wire); err == nil || !reflect.DeepEqual(got.Rules, want) {
			t.Errorf("a new field of %s gives %+v and the error %v", m.Descriptor().Name(), got.Rules, err)
		}
		m.SetUnknown(nil)
	}
}

func TestRuleWithAnUnknownValueAnswers500AndSparesTheRest(t *testing.T) {
	for name, spoil := range map[string]func(*discoveryv1.RouteRule){
		"a type of match":     func(r *discoveryv1.RouteRule) { r.Matches[0].Headers[0].Text.Type = "Glob" },
		"a status":            func(r *discoveryv1.RouteRule) { r.GetBackends()[1].GetFilters()[0].GetRedirect().Status = 399 },
		"a port":              func(r *discoveryv1.RouteRule) { r.Backends[0].Service.Port = 1<<16 + 80 },
		"a mirror to nowhere": func(r *discoveryv1.RouteRule) { r.GetFilters()[1].GetMirror().Service = nil },
	} {
		wire := &discoveryv1.Routes{Rules: slices.Concat(fullRoutes().GetRules(), fullRoutes().GetRules())}
		spoil(wire.GetRules()[0])
		got, err := decodeRoutes(wire)
		if err == nil || len(got.Rules) != 2 || len(got.Rules[0].Matches) != 1 || got.Rules[0].Backends != nil || got.Rules[0].Filters != nil || len(got.Rules[1].Backends) != 2 {
			t.Errorf("%s gives %+v and the error %v", name, got.Rules, err)
		}
	}
}

func TestRulesPastTheLimitAreLeftOut(t *testing.T) {
	for _, count := range []int{endpoints.MaxRules, endpoints.MaxRules + 1} {
		got, err := decodeRoutes(&discoveryv1.Routes{Rules: slices.Repeat([]*discoveryv1.RouteRule{{}}, count)})
		if len(got.Rules) != endpoints.MaxRules || (err != nil) != (count > endpoints.MaxRules) {
			t.Errorf("%d rules give %d and the error %v", count, len(got.Rules), err)
		}
	}
}

func FuzzDecodeRoutes(f *testing.F) {
	grpc := &discoveryv1.Routes{Rules: []*discoveryv1.RouteRule{{Grpc: true, Matches: []*discoveryv1.RouteMatch{{
		GrpcService: &discoveryv1.TextMatch{Type: "RegularExpression", Value: `a\.b[c|(`},
	}}}}}
	for _, seed := range []*discoveryv1.Routes{fullRoutes(), grpc} {
		encoded, err := proto.Marshal(seed)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(encoded)
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		var wire discoveryv1.Routes
		if proto.Unmarshal(encoded, &wire) != nil {
			return
		}
		routes, err := decodeRoutes(&wire)
		if err == nil && len(routes.Rules) != len(wire.GetRules()) {
			t.Fatalf("%d of %d rules are left, with no error", len(routes.Rules), len(wire.GetRules()))
		}
		matchAll := 0
		for _, rule := range wire.GetRules() {
			if len(rule.GetMatches()) == 0 {
				matchAll++
			}
		}
		for _, rule := range routes.Rules {
			must(t, rule.Check())
			if len(rule.Matches) == 0 {
				matchAll--
			}
		}
		if matchAll < 0 {
			t.Fatal("a rule has lost its matches, and so takes every request")
		}
	})
}

func TestRoutesKeepTheirPointerUntilTheyChange(t *testing.T) {
	c := newScriptedController(t)
	c.runClient()
	stream := c.accept()
	clusterIP, nodePort := netip.MustParseAddrPort("10.96.0.1:80"), netip.MustParseAddrPort("10.1.0.1:30080")
	c.client.Subscribe(clusterIP)
	id := stream.subscription(clusterIP)
	tell := func(id uint64, digest string, routes *discoveryv1.Routes) {
		stream.update(&discoveryv1.Update{SubscriptionId: id, Service: &discoveryv1.Service{Name: "web"}, RoutesDigest: []byte(digest), Routes: routes})
	}
	got := func() *endpoints.Routes { return next(t, c.updates).Service.Routes }

	tell(id, "a", fullRoutes())
	first := got()
	if first == nil || len(first.Rules) != 1 {
		t.Fatalf("the routes are %+v", first)
	}
	wantFirst := func(when string) {
		t.Helper()
		if got() != first {
			t.Errorf("the pointer changed %s", when)
		}
	}
	tell(id, "a", nil)
	wantFirst("with the endpoints")
	stream.end <- errors.New("a replica stops")
	next(t, c.connections)
	stream = c.accept()
	tell(stream.subscription(clusterIP), "a", fullRoutes())
	wantFirst("with the stream")
	c.client.Subscribe(nodePort)
	other := stream.subscription(nodePort)
	tell(other, "a", fullRoutes())
	wantFirst("for another address")

	tell(id, "b", &discoveryv1.Routes{})
	if empty := got(); empty == nil || len(empty.Rules) > 0 {
		t.Errorf("routes with no rule are %+v", empty)
	}
	tell(id, "", nil)
	if none := got(); none != nil {
		t.Errorf("the routes outlive their removal: %+v", none)
	}
	c.client.Unsubscribe(nodePort)
	if held := c.client.subscriptions.routesWith("a", target{}); held != nil {
		t.Error("the routes outlive their subscriptions")
	}

	// To deliver this would send requests past their routes.
	tell(id, "never sent", nil)
	c.wantLog("routes that the controller has not sent")
	if len(c.updates) > 0 {
		t.Errorf("it delivered %+v", <-c.updates)
	}
}

package routing

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

func (s *scene) splitByPath() {
	s.web.SetRules(endpoints.Rule{Matches: under("/a"), Backends: s.v1.Only()}, endpoints.Rule{Matches: under("/b"), Backends: s.v2.Only()})
}

func TestEachRequestOfAConnectionGoesByItsRuleAndKeepsItsLink(t *testing.T) {
	s := newScene(t, "")
	s.splitByPath()
	caller := s.web.Call(rig.Post("a"))
	first := s.v1.pod.Receive(rig.Post("a"))
	first.Relay(rig.OK("1"), caller)
	caller.Send(rig.Post("b"))
	second := s.v2.pod.Receive(rig.Post("b"))
	second.Relay(rig.OK("2"), caller)
	caller.Send(rig.Get("c"))
	caller.ExpectRefusal(fault.NoRule)
	caller.Relay(rig.Post("a"), first)
	first.Relay(rig.OK("1"), caller)
	caller.Relay(rig.Post("b"), second)
}

func TestEachStreamGoesByItsRuleAndKeepsItsSession(t *testing.T) {
	s := newScene(t, "")
	s.splitByPath()
	caller := s.web.Dial().Client()
	caller.Say(get(1, "/a"), get(3, "/b"))
	first, second := s.v1.hear(get(1, "/a")), s.v2.hear(get(1, "/b"))
	first.Pass(caller, ok(1))
	second.Say(ok(1))
	caller.Hear(ok(3))
	caller.Say(get(5, "/a"), get(7, "/b"))
	first.Hear(get(3, "/a"))
	second.Hear(get(3, "/b"))
}

func TestChangeAppliesToTheNextRequestAndFailsNone(t *testing.T) {
	s := newScene(t, "pool.maxConnections=1")
	s.web.SetRules(endpoints.Rule{Backends: s.v1.Only()})
	caller := s.web.Call(rig.Get("a"))
	old := s.v1.pod.Receive(rig.Get("a"))
	waiting := s.web.Call(rig.Get("b"))
	s.Settle()

	s.web.SetRules(endpoints.Rule{Backends: s.v2.Only()})
	old.Relay(rig.OK("a"), caller)
	old.Expect(rig.Get("b"))
	old.Relay(rig.OK("b"), waiting)
	caller.Send(rig.Get("c"))
	s.v2.pod.Receive(rig.Get("c")).Relay(rig.OK("c"), caller)
}

func TestBackendThatIsRemovedServesTheRequestsThatWaitForIt(t *testing.T) {
	s := newScene(t, "pool.maxConnections=1")
	s.web.SetRules(endpoints.Rule{Backends: s.v1.Only()})
	caller := s.web.Call(rig.Get("a"))
	old := s.v1.pod.Receive(rig.Get("a"))
	s.web.Call(rig.Get("b"))
	s.Settle()
	s.v1.Remove()
	old.Relay(rig.OK("a"), caller)
	old.Expect(rig.Get("b"))
	caller.Send(rig.Get("c"))
	caller.ExpectRefusal(fault.NoBackend)
	s.Advance(route.BackendLinger)
	if s.v1.Figures() != nil {
		t.Error("the backend is still there")
	}
}

func TestEditThatPutsARouterInFrontFailsNoWaiterAndKeepsTheBound(t *testing.T) {
	for name, ids := range map[string]struct{ router, backend string }{"a new router": {router: "router"}, "a new backend": {backend: "backend"}} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, "pool.maxConnections=1")
			caller := s.v1.Call(rig.Get("a"))
			server := s.v1.pod.Receive(rig.Get("a"))
			s.v1.Call(rig.Get("b"))
			s.Settle()

			router, backend := s.v1.Update(), s.v1.Update(s.v1.pod)
			router.Service.ID.Name, backend.Service.ID.Name = cmp.Or(ids.router, s.v1.ID.Name), cmp.Or(ids.backend, s.v1.ID.Name)
			backend.Address, backend.Name = netip.AddrPort{}, backend.Service.ID
			router.Service.Policy = s.Policy("")
			router.Service.Routes = &endpoints.Routes{Rules: []endpoints.Rule{{Backends: []endpoints.RuleBackend{{Service: backend.Name, Weight: 1}}}}}
			s.Apply(router, backend)
			s.v1.pod.ExpectNoDial()
			server.Relay(rig.OK("a"), caller)
			server.Expect(rig.Get("b"))
			server.Send("HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
			s.Advance(route.BackendLinger)
			caller.Send(rig.Get("c"))
			s.v1.pod.Receive(rig.Get("c"))
		})
	}
}

func TestCheckOfThePortIsNoFailure(t *testing.T) {
	s := newScene(t, "")
	s.splitByPath()
	s.web.Dial().Close()
	if failures := s.web.Figures().Stats.Errors; failures != [fault.Count]uint64{} {
		t.Errorf("counted %v", failures)
	}
}

func TestBackendsBoundHoldsAcrossRoutes(t *testing.T) {
	s := newScene(t, "pool.maxConnections=1")
	s.web.SetRules(endpoints.Rule{Backends: s.v1.Only()})
	s.v2.SetRules(endpoints.Rule{Backends: s.v1.Only()})
	s.v1.Call(rig.Get("direct"))
	server := s.v1.pod.Receive(rig.Get("direct"))
	for i, parent := range []*rig.Listener{s.web, s.v2.Listener} {
		parent.Call(rig.Get(fmt.Sprint(i)))
		s.v1.pod.ExpectNoDial()
	}
	for i := range 2 {
		server.Send(rig.OK(""))
		server.Expect(rig.Get(fmt.Sprint(i)))
	}
}

func TestBackendsOwnRulesDoNotApply(t *testing.T) {
	s := newScene(t, "")
	s.v1.SetRules(endpoints.Rule{Matches: under("/self"), Backends: s.v1.Only()}, endpoints.Rule{Backends: s.v2.Only()})
	s.v2.SetRules(endpoints.Rule{Backends: s.v1.Only()})
	s.v1.Call(rig.Get("a"))
	s.v2.pod.Receive(rig.Get("a"))
	s.v1.Call(rig.Get("self"))
	s.v1.pod.Receive(rig.Get("self"))
}

func TestFiltersChangeOnlyTheBytesThatTheyName(t *testing.T) {
	s := newScene(t, "")
	s.web.SetRules(endpoints.Rule{
		Matches: under("/old"),
		Filters: []endpoints.Filter{
			{RequestHeaders: &endpoints.HeaderChanges{Add: []endpoints.Header{{Name: "X-Tag", Value: "rule"}}, Remove: []string{"x-secret"}}},
			{Rewrite: &endpoints.Rewrite{Hostname: "inner", Path: &endpoints.PathChange{Prefix: true, Value: "/new"}}},
			{ReplyHeaders: setting("Server", "weir")},
		},
		Backends: []endpoints.RuleBackend{{Service: s.v1.ID, Weight: 1, Filters: []endpoints.Filter{{RequestHeaders: setting("X-Tag", "backend")}}}},
	})
	caller := s.web.Call("GET /old/%7e//x?q=/old HTTP/1.1\r\nhOST:  test:80 \r\nX-SECRET: 1\r\nx-tag: mine\r\nodd:  Case \r\n\r\n")
	server := s.v1.pod.Receive("GET /new/%7e//x?q=/old HTTP/1.1\r\nhOST:  inner \r\nodd:  Case \r\nX-Tag: backend\r\n\r\n")
	server.Send("HTTP/1.1 200 Fine\r\nserver: app\r\ncontent-length:0\r\n\r\n")
	caller.Expect("HTTP/1.1 200 Fine\r\ncontent-length:0\r\nServer: weir\r\n\r\n")

	client := s.web.Dial().Client()
	client.Say(head(1, "GET", "/old/x?q") + " x-secret=1 x-tag=mine keep!=1 end")
	s.v1.hear("headers 1 :method=GET :scheme=http :path=/new/x?q :authority=inner keep!=1 x-tag=backend end").Say("headers 1 :status=200 server=app a=b end")
	client.Hear("headers 1 :status=200 a=b server=weir end")
}

func TestRedirectIsAnAnswerAndNoFailure(t *testing.T) {
	s := newScene(t, "")
	s.web.SetRules(endpoints.Rule{Filters: []endpoints.Filter{
		{Redirect: &endpoints.Redirect{Status: 308, Scheme: "https"}}, {ReplyHeaders: setting("Cache-Control", "no-store")},
	}})
	caller := s.web.Dial()
	for range 2 {
		caller.Send(rig.Get("a?b"))
		caller.Expect("HTTP/1.1 308 Permanent Redirect\r\nLocation: https://test/a?b\r\nContent-Length: 0\r\nCache-Control: no-store\r\n\r\n")
	}
	client := s.web.Dial().Client()
	client.Say(get(1, "/a?b"))
	client.Hear("headers 1 :status=308 location=https://test/a?b cache-control=no-store end")
	if counts := s.web.Figures().Stats; counts.Requests[3] != 3 || counts.Errors != [fault.Count]uint64{} {
		t.Errorf("counted %v and the errors %v", counts.Requests, counts.Errors)
	}
}

func TestChannelIsReadyAtOnceAndOutlastsOneBackendsOutage(t *testing.T) {
	s := newScene(t, "")
	s.splitByPath()
	caller := s.web.Dial().Client()
	s.Advance(time.Minute)
	caller.Say("ping", rpc(1, "/a/Get"))
	caller.Hear("ping ack")
	server := s.v1.hear(rpc(1, "/a/Get"))
	s.v2.pod.Stop()
	caller.Say(rpc(3, "/b/Get") + " end")
	if got := caller.Next(); !strings.Contains(got, "grpc-status=14") {
		t.Fatalf("received %q, want UNAVAILABLE", got)
	}
	caller.HearNothing()
	server.Pass(caller, "headers 1 :status=200")
}

func TestSilentCallerIsRoutedWheneverItSpeaks(t *testing.T) {
	s := newScene(t, "")
	s.splitByPath()
	caller := s.web.Dial()
	for range 3 {
		s.Advance(time.Minute)
	}
	caller.Send(rig.Get("a"))
	s.v1.pod.Receive(rig.Get("a"))
}

func TestSilentChannelIsRoutedThoughTheServicesOwnEndpointHasGreetedIt(t *testing.T) {
	s := newScene(t, "")
	s.v1.SetRules(endpoints.Rule{Backends: s.v2.Only()})
	silent := s.v1.Dial()
	s.Advance(100 * ms)
	s.v1.pod.Accept().Greet()
	s.Advance(time.Minute)
	silent.Client().Say(get(1, "/"))
	s.v2.hear(get(1, "/"))
}

func TestOtherProtocolsGoToTheServicesOwnEndpoints(t *testing.T) {
	s := newScene(t, "")
	s.v1.SetRules(endpoints.Rule{Backends: s.v2.Only()})
	s.v1.Call("\x00binary")
	s.v1.pod.Receive("\x00binary")
	silent := s.v1.Dial()
	s.Advance(100 * ms)
	s.v1.pod.Accept().Relay("220 hello\r\n", silent)
}

func TestOfferOfHTTP2IsDroppedSoThatLaterRequestsMeetTheRules(t *testing.T) {
	s := newScene(t, "")
	s.splitByPath()
	for offer, want := range map[string]string{"h2c": "", "H2C, websocket": "Upgrade: websocket\r\n", "ssh2": "upgrade: ssh2\r\n"} {
		s.web.Call("GET /a HTTP/1.1\r\nupgrade: " + offer + "\r\n\r\n")
		s.v1.pod.Receive("GET /a HTTP/1.1\r\n" + want + "\r\n")
	}
}

func TestRoutedRequestAllocatesNothing(t *testing.T) {
	s := newScene(t, "")
	named := func(name string, how endpoints.MatchType, value string) []endpoints.NamedMatch {
		return []endpoints.NamedMatch{{Name: name, TextMatch: endpoints.TextMatch{Type: how, Value: value}}}
	}
	s.web.SetRules(
		endpoints.Rule{Matches: []endpoints.Match{{Headers: named("Host", endpoints.MatchExact, "other"), Method: "GET"}}},
		endpoints.Rule{
			Matches:  []endpoints.Match{{Headers: named("x-user", endpoints.MatchExact, "ann"), Query: named("q", endpoints.MatchExact, "1")}},
			Filters:  []endpoints.Filter{{RequestHeaders: setting("X-User", "bob")}, {Rewrite: &endpoints.Rewrite{Hostname: "in", Path: &endpoints.PathChange{Value: "/b"}}}},
			Backends: append(s.v1.Only(), s.v1.Only()...),
			Timeouts: endpoints.RuleTimeouts{Request: new(time.Second)},
		})
	const edited = "GET /b?q=1 HTTP/1.1\r\nHost: in\r\nX-User: bob\r\n\r\n"
	request, reply := []byte("GET /a?q=1 HTTP/1.1\r\nHost: test\r\nX-User: ann\r\n\r\n"), []byte(rig.OK("a"))
	caller := s.web.Call(string(request))
	server := s.v1.pod.Receive(edited)
	server.Relay(string(reply), caller)
	pass := func(from *rig.Peer, message []byte, to *rig.Peer, size int) {
		if _, err := from.Offer(message); err != nil {
			t.Fatal(err)
		}
		to.In = to.In[:0]
		to.Await(func() bool { return len(to.In) >= size })
	}
	if n := rig.Allocations(func() {
		for range 200 {
			pass(caller, request, server, len(edited))
			pass(server, reply, caller, len(reply))
		}
	}); n != 0 {
		t.Errorf("200 requests made %d allocations", n)
	}
}

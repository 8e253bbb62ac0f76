package proxy_test

import (
	"bytes"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

var (
	everybody  = endpoints.AllowList{Networks: []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0")}}
	onlyClient = endpoints.AllowList{Accounts: []endpoints.Account{clientAccount}}

	getHealth = endpoints.RequestRule{Methods: []string{"GET"}, Path: endpoints.TextMatch{Type: endpoints.MatchExact, Value: "/health"}}
	anyPublic = endpoints.RequestRule{Path: endpoints.TextMatch{Type: endpoints.MatchPrefix, Value: "/public"}}
	getOrder  = endpoints.RequestRule{GRPCService: "shop.Orders", GRPCMethod: "Get"}
)

// only lets everybody make some requests.
func only(requests ...endpoints.RequestRule) *endpoints.AllowList {
	return &endpoints.AllowList{Rules: []endpoints.AllowRule{{Callers: everybody, Requests: requests}}}
}

// eachKindOfCaller runs a test for a meshed caller and for an unmeshed one.
func eachKindOfCaller(t *testing.T, rule endpoints.InboundRule, test func(t *testing.T, p *meshedPod, dial func() *rig.Peer)) {
	t.Helper()
	t.Run("meshed", func(t *testing.T) {
		p := newMesh(t, rig.Config{}).pod(rule)
		test(t, p, p.serviceWithTrunk().Dial)
	})
	t.Run("unmeshed", func(t *testing.T) {
		p := newMesh(t, rig.Config{}).pod(rule)
		test(t, p, func() *rig.Peer { return p.mesh.Dial(p.outside.Address) })
	})
}

// serviceWithTrunk has had its handshake, which runs off the loops and so would not keep up with the clock.
func (p *meshedPod) serviceWithTrunk() *rig.Listener {
	p.mesh.t.Helper()
	s := p.service("")
	silent := s.Dial()
	p.mesh.Advance(5 * ms)
	unused := p.app.Accept()
	silent.Close()
	unused.ExpectFIN()
	unused.Close()
	p.mesh.Settle()
	return s
}

// changeRule waits for the change to reach the open connections.
func (p *meshedPod) changeRule(rule endpoints.InboundRule) {
	p.setRule(rule)
	p.mesh.Settle()
}

func h2Request(stream int, method, path string) string {
	return fmt.Sprintf("headers %d :method=%s :scheme=http :path=%s :authority=test end", stream, method, path)
}

func grpcCall(stream int, path string) string {
	return strings.Replace(h2Request(stream, "POST", path), " end", " content-type=application/grpc end", 1)
}

func (p *meshedPod) expectLogged(text string) {
	p.mesh.t.Helper()
	if !p.mesh.Await(func() bool { return strings.Contains(p.mesh.Log(), text) }) {
		p.mesh.t.Errorf("the log lacks %s", text)
	}
}

// exchange has a request served on a connection to the application that is open.
func exchange(caller *rig.Peer, request string, server *rig.Peer) {
	caller.Relay(request, server)
	server.Relay(rig.OK("ok"), caller)
}

// firstExchange has one served on a new connection, and returns that.
func (p *meshedPod) firstExchange(caller *rig.Peer, request string) (server *rig.Peer) {
	p.mesh.t.Helper()
	caller.Send(request)
	server = p.app.Receive(request)
	server.Relay(rig.OK("ok"), caller)
	return server
}

func TestEachHTTP1RequestOfAConnectionIsJudged(t *testing.T) {
	rule := endpoints.InboundRule{AccessPolicies: "narrow", Allow: only(getHealth, anyPublic)}
	eachKindOfCaller(t, rule, func(t *testing.T, p *meshedPod, dial func() *rig.Peer) {
		caller := dial()
		server := p.firstExchange(caller, rig.Get("health?full"))
		for request, cause := range map[string]fault.Cause{
			rig.Get("admin?key=hidden"): fault.RequestDenied, rig.Get("health/"): fault.RequestDenied, rig.Get("Health"): fault.RequestDenied,
			"DELETE /health HTTP/1.1\r\nHost: test\r\n\r\n":        fault.RequestDenied,
			"GET http://test/admin HTTP/1.1\r\nHost: test\r\n\r\n": fault.AmbiguousRequest,
			rig.Get("public/../admin"):                             fault.AmbiguousRequest, rig.Get("public/%2e%2e%2fadmin"): fault.AmbiguousRequest, rig.Get("public/..;/admin"): fault.AmbiguousRequest,
		} {
			caller.Send(request)
			caller.ExpectRefusal(cause)
			server.ExpectSilence()
		}
		exchange(caller, "DELETE /public/a HTTP/1.1\r\nHost: test\r\n\r\n", server)
		if got := p.stats().Errors; got[fault.RequestDenied] != 4 || got[fault.AmbiguousRequest] != 4 {
			t.Errorf("the errors are %v", got)
		}
		p.expectLogged(`msg="Request denied" method=GET path=/admin cause=request_denied source=10.0.0.7`)
		p.expectLogged("policy=narrow")
		if strings.Contains(p.mesh.Log(), "hidden") {
			t.Error("the log has a query")
		}
	})
}

func TestEachHTTP2StreamAndGRPCCallIsJudged(t *testing.T) {
	eachKindOfCaller(t, endpoints.InboundRule{Allow: only(getHealth, getOrder)}, func(_ *testing.T, p *meshedPod, dial func() *rig.Peer) {
		client := dial().Client()
		client.Say(h2Request(1, "GET", "/health"))
		server := p.app.Accept().Server()
		server.Hear(h2Request(1, "GET", "/health"))
		client.Say(h2Request(3, "POST", "/health"))
		client.Hear("headers 3 :status=403 ...", "data 3 ... end")
		client.Say(grpcCall(5, "/shop.Orders/Delete"))
		client.Hear("headers 5 :status=200 ...grpc-status=7 ... end")
		client.Say(h2Request(7, "POST", "/shop.Orders/Get")) // which is no gRPC call
		client.Hear("headers 7 :status=403 ...", "data 7 ... end")
		server.HearNothing()
		client.Say(grpcCall(9, "/shop.Orders/Get"))
		server.Hear(grpcCall(3, "/shop.Orders/Get"))
	})
}

func TestCallerGetsWhatAllItsRulesAllowAndNoOthers(t *testing.T) {
	p := newMesh(t, rig.Config{}).pod(endpoints.InboundRule{Allow: &endpoints.AllowList{Rules: []endpoints.AllowRule{
		{Callers: everybody, Requests: []endpoints.RequestRule{getHealth}},
		{Callers: onlyClient, Requests: []endpoints.RequestRule{anyPublic}},
		{Callers: endpoints.AllowList{Namespaces: []string{"ops"}}, Requests: []endpoints.RequestRule{{}}},
	}}})
	meshed := p.service("").Dial()
	exchange(meshed, rig.Get("public"), p.firstExchange(meshed, rig.Get("health")))
	meshed.Send(rig.Get("admin"))
	meshed.ExpectRefusal(fault.RequestDenied)
	plain := p.callPlain(rig.Get("public"))
	plain.ExpectRefusal(fault.RequestDenied)
	p.firstExchange(plain, rig.Get("health"))

	p.changeRule(endpoints.InboundRule{Allow: &endpoints.AllowList{Rules: []endpoints.AllowRule{{Callers: onlyClient, Requests: []endpoints.RequestRule{getHealth}}}}})
	p.callPlain(rig.Get("health")).ExpectRefusal(fault.Denied)
}

func TestCallerThatIsListedOutsideTheRulesMaySendAnything(t *testing.T) {
	list := only(getHealth)
	list.Accounts = onlyClient.Accounts
	p := newMesh(t, rig.Config{}).pod(endpoints.InboundRule{Allow: list})
	s := p.service("")
	p.firstExchange(s.Dial(), rig.Get("a/../admin"))
	s.Call("\x00bytes")
	p.app.Receive("\x00bytes")
}

func TestChangeOfRulesAppliesToTheNextRequestOfAnOpenConnection(t *testing.T) {
	eachKindOfCaller(t, endpoints.InboundRule{}, func(_ *testing.T, p *meshedPod, dial func() *rig.Peer) {
		caller, client := dial(), dial().Client()
		client.Say(h2Request(1, "GET", "/admin"))
		h2 := p.app.Accept().Server()
		h2.Hear(h2Request(1, "GET", "/admin"))
		caller.Send(rig.Get("admin"))
		server := p.app.Receive(rig.Get("admin"))

		p.changeRule(endpoints.InboundRule{Allow: only(getHealth)})
		server.Relay(rig.OK("at work already"), caller)
		h2.Pass(client, "headers 1 :status=200 end")
		caller.Send(rig.Get("admin"))
		caller.ExpectRefusal(fault.RequestDenied)
		client.Say(h2Request(3, "GET", "/admin"))
		client.Hear("headers 3 :status=403 ...")
		exchange(caller, rig.Get("health"), server)

		p.changeRule(endpoints.InboundRule{})
		exchange(caller, rig.Get("admin"), server)
	})
}

func TestRulesOnTrialCountAndLogAndChangeNothing(t *testing.T) {
	rule := endpoints.InboundRule{AccessPolicies: "trial", Audit: only(getHealth)}
	eachKindOfCaller(t, rule, func(t *testing.T, p *meshedPod, dial func() *rig.Peer) {
		expect := func(requests, callers uint64) {
			t.Helper()
			if got := p.stats().Counts; got[stats.AuditedRequests] != requests || got[stats.Audited] != callers {
				t.Errorf("%d requests and %d callers were audited, want %d and %d", got[stats.AuditedRequests], got[stats.Audited], requests, callers)
			}
		}
		caller := dial()
		server := p.firstExchange(caller, rig.Get("health"))
		expect(0, 0)
		exchange(caller, rig.Get("admin"), server)
		exchange(caller, rig.Get("a/../health"), server)
		expect(2, 0)
		p.expectLogged(`msg="Request let in by audit mode" method=GET path=/admin cause=request_denied`)
		dial().Send("\x00bytes")
		p.app.Receive("\x00bytes")
		expect(2, 1)

		p.changeRule(endpoints.InboundRule{Audit: rule.Audit, Allow: only(anyPublic)})
		caller.Send(rig.Get("health"))
		caller.ExpectRefusal(fault.RequestDenied)
		caller.Send(rig.Get("admin"))
		caller.ExpectRefusal(fault.RequestDenied)
		exchange(caller, rig.Get("public"), server)
		expect(3, 1)
	})
}

func TestAuditCountsWhatRulesWouldRefuseForItsForm(t *testing.T) {
	for request, counted := range map[string]uint64{
		"GET /public HTTP/1.1\nHost: test\n\n":     1,
		publicRequest("GET", "Upgrade: SPDY/3.1"):  1,
		publicRequest("GET", "Upgrade: websocket"): 0,
	} {
		p := newMesh(t, rig.Config{}).pod(endpoints.InboundRule{Audit: only(anyPublic)})
		p.callPlain(request)
		p.app.Receive(request)
		if got := p.stats().Counts[stats.AuditedRequests]; got != counted {
			t.Errorf("%q was counted %d times", request, got)
		}
	}
}

func TestBodyThatCanHoldNoRequestKeepsItsConnectionUnderRules(t *testing.T) {
	eachKindOfCaller(t, endpoints.InboundRule{Allow: only(anyPublic)}, func(_ *testing.T, p *meshedPod, dial func() *rig.Peer) {
		caller := dial()
		request := publicRequest("POST", "Content-Length: 2") + "{}"
		exchange(caller, request, p.firstExchange(caller, request))
	})
}

func TestRequestThatIsJudgedAndLimitedAllocatesNothing(t *testing.T) {
	ample := endpoints.RateLimit{Policy: "p", Requests: 1e6, Per: 1000 * ms}
	p := newMesh(t, rig.Config{}).pod(endpoints.InboundRule{Allow: only(getHealth, anyPublic), Audit: only(anyPublic), TotalRate: ample, CallerRate: ample})
	caller := p.callPlain("")
	server := p.firstExchange(caller, rig.Get("public/a"))
	expectNoAllocations(t, caller, rig.Get("public/a"), server, rig.Get("public/a"))
}

// expectNoAllocations repeats an exchange on connections that are open.
func expectNoAllocations(t *testing.T, caller *rig.Peer, sent string, server *rig.Peer, received string) {
	t.Helper()
	request, edited, reply := []byte(sent), []byte(received), []byte(rig.OK("a"))
	pass := func(from *rig.Peer, message []byte, to *rig.Peer, want []byte) {
		to.In = to.In[:0]
		if _, err := from.Offer(message); err != nil {
			t.Fatal(err)
		}
		to.Await(func() bool { return len(to.In) >= len(want) })
		if !bytes.Equal(to.In, want) {
			t.Fatalf("received %q", to.In)
		}
	}
	if n := rig.Allocations(func() {
		for range 100 {
			pass(caller, request, server, edited)
			pass(server, reply, caller, reply)
		}
	}); n != 0 {
		t.Errorf("100 requests made %d allocations", n)
	}
}

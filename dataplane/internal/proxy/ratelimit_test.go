package proxy_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

func hourly(requests int) endpoints.RateLimit {
	return endpoints.RateLimit{Policy: "limit", Requests: requests, Per: time.Hour}
}

func expectLimited(t *testing.T, caller *rig.Peer, retryAfter string) {
	t.Helper()
	caller.Send(rig.Get("over"))
	var reply *http.Response
	caller.Await(func() bool {
		reply, _ = caller.TakeReply(http.MethodGet) //nolint:bodyclose // TakeReply has closed it
		return reply != nil
	})
	if reply == nil || reply.StatusCode != http.StatusTooManyRequests || reply.Header.Get("Retry-After") != retryAfter {
		t.Fatalf("got %+v and then %v, want a 429 with Retry-After: %s", reply, caller.Err, retryAfter)
	}
}

func TestRequestOverTheLimitIsToldWhenToComeBack(t *testing.T) {
	rule := endpoints.InboundRule{TotalRate: endpoints.RateLimit{Policy: "limit", Requests: 6, Per: time.Minute, Burst: 2}}
	eachKindOfCaller(t, rule, func(t *testing.T, p *meshedPod, dial func() *rig.Peer) {
		caller := dial()
		server := p.firstExchange(caller, rig.Get("a"))
		exchange(caller, rig.Get("b"), server)
		expectLimited(t, caller, "10")
		p.mesh.Advance(9 * time.Second)
		expectLimited(t, caller, "1")
		p.mesh.Advance(time.Second)
		exchange(caller, rig.Get("c"), server)

		p.mesh.Advance(10 * time.Second)
		client := dial().Client()
		client.Say(h2Request(1, "GET", "/"))
		p.app.Accept().Server().Hear(h2Request(1, "GET", "/"))
		client.Say(h2Request(3, "GET", "/"))
		client.Hear("headers 3 :status=429 ...retry-after=10", "data 3 ... end")
		client.Say(grpcCall(5, "/shop.Orders/Get"))
		client.Hear("headers 5 :status=200 ...grpc-status=8 ...grpc-retry-pushback-ms=10000 end")
		if n := p.stats().Errors[fault.RateLimited]; n != 4 {
			t.Errorf("%d requests were counted", n)
		}
		p.expectLogged(`msg="Caller is over a rate limit" cause=rate_limited source=10.0.0.7`)
		p.expectLogged("policy=limit")
	})
}

func TestCallerOverItsLimitUsesNoneOfTheRestsShare(t *testing.T) {
	m := newMesh(t, rig.Config{Loops: 2})
	p := m.pod(endpoints.InboundRule{TotalRate: hourly(3), CallerRate: hourly(2)})
	s := p.service("")
	greedy := s.Dial()
	exchange(greedy, rig.Get("b"), p.firstExchange(greedy, rig.Get("a")))
	for range 5 {
		expectLimited(t, s.Dial(), "1800")
	}
	for unused := p.app.Poll(); unused != nil; unused = p.app.Poll() { // each stream has had one dialled
		unused.Close()
	}
	plain := p.callPlain("") // from the same address, but with no account
	p.firstExchange(plain, rig.Get("c"))
	expectLimited(t, plain, "1200")
}

func TestDeniedRequestTakesNoToken(t *testing.T) {
	p := newMesh(t, rig.Config{}).pod(endpoints.InboundRule{Allow: only(getHealth), TotalRate: hourly(1)})
	caller := p.callPlain(rig.Get("admin"))
	caller.ExpectRefusal(fault.RequestDenied)
	p.firstExchange(caller, rig.Get("health"))
	caller.Send(rig.Get("admin"))
	caller.ExpectRefusal(fault.RequestDenied)
	caller.Send(rig.Get("health"))
	caller.ExpectRefusal(fault.RateLimited)
}

func TestUpdateOfThePolicyRefillsNoBucket(t *testing.T) {
	for name, limited := range map[string]func(endpoints.RateLimit) endpoints.InboundRule{
		"total":      func(r endpoints.RateLimit) endpoints.InboundRule { return endpoints.InboundRule{TotalRate: r} },
		"per caller": func(r endpoints.RateLimit) endpoints.InboundRule { return endpoints.InboundRule{CallerRate: r} },
	} {
		t.Run(name, func(t *testing.T) {
			p := newMesh(t, rig.Config{}).pod(endpoints.InboundRule{})
			caller := p.callPlain("")
			server := p.firstExchange(caller, rig.Get("free"))
			p.changeRule(limited(hourly(1)))
			exchange(caller, rig.Get("a"), server)
			rule := limited(hourly(1))
			rule.Allow = &everybody
			p.changeRule(rule)
			expectLimited(t, caller, "3600")
			p.changeRule(limited(hourly(2)))
			exchange(caller, rig.Get("b"), server)
			expectLimited(t, caller, "1800")
			p.changeRule(endpoints.InboundRule{})
			exchange(caller, rig.Get("c"), server)
		})
	}
}

func TestPortsShareTheLimitOfOnePolicy(t *testing.T) {
	m := newMesh(t, rig.Config{})
	p, same, other := m.podWithoutRules(), m.Endpoint(), m.Endpoint()
	own := hourly(1)
	own.Policy = "other"
	p.inbound.Apply(&endpoints.Inbound{
		Default: endpoints.InboundRule{TotalRate: hourly(1)},
		Ports:   map[uint16]endpoints.InboundRule{same.Address.Port(): {TotalRate: hourly(1)}, other.Address.Port(): {TotalRate: own}},
	})
	p.firstExchange(p.callPlain(""), rig.Get("a"))
	expectLimited(t, m.Dial(p.port(same).Address), "3600")
	m.Dial(p.port(other).Address).Send(rig.Get("b"))
	other.Receive(rig.Get("b"))
}

func TestRefusalsOfAPolicyDoNotCountAgainstThePod(t *testing.T) {
	upload := fmt.Sprintf("POST / HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n%s", 1<<20, strings.Repeat("x", 100<<10))
	for name, c := range map[string]struct {
		rule  endpoints.InboundRule
		cause fault.Cause
	}{
		"limited": {endpoints.InboundRule{TotalRate: hourly(1)}, fault.RateLimited},
		"denied":  {endpoints.InboundRule{Allow: only(getHealth)}, fault.RequestDenied},
	} {
		for kind, call := range map[string]func(*rig.Listener, *meshedPod){
			"GET":       func(s *rig.Listener, _ *meshedPod) { s.Call(rig.Get("a")).ExpectRefusal(c.cause) },
			"an upload": func(s *rig.Listener, _ *meshedPod) { s.Call(upload).ExpectRefusal(c.cause) },
			"gRPC": func(s *rig.Listener, p *meshedPod) {
				client := s.Dial().Client()
				client.Say(strings.TrimSuffix(grpcCall(1, "/shop.Orders/Get"), " end"))
				p.app.Accept().Server()
				client.Hear("headers 1 ..." + fault.Fault{Cause: c.cause}.Error() + "... end")
			},
		} {
			t.Run(name+", "+kind, func(t *testing.T) {
				p := newMesh(t, rig.Config{}).pod(c.rule)
				p.firstExchange(p.callPlain(""), rig.Get("health"))
				s := p.service("")
				for range 8 {
					call(s, p)
				}
				got := s.Figures()
				if got.Stats.Errors != [fault.Count]uint64{} || got.Stats.Counts[stats.Retries] != 0 {
					t.Errorf("the caller's sidecar has the errors %v and %d retries", got.Stats.Errors, got.Stats.Counts[stats.Retries])
				}
			})
		}
	}
}

func TestPodThatRefusesFastIsNeitherFavouredNorEjected(t *testing.T) {
	m := newMesh(t, rig.Config{})
	spent, slow := m.pod(endpoints.InboundRule{TotalRate: hourly(1)}), m.Endpoint()
	spent.firstExchange(spent.callPlain(""), rig.Get("a"))
	s := m.Service(endpoints.ProtocolHTTP, "ejection.consecutiveFailures=1", spent.outside, slow)
	caller := s.Dial()
	const requests = 60
	var server *rig.Peer
	for range requests {
		caller.Send(rig.Get("a"))
		m.Await(func() bool {
			if server == nil {
				server = slow.Poll()
			}
			if server != nil {
				server.Poll()
			}
			caller.Poll()
			return len(caller.In) > 0 || server != nil && len(server.In) > 0
		})
		if len(caller.In) > 0 {
			caller.ExpectRefusal(fault.RateLimited)
			continue
		}
		server.Expect(rig.Get("a"))
		m.Advance(20 * ms)
		server.Relay(rig.OK("a"), caller)
	}
	if n := spent.stats().Errors[fault.RateLimited]; n == 0 || n > requests/3 {
		t.Errorf("%d of %d requests went to the pod that refuses them", n, requests)
	}
	if n := s.Figures().Pool.Ejections; n != 0 {
		t.Errorf("it was ejected %d times", n)
	}
}

func TestConnectionOfAnotherProtocolCountsAsOneRequest(t *testing.T) {
	eachKindOfCaller(t, endpoints.InboundRule{TotalRate: hourly(2)}, func(t *testing.T, p *meshedPod, dial func() *rig.Peer) {
		unused := dial()
		p.mesh.Advance(5 * ms)
		dialled := p.app.Accept()
		unused.Close()
		dialled.ExpectFIN()

		silent := dial()
		p.mesh.Advance(5 * ms)
		p.app.Accept().Relay("220 ready\r\n", silent)
		caller := dial()
		caller.Send("\x00hello")
		server := p.app.Receive("\x00hello")
		for range 3 {
			server.Relay("\x00pong", caller)
			caller.Relay(rig.Get("only bytes"), server)
		}
		over := dial()
		over.Send("\x00hello")
		over.ExpectReset()
		if n := p.stats().Errors[fault.RateLimited]; n != 1 {
			t.Errorf("%d connections were refused", n)
		}
	})
}

func TestTunnelUnderARateLimitEndsIfTheApplicationAnswersInHTTP(t *testing.T) {
	for name, reply := range map[string]string{"HTTP1": rig.OK("a"), "HTTP2": "\x00\x00\x00\x04\x00\x00\x00\x00\x00"} {
		t.Run(name, func(t *testing.T) {
			eachKindOfCaller(t, endpoints.InboundRule{TotalRate: hourly(1)}, func(t *testing.T, p *meshedPod, dial func() *rig.Peer) {
				d := &dialogue{pod: p, caller: dial()}
				waysPastDetection["a pause in the method"](d, rig.Get("first"))
				d.answer(reply)
				d.ask(rig.Get("second"))
				if !d.delivered("first") || d.delivered("second") || len(d.caller.In) > 0 || d.caller.Err == nil {
					t.Errorf("the first was delivered: %t, and the second: %t; the caller got %q, %v", d.delivered("first"), d.delivered("second"), d.caller.In, d.caller.Err)
				}
				p.expectRefusals(fault.BadRequest)
				expectLimited(t, dial(), "3599")
			})
		})
	}
}

func TestPortDeclaredTCPIsLimitedByConnectionsWhateverItSpeaks(t *testing.T) {
	p := newMesh(t, rig.Config{}).podWithoutRules()
	p.inbound.Apply(&endpoints.Inbound{
		Default:   endpoints.InboundRule{TotalRate: hourly(1)},
		Protocols: map[uint16]endpoints.Protocol{p.app.Address.Port(): endpoints.ProtocolTCP},
	})
	caller := p.callPlain("")
	exchange(caller, rig.Get("b"), p.firstExchange(caller, rig.Get("a")))
	p.callPlain(rig.Get("c")).ExpectReset()
}

func TestGRPCClientThatIsSlowToBeginIsServedAndLimited(t *testing.T) {
	p := newMesh(t, rig.Config{}).pod(endpoints.InboundRule{TotalRate: hourly(1)})
	caller := p.callPlain("")
	p.mesh.Advance(5 * ms)
	p.app.Accept().Send("\x00\x00\x00\x04\x00\x00\x00\x00\x00")
	p.mesh.Advance(2 * time.Second)
	client := caller.Client()
	client.Say(grpcCall(1, "/shop.Orders/Get"))
	p.app.Accept().Server().Hear(grpcCall(1, "/shop.Orders/Get"))
	client.Say(grpcCall(3, "/shop.Orders/Get"))
	client.Hear("headers 3 ...grpc-status=8 ...")
}

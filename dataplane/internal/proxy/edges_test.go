package proxy_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/debugapi"
)

var till = endpoints.Workload{Kind: "Deployment", Name: "till"}

func (p *meshedPod) edges() *debugapi.Edges { return p.mesh.EdgesOf(p.sidecar) }

func showUsage(u debugapi.Usage) string {
	return fmt.Sprintf("%d/%d connections, %d requests", u.Open, u.Connections, u.Requests)
}

func (p *meshedPod) expectEdges(want ...string) {
	p.mesh.t.Helper()
	var got []string
	if !p.mesh.Await(func() bool {
		got = nil
		edges := p.edges().Inbound
		for i := range edges {
			e, who := &edges[i], edges[i].Address.String()
			if c := e.Caller; e.Secured {
				who = strings.TrimSpace(fmt.Sprintf("%s/%s %s %s", c.Namespace, c.Account, c.WorkloadKind, c.Workload))
			}
			got = append(got, fmt.Sprintf("%s %v: %s, %d denied, %d failed, %d audited", who, e.Protocols, showUsage(e.Usage), e.Denied, e.Failed, e.Audited))
		}
		return slices.Equal(got, want)
	}) {
		p.mesh.t.Errorf("the edges are\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func expectOutboundEdges(t *testing.T, r *rig.Rig, want ...string) {
	t.Helper()
	var got []string
	if !r.Await(func() bool {
		got = nil
		edges := r.EdgesOf(r.Proxy).Outbound
		for i := range edges {
			e, to := &edges[i], edges[i].Service.Name
			if to == "" {
				to = e.Address.String()
			}
			got = append(got, fmt.Sprintf("%s: secured %s; plaintext %s to %v", to, showUsage(e.Secured), showUsage(e.Plaintext), e.PlaintextEndpoints))
		}
		return slices.Equal(got, want)
	}) {
		t.Errorf("the edges are\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestEdgesTellCallersApartByWorkloadAccountAndAddress(t *testing.T) {
	m := newMesh(t, rig.Config{Loops: 2})
	p := m.pod(endpoints.InboundRule{})
	m.give(p.sidecar, m.authority.IssueToWorkload(serverAccount, endpoints.Workload{Kind: "StatefulSet", Name: "orders"}))
	s := p.service("")
	caller := s.Call(rig.Get("a"))
	server := p.app.Receive(rig.Get("a"))
	server.Relay(rig.OK("a"), caller)
	caller.Relay(rig.Get("b"), server)
	server.Relay(rig.Reply(500, ""), caller)

	m.give(m.Proxy, m.authority.IssueToWorkload(clientAccount, till))
	s.Dial().Client().Say(grpcCall(1, "/shop.Orders/Watch"))
	p.app.Accept().Server().Hear("headers 1 ... end")

	p.callPlain("\x00binary")
	p.app.Receive("\x00binary")
	p.expectEdges(
		"shop/client [http1]: 1/1 connections, 2 requests, 0 denied, 1 failed, 0 audited",
		"shop/client Deployment till [grpc]: 1/1 connections, 0 requests, 0 denied, 0 failed, 0 audited",
		"10.0.0.7 [tcp]: 1/1 connections, 0 requests, 0 denied, 0 failed, 0 audited",
	)
	all := p.edges()
	if want := (debugapi.Party{Namespace: "shop", Account: "server", Workload: "orders", WorkloadKind: "StatefulSet"}); all.Self != want {
		t.Errorf("the pod itself is %+v", all.Self)
	}
	if all.Inbound[1].Port != p.app.Address.Port() || all.Inbound[1].Address != callerAddress || len(all.Outbound) > 0 {
		t.Errorf("the edges are %+v", all)
	}
}

func TestWorkloadThatIsNoPlainNameIsLeftOut(t *testing.T) {
	m, s, p := meshedPair(t, "")
	m.give(m.Proxy, m.authority.IssueToWorkload(clientAccount, endpoints.Workload{Kind: "Deployment", Name: "till\x1b[2J"}))
	p.firstExchange(s.Dial(), rig.Get("a"))
	p.expectEdges("shop/client [http1]: 1/1 connections, 1 requests, 0 denied, 0 failed, 0 audited")
}

func TestPlaintextCallerThatIsLetInOnlyLaterIsCounted(t *testing.T) {
	p := newMesh(t, rig.Config{}).podWithoutRules()
	caller := p.callPlain(rig.Get("a"))
	caller.ExpectRefusal(fault.NoPolicy)
	p.expectEdges("10.0.0.7 [http1]: 0/0 connections, 1 requests, 1 denied, 0 failed, 0 audited")
	for range 2 {
		p.changeRule(endpoints.InboundRule{})
	}
	p.firstExchange(caller, rig.Get("b"))
	p.expectEdges("10.0.0.7 [http1]: 1/1 connections, 2 requests, 1 denied, 0 failed, 0 audited")
	if n := p.stats().Counts[stats.PlaintextCallers]; n != 1 {
		t.Errorf("%d plaintext callers were counted", n)
	}
}

func TestEdgeCountsWhatOnlyAuditModeLetsIn(t *testing.T) {
	p := newMesh(t, rig.Config{}).pod(endpoints.InboundRule{Audit: &endpoints.AllowList{Rules: []endpoints.AllowRule{{Callers: onlyClient, Requests: []endpoints.RequestRule{getHealth}}}}})
	meshed := p.service("").Dial()
	exchange(meshed, rig.Get("secret"), p.firstExchange(meshed, rig.Get("health")))
	p.firstExchange(p.callPlain(""), rig.Get("health"))
	p.expectEdges(
		"shop/client [http1]: 1/1 connections, 2 requests, 0 denied, 0 failed, 1 audited",
		"10.0.0.7 [http1]: 1/1 connections, 1 requests, 0 denied, 0 failed, 1 audited",
	)
}

func TestEdgeIsAuditedForAsLongAsItsConnectionWouldBeRefused(t *testing.T) {
	for name, end := range map[string]func(p *meshedPod, caller *rig.Peer){
		"it is listed": func(p *meshedPod, _ *rig.Peer) { p.changeRule(endpoints.InboundRule{}) },
		"it closes":    func(_ *meshedPod, caller *rig.Peer) { caller.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			p := newMesh(t, rig.Config{}).pod(endpoints.InboundRule{Audit: new(endpoints.AllowList)})
			caller := p.callPlain("")
			p.firstExchange(caller, rig.Get("a"))
			age := func() time.Duration {
				edges := p.edges()
				return edges.Now.Sub(edges.Inbound[0].LastAudited)
			}
			p.mesh.Advance(2 * time.Second)
			if got := age(); got != 0 {
				t.Errorf("an open connection was last audited %s ago", got)
			}
			end(p, caller)
			p.mesh.Advance(time.Second)
			if got := age(); got != time.Second {
				t.Errorf("it was last audited %s ago, want 1s", got)
			}
		})
	}
}

func TestEachRefusalIsCountedAndShownOnce(t *testing.T) {
	type rule = endpoints.InboundRule
	nobody := rule{Allow: &endpoints.AllowList{}, AccessPolicies: "door"}
	strict := rule{Strict: true, AccessPolicies: "door"}
	byPath := rule{Allow: only(getHealth), AccessPolicies: "door"}
	limited := rule{TotalRate: hourly(1), AccessPolicies: "door"}
	for name, c := range map[string]struct {
		rule   *rule
		cause  fault.Cause
		policy string
		times  uint64
		play   func(p *meshedPod)
	}{
		"a trunk's stream": {&nobody, fault.Denied, "door", 2, func(p *meshedPod) {
			s := p.service("retries.attempts=0")
			s.Call(rig.Get("a")).ExpectRefusal(fault.Denied)
			s.Call("\x00").ExpectReset()
		}},
		"a stream, by its verdict": {nil, fault.NoPolicy, "", 1, func(p *meshedPod) {
			p.service("retries.attempts=0").Call(rig.Get("a")).ExpectRefusal(fault.NoPolicy)
		}},
		"an open tunnel": {&rule{}, fault.Denied, "door", 1, func(p *meshedPod) {
			tunnel := p.tunnel(p.service(""))
			p.changeRule(nobody)
			tunnel.expectReset()
		}},
		"an open connection": {&rule{}, fault.Plaintext, "door", 1, func(p *meshedPod) {
			caller := p.callPlain("")
			p.firstExchange(caller, rig.Get("a"))
			p.changeRule(strict)
			caller.ExpectReset()
		}},
		"plaintext requests": {&strict, fault.Plaintext, "door", 3, func(p *meshedPod) {
			caller := p.callPlain("")
			for range 3 {
				caller.Send(rig.Get("a"))
				caller.ExpectRefusal(fault.Plaintext)
			}
			caller.Close()
		}},
		"a plaintext tunnel": {&strict, fault.Plaintext, "door", 1, func(p *meshedPod) { p.callPlain("\x00").ExpectReset() }},
		"HTTP/2 with no request": {&strict, fault.Plaintext, "door", 1, func(p *meshedPod) {
			caller := p.mesh.Dial(p.outside.Address)
			caller.Client()
			caller.Close()
		}},
		"a meshed request": {&byPath, fault.RequestDenied, "door", 1, func(p *meshedPod) {
			p.service("").Call(rig.Get("secret")).ExpectRefusal(fault.RequestDenied)
		}},
		"an ambiguous request": {&byPath, fault.AmbiguousRequest, "door", 1, func(p *meshedPod) {
			p.callPlain(rig.Get("a/../health")).ExpectRefusal(fault.AmbiguousRequest)
		}},
		"a request and a tunnel over the rate": {&limited, fault.RateLimited, "limit", 2, func(p *meshedPod) {
			caller := p.callPlain("")
			p.firstExchange(caller, rig.Get("a"))
			expectLimited(p.mesh.t, caller, "3600")
			p.callPlain("\x00").ExpectReset()
		}},
		"a tunnel that carries HTTP past the rate": {&limited, fault.BadRequest, "limit", 1, func(p *meshedPod) {
			caller := p.callPlain("\x00")
			p.app.Receive("\x00").Send(rig.OK("a"))
			caller.ExpectReset()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			p := newMesh(t, rig.Config{}).podWithoutRules()
			if c.rule != nil {
				p.setRule(*c.rule)
			}
			watcher, err := p.sidecar.Taps().Open(debugapi.Filter{})
			if err != nil {
				t.Fatal(err)
			}
			defer watcher.Close()
			c.play(p)
			p.mesh.Await(func() bool { return p.stats().Errors[c.cause] >= c.times })

			var shown uint64
			for range len(watcher.Events) {
				if e := <-watcher.Events; e.Cause == c.cause.String() && e.Caller.Address == callerAddress {
					shown++
				}
			}
			if counted := p.stats().Errors[c.cause]; shown != c.times || counted != c.times {
				t.Errorf("the tap showed %d, and %d errors were counted; want %d", shown, counted, c.times)
			}
			denials := p.edges().Inbound[0].Denials
			if len(denials) != 1 || denials[0] != (debugapi.Denial{Cause: c.cause.String(), Policy: c.policy, Count: c.times, Last: denials[0].Last}) {
				t.Errorf("the edge has %+v", denials)
			}
			if got := p.mesh.SnapshotOf(p.sidecar).Callers[0].Denials; len(got) != 1 || got[0].Cause != c.cause || got[0].Count != c.times {
				t.Errorf("the series has %+v", got)
			}
		})
	}
}

func TestOutboundEdgeNamesTheEndpointsThatGotPlaintext(t *testing.T) {
	m := newMesh(t, rig.Config{})
	p, unmeshed, dead := m.pod(endpoints.InboundRule{}), m.Endpoint(), m.Endpoint()
	dead.Stop()
	s := p.service("")
	meshed := s.Dial()
	exchange(meshed, rig.Get("b"), p.firstExchange(meshed, rig.Get("a")))
	s.SetEndpoints(dead)
	s.Call(rig.Get("c")).ExpectRefusal(fault.ConnectRefused)
	s.SetEndpoints(unmeshed)
	caller := s.Call("\x00")
	server := unmeshed.Receive("\x00")
	server.Relay("reply", caller)
	m.Advance(2 * time.Hour)
	const format = "service1: secured 0/1 connections, 2 requests; plaintext %d/1 connections, 0 requests to [%s]"
	expectOutboundEdges(t, m.Rig, fmt.Sprintf(format, 1, unmeshed.Address))
	if all := m.EdgesOf(m.Proxy); all.Outbound[0].Plaintext.LastSeen != all.Now || all.Now.Sub(all.Outbound[0].Plaintext.FirstSeen) != 2*time.Hour || all.Now.Sub(all.Since) != 2*time.Hour {
		t.Errorf("the times are %+v", all)
	}
	caller.Reset()
	expectOutboundEdges(t, m.Rig, fmt.Sprintf(format, 0, unmeshed.Address))
	if n := s.Figures().Stats.Counts[stats.PlaintextConnections]; n != 1 {
		t.Errorf("%d plaintext connections were counted", n)
	}
}

func TestAddressOfNoServiceIsAnEdgeOnlyOnceItMayGetBytes(t *testing.T) {
	p := newPod(t)
	host := p.Endpoint()
	first := p.call(host, "\x00")
	p.doubt(host, endpoints.Unclaimed)
	server := host.Accept()
	expectOutboundEdges(t, p.Rig)
	p.doubt(host, endpoints.Confirmed)
	server.Expect("\x00")
	p.call(host, "\x01")
	host.Receive("\x01")
	first.Reset()
	expectOutboundEdges(t, p.Rig, fmt.Sprintf("%s: secured 0/0 connections, 0 requests; plaintext 1/2 connections, 0 requests to []", host.Address))
	if n := p.Snapshot().Other.Counts[stats.PlaintextConnections]; n != 2 {
		t.Errorf("%d plaintext connections were counted", n)
	}
}

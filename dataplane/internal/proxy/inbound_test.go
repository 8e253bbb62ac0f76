package proxy_test

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/secure"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

// applicationHello is the ClientHello of an application's own TLS.
func applicationHello(t *testing.T) string {
	near, far := net.Pipe()
	defer far.Close()
	go tls.Client(near, &tls.Config{ServerName: "server.test", NextProtos: []string{"h2"}}).HandshakeContext(t.Context()) //nolint:errcheck // it is left unanswered
	hello := make([]byte, 16<<10)
	n, err := far.Read(hello)
	if err != nil {
		t.Fatal(err)
	}
	return string(hello[:n])
}

func TestUnmeshedCallersWorkByDefault(t *testing.T) {
	m := newMesh(t, rig.Config{})
	p := m.pod(endpoints.InboundRule{})
	silent := p.callPlain("")
	m.Advance(5 * ms)
	p.app.Accept().Relay("220 ready\r\n", silent)

	hello := applicationHello(t)
	caller := p.callPlain(hello[:100])
	m.Advance(500 * ms)
	caller.Send(hello[100:])
	p.app.Receive(hello).Relay("\x16\x03\x03", caller)

	caller = p.callPlain(rig.Get("a"))
	p.app.Receive(rig.Get("a")).Relay(rig.OK("a"), caller)
	if got := p.stats(); got.Counts[stats.PlaintextCallers] != 3 || got.Requests[2] != 1 {
		t.Errorf("the counts are %v, and of requests %v", got.Counts, got.Requests)
	}
}

func TestApplicationsOwnTLSPassesInsideTheMeshs(t *testing.T) {
	_, s, p := meshedPair(t, "")
	hello := applicationHello(t)
	caller := s.Call(hello)
	p.app.Receive(hello).Relay("\x16\x03\x03", caller)
}

func TestPortDeclaredTCPIsNeverParsed(t *testing.T) {
	const odd = "GET / HTTP/1.1\r\nContent-Length: x\r\n\r\n"
	m := newMesh(t, rig.Config{})
	p := m.podWithoutRules()
	p.inbound.Apply(&endpoints.Inbound{Protocols: map[uint16]endpoints.Protocol{p.app.Address.Port(): endpoints.ProtocolTCP}})
	p.callPlain(odd)
	p.app.Receive(odd)
	m.Service(endpoints.ProtocolTCP, "", p.outside).Call(odd)
	p.app.Receive(odd)
}

func TestUnmeshedCallerSeesAClosedConnectionWhenNothingListens(t *testing.T) {
	p := newMesh(t, rig.Config{}).pod(endpoints.InboundRule{})
	p.app.Stop()
	p.callPlain(rig.Get("a")).ExpectFIN()
}

func TestStrictPortExplainsItselfToPlaintextCallers(t *testing.T) {
	m, _, p := meshedPair(t, "")
	p.callPlain(rig.Get("a")).ExpectRefusal(fault.Plaintext)
	client := m.Dial(p.outside.Address).Client()
	client.Say(h2Post + " content-type=application/grpc end")
	client.Hear("headers 1 ...grpc-status=7 ...mtls: Strict... end")
	p.callPlain(applicationHello(t)).ExpectReset()
	silent := p.callPlain("")
	m.Advance(9 * time.Second)
	silent.ExpectSilence()
	m.Advance(time.Second)
	silent.ExpectReset()
	p.app.ExpectNoDial()
	p.expectRefusals(fault.Plaintext)
}

func TestSidecarThatHasNeverHadItsRulesServesNobody(t *testing.T) {
	p := newMesh(t, rig.Config{}).podWithoutRules()
	p.service("").Call(rig.Get("a")).ExpectRefusal(fault.NoPolicy)
	plain := p.callPlain(rig.Get("a"))
	plain.ExpectRefusal(fault.NoPolicy)
	p.app.ExpectNoDial()
	p.setRule(endpoints.InboundRule{})
	plain.Send(rig.Get("b"))
	p.app.Receive(rig.Get("b"))
}

func TestAllowListAdmitsByAccountNamespaceOrNetwork(t *testing.T) {
	for name, c := range map[string]struct {
		allow            endpoints.AllowList
		meshed, unmeshed bool
	}{
		"nobody":            {},
		"the account":       {allow: endpoints.AllowList{Accounts: []endpoints.Account{clientAccount}}, meshed: true},
		"another account":   {allow: endpoints.AllowList{Accounts: []endpoints.Account{{Namespace: "other", Name: "client"}, serverAccount, {}}}},
		"the namespace":     {allow: endpoints.AllowList{Namespaces: []string{"shop"}}, meshed: true},
		"another namespace": {allow: endpoints.AllowList{Namespaces: []string{"other", ""}}},
		"the network":       {allow: endpoints.AllowList{Networks: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/29")}}, meshed: true, unmeshed: true},
		"another network":   {allow: endpoints.AllowList{Networks: []netip.Prefix{netip.MustParsePrefix("10.0.0.8/29")}}},
	} {
		t.Run(name, func(t *testing.T) {
			p := newMesh(t, rig.Config{}).pod(endpoints.InboundRule{Allow: &c.allow})
			expect := func(caller *rig.Peer, admitted bool) {
				t.Helper()
				if admitted {
					p.app.Receive(rig.Get("a"))
				} else {
					caller.ExpectRefusal(fault.Denied)
					p.expectRefusals(fault.Denied)
					p.app.ExpectNoDial()
				}
			}
			expect(p.service("").Call(rig.Get("a")), c.meshed)
			expect(p.callPlain(rig.Get("a")), c.unmeshed)
		})
	}
}

func TestAuditCountsLogsAndLetsThrough(t *testing.T) {
	m := newMesh(t, rig.Config{})
	p := m.pod(endpoints.InboundRule{Policy: "trial", AccessPolicies: "trial", Audit: new(endpoints.AllowList)})
	p.service("").Call(rig.Get("a"))
	p.app.Receive(rig.Get("a"))
	if n := p.stats().Counts[stats.Audited]; n != 1 || !strings.Contains(m.Log(), "source=10.0.0.7 account=shop/client policy=trial") {
		t.Errorf("%d callers were counted", n)
	}
}

func TestNewRuleEndsTheOpenConnectionsThatItForbids(t *testing.T) {
	m := newMesh(t, rig.Config{Loops: 2})
	p := m.pod(endpoints.InboundRule{})
	s := p.service("")
	plain := p.callPlain("\x00plain")
	plainServer := p.app.Receive("\x00plain")
	tunnel := s.Call("\x00meshed")
	tunnelServer := p.app.Receive("\x00meshed")
	caller := s.Call(rig.Get("a"))
	p.app.Receive(rig.Get("a")).Relay(rig.OK("a"), caller)

	p.setRule(endpoints.InboundRule{Strict: true})
	plain.ExpectReset()
	plainServer.ExpectReset()
	tunnel.Relay("on", tunnelServer)

	p.setRule(endpoints.InboundRule{Allow: new(endpoints.AllowList)})
	tunnel.ExpectReset()
	caller.Send(rig.Post("b"))
	caller.ExpectRefusal(fault.Denied)
}

func TestMaxRequestsBoundsAllCallersPortsAndProtocolsTogether(t *testing.T) {
	m := newMesh(t, rig.Config{})
	p := m.pod(endpoints.InboundRule{Policy: "bound", MaxRequests: 3})
	secondApp := m.Endpoint()
	abandoned := p.callPlain(rig.Get("abandoned"))
	first := p.app.Receive(rig.Get("abandoned"))
	abandoned.Reset()
	m.Service(endpoints.ProtocolAuto, "", p.port(secondApp)).Call(rig.Get("other-port"))
	second := secondApp.Receive(rig.Get("other-port"))
	client := p.service("").Dial().Client()
	client.Say(h2Post + " end")
	h2 := p.app.Accept().Server()
	h2.Hear(h2Post + " end")

	next := strings.Replace(h2Post, " 1 ", " 3 ", 1) + " end"
	client.Say(next)
	m.Advance(ms)
	p.callPlain(rig.Get("waiter"))
	h2.HearNothing()
	second.Send(rig.OK("done"))
	h2.Hear(next)
	p.app.ExpectNoDial()
	first.Send(rig.OK("late"))
	p.app.Receive(rig.Get("waiter"))
}

// A port that is not known to have taken a connection has no metrics but its errors.
func TestUsedPortKeepsItsMetricsWhenItsBoundComesAndGoes(t *testing.T) {
	m := newMesh(t, rig.Config{})
	p := m.pod(endpoints.InboundRule{})
	caller := p.callPlain(rig.Get("a"))
	p.app.Receive(rig.Get("a")).Relay(rig.OK("a"), caller)
	for _, rule := range []endpoints.InboundRule{{Policy: "bound", MaxRequests: 3}, {}} {
		p.setRule(rule)
		if got := m.SnapshotOf(p.sidecar).Services[0].Pool; !got.EverConnected || got.MaxRequests != rule.MaxRequests {
			t.Errorf("under %+v the port has %+v", rule, got)
		}
	}
}

// full is a pod whose one slot is taken, and whose queue is full if asked.
func full(m *mesh, waiters int) *meshedPod {
	p := m.pod(endpoints.InboundRule{Policy: "bound", MaxRequests: 1})
	p.callPlain(rig.Get("busy"))
	p.app.Receive(rig.Get("busy"))
	for range waiters {
		p.callPlain(rig.Get("waiter"))
	}
	return p
}

func TestPostThatAPodDidNotTakeGoesToAnother(t *testing.T) {
	stopped := func(m *mesh) *meshedPod {
		p := m.pod(endpoints.InboundRule{})
		p.app.Stop()
		return p
	}
	body := strings.Repeat("x", 30<<10)
	for name, unwilling := range map[string]func(*mesh) *meshedPod{
		"at its bound": func(m *mesh) *meshedPod { return full(m, 16) }, "not listening": stopped, "without rules": (*mesh).podWithoutRules,
	} {
		for protocol, call := range map[string]func(*rig.Listener, *meshedPod){
			"HTTP1": func(s *rig.Listener, p *meshedPod) {
				s.Call(rig.Post(body))
				p.app.Receive(rig.Post(body))
			},
			"HTTP2": func(s *rig.Listener, p *meshedPod) {
				s.Dial().Client().Say(h2Post, "data 1 body end")
				p.app.Accept().Server().Hear(h2Post, "data 1 body end")
			},
			"TCP": func(s *rig.Listener, p *meshedPod) {
				s.Call("\x00hello")
				p.app.Receive("\x00hello")
			},
		} {
			if protocol == "TCP" && name == "at its bound" { // which is on requests
				continue
			}
			t.Run(fmt.Sprint(protocol, " ", name), func(t *testing.T) {
				m := newMesh(t, rig.Config{})
				willing := m.pod(endpoints.InboundRule{})
				s := m.Service(endpoints.ProtocolAuto, "balancer.algorithm=RoundRobin", willing.outside, unwilling(m).outside)
				call(s, willing)
				if n := s.Figures().Stats.Counts[stats.Retries]; n != 1 {
					t.Errorf("%d retries, want the unwilling pod to have been tried first", n)
				}
			})
		}
	}
}

func TestCallerIsToldWhenTheOnlyPodIsBusyAndKeepsBothConnections(t *testing.T) {
	m := newMesh(t, rig.Config{})
	p := full(m, 0)
	s := p.service("")
	caller := s.Dial()
	for range 2 {
		caller.Send(rig.Post("a"))
		m.Await(func() bool { return m.SnapshotOf(p.sidecar).Services[0].Pool.Waiting == 1 })
		m.Advance(time.Second)
		caller.ExpectRefusal(fault.PeerBusy)
	}
	if n := p.stats().Counts[stats.Handshakes]; n != 1 {
		t.Errorf("%d handshakes", n)
	}
}

func TestOnlyAnAuthenticatedSidecarCanSayThatAPostWasNotDelivered(t *testing.T) {
	verdict := secure.VerdictFor(fault.ConnectRefused)
	for name, behind := range map[string]func(*mesh) (outside, app *rig.Endpoint){
		"an unmeshed server": func(m *mesh) (_, _ *rig.Endpoint) { e := m.Endpoint(); return e, e },
		"a meshed application": func(m *mesh) (_, _ *rig.Endpoint) {
			p := m.pod(endpoints.InboundRule{})
			return p.outside, p.app
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMesh(t, rig.Config{})
			outside, app := behind(m)
			s := m.Service(endpoints.ProtocolAuto, "", outside)
			caller := s.Call(rig.Post("a"))
			app.Receive(rig.Post("a")).Send(string(verdict.Bytes()))
			caller.ExpectRefusal(fault.BadReply)

			client := s.Dial().Client()
			client.Say(h2Post + " end")
			server := app.Accept().Server()
			server.Hear(h2Post + " end")
			server.Send(string(append([]byte{0, 0, 4, 3, 0, 0, 0, 0, 1, 0x57, 0x45, 0x49}, byte(verdict))))
			client.Hear("reset 1 INTERNAL_ERROR")
			server.HearNothing()
			app.ExpectNoDial()
		})
	}
}

func TestPodsCallToItselfObeysItsRules(t *testing.T) {
	m := newMesh(t, rig.Config{})
	app := m.Endpoint()
	app.Identity = rig.SPIFFE(clientAccount)
	inbound := m.Proxy.Inbound([]netip.Addr{app.Address.Addr()}, nil)
	if err := inbound.Listen(0); err != nil {
		t.Fatal(err)
	}
	s := m.Service(endpoints.ProtocolAuto, "", app)
	inbound.Apply(&endpoints.Inbound{Default: endpoints.InboundRule{Strict: true, Allow: &endpoints.AllowList{Accounts: []endpoints.Account{serverAccount}}}})
	s.Call(rig.Get("a")).ExpectRefusal(fault.Denied)
	inbound.Apply(&endpoints.Inbound{Default: endpoints.InboundRule{Strict: true}})
	caller := s.Call(rig.Get("a"))
	app.Receive(rig.Get("a")).Relay(rig.OK("a"), caller)
}

func TestPortScanLeavesABoundedTableAndKeepsRealPorts(t *testing.T) {
	m := newMesh(t, rig.Config{})
	p := m.pod(endpoints.InboundRule{})
	caller := p.callPlain(rig.Get("a"))
	p.app.Receive(rig.Get("a")).Relay(rig.OK("a"), caller)
	caller.Close()
	scanned := &rig.Endpoint{}
	door := p.port(scanned).Address
	p.setRule(endpoints.InboundRule{Strict: true})
	for port := range uint16(300) {
		scanned.Address = netip.AddrPortFrom(door.Addr(), 1+port)
		m.Dial(door).Close()
		m.Advance(ms)
	}
	all, kept := m.SnapshotOf(p.sidecar).Services, false
	for i := range all {
		kept = kept || all[i].Stats.Requests[2] == 1
	}
	if len(all) != 256 || !kept {
		t.Errorf("%d ports are known; the real one among them: %v", len(all), kept)
	}
}

func TestRefusedCallerCannotShutAPodByHoldingUnusedPorts(t *testing.T) {
	m, s, p := meshedPair(t, "")
	scanned := &rig.Endpoint{}
	door := p.port(scanned).Address
	for port := range uint16(256) {
		scanned.Address = netip.AddrPortFrom(door.Addr(), 1+port)
		caller := m.Dial(door)
		caller.Send(rig.Get("a"))
		caller.ExpectRefusal(fault.Plaintext)
	}
	s.Call(rig.Get("a"))
	p.app.Receive(rig.Get("a"))
}

func TestLargeUploadGetsPastAPodThatIsNotListening(t *testing.T) {
	m := newMesh(t, rig.Config{})
	willing, stopped := m.pod(endpoints.InboundRule{}), m.pod(endpoints.InboundRule{})
	stopped.app.Stop()
	upload := fmt.Sprintf("POST / HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s", 100<<10, strings.Repeat("x", 100<<10))
	m.Service(endpoints.ProtocolAuto, "balancer.algorithm=RoundRobin", willing.outside, stopped.outside).Call(upload)
	willing.app.Receive(upload)
	stopped.expectRefusals(fault.ConnectRefused)
}

func TestInboundSideRunsNothingTwiceAndPassesTheApplicationsCloseOn(t *testing.T) {
	m := newMesh(t, rig.Config{})
	p := m.pod(endpoints.InboundRule{})
	caller := p.callPlain(rig.Get("a"))
	p.app.Receive(rig.Get("a")).Close()
	caller.ExpectFIN()
	p.app.ExpectNoDial()

	caller = p.callPlain(rig.Get("b"))
	server := p.app.Receive(rig.Get("b"))
	server.Relay(rig.OK("b"), caller)
	m.Advance(time.Hour)
	server.ExpectSilence()
	server.Close()
	caller.ExpectFIN()
}

func TestCancelledPostThatRanIsNotCalledUndelivered(t *testing.T) {
	p := newMesh(t, rig.Config{}).pod(endpoints.InboundRule{Policy: "bound", MaxRequests: 10})
	s := p.service("pool.maxConnections=10")
	caller := s.Call(rig.Post("a"))
	server := p.app.Receive(rig.Post("a"))
	caller.CloseWrite()
	server.ExpectFIN()
	server.Close()
	caller.ExpectFIN()
	if pool := s.Figures().Pool; pool.Slots != 1 {
		t.Errorf("the caller's pool has %+v, want the slot still counted", pool)
	}
}

func TestCallThatItsServerResetsAtTheDeadlineKeepsItsSlotForAWhile(t *testing.T) {
	m := newMesh(t, rig.Config{})
	p := m.pod(endpoints.InboundRule{Policy: "bound", MaxRequests: 1})
	call := h2Post + " content-type=application/grpc grpc-timeout=50m end"
	client := m.Dial(p.outside.Address).Client()
	client.Say(call)
	server := p.app.Accept().Server()
	server.Hear(call)
	m.Advance(50 * ms)
	server.Pass(client, "reset 1 CANCEL")
	next := strings.Replace(call, " 1 ", " 3 ", 1)
	client.Say(next)
	m.Advance(499 * ms)
	server.HearNothing()
	m.Advance(ms)
	server.Hear(next)
}

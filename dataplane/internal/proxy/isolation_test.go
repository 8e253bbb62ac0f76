package proxy_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

func TestNoConnectionToTheApplicationCarriesTwoCallers(t *testing.T) {
	for name, rule := range map[string]endpoints.InboundRule{"unbounded": {}, "bounded": {Policy: "bound", MaxRequests: 1}} {
		t.Run(name, func(t *testing.T) {
			m := newMesh(t, rig.Config{})
			p := m.pod(rule)
			// Each service has a pool of its own, as each calling pod has.
			trusting := func(request string) *rig.Peer { return p.service("pool.sharing=Always").Call(request) }
			var callers, servers []*rig.Peer
			for i, call := range []func(string) *rig.Peer{trusting, trusting, p.callPlain, p.callPlain} {
				callers, servers = append(callers, call(rig.Get("a"))), append(servers, p.app.Receive(rig.Get("a")))
				servers[i].Relay(rig.OK("a"), callers[i])
			}
			for i := range callers {
				callers[i].Relay(rig.Get("b"), servers[i])
				servers[i].Relay(rig.OK("b"), callers[i])
			}
			callers[3].Close()
			servers[3].ExpectFIN()
		})
	}
}

func TestOnePodsIdleConnectionToTheApplicationMakesWayForAnothers(t *testing.T) {
	m := newMesh(t, rig.Config{})
	p := m.pod(endpoints.InboundRule{})
	first := p.service("").Call(rig.Get("a"))
	server := p.app.Receive(rig.Get("a"))
	server.Relay(rig.OK("a"), first)
	first.Close()
	p.service("").Call(rig.Get("b"))
	p.app.Receive(rig.Get("b"))
	m.Advance(pool.StarvationDelay)
	server.ExpectFIN()
}

func TestNoHTTP2ConnectionToTheApplicationCarriesTwoCallers(t *testing.T) {
	m := newMesh(t, rig.Config{})
	p := m.pod(endpoints.InboundRule{})
	trusting := func(string) *rig.Peer { return p.service("pool.sharing=Always").Dial() }
	for _, dial := range []func(string) *rig.Peer{trusting, trusting, p.callPlain, p.callPlain} {
		dial("").Client().Say(h2Post + " end")
		p.app.Accept().Server().Hear(h2Post + " end")
	}
}

func TestConnectionDialledForASilentCallerServesNoOther(t *testing.T) {
	m := newMesh(t, rig.Config{})
	p := m.pod(endpoints.InboundRule{})
	silent := p.callPlain("")
	m.Advance(5 * ms)
	own := p.app.Accept()
	silent.Send("GET /a HTTP/1.1\r\n")
	p.callPlain(rig.Get("b"))
	p.app.Receive(rig.Get("b"))
	silent.Send("Host: test\r\n\r\n")
	own.Expect(rig.Get("a"))
}

func TestUnreadBodyEndsWithItsCallerThroughBothSidecars(t *testing.T) {
	_, s, p := meshedPair(t, "")
	first := s.Call(rig.Post("secret"))
	server := p.app.Receive(rig.Post("secret"))
	server.Relay(rig.Reply(401, "no"), first)
	s.Call(rig.Get("a"))
	p.app.Receive(rig.Get("a"))
	first.Close()
	server.ExpectFIN()
}

func TestCallersSidecarLearnsOfTheApplicationsStrayBytes(t *testing.T) {
	m, s, p := meshedPair(t, "")
	first := s.Call(rig.Get("a"))
	server := p.app.Receive(rig.Get("a"))
	server.Relay(rig.OK("a"), first)
	m.Advance(500 * ms)
	server.Send("tail")
	server.ExpectFIN()
	for range 3 {
		caller := s.Call(rig.Get("b"))
		p.app.Receive(rig.Get("b")).Relay(rig.OK("b"), caller)
		caller.ExpectSilence()
	}
}

func TestChallengeToACallerThatClosesLeavesNoWayPastMaxRequests(t *testing.T) {
	m := newMesh(t, rig.Config{})
	p := m.pod(endpoints.InboundRule{Policy: "bound", MaxRequests: 1})
	s := p.service("")
	warm := s.Call(rig.Get("a"))
	server := p.app.Receive(rig.Get("a"))
	server.Relay(rig.OK("a"), warm)
	challenged := s.Call("GET /a HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n")
	server.Expect(rig.Get("a"))
	server.Send(rig.Reply(401, "", "WWW-Authenticate: Negotiate"))
	challenged.Expect(rig.Reply(401, "", "WWW-Authenticate: Negotiate", "Connection: close"))

	p.callPlain(rig.Get("busy"))
	p.app.Receive(rig.Get("busy"))
	s.Call(rig.Get("waiter"))
	server.ExpectFIN()
	if !m.Await(func() bool { return m.SnapshotOf(p.sidecar).Services[0].Pool.Waiting == 1 }) {
		t.Error("the second request does not wait for the slot")
	}
}

func TestTunnelOfAnAccountThatIsNoLongerAllowedEndsAfterAPortScan(t *testing.T) {
	m := newMesh(t, rig.Config{})
	allow := &endpoints.AllowList{Accounts: []endpoints.Account{clientAccount}}
	p := m.pod(endpoints.InboundRule{Allow: allow})
	caller := p.service("").Call("\x00open")
	p.app.Receive("\x00open")

	// The port has another pool now, which has seen no connection.
	p.setRule(endpoints.InboundRule{Allow: allow, Policy: "bound", MaxRequests: 1})
	p.scanPorts()
	p.setRule(endpoints.InboundRule{Allow: new(endpoints.AllowList)})
	caller.ExpectReset()
}

func TestCallerIsHeldToTheLatestRulesAfterItsPortHasLeftTheTable(t *testing.T) {
	m := newMesh(t, rig.Config{})
	p := m.pod(endpoints.InboundRule{})
	p.app.Stop()
	caller := p.callPlain("GET /a HTTP/1.1\r\n")
	p.scanPorts()
	p.setRule(endpoints.InboundRule{Strict: true})
	caller.ExpectReset()
	if want := "cause=" + fault.Plaintext.String(); !strings.Contains(m.Log(), want) {
		t.Errorf("the log lacks %s", want)
	}
}

// scanPorts calls more of them than the table of targets has room for.
func (p *meshedPod) scanPorts() {
	scanned := &rig.Endpoint{}
	door := p.port(scanned).Address
	for port := range uint16(300) {
		p.mesh.Advance(ms)
		scanned.Address = netip.AddrPortFrom(door.Addr(), 1+port)
		p.mesh.Dial(door).Close()
	}
	p.mesh.Settle()
}

package proxy_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/proxy"
	"github.com/weirmesh/weir/dataplane/internal/rig"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

// pod is a sidecar with the test as its controller and its redirect. An
// endpoint of the rig's stands at each original address, as kube-proxy would.
type pod struct {
	*rig.Rig
	t          *testing.T
	outbound   *proxy.Outbound
	listener   *netpoll.Listener
	original   netip.AddrPort // of the next caller
	subscribed map[netip.AddrPort]bool
}

func newPod(t *testing.T) *pod {
	p := &pod{Rig: rig.New(t, rig.Config{}), t: t, subscribed: make(map[netip.AddrPort]bool)}
	p.outbound = proxy.NewOutbound(p.Proxy, p)
	p.outbound.SetConnected(true)
	var err error
	if p.listener, err = p.Group.Loops()[0].Listen(netip.MustParseAddrPort("127.0.0.1:0"), p); err != nil {
		t.Fatal(err)
	}
	return p
}

func (p *pod) Subscribe(a netip.AddrPort)   { p.subscribed[a] = true }
func (p *pod) Unsubscribe(a netip.AddrPort) { delete(p.subscribed, a) }
func (p *pod) Accepted(c *netpoll.Conn)     { p.outbound.Serve(c, p.original) }
func (p *pod) AcceptFailed(err error)       { p.t.Error(err) }

func (p *pod) call(to *rig.Endpoint, request string) *rig.Peer {
	p.original = to.Address
	caller := p.Dial(p.listener.Addr())
	if request != "" {
		caller.Send(request)
	}
	p.Settle()
	return caller
}

var web = endpoints.ServiceID{Namespace: "shop", Name: "web", Port: 80}

func (p *pod) announce(address *rig.Endpoint, id endpoints.ServiceID, policy string, members ...*rig.Endpoint) {
	u := endpoints.Update{
		Address:  address.Address,
		Service:  &endpoints.Service{ID: id, Protocol: endpoints.ProtocolAuto, Policy: p.Policy(policy)},
		Snapshot: true,
	}
	for _, m := range members {
		u.Added = append(u.Added, m.Endpoint)
	}
	p.outbound.Apply(&u)
}

func (p *pod) disown(address *rig.Endpoint) {
	p.outbound.Apply(&endpoints.Update{Address: address.Address, Snapshot: true})
}

func TestFirstCallerWaitsForTheControllersAnswer(t *testing.T) {
	p := newPod(t)
	clusterIP, member := p.Endpoint(), p.Endpoint()
	caller := p.call(clusterIP, rig.Get("a"))
	if !p.subscribed[clusterIP.Address] {
		t.Fatal("the sidecar did not subscribe")
	}
	p.announce(clusterIP, web, "", member)
	member.Receive(rig.Get("a")).Relay(rig.OK("a"), caller)
	clusterIP.ExpectNoDial()
}

func TestAddressOfNoServiceIsTunnelledAndItsRefusalIsAReset(t *testing.T) {
	p := newPod(t)
	outside := p.Endpoint()
	caller := p.call(outside, "GET / HTTP/1.1\r\nbad header\r\n\r\n")
	p.disown(outside)
	outside.Receive("GET / HTTP/1.1\r\nbad header\r\n\r\n").Relay("anything", caller)
	outside.Stop()
	p.call(outside, "").ExpectReset()
}

func TestTunnelToAnOutsideAddressHasNoConnectTimeout(t *testing.T) {
	p := newPod(t)
	outside := p.Endpoint()
	outside.Blackhole()
	caller := p.call(outside, "")
	p.disown(outside)
	p.Advance(time.Hour)
	caller.ExpectSilence()
}

func TestCallerGoesToItsOwnAddressWhenTheControllerIsSlowOrGone(t *testing.T) {
	for name, giveUp := range map[string]func(*pod){
		"slow": func(p *pod) { p.Advance(2 * time.Second) },
		"gone": func(p *pod) { p.outbound.SetConnected(false) },
	} {
		t.Run(name, func(t *testing.T) {
			p := newPod(t)
			clusterIP := p.Endpoint()
			p.call(clusterIP, rig.Get("a"))
			clusterIP.ExpectNoDial()
			giveUp(p)
			clusterIP.Receive(rig.Get("a"))
			if n := p.Snapshot().Other.Counts[stats.Fallbacks]; n != 1 {
				t.Errorf("%d fallbacks were counted", n)
			}
		})
	}
}

func TestKnownEndpointsServeWithoutAControllerUntilTheyAllFail(t *testing.T) {
	p := newPod(t)
	clusterIP, member := p.Endpoint(), p.Endpoint()
	caller := p.call(clusterIP, rig.Get("a"))
	p.announce(clusterIP, web, "", member)
	server := member.Receive(rig.Get("a"))
	server.Relay(rig.OK("a"), caller)
	caller.Close()
	p.outbound.SetConnected(false)
	p.Advance(time.Hour)

	caller = p.call(clusterIP, rig.Post("b"))
	server = member.Receive(rig.Post("b"))
	server.Relay(rig.OK("b"), caller)
	member.Stop()
	server.Close()
	p.Settle()
	caller.Send(rig.Post("c"))
	clusterIP.Receive(rig.Post("c")).Relay(rig.OK("c"), caller)

	p.outbound.SetConnected(true)
	caller.Send(rig.Post("d"))
	caller.ExpectRefusal(fault.ConnectRefused)
}

func TestClusterIPAndPodIPShareOneBound(t *testing.T) {
	p := newPod(t)
	clusterIP, member := p.Endpoint(), p.Endpoint()
	p.call(clusterIP, rig.Get("balanced"))
	p.announce(clusterIP, web, "pool.maxConnections=1", member)
	server := member.Receive(rig.Get("balanced"))
	p.call(member, rig.Get("direct"))
	p.announce(member, web, "pool.maxConnections=1", member)
	member.ExpectNoDial()
	server.Send(rig.OK("done"))
	server.Expect(rig.Get("direct"))
}

func TestIdleCallerIsClosedWhenItsAddressGoes(t *testing.T) {
	p := newPod(t)
	member := p.Endpoint()
	idle, busy := p.call(member, rig.Get("a")), p.call(member, "")
	p.announce(member, web, "", member)
	server := member.Receive(rig.Get("a"))
	server.Relay(rig.OK("a"), idle)
	busy.Relay(rig.Get("b"), server)

	p.disown(member)
	idle.ExpectFIN()
	server.Relay(rig.OK("b"), busy)
	busy.ExpectFIN()
}

func TestAddressThatPassesToAnotherServiceLeadsThere(t *testing.T) {
	p := newPod(t)
	clusterIP, old, current := p.Endpoint(), p.Endpoint(), p.Endpoint()
	caller := p.call(clusterIP, rig.Get("a"))
	p.announce(clusterIP, web, "", old)
	server := old.Receive(rig.Get("a"))
	server.Relay(rig.OK("a"), caller)

	p.announce(clusterIP, endpoints.ServiceID{Namespace: "shop", Name: "other", Port: 80}, "", current)
	server.ExpectFIN()
	caller.Send(rig.Get("b"))
	current.Receive(rig.Get("b"))
	if p.Figures(web) != nil {
		t.Error("the old service still has metrics")
	}
}

func TestPodThatReusesAnAddressGetsANewPool(t *testing.T) {
	p := newPod(t)
	clusterIP, member := p.Endpoint(), p.Endpoint()
	caller := p.call(clusterIP, rig.Get("a"))
	p.announce(clusterIP, web, "", member)
	server := member.Receive(rig.Get("a"))
	server.Relay(rig.OK("a"), caller)

	member.UID = "successor"
	p.announce(clusterIP, web, "", member)
	server.ExpectFIN()
}

func TestUnusedAddressExpiresWithItsService(t *testing.T) {
	p := newPod(t)
	clusterIP, member := p.Endpoint(), p.Endpoint()
	caller := p.call(clusterIP, rig.Get("a"))
	p.announce(clusterIP, web, "", member)
	member.Receive(rig.Get("a")).Relay(rig.OK("a"), caller)
	p.Advance(time.Hour)
	if len(p.subscribed) != 1 {
		t.Fatal("it expired while a caller was connected")
	}
	caller.Close()
	p.Advance(5 * time.Minute)
	if len(p.subscribed) != 0 || p.Figures(web) != nil {
		t.Error("it is still followed")
	}
}

func TestDialToTheProxysOwnPortMakesNoLoop(t *testing.T) {
	p := newPod(t)
	port := p.listener.Addr().Port()
	p.listener.Close()
	if err := p.outbound.Listen(port); err != nil {
		t.Fatal(err)
	}
	p.Dial(netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), port)).ExpectReset()
	if s := p.Snapshot(); s.Other.Errors[fault.Loop] != 1 || len(p.subscribed) != 0 {
		t.Errorf("%d loops were counted, and %d addresses followed", s.Other.Errors[fault.Loop], len(p.subscribed))
	}
}

func TestWaiterForAPodIPIsNotOvertakenByThoseForTheClusterIP(t *testing.T) {
	p := newPod(t)
	clusterIP, member := p.Endpoint(), p.Endpoint()
	p.call(clusterIP, rig.Get("busy"))
	p.announce(clusterIP, web, "pool.maxConnections=1", member)
	server := member.Receive(rig.Get("busy"))
	p.call(member, rig.Get("direct"))
	p.announce(member, web, "pool.maxConnections=1", member)
	p.Advance(ms)
	p.call(clusterIP, rig.Get("later"))
	server.Send(rig.OK("done"))
	server.Expect(rig.Get("direct"))
}

package proxy_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/accept/outbound"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

// pod is a sidecar with the test as its controller and its redirect. An
// endpoint of the rig's stands at each original address, as kube-proxy would.
type pod struct {
	*rig.Rig
	t          *testing.T
	outbound   *outbound.Outbound
	listener   *netpoll.Listener
	original   netip.AddrPort // of the next caller
	subscribed map[netip.AddrPort]bool
	followed   map[endpoints.ServiceID]bool
	confirms   int
}

func newPod(t *testing.T) *pod { return newPodWith(t, rig.Config{}) }

func newPodWith(t *testing.T, config rig.Config) *pod {
	p := &pod{Rig: rig.New(t, config), t: t, subscribed: make(map[netip.AddrPort]bool), followed: make(map[endpoints.ServiceID]bool)}
	p.outbound = p.Proxy.Outbound(p, endpoints.PresumedNetworks(nil))
	p.outbound.SetConnected(true)
	var err error
	if p.listener, err = p.Group.Loops()[0].Listen(netip.MustParseAddrPort("127.0.0.1:0"), p); err != nil {
		t.Fatal(err)
	}
	return p
}

func (p *pod) Subscribe(a netip.AddrPort)                 { p.subscribed[a] = true }
func (p *pod) SubscribeByName(name endpoints.ServiceID)   { p.followed[name] = true }
func (p *pod) UnsubscribeByName(name endpoints.ServiceID) { delete(p.followed, name) }
func (p *pod) Confirm(netip.AddrPort)                     { p.confirms++ }
func (p *pod) Unsubscribe(a netip.AddrPort)               { delete(p.subscribed, a) }
func (p *pod) Accepted(c *netpoll.Conn)                   { p.outbound.Serve(c, p.original) }
func (p *pod) AcceptFailed(err error)                     { p.t.Error(err) }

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

func TestUnmeshedEndpointsServeWithoutAControllerAndHaveNoFallback(t *testing.T) {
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
	caller.ExpectRefusal(fault.ConnectRefused)
	clusterIP.ExpectNoDial() // where a meshed pod may have taken the member's place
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

func TestIdleAddressIsFollowedUntilNothingIsThere(t *testing.T) {
	p := newPod(t)
	clusterIP, member, database := p.Endpoint(), p.Endpoint(), p.Endpoint()
	caller := p.call(clusterIP, rig.Get("a"))
	p.announce(clusterIP, web, "", member)
	member.Receive(rig.Get("a")).Relay(rig.OK("a"), caller)
	caller.Close()
	p.call(database, "").Close()
	p.disown(database)
	p.Advance(24 * time.Hour)
	if len(p.subscribed) != 2 {
		t.Fatalf("only %v are still followed", p.subscribed)
	}
	p.doubt(clusterIP, endpoints.Reserved)
	p.Settle()
	if p.subscribed[clusterIP.Address] || p.Figures(web) != nil {
		t.Error("a Service that has gone is still followed")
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

// The controller's update is a posted task. It runs in the same turn as the accept.
func TestAddressThatLosesItsServiceAsACallerArrivesGetsNoPlaintext(t *testing.T) {
	p := newPod(t)
	address := p.Endpoint()
	p.call(address, "").Reset()
	p.announce(address, web, "", p.meshedEndpoint())
	p.Settle()

	caller := p.Dial(p.listener.Addr())
	_, _ = caller.Offer([]byte(rig.Get("secret")))
	p.Group.Loops()[0].Post(func() {
		p.outbound.Apply(&endpoints.Update{Address: address.Address, Snapshot: true, Doubt: endpoints.Reserved})
	})
	p.Settle()
	if server := address.Poll(); server != nil {
		server.ExpectSilence()
	}
}

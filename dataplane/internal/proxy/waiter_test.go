package proxy_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/debugapi"
)

const (
	lookupTimeout = 15 * time.Second
	clientHello   = "\x16\x03"
)

func (p *pod) doubt(address *rig.Endpoint, doubt endpoints.Doubt) {
	p.outbound.Apply(&endpoints.Update{Address: address.Address, Snapshot: true, Doubt: doubt})
}

// meshedEndpoint also gives the pod the certificate that it needs to call it.
func (p *pod) meshedEndpoint() *rig.Endpoint {
	if err := p.Proxy.Identity().Set(p.Authority().Issue(clientAccount)); err != nil {
		p.t.Fatal(err)
	}
	e := p.Endpoint()
	e.Identity = rig.SPIFFE(serverAccount)
	return e
}

func TestAddressThatMayBeMeshedIsRefusedByNameAfterTheWait(t *testing.T) {
	for name, trouble := range map[string]func(*pod, *rig.Endpoint){
		"the controller is slow":           func(*pod, *rig.Endpoint) {},
		"the controller is away":           func(p *pod, _ *rig.Endpoint) { p.outbound.SetConnected(false) },
		"the controller knows nothing yet": func(p *pod, e *rig.Endpoint) { p.doubt(e, endpoints.Reserved) },
	} {
		t.Run(name, func(t *testing.T) {
			p := newPodWith(t, rig.Config{Loops: 2})
			clusterIP := p.Endpoint()
			first := p.call(clusterIP, rig.Post("secret"))
			trouble(p, clusterIP)
			second, binary, silent := p.call(clusterIP, rig.Get("secret")), p.call(clusterIP, "\x00secret"), p.call(clusterIP, "")
			p.Advance(lookupTimeout - ms)
			first.ExpectSilence()
			p.Advance(ms)
			first.ExpectRefusal(fault.Unverified)
			second.ExpectRefusal(fault.Unverified)
			binary.ExpectReset()
			silent.ExpectReset()
			if n := p.Snapshot().Other.Errors[fault.Unverified]; n != 4 {
				t.Errorf("%d refusals were counted", n)
			}
			p.Advance(2 * time.Second)
			second.ExpectFIN() // so that its next request asks again
			clusterIP.ExpectNoDial()
		})
	}
}

func TestFirstCallWhileTheStreamIsRenewedIsSecuredAndBalanced(t *testing.T) {
	p := newPod(t)
	before, during := p.Endpoint(), p.Endpoint()
	p.call(before, rig.Post("secret"))
	p.outbound.SetConnected(false)
	p.call(during, rig.Post("secret"))
	p.Advance(10 * time.Second)
	p.outbound.SetConnected(true)
	for _, clusterIP := range []*rig.Endpoint{before, during} {
		clusterIP.ExpectNoDial()
		member := p.meshedEndpoint() // one for each, or they would share a handshake
		p.announce(clusterIP, web, "", member)
		member.Accept().Expect(clientHello)
	}
}

var elsewhere = endpoints.Networks{{Prefixes: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}}}

func TestOutsideHostNeedsNoControllerAndIsSoonForgotten(t *testing.T) {
	p := newPod(t)
	p.outbound.SetConnected(false)
	outside, another := p.Endpoint(), p.Endpoint()
	early := p.call(outside, "early")
	outside.ExpectNoDial() // until the networks are known, it may be inside
	p.outbound.SetNetworks(elsewhere)
	servers := []*rig.Peer{outside.Receive("early")}
	later := p.call(another, "later")
	for _, peer := range append(servers, another.Receive("later"), early, later) {
		peer.Reset()
	}
	p.Advance(5 * time.Minute)
	if len(p.subscribed) != 0 {
		t.Errorf("%v are followed", p.subscribed)
	}
}

func TestOutsideAddressGetsItsPolicyUnlessTheControllerIsSlow(t *testing.T) {
	p := newPod(t)
	p.outbound.SetNetworks(elsewhere)
	listed, other := p.Endpoint(), p.Endpoint()
	caller := p.call(listed, rig.Get("a"))
	p.announce(listed, web, "", listed)
	listed.Receive(rig.Get("a")).Relay(rig.OK("a"), caller)
	if n := p.Figures(web).Stats.Requests[2]; n != 1 {
		t.Errorf("the service has counted %d requests", n)
	}

	p.call(other, "first")
	p.Advance(250 * ms)
	other.Receive("first")
	p.call(other, "second")
	other.Receive("second")

	p.outbound.SetNetworks(endpoints.PresumedNetworks(nil))
	p.call(other, "secret")
	other.ExpectNoDial()
}

func TestPlainTunnelEndsOnceItsAddressIsFoundToBeMeshed(t *testing.T) {
	p := newPod(t)
	p.outbound.SetNetworks(elsewhere)
	p.outbound.SetConnected(false)
	balancer, database := p.Endpoint(), p.Endpoint()
	leaking, harmless := p.call(balancer, "a"), p.call(database, "a")
	balancer.Receive("a")
	server := database.Receive("a")
	p.Advance(time.Hour)
	p.outbound.SetConnected(true)
	p.announce(balancer, web, "", p.meshedEndpoint())
	p.announce(database, endpoints.ServiceID{Name: "database"}, "", database)
	leaking.ExpectReset()
	harmless.Relay("b", server)
}

func TestRequestWhoseCallerGaveUpWaitingNeverRuns(t *testing.T) {
	p := newPod(t)
	clusterIP, member := p.Endpoint(), p.Endpoint()
	halfClosed := p.call(clusterIP, rig.Get("wanted"))
	halfClosed.CloseWrite()
	impatient, oneWay := p.call(clusterIP, rig.Post("unwanted")), p.call(clusterIP, "\x00log line")
	p.Advance(time.Second)
	impatient.Close()
	oneWay.Close()
	p.Settle()
	p.announce(clusterIP, web, "", member)
	member.Receive(rig.Get("wanted"))
	member.Receive("\x00log line")
	member.ExpectNoDial()
	if n := p.Snapshot().Other.Errors[fault.Unverified]; n != 1 {
		t.Errorf("%d refusals were counted", n)
	}
}

func TestUploadWhoseCallerGaveUpWaitingNeverArrivesWhole(t *testing.T) {
	for name, c := range map[string]struct {
		body, buffers int
		closeIsSeen   bool // during the wait
	}{
		"read ahead":              {1 << 20, 64 << 20, true},
		"with no memory for that": {200 << 10, 256 << 10, false},
	} {
		for _, leaves := range []bool{false, true} {
			p := newPodWith(t, rig.Config{BufferLimit: c.buffers})
			clusterIP, member := p.Endpoint(), p.Endpoint()
			upload := fmt.Sprintf("POST / HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n%s", c.body, strings.Repeat("x", c.body))
			caller := p.call(clusterIP, upload)
			p.Advance(time.Second)
			if leaves {
				caller.Close()
			}
			if leaves && c.closeIsSeen && !p.Await(func() bool { return p.Snapshot().Other.Errors[fault.Unverified] == 1 }) {
				t.Errorf("%s: the close was not seen", name)
			}
			p.announce(clusterIP, web, "", member)
			p.Settle()
			whole := false
			if server := member.Poll(); server != nil {
				server.Await(func() bool { return len(server.In) == len(upload) })
				whole = string(server.In) == upload
			}
			if whole == leaves {
				t.Errorf("%s: the caller left: %v; its upload arrived whole: %v", name, leaves, whole)
			}
		}
	}
}

func TestWaitLengthensWhenItsAddressComesInsideTheNetworks(t *testing.T) {
	p := newPod(t)
	p.outbound.SetNetworks(elsewhere)
	clusterIP, member := p.Endpoint(), p.Endpoint()
	p.call(clusterIP, rig.Get("a"))
	p.outbound.SetNetworks(endpoints.PresumedNetworks(nil))
	p.Advance(lookupTimeout - ms)
	p.announce(clusterIP, web, "", member)
	member.Receive(rig.Get("a"))
}

func TestFullTableFollowsAnOutsideAddressThatHasATunnel(t *testing.T) {
	const room = 8
	p := newPodWith(t, rig.Config{MaxConnections: 5 * room})
	p.outbound.SetNetworks(elsewhere)
	p.outbound.SetConnected(false)
	balancer := p.Endpoint()
	leaking := p.call(balancer, "a")
	balancer.Receive("a")
	for range room {
		host := p.Endpoint()
		p.call(host, "a").Reset()
		p.Settle()
	}
	p.outbound.SetConnected(true)
	p.announce(balancer, web, "", p.meshedEndpoint())
	leaking.ExpectReset()
}

func TestPodThatHasNotReportedItsIPIsSentNothingUntilItHas(t *testing.T) {
	p := newPod(t)
	starting := p.meshedEndpoint()
	starting.Stop()
	early := p.call(starting, rig.Post("secret"))
	p.doubt(starting, endpoints.Unclaimed)
	early.ExpectReset()

	starting.Start()
	p.call(starting, rig.Post("secret"))
	unused := starting.Accept()
	if !p.Await(func() bool { return p.confirms == 1 }) {
		t.Fatal("the controller was not asked what had accepted")
	}
	p.announce(starting, web, "", starting)
	unused.ExpectFIN()
	starting.Accept().Expect(clientHello)
}

func TestFailedDialOfAnUnclaimedAddressIsTapped(t *testing.T) {
	p := newPod(t)
	watcher, nobody := openTap(t, p.Rig, debugapi.Filter{}), p.Endpoint()
	nobody.Stop()
	caller := p.call(nobody, "query")
	p.doubt(nobody, endpoints.Unclaimed)
	caller.ExpectReset()
	if got := onlyEvent(t, p.Rig, watcher); got.Outcome != debugapi.Refused || got.Cause != fault.ConnectRefused.String() || got.Endpoint != nobody.Address {
		t.Errorf("got %+v", got)
	}
}

func TestHostAmongThePodsIsConfirmedOnceAndThenNeedsNoController(t *testing.T) {
	p := newPod(t)
	database := p.Endpoint()
	caller := p.call(database, "query")
	p.doubt(database, endpoints.Unclaimed)
	server := database.Accept()
	server.Send("greeting")
	server.ExpectSilence()
	p.doubt(database, endpoints.Confirmed)
	server.Expect("query")
	caller.Expect("greeting")

	p.doubt(database, endpoints.Confirmed) // as on the next stream
	p.outbound.SetConnected(false)
	p.Advance(time.Hour)
	p.call(database, "again")
	database.Receive("again")
	if p.confirms != 1 {
		t.Errorf("it was confirmed %d times", p.confirms)
	}
}

func TestConfirmationThatNoDialBearsOutIsIgnored(t *testing.T) {
	p := newPod(t)
	address := p.Endpoint()
	caller := p.call(address, rig.Get("a"))
	p.doubt(address, endpoints.Unclaimed)
	unused := address.Accept()
	p.Advance(lookupTimeout)
	caller.ExpectRefusal(fault.Unverified)
	unused.ExpectFIN()

	p.doubt(address, endpoints.Confirmed) // by now the host may have gone, and a pod may come
	p.call(address, rig.Get("b"))
	address.Accept().ExpectSilence()
}

func TestFullTableGivesUpWhatItNeedsLeastAndNeverPassesThrough(t *testing.T) {
	const room = 8
	p := newPodWith(t, rig.Config{MaxConnections: 5 * room})
	member, idle, host, extra := p.Endpoint(), p.Endpoint(), p.Endpoint(), p.Endpoint()
	hold := func(clusterIP *rig.Endpoint) *rig.Peer {
		caller := p.call(clusterIP, "")
		p.announce(clusterIP, web, "", member)
		return caller
	}
	hold(idle).Reset()
	p.call(host, "")
	p.disown(host)
	for range room - 2 {
		hold(p.Endpoint())
	}

	p.outbound.SetConnected(false)
	p.call(extra, rig.Get("a")).ExpectRefusal(fault.Unverified)
	p.outbound.SetConnected(true)
	hold(p.Endpoint())
	if !p.subscribed[idle.Address] || p.subscribed[host.Address] {
		t.Error("a Service did not outlast a plain address")
	}
	hold(p.Endpoint())
	p.call(extra, rig.Get("b")).ExpectRefusal(fault.OutOfResources)
	extra.ExpectNoDial()
}

func TestOldestWaiterMakesRoomForTheNewest(t *testing.T) {
	const waiters = 10
	p := newPodWith(t, rig.Config{MaxConnections: 4 * waiters})
	dead, healthy, member := p.Endpoint(), p.Endpoint(), p.Endpoint()
	var callers []*rig.Peer
	for range waiters {
		callers = append(callers, p.call(dead, rig.Get("a")))
	}
	callers[0].ExpectSilence()
	p.call(healthy, rig.Get("b"))
	callers[0].ExpectRefusal(fault.Unverified)
	callers[1].ExpectSilence()
	p.announce(healthy, web, "", member)
	member.Receive(rig.Get("b"))
}

func TestFallbackIsSecuredOrNotTaken(t *testing.T) {
	for name, c := range map[string]struct {
		history [][]bool // of whether each endpoint is meshed
		secured bool
	}{
		"never any endpoint":    {[][]bool{{}}, false},
		"meshed, then unmeshed": {[][]bool{{true}, {false}}, false},
		"mixed":                 {[][]bool{{false, false, true}}, true},
		"meshed, then none":     {[][]bool{{true}, {}}, true},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPod(t)
			clusterIP := p.Endpoint()
			p.call(clusterIP, "").Reset()
			for _, meshed := range c.history {
				members := make([]*rig.Endpoint, len(meshed))
				for i := range members {
					members[i] = p.meshedEndpoint()
					if !meshed[i] {
						members[i].Identity = ""
					}
					members[i].Stop()
				}
				p.announce(clusterIP, web, "", members...)
			}
			p.outbound.SetConnected(false)
			caller := p.call(clusterIP, rig.Post("secret"))
			if c.secured {
				clusterIP.Accept().Expect(clientHello)
			} else {
				caller.Expect("HTTP/1.1 50")
				clusterIP.ExpectNoDial()
			}
		})
	}
}

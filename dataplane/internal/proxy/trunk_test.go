package proxy_test

import (
	"bytes"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/mux"
	"github.com/weirmesh/weir/dataplane/internal/proxy"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

type openTunnel struct{ caller, server *rig.Peer }

func (p *meshedPod) tunnel(s *rig.Listener) openTunnel {
	p.mesh.t.Helper()
	return openTunnel{s.Call("\x00"), p.app.Receive("\x00")}
}

func (o openTunnel) expectOpen() {
	o.caller.Relay("ping", o.server)
	o.server.Relay("pong", o.caller)
}

func (o openTunnel) expectReset() {
	o.caller.ExpectReset()
	o.server.ExpectReset()
}

func (o openTunnel) close() {
	o.caller.Close()
	o.server.ExpectFIN()
	o.server.Close()
}

// answer expects a caller's [rig.Post] on a new connection.
func (p *meshedPod) answer(caller *rig.Peer, name string) (server *rig.Peer) {
	p.mesh.t.Helper()
	server = p.app.Receive(rig.Post(name))
	server.Relay(rig.OK(name), caller)
	return server
}

func (p *meshedPod) expectTrunks(want int) {
	m := p.mesh
	m.t.Helper()
	trunks := func() [2]int { return [2]int{m.Snapshot().Trunks, m.SnapshotOf(p.sidecar).Trunks} }
	if !m.Await(func() bool { return trunks() == [2]int{want, want} }) {
		m.t.Fatalf("the sidecars have %v trunks, want %d each", trunks(), want)
	}
}

// offer sends a short text, and turns no loop.
func offer(t *testing.T, from *rig.Peer, text string) {
	t.Helper()
	if n, err := from.Offer([]byte(text)); n != len(text) {
		t.Fatalf("sent %d bytes of %q: %v", n, text, err)
	}
}

func TestManyConnectionsOfEveryProtocolCostOneHandshake(t *testing.T) {
	const h2Settings = "\x00\x00\x00\x04\x00\x00\x00\x00\x00"
	openings := []string{rig.Post("a"), "\x00", http2.ClientPreface + h2Settings + "\x00\x00\x06\x01\x05\x00\x00\x00\x01\x82\x86\x84\x01\x01a"}
	for name, batch := range map[string]int{"one after another": 1, "all at once": 60} {
		t.Run(name, func(t *testing.T) {
			m, s, p := meshedPair(t, "")
			for sent := 0; sent < 60; {
				var peers []*rig.Peer
				for range batch {
					peers = append(peers, s.Dial())
					offer(t, peers[len(peers)-1], openings[sent%len(openings)])
					sent++
				}
				for range batch {
					server := p.app.Accept()
					if server.Await(func() bool { return len(server.In) > 0 }); len(server.In) == 0 {
						t.Fatalf("a connection brought only %v", server.Err)
					}
					peers = append(peers, server)
				}
				for _, peer := range peers {
					peer.Reset()
				}
				m.Settle()
				s.SetEndpoints() // so that no failure counts against the next batch
				s.SetEndpoints(p.outside)
			}
			p.expectHandshakes(1)
		})
	}
}

func TestHandshakeGoesOnWhenItsFirstWaiterLeaves(t *testing.T) {
	m, s, p, n := pairOverANetwork(t, "")
	n.hold()
	first := s.Call(rig.Get("a"))
	m.Await(func() bool { return len(n.conns) > 0 })
	before := s.Figures().Pool.Dialing
	first.Reset()
	for range 7 { // longer than the pool keeps a dial that nobody wants
		m.Advance(time.Second)
	}
	if after := s.Figures().Pool.Dialing; before != 1 || after != 0 {
		t.Fatalf("%d dials waited, and then %d", before, after)
	}
	n.release()
	p.expectTrunks(1)
	p.tunnel(s)
	p.expectHandshakes(1)
}

func TestStalledStreamsDelayNoOtherAndHoldBoundedMemory(t *testing.T) {
	// Both sidecars use the rig's one pool. A stream holds a window, a read on each side and a write on each.
	const perStream = 256<<10 + 4*64<<10
	for _, c := range []struct{ streams, limit int }{{1, 64 << 20}, {100, 8 << 20}} {
		t.Run(fmt.Sprint(c.streams), func(t *testing.T) {
			m := newMesh(t, rig.Config{BufferLimit: c.limit})
			p := m.pod(endpoints.InboundRule{})
			s := p.service("")
			bystander := p.tunnel(s)
			var stalled []openTunnel
			for range c.streams {
				stalled = append(stalled, p.tunnel(s))
			}
			for _, to := range []netip.AddrPort{p.app.Address, s.Address()} { // or the kernel would take megabytes for each
				setSocketOption(t, socketsWith(t, unix.Getpeername, to), unix.SOL_SOCKET, unix.SO_SNDBUF, 64<<10)
			}
			piece := bytes.Repeat([]byte("0123456789"), 6000)
			var sent int
			for _, o := range stalled {
				sent = o.caller.Fill(piece)
				if held := m.Group.Loops()[0].Buffers().InUse(); held > min(c.streams*perStream+128<<10, c.limit/4*3) {
					t.Fatalf("the sidecars hold %d bytes", held)
				}
			}
			bystander.expectOpen()
			bystander.caller.Relay(string(piece), bystander.server)
			p.expectHandshakes(1)
			p.answer(s.Call(rig.Post("a")), "a")
			stalled[c.streams-1].server.Expect(string(bytes.Repeat(piece, sent/len(piece)+1)[:sent]))
		})
	}
}

func setSocketOption(t *testing.T, sockets []int, level, option, value int) {
	for _, fd := range sockets {
		if err := unix.SetsockoptInt(fd, level, option, value); err != nil {
			t.Fatal(err)
		}
	}
}

func TestSmallMessageOvertakesBulkOnACongestedTrunk(t *testing.T) {
	_, s, p, n := pairOverANetwork(t, "")
	small := p.tunnel(s)
	n.congest(s)
	small.caller.Send("urgent")
	info := kernelState(socketWith(t, unix.Getpeername, n.outside.Address))
	taken := int(info.Bytes_sent-info.Bytes_retrans) + int(info.Notsent_bytes)
	if taken > 1<<20 {
		t.Fatalf("the kernel has taken %d bytes, which leaves too little to overtake", taken)
	}
	n.passUpTo(taken + 96<<10) // the one write that it has cut short, and a record
	small.server.Expect("urgent")
}

// flow makes a tunnel count as a bulk transfer.
func (m *mesh) flow(o openTunnel) openTunnel {
	for range 6 {
		o.caller.Relay(string(make([]byte, 32<<10)), o.server)
	}
	m.Settle()
	return o
}

func TestRequestTakesTheIdleLinkThatIsAwayFromBulk(t *testing.T) {
	m, s, p := meshedPair(t, "")
	first, beside := s.Call(rig.Get("a")), p.app.Receive(rig.Get("a"))
	m.flow(p.tunnel(s))
	second, away := s.Call(rig.Get("b")), p.app.Receive(rig.Get("b"))
	p.expectTrunks(2)
	away.Relay(rig.OK("b"), second)
	beside.Relay(rig.OK("a"), first) // which makes it the most recently used
	first.Relay(rig.Get("c"), away)
}

func TestIdleLinksDoNotCountAgainstTheirTrunk(t *testing.T) {
	m, s, p := meshedPair(t, "")
	var callers, servers []*rig.Peer
	get := func() {
		callers, servers = append(callers, s.Call(rig.Get("a"))), append(servers, p.app.Receive(rig.Get("a")))
	}
	get()
	get()
	get()
	m.flow(p.tunnel(s))
	get() // the second trunk has fewer streams, and more that are in use
	p.tunnel(s)
	m.flow(p.tunnel(s))
	p.expectTrunks(2)
	for i, server := range servers {
		server.Relay(rig.OK("a"), callers[i])
	}
	callers[3].Relay(rig.Get("b"), servers[2])
}

func TestOnlyAsManyIdleTrunksCloseAsCallersNeedRoom(t *testing.T) {
	const limit, pods = 24, 3
	m := newMesh(t, rig.Config{MaxConnections: limit})
	for range pods {
		p := m.pod(endpoints.InboundRule{})
		p.tunnel(p.service("")).close()
	}
	s := m.Service(endpoints.ProtocolHTTP, "", m.Endpoint())
	for n := 0; n < limit && m.Snapshot().Trunks == pods; n++ {
		s.Call("GET")
		m.Settle()
	}
	if left := m.Snapshot().Trunks; left != pods-1 {
		t.Errorf("%d of %d trunks are left", left, pods)
	}
}

func TestNewStreamsAvoidBulkOnUpToEightTrunks(t *testing.T) {
	const maxTrunks = 8
	m, s, p := meshedPair(t, "")
	var bulk []openTunnel
	for n := 1; n <= maxTrunks+1; n++ {
		bulk = append(bulk, m.flow(p.tunnel(s)))
		p.expectTrunks(min(n, maxTrunks))
	}

	m.Advance(time.Minute)
	for _, o := range bulk {
		m.flow(o)
	}
	p.tunnel(s)
	p.expectTrunks(maxTrunks + 1) // that of the check, which must get no stream or there would be one more each minute
	p.tunnel(s)
	m.Advance(mux.IdleLimit)
	p.expectTrunks(maxTrunks)
}

func TestBrokenTrunkResetsItsTunnels(t *testing.T) {
	for name, breakIt := range map[string]func(*network){"by a reset": (*network).cut, "by a FIN": (*network).endCleanly} {
		t.Run(name, func(t *testing.T) {
			_, s, p, n := pairOverANetwork(t, "")
			open, halfClosed := p.tunnel(s), p.tunnel(s)
			halfClosed.caller.CloseWrite()
			halfClosed.server.ExpectFIN()
			breakIt(n)
			open.expectReset()
			halfClosed.caller.ExpectReset()
			p.tunnel(s).expectOpen()
		})
	}
}

func TestBrokenTrunksRequestIsSentAgainOnlyIfThatIsSafe(t *testing.T) {
	for name, c := range map[string]struct {
		request          string
		congested, again bool
	}{
		"a POST that the kernel has taken":     {request: rig.Post("b")},
		"a GET that the kernel has taken":      {request: rig.Get("b"), again: true},
		"a POST that never reached the kernel": {request: rig.Post("b"), congested: true, again: true},
	} {
		t.Run(name, func(t *testing.T) {
			m, s, p, n := pairOverANetwork(t, "")
			caller := s.Call(rig.Post("a"))
			server := p.answer(caller, "a")
			if c.congested {
				n.congest(s)
			}
			n.hold()
			caller.Send(c.request)
			m.Advance(time.Second) // so that it is not taken for an idle close
			n.cut()
			if c.again {
				p.app.Receive(c.request).Relay(rig.OK("b"), caller)
			} else {
				caller.ExpectRefusal(fault.ConnectionLost)
			}
			if server.Await(func() bool { return false }); len(server.In) > 0 {
				t.Errorf("the old connection got %q", server.In)
			}
			p.app.ExpectNoDial()
		})
	}
}

func TestDialThatWaitsForItsVerdictStartsOverWhenItsTrunkBreaks(t *testing.T) {
	_, s, p, n := pairOverANetwork(t, "retries.attempts=0")
	p.tunnel(s)
	n.hold()
	caller := s.Call(rig.Post("a"))
	n.cut()
	p.answer(caller, "a")
}

func TestNewCredentialsMoveNewStreamsToANewTrunkWithNoFailedCall(t *testing.T) {
	for name, renewed := range map[string]func(*meshedPod) *proxy.Proxy{
		"the caller's": func(p *meshedPod) *proxy.Proxy { return p.mesh.Proxy },
		"the pod's":    func(p *meshedPod) *proxy.Proxy { return p.sidecar },
	} {
		t.Run(name, func(t *testing.T) {
			m, s, p := meshedPair(t, "retries.attempts=0")
			for round := 1; round <= 2; round++ { // the old trunk is busy, and then idle
				old := p.tunnel(s)
				if round == 2 {
					old.close()
				}
				m.renew(renewed(p))
				callers := []*rig.Peer{s.Dial(), s.Dial(), s.Dial()}
				for _, caller := range callers {
					offer(t, caller, "\x00")
				}
				for range callers {
					p.app.Receive("\x00").Close()
				}
				for _, caller := range callers {
					caller.ExpectFIN()
					caller.Close()
				}
				if round == 1 {
					old.expectOpen()
					old.close()
				}
				p.expectTrunks(1)
				p.expectHandshakes(1 + round)
			}
		})
	}
}

func TestExpiredCertificateStopsNewStreamsAndSparesOpenOnes(t *testing.T) {
	for _, callersClock := range []bool{true, false} {
		m, s, p := meshedPair(t, "retries.attempts=0")
		judge, account, want := p.sidecar, serverAccount, fault.HandshakeFailed
		if callersClock {
			judge, account, want = m.Proxy, clientAccount, fault.ExpiredCertificate
		}
		lasting(m, judge, account)
		judge.Identity().Now = nil
		open := p.tunnel(s)
		judge.Identity().Now = late
		s.Call(rig.Post("a")).ExpectRefusal(want)
		p.app.ExpectNoDial()
		open.expectOpen()
	}
}

func TestAccountThatIsNoLongerAllowedLosesItsStreamsAndOthersKeepTheirs(t *testing.T) {
	m, s, p := meshedPair(t, "")
	banned := []openTunnel{p.tunnel(s), p.tunnel(s)}
	other := endpoints.Account{Namespace: "shop", Name: "other"}
	m.give(m.Proxy, m.authority.Issue(other))
	kept := p.tunnel(s)
	p.setRule(endpoints.InboundRule{Allow: &endpoints.AllowList{Accounts: []endpoints.Account{other}}})
	for _, o := range banned {
		o.expectReset()
	}
	kept.expectOpen()

	p.setRule(endpoints.InboundRule{Allow: new(endpoints.AllowList)})
	kept.expectReset()
	s.Call(rig.Post("a")).ExpectRefusal(fault.Denied)
	p.app.ExpectNoDial()
	p.expectHandshakes(2)
}

func TestTrunkClosesOnceItHasBeenIdleForLong(t *testing.T) {
	m, s, p := meshedPair(t, "")
	o := p.tunnel(s)
	m.Advance(time.Hour)
	o.expectOpen()
	o.close()
	m.Advance(mux.IdleLimit - ms)
	p.expectTrunks(1)
	m.Advance(ms)
	p.expectTrunks(0)
}

func TestShutdownClosesATrunkAfterItsLastStream(t *testing.T) {
	for _, idle := range []bool{false, true} {
		for _, called := range []bool{false, true} {
			m, s, p := meshedPair(t, "")
			o, leaving := p.tunnel(s), m.Proxy
			if called {
				leaving = p.sidecar
			}
			if idle {
				o.close()
				m.Settle()
			}
			m.BeginShutdownOf(leaving)
			if !idle {
				o.expectOpen()
				o.close()
			}
			if !m.Await(func() bool { return m.Group.Conns() == 0 }) {
				t.Errorf("%d connections are left (idle: %v, called: %v)", m.Group.Conns(), idle, called)
			}
		}
	}
}

func TestNewStreamAfterAMinuteChecksThePodWithoutWaiting(t *testing.T) {
	m, s, p := meshedPair(t, "")
	p.tunnel(s)
	m.Advance(time.Minute - ms)
	p.tunnel(s)
	p.expectTrunks(1)
	m.Advance(ms)
	p.tunnel(s)
	p.expectTrunks(2)
	m.Advance(mux.IdleLimit) // the new one has no stream
	p.expectTrunks(1)
	m.Advance(time.Minute - mux.IdleLimit - ms)
	p.tunnel(s)
	p.expectHandshakes(2)
}

func TestPodThatRefusesConnectionsGetsNoNewStreamAfterTwoMinutes(t *testing.T) {
	m, s, p, n := pairOverANetwork(t, "")
	open := p.tunnel(s)
	n.listener.Close()
	m.Advance(2*time.Minute - ms)
	p.tunnel(s)
	m.Advance(ms)
	s.Call(rig.Post("a")).ExpectRefusal(fault.ConnectRefused)
	p.app.ExpectNoDial()
	open.expectOpen()
}

func TestFallbackSharesNoTrunk(t *testing.T) {
	caller := newPod(t)
	m := meshOn(t, caller.Rig)
	p, member := m.pod(endpoints.InboundRule{Strict: true}), m.Endpoint()
	member.Identity = p.outside.Identity
	member.Stop()
	caller.call(p.outside, "").Reset()
	caller.announce(p.outside, web, "")
	m.Settle()
	caller.announce(p.outside, web, "", member)
	caller.outbound.SetConnected(false)
	first := openTunnel{caller.call(p.outside, "\x00"), p.app.Receive("\x00")}
	second := openTunnel{caller.call(p.outside, "\x00"), p.app.Receive("\x00")}
	p.expectHandshakes(2)
	first.close()
	p.expectTrunks(1)
	second.expectOpen()
}

func TestPortThatIsDroppedFromTheTableRetiresItsTrunks(t *testing.T) {
	m, s, p := meshedPair(t, "retries.attempts=0")
	p.app.Stop()
	s.Call(rig.Post("a")).ExpectRefusal(fault.ConnectRefused)
	m.Advance(ms)
	p.scanPorts()
	m.Advance(10 * time.Second) // its old route has no endpoint now
	p.app.Start()
	p.answer(s.Call(rig.Post("b")), "b")
	p.expectTrunks(1)
	if n := s.Figures().Stats.Counts[stats.Handshakes]; n != 2 {
		t.Errorf("%d handshakes", n)
	}
}

func TestStreamBeyondThePodsLimitIsRefusedAsBusy(t *testing.T) {
	// An eighth is kept from callers, and the rig counts both sidecars' connections: two for the trunk, and two for each caller.
	const limit, room = 16, 6
	m := newMesh(t, rig.Config{})
	p := m.podBehind(m.NewProxyWithin(limit))
	p.setRule(endpoints.InboundRule{})
	s := p.service("")
	var open []openTunnel
	for range room {
		open = append(open, p.tunnel(s))
	}
	refused := s.Call(rig.Post("a"))
	refused.ExpectRefusal(fault.PeerBusy)
	p.expectRefusals(fault.OutOfResources)
	open[0].expectOpen()
	open[0].close()
	refused.Send(rig.Post("b"))
	p.answer(refused, "b")
	p.expectHandshakes(1)
}

package proxy_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/accept/inbound"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/proxy"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

var (
	clientAccount = endpoints.Account{Namespace: "shop", Name: "client"}
	serverAccount = endpoints.Account{Namespace: "shop", Name: "server"}
	callerAddress = netip.MustParseAddr("10.0.0.7")
)

// mesh has the rig's own proxy as the caller's sidecar.
type mesh struct {
	*rig.Rig
	t         *testing.T
	authority *rig.Authority
}

// meshedPod is an application behind a sidecar, with the test as its redirect.
type meshedPod struct {
	mesh    *mesh
	sidecar *proxy.Proxy
	inbound *inbound.Inbound
	app     *rig.Endpoint
	// outside is the pod as callers know it.
	outside *rig.Endpoint
}

func newMesh(t *testing.T, cfg rig.Config) *mesh { return meshOn(t, rig.New(t, cfg)) }

func meshOn(t *testing.T, r *rig.Rig) *mesh {
	m := &mesh{Rig: r, t: t}
	m.authority = m.Authority()
	m.give(m.Proxy, m.authority.Issue(clientAccount))
	return m
}

func (m *mesh) give(p *proxy.Proxy, c endpoints.Credentials) {
	if err := p.Identity().Set(c); err != nil {
		m.t.Fatal(err)
	}
}

func (m *mesh) podWithoutRules() *meshedPod { return m.podBehind(m.NewProxy()) }

func (m *mesh) podBehind(sidecar *proxy.Proxy) *meshedPod {
	p := &meshedPod{mesh: m, sidecar: sidecar, app: m.Endpoint()}
	m.give(p.sidecar, m.authority.Issue(serverAccount))
	p.inbound = p.sidecar.Inbound(nil, nil)
	p.outside = p.port(p.app)
	return p
}

func (m *mesh) pod(rule endpoints.InboundRule) *meshedPod {
	p := m.podWithoutRules()
	p.setRule(rule)
	return p
}

type redirect struct {
	pod *meshedPod
	to  *rig.Endpoint
}

func (r redirect) Accepted(c *netpoll.Conn) { r.pod.inbound.Serve(c, callerAddress, r.to.Address) }
func (r redirect) AcceptFailed(err error)   { r.pod.mesh.t.Error(err) }

func (p *meshedPod) port(app *rig.Endpoint) *rig.Endpoint {
	ln, err := p.mesh.Group.Loops()[0].Listen(netip.MustParseAddrPort("127.0.0.1:0"), redirect{p, app})
	if err != nil {
		p.mesh.t.Fatal(err)
	}
	return &rig.Endpoint{Endpoint: endpoints.Endpoint{Address: ln.Addr(), Identity: rig.SPIFFE(serverAccount)}}
}

func (p *meshedPod) setRule(rule endpoints.InboundRule) {
	p.inbound.Apply(&endpoints.Inbound{Default: rule})
}

func (p *meshedPod) service(policy string) *rig.Listener {
	return p.mesh.Service(endpoints.ProtocolAuto, policy, p.outside)
}

func (p *meshedPod) callPlain(request string) *rig.Peer {
	caller := p.mesh.Dial(p.outside.Address)
	caller.Send(request)
	return caller
}

func (p *meshedPod) stats() *stats.Traffic { return &p.mesh.SnapshotOf(p.sidecar).Services[0].Stats }

func (p *meshedPod) expectRefusals(cause fault.Cause) {
	p.mesh.t.Helper()
	if !p.mesh.Await(func() bool { return p.stats().Errors[cause] > 0 }) || !strings.Contains(p.mesh.Log(), "cause="+cause.String()) {
		p.mesh.t.Errorf("%s was not counted and logged: %v", cause, p.stats().Errors)
	}
}

func (p *meshedPod) expectHandshakes(want int) {
	p.mesh.t.Helper()
	if n := p.stats().Counts[stats.Handshakes]; n != uint64(want) {
		p.mesh.t.Errorf("%d handshakes, want %d", n, want)
	}
}

// renew gives a sidecar new credentials, so that its next stream needs a handshake.
func (m *mesh) renew(p *proxy.Proxy) {
	account := serverAccount
	if p == m.Proxy {
		account = clientAccount
	}
	m.give(p, m.authority.Issue(account))
}

func meshedPair(t *testing.T, policy string) (*mesh, *rig.Listener, *meshedPod) {
	m := newMesh(t, rig.Config{})
	p := m.pod(endpoints.InboundRule{Strict: true})
	return m, p.service(policy), p
}

const h2Post = "headers 1 :method=POST :scheme=http :path=/ :authority=test"

func TestEveryProtocolPassesBetweenSidecars(t *testing.T) {
	for _, loops := range []int{1, 3} {
		m := newMesh(t, rig.Config{Loops: loops})
		p := m.pod(endpoints.InboundRule{Strict: true})
		s := p.service("pool.maxConnections=1")

		caller := s.Call(rig.Get("a"))
		server := p.app.Receive(rig.Get("a"))
		server.Relay(rig.OK("a"), caller)
		other := s.Call(rig.Get("b"))
		if loops > 1 { // a stream cannot move to the caller's loop, so it makes way for one there
			server.ExpectFIN()
			server = p.app.Accept()
		}
		server.Expect(rig.Get("b"))
		server.Relay(rig.OK("b"), other)
		other.Relay(rig.Post("b"), server)
		server.Relay(rig.Reply(200, "b", "Connection: close"), other)

		client := s.Dial().Client()
		client.Say(h2Post, "data 1 body end")
		h2 := p.app.Accept().Server()
		h2.Hear(h2Post, "data 1 body end")
		h2.Pass(client, "headers 1 :status=200 end")

		tunnel := s.Call("\x00binary")
		p.app.Receive("\x00binary").Relay("reply", tunnel)
		p.expectHandshakes(loops)
	}
}

// A link has no socket until its ClientHello is ready, which is a later turn than that of these frames.
func TestStreamResetBeforeItsLinkHasASocketLeavesTheOthersWaiting(t *testing.T) {
	_, s, p := meshedPair(t, "")
	const get = "headers %d :method=GET :scheme=http :path=/%s :authority=test end"
	client := s.Dial().Client()
	client.Say(fmt.Sprintf(get, 1, "reset"), fmt.Sprintf(get, 3, "kept"), "reset 1 CANCEL")
	server := p.app.Accept().Server()
	server.Hear(fmt.Sprintf(get, 1, "kept"))
	server.Say("headers 1 :status=200 end")
	client.Hear("headers 3 :status=200 end")
}

func TestNothingButTLSIsOnTheWire(t *testing.T) {
	m := newMesh(t, rig.Config{})
	p, tap := m.pod(endpoints.InboundRule{}), m.Endpoint()
	tap.Identity = p.outside.Identity
	caller := m.Service(endpoints.ProtocolAuto, "", tap).Call(rig.Post("marker"))
	near, far := tap.Accept(), m.Dial(p.outside.Address)
	var wire []byte
	var server *rig.Peer
	caller.Await(func() bool {
		for from, to := range map[*rig.Peer]*rig.Peer{near: far, far: near} {
			from.Poll()
			for _, c := range from.In { // and records may arrive a byte at a time
				to.Send(string([]byte{c}))
			}
			wire, from.In = append(wire, from.In...), nil
		}
		if server == nil {
			server = p.app.Poll()
			return false
		}
		server.Poll()
		if len(server.In) > 0 {
			server.Expect(rig.Post("marker"))
			server.Send(rig.OK("marker"))
		}
		return len(caller.In) > 0
	})
	caller.Expect(rig.OK("marker"))
	if bytes.Contains(wire, []byte("marker")) || bytes.Contains(wire, []byte("HTTP/")) {
		t.Error("plaintext was on the wire")
	}
}

func TestServerThatSpeaksFirstIsHeardThroughBothSidecars(t *testing.T) {
	m, s, p := meshedPair(t, "")
	caller := s.Dial()
	m.Advance(5 * ms)
	server := p.app.Accept()
	server.Relay("220 ready\r\n", caller)
	caller.Relay("HELO\r\n", server)
}

func TestSidecarDialsAgainWhenABannerBeatsItsHello(t *testing.T) {
	m := newMesh(t, rig.Config{})
	e := m.Endpoint()
	e.Identity = rig.SPIFFE(serverAccount)
	caller := m.Service(endpoints.ProtocolTCP, "retries.attempts=0", e).Call("secret")
	for range 5 {
		server := e.Accept()
		server.Expect("\x16\x03")
		server.Send("220 ready\r\n")
	}
	caller.ExpectReset()
	e.ExpectNoDial()
}

// clientHello is a sidecar's.
func (m *mesh) clientHello() string {
	e := m.Endpoint()
	e.Identity = rig.SPIFFE(serverAccount)
	m.Service(endpoints.ProtocolTCP, "", e).Dial()
	hello := e.Accept()
	hello.Await(func() bool { return len(hello.In) > 0 })
	return string(hello.In)
}

// greetedCaller has sent early, but only after the sidecar has dialled for it, and has then had the application's banner.
func (p *meshedPod) greetedCaller(early string) (caller, server *rig.Peer) {
	caller = p.callPlain("")
	p.mesh.Advance(5 * ms)
	server = p.app.Accept()
	caller.Send(early)
	server.Relay("220 ready\r\n", caller)
	return caller, server
}

func TestHelloThatABannerHasBeatenIsKeptFromTheApplicationAndTheNextGetsLonger(t *testing.T) {
	for name, send := range map[string]func(p *meshedPod, hello string) (server *rig.Peer){
		"whole": func(p *meshedPod, hello string) *rig.Peer {
			late, server := p.greetedCaller("")
			late.Send(hello)
			return server
		},
		"in pieces": func(p *meshedPod, hello string) *rig.Peer {
			late, server := p.greetedCaller("")
			late.Send(hello[:100])
			p.mesh.Advance(999 * ms)
			late.Send(hello[100:])
			return server
		},
		"with the banner between its pieces": func(p *meshedPod, hello string) *rig.Peer {
			late, server := p.greetedCaller(hello[:100])
			late.Send(hello[100:])
			return server
		},
		"reset before its last piece": func(p *meshedPod, hello string) *rig.Peer {
			late, server := p.greetedCaller(hello[:100])
			late.Reset()
			return server
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMesh(t, rig.Config{})
			p := m.pod(endpoints.InboundRule{})
			send(p, m.clientHello()).ExpectFIN()

			p.callPlain("")
			m.Advance(999 * ms)
			p.app.ExpectNoDial()
			m.Advance(ms)
			p.app.Accept()
		})
	}
}

func TestAnswerToABannerThatOnlyBeginsLikeAHelloReachesTheApplication(t *testing.T) {
	m := newMesh(t, rig.Config{})
	p := m.pod(endpoints.InboundRule{})
	caller, server := p.greetedCaller("")
	caller.Send("\x16")
	server.Relay("250 more\r\n", caller)
	caller.Send("\x00")
	server.Expect("\x16\x00")

	caller, server = p.greetedCaller("")
	caller.Send("\x16")
	m.Advance(time.Second)
	server.Expect("\x16")

	caller, server = p.greetedCaller("")
	caller.Send("\x16")
	caller.CloseWrite()
	server.Expect("\x16")
	server.ExpectFIN()
}

func TestHTTP2CallToAMeshedPortThatDoesNotSpeakItIsToldWhy(t *testing.T) {
	for answer, cause := range map[string]fault.Cause{rig.Reply(400, "what is PRI?"): fault.BadReply, "": fault.ConnectRefused} {
		_, s, p := meshedPair(t, "retries.attempts=0")
		client := s.Dial().Client()
		client.Say(h2Post + " end")
		var servers int
		p.mesh.Await(func() bool {
			if server := p.app.Poll(); server != nil { // one for the sidecar's probe, and one for the call
				server.Await(func() bool { return len(server.In) > 0 })
				server.Send(answer)
				server.CloseWrite()
				servers++
			}
			return s.Figures().Stats.Errors != [fault.Count]uint64{}
		})
		if errors := s.Figures().Stats.Errors; errors[cause] != 1 {
			t.Errorf("after the answer %q on %d connections, the errors are %v, want one %s", answer, servers, errors, cause)
		}
		client.Hear("headers 1 :status=502 ...cause=" + cause.String() + "...")
	}
}

func TestHalfCloseAndBulkPassThroughBothSidecarsAndAResetStaysOne(t *testing.T) {
	m, s, p := meshedPair(t, "")
	caller := s.Call("\x00")
	server := p.app.Receive("\x00")
	caller.CloseWrite()
	server.ExpectFIN()
	piece := bytes.Repeat([]byte("0123456789"), 6000)
	sent := server.Fill(piece)
	if held := m.Snapshot().BufferBytes; held > 1<<20 {
		t.Errorf("the sidecars hold %d bytes", held)
	}
	server.Close()
	caller.Expect(string(bytes.Repeat(piece, sent/len(piece)+1)[:sent]))
	caller.ExpectFIN()

	caller = s.Call("\x00")
	p.app.Receive("\x00").Reset()
	caller.ExpectReset()
}

func TestTimeoutDrainsThroughBothSidecarsWithNoNewHandshake(t *testing.T) {
	m, s, p := meshedPair(t, "pool.maxConnections=1 timeouts.request=100ms")
	caller := s.Call(rig.Get("slow"))
	server := p.app.Receive(rig.Get("slow"))
	m.Advance(100 * ms)
	caller.ExpectRefusal(fault.RequestTimeout)
	caller.Send(rig.Get("next"))
	server.ExpectSilence()
	server.Send(rig.OK("late"))
	server.Expect(rig.Get("next"))
	server.Relay(rig.OK("next"), caller)
	p.expectHandshakes(1)
}

func TestCancellationAndTheServersReactionPassThroughBothSidecars(t *testing.T) {
	_, s, p := meshedPair(t, "pool.maxConnections=10")
	caller := s.Call(rig.Get("a"))
	server := p.app.Receive(rig.Get("a"))
	caller.Reset()
	server.ExpectFIN()
	server.Close()
	if pool := s.Figures().Pool; pool.Draining != 1 || pool.Slots != 1 {
		t.Errorf("the caller's pool has %+v, want the slot still counted", pool)
	}
}

func late() time.Time { return time.Now().Add(25 * time.Hour) }

// lasting gives a sidecar a clock by which only its peer's certificate has expired.
func lasting(m *mesh, p *proxy.Proxy, account endpoints.Account) {
	c := m.authority.Issue(account)
	c.Certificate.Leaf.NotAfter = late().Add(time.Hour)
	m.give(p, c)
	p.Identity().Now = late
}

func TestBadCertificateIsRefusedCountedAndExplained(t *testing.T) {
	foreign := func(m *mesh, account endpoints.Account) endpoints.Credentials {
		c := m.Authority().Issue(account)
		c.Roots = m.authority.Issue(account).Roots
		return c
	}
	for name, c := range map[string]struct {
		spoil          func(*mesh, *meshedPod)
		caller, callee fault.Cause
	}{
		"server's identity":  {func(m *mesh, p *meshedPod) { m.give(p.sidecar, m.authority.Issue(clientAccount)) }, fault.WrongIdentity, fault.HandshakeFailed},
		"server's authority": {func(m *mesh, p *meshedPod) { m.give(p.sidecar, foreign(m, serverAccount)) }, fault.UntrustedCertificate, fault.HandshakeFailed},
		"server's expiry":    {func(m *mesh, _ *meshedPod) { lasting(m, m.Proxy, clientAccount) }, fault.ExpiredCertificate, fault.HandshakeFailed},
		"client's authority": {func(m *mesh, _ *meshedPod) { m.give(m.Proxy, foreign(m, clientAccount)) }, fault.HandshakeFailed, fault.UntrustedCertificate},
		"client's expiry":    {func(m *mesh, p *meshedPod) { lasting(m, p.sidecar, serverAccount) }, fault.HandshakeFailed, fault.ExpiredCertificate},
		"client's own clock": {func(m *mesh, _ *meshedPod) { m.Proxy.Identity().Now = late }, fault.NoIdentity, fault.None},
		"server's own clock": {func(_ *mesh, p *meshedPod) { p.sidecar.Identity().Now = late }, fault.HandshakeFailed, fault.NoIdentity},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMesh(t, rig.Config{})
			p := m.pod(endpoints.InboundRule{})
			c.spoil(m, p)
			p.service("").Call(rig.Post("a")).ExpectRefusal(c.caller)
			if c.callee != fault.None {
				p.expectRefusals(c.callee)
			}
			p.app.ExpectNoDial()
		})
	}
}

func TestOpenConnectionsOutliveANewAuthority(t *testing.T) {
	m, s, p := meshedPair(t, "")
	caller := s.Call(rig.Get("a"))
	server := p.app.Receive(rig.Get("a"))
	next := m.Authority()
	m.give(m.Proxy, next.Issue(clientAccount))
	m.give(p.sidecar, next.Issue(serverAccount))
	s.Call(rig.Get("b"))
	p.app.Receive(rig.Get("b"))
	server.Relay(rig.OK("a"), caller)
}

func TestHandshakeThatStallsEndsOnBothSides(t *testing.T) {
	m := newMesh(t, rig.Config{})
	p, frozen := m.pod(endpoints.InboundRule{}), m.Endpoint()
	frozen.Identity = p.outside.Identity
	caller := m.Service(endpoints.ProtocolAuto, "retries.attempts=0 timeouts.tlsHandshake=5s", frozen).Call(rig.Get("a"))
	hello := frozen.Accept()
	hello.Await(func() bool { return len(hello.In) > 0 })
	stalled := p.callPlain(string(hello.In))
	stalled.Expect("\x16\x03")
	m.Advance(5 * time.Second)
	caller.ExpectRefusal(fault.HandshakeTimeout)
	m.Advance(5 * time.Second)
	p.expectRefusals(fault.HandshakeTimeout)
}

func TestFallbackKeepsTheIdentityOfTheLastKnownEndpoints(t *testing.T) {
	p := newPod(t)
	if err := p.Proxy.Identity().Set(p.Authority().Issue(clientAccount)); err != nil {
		t.Fatal(err)
	}
	clusterIP, member := p.Endpoint(), p.Endpoint()
	member.Identity = rig.SPIFFE(serverAccount)
	p.call(clusterIP, "")
	p.announce(clusterIP, web, "", member)
	member.Stop()
	p.outbound.SetConnected(false)
	p.call(clusterIP, rig.Post("secret"))
	clusterIP.Accept().Expect("\x16\x03")
}

// tlsServer answers one connection with the ALPN name and the caller's identity.
func tlsServer(t *testing.T, c endpoints.Credentials, request string) *rig.Endpoint {
	ln, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{
		Certificates: []tls.Certificate{c.Certificate}, ClientAuth: tls.RequireAnyClientCert, NextProtos: []string{"h2", "http/1.1"},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { ln.Close() })
	go func() {
		conn, err := ln.Accept()
		if err != nil {
			return
		}
		session := conn.(*tls.Conn)
		defer session.NetConn().Close() // with no close_notify, as many do
		if _, err := io.ReadFull(conn, make([]byte, len(request))); err == nil {
			state := session.ConnectionState()
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n", state.NegotiatedProtocol, " ", state.PeerCertificates[0].URIs[0])
		}
	}()
	return &rig.Endpoint{Endpoint: endpoints.Endpoint{Address: ln.Addr().(*net.TCPAddr).AddrPort()}}
}

func TestEndpointOutsideTheMeshIsReachedOverItsOwnTLS(t *testing.T) {
	for _, serverName := range []string{"server.test", "other.test"} {
		r := rig.New(t, rig.Config{})
		authority := r.Authority()
		client, roots := authority.Issue(clientAccount), x509.NewCertPool()
		roots.AddCert(client.Roots[0])
		s := r.Service(endpoints.ProtocolHTTP, "retries.attempts=0")
		s.TLS = &tls.Config{RootCAs: roots, ServerName: serverName, Certificates: []tls.Certificate{client.Certificate}}
		s.SetEndpoints(tlsServer(t, authority.Issue(serverAccount), rig.Get("a")))
		if caller := s.Call(rig.Get("a")); serverName == "other.test" {
			caller.ExpectRefusal(fault.WrongIdentity)
		} else {
			caller.Expect("HTTP/1.1 200 OK\r\n\r\nhttp/1.1 " + rig.SPIFFE(clientAccount))
			caller.ExpectFIN()
		}
	}
}

func TestRequestThatWaitedWhileTLSWasTurnedOnUsesIt(t *testing.T) {
	r, s, plain := rig.HTTP(t, "pool.maxConnections=1")
	s.Call(rig.Get("first"))
	plain.Accept().Expect(rig.Get("first"))
	waiting := s.Call(rig.Get("a"))
	if !r.Await(func() bool { return s.Figures().Pool.Waiting == 1 }) {
		t.Fatal("the second request did not wait")
	}
	authority := r.Authority()
	client, roots := authority.Issue(clientAccount), x509.NewCertPool()
	roots.AddCert(client.Roots[0])
	s.TLS = &tls.Config{RootCAs: roots, ServerName: "server.test", Certificates: []tls.Certificate{client.Certificate}}
	s.SetEndpoints(tlsServer(t, authority.Issue(serverAccount), rig.Get("a")))
	waiting.Expect("HTTP/1.1 200 OK\r\n\r\nhttp/1.1 " + rig.SPIFFE(clientAccount))
}

func TestWaitForATurnToShakeHandsIsNoWaitForABound(t *testing.T) {
	m := newMesh(t, rig.Config{})
	frozen := m.Endpoint()
	frozen.Identity = rig.SPIFFE(serverAccount)
	s := m.Service(endpoints.ProtocolHTTP, "pool.maxConnections=1000 pool.maxPending=1", frozen)
	for range 70 {
		s.Call(rig.Get("a"))
	}
	m.Advance(time.Minute)
	if figures := s.Figures(); figures.Pool.Waiting != 6 || figures.Stats.Errors != [fault.Count]uint64{} {
		t.Errorf("the pool has %+v, after the errors %v", figures.Pool, figures.Stats.Errors)
	}
}

func TestDeniedCallerThatIsSlowToSpeakIsDeniedOnce(t *testing.T) {
	m := newMesh(t, rig.Config{})
	p := m.pod(endpoints.InboundRule{Allow: &endpoints.AllowList{}})
	s := p.service("")
	var calls uint64
	slowCall := func(request string) *rig.Peer {
		caller := s.Dial()
		m.Advance(5 * ms)
		calls++
		m.Await(func() bool {
			return len(m.SnapshotOf(p.sidecar).Services) > 0 && p.stats().Errors[fault.Denied] >= calls
		})
		caller.Send(request)
		return caller
	}
	slowCall("\x00").ExpectReset()
	caller := slowCall(rig.Get("a"))
	caller.ExpectRefusal(fault.Denied)
	if in, out := p.stats().Errors[fault.Denied], s.Figures().Stats.Errors[fault.Denied]; in != calls || out != calls {
		t.Errorf("of %d calls, the called sidecar has counted %d denials and the caller's %d", calls, in, out)
	}

	p.setRule(endpoints.InboundRule{})
	caller.Send(rig.Get("b"))
	p.app.Receive(rig.Get("b")).Relay(rig.OK("b"), caller)
}

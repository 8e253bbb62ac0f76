package proxy_test

import (
	"crypto/tls"
	"io"
	"net"
	"testing"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

// These tests play a sidecar of the last release, which knows no trunks.

const accepted = "\xf7\x00"

func (m *mesh) oldTLS(account endpoints.Account, names ...string) *tls.Config {
	return &tls.Config{
		Certificates: []tls.Certificate{m.authority.Issue(account).Certificate}, NextProtos: names,
		ClientAuth: tls.RequireAnyClientCert, InsecureSkipVerify: true,
	}
}

// unwrap hands a session to the test, as a connection to inside that begins with the ALPN name.
func unwrap(t *testing.T, session *tls.Conn, inside *rig.Endpoint) {
	defer session.Close()
	if err := session.HandshakeContext(t.Context()); err != nil {
		return // and the test waits in vain
	}
	plain, err := net.Dial("tcp", inside.Address.String())
	if err != nil {
		return
	}
	defer plain.Close()
	go func() {
		_, _ = io.WriteString(plain, session.ConnectionState().NegotiatedProtocol+" ")
		_, _ = io.Copy(plain, session)
	}()
	_, _ = io.Copy(session, plain)
}

func TestOldSidecarIsCalledWithAConnectionForEachLink(t *testing.T) {
	m := newMesh(t, rig.Config{})
	inside := m.Endpoint()
	ln, err := tls.Listen("tcp", "127.0.0.1:0", m.oldTLS(serverAccount, "weir.v1.http", "weir.v1.http2", "weir.v1.tcp"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { ln.Close() })
	go func() {
		for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
			go unwrap(t, conn.(*tls.Conn), inside)
		}
	}()
	old := &rig.Endpoint{Endpoint: endpoints.Endpoint{Address: ln.Addr().(*net.TCPAddr).AddrPort(), Identity: rig.SPIFFE(serverAccount)}}
	s := m.Service(endpoints.ProtocolAuto, "retries.attempts=0", old)

	// These wait for one handshake, which can serve only one of them.
	tunnel, caller, client := s.Dial(), s.Dial(), s.Dial().Client()
	offer(t, tunnel, "\x00")
	offer(t, caller, rig.Post("a"))
	client.Say(h2Post + " end")
	servers := make(map[string]*rig.Peer)
	for range 3 {
		server := inside.Receive("weir.v1.")
		server.Await(func() bool { return len(server.In) > 0 })
		servers[string(server.In)], server.In = server, nil
		server.Send(accepted)
	}
	if len(servers) != 3 || servers["tcp "] == nil || servers["http "] == nil || servers["http2 "] == nil {
		t.Fatalf("the connections are for %v", servers)
	}
	servers["tcp "].Expect("\x00")
	openTunnel{tunnel, servers["tcp "]}.expectOpen()
	servers["http "].Expect(rig.Post("a"))
	h2 := servers["http2 "].Server()
	h2.Hear(h2Post + " end")
	h2.Pass(client, "headers 1 :status=200 end")

	denied := s.Call(rig.Post("b"))
	inside.Receive("weir.v1.http ").Send("\xf7\x03")
	denied.ExpectRefusal(fault.Denied)
	servers["http "].Relay(rig.OK("a"), caller)
	inside.ExpectNoDial()
}

func TestOldSidecarIsServedOnAConnectionForEachLink(t *testing.T) {
	m, _, p := meshedPair(t, "")
	inside := m.Endpoint()
	call := func(name, verdict string) *rig.Peer {
		t.Helper()
		conn, err := net.Dial("tcp", p.outside.Address.String())
		if err != nil {
			t.Fatal(err)
		}
		go unwrap(t, tls.Client(conn, m.oldTLS(clientAccount, name)), inside)
		return inside.Receive(name + " " + verdict)
	}
	tunnel := openTunnel{call("weir.v1.tcp", accepted), p.app.Accept()}
	tunnel.caller.Relay("\x00", tunnel.server)
	tunnel.expectOpen()

	caller := call("weir.v1.http", accepted)
	caller.Send(rig.Post("a"))
	p.answer(caller, "a")

	client := call("weir.v1.http2", accepted).Client()
	client.Say(h2Post + " end")
	h2 := p.app.Accept().Server()
	h2.Hear(h2Post + " end")
	h2.Pass(client, "headers 1 :status=200 end")

	p.setRule(endpoints.InboundRule{Allow: new(endpoints.AllowList)})
	tunnel.server.ExpectReset()
	call("weir.v1.http", "\xf7\x03")
}

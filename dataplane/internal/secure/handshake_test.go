package secure

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/testpki"
	"github.com/weirmesh/weir/netpoll"
)

const (
	cartID   = "spiffe://test/ns/shop/sa/cart"
	frontID  = "spiffe://test/ns/shop/sa/front"
	patience = time.Minute
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func identityOf(t *testing.T, id string, issuer, trusted testpki.Pair) *Identity {
	t.Helper()
	identity := new(Identity)
	check(t, identity.Set(endpoints.Credentials{Certificate: issuer.Issue(id, time.Hour).Certificate, Roots: []*x509.Certificate{trusted.Leaf}}))
	return identity
}

// echo shakes hands on a loop, and then sends back all that it reads.
type echo struct {
	handshakes *Handshakes
	config     *tls.Config
	conn       *netpoll.Conn
	handshake  *Handshake
	account    endpoints.Account
	ended      chan error // why the handshake failed, or the input ended
}

func (e *echo) Accepted(c *netpoll.Conn) {
	e.conn = c
	c.SetHandler(e)
	e.handshake = e.handshakes.Server(c, c, e.config, e.shookHands)
}

func (e *echo) AcceptFailed(err error) { e.ended <- err }

func (e *echo) shookHands(state *tls.ConnectionState, err error) {
	e.handshake = nil
	if err != nil {
		e.end(err)
	} else {
		e.account = AccountOf(state)
	}
}

func (e *echo) Ready() {
	if e.handshake != nil {
		e.handshake.Ready()
		return
	}
	e.conn.Write(e.conn.Input())
	e.conn.Consume(len(e.conn.Input()))
	if err := e.conn.ReadErr(); err != nil {
		e.end(err)
	}
}

func (e *echo) end(err error) {
	e.conn.Close()
	e.ended <- err
}

// dialEcho returns a socket to an echo server, which must give all its memory back.
func dialEcho(t *testing.T, config *tls.Config) (*echo, *net.TCPConn) {
	t.Helper()
	group, err := netpoll.NewGroup(netpoll.Config{Scribble: true})
	check(t, err)
	loop, server := group.Loops()[0], &echo{handshakes: NewHandshakes(1), config: config, ended: make(chan error, 1)}
	listener, err := loop.Listen(netip.MustParseAddrPort("127.0.0.1:0"), server)
	check(t, err)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	var runErr error
	running.Go(func() { runErr = group.Run(ctx) })
	t.Cleanup(func() {
		stop()
		running.Wait()
		group.Close()
		if held := loop.Buffers().InUse(); runErr != nil || held != 0 || server.handshakes.running.Load() != 0 {
			t.Errorf("the loop ended with %v, %d bytes and %d handshakes", runErr, held, server.handshakes.running.Load())
		}
	})
	socket, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(listener.Addr()))
	check(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	check(t, socket.SetDeadline(time.Now().Add(patience)))
	return server, socket
}

func TestSidecarsCarryBytesAndTellAnEndFromACut(t *testing.T) {
	root := testpki.NewRoot()
	text := strings.Repeat("several records ", 3*maxRecord/16)
	for _, want := range []error{io.EOF, io.ErrUnexpectedEOF} {
		server, socket := dialEcho(t, identityOf(t, cartID, root, root).ServerConfig())
		client := tls.Client(socket, identityOf(t, frontID, root, root).ClientConfig(cartID, ProtocolTCP))
		_, err := io.WriteString(client, text)
		check(t, err)
		back := make([]byte, len(text))
		_, err = io.ReadFull(client, back)
		check(t, err)
		if errors.Is(want, io.EOF) {
			check(t, client.CloseWrite())
		} else {
			check(t, socket.CloseWrite())
		}
		if got := <-server.ended; !errors.Is(got, want) || string(back) != text || server.account != (endpoints.Account{Namespace: "shop", Name: "front"}) {
			t.Errorf("the input of %v ended with %v, want %v; it came back whole: %t", server.account, got, want, string(back) == text)
		}
	}
}

func TestFailedHandshakeNamesItsCause(t *testing.T) {
	root, stranger := testpki.NewRoot(), testpki.NewRoot()
	cart, front := identityOf(t, cartID, root, root), identityOf(t, frontID, root, root)
	late := new(Identity)
	check(t, late.Set(endpoints.Credentials{Certificate: root.Issue(frontID, 3*time.Hour).Certificate, Roots: []*x509.Certificate{root.Leaf}}))
	late.Now = func() time.Time { return time.Now().Add(2 * time.Hour) }
	foreign := front.ClientConfig(cartID, ProtocolHTTP)
	foreign.NextProtos = []string{"h2"}
	for _, c := range []struct {
		name                 string
		client               *tls.Config
		atClient, atTheOther fault.Cause
	}{
		{"a server that is another", front.ClientConfig(frontID, ProtocolHTTP), fault.WrongIdentity, fault.HandshakeFailed},
		{"a server of another root", identityOf(t, frontID, root, stranger).ClientConfig(cartID, ProtocolHTTP), fault.UntrustedCertificate, fault.HandshakeFailed},
		{"a server that has expired", late.ClientConfig(cartID, ProtocolHTTP), fault.ExpiredCertificate, fault.HandshakeFailed},
		{"a client of another root", identityOf(t, frontID, stranger, root).ClientConfig(cartID, ProtocolHTTP), fault.HandshakeFailed, fault.UntrustedCertificate},
		{"a client of another trust domain", identityOf(t, "spiffe://other/ns/shop/sa/front", root, root).ClientConfig(cartID, ProtocolHTTP), fault.UntrustedCertificate, fault.HandshakeFailed},
		{"a protocol that is not the mesh's", foreign, fault.HandshakeFailed, fault.HandshakeFailed},
	} {
		t.Run(c.name, func(t *testing.T) {
			server, socket := dialEcho(t, cart.ServerConfig())
			_, err := tls.Client(socket, c.client).Read(make([]byte, 1))
			serverErr := <-server.ended
			if FaultOf(err).Cause != c.atClient || FaultOf(serverErr).Cause != c.atTheOther || server.account != (endpoints.Account{}) {
				t.Errorf("the client has %v, and the server %v with the account %v", err, serverErr, server.account)
			}
		})
	}
}

func TestPlaintextIsNoHandshake(t *testing.T) {
	root := testpki.NewRoot()
	server, socket := dialEcho(t, identityOf(t, cartID, root, root).ServerConfig())
	_, err := io.WriteString(socket, "HTTP/1.1 400 Bad Request\r\n\r\n")
	check(t, err)
	if got := FaultOf(<-server.ended); got != fault.SpokePlaintext {
		t.Errorf("got %v", got)
	}
}

func TestNoHandshakeIsOfferedWithoutAValidCertificate(t *testing.T) {
	root := testpki.NewRoot()
	expired := identityOf(t, cartID, root, root)
	expired.Now = func() time.Time { return expired.Expiry().Add(time.Second) }
	for name, identity := range map[string]*Identity{"none": {}, "expired": expired} {
		if identity.ServerConfig() != nil || identity.ClientConfig(frontID, ProtocolHTTP) != nil || identity.Expired() != (identity == expired) {
			t.Errorf("%s: it has a configuration, or is wrong about its expiry", name)
		}
	}
}

func TestHandshakesAreBounded(t *testing.T) {
	group, err := netpoll.NewGroup(netpoll.Config{})
	check(t, err)
	defer group.Close()
	loop, handshakes := group.Loops()[0], NewHandshakes(1)
	handshakes.computing <- struct{}{} // so that none begins
	var started []*Handshake
	for range maxHandshakes + 1 {
		if h := handshakes.Client(loop, nil, nil, nil, nil); h != nil {
			started = append(started, h)
		}
	}
	for _, h := range started {
		h.Abort()
	}
	<-handshakes.computing
	if len(started) != maxHandshakes || loop.Buffers().InUse() != 0 {
		t.Errorf("%d started, and hold %d bytes once aborted", len(started), loop.Buffers().InUse())
	}
}

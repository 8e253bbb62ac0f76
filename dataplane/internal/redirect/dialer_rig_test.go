//go:build e2e

package redirect

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/internal/mesh"
	"github.com/weirmesh/weir/internal/testenv"
	"github.com/weirmesh/weir/netpoll"
)

// route is a caller on the remote host, and the application that it has dialled.
type route struct {
	caller      netip.Addr
	application netip.AddrPort
}

func newRoute(caller, application string) route {
	return route{netip.MustParseAddr(caller), netip.MustParseAddrPort(application)}
}

// dialled is where the sidecar's socket is connected to.
func (r route) dialled() netip.AddrPort {
	return netip.AddrPortFrom(r.caller, r.application.Port()^portMask)
}

var bothFamilies = []route{newRoute("192.0.2.2", "192.0.2.1:8080"), newRoute("2001:db8::2", "[2001:db8::1]:8080")}

// as runs f in the pod as a user with no capability.
func (n *network) as(uid int, f func() error) error {
	return n.pod.Do(func() error {
		if err := errors.Join(unix.Setfsuid(uid), keepOnlyCapabilities(0)); err != nil {
			return err
		}
		return f()
	})
}

// relay is the sidecar's dialer and an event loop, in the pod.
type relay struct {
	*network
	dialer *Dialer
	loop   *netpoll.Loop
}

func (n *network) newRelay() *relay {
	n.t.Helper()
	r := &relay{network: n}
	n.must(n.as(mesh.ProxyUID, func() (err error) {
		r.dialer, err = NewDialer()
		return err
	}))
	group, err := netpoll.NewGroup(netpoll.Config{Loops: 1})
	n.must(err)
	r.loop = group.Loops()[0]
	ended := make(chan error)
	go func() { ended <- group.Run(n.t.Context()) }()
	n.t.Cleanup(func() {
		n.must(<-ended)
		group.Close()
		r.dialer.Close()
	})
	return r
}

func (r *relay) check() error {
	return r.as(mesh.ProxyUID, func() error { return r.dialer.Check(context.Background()) })
}

// onLoop has the loop wait while f runs, so that f may use it from any thread.
func (r *relay) onLoop(f func()) {
	paused, done := make(chan struct{}), make(chan struct{})
	r.loop.Post(func() { close(paused); <-done })
	<-paused
	defer close(done)
	f()
}

// link is the sidecar's end of a connection to the application.
type link struct {
	*relay
	conn    *netpoll.Conn
	changed chan struct{}
}

func (r *relay) startDial(to route) (l *link, err error) {
	l = &link{relay: r, changed: make(chan struct{}, 1)}
	r.onLoop(func() {
		err = r.as(mesh.ProxyUID, func() (err error) {
			l.conn, err = r.dialer.Dial(r.loop, to.caller, to.application, l)
			return err
		})
	})
	return l, err
}

func (l *link) Ready() {
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

func (l *link) await(what string, condition func() bool) {
	l.t.Helper()
	deadline := time.After(patience)
	for {
		var met bool
		l.onLoop(func() { met = condition() })
		if met {
			return
		}
		select {
		case <-l.changed:
		case <-deadline:
			l.t.Fatalf("the sidecar still waits for %s", what)
		}
	}
}

func (l *link) awaitDial() (err error) {
	l.t.Helper()
	l.await("its dial to end", func() bool { err = l.conn.WriteErr(); return !l.conn.Connecting() })
	return err
}

// awaitEnd returns all that the application sent, and how that ended.
func (l *link) awaitEnd() (received string, err error) {
	l.t.Helper()
	l.await("the end of its input", func() bool { received, err = string(l.conn.Input()), l.conn.ReadErr(); return err != nil })
	return received, err
}

func (r *relay) connect(to route, application *net.TCPListener) (*link, *net.TCPConn) {
	r.t.Helper()
	l, err := r.startDial(to)
	r.must(err)
	r.must(l.awaitDial())
	accepted := r.accept(application)
	if seen := peerOf(accepted).Addr().WithZone(""); seen != to.caller {
		r.t.Errorf("the application at %s saw %s as %s", to.application, to.caller, seen)
	}
	return l, accepted
}

func peerOf(conn net.Conn) netip.AddrPort {
	peer := conn.RemoteAddr().(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(peer.Addr().Unmap(), peer.Port())
}

func (n *network) listen(ns *testenv.Netns, address string) (listener *net.TCPListener) {
	n.t.Helper()
	n.must(ns.Do(func() error {
		if err := unix.Setfsuid(appUID); err != nil {
			return err
		}
		l, err := net.Listen("tcp", address)
		listener, _ = l.(*net.TCPListener)
		return err
	}))
	n.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func (n *network) accept(listener *net.TCPListener) *net.TCPConn {
	n.t.Helper()
	n.must(listener.SetDeadline(time.Now().Add(patience)))
	conn, err := listener.AcceptTCP()
	n.must(err)
	n.t.Cleanup(func() { _ = conn.Close() })
	n.must(conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

func (n *network) say(conn net.Conn, text string) {
	n.t.Helper()
	_, err := io.WriteString(conn, text)
	n.must(err)
}

func (n *network) sysctl(name, value string) {
	n.t.Helper()
	n.must(n.pod.Do(func() error { return os.WriteFile("/proc/sys/net/"+name, []byte(value), 0) }))
}

func (n *network) nft(ns *testenv.Netns, commands string) string {
	n.t.Helper()
	return ns.Run(testenv.NeedProgram(n.t, "nft"), commands)
}

// watchCable returns a check that the pod has since sent no TCP to the remote host.
// A packet crosses the cable within the call that sends it.
func (n *network) watchCable() (expectSilence func()) {
	n.t.Helper()
	n.nft(n.host, `add table inet watch; add chain inet watch in { type filter hook prerouting priority -400; }; add rule inet watch in meta l4proto tcp counter`)
	for _, address := range []string{"192.0.2.2", "2001:db8::2"} { // or it would wait for neighbour discovery
		n.pod.Run("ip", "neighbour", "replace", address, "dev", "eth0", "lladdr", n.hostMAC())
	}
	return func() {
		n.t.Helper()
		if table := n.nft(n.host, "list table inet watch"); !strings.Contains(table, "packets 0 ") {
			n.t.Errorf("TCP has left the pod:\n%s", table)
		}
	}
}

func (n *network) hostMAC() (mac string) {
	n.t.Helper()
	n.must(n.host.Do(func() error {
		eth0, err := net.InterfaceByName("eth0")
		if err == nil {
			mac = eth0.HardwareAddr.String()
		}
		return err
	}))
	return mac
}

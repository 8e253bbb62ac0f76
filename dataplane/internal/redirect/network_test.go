//go:build e2e

package redirect

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/internal/mesh"
	"github.com/weirmesh/weir/internal/testenv"
)

// Who can answer a connection.
const (
	sidecar = "sidecar"
	inbound = "inbound"
	remote  = "remote"
	local   = "local"
)

const (
	appUID   = 1000
	patience = 10 * time.Second
)

// network is a pod and one remote host, joined by a cable and to nothing else.
// The pod is 192.0.2.1 and 2001:db8::1. The host is 192.0.2.2, 192.0.2.130,
// 2001:db8::2 and 2001:db8::8002.
type network struct {
	t         *testing.T
	pod, host *testenv.Netns
}

// newCable has no IPv6 address and no sidecar.
func newCable(t *testing.T) *network {
	t.Helper()
	n := &network{t: t, pod: testenv.NewNetns(t), host: testenv.NewNetns(t)}
	n.pod.Run("ip", "link", "add", "eth0", "up", "type", "veth", "peer", "name", "eth0", "netns", n.host.Path())
	n.host.Run("ip", "link", "set", "eth0", "up")
	n.pod.Run("ip", "address", "add", "192.0.2.1/24", "dev", "eth0")
	n.host.Run("ip", "address", "add", "192.0.2.2/24", "dev", "eth0")
	n.host.Run("ip", "address", "add", "192.0.2.130/24", "dev", "eth0")
	return n
}

func (n *network) addIPv6() {
	n.t.Helper()
	n.pod.Run("ip", "address", "add", "2001:db8::1/64", "dev", "eth0", "nodad")
	n.host.Run("ip", "address", "add", "2001:db8::2/64", "dev", "eth0", "nodad")
	n.host.Run("ip", "address", "add", "2001:db8::8002/64", "dev", "eth0", "nodad")
}

func newIPv4Network(t *testing.T) *network {
	t.Helper()
	n := newCable(t)
	n.serve(n.pod, fmt.Sprintf("127.0.0.1:%d", mesh.OutboundPort), sidecar)
	n.serve(n.pod, fmt.Sprintf(":%d", mesh.InboundPort), inbound)
	return n
}

func newNetwork(t *testing.T) *network {
	t.Helper()
	n := newIPv4Network(t)
	n.addIPv6()
	n.serve(n.pod, fmt.Sprintf("[::1]:%d", mesh.OutboundPort), sidecar)
	return n
}

func (n *network) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *network) install(config Config) {
	n.t.Helper()
	n.must(n.pod.Do(func() error { return Install(config) }))
}

// serve answers each line sent to the address with a line holding name.
func (n *network) serve(ns *testenv.Netns, address, name string) {
	n.t.Helper()
	var listener net.Listener
	n.must(ns.Do(func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	}))
	n.t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				for lines := bufio.NewScanner(conn); lines.Scan(); {
					_, _ = io.WriteString(conn, name+"\n")
				}
			}()
		}
	}()
}

func (n *network) dial(from *testenv.Netns, uid int, address string) net.Conn {
	n.t.Helper()
	var conn net.Conn
	n.must(from.Do(func() (err error) {
		// The rules see the file-system user that made the socket.
		if err = unix.Setfsuid(uid); err == nil {
			conn, err = net.DialTimeout("tcp", address, patience)
		}
		return err
	}))
	n.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (n *network) expectPeer(conn net.Conn, want string) {
	n.t.Helper()
	n.must(conn.SetDeadline(time.Now().Add(patience)))
	_, err := io.WriteString(conn, "who?\n")
	n.must(err)
	var got string
	_, err = fmt.Fscanln(conn, &got)
	n.must(err)
	if got != want {
		n.t.Errorf("%s was answered by %s, want %s", conn.RemoteAddr(), got, want)
	}
}

// expectPaths starts a server on the remote host at each address, and checks
// who answers when the application dials it.
func (n *network) expectPaths(paths map[string]string) {
	n.t.Helper()
	for address, want := range paths {
		n.serve(n.host, address, remote)
		n.expectPeer(n.dial(n.pod, appUID, address), want)
	}
}

// expectInboundPaths starts a server in the pod at each address, and checks who
// answers when the remote host dials it.
func (n *network) expectInboundPaths(paths map[string]string) {
	n.t.Helper()
	for address, want := range paths {
		n.serve(n.pod, address, local)
		n.expectPeer(n.dial(n.host, appUID, address), want)
	}
}

// keepOnlyCapabilities drops the calling thread's other capabilities.
func keepOnlyCapabilities(mask uint32) error {
	sets := [2]unix.CapUserData{{Effective: mask, Permitted: mask}}
	return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
}

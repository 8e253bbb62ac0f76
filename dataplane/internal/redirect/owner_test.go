//go:build e2e

package redirect

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/mesh"
)

func (n *network) dialAs(uid, gid int, address string) (conn net.Conn) {
	n.t.Helper()
	n.must(n.pod.Do(func() (err error) {
		if err = errors.Join(unix.Setfsgid(gid), unix.Setfsuid(uid)); err == nil {
			conn, err = net.DialTimeout("tcp", address, patience)
		}
		return err
	}))
	n.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestImageWithTheSidecarsUserIsRedirected(t *testing.T) {
	n := newNetwork(t)
	n.install(Config{ByGroup: true})
	for _, address := range []string{"192.0.2.2:80", "[2001:db8::2]:80"} {
		n.serve(n.host, address, remote)
		n.expectPeer(n.dialAs(mesh.ProxyUID, mesh.ProxyGID, address), remote)
		n.expectPeer(n.dialAs(mesh.ProxyUID, 0, address), sidecar)
		n.expectPeer(n.dialAs(mesh.ProxyUID, mesh.ProxyUID, address), sidecar)
		n.expectPeer(n.dialAs(appUID, mesh.ProxyGID, address), sidecar)
	}
}

func TestDirectConnectionOfAnImageWithTheSidecarsUserIsFoundAndSevered(t *testing.T) {
	const address = "192.0.2.2:80"
	n := newNetwork(t)
	n.needModule(rejectModule)
	n.serve(n.host, address, remote)
	n.install(Config{ByGroup: true})
	sets := n.openSets(mesh.ProxyUID)
	n.must(sets.BypassOutside(elsewhere))
	own, direct, given := n.dialAs(mesh.ProxyUID, mesh.ProxyGID, address), n.dialAs(mesh.ProxyUID, 0, address), n.dialAs(mesh.ProxyUID, 0, address)
	n.expectPeer(direct, remote)

	file, err := given.(*net.TCPConn).File()
	n.must(err)
	application := exec.CommandContext(t.Context(), "sleep", "60")
	application.ExtraFiles = []*os.File{file}
	n.must(errors.Join(application.Start(), file.Close(), given.Close()))
	t.Cleanup(func() { _ = application.Wait() }) // the context has ended it
	n.must(n.as(mesh.ProxyUID, func() error {
		got, err := Dialled()
		if !slices.Equal(got, addresses(address)) {
			t.Errorf("found %v", got)
		}
		return err
	}))

	n.must(sets.BypassOutside(endpoints.Networks{{Prefixes: prefixes("192.0.2.0/24")}}))
	n.must(sets.Sever(netip.MustParseAddrPort(address)))
	_, writing := direct.Write([]byte("secret\n"))
	if _, reading := direct.Read(make([]byte, 1)); !errors.Is(errors.Join(writing, reading), unix.ECONNRESET) {
		t.Errorf("got %v and %v, want a reset", writing, reading)
	}
	n.expectPeer(own, remote)
}

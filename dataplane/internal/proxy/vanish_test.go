package proxy_test

import (
	"bytes"
	"net/netip"
	"os"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/testenv"
)

// socketsWith finds the established connections of this process that have an address
// at the end that name tells of. There must be one.
func socketsWith(t *testing.T, name func(int) (unix.Sockaddr, error), address netip.AddrPort) (all []int) {
	t.Helper()
	entries, err := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		found, _ := name(fd)
		a, ok := found.(*unix.SockaddrInet4)
		if ok && netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port)) == address && kernelState(fd).State == unix.BPF_TCP_ESTABLISHED {
			all = append(all, fd)
		}
	}
	if len(all) == 0 {
		t.Fatalf("no connection has %s (%v)", address, err)
	}
	return all
}

func socketWith(t *testing.T, name func(int) (unix.Sockaddr, error), address netip.AddrPort) int {
	t.Helper()
	return socketsWith(t, name, address)[0]
}

func kernelState(fd int) *unix.TCPInfo {
	info, _ := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO) // zero after an error
	return info
}

// awaitKernel waits for the kernel's timers, which the rig's clock does not move.
func awaitKernel(t *testing.T, r *rig.Rig, fd int, done func(*unix.TCPInfo) bool) {
	t.Helper()
	deadline := time.Now().Add(time.Minute)
	for r.Settle(); !done(kernelState(fd)); r.Settle() {
		if time.Now().After(deadline) {
			t.Fatalf("the socket stays at %+v", kernelState(fd))
		}
		time.Sleep(10 * ms)
	}
}

// vanish drops every packet that comes for the pod's one trunk from now on, and returns its socket.
func (p *meshedPod) vanish() int {
	t := p.mesh.t
	fd := socketWith(t, unix.Getsockname, p.outside.Address)
	if err := testenv.DropPackets(fd); err != nil {
		t.Fatal(err)
	}
	return fd
}

func (p *meshedPod) awaitRetransmission() {
	m := p.mesh
	awaitKernel(m.t, m.Rig, socketWith(m.t, unix.Getpeername, p.outside.Address), func(info *unix.TCPInfo) bool { return info.Retransmits > 0 })
}

func passSeconds(r *rig.Rig, seconds int) {
	for range seconds {
		r.Advance(time.Second)
	}
}

// waysToAnApplication give a service and its application, with one proxy or a pair of sidecars before that.
var waysToAnApplication = map[string]func(*mesh) (*rig.Listener, *rig.Endpoint){
	"one proxy": func(m *mesh) (*rig.Listener, *rig.Endpoint) {
		app := m.Endpoint()
		return m.Service(endpoints.ProtocolAuto, "", app), app
	},
	"two sidecars": func(m *mesh) (*rig.Listener, *rig.Endpoint) {
		p := m.pod(endpoints.InboundRule{Strict: true})
		return p.service(""), p.app
	},
}

// The cases share a rig, since each must wait for the kernel to try again.
func TestVanishedPeerIsFoundIn90SecondsWithDataOnItsWay(t *testing.T) {
	t.Parallel()
	const head = "POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 4\r\n\r\n"
	m := newMesh(t, rig.Config{})
	var senders []int
	var requests, tunnels []*rig.Peer
	for _, way := range waysToAnApplication {
		s, app := way(m)
		caller := s.Call(head + "bo")
		server := app.Receive(head + "bo")
		server.Vanish()
		caller.Send("dy")
		senders, requests = append(senders, socketWith(t, unix.Getpeername, app.Address)), append(requests, caller)

		s, app = way(m)
		caller = s.Call("\x00")
		server = app.Receive("\x00")
		caller.Vanish()
		server.Send("to a caller")
		senders, tunnels = append(senders, socketWith(t, unix.Getsockname, s.Address())), append(tunnels, server)

		s, app = way(m)
		caller = s.Call("\x00")
		server = app.Receive("\x00")
		caller.Send(string(make([]byte, 1<<20)))
		sender := socketWith(t, unix.Getpeername, app.Address)
		awaitKernel(t, m.Rig, sender, func(info *unix.TCPInfo) bool { return info.Snd_wnd == 0 && info.Unacked == 0 })
		server.Vanish()
		senders, tunnels = append(senders, sender), append(tunnels, caller)
	}

	node := m.pod(endpoints.InboundRule{Strict: true})
	caller := node.service("").Call(head + "bo")
	node.app.Receive(head + "bo")
	node.vanish()
	caller.Send("dy")
	senders, requests = append(senders, socketWith(t, unix.Getpeername, node.outside.Address)), append(requests, caller)

	// With no proxy the kernel takes a quarter of an hour, unless the application sets a limit.
	app := m.Endpoint()
	direct := m.Dial(app.Address)
	app.Accept().Vanish()
	direct.Send("unanswered")
	directSender := socketWith(t, unix.Getpeername, app.Address)

	for _, fd := range append(senders, directSender) {
		awaitKernel(t, m.Rig, fd, func(info *unix.TCPInfo) bool { return max(info.Probes, info.Retransmits) >= 3 })
	}
	passSeconds(m.Rig, 30)
	for _, peer := range append(requests, tunnels...) {
		peer.ExpectSilence()
	}
	passSeconds(m.Rig, 60)
	for _, peer := range requests {
		peer.ExpectRefusal(fault.ConnectionLost)
	}
	for _, peer := range tunnels {
		peer.ExpectReset()
	}

	direct.ExpectSilence()
	if err := unix.SetsockoptInt(directSender, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, 1); err != nil {
		t.Fatal(err)
	}
	awaitKernel(t, m.Rig, directSender, func(info *unix.TCPInfo) bool { return info.State == unix.BPF_TCP_CLOSE })
}

func TestBothEndsOfATrunkRetransmitSooner(t *testing.T) {
	t.Parallel()
	_, s, p := meshedPair(t, "")
	p.tunnel(s)
	for _, end := range []func(int) (unix.Sockaddr, error){unix.Getpeername, unix.Getsockname} {
		fd := socketWith(t, end, p.outside.Address)
		if linear, err := unix.GetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_THIN_LINEAR_TIMEOUTS); linear != 1 {
			t.Errorf("the timeout doubles with each try (%v)", err)
		}
		// Linux has this from 6.15.
		if least, err := unix.GetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_RTO_MIN_US); err == nil && least >= 100_000 {
			t.Errorf("the timeout is at least %d µs", least)
		}
	}
}

func TestNewDialLeavesATrunkWhosePeerHasVanished(t *testing.T) {
	t.Parallel()
	m, s, p := meshedPair(t, "retries.attempts=0")
	p.tunnel(s)
	p.vanish()
	caller := s.Call(rig.Post("a"))
	p.awaitRetransmission()
	m.Advance(250 * ms)
	p.answer(caller, "a")
	p.tunnel(s)
	p.expectHandshakes(2)
}

func TestRequestLeavesAWarmLinkWhoseTrunkHasStalled(t *testing.T) {
	t.Parallel()
	m, s, p := meshedPair(t, "retries.attempts=0")
	unlucky, caller := p.tunnel(s), s.Call(rig.Post("a"))
	p.answer(caller, "a")
	vanished := p.vanish()
	unlucky.caller.Send("lost")
	p.awaitRetransmission()
	m.Advance(200 * ms)
	caller.Send(rig.Post("b"))
	p.answer(caller, "b")
	if err := unix.Shutdown(vanished, unix.SHUT_RD); err != nil { // in place of the kernel's keep-alive, which the rig's clock does not move
		t.Fatal(err)
	}
}

func TestReaderThatPausesForAnHourGetsEverything(t *testing.T) {
	t.Parallel()
	m := newMesh(t, rig.Config{})
	data := bytes.Repeat([]byte("0123456789"), 100_000)
	direct := m.Endpoint()
	callers, apps := []*rig.Peer{m.Dial(direct.Address)}, []*rig.Endpoint{direct}
	callers[0].Send("\x00")
	for _, way := range waysToAnApplication {
		s, app := way(m)
		callers, apps = append(callers, s.Call("\x00")), append(apps, app)
	}
	var servers []*rig.Peer
	for i, app := range apps {
		servers = append(servers, app.Receive("\x00"))
		callers[i].Send(string(data))
	}
	for _, app := range apps {
		awaitKernel(t, m.Rig, socketWith(t, unix.Getpeername, app.Address), func(info *unix.TCPInfo) bool { return info.Backoff > 0 })
	}
	passSeconds(m.Rig, 3600)
	for i, server := range servers {
		server.Expect(string(data))
		server.Relay("done", callers[i])
	}
}

package proxy_test

import (
	"math"
	"net/netip"
	"testing"

	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/netpoll"
)

// network lies between the caller's sidecar and a pod's. It passes bytes on as the loops turn, unless the test holds them up.
type network struct {
	pod      *meshedPod
	outside  *rig.Endpoint // the pod as callers know it
	listener *netpoll.Listener
	conns    []*netpoll.Conn
	// passed counts the bytes towards the pod, which stop at limit.
	passed, limit int
}

func pairOverANetwork(t *testing.T, policy string) (*mesh, *rig.Listener, *meshedPod, *network) {
	m, s, p := meshedPair(t, policy)
	n := &network{pod: p, outside: new(*p.outside), limit: math.MaxInt}
	var err error
	if n.listener, err = m.Group.Loops()[0].Listen(netip.MustParseAddrPort("127.0.0.1:0"), n); err != nil {
		t.Fatal(err)
	}
	n.outside.Address = n.listener.Addr()
	s.SetEndpoints(n.outside)
	t.Cleanup(func() {
		n.listener.Close()
		n.cut()
	})
	return m, s, p, n
}

func (n *network) AcceptFailed(err error) { n.pod.mesh.t.Error(err) }

func (n *network) Accepted(near *netpoll.Conn) {
	far, err := near.Loop().Dial(n.pod.outside.Address, nil)
	if err != nil {
		n.pod.mesh.t.Fatal(err)
	}
	pass := func(from, to *netpoll.Conn, most int) int {
		size := min(len(from.Input()), most)
		to.Write(from.Input()[:size])
		from.Consume(size)
		if from.ReadErr() != nil && len(from.Input()) == 0 {
			to.CloseWrite()
		}
		return size
	}
	both := netpoll.HandlerFunc(func() {
		n.passed += pass(near, far, n.limit-n.passed)
		pass(far, near, math.MaxInt)
	})
	near.SetHandler(both)
	far.SetHandler(both)
	n.conns = append(n.conns, near, far)
}

func (n *network) hold()    { n.passUpTo(n.passed) }
func (n *network) release() { n.passUpTo(math.MaxInt) }

func (n *network) passUpTo(limit int) {
	n.limit = limit
	n.pod.mesh.Group.Loops()[0].WakeAll()
}

// cut resets the connections that there are, and lets later ones through. It turns no loop.
func (n *network) cut() {
	for _, c := range n.conns {
		c.Abort()
	}
	n.release()
}

// endCleanly gives both sidecars a FIN that neither has sent.
func (n *network) endCleanly() {
	for _, c := range n.conns {
		c.CloseWrite()
	}
}

// congest holds the network up, and has tunnels send more than its kernels take.
func (n *network) congest(s *rig.Listener) {
	var tunnels []openTunnel
	for range 32 {
		tunnels = append(tunnels, n.pod.tunnel(s))
	}
	n.hold()
	for _, bulk := range tunnels {
		bulk.caller.Send(string(make([]byte, 64<<10)))
	}
}

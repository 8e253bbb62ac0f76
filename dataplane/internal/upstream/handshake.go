package upstream

import (
	"slices"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/dataplane/internal/secure"
	"github.com/weirmesh/weir/netpoll"
)

const (
	// unwantedHandshake is how often a handshake is given up if nobody waits for it. On a
	// busy node it may outlast its first waiters, and starting over would only add work.
	unwantedHandshake = 10 * time.Second
	// staleConnect is when the kernel sends its SYN again. A dial that comes later sends its own.
	staleConnect = time.Second
	// staleHandshake is the same for a later step. It doubles with each that is under way, since the peer may only be busy.
	staleHandshake = 2 * time.Second
)

// handshake is a connection to a sidecar that is being made, and the dials that wait for it.
type handshake struct {
	sidecar *sidecar
	target  streamTarget // of the dial that began it
	dial    *Dial
	trust   secure.Trust
	timer   *netpoll.Timer
	stale   time.Duration // how long the peer may be silent
	waiters list.List[streamDial]
}

// startHandshake returns nil with a fault.
func (s *sidecar) startHandshake(t *streamTarget) (*handshake, fault.Fault) {
	d := s.dialer
	h := &handshake{sidecar: s, target: *t, trust: d.Identity.Trust(), stale: staleHandshake << min(len(s.handshakes), maxTrunks)}
	config := d.Identity.ClientConfig(t.endpoint.Identity, t.protocol)
	if config == nil {
		return nil, fault.Fault{Cause: fault.NoIdentity}
	}
	dial, f := d.Dial(Target{Address: t.endpoint.Address, Backend: t.backend, TLS: config, timeouts: t.timeouts, sidecar: true}, h)
	if f.Cause != fault.None {
		return nil, f
	}
	h.dial, h.timer = dial, d.loop.NewTimerFor(h, h.giveUpIfUnwanted)
	h.timer.Set(d.loop.Now() + unwantedHandshake)
	s.handshakes = append(s.handshakes, h)
	return h, fault.Fault{}
}

func (h *handshake) now() time.Duration { return h.sidecar.dialer.loop.Now() }

func (h *handshake) connecting() bool { return h.dial.step == awaitingSocket && h.dial.Socket != nil }

// takes reports whether a dial may wait for the handshake, and share its fate.
func (h *handshake) takes(t *streamTarget) bool {
	stale := h.stale
	if h.connecting() {
		stale = staleConnect
	}
	since, _ := h.dial.review()
	return !h.sidecar.noTrunks && h.target.timeouts == t.timeouts && h.now()-since < stale
}

func (h *handshake) join(d *streamDial) {
	d.awaited = h
	h.waiters.PushBack(&d.node, d)
}

// waiterLeft gives up a connection that has cost the peer nothing yet, and that no later dial would wait for.
func (h *handshake) waiterLeft() {
	if h.connecting() && !h.takes(&h.target) {
		h.giveUpIfUnwanted()
	}
}

func (h *handshake) giveUpIfUnwanted() {
	if h.waiters.Len() > 0 {
		h.timer.Set(h.now() + unwantedHandshake)
		return
	}
	h.dial.Cancel()
	h.end()
	h.sidecar.dropIfUnused()
}

func (h *handshake) end() {
	h.timer.Stop()
	h.sidecar.handshakes = slices.DeleteFunc(h.sidecar.handshakes, func(other *handshake) bool { return other == h })
}

// Dialed implements [DialOwner].
func (h *handshake) Dialed(f fault.Fault) {
	s := h.sidecar
	if f.Cause != fault.None {
		h.fail(f)
		return
	}
	h.trust.Establish(h.dial.session)
	s.noTrunks = h.dial.session.NegotiatedProtocol != secure.TrunkName
	if s.noTrunks {
		h.end()
		h.handOver()
		s.dropIfUnused()
		return
	}
	t := s.addTrunk(h)
	h.end()
	h.eachWaiter(func(d *streamDial) {
		if d.viaKubeProxy {
			d.openOn(t, false)
			return
		}
		d.startOver(true)
		d.reused = d.reused && d.trunk != t
	})
}

// handOver gives a connection that can carry nothing else to a dial of its protocol. The rest need their own.
func (h *handshake) handOver() {
	socket := h.dial.Socket
	h.eachWaiter(func(d *streamDial) {
		if socket == nil || d.protocol != h.target.protocol {
			d.startOver(true)
			return
		}
		d.await(socket, false)
		socket.Wake()
		socket = nil
	})
	if socket != nil {
		socket.Close()
	}
}

func (h *handshake) fail(f fault.Fault) {
	h.end()
	h.eachWaiter(func(d *streamDial) {
		if h.sidecar.canCarry() {
			d.startOver(false)
		} else {
			d.fail(f)
		}
	})
	h.sidecar.dropIfUnused()
}

// eachWaiter takes them off the handshake, each in a step of its own.
func (h *handshake) eachWaiter(work func(*streamDial)) {
	for d := h.waiters.Front(); d != nil; d = h.waiters.Front() {
		d.awaited = nil
		d.node.Remove()
		h.sidecar.dialer.loop.Step(d, func() { work(d) })
	}
}

// Terminate implements [netpoll.Owner].
func (h *handshake) Terminate() { h.fail(fault.Fault{Cause: fault.Panic}) }

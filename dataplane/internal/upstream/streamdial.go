package upstream

import (
	"errors"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/dataplane/internal/mux"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/secure"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

// maxReopens is how often a dial may lose its stream to a trunk that has ended or been retired.
const maxReopens = 3

// streamTarget is a meshed endpoint, and what a stream to it is for.
type streamTarget struct {
	endpoint endpoints.Endpoint
	backend  *route.Backend
	protocol secure.Protocol
	// viaKubeProxy says that the address may lead each TCP connection to another pod, so none is shared.
	viaKubeProxy bool
	timeouts
}

// streamDial is the dial of a meshed endpoint. It may wait for a handshake, and then opens a stream and
// waits for the verdict. Nothing else has been sent until then, so it can start over on another trunk.
type streamDial struct {
	progress
	streamTarget

	dialer *Dialer
	owner  DialOwner
	limit  stepLimit

	awaited *handshake // if it has no stream yet
	node    list.Node[streamDial]
	began   time.Duration
	reopens int
	reused  bool // the trunk was there before, so its end says nothing of the endpoint
	reached bool // the connect timeout no longer applies
}

// dialStream is [Dialer.Dial] for a meshed endpoint.
func (d *Dialer) dialStream(t streamTarget, owner DialOwner) (*streamDial, fault.Fault) {
	dial := &streamDial{streamTarget: t, dialer: d, owner: owner, began: d.loop.Now()}
	dial.limit = stepLimit{loop: d.loop, owner: dial}
	room := d.MakeRoom(d.MaxConnections() - 1)
	if !room {
		return dial, fault.Fault{Cause: fault.OutOfResources}
	}
	f := d.sidecarAt(&t).place(dial, true)
	if f.Cause == fault.None {
		d.observer.Traffic(t.backend).Counts[stats.Dials]++
	}
	return dial, f
}

// openOn begins the wait for a verdict.
func (d *streamDial) openOn(t *trunk, reused bool) {
	d.trunk = t
	d.await(t.Open(int(d.protocol)), reused)
	if d.viaKubeProxy {
		t.Retire()
	}
}

func (d *streamDial) await(socket *netpoll.Conn, reused bool) {
	now := d.dialer.loop.Now()
	d.Socket, d.secured, d.reused, d.connectedAt, d.steppedAt = socket, true, reused, now, now
	d.reached = !reused || d.connect == 0 || d.handshake > 0 && d.handshake <= d.connect
	socket.SetHandler(d)
	if d.reached {
		d.limit.allow(d.handshake)
	} else {
		d.limit.allow(d.connect)
	}
}

func (d *streamDial) timedOut() {
	switch {
	case d.reached:
		d.fail(d.limit.explain(handshakeTimedOut))
	case d.Socket.Unacknowledged() > 0:
		d.fail(d.limit.explain(connectTimedOut))
	default:
		d.reached = true
		d.limit.allow(d.handshake)
	}
}

// Ready implements [netpoll.Handler].
func (d *streamDial) Ready() {
	switch data, err := d.Socket.Input(), d.Socket.ReadErr(); {
	case len(data) >= secure.VerdictSize && data[0] == secure.VerdictMark:
		cause := secure.Verdict(data[1]).Cause()
		d.Socket.Consume(secure.VerdictSize)
		if cause == fault.None {
			d.leave()
			d.owner.Dialed(fault.Fault{})
		} else {
			d.fail(fault.Fault{Cause: cause})
		}
	case len(data) >= secure.VerdictSize:
		d.fail(fault.Fault{Cause: fault.HandshakeFailed, Detail: "the peer gave no verdict"})
	case err == nil:
	case errors.Is(err, mux.Busy):
		d.fail(fault.Fault{Cause: fault.PeerBusy})
	case errors.Is(err, mux.Denied):
		d.fail(fault.Fault{Cause: fault.Denied})
	case d.reopens < maxReopens && (d.reused || errors.Is(err, mux.Retired)):
		d.reopens++
		d.startOver(true)
	default: // in TLS 1.3 this is where a client hears that its certificate was refused
		d.fail(d.dialer.handshakeFault(d.backend, d.endpoint.Address, err))
	}
}

// startOver places the dial again. spread is as for [sidecar.place].
func (d *streamDial) startOver(spread bool) {
	d.Cancel()
	f := d.dialer.sidecarAt(&d.streamTarget).place(d, spread)
	if f.Cause != fault.None {
		d.fail(f)
	}
}

// review implements [pendingDial]. It leaves a trunk that has stalled, or a handshake that it need not wait for.
func (d *streamDial) review() (since, patience time.Duration) {
	switch h := d.awaited; {
	case h != nil && h.sidecar.canCarry():
		d.startOver(false)
	case d.trunk != nil && d.trunk.Stalled():
		d.startOver(false)
		return d.began, slowConnect
	}
	if d.awaited != nil {
		return d.awaited.dial.review()
	}
	return d.steppedAt, slowHandshake
}

func (d *streamDial) fail(f fault.Fault) {
	d.Cancel()
	d.owner.Dialed(f)
}

// Cancel resets the stream, and the owner hears no more. A handshake goes on for those to come.
func (d *streamDial) Cancel() {
	d.leave()
	if d.Socket != nil {
		d.Socket.Abort()
	}
	d.Socket, d.trunk = nil, nil
}

func (d *streamDial) leave() {
	d.limit.stop()
	if h := d.awaited; h != nil {
		d.awaited = nil
		d.node.Remove()
		h.waiterLeft()
	}
}

// Terminate implements [netpoll.Owner].
func (d *streamDial) Terminate() {
	d.Cancel()
	d.owner.Terminate()
}

package upstream

import (
	"crypto/tls"
	"errors"
	"log/slog"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/redirect"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/secure"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/netpoll"
)

// Target is what to dial. With only an Address it is plain TCP with no timeout.
type Target struct {
	Address netip.AddrPort
	// Source is the address that the connection is to seem to come from.
	Source netip.Addr
	// Backend is where the dial is counted.
	Backend *route.Backend
	TLS     *tls.Config
	// Meshed says that the peer must be a sidecar, which gives a verdict.
	Meshed bool

	ConnectTimeout, HandshakeTimeout time.Duration
}

// DialOwner is who a dial is for.
type DialOwner interface {
	netpoll.Owner
	// Dialed ends the dial. If f is zero, the owner must give [Dial.Socket] a handler.
	// Otherwise that has been closed, and the endpoint has provably run no request.
	Dialed(f fault.Fault)
}

// dialStep is what a dial is waiting for. It passes those that apply, in order.
type dialStep uint8

const (
	awaitingSocket dialStep = iota
	awaitingHandshake
	awaitingVerdict // of the endpoint's sidecar
	dialEnded
)

// Dial is one that is under way, or has ended.
type Dial struct {
	Socket *netpoll.Conn // nil early in a dial with TLS

	dialer      *Dialer
	owner       DialOwner
	target      Target
	step        dialStep
	handshake   *secure.Handshake
	timer       *netpoll.Timer
	connectedAt time.Duration
	steppedAt   time.Duration // when the present step began
	timeout     time.Duration // of the timer
	preparing   bool          // it counts in [Config.preparing]
	extended    bool          // that has started over, which it does once
	timedFrom   time.Duration
	secured     bool // the handshake has succeeded
}

// Dial starts one. A fault here is the proxy's own, and the owner hears no more of it.
func (d *Dialer) Dial(t Target, owner DialOwner) (*Dial, fault.Fault) {
	dial := &Dial{dialer: d, owner: owner, target: t}
	dial.timer = d.loop.NewTimerFor(dial, dial.timedOut)
	var f fault.Fault
	switch {
	case t.TLS != nil:
		dial.setPreparing(true)
		dial.allow(t.HandshakeTimeout)
		dial.handshake = d.Handshakes.Client(d.loop, dial, t.TLS, dial.helloReady, dial.shookHands)
		if dial.handshake == nil {
			f.Cause = fault.OutOfResources
		}
	case t.Meshed:
		f.Cause = fault.NoIdentity
	default:
		f = dial.openSocket()
	}
	if f.Cause != fault.None {
		dial.Cancel()
	}
	return dial, f
}

func (d *Dial) setPreparing(is bool) {
	if is && !d.preparing {
		d.dialer.preparing.Add(1)
	} else if d.preparing && !is {
		d.dialer.preparing.Add(-1)
	}
	d.preparing = is
}

// allow limits the step that begins now.
func (d *Dial) allow(timeout time.Duration) {
	d.timer.Stop()
	d.timeout, d.timedFrom = timeout, d.dialer.loop.Now()
	if timeout > 0 {
		d.timer.Set(d.dialer.loop.Now() + timeout)
	}
}

func (d *Dial) openSocket() fault.Fault {
	dialer, t := d.dialer, &d.target
	address := t.Address
	if t.Meshed && dialer.Detour != nil {
		address = dialer.Detour(address)
	}
	room := dialer.MakeRoom(dialer.MaxConnections - 1)
	var err error
	switch {
	case !room:
	case t.Source.IsValid() && dialer.DialAs != nil:
		d.Socket, err = dialer.DialAs(dialer.loop, t.Source, address, d)
	default:
		d.Socket, err = dialer.loop.Dial(address, d)
	}
	switch {
	case errors.Is(err, redirect.ErrNoRules):
		return fault.Fault{Cause: fault.Unreachable, Detail: err.Error()}
	case d.Socket == nil: // for want of descriptors, ports or memory
		return fault.Fault{Cause: fault.OutOfResources}
	case t.Backend != nil:
		dialer.observer.Traffic(t.Backend).Counts[stats.Dials]++
	}
	d.steppedAt = dialer.loop.Now()
	d.allow(t.ConnectTimeout)
	return fault.Fault{}
}

// helloReady opens the socket only now, so that the ClientHello follows the connection at once.
func (d *Dial) helloReady() *netpoll.Conn {
	f := d.openSocket()
	d.setPreparing(false)
	if f.Cause != fault.None {
		d.fail(f)
	}
	return d.Socket
}

// Failure is why a socket's dial has failed, or zero. A peer that spoke and reset
// before we looked was a connection.
func Failure(socket *netpoll.Conn) fault.Cause {
	switch err := socket.WriteErr(); {
	case err == nil, len(socket.Input()) > 0:
		return fault.None
	case errors.Is(err, unix.ECONNREFUSED), errors.Is(err, unix.ECONNRESET):
		return fault.ConnectRefused
	case errors.Is(err, unix.ETIMEDOUT):
		return fault.ConnectTimeout
	case errors.Is(err, unix.EADDRNOTAVAIL), errors.Is(err, unix.ENOBUFS), errors.Is(err, unix.ENOMEM):
		return fault.OutOfResources
	}
	return fault.Unreachable
}

// Ready implements [netpoll.Handler].
func (d *Dial) Ready() {
	switch d.step {
	case awaitingSocket:
		if !d.Socket.Connecting() {
			d.connected()
		}
	case awaitingHandshake:
		d.handshake.Ready()
	case awaitingVerdict:
		d.takeVerdict()
	case dialEnded:
	}
}

func (d *Dial) connected() {
	d.connectedAt = d.dialer.loop.Now()
	switch cause := Failure(d.Socket); {
	case cause != fault.None:
		d.fail(fault.Fault{Cause: cause})
	case d.handshake == nil:
		d.succeed()
	default:
		d.step = awaitingHandshake
		d.allow(d.target.HandshakeTimeout)
		d.handshake.Ready()
	}
}

func (d *Dial) shookHands(_ *tls.ConnectionState, err error) {
	if err != nil {
		d.failHandshake(err)
		return
	}
	d.secured = true
	d.dialer.observer.Traffic(d.target.Backend).Counts[stats.Handshakes]++
	if d.target.Meshed {
		d.step, d.steppedAt = awaitingVerdict, d.dialer.loop.Now()
	} else {
		d.succeed()
	}
}

// failHandshake logs the error itself, which may name the peer's certificate
// and so cannot go into a reply.
func (d *Dial) failHandshake(err error) {
	d.dialer.observer.Log(slog.LevelWarn, d.target.Backend, "TLS handshake failed",
		slog.String("endpoint", d.target.Address.String()), slog.String("error", err.Error()))
	d.fail(secure.FaultOf(err))
}

func (d *Dial) takeVerdict() {
	switch data := d.Socket.Input(); {
	case len(data) >= secure.VerdictSize && data[0] == secure.VerdictMark:
		cause := secure.Verdict(data[1]).Cause()
		d.Socket.Consume(secure.VerdictSize)
		if cause == fault.None {
			d.succeed()
		} else {
			d.fail(fault.Fault{Cause: cause})
		}
	case len(data) >= secure.VerdictSize:
		d.fail(fault.Fault{Cause: fault.HandshakeFailed, Detail: "the peer gave no verdict"})
	case d.Socket.ReadErr() != nil: // in TLS 1.3 this is where a client hears that its certificate was refused
		d.failHandshake(d.Socket.ReadErr())
	}
}

// waiting is since when the dial has been waiting for the endpoint, and after how long that is slow.
// While the next step is the proxy's own, it is now.
func (d *Dial) waiting() (since, patience time.Duration) {
	switch {
	case d.Socket == nil:
		return d.dialer.loop.Now(), slowConnect
	case d.step == awaitingSocket:
		return d.steppedAt, slowConnect
	case d.step == awaitingHandshake:
		return max(d.handshake.WaitingSince(), d.connectedAt), slowHandshake
	}
	return d.steppedAt, slowHandshake
}

var handshakeTimedOut = fault.Fault{Cause: fault.HandshakeTimeout, Detail: "the limit is timeouts.tlsHandshake"} //nolint:errname // as for the type

func (d *Dial) timedOut() {
	switch {
	case d.dialer.loop.StalledAt() > d.timedFrom && !d.extended: // the time that has passed was the proxy's own
		d.extended = true
		d.allow(d.timeout)
	case d.step == awaitingSocket && d.Socket != nil:
		d.fail(fault.Fault{Cause: fault.ConnectTimeout, Detail: "the limit is timeouts.connect"})
	default:
		d.fail(handshakeTimedOut)
	}
}

func (d *Dial) succeed() {
	d.end()
	d.owner.Dialed(fault.Fault{})
}

func (d *Dial) fail(f fault.Fault) {
	if d.Socket != nil && !f.Cause.IsOfCertificate() { // of which an alert is to tell the peer
		d.Socket.Abort()
	}
	d.Cancel()
	d.owner.Dialed(f)
}

// Cancel closes the socket, and the owner hears no more.
func (d *Dial) Cancel() {
	d.end()
	if d.Socket != nil {
		d.Socket.Close()
	}
}

func (d *Dial) end() {
	d.step = dialEnded
	d.setPreparing(false)
	d.timer.Stop()
	if d.handshake != nil {
		d.handshake.Abort()
	}
}

// Terminate implements [netpoll.Owner].
func (d *Dial) Terminate() {
	d.end()
	if d.Socket != nil {
		d.Socket.Abort()
	}
	d.owner.Terminate()
}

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
	// UnmeshedPod has a meshed pod refuse the dial: see [redirect.DialUnmeshed].
	UnmeshedPod bool

	timeouts
	sidecar bool // the peer is one, and the links that use the connection are counted in its place
}

type timeouts struct{ connect, handshake time.Duration }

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
	dialEnded
)

// progress is what a dial of either kind has come to.
type progress struct {
	Socket      *netpoll.Conn // nil early in a dial with TLS
	trunk       *trunk        // that Socket is a stream in, or nil
	connectedAt time.Duration
	steppedAt   time.Duration // when the present step began
	secured     bool          // the handshake has succeeded
}

func (p *progress) state() *progress { return p }

// Dial is one that is under way, or has ended.
type Dial struct {
	progress

	dialer    *Dialer
	owner     DialOwner
	target    Target
	step      dialStep
	handshake *secure.Handshake
	session   *tls.ConnectionState // once that has succeeded
	limit     stepLimit
	preparing bool // it counts in [Config.preparing]
}

// Dial starts one. A fault here is the proxy's own, and the owner hears no more of it.
func (d *Dialer) Dial(t Target, owner DialOwner) (*Dial, fault.Fault) {
	dial := &Dial{dialer: d, owner: owner, target: t}
	dial.limit = stepLimit{loop: d.loop, owner: dial}
	var f fault.Fault
	if t.TLS != nil {
		dial.setPreparing(true)
		dial.limit.allow(t.handshake)
		dial.handshake = d.Handshakes.Client(d.loop, dial, t.TLS, dial.helloReady, dial.handshakeDone)
		if dial.handshake == nil {
			f.Cause = fault.OutOfResources
		}
	} else {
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

func (d *Dial) openSocket() fault.Fault {
	dialer, t := d.dialer, &d.target
	address := t.Address
	if t.sidecar && dialer.Detour != nil {
		address = dialer.Detour(address)
	}
	room := dialer.MakeRoom(dialer.MaxConnections() - 1)
	var err error
	switch {
	case !room:
	case t.Source.IsValid() && dialer.DialAs != nil:
		d.Socket, err = dialer.DialAs(dialer.loop, t.Source, address, d)
	case t.UnmeshedPod:
		d.Socket, err = redirect.DialUnmeshed(dialer.loop, address, d)
	default:
		d.Socket, err = dialer.loop.Dial(address, d)
	}
	switch {
	case errors.Is(err, redirect.ErrNoRules):
		return fault.Fault{Cause: fault.Unreachable, Detail: err.Error()}
	case d.Socket == nil: // for want of descriptors, ports or memory
		return fault.Fault{Cause: fault.OutOfResources}
	case t.Backend != nil && !t.sidecar:
		dialer.observer.Traffic(t.Backend).Counts[stats.Dials]++
	}
	d.steppedAt = dialer.loop.Now()
	d.limit.allow(t.connect)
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
		d.limit.allow(d.target.handshake)
		d.handshake.Ready()
	}
}

func (d *Dial) handshakeDone(state *tls.ConnectionState, err error) {
	if err != nil {
		d.fail(d.dialer.handshakeFault(d.target.Backend, d.target.Address, err))
		return
	}
	d.secured, d.session = true, state
	d.dialer.observer.Traffic(d.target.Backend).Counts[stats.Handshakes]++
	d.succeed()
}

// handshakeFault logs the error itself, which may name the peer's certificate
// and so cannot go into a reply.
func (d *Dialer) handshakeFault(backend *route.Backend, to netip.AddrPort, err error) fault.Fault {
	d.observer.Log(slog.LevelWarn, backend, "TLS handshake failed", slog.String("endpoint", to.String()), slog.String("error", err.Error()))
	return secure.FaultOf(err)
}

// review implements [pendingDial].
func (d *Dial) review() (since, patience time.Duration) {
	switch {
	case d.Socket == nil:
		return d.dialer.loop.Now(), slowConnect
	case d.step == awaitingSocket:
		return d.steppedAt, slowConnect
	}
	return max(d.handshake.WaitingSince(), d.connectedAt), slowHandshake
}

func (d *Dial) timedOut() {
	if d.step == awaitingSocket && d.Socket != nil {
		d.fail(d.limit.explain(connectTimedOut))
	} else {
		d.fail(d.limit.explain(handshakeTimedOut))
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
	d.limit.stop()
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

package exchange

import (
	"crypto/tls"
	"errors"
	"log/slog"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/redirect"
	"github.com/weirmesh/weir/dataplane/internal/secure"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/netpoll"
)

// dialStep is what a dial is waiting for. It passes those that apply, in order.
// No request is sent before the last, so an endpoint that fails any of them has
// provably run none.
type dialStep uint8

const (
	awaitingSocket dialStep = iota
	awaitingHandshake
	awaitingVerdict  // of the endpoint's sidecar
	awaitingSettings // of an HTTP/2 server
)

// bannerFirst is what a sidecar's application causes when it speaks before our
// ClientHello has arrived. Dialling again is then all it takes.
var bannerFirst = secure.FaultOf(tls.RecordHeaderError{}) //nolint:errname // a fault, which is never passed as an error

// newLink owns an entry of the ledger that has no connection yet.
func (w *Worker) newLink(route *Route, entry *pool.Link, kind pool.Kind) *Link {
	l := &Link{service: route.Service, entry: entry, source: route.Source, kind: kind, meshed: entry.Endpoint().Identity != ""}
	l.settleOn(w)
	entry.Owner = l
	w.Loop.Involve(l)
	if old, ok := entry.TakeReplaced().(*Link); ok {
		old.guard(old.Close)
	}
	return l
}

func (l *Link) dial() {
	switch config, w := l.tlsConfig(), l.worker; {
	case config != nil:
		l.allow(l.service.Pool.Policy().Timeouts.TLSHandshake)
		if l.handshake = w.Handshakes.Client(w.Loop, l, config, l.openSocket, l.shookHands); l.handshake == nil {
			l.Fail(fault.Fault{Cause: fault.OutOfResources})
		}
	case l.meshed:
		l.Fail(fault.Fault{Cause: fault.NoIdentity})
	default:
		l.openSocket()
	}
}

func (l *Link) tlsConfig() *tls.Config {
	origin := l.entry.Origin()
	switch peer := l.entry.Endpoint().Identity; {
	case l.meshed && l.kind == pool.Tunnel:
		return l.worker.Identity.ClientConfig(peer, secure.ProtocolTCP)
	case l.meshed && l.kind == pool.Stream:
		return l.worker.Identity.ClientConfig(peer, secure.ProtocolHTTP2)
	case l.meshed:
		return l.worker.Identity.ClientConfig(peer, secure.ProtocolHTTP)
	case origin == nil:
		return nil
	case origin.TLS == nil || l.kind == pool.Tunnel:
		return origin.TLS
	}
	config := origin.TLS.Clone()
	if config.NextProtos = []string{"http/1.1"}; l.kind == pool.Stream {
		config.NextProtos = []string{"h2"}
	}
	return config
}

// allow limits the step that begins now.
func (l *Link) allow(timeout time.Duration) {
	if l.timer.Stop(); timeout > 0 {
		l.timer.Set(l.worker.Loop.Now() + timeout)
	}
}

func (l *Link) openSocket() *netpoll.Conn {
	w, address := l.worker, l.entry.Endpoint().Address
	if l.meshed && w.Detour != nil {
		address = w.Detour(address)
	}
	var err error
	switch admitted := w.AdmitDial(); {
	case !admitted:
	case l.source.IsValid() && w.DialAs != nil:
		l.Conn, err = w.DialAs(w.Loop, l.source, address, l)
	default:
		l.Conn, err = w.Loop.Dial(address, l)
	}
	switch {
	case errors.Is(err, redirect.ErrNoRules):
		l.Fail(fault.Fault{Cause: fault.Unreachable, Detail: err.Error()})
		return nil
	case l.Conn == nil: // for want of descriptors, ports or memory
		l.Fail(fault.Fault{Cause: fault.OutOfResources})
		return nil
	}
	w.StatsOf(l.service).Counts[stats.Dials]++
	l.allow(l.service.Pool.Policy().Timeouts.Connect)
	return l.Conn
}

// DialFailed is false for a peer that spoke and reset before we looked, which was a connection.
func DialFailed(c *netpoll.Conn) bool { return c.WriteErr() != nil && len(c.Input()) == 0 }

// DialCause sorts the error of a failed dial.
func DialCause(err error) fault.Cause {
	switch {
	case errors.Is(err, unix.ECONNREFUSED), errors.Is(err, unix.ECONNRESET):
		return fault.ConnectRefused
	case errors.Is(err, unix.ETIMEDOUT):
		return fault.ConnectTimeout
	case errors.Is(err, unix.EADDRNOTAVAIL), errors.Is(err, unix.ENOBUFS), errors.Is(err, unix.ENOMEM):
		return fault.OutOfResources
	}
	return fault.Unreachable
}

func (l *Link) continueDial() {
	if l.step == awaitingSocket {
		if l.Conn.Connecting() {
			return
		}
		if DialFailed(l.Conn) {
			l.Fail(fault.Fault{Cause: DialCause(l.Conn.WriteErr())})
			return
		}
		if l.step = awaitingHandshake; l.handshake != nil || l.kind == pool.Stream {
			l.allow(l.service.Pool.Policy().Timeouts.TLSHandshake)
		}
	}
	switch {
	case l.step == awaitingSettings:
	case l.handshake != nil:
		l.handshake.Ready()
	case l.step == awaitingVerdict && !l.takeVerdict():
	case l.kind == pool.Stream:
		l.step, l.Session = awaitingSettings, l.worker.OpenSession(l)
	default:
		l.connected(l.users.Len())
	}
}

func (l *Link) shookHands(_ *tls.ConnectionState, err error) {
	l.handshake = nil
	if err != nil {
		l.failHandshake(err)
		return
	}
	l.secured = true
	l.worker.StatsOf(l.service).Counts[stats.Handshakes]++
	if l.meshed {
		l.step = awaitingVerdict
	}
}

// failHandshake logs the error itself, which may name the peer's certificate
// and so cannot go into a reply.
func (l *Link) failHandshake(err error) {
	l.worker.Log(slog.LevelWarn, l.service, "TLS handshake failed",
		slog.String("endpoint", l.entry.Endpoint().Address.String()), slog.String("error", err.Error()))
	l.Fail(secure.FaultOf(err))
}

// takeVerdict reports whether the endpoint's sidecar has accepted the connection.
func (l *Link) takeVerdict() bool {
	switch data := l.Conn.Input(); {
	case len(data) >= secure.VerdictSize && data[0] == secure.VerdictMark:
		cause := secure.Verdict(data[1]).Cause()
		if l.Conn.Consume(secure.VerdictSize); cause == fault.None {
			return true
		}
		l.Fail(fault.Fault{Cause: cause})
	case len(data) >= secure.VerdictSize:
		l.Fail(fault.Fault{Cause: fault.HandshakeFailed, Detail: "the peer gave no verdict"})
	case l.Conn.ReadErr() != nil: // in TLS 1.3 this is where a client hears that its certificate was refused
		l.failHandshake(l.Conn.ReadErr())
	}
	return false
}

// SetMaxStreams takes the number of streams that the endpoint allows.
func (l *Link) SetMaxStreams(n int) {
	switch {
	case n == 0 && l.state == linkDialing:
		l.Fail(fault.Fault{Cause: fault.StreamRefused, Detail: "it allows no streams"})
	case n == 0:
		l.Retire()
	default:
		l.entry.SetMaxStreams(l.worker.Loop.Now(), n)
		if l.state == linkDialing {
			l.connected(n)
		}
	}
}

// connected sends the requests that there is room for, and the rest elsewhere.
func (l *Link) connected(room int) {
	l.state = linkOpen
	l.timer.Stop()
	l.entry.Connected(l.worker.Loop.Now())
	if l.users.Len() == 0 {
		l.rest()
	}
	for l.users.Len() > room {
		x := l.users.Back()
		x.guard(x.Displace)
	}
	for x := l.users.Front(); x != nil; {
		next := x.node.Next()
		if x.state == connecting {
			x.guard(x.send)
		}
		if x = next; x != nil && x.link != l { // a panic has taken it off the link
			x = l.users.Front()
		}
	}
}

func (l *Link) dialTimedOut() {
	if l.step == awaitingSocket && l.Conn != nil {
		l.Fail(fault.Fault{Cause: fault.ConnectTimeout})
	} else {
		l.Fail(fault.Fault{Cause: fault.HandshakeTimeout})
	}
}

package upstream

import (
	"crypto/tls"
	"math"
	"net/netip"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/secure"
	"github.com/weirmesh/weir/dataplane/internal/stats"
)

// This file takes a [Conn] from its link's grant to its first request.

// Open returns the connection of a link that has been granted for a kind of use. If the
// link is new it starts the dial, as from source if that is valid.
func (d *Dialer) Open(link *pool.Link, kind pool.Kind, backend *route.Backend, source netip.Addr) *Conn {
	if c, exists := link.Owner().(*Conn); exists {
		d.observer.Traffic(backend).Counts[stats.Reuses]++
		return c
	}
	c := d.Own(link, kind, backend)
	f := c.startDial(source)
	if f.Cause != fault.None {
		c.Fail(f)
	} else {
		c.wantedAt, c.openedAt = c.now(), c.now()
		c.timer.Set(c.now() + slowConnect)
	}
	return c
}

// Own is [Dialer.Open] without the dial.
func (d *Dialer) Own(link *pool.Link, kind pool.Kind, backend *route.Backend) *Conn {
	if c, exists := link.Owner().(*Conn); exists {
		return c
	}
	c := &Conn{backend: backend, link: link, kind: kind}
	c.setDialer(d)
	link.SetOwner(c)
	d.loop.Involve(c)
	replaced, _ := link.TakeReplaced().(*Conn)
	if replaced != nil {
		replaced.Close()
	}
	return c
}

func (c *Conn) startDial(source netip.Addr) (f fault.Fault) {
	policy, endpoint := &c.backend.Pool.Policy().Timeouts, c.link.Endpoint()
	limits := timeouts{connect: policy.Connect, handshake: policy.TLSHandshake}
	if c.Meshed() {
		c.dial, f = c.dialer.dialStream(streamTarget{
			endpoint: endpoint, backend: c.backend, protocol: protocolOf(c.kind), viaKubeProxy: c.link.IsFallback(), timeouts: limits,
		}, c)
	} else {
		c.dial, f = c.dialer.Dial(Target{
			Address: endpoint.Address, Source: source, Backend: c.backend, TLS: c.originTLS(), UnmeshedPod: endpoint.UnmeshedPod, timeouts: limits,
		}, c)
	}
	return f
}

func protocolOf(kind pool.Kind) secure.Protocol {
	switch kind {
	case pool.Tunnel:
		return secure.ProtocolTCP
	case pool.Stream:
		return secure.ProtocolHTTP2
	default:
		return secure.ProtocolHTTP
	}
}

// originTLS is for an endpoint outside the mesh, and nil for plaintext.
func (c *Conn) originTLS() *tls.Config {
	origin := c.link.Origin()
	switch {
	case origin == nil:
		return nil
	case origin.TLS == nil || c.kind == pool.Tunnel:
		return origin.TLS
	}
	config := origin.TLS.Clone()
	config.NextProtos = []string{"http/1.1"}
	if c.kind == pool.Stream {
		config.NextProtos = []string{"h2"}
	}
	return config
}

// Dialed implements [DialOwner]. An HTTP/2 server has yet to send its SETTINGS, within
// what is left of the handshake's time.
func (c *Conn) Dialed(f fault.Fault) {
	dial := c.dial.state()
	c.dial, c.secured, c.openedAt = nil, dial.secured, dial.connectedAt
	if f.Cause != fault.None {
		c.Fail(f)
		return
	}
	if c.secured {
		c.dialer.observer.Traffic(c.backend).Counts[stats.Secured]++
	}
	c.Socket, c.trunk = dial.Socket, dial.trunk
	c.Socket.SetHandler(c)
	if !c.backend.Inbound {
		c.flow = c.dialer.observer.Connected(c.Socket, c.backend, c.link.Endpoint().Address, c.secured)
	}
	if c.kind != pool.Stream {
		c.connected(math.MaxInt)
	} else {
		c.prefaceAt, c.connectedAt, c.settingsTimeout = c.now(), dial.connectedAt, c.backend.Pool.Policy().Timeouts.TLSHandshake
		c.scheduleReview()
		c.Session = c.dialer.OpenSession(c)
	}
	c.Socket.Wake() // the endpoint may have spoken already
}

// SetMaxStreams takes the number of streams that the endpoint allows.
func (c *Conn) SetMaxStreams(n int) {
	switch {
	case n == 0 && c.state == dialing:
		c.Fail(fault.Fault{Cause: fault.StreamRefused, Detail: "it allows no streams"})
	case n == 0:
		c.Retire()
	default:
		c.link.SetMaxStreams(c.now(), n)
		if c.state == dialing {
			c.connected(n)
		}
	}
}

// connected sends the requests that there is room for, and the rest elsewhere.
func (c *Conn) connected(room int) {
	c.recallStandbys()
	if c.state != dialing { // one of them has panicked
		return
	}
	c.state = open
	c.timer.Stop()
	c.link.Connected(c.now(), c.openedAt)
	if c.users.Len() == 0 {
		c.becomeIdle()
	}
	c.reassignBeyond(room)
	c.tellAll(exchange.Event{Kind: exchange.Connected})
}

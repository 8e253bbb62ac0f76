// Package upstream opens, secures and keeps the proxy's connections to endpoints, for
// every protocol. Nothing else dials for a caller.
//
// A [Dial] takes a socket as far as its first byte of traffic. For a meshed endpoint that socket
// is a trunk, and each link is a stream in it. A [Conn] is the socket of
// one [pool.Link]: it outlives the exchanges that use it, and tells each of them of its
// news as an [exchange.Event]. Both belong to the loop of their [Dialer].
package upstream

import (
	"net/netip"
	"sync/atomic"

	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/dataplane/internal/mux"
	"github.com/weirmesh/weir/dataplane/internal/observe"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/secure"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

// maxOvershoot is well within the descriptors that the process keeps in reserve.
const maxOvershoot = 128

// DialFunc is [netpoll.Loop.Dial] for a connection that is to seem to come from source.
type DialFunc func(loop *netpoll.Loop, source netip.Addr, to netip.AddrPort, h netpoll.Handler) (*netpoll.Conn, error)

// Config is what a proxy's dialers share. It must not change once traffic flows.
type Config struct {
	Group      *netpoll.Group
	Identity   *secure.Identity
	Handshakes *secure.Handshakes
	// Detour, if set, gives the address to dial for a meshed endpoint.
	Detour func(netip.AddrPort) netip.AddrPort
	// DialAs, if set, opens the connections whose [Target] has a Source.
	DialAs DialFunc

	maxConnections atomic.Int64
	dialers        []*Dialer
	// preparing counts the dials whose socket waits for their ClientHello.
	preparing atomic.Int32
	capacity  *pool.Capacity
}

// Dialer opens one loop's connections, and keeps those that are idle.
type Dialer struct {
	*Config
	// OpenSession starts to speak HTTP/2 on a connection that has just been dialled.
	OpenSession func(*Conn) Session
	// Trunks has the loop's connections between sidecars, in both directions.
	Trunks *mux.Host

	loop     *netpoll.Loop
	observer *observe.Observer
	idle     list.List[Conn] // of every backend, oldest first
	sidecars map[endpoints.Endpoint]*sidecar
	closing  bool

	// Other loops use these two.
	idleCount atomic.Int32
	trimming  atomic.Bool // one has asked for room
}

// NewDialer must be called once for each loop of the group.
func (c *Config) NewDialer(loop *netpoll.Loop, observer *observe.Observer) *Dialer {
	d := &Dialer{Config: c, Trunks: mux.NewHost(loop), loop: loop, observer: observer, sidecars: make(map[endpoints.Endpoint]*sidecar)}
	c.dialers = append(c.dialers, d)
	return d
}

// MaxConnections bounds the sockets of callers and endpoints together, and apart from those the streams between sidecars.
func (c *Config) MaxConnections() int { return int(c.maxConnections.Load()) }

// SetMaxConnections may be called at any time, from any goroutine.
func (c *Config) SetMaxConnections(n int) { c.maxConnections.Store(int64(n)) }

// InUse is what counts against [Config.MaxConnections].
func (c *Config) InUse() int { return max(c.Group.Conns(), c.Group.Streams()) }

// MakeRoom closes this loop's oldest idle connections until at most limit
// connections are open. If it has too few, it counts on those of the other
// loops, and the limit is passed by up to maxOvershoot until they have acted.
func (d *Dialer) MakeRoom(limit int) (enough bool) {
	excess, promised := d.trim(limit), 0
	if excess <= 0 {
		return true
	}
	for _, other := range d.dialers {
		if idle := int(other.idleCount.Load()); other != d && idle > 0 {
			promised += idle
			other.askToTrim(limit)
		}
	}
	return excess <= min(promised, maxOvershoot)
}

// askToTrim may be called on any loop.
func (d *Dialer) askToTrim(limit int) {
	asked := d.trimming.Swap(true)
	if !asked {
		d.loop.Post(func() {
			d.trimming.Store(false)
			d.trim(limit)
		})
	}
}

// trim returns by how many the sockets or the streams still pass limit. One with TLS takes a round trip to close, and counts as gone.
func (d *Dialer) trim(limit int) (excess int) {
	leaving := 0
	for next := d.idle.Front(); ; {
		sockets, streams := d.Group.Conns()-leaving-limit, d.Group.Streams()-limit
		closedTrunk := false
		if sockets > 0 {
			closedTrunk = d.Trunks.CloseIdle()
		}
		switch c := next; {
		case closedTrunk:
			leaving++
		case c == nil, sockets <= 0 && streams <= 0:
			return max(sockets, streams)
		default:
			next = c.idleNode.Next()
			if sockets > 0 || c.trunk != nil { // a stream may be the last of its trunk
				c.closeIfIdle()
			}
			if c.state == closed && c.secured && c.trunk == nil {
				leaving++
			}
		}
	}
}

// setIdle puts a connection among the idle ones, or takes it out.
func (d *Dialer) setIdle(c *Conn, idle bool) {
	switch was := c.idleNode.Listed(); {
	case c.trunk == nil, idle == was:
	case idle:
		c.trunk.idle++
	default:
		c.trunk.idle--
	}
	c.idleNode.Remove()
	if idle {
		d.idle.PushBack(&c.idleNode, c)
	}
	if len(d.dialers) > 1 {
		d.idleCount.Store(int32(d.idle.Len()))
	}
}

// StopPooling closes each connection as soon as it is idle.
func (d *Dialer) StopPooling() {
	d.closing = true
	d.Trunks.BeginShutdown()
	d.trim(0)
}

// ResumePooling undoes [Dialer.StopPooling].
func (d *Dialer) ResumePooling() {
	d.closing = false
	d.Trunks.Resume()
}

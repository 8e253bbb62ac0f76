package accept

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/detect"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/tunnel"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

// Caller is a connection that has reached its loop, and that no relay serves yet.
type Caller struct {
	Worker *Worker
	Socket *netpoll.Conn
	Peer   *route.Peer
	// Tunnel is an endpoint that has been dialled for it already, or nil.
	Tunnel *tunnel.Balanced

	route     *route.Route // the last that its destination was seen to have
	firstByte time.Duration
	detection
}

// Forward serves a caller that only needs its protocol found, as an outbound one does.
func (c *Caller) Forward() {
	switch to := c.Route(); {
	case to == nil && c.Peer.Destination.Listening: // the service was removed while the caller was on its way here
		c.Socket.Abort()
		c.Peer.Close(c.Worker.Loop.Now())
	case to == nil:
		tunnel.Direct(c.Worker.Worker, c.Socket, c.Peer)
	case to.Protocol == endpoints.ProtocolTCP:
		c.Serve(detect.Other)
	default:
		c.Detect(false, (*Caller).serveForwarded)
	}
}

// Route is the destination's. If that has lost its route, it is the last one, which refuses everything.
func (c *Caller) Route() *route.Route {
	if to := c.Peer.Destination.Route(); to != nil {
		c.route = to
	}
	return c.route
}

// Dial sets [Caller.Tunnel]. The socket's handler is woken when that has news.
func (c *Caller) Dial() { c.Tunnel = tunnel.Dial(c.Worker.Worker, c.Route(), c.Socket, c.Peer) }

// DiscardTunnel gives up the tunnel, if there is one. keep is as for [tunnel.Balanced.Discard].
func (c *Caller) DiscardTunnel(keep bool) {
	if c.Tunnel != nil {
		c.Tunnel.Discard(keep)
		c.Tunnel = nil
	}
}

// Serve hands the connection and its peer to the relay of a protocol: [detect.HTTP1],
// [detect.HTTP2], or else a tunnel.
func (c *Caller) Serve(protocol detect.Finding) {
	if c.Peer.Tunnels != route.AnyTunnel && protocol != detect.HTTP2 { // the policy may have changed during detection
		protocol = detect.HTTP1
	}
	switch protocol {
	case detect.HTTP1:
		c.DiscardTunnel(true)
		c.Worker.http1.Serve(c.Socket, c.Peer, c.firstByte)
	case detect.HTTP2:
		c.DiscardTunnel(false)
		c.Worker.http2.Serve(c.Socket, c.Peer)
	default:
		if c.Peer.Refusal != fault.None { // the rules may have changed since the dial
			c.DiscardTunnel(false)
		}
		if c.Tunnel == nil || c.Tunnel.Failure() != fault.None && len(c.Socket.Input()) > 0 {
			c.Dial()
		}
		if c.onlyChecksThePort() {
			c.Socket.Close()
			c.Peer.Close(c.Worker.Loop.Now())
			return
		}
		if c.mayBeSidecar {
			c.Tunnel.Screen = c.screenOpening
		}
		c.Tunnel.Commit(c.Peer)
	}
}

// onlyChecksThePort reports a caller that has left without a word, from a service that needs no endpoints of its own.
func (c *Caller) onlyChecksThePort() bool {
	return c.Peer.Destination.HasRules() && c.Tunnel.Failure() == fault.NoEndpoints && len(c.Socket.Input()) == 0 && c.Socket.ReadErr() != nil
}

// Terminate implements [netpoll.Owner].
func (c *Caller) Terminate() {
	if c.timer != nil {
		c.timer.Stop()
	}
	if t := c.Tunnel; t != nil {
		c.Tunnel = nil
		t.Terminate()
	}
	c.Peer.Close(c.Worker.Loop.Now())
}

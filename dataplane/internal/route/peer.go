package route

import (
	"net/netip"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/edge"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/endpoints"
)

// Peer is what is known of a caller: where it is, who it is, and what it dialled.
// It belongs to the loop of the caller's connection. Whoever serves that must Close it.
type Peer struct {
	Destination *Destination
	// Source is the caller's address, unless it is the sidecar's own pod. An application sees its inbound callers at that.
	Source netip.Addr
	// Account is nil unless the caller has proved it over the mesh's TLS.
	Account *endpoints.Account
	// Workload is what the same certificate names, if anything.
	Workload endpoints.Workload
	// Edge counts an inbound caller, from when it is known who that is.
	Edge *edge.Conn
	// Caller decides which links its requests may share.
	Caller pool.Caller
	// OnClose is optional.
	OnClose func()
	// Refusal, if set, is what each of its requests fails with.
	Refusal fault.Cause
	// CutOff, if set, is why the proxy has broken its connection, which to its relay looks like a reset.
	// CutOffShown says that a record has told taps of that.
	CutOff      fault.Cause
	CutOffShown bool
	// Guard, if set, is asked about each HTTP request that Refusal lets through.
	Guard Guard
	// IdentityEdits, if set, name the caller in each of its requests. Peers share them.
	IdentityEdits []message.Edit
	// Tunnels says what the connection may turn into, and Tunnelled that it has become a tunnel
	// or is about to, so that Guard sees no more of it.
	Tunnels   TunnelPolicy
	Tunnelled bool
	// TakesVerdicts marks a sidecar that sends HTTP, and is told in the mesh's own
	// protocol of a request that was not delivered.
	TakesVerdicts bool
	// Unread says that its first request has waited for a route with input left unread, so
	// that it may have closed unnoticed.
	Unread bool

	mirrorCaller *pool.Caller
	closed       bool
}

// Guard judges an inbound caller's requests one by one.
type Guard interface {
	// Admit runs on the caller's loop, once for each request. retryAfter goes with [fault.RateLimited].
	Admit(head *message.Head, now time.Duration) (refusal fault.Cause, retryAfter time.Duration)
}

// TunnelPolicy says how far a caller may get its bytes past the proxy unread.
type TunnelPolicy uint8

// The policies, from the laxest.
const (
	AnyTunnel TunnelPolicy = iota
	// AgreedTunnel has the caller speak HTTP until the endpoint agrees to a CONNECT, or to an
	// upgrade to anything but HTTP/2.
	AgreedTunnel
	// NoTunnel lets even a careless endpoint see no request that the proxy has not. Only a
	// WebSocket that the endpoint has accepted ends HTTP.
	NoTunnel
)

// NewPeer counts as a caller of d until [Peer.Close].
func NewPeer(d *Destination) *Peer {
	d.callers.Add(1)
	return &Peer{Destination: d}
}

// Named reports that the application trusts [message.IdentityField], so that none of the caller's own may reach it.
func (p *Peer) Named() bool { return p.IdentityEdits != nil }

// Close says that the caller's connection has ended. It may be called twice.
func (p *Peer) Close(now time.Duration) {
	if p.closed {
		return
	}
	p.closed = true
	p.CloseLinks(now)
	p.Destination.callers.Add(-1)
	if p.OnClose != nil {
		p.OnClose()
	}
}

// CloseLinks says that the caller will send no more requests.
func (p *Peer) CloseLinks(now time.Duration) {
	p.Caller.Close(now)
	if p.mirrorCaller != nil {
		p.mirrorCaller.Close(now)
	}
}

// MirrorCaller stands for [Peer.Caller] in the copies of its requests, which share no link with those.
func (p *Peer) MirrorCaller() *pool.Caller {
	if p.mirrorCaller == nil {
		p.mirrorCaller = new(pool.Caller)
	}
	return p.mirrorCaller
}

// Protocol is what the caller is taken to speak on a route.
func (p *Peer) Protocol(r *Route) endpoints.Protocol {
	if (p.TakesVerdicts || p.Tunnels != AnyTunnel) && r.Protocol != endpoints.ProtocolHTTP2 {
		return endpoints.ProtocolHTTP
	}
	return r.Protocol
}

// HTTPRoute is the route for the caller's next request. It is nil when the address is no
// longer HTTP, or no longer there. The caller must then connect again, and perhaps look
// its name up again.
func (p *Peer) HTTPRoute() *Route {
	if r := p.Destination.Route(); r != nil && p.Protocol(r) != endpoints.ProtocolTCP {
		return r
	}
	return nil
}

// NoteShown takes the cause of each record of the peer that taps have been shown.
func (p *Peer) NoteShown(cause fault.Cause) {
	if cause != fault.None && cause == p.CutOff {
		p.CutOffShown = true
	}
}

package outbound

import (
	"context"
	"net"
	"net/netip"
	"sync/atomic"

	"github.com/weirmesh/weir/netpoll"
)

// ownSource marks the sidecar's own connections to its listener. The application could use
// it too, and would only reach an address that it can call anyway.
var ownSource = netip.AddrFrom4([4]byte{127, 87, 69, 73})

// own lets the sidecar, which the redirect exempts, call one service as the application does.
type own struct {
	listener netip.AddrPort
	target   atomic.Pointer[netip.AddrPort]
}

// Dial connects to an address through the mesh, and so never in plaintext to a meshed pod. Any goroutine
// but a loop's may call it, after Listen. Calls that overlap may all lead to the last one's address.
func (out *Outbound) Dial(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	var dialer net.Dialer
	if !to.Addr().IsLoopback() {
		out.own.target.Store(new(to))
		to, dialer.LocalAddr = out.own.listener, &net.TCPAddr{IP: ownSource.AsSlice()}
	}
	return dialer.DialContext(ctx, "tcp", to.String())
}

// targetOf is where a connection of [Outbound.Dial] is to go, or nil for any other.
func (o *own) targetOf(c *netpoll.Conn) *netip.AddrPort {
	if _, source, err := c.Addresses(); err != nil || source.Addr() != ownSource {
		return nil
	}
	return o.target.Load()
}

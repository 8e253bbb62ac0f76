package proxy

import (
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

// Directory is told which addresses to send updates for, as an
// [controller.Client] is. No method may block.
type Directory interface {
	Subscribe(netip.AddrPort)
	Confirm(netip.AddrPort)
	Unsubscribe(netip.AddrPort)
}

// Outbound routes redirected connections by the address that they were meant
// for, and follows only the addresses that the pod calls. It sends nothing to an
// address in the mesh's networks until the controller has said what is there. It
// asks about others too, since they may have a policy, but does not depend on the answer.
// Its methods must run on the first loop.
type Outbound struct {
	proxy         *Proxy
	directory     Directory
	networks      endpoints.Networks
	subscriptions map[netip.AddrPort]*subscription
	byUse         list.List[subscription] // least recently used first
	waiters       list.List[waiter]       // of all subscriptions, oldest first
	refusers      map[fault.Cause]*refuser
	mesh          exchange.MeshState
}

// NewOutbound starts without a controller.
func NewOutbound(p *Proxy, d Directory, networks endpoints.Networks) *Outbound {
	out := &Outbound{
		proxy: p, directory: d, networks: networks,
		subscriptions: make(map[netip.AddrPort]*subscription), refusers: make(map[fault.Cause]*refuser),
	}
	out.mesh.Outdated.Store(true)
	return out
}

// Listen takes redirected connections on both loopback addresses, or on the
// one of IPv4 where IPv6 is turned off.
func (out *Outbound) Listen(port uint16) error {
	for _, ip := range []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()} {
		_, err := out.proxy.first().Loop.Listen(netip.AddrPortFrom(ip, port), acceptor{out.proxy, func(c *netpoll.Conn) {
			// Loopback is never redirected, so such a caller dialled the listener itself.
			if original, err := c.OriginalDestination(ip.Is6()); err != nil || original.Addr().IsLoopback() {
				out.proxy.turnAway(c, fault.Fault{Cause: fault.Loop})
			} else {
				out.Serve(c, original)
			}
		}})
		noIPv6 := ip.Is6() && (errors.Is(err, unix.EADDRNOTAVAIL) || errors.Is(err, unix.EAFNOSUPPORT))
		if err != nil && !noIPv6 {
			return err
		}
	}
	return nil
}

// Serve takes a caller that dialled original.
func (out *Outbound) Serve(c *netpoll.Conn, original netip.AddrPort) {
	sub := out.subscriptions[original]
	if sub == nil {
		sub = out.subscribe(original)
	}
	switch {
	case sub == nil && out.networks.Contain(original):
		out.refuse(c, original, out.fullTableCause())
	case sub == nil:
		out.proxy.dispatch(c, &exchange.Destination{Address: original})
	case sub.state.settled(), sub.outside && out.mesh.Outdated.Load():
		out.touch(sub)
		out.proxy.dispatch(c, &sub.Destination)
	default:
		out.touch(sub)
		out.wait(c, sub)
	}
}

// SetNetworks replaces the mesh's networks.
func (out *Outbound) SetNetworks(networks endpoints.Networks) {
	out.networks = networks
	for address, sub := range out.subscriptions {
		wasOutside := sub.outside
		sub.outside = !networks.Contain(address)
		switch {
		case sub.state == routed, sub.outside == wasOutside:
			continue
		case sub.outside:
			sub.state = unmeshed
		default: // it may only have been presumed unmeshed
			sub.state = unknown
			out.directory.Subscribe(address)
		}
		out.reviewWaiters(sub)
		out.scheduleExpiry(sub)
	}
}

// Apply takes the controller's news of an address.
func (out *Outbound) Apply(u *endpoints.Update) {
	sub := out.subscriptions[u.Address]
	// A delta before the snapshot is left over from an earlier subscription.
	if sub == nil || sub.state != routed && !u.Snapshot {
		return
	}
	sub.state = sub.stateAfter(u)
	out.proxy.route(&sub.Destination, u, &out.mesh)
	out.reviewWaiters(sub)
	out.scheduleExpiry(sub)
}

// SetConnected says whether there is a controller.
func (out *Outbound) SetConnected(connected bool) { out.mesh.Outdated.Store(!connected) }

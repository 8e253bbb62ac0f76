// Package outbound is the front end for the connections that a pod's application makes.
//
// It routes on the address that was dialled, and never on Host. It subscribes to an address when that is first
// called, so a sidecar's memory follows what its pod calls and not the size of the cluster.
package outbound

import (
	"errors"
	"net/netip"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/dataplane/internal/accept"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

// Directory is told which addresses to send updates for, as a
// [controller.Client] is. No method may block.
type Directory interface {
	Subscribe(netip.AddrPort)
	Confirm(netip.AddrPort)
	Unsubscribe(netip.AddrPort)
	SubscribeByName(endpoints.ServiceID)
	UnsubscribeByName(endpoints.ServiceID)
}

// Outbound routes redirected connections by the address that they were meant
// for, and follows only the addresses that the pod calls. It sends nothing to an
// address in the mesh's networks until the controller has said what is there. It
// asks about others too, since they may have a policy, but does not depend on the answer.
// Its methods must run on the first loop.
type Outbound struct {
	dispatcher    *accept.Dispatcher
	directory     Directory
	networks      endpoints.Networks
	subscriptions map[netip.AddrPort]*subscription
	backends      map[endpoints.ServiceID]*backend
	byUse         list.List[subscription] // least recently used first
	waiters       list.List[waiter]       // of all subscriptions, oldest first
	refusalTarget *refusalTarget          // the newest, if any
	noController  atomic.Bool
	own           own
}

// New starts without a controller.
func New(d *accept.Dispatcher, directory Directory, networks endpoints.Networks) *Outbound {
	out := &Outbound{
		dispatcher: d, directory: directory, networks: networks,
		subscriptions: make(map[netip.AddrPort]*subscription), backends: make(map[endpoints.ServiceID]*backend),
	}
	out.noController.Store(true)
	return out
}

// Listen takes redirected connections on both loopback addresses, or on the
// one of IPv4 where IPv6 is turned off.
func (out *Outbound) Listen(port uint16) error {
	for _, ip := range []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()} {
		ln, err := out.dispatcher.Listen(netip.AddrPortFrom(ip, port), func(c *netpoll.Conn) {
			// Loopback is never redirected, so a caller of that dialled the listener itself.
			if original, err := c.OriginalDestination(ip.Is6()); err == nil && !original.Addr().IsLoopback() {
				out.Serve(c, original)
			} else if target := out.own.targetOf(c); target != nil {
				out.Serve(c, *target)
			} else {
				out.dispatcher.Refuse(c, fault.Fault{Cause: fault.Loop})
			}
		})
		if err == nil && ip.Is4() {
			out.own.listener = ln.Addr()
		}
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
		out.forward(c, route.NewPeer(&route.Destination{Address: original}))
	case sub.settled(), sub.optional() && out.noController.Load():
		out.touch(sub)
		out.forward(c, route.NewPeer(&sub.Destination))
	default:
		out.touch(sub)
		out.wait(c, sub)
	}
}

func (out *Outbound) forward(c *netpoll.Conn, peer *route.Peer) {
	out.dispatcher.Dispatch(c, peer, (*accept.Caller).Forward)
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

// FollowDirect asks about an address that has come into the mesh's networks while the
// application has a direct connection to it. It does nothing if there is no room.
func (out *Outbound) FollowDirect(address netip.AddrPort) {
	sub := out.subscriptions[address]
	if sub == nil {
		sub = out.subscribe(address)
	} else {
		out.directory.Subscribe(address)
	}
	if sub != nil {
		sub.direct = true
		out.touch(sub)
	}
}

// FollowsDirect reports whether an address is one of [Outbound.FollowDirect].
func (out *Outbound) FollowsDirect(address netip.AddrPort) bool {
	sub := out.subscriptions[address]
	return sub != nil && sub.direct
}

// Apply takes the controller's news of an address or a backend.
func (out *Outbound) Apply(u *endpoints.Update) {
	if u.Name != (endpoints.ServiceID{}) {
		out.applyToBackend(u)
		return
	}
	sub := out.subscriptions[u.Address]
	// A delta before the snapshot is left over from an earlier subscription.
	if sub == nil || sub.state != routed && !u.Snapshot {
		return
	}
	sub.state = sub.stateAfter(u)
	out.dispatcher.Apply(&sub.Destination, u, &out.noController)
	out.followRoutes(sub, u.Service)
	out.reviewWaiters(sub)
	out.scheduleExpiry(sub)
}

// SetConnected says whether there is a controller.
func (out *Outbound) SetConnected(connected bool) { out.noController.Store(!connected) }

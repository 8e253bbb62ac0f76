package proxy

import (
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

const (
	// maxSubscriptions bounds the addresses that a sidecar follows.
	maxSubscriptions = 4096
	// connectionsPerSubscription lowers that where memory is short. An address
	// costs about 6 KB, and several times that while it is being scraped.
	connectionsPerSubscription = 5
	// lookupTimeout is how long callers wait for the first news of an address
	// before they are sent to it unbalanced.
	lookupTimeout = 2 * time.Second
	// subscriptionIdle is how long an address is followed after its last use.
	subscriptionIdle = 5 * time.Minute
)

// Directory is told which addresses to send updates for. Neither method may block.
type Directory interface {
	Subscribe(netip.AddrPort)
	Unsubscribe(netip.AddrPort)
}

// Outbound routes redirected connections by the address that they were meant
// for, and follows only the addresses that the pod calls. Its methods must run
// on the first loop.
type Outbound struct {
	proxy         *Proxy
	directory     Directory
	subscriptions map[netip.AddrPort]*subscription
	byUse         list.List[subscription] // least recently used first
	mesh          exchange.MeshState
	networks      []netip.Prefix // that may be the cluster's
}

type subscription struct {
	exchange.Destination
	node    list.Node[subscription]
	timer   *netpoll.Timer // the lookup's timeout, and then expiry
	used    time.Duration
	known   bool            // the controller has answered
	asking  bool            // callers wait for that
	waiters []*netpoll.Conn // bounded by the limit on connections
}

// NewOutbound starts without a controller.
func NewOutbound(p *Proxy, d Directory) *Outbound {
	out := &Outbound{proxy: p, directory: d, subscriptions: make(map[netip.AddrPort]*subscription)}
	out.mesh.Outdated.Store(true)
	return out
}

// SetStrict says whether the mesh-wide default is Strict. An address in one of
// the cluster's networks is then refused while nothing is known of it.
func (out *Outbound) SetStrict(strict bool, clusterNetworks []netip.Prefix) {
	out.mesh.Strict.Store(strict)
	out.networks = clusterNetworks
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
	switch sub := out.subscribe(original); {
	case sub == nil:
		out.passThrough(c, &exchange.Destination{Address: original})
	case sub.asking:
		sub.waiters = append(sub.waiters, c)
	default:
		out.admit(c, sub)
	}
}

func (out *Outbound) admit(c *netpoll.Conn, sub *subscription) {
	if sub.known {
		out.proxy.dispatch(c, &sub.Destination)
	} else {
		out.passThrough(c, &sub.Destination)
	}
}

func (out *Outbound) passThrough(c *netpoll.Conn, d *exchange.Destination) {
	if out.mesh.Strict.Load() && slices.ContainsFunc(out.networks, func(p netip.Prefix) bool { return p.Contains(d.Address.Addr()) }) {
		out.proxy.turnAway(c, fault.Fault{Cause: fault.Unverified, Detail: d.Address.String()})
		return
	}
	w := out.proxy.first()
	w.Stats.Counts[stats.Fallbacks]++
	w.Log(slog.LevelWarn, nil, "No news of this address from the controller; dialling it as it is", slog.String("address", d.Address.String()))
	out.proxy.dispatch(c, d)
}

// subscribe returns nil if the table is full of addresses in use.
func (out *Outbound) subscribe(address netip.AddrPort) *subscription {
	sub := out.subscriptions[address]
	if sub == nil {
		if len(out.subscriptions) >= min(maxSubscriptions, out.proxy.first().Limits.MaxConnections/connectionsPerSubscription) && !out.dropLeastUsed() {
			return nil
		}
		loop := out.proxy.first().Loop
		sub = &subscription{Destination: exchange.Destination{Address: address}, asking: !out.mesh.Outdated.Load()}
		sub.timer = loop.NewTimer(func() { out.review(sub) })
		sub.timer.Set(loop.Now() + lookupTimeout)
		out.subscriptions[address] = sub
		out.directory.Subscribe(address)
	}
	out.touch(sub)
	return sub
}

func (out *Outbound) touch(sub *subscription) {
	sub.used = out.proxy.first().Loop.Now()
	sub.node.Remove()
	out.byUse.PushBack(&sub.node, sub)
}

func (out *Outbound) dropLeastUsed() bool {
	for range out.byUse.Len() {
		sub := out.byUse.Front()
		if !sub.Held() && !sub.asking {
			out.drop(sub)
			return true
		}
		out.touch(sub)
	}
	return false
}

func (out *Outbound) drop(sub *subscription) {
	sub.timer.Stop()
	sub.node.Remove()
	delete(out.subscriptions, sub.Address)
	out.proxy.unroute(&sub.Destination)
	out.directory.Unsubscribe(sub.Address)
}

// review expires nothing without a controller, since it could not be had again.
func (out *Outbound) review(sub *subscription) {
	out.stopAsking(sub)
	if sub.Held() || out.mesh.Outdated.Load() {
		out.touch(sub)
	}
	if expiry := sub.used + subscriptionIdle; expiry > out.proxy.first().Loop.Now() {
		sub.timer.Set(expiry)
	} else {
		out.drop(sub)
	}
}

func (out *Outbound) stopAsking(sub *subscription) {
	waiters := sub.waiters
	sub.asking, sub.waiters = false, nil
	for _, c := range waiters {
		out.admit(c, sub)
	}
}

// Apply takes the controller's news of an address.
func (out *Outbound) Apply(u *endpoints.Update) {
	sub := out.subscriptions[u.Address]
	// A delta before the snapshot is left over from an earlier subscription.
	if sub == nil || !sub.known && !u.Snapshot {
		return
	}
	sub.known = true
	out.proxy.route(&sub.Destination, u, &out.mesh)
	out.stopAsking(sub)
}

// SetConnected says whether there is a controller.
func (out *Outbound) SetConnected(connected bool) {
	out.mesh.Outdated.Store(!connected)
	if !connected {
		for _, sub := range out.subscriptions {
			out.stopAsking(sub)
		}
	}
}

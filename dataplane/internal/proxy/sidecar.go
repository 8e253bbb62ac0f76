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

// Sidecar routes redirected connections by the address that they were meant
// for, and follows only the addresses that the pod calls. Its methods must run
// on the first loop.
type Sidecar struct {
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

// NewSidecar starts without a controller.
func NewSidecar(p *Proxy, d Directory) *Sidecar {
	s := &Sidecar{proxy: p, directory: d, subscriptions: make(map[netip.AddrPort]*subscription)}
	s.mesh.Outdated.Store(true)
	return s
}

// SetStrict says whether the mesh-wide default is Strict. An address in one of
// the cluster's networks is then refused while nothing is known of it.
func (s *Sidecar) SetStrict(strict bool, clusterNetworks []netip.Prefix) {
	s.mesh.Strict.Store(strict)
	s.networks = clusterNetworks
}

// Listen takes redirected connections on both loopback addresses, or on the
// one of IPv4 where IPv6 is turned off.
func (s *Sidecar) Listen(port uint16) error {
	for _, ip := range []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()} {
		_, err := s.proxy.first().Loop.Listen(netip.AddrPortFrom(ip, port), acceptor{s.proxy, func(c *netpoll.Conn) {
			// Loopback is never redirected, so such a caller dialled the listener itself.
			if original, err := c.OriginalDestination(ip.Is6()); err != nil || original.Addr().IsLoopback() {
				s.proxy.turnAway(c, fault.Fault{Cause: fault.Loop})
			} else {
				s.Serve(c, original)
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
func (s *Sidecar) Serve(c *netpoll.Conn, original netip.AddrPort) {
	switch sub := s.subscribe(original); {
	case sub == nil:
		s.passThrough(c, &exchange.Destination{Address: original})
	case sub.asking:
		sub.waiters = append(sub.waiters, c)
	default:
		s.admit(c, sub)
	}
}

func (s *Sidecar) admit(c *netpoll.Conn, sub *subscription) {
	if sub.known {
		s.proxy.dispatch(c, &sub.Destination)
	} else {
		s.passThrough(c, &sub.Destination)
	}
}

func (s *Sidecar) passThrough(c *netpoll.Conn, d *exchange.Destination) {
	if s.mesh.Strict.Load() && slices.ContainsFunc(s.networks, func(p netip.Prefix) bool { return p.Contains(d.Address.Addr()) }) {
		s.proxy.turnAway(c, fault.Fault{Cause: fault.Unverified, Detail: d.Address.String()})
		return
	}
	w := s.proxy.first()
	w.Stats.Counts[stats.Fallbacks]++
	w.Log(slog.LevelWarn, nil, "No news of this address from the controller; dialling it as it is", slog.String("address", d.Address.String()))
	s.proxy.dispatch(c, d)
}

// subscribe returns nil if the table is full of addresses in use.
func (s *Sidecar) subscribe(address netip.AddrPort) *subscription {
	sub := s.subscriptions[address]
	if sub == nil {
		if len(s.subscriptions) >= min(maxSubscriptions, s.proxy.first().Limits.MaxConnections/connectionsPerSubscription) && !s.dropLeastUsed() {
			return nil
		}
		loop := s.proxy.first().Loop
		sub = &subscription{Destination: exchange.Destination{Address: address}, asking: !s.mesh.Outdated.Load()}
		sub.timer = loop.NewTimer(func() { s.review(sub) })
		sub.timer.Set(loop.Now() + lookupTimeout)
		s.subscriptions[address] = sub
		s.directory.Subscribe(address)
	}
	s.touch(sub)
	return sub
}

func (s *Sidecar) touch(sub *subscription) {
	sub.used = s.proxy.first().Loop.Now()
	sub.node.Remove()
	s.byUse.PushBack(&sub.node, sub)
}

func (s *Sidecar) dropLeastUsed() bool {
	for range s.byUse.Len() {
		sub := s.byUse.Front()
		if !sub.Held() && !sub.asking {
			s.drop(sub)
			return true
		}
		s.touch(sub)
	}
	return false
}

func (s *Sidecar) drop(sub *subscription) {
	sub.timer.Stop()
	sub.node.Remove()
	delete(s.subscriptions, sub.Address)
	s.proxy.unroute(&sub.Destination)
	s.directory.Unsubscribe(sub.Address)
}

// review expires nothing without a controller, since it could not be had again.
func (s *Sidecar) review(sub *subscription) {
	s.stopAsking(sub)
	if sub.Held() || s.mesh.Outdated.Load() {
		s.touch(sub)
	}
	if expiry := sub.used + subscriptionIdle; expiry > s.proxy.first().Loop.Now() {
		sub.timer.Set(expiry)
	} else {
		s.drop(sub)
	}
}

func (s *Sidecar) stopAsking(sub *subscription) {
	waiters := sub.waiters
	sub.asking, sub.waiters = false, nil
	for _, c := range waiters {
		s.admit(c, sub)
	}
}

// Apply takes the controller's news of an address.
func (s *Sidecar) Apply(u *endpoints.Update) {
	sub := s.subscriptions[u.Address]
	// A delta before the snapshot is left over from an earlier subscription.
	if sub == nil || !sub.known && !u.Snapshot {
		return
	}
	sub.known = true
	s.proxy.route(&sub.Destination, u, &s.mesh)
	s.stopAsking(sub)
}

// SetConnected says whether there is a controller.
func (s *Sidecar) SetConnected(connected bool) {
	s.mesh.Outdated.Store(!connected)
	if !connected {
		for _, sub := range s.subscriptions {
			s.stopAsking(sub)
		}
	}
}

// Package inbound is the front end for the connections that are meant for the pod's
// application. It ends the mesh's TLS, and decides who may call, for what and how often.
//
// A ClientHello with one of the mesh's ALPN names is a sidecar's, and each stream of its trunk is a caller.
// Anything else, an application's own TLS included, is an unmeshed caller. The port's rule admits or refuses
// a caller, and does so again whenever it changes. guard.go then judges each of its requests.
//
// A link to the application serves one incoming connection, and each closes with the other. So what the
// caller's sidecar decides about sharing holds end to end. If the application sends stray bytes, that sidecar
// gets a verdict behind the next reply, and so sees stray bytes too.
//
// The ports that take maxRequests from one policy share one pool, which drains as "onDisconnect: Auto" does.
// Tunnels, upgraded connections and event streams take no slot in it. Other ports act as "Close" does.
package inbound

import (
	"errors"
	"net/netip"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/dataplane/internal/accept"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/dataplane/internal/upstream"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

// Inbound treats each address of the application as a backend with one endpoint.
// Its methods must run on the first loop.
type Inbound struct {
	dispatcher *accept.Dispatcher
	own        []netip.Addr
	port       atomic.Uint32           // the listener's; until there is one, a dial to it is refused
	rules      atomic.Pointer[ruleSet] // nil until the controller has sent them
	targets    map[netip.AddrPort]*target
	pools      map[poolKey]*sharedPool
	traffic    map[uint16][]stats.Traffic // by port, and then by loop
	callers    []list.List[caller]        // by loop, and touched only by that loop
}

// New serves nobody until [Inbound.Apply]. own is the pod's addresses. dial, if given, opens
// the connections to the application. It must be called before any traffic flows.
func New(d *accept.Dispatcher, own []netip.Addr, dial upstream.DialFunc) *Inbound {
	in := &Inbound{
		dispatcher: d, own: own, callers: make([]list.List[caller], len(d.Workers)),
		targets: make(map[netip.AddrPort]*target), pools: make(map[poolKey]*sharedPool), traffic: make(map[uint16][]stats.Traffic),
	}
	dialing := d.First().Dialer.Config
	dialing.Detour, dialing.DialAs = in.detour, dial
	return in
}

// Listen takes redirected connections on every address, and the pod's calls to itself.
func (in *Inbound) Listen(port uint16) error {
	ln, err := in.dispatcher.Listen(netip.AddrPortFrom(netip.IPv6Unspecified(), port), in.accepted)
	if errors.Is(err, unix.EAFNOSUPPORT) {
		ln, err = in.dispatcher.Listen(netip.AddrPortFrom(netip.IPv4Unspecified(), port), in.accepted)
	}
	if err != nil {
		return err
	}
	in.port.Store(uint32(ln.Addr().Port()))
	return nil
}

// detourBase is the second byte of the loopback addresses that stand for the pod's own.
const detourBase = 100

// detour leads a call to one of the pod's own addresses, which no rule redirects,
// to the inbound listener. All of 127/8 is local, so the address has room to say
// which of the pod's addresses and ports is meant.
func (in *Inbound) detour(to netip.AddrPort) netip.AddrPort {
	i := slices.Index(in.own, to.Addr())
	if i < 0 || i > 0xff-detourBase-1 {
		return to
	}
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, byte(detourBase + i), byte(to.Port() >> 8), byte(to.Port())}), uint16(in.port.Load()))
}

func (in *Inbound) accepted(c *netpoll.Conn) {
	local, remote, err := c.Addresses()
	if err != nil { // it has been reset already
		c.Abort()
		return
	}
	var original netip.AddrPort
	source := remote.Addr()
	if ip := local.Addr().AsSlice(); !local.Addr().IsLoopback() {
		original, _ = c.OriginalDestination(local.Addr().Is6()) // invalid for one that was not redirected
	} else if i := int(ip[1]) - detourBase; local.Addr().Is4() && i >= 0 && i < len(in.own) {
		source, original = in.own[i], netip.AddrPortFrom(in.own[i], uint16(ip[2])<<8|uint16(ip[3]))
	}
	if !original.IsValid() || original.Port() == local.Port() {
		in.dispatcher.Refuse(c, fault.Fault{Cause: fault.Loop})
		return
	}
	in.Serve(c, source, original)
}

// Serve takes a caller at source that dialled original.
func (in *Inbound) Serve(c *netpoll.Conn, source netip.Addr, original netip.AddrPort) {
	t := in.target(original)
	if t == nil {
		in.dispatcher.Refuse(c, fault.Fault{Cause: fault.OutOfResources, Detail: "too many ports are in use"})
		return
	}
	peer := route.NewPeer(&t.Destination)
	peer.Source, peer.Caller.Isolated = source, true
	in.dispatcher.Dispatch(c, peer, func(accepted *accept.Caller) {
		from := in.newCaller(accepted, t)
		from.authorize()
		accepted.Detect(true, from.detected)
	})
}

// Apply takes the controller's rules. They hold for open connections too.
func (in *Inbound) Apply(rules *endpoints.Inbound) {
	in.rules.Store(newRuleSet(rules, in.rules.Load(), in.dispatcher.First().Loop.Now()))
	for _, t := range in.targets {
		in.setRoute(t)
	}
	for _, w := range in.dispatcher.Workers {
		w.Loop.Post(func() { in.reviewCallers(w.Loop) })
	}
}

// rule is nil for want of rules. Any loop may call it.
func (in *Inbound) rule(port uint16) *portRule {
	if rules := in.rules.Load(); rules != nil {
		return rules.at(port)
	}
	return nil
}

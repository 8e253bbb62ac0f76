package proxy

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

// maxInboundTargets bounds what a port scan can leave behind.
const maxInboundTargets = 256

// Inbound serves the connections that are meant for the pod's application. Each
// of its addresses is a service with one endpoint. Its methods must run on the first loop.
type Inbound struct {
	proxy   *Proxy
	own     []netip.Addr
	port    atomic.Uint32                     // the listener's; until there is one, a dial to it is refused
	rules   atomic.Pointer[endpoints.Inbound] // nil until the controller has sent them
	targets map[netip.AddrPort]*target
	ledgers map[ledgerKey]*ledger
	stats   map[uint16][]stats.Traffic // by port, and then by loop
}

// target is an address of the application's. A connection can outlive its target's
// place in the table, so who may call is no part of it.
type target struct {
	address netip.AddrPort
	route   atomic.Pointer[exchange.Route]
	visits  atomic.Int32
	used    time.Duration
	ledger  *ledger
	reached bool // under an earlier ledger
}

// everReached reports that the application has taken a connection at the address.
func (t *target) everReached() bool { return t.reached || t.ledger.pool.EverConnected(t.address) }

// ledgerKey has all the ports of a policy with maxRequests share one ledger.
type ledgerKey struct {
	policy string
	port   uint16
}

type ledger struct {
	key     ledgerKey
	pool    *pool.Pool
	targets int
}

// NewInbound serves nobody until [Inbound.Apply]. own is the pod's addresses.
// It must be called before any traffic flows.
func NewInbound(p *Proxy, own []netip.Addr) *Inbound {
	p.inbound = &Inbound{
		proxy: p, own: own,
		targets: make(map[netip.AddrPort]*target), ledgers: make(map[ledgerKey]*ledger), stats: make(map[uint16][]stats.Traffic),
	}
	for i := range p.workers {
		p.workers[i].Detour = p.inbound.detour
	}
	return p.inbound
}

// Listen takes redirected connections on every address, and the pod's calls to itself.
func (in *Inbound) Listen(port uint16) error {
	loop := in.proxy.first().Loop
	accept := acceptor{in.proxy, in.accepted}
	ln, err := loop.Listen(netip.AddrPortFrom(netip.IPv6Unspecified(), port), accept)
	if errors.Is(err, unix.EAFNOSUPPORT) {
		ln, err = loop.Listen(netip.AddrPortFrom(netip.IPv4Unspecified(), port), accept)
	}
	if err != nil {
		return err
	}
	in.port.Store(uint32(ln.Addr().Port()))
	return nil
}

// DialWith has dial open the connections to the application, each for one
// caller. It must be called before any traffic flows.
func (in *Inbound) DialWith(dial exchange.Dialer) {
	for i := range in.proxy.workers {
		in.proxy.workers[i].DialAs = dial
	}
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
		in.proxy.turnAway(c, fault.Fault{Cause: fault.Loop})
		return
	}
	in.Serve(c, source, original)
}

// Serve takes a caller at source that dialled original.
func (in *Inbound) Serve(c *netpoll.Conn, source netip.Addr, original netip.AddrPort) {
	t := in.targets[original]
	if t == nil {
		if len(in.targets) >= maxInboundTargets && !in.dropLeastUsed() {
			in.proxy.turnAway(c, fault.Fault{Cause: fault.OutOfResources, Detail: "too many ports are in use"})
			return
		}
		t = &target{address: original}
		in.targets[original] = t
		in.setRoute(t)
	}
	t.used = in.proxy.first().Loop.Now()
	t.visits.Add(1)
	in.proxy.deal(c, func(w *worker) { w.receive(c, source, in, t) })
}

// dropLeastUsed prefers a target where nothing has ever listened, so that a scan
// does not reset the counts of a real one. Callers cannot keep such a target by
// staying connected: they are left with a route that has no endpoint.
func (in *Inbound) dropLeastUsed() bool {
	var least *target
	rank := func(t *target) time.Duration {
		if t.everReached() {
			return t.used + 24*time.Hour
		}
		return t.used
	}
	for _, t := range in.targets {
		if spare := t.visits.Load() == 0 || !t.everReached(); spare && (least == nil || rank(t) < rank(least)) {
			least = t
		}
	}
	if least == nil {
		return false
	}
	delete(in.targets, least.address)
	in.leaveLedger(least)
	for address := range in.targets {
		if address.Port() == least.address.Port() {
			return true
		}
	}
	delete(in.stats, least.address.Port())
	return true
}

// Apply takes the controller's rules. They hold for open connections too.
func (in *Inbound) Apply(rules *endpoints.Inbound) {
	in.rules.Store(rules)
	for _, t := range in.targets {
		in.setRoute(t)
	}
	for i := range in.proxy.workers {
		w := &in.proxy.workers[i]
		w.Loop.Post(w.reviewVisits)
	}
}

// rule is nil for want of rules. Any loop may call it.
func (in *Inbound) rule(port uint16) *endpoints.InboundRule {
	if rules := in.rules.Load(); rules != nil {
		return new(rules.Rule(port))
	}
	return nil
}

func (in *Inbound) setRoute(t *target) {
	port, now := t.address.Port(), in.proxy.first().Loop.Now()
	key, maxRequests, protocol := ledgerKey{port: port}, 0, endpoints.ProtocolAuto
	if rules := in.rules.Load(); rules != nil {
		rule := rules.Rule(port)
		protocol = cmp.Or(rules.Protocols[port], protocol)
		if maxRequests = rule.MaxRequests; maxRequests > 0 {
			key = ledgerKey{policy: rule.Policy}
		}
	}
	var next exchange.Route
	if t.ledger != nil && t.ledger.key == key {
		next = *t.route.Load()
	} else {
		in.leaveLedger(t)
		next = in.joinLedger(t, key)
	}
	next.Protocol = protocol
	t.ledger.pool.SetPolicy(now, inboundPolicy(maxRequests))
	t.ledger.pool.SetMaxRequests(now, maxRequests)
	t.route.Store(&next)
}

func (in *Inbound) joinLedger(t *target, key ledgerKey) exchange.Route {
	p, port := in.proxy, t.address.Port()
	if in.ledgers[key] == nil {
		in.ledgers[key] = &ledger{key: key, pool: p.newLedger(inboundPolicy(0))}
	}
	if in.stats[port] == nil {
		in.stats[port] = make([]stats.Traffic, len(p.workers))
	}
	t.ledger = in.ledgers[key]
	t.ledger.targets++
	service := &exchange.Service{ID: endpoints.ServiceID{Port: port}, Inbound: true, Pool: t.ledger.pool, Stats: in.stats[port]}
	route := exchange.Route{Service: service, Backends: service.Pool.NewSet()}
	route.Backends.Apply(p.first().Loop.Now(), &endpoints.Update{Added: []endpoints.Endpoint{{Address: t.address}}})
	return route
}

// leaveLedger lets the old queue run out, where closing it would refuse its waiters.
func (in *Inbound) leaveLedger(t *target) {
	if t.ledger == nil {
		return
	}
	t.reached = t.everReached()
	backends, loop := t.route.Load().Backends, in.proxy.first().Loop
	loop.NewTimer(func() { backends.Close(loop.Now()) }).Set(loop.Now() + t.ledger.pool.Policy().Pool.PendingTimeout)
	if t.ledger.targets--; t.ledger.targets == 0 {
		delete(in.ledgers, t.ledger.key)
	}
}

// inboundPolicy stays out of the way, since each caller's own sidecar balances,
// times out and retries. Only maxRequests gives it a bound to keep.
func inboundPolicy(maxRequests int) endpoints.Policy {
	const noBound = 1_000_000
	p, _ := endpoints.NewPolicy() // the defaults are valid
	p.Pool.MaxConnections, p.Pool.MaxIdle, p.Pool.MaxStreams, p.Pool.MaxPending = noBound, noBound, noBound, 10_000
	p.Timeouts.Connect = 2 * time.Second // a SYN that met a full backlog is sent again after one
	// A request must not meet the application's idle close, which its caller cannot
	// see coming, and a dial inside the pod costs little. Few servers close sooner.
	p.Pool.IdleTimeout = time.Second
	p.Ejection.ConsecutiveFailures = 0
	p.Retries.Attempts = 1 // for a request that crosses an idle close
	if maxRequests == 0 {
		p.OnDisconnect, p.Timeouts.Drain = endpoints.AbandonClose, 0
	} else {
		p.Pool.MaxPending, p.Pool.PendingTimeout = max(maxRequests, 16), time.Second
	}
	return p
}

// services has one for each port.
func (in *Inbound) services() []*exchange.Service {
	byPort := make(map[uint16]bool)
	var all []*exchange.Service
	for address, t := range in.targets {
		if !byPort[address.Port()] {
			byPort[address.Port()] = true
			all = append(all, t.route.Load().Service)
		}
	}
	return all
}

package inbound

import (
	"cmp"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/endpoints"
)

// maxTargets bounds what a port scan can leave behind.
const maxTargets = 256

// target is an address of the application's. A connection can outlive its target's
// place in the table, so who may call is no part of it.
type target struct {
	route.Destination
	used    time.Duration
	shared  *sharedPool
	dropped atomic.Bool
}

// everReached reports that the application has taken a connection at the address.
func (t *target) everReached() bool { return t.shared.pool.EverConnected(t.Address) }

// poolKey has all the ports of a policy with maxRequests share one pool.
type poolKey struct {
	policy string
	port   uint16
}

type sharedPool struct {
	key     poolKey
	pool    *pool.Pool
	targets int
}

// target finds or makes the target at an address. It returns nil if there is no room.
func (in *Inbound) target(address netip.AddrPort) *target {
	if in.targets[address] == nil && len(in.targets) >= maxTargets {
		in.dropLeastUsed()
	}
	t := in.targets[address]
	if t == nil && len(in.targets) < maxTargets {
		t = &target{Destination: route.Destination{Address: address, Listening: true}}
		in.targets[address] = t
		in.setRoute(t)
	}
	if t != nil {
		t.used = in.dispatcher.First().Loop.Now()
	}
	return t
}

// dropLeastUsed prefers a target where nothing has ever listened, so that a scan
// does not reset the counts of a real one. Callers cannot keep such a target by
// staying connected: they are left with a route that has no endpoint.
func (in *Inbound) dropLeastUsed() {
	var least *target
	rank := func(t *target) time.Duration {
		if t.everReached() {
			return t.used + 24*time.Hour
		}
		return t.used
	}
	for _, t := range in.targets {
		if spare := !t.InUse() || !t.everReached(); spare && (least == nil || rank(t) < rank(least)) {
			least = t
		}
	}
	if least == nil {
		return
	}
	least.dropped.Store(true)
	delete(in.targets, least.Address)
	in.leavePool(least)
	for address := range in.targets {
		if address.Port() == least.Address.Port() {
			return
		}
	}
	delete(in.traffic, least.Address.Port())
}

func (in *Inbound) setRoute(t *target) {
	port, now := t.Address.Port(), in.dispatcher.First().Loop.Now()
	key, maxRequests, protocol := poolKey{port: port}, 0, endpoints.ProtocolAuto
	if rules := in.rules.Load(); rules != nil {
		rule := rules.at(port)
		protocol = cmp.Or(rules.protocols[port], protocol)
		maxRequests = rule.MaxRequests
		if maxRequests > 0 {
			key = poolKey{policy: rule.Policy}
		}
	}
	var next route.Route
	if t.shared != nil && t.shared.key == key {
		next = *t.Route()
	} else {
		reached := t.shared != nil && t.everReached()
		in.leavePool(t)
		next = in.joinPool(t, key)
		if reached { // or the port would lose its metrics until the next dial
			t.shared.pool.SetEverConnected(t.Address)
		}
	}
	next.Protocol = protocol
	t.shared.pool.SetPolicy(now, inboundPolicy(maxRequests))
	t.shared.pool.SetMaxRequests(now, maxRequests)
	t.SetRoute(&next)
}

func (in *Inbound) joinPool(t *target, key poolKey) route.Route {
	table, port := in.dispatcher.Table, t.Address.Port()
	if in.pools[key] == nil {
		in.pools[key] = &sharedPool{key: key, pool: table.NewPool(inboundPolicy(0))}
	}
	if in.traffic[port] == nil {
		in.traffic[port] = table.NewTraffic()
	}
	t.shared = in.pools[key]
	t.shared.targets++
	backend := &route.Backend{ID: endpoints.ServiceID{Port: port}, Inbound: true, Pool: t.shared.pool, Traffic: in.traffic[port]}
	r := route.Route{Backend: backend, Endpoints: backend.Pool.NewSet(), Pinned: true}
	r.Endpoints.Apply(in.dispatcher.First().Loop.Now(), &endpoints.Update{Added: []endpoints.Endpoint{{Address: t.Address}}})
	return r
}

// oldQueueLife is longer than a request may wait for maxRequests.
const oldQueueLife = 5 * time.Second

// leavePool lets the old queue run out, where closing it would refuse its waiters.
func (in *Inbound) leavePool(t *target) {
	if t.shared == nil {
		return
	}
	set, loop := t.Route().Endpoints, in.dispatcher.First().Loop
	loop.NewTimer(func() { set.Close(loop.Now()) }).Set(loop.Now() + oldQueueLife)
	t.shared.targets--
	if t.shared.targets == 0 {
		delete(in.pools, t.shared.key)
	}
}

// A request may wait for maxRequests for queueTimeout, in a queue that is as long as that bound, or leastQueue.
const (
	leastQueue   = 16
	queueTimeout = time.Second
)

// inboundPolicy stays out of the way, since each caller's own sidecar balances,
// times out and retries. Only maxRequests gives it a bound to keep.
func inboundPolicy(maxRequests int) endpoints.Policy {
	p, _ := endpoints.NewPolicy() // the defaults are valid
	p.Pool.IdleTimeout = 0        // a link closes with its caller, who is to hear if the application closes it first
	p.Ejection.ConsecutiveFailures = 0
	p.Retries.Attempts = 1 // for a request that crosses an idle close
	if maxRequests > 0 {
		p.Pool.MaxPending, p.Pool.PendingTimeout = max(maxRequests, leastQueue), queueTimeout
	}
	return p
}

// Backends has one for each port.
func (in *Inbound) Backends() []*route.Backend {
	byPort := make(map[uint16]bool)
	var all []*route.Backend
	for address, t := range in.targets {
		if !byPort[address.Port()] {
			byPort[address.Port()] = true
			all = append(all, t.Route().Backend)
		}
	}
	return all
}

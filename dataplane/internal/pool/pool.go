package pool

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/health"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/endpoints"
)

// Pool has one backend's endpoints, links and queues, across all loops.
type Pool struct {
	policy       atomic.Pointer[endpoints.Policy]
	loops        int
	capacity     *Capacity
	requestBound atomic.Int64 // see [Pool.SetMaxRequests]

	mu        sync.Mutex
	rng       *rand.Rand
	hosts     map[endpoints.Endpoint]*host
	sets      map[*Set]struct{}
	budget    budget
	outcomes  health.Siblings
	ejected   list.List[host]
	nextTrial time.Duration // no ejected host is due before this
	typical   time.Duration // the running mean latency of successes
	counts    Counts

	requests  int // slots of any kind but tunnels
	cancelled int // the sum of the hosts'

	inUse     int  // the sum of the hosts'
	overShare bool // some host may be
	inReview  bool // the pool is among those that its capacity is to review
}

// Counts is a snapshot of a backend's pool.
type Counts struct {
	// Connections that count against the bound, by state. Draining ones carry
	// only abandoned requests, or are closed while their work may go on.
	Dialing, Busy, Draining, Idle int
	// Slots is the number of granted tickets, and Waiting of queued ones.
	Slots, Waiting int
	// Streams is the number of those slots that count against maxStreams.
	Streams int
	// Endpoints counts those in use by some address, by [health.State].
	Endpoints [health.States]int
	Ejections uint64
	// MaxRequests is as [Pool.SetMaxRequests] left it.
	MaxRequests   int
	EverConnected bool
}

// New makes an empty pool. It keeps rng for its own use.
func New(policy endpoints.Policy, loops int, rng *rand.Rand, capacity *Capacity) *Pool {
	pl := &Pool{
		loops:    loops,
		capacity: capacity,
		rng:      rng,
		hosts:    make(map[endpoints.Endpoint]*host),
		sets:     make(map[*Set]struct{}),
	}
	pl.policy.Store(&policy)
	return pl
}

// ErrBroken marks a panic that came while the pool was being changed.
var ErrBroken = errors.New("a backend's pool can no longer be trusted")

// unlock must be deferred, so that it sees a panic.
func (pl *Pool) unlock() {
	pl.mu.Unlock()
	if value := recover(); value != nil {
		panic(fmt.Errorf("%w: %v", ErrBroken, value))
	}
}

// Policy is the policy in force. It must not be changed.
func (pl *Pool) Policy() *endpoints.Policy { return pl.policy.Load() }

// SetPolicy applies a new policy. Work beyond a lowered bound finishes, and
// its connections then close.
func (pl *Pool) SetPolicy(now time.Duration, policy endpoints.Policy) {
	pl.mu.Lock()
	defer pl.unlock()
	old := pl.policy.Swap(&policy)
	// The timers of idle connections were set by the old limits, and their classes by the old sharing.
	outdated := old.Pool.IdleTimeout != policy.Pool.IdleTimeout || old.Pool.MaxLifetime != policy.Pool.MaxLifetime ||
		old.Pool.Sharing != policy.Pool.Sharing
	for _, h := range pl.hosts {
		keep := min(policy.Pool.MaxIdle, h.idle()-h.excess(&policy.Pool))
		if outdated {
			keep = 0
		}
		h.evictIdle(keep)
		h.refresh()
	}
	for s := range pl.sets {
		if len(s.members) > 1 {
			s.readmitExcess(now)
		}
		s.dispatch(now)
	}
}

// SetMaxRequests bounds the requests of all endpoints and protocols together.
// Zero is no bound.
func (pl *Pool) SetMaxRequests(now time.Duration, n int) {
	pl.mu.Lock()
	defer pl.unlock()
	pl.requestBound.Store(int64(n))
	pl.dispatch(now, maps.Keys(pl.sets))
}

func (pl *Pool) maxRequests() int { return int(pl.requestBound.Load()) }

func (pl *Pool) atMaxRequests() bool { return pl.maxRequests() > 0 && pl.requests >= pl.maxRequests() }

// Bounds reports whether the user has bounded the requests of a kind that an endpoint may have at work.
func (pl *Pool) Bounds(kind Kind) bool {
	return pl.bound(kind) < endpoints.Unbounded || pl.maxRequests() > 0
}

// bound is the policy's for each endpoint.
func (pl *Pool) bound(kind Kind) int {
	if kind == Stream {
		return pl.Policy().Pool.MaxStreams
	}
	return pl.Policy().Pool.MaxConnections
}

// EverConnected reports whether a dial to an endpoint with only an address has succeeded.
func (pl *Pool) EverConnected(address netip.AddrPort) bool {
	pl.mu.Lock()
	defer pl.unlock()
	h := pl.hosts[endpoints.Endpoint{Address: address}]
	return h != nil && h.connected
}

// SetEverConnected is for an endpoint of this pool's that another has connected to.
func (pl *Pool) SetEverConnected(address netip.AddrPort) {
	pl.mu.Lock()
	defer pl.unlock()
	pl.hosts[endpoints.Endpoint{Address: address}].connected = true
}

// Counts returns the present figures. With a port other than zero, they are
// only of the endpoints that have it.
func (pl *Pool) Counts(port uint16) Counts {
	pl.mu.Lock()
	defer pl.unlock()
	c := pl.counts
	c.MaxRequests = pl.maxRequests()
	if port != 0 {
		c.Waiting = 0
	}
	for _, h := range pl.hosts {
		if port != 0 && h.endpoint.Address.Port() != port {
			continue
		}
		for i := 0; port != 0 && i < len(h.members); i++ {
			c.Waiting += h.members[i].set.waiting
		}
		c.EverConnected = c.EverConnected || h.connected
		dials, busy, drains, idles := h.byState()
		c.Dialing += dials
		c.Busy += busy
		c.Draining += drains
		c.Idle += idles
		c.Slots += h.slots
		c.Streams += h.streams
		if len(h.members) > 0 && h.endpoint.UID != fallbackUID {
			c.Endpoints[h.health.State()]++
		}
	}
	return c
}

// SpendRetry takes one retry from the budget, if there is one.
func (pl *Pool) SpendRetry(now time.Duration) bool {
	pl.mu.Lock()
	defer pl.unlock()
	return pl.budget.spend(now, pl.Policy().Retries.BudgetPercent)
}

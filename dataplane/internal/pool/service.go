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

// Service is the ledger of one service, across all loops.
type Service struct {
	policy atomic.Pointer[endpoints.Policy]
	loops  int

	mu        sync.Mutex
	rng       *rand.Rand
	hosts     map[endpoints.Endpoint]*host
	backends  map[*Backends]struct{}
	budget    budget
	outcomes  health.Service
	ejected   list.List[host]
	nextTrial time.Duration // no ejected host is due before this
	typical   time.Duration // the running mean latency of successes
	counts    Counts

	requests, maxRequests int // slots of any kind but tunnels, and their bound if it is not zero
	told                  int // the sum of the hosts'
}

// Counts is a snapshot of a service's ledger.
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
	// MaxRequests is as [Service.SetMaxRequests] left it.
	MaxRequests   int
	EverConnected bool
}

// NewService makes an empty ledger. It keeps rng for its own use.
func NewService(policy endpoints.Policy, loops int, rng *rand.Rand) *Service {
	s := &Service{
		loops:    loops,
		rng:      rng,
		hosts:    make(map[endpoints.Endpoint]*host),
		backends: make(map[*Backends]struct{}),
	}
	s.policy.Store(&policy)
	return s
}

// ErrBroken marks a panic that came while the ledger was being changed.
var ErrBroken = errors.New("a service's ledger can no longer be trusted")

// unlock must be deferred, so that it sees a panic.
func (s *Service) unlock() {
	s.mu.Unlock()
	if value := recover(); value != nil {
		panic(fmt.Errorf("%w: %v", ErrBroken, value))
	}
}

// Policy is the policy in force. It must not be changed.
func (s *Service) Policy() *endpoints.Policy { return s.policy.Load() }

// SetPolicy applies a new policy. Work beyond a lowered bound finishes, and
// its connections then close.
func (s *Service) SetPolicy(now time.Duration, policy endpoints.Policy) {
	s.mu.Lock()
	defer s.unlock()
	old := s.policy.Swap(&policy)
	// The timers of idle connections were set by the old limits, and their classes by the old sharing.
	outdated := old.Pool.IdleTimeout != policy.Pool.IdleTimeout || old.Pool.MaxLifetime != policy.Pool.MaxLifetime ||
		old.Pool.Sharing != policy.Pool.Sharing
	for _, h := range s.hosts {
		keep := min(policy.Pool.MaxIdle, h.idle()-(h.bounded(&policy.Pool)-h.links[closing]-policy.Pool.MaxConnections))
		if outdated {
			keep = 0
		}
		h.evictIdle(keep)
		h.refresh()
	}
	for b := range s.backends {
		if len(b.members) > 1 {
			b.readmitExcess(now)
		}
		b.dispatch(now)
	}
}

// SetMaxRequests bounds the requests of all endpoints and protocols together.
// Zero is no bound.
func (s *Service) SetMaxRequests(now time.Duration, n int) {
	s.mu.Lock()
	defer s.unlock()
	s.maxRequests = n
	s.dispatch(now, maps.Keys(s.backends))
}

func (s *Service) atMaxRequests() bool { return s.maxRequests > 0 && s.requests >= s.maxRequests }

// EverConnected reports whether a dial to an endpoint with only an address has succeeded.
func (s *Service) EverConnected(address netip.AddrPort) bool {
	s.mu.Lock()
	defer s.unlock()
	h := s.hosts[endpoints.Endpoint{Address: address}]
	return h != nil && h.connected
}

// Counts returns the present figures. With a port other than zero, they are
// only of the endpoints that have it.
func (s *Service) Counts(port uint16) Counts {
	s.mu.Lock()
	defer s.unlock()
	c := s.counts
	if c.MaxRequests = s.maxRequests; port != 0 {
		c.Waiting = 0
	}
	for _, h := range s.hosts {
		if port != 0 && h.endpoint.Address.Port() != port {
			continue
		}
		for i := 0; port != 0 && i < len(h.members); i++ {
			c.Waiting += h.members[i].backends.waiting
		}
		c.EverConnected = c.EverConnected || h.connected
		c.Dialing += h.links[dialing]
		c.Busy += h.links[active] - h.drainingLinks
		c.Draining += h.drainingLinks + h.phantoms
		c.Idle += h.links[idle] + h.links[closing]
		c.Slots += h.slots
		c.Streams += h.streams
		if len(h.members) > 0 && h.endpoint.UID != fallbackUID {
			c.Endpoints[h.health.State()]++
		}
	}
	return c
}

// SpendRetry takes one retry from the budget, if there is one.
func (s *Service) SpendRetry(now time.Duration) bool {
	s.mu.Lock()
	defer s.unlock()
	return s.budget.spend(now, s.Policy().Retries.BudgetPercent)
}

package endpoints

import "time"

// Policy says how a service's traffic is bounded, balanced and retried. Make
// one with [NewPolicy]. A zero timeout or lifetime means no limit.
// docs/reference/servicepolicy.md explains each field.
type Policy struct {
	Pool         PoolPolicy
	Timeouts     TimeoutPolicy
	OnTimeout    Abandon // Drain or Close
	OnDisconnect Abandon
	Balancer     BalancerPolicy
	Ejection     EjectionPolicy
	Retries      RetryPolicy
}

// PoolPolicy bounds each endpoint's connections and the service's queue.
type PoolPolicy struct {
	MaxConnections int // per endpoint: dialling, busy, draining and idle
	MaxIdle        int // per endpoint
	MaxDialing     int // per endpoint
	MaxStreams     int // per endpoint, HTTP/2
	MaxTunnels     int // per endpoint: tunnels and upgraded connections
	IdleTimeout    time.Duration
	MaxLifetime    time.Duration
	MaxPending     int // per service
	PendingTimeout time.Duration
	PipelineDepth  int // GET requests in flight on one HTTP/1.1 connection
	Sharing        Sharing
}

// Unbounded is the highest that a count may be set to, and sets no bound.
const Unbounded = 1_000_000

// Sharing says when a connection to an endpoint may pass from one caller to another.
type Sharing string

// The ways to share.
const (
	SharingSafe   Sharing = "Safe"   // only if nothing of one can reach the other
	SharingAlways Sharing = "Always" // the server is trusted to leave nothing behind
)

// TimeoutPolicy limits the phases of an exchange.
type TimeoutPolicy struct {
	Connect      time.Duration
	TLSHandshake time.Duration
	Request      time.Duration // until the reply's head, queueing and retries included
	Stall        time.Duration // a body that makes no progress
	Drain        time.Duration // waiting for a reply that nobody wants
}

// Abandon is what happens to a request whose reply is no longer wanted.
type Abandon string

// The ways to abandon a request.
const (
	// AbandonDrain keeps the slot until the reply has come and been discarded.
	AbandonDrain Abandon = "Drain"
	// AbandonClose tells the endpoint and frees the slot at once.
	AbandonClose Abandon = "Close"
	// AbandonAuto tells the endpoint and keeps the slot, for up to a fifth of
	// the endpoint's slots, and drains beyond that. With no bound it is AbandonClose.
	AbandonAuto Abandon = "Auto"
)

// BalancerPolicy chooses among a service's endpoints.
type BalancerPolicy struct {
	Algorithm Algorithm
	SlowStart time.Duration // how long a new endpoint takes to reach its full share
	// HashHeader, in lower case, or else HashCookie names what [ConsistentHash] goes by.
	HashHeader, HashCookie string
}

// Algorithm is a way to choose an endpoint.
type Algorithm string

// The balancing algorithms.
const (
	PeakEWMA       Algorithm = "PeakEWMA"     // the better of two, by recent latency times load
	LeastRequest   Algorithm = "LeastRequest" // the less loaded of two
	RoundRobin     Algorithm = "RoundRobin"
	ConsistentHash Algorithm = "ConsistentHash" // by a header or a cookie
)

// EjectionPolicy takes failing endpoints out of use.
type EjectionPolicy struct {
	ConsecutiveFailures int // 0 turns ejection off
	BaseDuration        time.Duration
	MaxDuration         time.Duration
	MaxPercent          int
}

// RetryPolicy limits how often a request is sent again.
type RetryPolicy struct {
	Attempts      int   // after the first
	BudgetPercent int   // of recent requests, plus 10 a second
	OnStatus      []int // reply statuses that an idempotent request is retried on
}

// defaultPolicy refuses nobody. The queue's limits apply only to a wait for a bound. It leaves
// MaxIdle unset, so that it can follow MaxConnections.
func defaultPolicy() Policy {
	return Policy{
		Pool: PoolPolicy{
			MaxConnections: Unbounded,
			MaxIdle:        unset,
			MaxDialing:     Unbounded,
			MaxStreams:     Unbounded,
			MaxTunnels:     Unbounded,
			IdleTimeout:    30 * time.Second,
			MaxPending:     1024,
			PendingTimeout: 5 * time.Second,
			PipelineDepth:  1,
			Sharing:        SharingSafe,
		},
		Timeouts:     TimeoutPolicy{Drain: 30 * time.Second},
		OnTimeout:    AbandonDrain,
		OnDisconnect: AbandonAuto,
		Balancer:     BalancerPolicy{Algorithm: PeakEWMA},
		Ejection: EjectionPolicy{
			ConsecutiveFailures: 5,
			BaseDuration:        5 * time.Second,
			MaxDuration:         2 * time.Minute,
			MaxPercent:          50,
		},
		Retries: RetryPolicy{Attempts: 2, BudgetPercent: 20},
	}
}

const unset = -1

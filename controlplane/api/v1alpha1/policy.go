package v1alpha1

// Policy is one layer of settings, in which nil leaves a field to the layers
// below. That is why the schema has no defaults. Its limits are those of the
// standalone file, and tests hold the two together.
type Policy struct {
	Pool Pool `json:"pool,omitzero"`

	Timeouts Timeouts `json:"timeouts,omitzero"`

	// What becomes of a request that times out. Defaults to Drain.
	//
	// +kubebuilder:validation:Enum=Drain;Close
	OnTimeout *string `json:"onTimeout,omitempty"`

	// What becomes of a request whose caller leaves. Defaults to Auto.
	//
	// +kubebuilder:validation:Enum=Auto;Drain;Close
	OnDisconnect *string `json:"onDisconnect,omitempty"`

	Balancer Balancer `json:"balancer,omitzero"`

	Ejection Ejection `json:"ejection,omitzero"`

	Retries Retries `json:"retries,omitzero"`
}

// Pool sets the bounds and the queue. Nothing is bounded by default.
type Pool struct {
	// The most connections to each endpoint, busy or idle. For HTTP/1.1 this bounds the
	// requests at work.
	//
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000
	MaxConnections *int32 `json:"maxConnections,omitempty"`

	// The most idle connections to each endpoint. It follows maxConnections unless set.
	// Lower it for a server with a thread per connection.
	//
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000000
	MaxIdle *int32 `json:"maxIdle,omitempty"`

	// The most dials in progress to each endpoint. Keep it below the server's listen
	// backlog. Over TLS it is 64 unless set.
	//
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000
	MaxDialing *int32 `json:"maxDialing,omitempty"`

	// The most HTTP/2 requests and gRPC calls at each endpoint.
	//
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000
	MaxStreams *int32 `json:"maxStreams,omitempty"`

	// The most TCP tunnels and WebSockets to each endpoint.
	//
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000
	MaxTunnels *int32 `json:"maxTunnels,omitempty"`

	// How long an idle connection is kept. Keep it below the idle limit of any firewall on
	// the way. Defaults to 30s.
	IdleTimeout *Duration `json:"idleTimeout,omitempty"`

	// How long a connection is reused. Set it if the endpoint is a load balancer.
	MaxLifetime *Duration `json:"maxLifetime,omitempty"`

	// The most requests in the queue, for the whole Service, or 0 for no queue. Defaults
	// to 1024.
	//
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000000
	MaxPending *int32 `json:"maxPending,omitempty"`

	// How long a request may queue. Defaults to 5s.
	PendingTimeout *Duration `json:"pendingTimeout,omitempty"`

	// The most GETs in flight on one HTTP/1.1 connection. One slow reply delays those
	// behind it. Defaults to 1.
	//
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=64
	PipelineDepth *int32 `json:"pipelineDepth,omitempty"`

	// When a connection may pass to another caller. Defaults to Safe.
	//
	// +kubebuilder:validation:Enum=Safe;Always
	Sharing *string `json:"sharing,omitempty"`
}

// Timeouts are off by default, except for drain.
type Timeouts struct {
	// The time for a dial. Without it the kernel gives up after about two minutes.
	Connect *Duration `json:"connect,omitempty"`

	// The time from a dial until the connection is usable.
	TLSHandshake *Duration `json:"tlsHandshake,omitempty"`

	// The time until the reply's headers, with queueing and retries. The caller then gets
	// 504.
	Request *Duration `json:"request,omitempty"`

	// How long a body may make no progress.
	Stall *Duration `json:"stall,omitempty"`

	// How long an abandoned request keeps its slot. Defaults to 30s.
	Drain *Duration `json:"drain,omitempty"`
}

// Balancer chooses the endpoint for each request.
//
// +kubebuilder:validation:XValidation:rule="has(self.algorithm) && self.algorithm == 'ConsistentHash' ? has(self.hashHeader) != has(self.hashCookie) : !has(self.hashHeader) && !has(self.hashCookie)",message="want balancer.algorithm ConsistentHash together with exactly one of balancer.hashHeader and balancer.hashCookie"
type Balancer struct {
	// How an endpoint is chosen. Defaults to PeakEWMA.
	//
	// +kubebuilder:validation:Enum=PeakEWMA;LeastRequest;RoundRobin;ConsistentHash
	Algorithm *string `json:"algorithm,omitempty"`

	// The header or gRPC metadata key that ConsistentHash goes by.
	HashHeader *Token `json:"hashHeader,omitempty"`

	// The cookie that ConsistentHash goes by.
	HashCookie *Token `json:"hashCookie,omitempty"`

	// How long a new endpoint takes to reach its full share. Set it for pods that must
	// warm up.
	SlowStart *Duration `json:"slowStart,omitempty"`
}

// Ejection takes failing endpoints out of use.
type Ejection struct {
	// The failures in a row that eject an endpoint, or 0 for never. Defaults to 5.
	//
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000000
	ConsecutiveFailures *int32 `json:"consecutiveFailures,omitempty"`

	// The first ejection. Each further one doubles. Defaults to 5s.
	BaseDuration *PositiveDuration `json:"baseDuration,omitempty"`

	// The longest ejection. Defaults to 2m.
	MaxDuration *PositiveDuration `json:"maxDuration,omitempty"`

	// The share of endpoints that may be out at once. Defaults to 50.
	//
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	MaxPercent *int32 `json:"maxPercent,omitempty"`
}

// Retries limits how often a request is sent again.
type Retries struct {
	// The most attempts after the first. Defaults to 2.
	//
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=10
	Attempts *int32 `json:"attempts,omitempty"`

	// Retries as a share of recent requests, on top of 10 a second. Defaults to 20.
	//
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	BudgetPercent *int32 `json:"budgetPercent,omitempty"`

	// Statuses on which an idempotent request is retried.
	//
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=200
	// +kubebuilder:validation:items:Minimum=400
	// +kubebuilder:validation:items:Maximum=599
	OnStatus []int32 `json:"onStatus,omitzero"`
}

// Token is the name of a header or a cookie.
//
// +kubebuilder:validation:MaxLength=256
// +kubebuilder:validation:Pattern=`^[-A-Za-z0-9!#$%&'*+.^_\x60|~]+$`
type Token string

// Duration is a length of time, such as 250ms or 1m30s. It stays text, so that
// one that does not parse cannot stop a whole list of policies from decoding.
//
// +kubebuilder:validation:MaxLength=32
// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s') && duration(self) <= duration('8760h')",message="want a duration with a unit, such as 250ms, 5s or 2m, from 0s to 8760h"
type Duration string

// PositiveDuration is a Duration of at least 1ms.
//
// +kubebuilder:validation:MaxLength=32
// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('1ms') && duration(self) <= duration('8760h')",message="want a duration with a unit, such as 250ms, 5s or 2m, from 1ms to 8760h"
type PositiveDuration string

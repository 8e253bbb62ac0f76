package v1alpha1

// Policy is one layer of settings, in which nil leaves a field to the layers
// below. That is why the schema has no defaults. Its limits are those of the
// standalone file, and tests hold the two together.
type Policy struct {
	Pool Pool `json:"pool,omitzero"`

	Timeouts Timeouts `json:"timeouts,omitzero"`

	// What happens to a request at timeouts.request: Drain keeps its slot until
	// the late reply has come, and Close frees the slot at once.
	//
	// +kubebuilder:validation:Enum=Drain;Close
	OnTimeout *string `json:"onTimeout,omitempty"`

	// What happens to a request whose caller leaves: Drain, Close, or Auto, which
	// under a bound passes on a few cancellations at a time and drains the rest,
	// and is otherwise Close.
	//
	// +kubebuilder:validation:Enum=Auto;Drain;Close
	OnDisconnect *string `json:"onDisconnect,omitempty"`

	Balancer Balancer `json:"balancer,omitzero"`

	Ejection Ejection `json:"ejection,omitzero"`

	Retries Retries `json:"retries,omitzero"`
}

// Pool bounds each endpoint's connections and the service's queue. Nothing is
// bounded unless it is set, and 1000000 lifts a bound that a lower layer has set.
type Pool struct {
	// The most connections to each endpoint: dialling, busy, draining and idle.
	//
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000
	MaxConnections *int32 `json:"maxConnections,omitempty"`

	// The most idle connections to each endpoint. It follows maxConnections unless set.
	//
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000000
	MaxIdle *int32 `json:"maxIdle,omitempty"`

	// The most dials in progress to each endpoint.
	//
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000
	MaxDialing *int32 `json:"maxDialing,omitempty"`

	// The most HTTP/2 streams to each endpoint.
	//
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000
	MaxStreams *int32 `json:"maxStreams,omitempty"`

	// The most tunnels and upgraded connections, such as WebSockets, to each endpoint.
	//
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000
	MaxTunnels *int32 `json:"maxTunnels,omitempty"`

	// How long an unused connection is kept. 0s means no limit.
	IdleTimeout *Duration `json:"idleTimeout,omitempty"`

	// How long a connection is reused. 0s means no limit.
	MaxLifetime *Duration `json:"maxLifetime,omitempty"`

	// The most requests that wait for a slot, for the whole service.
	//
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000000
	MaxPending *int32 `json:"maxPending,omitempty"`

	// How long a request waits for a slot. 0s means no limit.
	PendingTimeout *Duration `json:"pendingTimeout,omitempty"`

	// The most GET requests in flight on one HTTP/1.1 connection. HEAD counts too if `sharing` is Always.
	//
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=64
	PipelineDepth *int32 `json:"pipelineDepth,omitempty"`

	// When a connection passes from one caller to another: Safe only if nothing of
	// one can reach the other, or Always, for a server that is trusted.
	//
	// +kubebuilder:validation:Enum=Safe;Always
	Sharing *string `json:"sharing,omitempty"`
}

// Timeouts limits the phases of an exchange. 0s means no limit.
type Timeouts struct {
	// For a dial.
	Connect *Duration `json:"connect,omitempty"`

	// For a TLS handshake.
	TLSHandshake *Duration `json:"tlsHandshake,omitempty"`

	// Until the reply's head, queueing and retries included.
	Request *Duration `json:"request,omitempty"`

	// For a body that makes no progress.
	Stall *Duration `json:"stall,omitempty"`

	// For a reply that nobody wants any more.
	Drain *Duration `json:"drain,omitempty"`
}

// Balancer chooses among a service's endpoints.
//
// +kubebuilder:validation:XValidation:rule="has(self.algorithm) && self.algorithm == 'ConsistentHash' ? has(self.hashHeader) != has(self.hashCookie) : !has(self.hashHeader) && !has(self.hashCookie)",message="want balancer.algorithm ConsistentHash together with exactly one of balancer.hashHeader and balancer.hashCookie"
type Balancer struct {
	// How an endpoint is chosen for a request.
	//
	// +kubebuilder:validation:Enum=PeakEWMA;LeastRequest;RoundRobin;ConsistentHash
	Algorithm *string `json:"algorithm,omitempty"`

	// The header, or gRPC metadata key, whose value ConsistentHash keeps on one endpoint.
	HashHeader *Token `json:"hashHeader,omitempty"`

	// The cookie whose value ConsistentHash keeps on one endpoint.
	HashCookie *Token `json:"hashCookie,omitempty"`

	// How long a new endpoint takes to reach its full share.
	SlowStart *Duration `json:"slowStart,omitempty"`
}

// Ejection takes failing endpoints out of use.
type Ejection struct {
	// The failures in a row that eject an endpoint. 0 turns ejection off.
	//
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000000
	ConsecutiveFailures *int32 `json:"consecutiveFailures,omitempty"`

	// How long a first ejection lasts.
	BaseDuration *PositiveDuration `json:"baseDuration,omitempty"`

	// How long a repeated ejection can last.
	MaxDuration *PositiveDuration `json:"maxDuration,omitempty"`

	// The largest share of the endpoints that is ejected at once.
	//
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	MaxPercent *int32 `json:"maxPercent,omitempty"`
}

// Retries limits how often a request is sent again.
type Retries struct {
	// The most attempts after the first.
	//
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=10
	Attempts *int32 `json:"attempts,omitempty"`

	// The retries allowed, as a share of recent requests, on top of 10 a second.
	//
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	BudgetPercent *int32 `json:"budgetPercent,omitempty"`

	// The reply statuses that an idempotent request is retried on. A list, even
	// an empty one, replaces that of the layer below.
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

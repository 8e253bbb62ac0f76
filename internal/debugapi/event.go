package debugapi

import (
	"net/netip"
	"strings"
	"time"
)

// Event is one exchange, as of when it ended for its caller. A tunnel has one when it opens, and one
// when it closes. It has no body, no field's value and no query.
//
// The comments on its fields, and on theirs, are the rows of docs/reference/logs.md. Each begins "A is" or "A and B are".
type Event struct {
	// Time is when it ended for the caller.
	Time time.Time `json:"time"`
	ServiceID
	Caller Caller `json:"caller,omitzero"`
	Route  Route  `json:"route,omitzero"`
	// Mirror is true for a mirror's copy.
	Mirror bool `json:"mirror,omitempty"`
	// Protocol is `http1`, `http2`, `grpc` or `tcp`.
	Protocol string `json:"protocol"`
	// Method and Path are as sent, percent-encoded and cut to 256 bytes.
	Method string `json:"method,omitempty"`
	Path   string `json:"path,omitempty"`
	// Endpoint and TLS are where the last attempt went, and whether securely.
	Endpoint netip.AddrPort `json:"endpoint,omitzero"`
	TLS      bool           `json:"tls,omitempty"`

	// QueueWait, DialWait and ServerTime are the waits for a slot, a connection and the reply's headers, over all attempts.
	QueueWait  float64 `json:"queueWait"`
	DialWait   float64 `json:"dialWait"`
	ServerTime float64 `json:"serverTime"`
	// BodyTime is the rest of the reply, or a tunnel's life.
	BodyTime float64 `json:"bodyTime"`
	// Duration and Total are the times until the status was known, and until the end.
	Duration float64 `json:"duration"`
	Total    float64 `json:"total"`
	// Retries is the attempts before the last.
	Retries int `json:"retries"`
	// RequestBytes and ReplyBytes are the bodies' sizes with chunk framing, or a tunnel's bytes.
	RequestBytes uint64 `json:"requestBytes"`
	ReplyBytes   uint64 `json:"replyBytes"`

	// Closing is true on a tunnel's second line. Skip those when counting.
	Closing bool `json:"closing,omitempty"`
	// Outcome is `completed` with any status, `refused` by Weir, `broken` midway, `abandoned` by the caller, or `opened` as a tunnel.
	Outcome string `json:"outcome"`
	// Status and GRPCStatus are what the caller got, if anything. For gRPC, `status` is the HTTP equivalent.
	Status     int    `json:"status,omitempty"`
	GRPCStatus string `json:"grpcStatus,omitempty"`
	// Cause is why Weir itself failed it.
	Cause string `json:"cause,omitempty"`
	// TraceID is the request's trace, even with tracing off.
	TraceID string `json:"traceId,omitempty"`
	// Dropped is how many earlier lines were lost to a slow reader.
	Dropped uint64 `json:"dropped,omitempty"`
}

// Caller is who called. A sidecar's outbound events have none, since that is its own pod.
type Caller struct {
	// Address and TLS are where an inbound call came from, and whether over mutual TLS.
	Address netip.Addr `json:"address,omitzero"`
	TLS     bool       `json:"tls,omitempty"`
	// Namespace, Account, Kind and Workload are what the caller's certificate proves.
	Namespace string `json:"namespace,omitempty"`
	Account   string `json:"account,omitempty"`
	Kind      string `json:"kind,omitempty"`
	Workload  string `json:"workload,omitempty"`
}

// Route is the rule that a request has matched, and the Service that was called. Outside a cluster it has no Name.
type Route struct {
	// Namespace, Service and Port are the Service called, before routing.
	Namespace string `json:"namespace,omitempty"`
	Service   string `json:"service,omitempty"`
	Port      uint16 `json:"port,omitempty"`
	// Name and Rule are the matching route, such as `HTTPRoute shop/web`, and its rule.
	Name string `json:"name,omitempty"`
	Rule string `json:"rule,omitempty"`
}

// ShortName is the route's name without its kind and namespace.
func (r *Route) ShortName() string { return r.Name[strings.LastIndexByte(r.Name, '/')+1:] }

// IsTunnel reports a connection that carries plain bytes, from its start or since an upgrade.
func (e *Event) IsTunnel() bool { return e.Protocol == ProtocolTCP || e.Outcome == Opened || e.Closing }

// Took is how long the caller had to wait: for the end of its reply, or for its tunnel to open.
func (e *Event) Took() float64 {
	if e.IsTunnel() {
		return e.Duration
	}
	return max(e.Duration, e.Total) // an older sidecar gives no Total
}

// Failed is [Ending.Failed].
func (e *Event) Failed() bool {
	return Ending{Status: e.Status, HTTP: e.Protocol != ProtocolTCP, HasCause: e.Cause != "", Broken: e.Outcome == Broken}.Failed()
}

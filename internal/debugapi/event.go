package debugapi

import (
	"net/netip"
	"strings"
	"time"
)

// Event is one exchange, as of when it ended for its caller. A tunnel has one when it opens, and one
// when it closes. It has no body, no field's value and no query. docs/access-log.md explains each field.
type Event struct {
	Time time.Time `json:"time"`
	// ServiceID is that of the backend, if a rule has chosen one.
	ServiceID
	Caller Caller `json:"caller,omitzero"`
	Route  Route  `json:"route,omitzero"`
	// Mirror marks a copy of a request.
	Mirror bool `json:"mirror,omitempty"`
	// Protocol is http1, http2, grpc or tcp.
	Protocol string `json:"protocol"`
	// Method and Path are the caller's own text, in visible ASCII and cut to 256 bytes.
	Method string `json:"method,omitempty"`
	Path   string `json:"path,omitempty"`
	// Endpoint is that of the last attempt, if it got that far.
	Endpoint netip.AddrPort `json:"endpoint,omitzero"`
	TLS      bool           `json:"tls,omitempty"`

	QueueWait  float64 `json:"queueWait"`
	DialWait   float64 `json:"dialWait"`
	ServerTime float64 `json:"serverTime"`
	BodyTime   float64 `json:"bodyTime"`
	// Duration runs until the status was known, and Total until the end.
	Duration     float64 `json:"duration"`
	Total        float64 `json:"total"`
	Retries      int     `json:"retries"`
	RequestBytes uint64  `json:"requestBytes"`
	ReplyBytes   uint64  `json:"replyBytes"`

	// Closing marks a tunnel's second event.
	Closing bool `json:"closing,omitempty"`
	// Outcome is completed, refused, broken, abandoned or opened.
	Outcome string `json:"outcome"`
	// Status is zero for a tunnel, and if the caller got none. For gRPC it is the
	// one that GRPCStatus counts as.
	Status     int    `json:"status,omitempty"`
	GRPCStatus string `json:"grpcStatus,omitempty"`
	// Cause is set if the proxy itself failed the exchange.
	Cause   string `json:"cause,omitempty"`
	TraceID string `json:"traceId,omitempty"`
	// Dropped counts the events that were lost before this one, for being read too slowly.
	Dropped uint64 `json:"dropped,omitempty"`
}

// Caller is who called. A sidecar's outbound events have none, since that is its own pod.
type Caller struct {
	Address netip.Addr `json:"address,omitzero"`
	// TLS says that it came over the mesh's, and so has proved its Namespace and Account.
	TLS       bool   `json:"tls,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Account   string `json:"account,omitempty"`
	Kind      string `json:"kind,omitempty"`
	Workload  string `json:"workload,omitempty"`
}

// Route is the rule that a request has matched, and the Service that was called.
type Route struct {
	Namespace string `json:"namespace,omitempty"`
	Service   string `json:"service,omitempty"`
	Port      uint16 `json:"port,omitempty"`
	// Name is such as "HTTPRoute shop/web", and empty outside a cluster.
	Name string `json:"name,omitempty"`
	Rule string `json:"rule,omitempty"`
}

// ShortName is the route's name without its kind and namespace.
func (r *Route) ShortName() string { return r.Name[strings.LastIndexByte(r.Name, '/')+1:] }

// IsTunnel reports a connection that carries plain bytes, from its start or since an upgrade.
func (e *Event) IsTunnel() bool { return e.Protocol == "tcp" || e.Outcome == "opened" || e.Closing }

// Took is how long the caller had to wait: for the end of its reply, or for its tunnel to open.
func (e *Event) Took() float64 {
	if e.IsTunnel() {
		return e.Duration
	}
	return max(e.Duration, e.Total) // an older sidecar gives no Total
}

// Failed reports that the caller got a failure, part of a reply, or no answer.
func (e *Event) Failed() bool {
	return e.Cause != "" || e.Outcome == "broken" || e.Status >= 500 || e.Status == 0 && e.Protocol != "tcp"
}

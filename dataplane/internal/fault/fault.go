// Package fault is the closed list of reasons for which the proxy itself ends
// an exchange, and what each means to the caller, the metrics and the endpoint.
package fault

import "strconv"

// Cause is why an exchange failed.
type Cause uint8

// The causes, which [causes] explains.
const (
	None Cause = iota
	BadRequest
	HeadTooLarge
	HeadTimeout
	NoEndpoints
	QueueFull
	QueueTimeout
	QueueShed
	CallerLeft
	OutOfResources
	ConnectRefused
	ConnectTimeout
	HandshakeTimeout
	Unreachable
	ConnectionLost
	StreamRefused
	StreamReset
	BadReply
	ReplyHeadTooLarge
	RequestTimeout
	DrainTimeout
	Stalled
	Loop
	NoIdentity
	WrongIdentity
	UntrustedCertificate
	ExpiredCertificate
	HandshakeFailed
	Plaintext
	Denied
	NoPolicy
	PeerBusy
	Unverified
	Panic
	RequestDenied
	AmbiguousRequest
	RateLimited
	NoRule
	NoBackend
	RuleTimeout
	AttemptTimeout
	Shutdown
	Count // the number of causes
)

// causes gives each its metric label, its status, its Proxy-Status error type
// (RFC 9209 §2.3) and whether the endpoint is to blame.
//
// Its comments are the rows of docs/reference/errors.md. The first sentence says what happened, and
// the rest what to do. A cause with no comment shares the row above, and so its status and error type.
var causes = [Count]struct {
	label    string
	status   int
	proxy    string
	endpoint bool
	text     string
}{
	None: {label: "none"},

	// The Service has no ready endpoint for this caller. Check its selector, readiness, `internalTrafficPolicy` and `loadBalancerSourceRanges`.
	NoEndpoints: {"no_endpoints", 503, "destination_unavailable", false, "the service has no ready endpoints"},
	// Nothing listens at the endpoint. Check `targetPort`, and that the server binds the pod's IP.
	ConnectRefused: {"connect_refused", 502, "connection_refused", true, "the endpoint refused the connection"},
	// A dial got no answer. Check NetworkPolicies, the node and the listen backlog.
	ConnectTimeout: {"connect_timeout", 504, "connection_timeout", true, "the endpoint did not accept a connection in time"},
	// The endpoint connected but never greeted. Check whether it is frozen, or speaks another protocol.
	HandshakeTimeout: {"handshake_timeout", 504, "connection_timeout", true, "the endpoint did not finish its handshake in time"},
	// There is no route to the endpoint. Check the pod network.
	Unreachable: {"unreachable", 502, "destination_ip_unroutable", true, "the endpoint is unreachable"},
	// The address may be a meshed pod's, and the controller has not confirmed it. See the [runbook](../runbook.md#weiraddressesunverified).
	Unverified: {"unverified_destination", 503, "destination_unavailable", false, "this address may be a meshed pod's, and Weir's controller has not said what is there"},
	// Something dialled the sidecar's own port, and was reset. Dial the real address.
	Loop: {"loop", 502, "proxy_loop_detected", false, "the destination is the proxy's own listener"},
	// Every endpoint is at its bound, or the caller left while waiting. See the [runbook](../runbook.md#weirservicesaturated).
	QueueFull:    {"queue_full", 503, "connection_limit_reached", false, "every endpoint is at its limit and the queue is full"},
	QueueTimeout: {"queue_timeout", 503, "connection_limit_reached", false, "every endpoint stayed at its limit for as long as a request may wait"},
	QueueShed:    {"queue_shed", 503, "connection_limit_reached", false, "every endpoint is at its limit and the queue is shedding its oldest requests"},
	CallerLeft:   {"caller_left", 503, "connection_limit_reached", false, "the caller closed its side while it waited for a slot, a retry or the controller"},
	// The called pods are at `maxRequests`, or their sidecars are full. Add pods, or raise the bound.
	PeerBusy: {"peer_busy", 503, "connection_limit_reached", false, "the pod is at its limit (maxRequests) or its sidecar is out of resources"},
	// The sidecar is out of connections, memory or addresses. Look for a backlog, or raise its memory limit.
	OutOfResources: {"out_of_resources", 503, "proxy_internal_error", false, "the proxy is at its limit of connections or memory"},
	// No reply came within the timeout that the body names. Find what is slow, or raise the timeout.
	RequestTimeout: {"request_timeout", 504, "http_response_timeout", true, "no reply within timeouts.request"},
	DrainTimeout:   {"drain_timeout", 504, "http_response_timeout", true, "no reply within timeouts.drain after the caller closed its side"},
	RuleTimeout:    {"rule_timeout", 504, "http_response_timeout", true, "no whole reply within the route's timeouts.request"},
	AttemptTimeout: {"attempt_timeout", 504, "http_response_timeout", true, "no whole reply within the route's timeouts.backendRequest"},
	// A body stopped moving. Raise `timeouts.stall` if streams may pause.
	Stalled: {"stalled", 504, "connection_read_timeout", false, "a body made no progress within timeouts.stall"},
	// The request's headers arrived too slowly. Raise `headTimeout`.
	HeadTimeout: {"head_timeout", 408, "http_request_error", false, "the request head did not arrive within headTimeout"},
	// The endpoint closed before its reply was complete. Look for a crash or an abrupt shutdown.
	ConnectionLost: {"connection_lost", 502, "connection_terminated", true, "the endpoint closed the connection before its reply was complete"},
	// HTTP/2 endpoints refused the stream, so it is reset. The caller may safely retry.
	StreamRefused: {"stream_refused", 502, "connection_refused", true, "the endpoint refused the stream"},
	// The endpoint reset the stream, and Weir passed that on. Read the endpoint's log.
	StreamReset: {"stream_reset", 502, "http_response_incomplete", true, "the endpoint reset the stream"},
	// The reply is not valid HTTP. For another protocol, set `appProtocol: tcp`.
	BadReply: {"bad_reply", 502, "http_protocol_error", true, "bad reply from the endpoint"},
	// The reply's headers are too large. Raise `maxHeadBytes`.
	ReplyHeadTooLarge: {"reply_head_too_large", 502, "http_response_header_section_size", false, "the reply head is larger than maxHeadBytes"},
	// The request's headers are too large. Raise `maxHeadBytes`.
	HeadTooLarge: {"head_too_large", 431, "http_request_error", false, "the request head is larger than maxHeadBytes"},
	// The request is malformed. Fix the client, or set `appProtocol: tcp`.
	BadRequest: {"bad_request", 400, "http_request_error", false, "bad request"},
	// No rule of the Service's routes matches. Add a rule without `matches`.
	NoRule: {"no_rule", 404, "http_request_error", false, "no rule of the service's routes matches the request"},
	// The matching rule or its backend is invalid. Read the route's status.
	NoBackend: {"no_backend", 500, "proxy_configuration_error", false, "the rule that matches the request is not valid or has no valid backend"},
	// An unmeshed caller reached a `Strict` port. Mesh the caller, or make the port `Permissive`.
	Plaintext: {"plaintext_refused", 403, "http_request_denied", false, "this port takes only meshed callers (mtls: Strict)"},
	// An InboundPolicy does not allow the caller, or its request. `weir inbound POD` shows the rules.
	Denied:        {"denied", 403, "http_request_denied", false, "the pod's InboundPolicy does not allow this caller"},
	RequestDenied: {"request_denied", 403, "http_request_denied", false, "the pod's InboundPolicy does not allow this caller this method and path"},
	// Servers could read the request in different ways. Avoid dot segments, encoded slashes and irregular headers.
	AmbiguousRequest: {"ambiguous_request", 400, "http_request_error", false, "the pod's InboundPolicy checks each request, and servers could read this one in more than one way"},
	// An InboundPolicy's rate limit is used up. Honour `Retry-After`, or raise the limit.
	RateLimited: {"rate_limited", 429, "http_request_error", false, "the pod's InboundPolicy limits the rate of requests"},
	// A sidecar lacks its certificate or rules. Restore its [contact with the controller](../runbook.md#weirsidecarwithoutcontroller).
	NoIdentity: {"no_identity", 503, "destination_unavailable", false, "this sidecar has no valid certificate, and cannot get one without the controller"},
	NoPolicy:   {"no_policy", 503, "destination_unavailable", false, "the pod's sidecar has not yet had its policy from the controller"},
	// The endpoint's certificate names someone else. Unless its IP just changed hands, find what answers there.
	WrongIdentity: {"wrong_identity", 502, "tls_certificate_error", true, "the endpoint's certificate is for another identity than it should have"},
	// The peer's certificate is from another authority. Check its contact with the controller, or `tls.caFile`.
	UntrustedCertificate: {"untrusted_certificate", 502, "tls_certificate_error", true, "the peer's certificate is not from a trusted authority"},
	// The peer's certificate is not valid now. Check the clocks, and its contact with the controller.
	ExpiredCertificate: {"expired_certificate", 502, "tls_certificate_error", true, "the peer's certificate has expired or is not yet valid"},
	// The peer refused the TLS handshake. Read its log.
	HandshakeFailed: {"handshake_failed", 502, "tls_protocol_error", true, "the TLS handshake failed"},
	// The stopping sidecar closed the connection, which only the access log and spans show. End long streams on termination, or lengthen the grace period.
	Shutdown: {"shutdown", 503, "destination_unavailable", false, "the proxy was told to stop, and its grace period ran out"},
	// A bug in Weir ended the connection. Report it, with the logged stack.
	Panic: {"panic", 500, "proxy_internal_error", false, "a bug in the proxy ended the connection to the endpoint"},
}

// String is the cause's metric label.
func (c Cause) String() string { return causes[c].label }

// Status is the HTTP status that the caller gets.
func (c Cause) Status() int { return causes[c].status }

// BlamesEndpoint reports whether the cause counts towards ejection.
func (c Cause) BlamesEndpoint() bool { return causes[c].endpoint }

// IsOutage reports whether the cause is that no endpoint takes a connection, which without
// a proxy would fail the caller's own dial.
func (c Cause) IsOutage() bool {
	switch c {
	case NoEndpoints, ConnectRefused, ConnectTimeout, HandshakeTimeout, Unreachable, NoPolicy, Unverified:
		return true
	default:
		return false
	}
}

// IsOfPolicy reports whether the cause is a rule's answer to this one request, and says
// nothing of the next one or of any endpoint. A sidecar gets it as a reply, never as a verdict.
func (c Cause) IsOfPolicy() bool {
	return c == RequestDenied || c == AmbiguousRequest || c == RateLimited || c == NoRule || c == NoBackend
}

// IsRuleTimeout reports whether the cause is a timeout that also runs while a reply is passed on.
func (c Cause) IsRuleTimeout() bool { return c == RuleTimeout || c == AttemptTimeout }

// IsOfCertificate reports whether the peer's certificate was refused.
func (c Cause) IsOfCertificate() bool { return causes[c].proxy == "tls_certificate_error" }

// Fault is one failure.
type Fault struct { //nolint:errname // Error is its explanation; it is passed by value and never as an error
	Cause Cause
	// ProxyStalled is for a timeout during which the proxy itself was kept from running. It says nothing of the endpoint.
	ProxyStalled bool
	// Detail is optional. It must be printable ASCII of the proxy's own, never
	// text from traffic, because it goes into a header.
	Detail string
}

// SpokePlaintext is the failure of a handshake whose peer did not answer in TLS.
var SpokePlaintext = Fault{Cause: HandshakeFailed, Detail: "the peer answered in plaintext"} //nolint:errname // as for the type

// NotHTTP2 is the failure of a dial whose endpoint answered HTTP/2's preface with something else.
var NotHTTP2 = Fault{Cause: BadReply, Detail: "it does not speak HTTP/2"} //nolint:errname // as for the type

// Error is a one-line explanation.
func (f Fault) Error() string {
	if f.Detail == "" {
		return causes[f.Cause].text
	}
	return causes[f.Cause].text + ": " + f.Detail
}

// ProxyStatus is the value of the Proxy-Status field. Several causes share an error type, so it names
// the cause too, in a parameter that other readers ignore (RFC 9209 §2.1).
func (f Fault) ProxyStatus() string {
	return "weir; error=" + causes[f.Cause].proxy + "; details=" + strconv.QuoteToASCII(f.Error()) + "; cause=" + f.Cause.String()
}

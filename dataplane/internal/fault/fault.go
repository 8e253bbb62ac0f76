// Package fault is the closed list of reasons for which the proxy itself ends
// an exchange, and what each means to the caller, the metrics and the endpoint.
package fault

import "strconv"

// Cause is why an exchange failed.
type Cause uint8

// The causes. docs/troubleshooting.md explains each.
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
var causes = [Count]struct {
	label    string
	status   int
	proxy    string
	endpoint bool
	text     string
}{
	None:                 {label: "none"},
	BadRequest:           {"bad_request", 400, "http_request_error", false, "bad request"},
	HeadTooLarge:         {"head_too_large", 431, "http_request_error", false, "the request head is larger than maxHeadBytes"},
	HeadTimeout:          {"head_timeout", 408, "http_request_error", false, "the request head did not arrive within headTimeout"},
	NoEndpoints:          {"no_endpoints", 503, "destination_unavailable", false, "the service has no ready endpoints"},
	QueueFull:            {"queue_full", 503, "connection_limit_reached", false, "every endpoint is at its limit and the queue is full"},
	QueueTimeout:         {"queue_timeout", 503, "connection_limit_reached", false, "every endpoint stayed at its limit for as long as a request may wait"},
	QueueShed:            {"queue_shed", 503, "connection_limit_reached", false, "every endpoint is at its limit and the queue is shedding its oldest requests"},
	CallerLeft:           {"caller_left", 503, "connection_limit_reached", false, "the caller closed its side while it waited for a slot, a retry or the controller"},
	OutOfResources:       {"out_of_resources", 503, "proxy_internal_error", false, "the proxy is at its limit of connections or memory"},
	ConnectRefused:       {"connect_refused", 502, "connection_refused", true, "the endpoint refused the connection"},
	ConnectTimeout:       {"connect_timeout", 504, "connection_timeout", true, "the endpoint did not accept a connection in time"},
	HandshakeTimeout:     {"handshake_timeout", 504, "connection_timeout", true, "the endpoint did not finish its handshake in time"},
	Unreachable:          {"unreachable", 502, "destination_ip_unroutable", true, "the endpoint is unreachable"},
	ConnectionLost:       {"connection_lost", 502, "connection_terminated", true, "the endpoint closed the connection before its reply was complete"},
	StreamRefused:        {"stream_refused", 502, "connection_refused", true, "the endpoint refused the stream"},
	StreamReset:          {"stream_reset", 502, "http_response_incomplete", true, "the endpoint reset the stream"},
	BadReply:             {"bad_reply", 502, "http_protocol_error", true, "bad reply from the endpoint"},
	ReplyHeadTooLarge:    {"reply_head_too_large", 502, "http_response_header_section_size", false, "the reply head is larger than maxHeadBytes"},
	RequestTimeout:       {"request_timeout", 504, "http_response_timeout", true, "no reply within timeouts.request"},
	DrainTimeout:         {"drain_timeout", 504, "http_response_timeout", true, "no reply within timeouts.drain after the caller closed its side"},
	Stalled:              {"stalled", 504, "connection_read_timeout", false, "a body made no progress within timeouts.stall"},
	Loop:                 {"loop", 502, "proxy_loop_detected", false, "the destination is the proxy's own listener"},
	NoIdentity:           {"no_identity", 503, "destination_unavailable", false, "this sidecar has no valid certificate, and cannot get one without the controller"},
	WrongIdentity:        {"wrong_identity", 502, "tls_certificate_error", true, "the endpoint's certificate is for another identity than it should have"},
	UntrustedCertificate: {"untrusted_certificate", 502, "tls_certificate_error", true, "the peer's certificate is not from a trusted authority"},
	ExpiredCertificate:   {"expired_certificate", 502, "tls_certificate_error", true, "the peer's certificate has expired or is not yet valid"},
	HandshakeFailed:      {"handshake_failed", 502, "tls_protocol_error", true, "the TLS handshake failed"},
	Plaintext:            {"plaintext_refused", 403, "http_request_denied", false, "this port takes only meshed callers (mtls: Strict)"},
	Denied:               {"denied", 403, "http_request_denied", false, "the pod's InboundPolicy does not allow this caller"},
	NoPolicy:             {"no_policy", 503, "destination_unavailable", false, "the pod's sidecar has not yet had its policy from the controller"},
	PeerBusy:             {"peer_busy", 503, "connection_limit_reached", false, "the pod is at its limit (maxRequests) or its sidecar is out of resources"},
	Unverified:           {"unverified_destination", 503, "destination_unavailable", false, "this address may be a meshed pod's, and Weir's controller has not said what is there"},
	Panic:                {"panic", 500, "proxy_internal_error", false, "a bug in the proxy ended the connection to the endpoint"},
	RequestDenied:        {"request_denied", 403, "http_request_denied", false, "the pod's InboundPolicy does not allow this caller this method and path"},
	AmbiguousRequest:     {"ambiguous_request", 400, "http_request_error", false, "the pod's InboundPolicy checks each request, and servers could read this one in more than one way"},
	RateLimited:          {"rate_limited", 429, "http_request_error", false, "the pod's InboundPolicy limits the rate of requests"},
	NoRule:               {"no_rule", 404, "http_request_error", false, "no rule of the service's routes matches the request"},
	NoBackend:            {"no_backend", 500, "proxy_configuration_error", false, "the rule that matches the request is not valid or has no valid backend"},
	RuleTimeout:          {"rule_timeout", 504, "http_response_timeout", true, "no whole reply within the route's timeouts.request"},
	AttemptTimeout:       {"attempt_timeout", 504, "http_response_timeout", true, "no whole reply within the route's timeouts.backendRequest"},
	Shutdown:             {"shutdown", 503, "destination_unavailable", false, "the proxy was told to stop, and its grace period ran out"},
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

package endpoints

import (
	"net/netip"
	"slices"
	"time"
)

// InboundRule is what the InboundPolicies that select a port and the mesh-wide
// default ask of it, together.
type InboundRule struct {
	// Strict refuses callers that do not use the mesh's TLS.
	Strict bool
	// Allow is the list that is enforced. It is nil if anybody may call.
	Allow *AllowList
	// Audit is a list on trial, or nil. It admits nobody and refuses nobody.
	Audit *AllowList
	// IdentityHeader has each request name its caller to the application, in a header that no caller can send.
	IdentityHeader bool
	// AccessPolicies names the InboundPolicies that gave the fields above, for logs.
	AccessPolicies string

	// MaxRequests bounds the HTTP requests at work on all the ports with the same
	// Policy, together. Zero is no bound.
	MaxRequests int
	// Policy is the InboundPolicy that gave MaxRequests, if there is a bound.
	Policy string

	// TotalRate is for all callers together, and CallerRate for each.
	TotalRate, CallerRate RateLimit
}

// RateLimit admits Burst requests at once after a rest, and Requests in each Per from then on.
// The zero value is no limit.
type RateLimit struct {
	// Policy is the InboundPolicy that gave it. The ports with the same one share its tokens.
	Policy          string
	Requests, Burst int
	Per             time.Duration
}

// Admits reports whether the enforced list lets a caller in, if only for some requests. It leaves Strict to
// whoever knows the connection.
func (r *InboundRule) Admits(account Account, address netip.Addr) bool {
	return r.Allow.Admits(account, address)
}

// Audits reports whether a caller is admitted although the audit list leaves it out.
func (r *InboundRule) Audits(account Account, address netip.Addr) bool {
	return r.Admits(account, address) && !r.Audit.Admits(account, address)
}

// Account is a Kubernetes service account.
type Account struct{ Namespace, Name string }

// AllowList admits a caller that matches any of its entries, and so nobody if it has none.
type AllowList struct {
	// The callers in these three may send anything.
	Accounts   []Account
	Namespaces []string
	Networks   []netip.Prefix
	// Rules are for other callers. What a caller's rules allow adds up.
	Rules []AllowRule
}

// AllowRule lets some callers make some requests.
type AllowRule struct {
	// Callers has no rules of its own.
	Callers  AllowList
	Requests []RequestRule
}

// Admits reports whether the list or one of its rules has a caller. One that has proved no
// identity has the zero account.
func (l *AllowList) Admits(account Account, address netip.Addr) bool {
	return l.AllowsAll(account, address) || slices.ContainsFunc(l.Rules, func(r AllowRule) bool { return r.Callers.AllowsAll(account, address) })
}

// AllowsAll reports whether the list lets a caller send anything.
func (l *AllowList) AllowsAll(account Account, address netip.Addr) bool {
	if l == nil || slices.ContainsFunc(l.Networks, func(p netip.Prefix) bool { return p.Contains(address) }) {
		return true
	}
	return account != Account{} && (slices.Contains(l.Accounts, account) || slices.Contains(l.Namespaces, account.Namespace))
}

package endpoints

import (
	"net/netip"
	"slices"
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
	// AccessPolicies names the InboundPolicies that gave Strict, Allow and Audit, for logs.
	AccessPolicies string

	// MaxRequests bounds the HTTP requests at work on all the ports with the same
	// Policy, together. Zero is no bound.
	MaxRequests int
	// Policy is the InboundPolicy that gave MaxRequests, if there is a bound.
	Policy string
}

// Admits reports whether the enforced list lets a caller in. It leaves Strict to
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
	Accounts   []Account
	Namespaces []string
	Networks   []netip.Prefix
}

// Admits reports whether the list has a caller. One that has proved no identity has the zero account.
func (l *AllowList) Admits(account Account, address netip.Addr) bool {
	if l == nil || slices.ContainsFunc(l.Networks, func(p netip.Prefix) bool { return p.Contains(address) }) {
		return true
	}
	return account != Account{} && (slices.Contains(l.Accounts, account) || slices.Contains(l.Namespaces, account.Namespace))
}

package endpoints

import (
	"crypto/tls"
	"crypto/x509"
	"net/netip"
	"slices"
)

// Credentials are what a sidecar proves its identity with, and checks its peers' by.
type Credentials struct {
	// Certificate is a SPIFFE certificate with its issuers, its key and its parsed Leaf.
	Certificate tls.Certificate
	// Roots are the trust domain's. While they rotate there are several.
	Roots []*x509.Certificate
}

// Inbound says how a pod treats its callers. It is always whole.
type Inbound struct {
	// MeshStrict says that the mesh-wide default is Strict, so that the pod must
	// not send plaintext to an address that it knows nothing of.
	MeshStrict bool
	// Default is the rule of the ports that are not in Ports.
	Default InboundRule
	Ports   map[uint16]InboundRule
	// Protocols has the pod's ports that a Service declares an appProtocol for.
	Protocols map[uint16]Protocol
}

// Rule is the rule of a port.
func (in *Inbound) Rule(port uint16) InboundRule {
	if rule, ok := in.Ports[port]; ok {
		return rule
	}
	return in.Default
}

// InboundRule is what one InboundPolicy asks, or the mesh-wide default.
type InboundRule struct {
	// Policy is the InboundPolicy's name, or empty.
	Policy string
	// Strict refuses callers that do not use the mesh's TLS.
	Strict bool
	// Allow is nil if anybody may call.
	Allow *AllowList
	// Audit counts and logs the callers that Allow leaves out, and lets them in.
	Audit bool
	// MaxRequests bounds the HTTP requests at work on all the ports that Policy
	// governs, together. Zero is no bound.
	MaxRequests int
}

// Account is a Kubernetes service account.
type Account struct{ Namespace, Name string }

// AllowList admits a caller that matches any of its entries, and so nobody if it has none.
type AllowList struct {
	Accounts   []Account
	Namespaces []string
	Networks   []netip.Prefix
}

// Admits judges a caller. One that has proved no identity has the zero account.
func (l *AllowList) Admits(account Account, address netip.Addr) bool {
	if l == nil || slices.ContainsFunc(l.Networks, func(p netip.Prefix) bool { return p.Contains(address) }) {
		return true
	}
	return account != Account{} && (slices.Contains(l.Accounts, account) || slices.Contains(l.Namespaces, account.Namespace))
}

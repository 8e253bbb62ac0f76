package endpoints

import (
	"crypto/tls"
	"crypto/x509"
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

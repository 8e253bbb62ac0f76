package debugapi

import (
	"net/netip"
	"time"
)

// EdgesPath gives [Edges]. A sidecar of release 0.1 answers 404.
const EdgesPath = "/v1/edges"

// Edges is who has called a pod, and whom it has called. "Plaintext" is what Weir did not
// encrypt, whatever the application did. Connections that never enter the sidecar are not
// here: relayed probes, skipped ports, and direct ones to outside the mesh's networks.
type Edges struct {
	Version string `json:"version"`
	// Self is zero until the sidecar has a certificate.
	Self Party `json:"self,omitzero"`
	// Since is when the sidecar began to watch, and Now is its clock.
	Since time.Time `json:"since"`
	Now   time.Time `json:"now"`

	Inbound  []InboundEdge  `json:"inbound"`
	Outbound []OutboundEdge `json:"outbound"`
	// UnlistedInbound and UnlistedOutbound are zero only if their list has all there was.
	UnlistedInbound  Unlisted `json:"unlistedInbound,omitzero"`
	UnlistedOutbound Unlisted `json:"unlistedOutbound,omitzero"`
}

// Party is a meshed pod, as its certificate names it.
type Party struct {
	Namespace string `json:"namespace,omitempty"`
	Account   string `json:"account,omitempty"`
	// Workload is empty if the certificate names none. It is a label, and no policy goes by it.
	Workload     string `json:"workload,omitempty"`
	WorkloadKind string `json:"workloadKind,omitempty"`
}

// Usage is how much an edge has carried. A stream between sidecars counts as a connection.
type Usage struct {
	// Connections counts those that were let in or established, and Open those of them that still are.
	Connections uint64 `json:"connections,omitempty"`
	Open        int    `json:"open,omitempty"`
	// Requests counts those of HTTP and gRPC: inbound as they end, and outbound each attempt as it is sent.
	Requests uint64 `json:"requests,omitempty"`
	// LastSeen is [Edges.Now] while a connection is open. In an [InboundEdge] both take in refusals.
	FirstSeen time.Time `json:"firstSeen,omitzero"`
	LastSeen  time.Time `json:"lastSeen,omitzero"`
}

// InboundEdge is one caller of one of the application's ports. A caller that was never let in has
// no Connections.
type InboundEdge struct {
	Port uint16 `json:"port"`
	// Secured says that the caller proved Caller over mutual TLS. Otherwise it has only an Address,
	// which for a workload is that of its latest connection.
	Secured bool       `json:"secured"`
	Caller  Party      `json:"caller,omitzero"`
	Address netip.Addr `json:"address,omitzero"`
	// Protocols has those that it was heard to speak, of http1, http2, grpc and tcp.
	Protocols []string `json:"protocols,omitempty"`

	Usage
	// Of Requests, these were refused by a policy, and these others failed. The rest succeeded.
	Denied uint64 `json:"denied,omitempty"`
	Failed uint64 `json:"failed,omitempty"`
	// Denials counts each refused request, and each connection that was refused or ended without one.
	Denials []Denial `json:"denials,omitempty"`
	// Audited counts the connections and requests that only audit mode let in.
	Audited uint64 `json:"audited,omitempty"`
	// LastAudited is [Edges.Now] while a connection is open that the audit list would refuse.
	LastAudited time.Time `json:"lastAudited,omitzero"`
}

// Denial counts a caller's refusals for one cause.
type Denial struct {
	// Cause is one of weir_errors_total.
	Cause string `json:"cause"`
	// Policy names the InboundPolicies behind the last, joined by commas. It is empty for the chart's own rule.
	Policy string    `json:"policy,omitempty"`
	Count  uint64    `json:"count"`
	Last   time.Time `json:"last"`
}

// OutboundEdge is one port of a Service that the pod's connections have reached, or an address that is no Service's.
// Under routes it is the backend that they chose.
type OutboundEdge struct {
	// Service is zero if there is an Address.
	Service ServiceID      `json:"service,omitzero"`
	Address netip.AddrPort `json:"address,omitzero"`

	// Secured had the mesh's TLS, or TLS that the sidecar originated.
	Secured   Usage `json:"secured,omitzero"`
	Plaintext Usage `json:"plaintext,omitzero"`
	// PlaintextEndpoints has the latest that a Service's plaintext went to, and MoreEndpoints says that there were others.
	PlaintextEndpoints []netip.AddrPort `json:"plaintextEndpoints,omitempty"`
	MoreEndpoints      bool             `json:"moreEndpoints,omitempty"`
}

// Unlisted sums the edges that a list has dropped or had no room for. Nothing is ever taken from it,
// so a list is whole for the time after both LastSeen and LastDenial.
type Unlisted struct {
	// Secured and Plaintext are of callers that were let in, or of connections that were established.
	Secured   Usage `json:"secured,omitzero"`
	Plaintext Usage `json:"plaintext,omitzero"`
	// Denials counts refusals, as [InboundEdge.Denials] does.
	Denials    uint64    `json:"denials,omitempty"`
	LastDenial time.Time `json:"lastDenial,omitzero"`
}

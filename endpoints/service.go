package endpoints

import (
	"crypto/tls"
	"fmt"
	"net/netip"
	"time"
)

// Protocol is what callers speak to a service.
type Protocol string

// The protocols, as the standalone file spells them.
const (
	ProtocolAuto  Protocol = "auto" // detected on each connection
	ProtocolHTTP  Protocol = "http"
	ProtocolHTTP2 Protocol = "http2"
	ProtocolTCP   Protocol = "tcp"
)

// Endpoint is one server of a service. Equal values are the same server and
// share a pool and a health record; a change to any field makes a new one.
type Endpoint struct {
	Address netip.AddrPort
	// UID tells apart the pods that hold one address over time. It is empty
	// for an endpoint that is not a pod.
	UID string
	// Identity is the SPIFFE ID of the pod's sidecar, if that takes this port's
	// traffic. Such an endpoint is only ever reached over the mesh's TLS.
	Identity string
	// UnmeshedPod says that the IP is a pod's, and that no sidecar takes the port. A meshed
	// pod that answers there has been given the IP since, and must be sent no plaintext.
	UnmeshedPod bool
}

// ServiceID names a service. Namespace and Port are empty outside a cluster.
type ServiceID struct {
	Namespace string
	Name      string
	Port      uint16 // the Service's port, not the endpoints'
}

// String is "namespace/name:port", or the name alone outside a cluster.
func (id ServiceID) String() string {
	if id.Namespace == "" {
		return id.Name
	}
	return fmt.Sprintf("%s/%s:%d", id.Namespace, id.Name, id.Port)
}

// Service is one port of a Kubernetes Service, or one entry of the standalone
// file. Several addresses can lead to one service, as its cluster IPs and its
// pods' IPs do; they share its pools, its queue limit and its retry budget.
type Service struct {
	ID       ServiceID
	Protocol Protocol
	Policy   Policy
	// Affinity, when positive, keeps the pod's traffic to this address on one
	// endpoint until it has paused for this long (sessionAffinity: ClientIP).
	Affinity time.Duration
	// Origins says where fields of Policy were set, such as "chart values" for
	// "pool.maxIdle". Defaults have none. It must not be changed.
	Origins map[string]string
	// Routes, if set, decide on each HTTP request to this address. Only a Service's own addresses have
	// them: never a pod's, nor a subscription by name. While they stay the same, so should the pointer.
	Routes *Routes
	// ClusterAddress is the Service's first cluster IP and its port, in an update by name, if it has one.
	ClusterAddress netip.AddrPort
	// TLS, if set, is how endpoints outside the mesh are reached. It must not be changed.
	TLS *tls.Config
}

// Doubt is why an address that leads to no service may yet be a meshed pod's.
type Doubt uint8

const (
	// NoDoubt is for an address that is not meshed, or that leads to a service.
	NoDoubt Doubt = iota
	// Reserved says that only a pod or a Service can be there, and none is known yet.
	Reserved
	// Unclaimed says that both pods and other hosts can be there, and no pod is known to be.
	Unclaimed
	// Confirmed answers a request for confirmation: what accepted the connection is no meshed pod.
	Confirmed
)

// Update is the state of one address that callers dial: an original destination
// in a pod, or a listen address of the standalone file.
type Update struct {
	Address netip.AddrPort
	// Name is set in place of Address for a Service that was subscribed to by name,
	// and for one of the standalone file that has no listener.
	Name ServiceID
	// Service is what the address leads to, in full on every update. Nil means
	// no service: a sidecar tunnels to the address itself unless it is in doubt,
	// and a standalone proxy stops listening on it.
	Service *Service
	Doubt   Doubt
	// UnmeshedPod is as in [Endpoint], for an address that leads to no service.
	UnmeshedPod bool
	// Snapshot says that Added is the whole set of endpoints. Otherwise the
	// set loses Removed and then gains Added.
	Snapshot bool
	Added    []Endpoint
	Removed  []Endpoint
}

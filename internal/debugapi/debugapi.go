// Package debugapi is what the proxy's debug routes and the CLI say to each
// other. The two may be of different releases, so fields are only ever added.
// Durations are in seconds.
package debugapi

import (
	"net/netip"
	"strconv"
	"strings"
)

// The routes.
const (
	// ServicesPath gives a [State].
	ServicesPath = "/v1/services"
	// TapPath gives one [Event] on each line for as long as it is read. Its query is a [Filter].
	TapPath = "/v1/tap"
)

// Direction is which way traffic passes a sidecar.
type Direction string

// The directions.
const (
	Outbound Direction = "outbound"
	Inbound  Direction = "inbound"
)

// ServiceID names a service. The comments on its fields are in the manual, as for [Event].
type ServiceID struct {
	// Direction is `outbound` from the pod, or `inbound` to it.
	Direction Direction `json:"direction"`
	// Namespace, Name and Port are the Service that traffic went to. Inbound, only the pod's port.
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
	Port      uint16 `json:"port,omitempty"`
}

// IsCalled reports whether text is "name" or "namespace/name", with or without ":port".
func (id ServiceID) IsCalled(text string) bool {
	text = strings.TrimSuffix(text, ":"+strconv.Itoa(int(id.Port)))
	return text == id.Name || text == id.Namespace+"/"+id.Name
}

// State is what a proxy believes now.
type State struct {
	Version  string         `json:"version"`
	Services []ServiceState `json:"services"`
	// Measures is false for a sidecar of release 0.1, which gives no Ports and nothing Measured.
	Measures bool `json:"measures"`
	// Ports may have one twice, for the pod's two addresses.
	Ports []Port `json:"ports,omitempty"`
}

// ServiceState is what a proxy believes of one port of a service that the pod calls.
type ServiceState struct {
	ServiceID
	Policy []Setting `json:"policy"`
	// Addresses are those that the pod has dialled and that lead to the service. One
	// with no address is for the service as a route's backend.
	Addresses []Address `json:"addresses"`
}

// Setting is one field of the policy in force.
type Setting struct {
	Field string `json:"field"`
	Value string `json:"value"`
	// Origin is where the value came from. It is empty for a default, and outside a cluster.
	Origin string `json:"origin,omitempty"`
}

// Address is a cluster IP, a pod's IP or a listener, with the endpoints behind it.
type Address struct {
	Address   netip.AddrPort `json:"address"`
	Protocol  string         `json:"protocol"`
	Waiting   int            `json:"waiting"`
	Endpoints []Endpoint     `json:"endpoints"`
	Rules     []Rule         `json:"rules,omitempty"`
}

// Endpoint is one server, as this proxy has found it.
type Endpoint struct {
	Address  netip.AddrPort `json:"address"`
	UID      string         `json:"uid,omitempty"`
	Identity string         `json:"identity,omitempty"`

	// Health is healthy, ejected or probing.
	Health string `json:"health"`
	// LastFailure is a cause of weir_errors_total, or "server_error" for a 5xx reply.
	LastFailure    string  `json:"lastFailure,omitempty"`
	FailuresInARow int     `json:"failuresInARow"`
	TrialIn        float64 `json:"trialIn,omitempty"`

	// Connections by state, and HTTP/2 streams.
	Dialing  int `json:"dialing"`
	Busy     int `json:"busy"`
	Draining int `json:"draining"`
	Idle     int `json:"idle"`
	Streams  int `json:"streams"`

	// Latency is the balancer's estimate.
	Latency  float64 `json:"latency"`
	Attempts uint64  `json:"attempts"`
	Failures uint64  `json:"failures"`
	// Measured is nil until the endpoint has had a request, and in release 0.1.
	Measured *Measured `json:"measured,omitempty"`
}

package mesh

import (
	"encoding/json"
	"fmt"
	"strings"
)

// ProbesVariable is the variable of [ProxyContainer] that holds its [Probes].
const ProbesVariable = "WEIR_PROBES"

// Probes is what a sidecar does on the kubelet's behalf, by the path on the admin
// port that the kubelet asks for.
type Probes map[string]Probe

// ProbeKind is the protocol of a [Probe].
type ProbeKind string

// The kinds.
const (
	ProbeHTTP    ProbeKind = "http"
	ProbeHTTPS   ProbeKind = "https"
	ProbeH2C     ProbeKind = "h2c"
	ProbeGRPC    ProbeKind = "grpc"
	ProbeGRPCTLS ProbeKind = "grpc-tls"
	ProbeTCP     ProbeKind = "tcp"
)

// Probe is a container's probe or httpGet hook, as its author wrote it.
type Probe struct {
	Kind    ProbeKind     `json:"kind"`
	Port    uint16        `json:"port"`
	Path    string        `json:"path,omitempty"`
	Headers []ProbeHeader `json:"headers,omitempty"`
	Service string        `json:"service,omitempty"` // of gRPC's health check
	// A hook has no timeout, and succeeds with any reply.
	Hook           bool  `json:"hook,omitempty"`
	TimeoutSeconds int32 `json:"timeoutSeconds,omitempty"`
}

// ProbeHeader is one field of a probe's request.
type ProbeHeader struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// ParseProbes undoes [Probes.String]. Empty text is no probes.
func ParseProbes(text string) (Probes, error) {
	probes := Probes{}
	if text == "" {
		return probes, nil
	}
	if err := json.Unmarshal([]byte(text), &probes); err != nil {
		return nil, fmt.Errorf("%s: %w", ProbesVariable, err)
	}
	if probes == nil {
		return Probes{}, nil
	}
	return probes, nil
}

// String is JSON with no dollar sign, which the kubelet would expand in a variable.
func (p Probes) String() string {
	text, _ := json.Marshal(p) // strings and numbers always encode
	return strings.ReplaceAll(string(text), "$", `\u0024`)
}

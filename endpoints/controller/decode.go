package controller

import (
	"fmt"
	"log/slog"
	"maps"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/weirmesh/weir/endpoints"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
	"github.com/weirmesh/weir/internal/mesh"
)

// maxUpdateEndpoints bounds the memory that the parts of one update can take.
// It is twice the 150,000 pods that Kubernetes supports in a cluster.
const maxUpdateEndpoints = 300_000

// appendEndpoints skips addresses of a form that this release cannot dial.
func appendEndpoints(to []endpoints.Endpoint, wire []*discoveryv1.Endpoint) []endpoints.Endpoint {
	for _, e := range wire {
		if addr := e.GetAddress().AddrPort(); addr.IsValid() {
			to = append(to, endpoints.Endpoint{Address: addr, UID: e.GetUid(), Identity: e.GetIdentity(), UnmeshedPod: e.GetUnmeshedPod()})
		}
	}
	return to
}

func decodeService(wire *discoveryv1.Service, policies *policyDecoder, log *slog.Logger) *endpoints.Service {
	if wire == nil {
		return nil
	}
	id := endpoints.ServiceID{
		Namespace: wire.GetNamespace(),
		Name:      wire.GetName(),
		Port:      uint16(wire.GetPort()),
	}
	// The controller has validated the settings, so those that fail here are
	// fields or values from a later release.
	policy, origins, err := policies.decode(wire.GetPolicy())
	if err != nil {
		log.Debug("ignoring policy that this release does not know", "namespace", id.Namespace, "service", id.Name, "error", err)
	}
	return &endpoints.Service{
		ID:       id,
		Protocol: decodeProtocol(wire.GetProtocol()),
		Policy:   policy,
		Affinity: time.Duration(wire.GetAffinitySeconds()) * time.Second,
		Origins:  origins,

		ClusterAddress: wire.GetClusterAddress().AddrPort(),
	}
}

// policyDecoder remembers its last result. Every update carries its policy, which
// is seldom new, and parsing even an empty one was a fifth of the cost of receiving.
type policyDecoder struct {
	known   bool
	wire    []*discoveryv1.Setting
	policy  endpoints.Policy
	origins map[string]string
	err     error
}

// decode's results share no memory with earlier ones. As with [endpoints.NewPolicy], they
// are usable despite an error.
func (d *policyDecoder) decode(wire []*discoveryv1.Setting) (endpoints.Policy, map[string]string, error) {
	same := func(a, b *discoveryv1.Setting) bool {
		return a.GetField() == b.GetField() && a.GetValue() == b.GetValue() && a.GetOrigin() == b.GetOrigin()
	}
	if !d.known || !slices.EqualFunc(d.wire, wire, same) {
		settings := make([]endpoints.Setting, len(wire))
		for i, s := range wire {
			settings[i] = endpoints.Setting{Field: s.GetField(), Value: s.GetValue()}
		}
		d.known, d.wire, d.origins = true, wire, decodeOrigins(wire)
		d.policy, d.err = endpoints.NewPolicy(settings...)
	}
	policy := d.policy
	policy.Retries.OnStatus = slices.Clone(policy.Retries.OnStatus)
	return policy, maps.Clone(d.origins), d.err
}

// decodeOrigins leaves out the settings that this release ignores.
func decodeOrigins(settings []*discoveryv1.Setting) (origins map[string]string) {
	for _, s := range settings {
		if _, err := endpoints.NewPolicy(endpoints.Setting{Field: s.GetField(), Value: s.GetValue()}); err != nil || s.GetOrigin() == "" {
			continue
		}
		if origins == nil {
			origins = map[string]string{}
		}
		origins[s.GetField()] = s.GetOrigin()
	}
	return origins
}

func decodeDoubt(wire discoveryv1.Doubt) endpoints.Doubt {
	switch wire {
	case discoveryv1.Doubt_DOUBT_UNSPECIFIED:
		return endpoints.NoDoubt
	case discoveryv1.Doubt_DOUBT_UNCLAIMED:
		return endpoints.Unclaimed
	case discoveryv1.Doubt_DOUBT_CONFIRMED:
		return endpoints.Confirmed
	default: // which sends nothing
		return endpoints.Reserved
	}
}

// decodeNetworks skips nothing, since that would put a network outside the mesh.
func decodeNetworks(wire []*discoveryv1.Network) (endpoints.Networks, error) {
	networks := make(endpoints.Networks, len(wire))
	for i, network := range wire {
		for _, text := range network.GetPrefixes() {
			prefix, err := netip.ParsePrefix(text)
			if err != nil {
				return nil, err
			}
			networks[i].Prefixes = append(networks[i].Prefixes, prefix)
		}
		for _, ports := range network.GetPorts() {
			first, last := ports.GetFirst(), ports.GetLast()
			if first > last || last > math.MaxUint16 {
				return nil, fmt.Errorf("%d-%d is no range of ports", first, last)
			}
			networks[i].Ports = append(networks[i].Ports, mesh.PortRange{First: uint16(first), Last: uint16(last)})
		}
	}
	return networks, nil
}

// decodeUnserved skips addresses of a form that this release cannot dial.
func decodeUnserved(wire *discoveryv1.Unserved) endpoints.Unserved {
	decode := func(all []*discoveryv1.Address) (addresses []netip.AddrPort) {
		for _, address := range all {
			if addr := address.AddrPort(); addr.IsValid() {
				addresses = append(addresses, addr)
			}
		}
		return addresses
	}
	return endpoints.Unserved{Snapshot: wire.GetSnapshot(), Added: decode(wire.GetAdded()), Removed: decode(wire.GetRemoved())}
}

func decodeProtocol(wire discoveryv1.Protocol) endpoints.Protocol {
	switch wire {
	case discoveryv1.Protocol_PROTOCOL_UNSPECIFIED:
		return endpoints.ProtocolAuto
	case discoveryv1.Protocol_PROTOCOL_HTTP:
		return endpoints.ProtocolHTTP
	case discoveryv1.Protocol_PROTOCOL_HTTP2:
		return endpoints.ProtocolHTTP2
	default: // a tunnel carries any protocol
		return endpoints.ProtocolTCP
	}
}

package stat

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/weirmesh/weir/internal/debugapi"
	"github.com/weirmesh/weir/internal/outlier"
)

// Measurements has each endpoint of a service once, though several of its addresses may lead there.
func Measurements(s *debugapi.ServiceState) map[netip.AddrPort]*debugapi.Measured {
	all := map[netip.AddrPort]*debugapi.Measured{}
	for _, a := range s.Addresses {
		for i := range a.Endpoints {
			all[a.Endpoints[i].Address] = cmp.Or(all[a.Endpoints[i].Address], a.Endpoints[i].Measured)
		}
	}
	return all
}

// Peers gathers what several sidecars have measured of servers, in groups whose members should be alike.
type Peers[Group, Server comparable] map[Group]map[Server]*debugapi.Measured

// Add does nothing if m is nil.
func (p Peers[Group, Server]) Add(group Group, server Server, m *debugapi.Measured) {
	if m == nil {
		return
	}
	if p[group] == nil {
		p[group] = map[Server]*debugapi.Measured{}
	}
	if p[group][server] == nil {
		p[group][server] = new(debugapi.Measured)
	}
	outlier.Merge(p[group][server], m)
}

// SlowEndpoint is one that stands out from the others of its Service.
type SlowEndpoint struct {
	Service Target         `json:"service"`
	Address netip.AddrPort `json:"address"`
	// Pod is for the caller to fill in.
	Pod string `json:"pod,omitempty"`
	outlier.Finding
}

// SlowEndpoints pools what the sidecars have measured, since each may have tried a slow endpoint only once or twice.
func SlowEndpoints(states map[string]*debugapi.State) (slow []SlowEndpoint) {
	peers := Peers[Target, netip.AddrPort]{}
	for _, state := range states {
		for i := range state.Services {
			for address, m := range Measurements(&state.Services[i]) {
				peers.Add(TargetOf(state.Services[i].ServiceID), address, m)
			}
		}
	}
	for service, servers := range peers {
		for address, finding := range outlier.Compare(servers) {
			if finding.SlowReplies > 0 && service.Name != "" {
				slow = append(slow, SlowEndpoint{Service: service, Address: address, Finding: finding})
			}
		}
	}
	slices.SortFunc(slow, func(x, y SlowEndpoint) int { return cmp.Or(x.Service.Compare(y.Service), x.Address.Compare(y.Address)) })
	return slow
}

package proxy

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/observe"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/internal/debugapi"
)

// Describe returns the services that the proxy calls, in order of name. Any
// goroutine but a loop's may call it.
func (p *Proxy) Describe(ctx context.Context) ([]debugapi.ServiceState, error) {
	return p.describeServices(ctx, (*serviceSnapshot).describe)
}

// DescribeEndpoints is [Proxy.Describe] without the policies and rules, which are most of its cost.
func (p *Proxy) DescribeEndpoints(ctx context.Context) ([]debugapi.ServiceState, error) {
	return p.describeServices(ctx, (*serviceSnapshot).describeEndpoints)
}

// serviceSnapshot is what is copied from the first loop's table, so that a service can be described off the loop.
type serviceSnapshot struct {
	now       time.Duration
	backend   *route.Backend
	origins   map[string]string
	addresses []routedAddress
}

type routedAddress struct {
	address netip.AddrPort
	route   *route.Route
}

func (s *serviceSnapshot) describeEndpoints() debugapi.ServiceState {
	state := debugapi.ServiceState{ServiceID: observe.DebugID(s.backend)}
	for _, at := range s.addresses {
		a := debugapi.Address{Address: at.address, Protocol: string(at.route.Protocol)}
		a.Waiting, a.Endpoints = at.route.Endpoints.Describe(s.now)
		state.Addresses = append(state.Addresses, a)
	}
	return state
}

func (s *serviceSnapshot) describe() debugapi.ServiceState {
	state := s.describeEndpoints()
	for _, setting := range s.backend.Pool.Policy().Settings() {
		state.Policy = append(state.Policy, debugapi.Setting{Field: setting.Field, Value: setting.Value, Origin: s.origins[setting.Field]})
	}
	for i, at := range s.addresses {
		state.Addresses[i].Rules = at.route.Rules.Describe()
	}
	return state
}

// snapshotServices must run on the first loop.
func (p *Proxy) snapshotServices() (services []serviceSnapshot) {
	now := p.dispatcher.First().Loop.Now()
	for e := range p.dispatcher.Table.Entries {
		s := serviceSnapshot{now: now, backend: &e.Backend, origins: e.Origins}
		for _, d := range e.Destinations {
			if r := d.Route(); r != nil && r.Backend == s.backend {
				s.addresses = append(s.addresses, routedAddress{d.Address, r})
			}
		}
		services = append(services, s)
	}
	return services
}

func (p *Proxy) describeServices(ctx context.Context, describe func(*serviceSnapshot) debugapi.ServiceState) ([]debugapi.ServiceState, error) {
	var services []serviceSnapshot
	if err := p.Do(ctx, func() { services = p.snapshotServices() }); err != nil {
		return nil, err
	}
	all := make([]debugapi.ServiceState, len(services))
	for i := range services {
		all[i] = describe(&services[i])
	}
	slices.SortFunc(all, func(x, y debugapi.ServiceState) int {
		return cmp.Or(cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.Name, y.Name), cmp.Compare(x.Port, y.Port))
	})
	return all, nil
}

// DescribePorts returns what has been measured of the pod's own ports. Any goroutine but a loop's may call it.
func (p *Proxy) DescribePorts(ctx context.Context) ([]debugapi.Port, error) {
	var ports []debugapi.Port
	if err := p.Do(ctx, func() {
		for _, b := range p.listBackends() {
			if b.Inbound {
				ports = append(ports, b.Pool.Measured(p.dispatcher.First().Loop.Now(), b.ID.Port)...)
			}
		}
	}); err != nil {
		return nil, err
	}
	slices.SortFunc(ports, func(x, y debugapi.Port) int { return cmp.Compare(x.Port, y.Port) })
	return ports, nil
}

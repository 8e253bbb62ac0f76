package proxy

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/observe"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/internal/debugapi"
)

// Describe returns the services that the proxy calls, in order of name. Any
// goroutine but a loop's may call it.
func (p *Proxy) Describe(ctx context.Context) ([]debugapi.ServiceState, error) {
	return p.describe(ctx, true)
}

// DescribeEndpoints is [Proxy.Describe] without the policies and rules, which are most of its cost.
func (p *Proxy) DescribeEndpoints(ctx context.Context) ([]debugapi.ServiceState, error) {
	return p.describe(ctx, false)
}

func (p *Proxy) describe(ctx context.Context, whole bool) ([]debugapi.ServiceState, error) {
	type entry struct {
		backend      *route.Backend
		origins      map[string]string
		destinations []*route.Destination
	}
	var entries []entry
	var now time.Duration
	if err := p.Do(ctx, func() {
		now = p.dispatcher.First().Loop.Now()
		for e := range p.dispatcher.Table.Entries {
			entries = append(entries, entry{&e.Backend, e.Origins, slices.Clone(e.Destinations)})
		}
	}); err != nil {
		return nil, err
	}
	all := make([]debugapi.ServiceState, len(entries))
	for i, e := range entries {
		s := &all[i]
		s.ServiceID = observe.DebugID(e.backend)
		if whole {
			for _, setting := range e.backend.Pool.Policy().Settings() {
				s.Policy = append(s.Policy, debugapi.Setting{Field: setting.Field, Value: setting.Value, Origin: e.origins[setting.Field]})
			}
		}
		for _, d := range e.destinations {
			if r := d.Route(); r != nil && r.Backend == e.backend {
				a := debugapi.Address{Address: d.Address, Protocol: string(r.Protocol)}
				if whole {
					a.Rules = r.Rules.Describe()
				}
				a.Waiting, a.Endpoints = r.Endpoints.Describe(now)
				s.Addresses = append(s.Addresses, a)
			}
		}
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

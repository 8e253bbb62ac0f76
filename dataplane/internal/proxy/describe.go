package proxy

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/tap"
	"github.com/weirmesh/weir/internal/debugapi"
)

// Taps is where exchanges can be watched.
func (p *Proxy) Taps() *tap.Hub { return p.first().Taps }

// Describe returns the services that the proxy calls, in order of name. Any
// goroutine but a loop's may call it.
func (p *Proxy) Describe(ctx context.Context) ([]debugapi.ServiceState, error) {
	type entry struct {
		service      *exchange.Service
		origins      map[string]string
		destinations []*exchange.Destination
	}
	var entries []entry
	var now time.Duration
	if err := p.Do(ctx, func() {
		now = p.first().Loop.Now()
		for _, s := range p.services {
			entries = append(entries, entry{&s.Service, s.origins, slices.Clone(s.destinations)})
		}
	}); err != nil {
		return nil, err
	}
	all := make([]debugapi.ServiceState, len(entries))
	for i, e := range entries {
		s := &all[i]
		s.ServiceID = e.service.DebugID()
		for _, setting := range e.service.Pool.Policy().Settings() {
			s.Policy = append(s.Policy, debugapi.Setting{Field: setting.Field, Value: setting.Value, Origin: e.origins[setting.Field]})
		}
		for _, d := range e.destinations {
			if route := d.Route(); route != nil && route.Service == e.service {
				a := debugapi.Address{Address: d.Address, Protocol: string(route.Protocol)}
				a.Waiting, a.Endpoints = route.Backends.Describe(now)
				s.Addresses = append(s.Addresses, a)
			}
		}
	}
	slices.SortFunc(all, func(x, y debugapi.ServiceState) int {
		return cmp.Or(cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.Name, y.Name), cmp.Compare(x.Port, y.Port))
	})
	return all, nil
}

package standalone

import (
	"maps"
	"slices"

	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/endpoints"
)

// service is one entry of the file.
type service struct {
	destination route.Destination
	id          endpoints.ServiceID
	routes      *endpoints.Routes
}

// compileRules makes all rules anew, since any may name a service that has come, gone or moved.
func (s *Standalone) compileRules() {
	all := slices.Collect(maps.Values(s.unlisted))
	for _, p := range s.ports {
		all = append(all, &p.service)
	}
	byID := make(map[endpoints.ServiceID]*service, len(all))
	for _, to := range all {
		byID[to.id] = to
	}
	s.backends = make(map[*service]bool)
	for _, from := range all {
		from.destination.SetRules(route.Compile(from.routes, func(name endpoints.ServiceID) *route.Destination {
			to := byID[name]
			if to == nil {
				return nil
			}
			s.backends[to] = true
			return &to.destination
		}))
	}
}

func (s *Standalone) remove(gone *service, wasBackend bool) {
	remove := func() { s.dispatcher.Remove(&gone.destination) }
	if loop := s.dispatcher.First().Loop; wasBackend {
		loop.NewTimer(remove).Set(loop.Now() + route.BackendLinger)
	} else {
		remove()
	}
}

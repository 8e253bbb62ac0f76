package standalone

import (
	"net/netip"

	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/endpoints"
)

// An edit can move an address or some endpoints from one service to another. So a port has no route of its own,
// but is given its service's, with the rules, in one step and once all is ready. A service that has been
// replaced lingers as it was, for the requests that were sent its way.

// place is where the file has a service: at an address, or else only under its name.
type place struct {
	address netip.AddrPort
	name    endpoints.ServiceID
}

// service is one entry of the file.
type service struct {
	destination route.Destination
	id          endpoints.ServiceID
	routes      *endpoints.Routes
	onlyRoutes  bool // it has no endpoints
	lingers     bool // it is to, when it goes
}

// update returns the service that has gone for it, if any, and whether that may change any rules.
func (s *Standalone) update(u endpoints.Update) (gone *service, changed bool) {
	at := place{u.Address, u.Name}
	old := s.services[at]
	if u.Service == nil {
		delete(s.services, at)
		return old, true
	}
	to, onlyRoutes := old, u.Snapshot && len(u.Added) == 0 && u.Service.Routes != nil
	if old == nil || old.id != u.Service.ID || onlyRoutes && !old.onlyRoutes {
		gone, to = old, &service{destination: route.Destination{Address: u.Address}, id: u.Service.ID}
		s.services[at] = to
	}
	if gone != nil {
		gone.lingers = true
	}
	if policy := s.dispatcher.Table.Policy(to.id); onlyRoutes && policy != nil { // which still bounds the endpoints that it had
		u.Service = new(*u.Service)
		u.Service.Policy = *policy
	}
	changed = to != old || to.routes != u.Service.Routes
	to.routes, to.onlyRoutes = u.Service.Routes, onlyRoutes || to.onlyRoutes && !u.Snapshot
	s.dispatcher.Apply(&to.destination, &u, nil)
	return gone, changed
}

// compileRules makes all rules anew, since any may name a service that has come, gone or moved.
func (s *Standalone) compileRules() {
	byID := make(map[endpoints.ServiceID]*service, len(s.services))
	for _, to := range s.services {
		byID[to.id] = to
	}
	for _, from := range s.services {
		s.dispatcher.Table.SetRules(&from.destination, from.routes, func(name endpoints.ServiceID) *route.Destination {
			to := byID[name]
			if to == nil {
				return nil
			}
			to.lingers = true
			return &to.destination
		})
	}
}

// publish gives each port the route of its service. One that has none closes.
func (s *Standalone) publish() {
	for address, p := range s.ports {
		to := s.services[place{address: address}]
		if to == nil {
			s.unbind(address)
			p.destination.SetRoute(nil)
			s.dispatcher.WakeCallers(&p.destination)
			continue
		}
		p.destination.SetRoute(to.destination.Route())
	}
}

func (s *Standalone) remove(gone *service) {
	remove := func() { s.dispatcher.Remove(&gone.destination) }
	if loop := s.dispatcher.First().Loop; gone.lingers {
		s.dispatcher.Table.SetRules(&gone.destination, nil, nil) // it stays only as a backend
		loop.NewTimer(remove).Set(loop.Now() + route.BackendLinger)
	} else {
		remove()
	}
}

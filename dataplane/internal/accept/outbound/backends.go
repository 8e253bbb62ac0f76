package outbound

import (
	"maps"
	"slices"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

// A Service's routes name their backends, which the sidecar then follows too. New routes come into
// force once the controller has answered for all of those, so that a change fails no request.

// maxBackends bounds the backends that a sidecar follows. Where memory is short it is lowered as maxSubscriptions is.
const maxBackends = 2048

// backend is a port of a Service that some routes name.
type backend struct {
	route.Destination
	name     endpoints.ServiceID
	answered bool
	users    int                        // how many backendSets have it
	awaited  map[*subscription]struct{} // by these, until it is answered
	linger   *netpoll.Timer
}

// backendSet is the backends of one version of a Service's routes, but for the Service itself.
type backendSet map[endpoints.ServiceID]*backend

// routing is a subscription's part in that.
type routing struct {
	service endpoints.ServiceID
	routes  *endpoints.Routes // the latest
	inForce backendSet
	// next is for the latest routes, until they are in force.
	next       backendSet
	unanswered int
	// lacksRules says that the first routes are not yet in force, so that there is nothing to go by.
	lacksRules bool
}

// followRoutes comes after the address has got its route to a service, which may be nil.
func (out *Outbound) followRoutes(sub *subscription, to *endpoints.Service) {
	var latest endpoints.Service
	if to != nil {
		latest = *to
	}
	if latest.ID == sub.service && latest.Routes == sub.routes {
		return
	}
	superseded := sub.next
	for _, b := range superseded {
		delete(b.awaited, sub)
	}
	sub.lacksRules = sub.lacksRules || latest.ID != sub.service
	sub.service, sub.routes, sub.next, sub.unanswered = latest.ID, latest.Routes, make(backendSet), 0
	for name := range sub.routes.Services {
		if name != sub.service && sub.next[name] == nil {
			out.addBackend(sub, name)
		}
	}
	out.release(superseded)
	if sub.unanswered == 0 {
		out.putInForce(sub)
	}
}

func (out *Outbound) addBackend(sub *subscription, name endpoints.ServiceID) {
	b := out.backends[name]
	if b == nil {
		b = out.followBackend(name)
	}
	if b == nil {
		out.dispatcher.First().Observer.Error(nil, "A route's backend is not followed", fault.Fault{Cause: fault.OutOfResources, Detail: name.String()})
		return
	}
	b.users++
	b.linger.Stop()
	sub.next[name] = b
	if !b.answered {
		b.awaited[sub] = struct{}{}
		sub.unanswered++
	}
}

// followBackend returns nil if there is no room, even at the cost of those that only linger.
func (out *Outbound) followBackend(name endpoints.ServiceID) *backend {
	w := out.dispatcher.First()
	if len(out.backends) >= min(maxBackends, w.Limits.MaxConnections/connectionsPerSubscription) {
		var unused *backend
		for _, b := range out.backends {
			if b.users == 0 && (unused == nil || b.linger.When() < unused.linger.When()) {
				unused = b
			}
		}
		if unused == nil {
			return nil
		}
		out.dropBackend(unused)
	}
	b := &backend{name: name, awaited: make(map[*subscription]struct{})}
	b.linger = w.Loop.NewTimer(func() { out.dropBackend(b) })
	out.backends[name] = b
	out.directory.SubscribeByName(name)
	return b
}

func (out *Outbound) putInForce(sub *subscription) {
	if sub.Route() != nil {
		out.dispatcher.Table.SetRules(&sub.Destination, sub.routes, sub.resolve)
	}
	out.release(sub.inForce)
	sub.inForce, sub.next, sub.lacksRules = sub.next, nil, false
}

// resolve is the [route.Resolver] of the latest routes.
func (sub *subscription) resolve(name endpoints.ServiceID) *route.Destination {
	if name == sub.service {
		return &sub.Destination
	} else if b := sub.next[name]; b != nil {
		return &b.Destination
	}
	return nil
}

func (out *Outbound) release(backends backendSet) {
	for _, b := range backends {
		b.users--
		if b.users == 0 {
			b.linger.Set(out.dispatcher.First().Loop.Now() + route.BackendLinger)
		}
	}
}

func (out *Outbound) dropBackend(b *backend) {
	b.linger.Stop()
	delete(out.backends, b.name)
	out.dispatcher.Remove(&b.Destination)
	out.directory.UnsubscribeByName(b.name)
}

func (out *Outbound) applyToBackend(u *endpoints.Update) {
	b := out.backends[u.Name]
	if b == nil || b.Route() == nil && !u.Snapshot { // as in [Outbound.Apply]
		return
	}
	out.dispatcher.Apply(&b.Destination, u, &out.noController)
	waiting := slices.Collect(maps.Keys(b.awaited))
	b.answered, b.awaited = true, nil
	for _, sub := range waiting {
		sub.unanswered--
		if sub.unanswered == 0 {
			out.putInForce(sub)
			out.reviewWaiters(sub)
		}
	}
}

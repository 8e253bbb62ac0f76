package catalog

import (
	"bytes"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/controlplane/internal/routes"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
)

// attachment stands for the routes that one namespace has for one Service. They are
// the producer's if that is the Service's own namespace, and otherwise a consumer's.
type attachment struct {
	service   types.NamespacedName
	namespace string
}

// routeTables are those of one Service, by the routes' namespace and then by port.
type routeTables map[string]map[uint16]*routes.Table

func attachments(route *routes.Route) (all []attachment) {
	for _, service := range route.Parents() {
		all = append(all, attachment{service, route.Name.Namespace})
	}
	return all
}

func namedServices(route *routes.Route) []types.NamespacedName {
	return append(route.Parents(), route.Backends()...)
}

// SetRoute adds or replaces a route, or removes it if next is nil. It reports whether there was or is one.
func (c *Catalog) SetRoute(kind routes.Kind, name types.NamespacedName, next *routes.Route) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	name.Name += "/" + string(kind) // both kinds share the store
	old := c.routes.get(name)
	c.routes.put(name, next)
	if old == nil || next == nil || !reflect.DeepEqual(old.Spec, next.Spec) {
		c.reattach(present(old, next))
	}
	return old != nil || next != nil
}

// SetExternalName says whether a Service is of the type ExternalName, which routes' status tells from a missing one.
func (c *Catalog) SetExternalName(name types.NamespacedName, is bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if is {
		c.externalNames.Insert(name)
	} else {
		c.externalNames.Delete(name)
	}
}

func (c *Catalog) lookUpService(name types.NamespacedName) (_ *backends.ServiceInfo, externalName bool) {
	service := c.services.get(name)
	return service, service == nil && c.externalNames.Has(name)
}

// reattach makes again the tables that some routes have a part in.
func (c *Catalog) reattach(changed []*routes.Route) {
	outdated, parents := sets.Set[attachment]{}, sets.Set[types.NamespacedName]{}
	for _, route := range changed {
		outdated.Insert(attachments(route)...)
	}
	for at := range outdated {
		parents.Insert(at.service)
		c.setTables(at, routes.Attach(at.service, c.routesByAttachment.find(at), c.lookUpService))
	}
	for name := range parents {
		service := c.services.get(name)
		for t := range c.topicsOf(service) {
			for sub := range t.subscribers {
				if sub.routesChanged() {
					sub.signal()
				}
			}
		}
		c.reviewUnserved(present(service)...)
	}
}

func (c *Catalog) setTables(at attachment, tables map[uint16]*routes.Table) {
	if c.tables[at.service] == nil {
		c.tables[at.service] = routeTables{}
	}
	c.tables[at.service][at.namespace] = tables
	if len(tables) == 0 {
		delete(c.tables[at.service], at.namespace)
	}
	if len(c.tables[at.service]) == 0 {
		delete(c.tables, at.service)
	}
}

// routingNamespaces returns, in order, the namespaces that have routes for a port of a Service.
func (c *Catalog) routingNamespaces(service types.NamespacedName, port uint16) (namespaces []string) {
	for namespace, tables := range c.tables[service] {
		if tables[port] != nil {
			namespaces = append(namespaces, namespace)
		}
	}
	slices.Sort(namespaces)
	return namespaces
}

// RouteReports returns what the status of each route in a namespace should say.
func (c *Catalog) RouteReports(namespace string) (reports []routes.Report) {
	c.mu.Lock()
	defer c.mu.Unlock()
	tables := func(service types.NamespacedName) map[uint16]*routes.Table { return c.tables[service][namespace] }
	for _, route := range c.routes.in(namespace) {
		reports = append(reports, route.Evaluate(tables, c.lookUpService))
	}
	return reports
}

// NamespacesNaming returns the namespaces that have a route with a Service as parent or backend.
func (c *Catalog) NamespacesNaming(service types.NamespacedName) (namespaces []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, route := range c.routesByService.find(service) {
		namespaces = append(namespaces, route.Name.Namespace)
	}
	return slices.Compact(namespaces)
}

// FollowRoutes has the session's updates carry routes. Call it before any subscription.
func (s *Session) FollowRoutes() {
	s.catalog.mu.Lock()
	defer s.catalog.mu.Unlock()
	s.followsRoutes = true
}

// routes returns those of the caller's namespace if it has any for the port, and otherwise the
// producer's. A caller that a load balancer shuts out gets none, or they would be a way in.
func (s *subscription) routes() (_ *discoveryv1.Routes, digest []byte) {
	t, session := s.topic, s.session
	if !session.followsRoutes || t.balanced == nil || t.host.byName {
		return nil, nil
	}
	tables, port := session.catalog.tables[t.balanced.Name], uint16(t.description.GetPort())
	if tables == nil || !t.set.Admits(session.locality) {
		return nil, nil
	}
	if own := tables[session.caller.Pod.Namespace][port]; own != nil {
		return own.Wire()
	}
	return tables[t.balanced.Name.Namespace][port].Wire()
}

func (s *subscription) routesChanged() bool {
	_, digest := s.routes()
	return !bytes.Equal(digest, s.routesDigest)
}

// takeRoutes puts the rules in an update only if the sidecar does not have them.
func (s *subscription) takeRoutes(update *discoveryv1.Update) {
	wire, digest := s.routes()
	if !bytes.Equal(digest, s.routesDigest) {
		update.Routes = wire
	}
	update.RoutesDigest, s.routesDigest = digest, digest
}

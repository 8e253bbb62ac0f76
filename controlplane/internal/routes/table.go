package routes

import (
	"crypto/sha256"
	"slices"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/weirmesh/weir/endpoints"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
)

const (
	// reasonConflicted is named in GEP-1294, though the API has no constant for it.
	reasonConflicted    gatewayv1.RouteConditionReason = "Conflicted"
	reasonLimitExceeded gatewayv1.RouteConditionReason = "LimitExceeded"
)

// Table is what the routes of one namespace make of one port of a Service. It must be made
// again when one of them, or a Service that they name, changes. It is not safe for concurrent use.
type Table struct {
	services Services
	rules    [][]endpoints.Rule  // of each route
	rejected map[string]*problem // by [Spec.String]
	onlyGRPC bool

	// Made on demand, since most ports have no caller when their routes are loaded.
	wire   *discoveryv1.Routes
	digest []byte
}

// Attach returns a table for each port of a Service that any of the routes selects. They
// must be of one namespace, so that none has a say in another's: a producer's are
// never merged with a consumer's, nor are they in conflict.
func Attach(service types.NamespacedName, routes []*Route, services Services) map[uint16]*Table {
	byPort := map[uint16][]*Route{}
	for _, route := range slices.SortedFunc(slices.Values(routes), compareAge) {
		for _, parent := range route.parents {
			if route.serviceOf(parent) != service {
				continue
			}
			ports, _ := services.parentPorts(&route.Spec, parent)
			for _, port := range ports {
				byPort[port] = append(byPort[port], route)
			}
		}
	}
	tables := make(map[uint16]*Table, len(byPort))
	for port, attached := range byPort {
		tables[port] = newTable(port, slices.Compact(attached), services)
	}
	return tables
}

// newTable takes routes from the oldest on, so a limit never puts an older one out for a newer.
func newTable(port uint16, routes []*Route, services Services) *Table {
	t := &Table{services: services, rejected: map[string]*problem{}}
	firstGRPC := slices.IndexFunc(routes, func(r *Route) bool { return r.Kind == GRPC && r.hasValidRule() })
	t.onlyGRPC = firstGRPC >= 0 || !slices.ContainsFunc(routes, func(r *Route) bool { return r.Kind == HTTP })
	var used cost
	for _, route := range routes {
		switch limit := used.limitExceeded(route.cost); {
		case route.Kind == HTTP && firstGRPC >= 0:
			t.rejected[route.String()] = problemf(reasonConflicted, "Port %d has the %s, and a GRPCRoute comes before any HTTPRoute.", port, routes[firstGRPC])
		case limit == "":
			used.add(route.cost)
			t.rules = append(t.rules, route.rules)
		case used.limitExceeded(route.fallback.cost) == "":
			used.add(route.fallback.cost)
			t.rules = append(t.rules, route.fallback.rules)
			t.rejected[route.String()] = problemf(reasonLimitExceeded, "With the older routes, port %d would have more than %s, so this route answers %s.", port, limit, route.Kind.failure())
		default:
			t.rejected[route.String()] = problemf(reasonLimitExceeded, "With the older routes, port %d would have more than %s, so this route is left out.", port, limit)
		}
	}
	return t
}

// Wire returns the rules for sidecars, and a digest that is the same while they are. Both
// are nil for a nil table, and must not be modified.
func (t *Table) Wire() (_ *discoveryv1.Routes, digest []byte) {
	if t == nil {
		return nil, nil
	}
	if t.wire == nil {
		e := encoder{usable: func(id endpoints.ServiceID) bool { return t.services.checkBackend(id) == nil }}
		t.wire = &discoveryv1.Routes{Rules: each(slices.Concat(t.rules...), e.rule), OnlyGrpc: t.onlyGRPC}
		encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(t.wire) // it fails only on invalid UTF-8, which JSON cannot hold
		sum := sha256.Sum256(encoded)
		t.digest = sum[:16]
	}
	return t.wire, t.digest
}

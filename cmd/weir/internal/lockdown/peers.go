package lockdown

import (
	"cmp"
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/weirmesh/weir/cmd/weir/internal/edges"
)

// group is the ports among which one call may land: those behind a Service's port, or behind all the backends of a route's rule.
type group struct {
	// frontend is the Service or the route.
	frontend edges.Party
	services []edges.Target
	members  []edges.Target
}

// groups has those of each member, and of each Service's port. Those of Services come first.
type groups map[edges.Target][]*group

func newGroups(inventory *edges.Inventory, routes []Route) groups {
	var all []*group
	for service := range inventory.Services() {
		frontend := edges.Party{Namespace: service.Namespace, Kind: edges.KindService, Name: service.Name}
		for _, port := range service.Spec.Ports {
			if port.Protocol == corev1.ProtocolTCP {
				all = append(all, &group{frontend: frontend, services: []edges.Target{{Party: frontend, Port: uint16(port.Port)}}})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b *group) int { return a.frontend.Compare(b.frontend) })
	for _, route := range routes {
		for _, rule := range route.Spec.Rules {
			g := &group{frontend: edges.Party{Namespace: route.Metadata.Namespace, Kind: route.Kind, Name: route.Metadata.Name}}
			for _, ref := range rule.BackendRefs {
				// Anybody may write a route to another namespace's Services, and must not widen their lists by that.
				if own := route.Metadata.Namespace; ref.Group == "" && cmp.Or(ref.Kind, edges.KindService) == edges.KindService && cmp.Or(ref.Namespace, own) == own {
					g.services = append(g.services, edges.Target{Party: edges.Party{Namespace: own, Kind: edges.KindService, Name: ref.Name}, Port: ref.Port})
				}
			}
			all = append(all, g)
		}
	}
	index := groups{}
	for _, g := range all {
		for _, service := range g.services {
			behind, _ := inventory.Targets(service)
			g.members = append(g.members, behind...)
		}
		for _, t := range slices.Concat(g.services, g.members) {
			index[t] = append(index[t], g)
		}
	}
	return index
}

// peers returns each port of a workload that is in a group, with the other workloads' ports in those.
func (index groups) peers(workload edges.Party) map[uint16][]edges.Target {
	peers := map[uint16][]edges.Target{}
	for t, all := range index {
		if t.Party != workload {
			continue
		}
		for _, g := range all {
			peers[t.Port] = append(peers[t.Port], slices.DeleteFunc(slices.Clone(g.members), func(m edges.Target) bool { return m.Party == workload })...)
		}
	}
	return peers
}

// spread yields an edge's caller for every other port where the same call might have landed. called has the Services that
// the caller's sidecars know it to have called. If none of those leads to the edge's end, any group may have.
func (index groups) spread(e *edges.Edge, called []edges.Target) iter.Seq2[edges.Target, *candidate] {
	var through []edges.Target
	for _, g := range index[e.Target()] {
		if g.frontend.Kind == edges.KindService && slices.Contains(called, g.services[0]) {
			through = append(through, g.services[0])
		}
	}
	return func(yield func(edges.Target, *candidate) bool) {
		for _, g := range index[e.Target()] {
			if len(through) > 0 && !slices.ContainsFunc(g.services, func(s edges.Target) bool { return slices.Contains(through, s) }) {
				continue
			}
			for _, member := range g.members {
				if member == e.Target() {
					continue
				}
				c, frontend := callerOf(e), g.frontend.Label(member.Namespace)
				c.basis = comment{text: "called " + frontend + ", which leads here"}
				if len(through) == 0 || g.frontend.Kind != edges.KindService { // sidecars record only the backend that a route chose
					c.basis = comment{"called " + e.To.Label(member.Namespace) + ", so it may have called " + frontend + ", which also leads here", true}
				}
				if !yield(member, c) {
					return
				}
			}
		}
	}
}

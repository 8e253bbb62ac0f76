package edges

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// group is the ports among which one call may land: those behind a Service's port, or behind all the backends of a route's rule.
type group struct {
	// entrance is the Service or the route.
	entrance Party
	services []target
	members  []target
}

// groups has those of each member, and of each Service's port. Those of Services come first.
type groups map[target][]*group

func newGroups(inventory *Inventory, routes []Route) groups {
	var all []*group
	for _, service := range inventory.services {
		entrance := Party{service.Namespace, kindService, service.Name}
		for _, port := range service.Spec.Ports {
			if port.Protocol == corev1.ProtocolTCP {
				all = append(all, &group{entrance: entrance, services: []target{{entrance, uint16(port.Port)}}})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b *group) int { return a.entrance.compare(b.entrance) })
	for _, route := range routes {
		for _, rule := range route.Spec.Rules {
			g := &group{entrance: Party{route.Metadata.Namespace, route.Kind, route.Metadata.Name}}
			for _, ref := range rule.BackendRefs {
				// Anybody may write a route to another namespace's Services, and must not widen their lists by that.
				if own := route.Metadata.Namespace; ref.Group == "" && cmp.Or(ref.Kind, kindService) == kindService && cmp.Or(ref.Namespace, own) == own {
					g.services = append(g.services, target{Party{own, kindService, ref.Name}, ref.Port})
				}
			}
			all = append(all, g)
		}
	}
	index := groups{}
	for _, g := range all {
		for _, service := range g.services {
			behind, _ := inventory.targets(service)
			g.members = append(g.members, behind...)
		}
		for _, t := range slices.Concat(g.services, g.members) {
			index[t] = append(index[t], g)
		}
	}
	return index
}

// peers returns each port of a workload that is in a group, with the other workloads' ports in those.
func (index groups) peers(workload Party) map[uint16][]target {
	peers := map[uint16][]target{}
	for t, all := range index {
		if t.Party != workload {
			continue
		}
		for _, g := range all {
			peers[t.port] = append(peers[t.port], slices.DeleteFunc(slices.Clone(g.members), func(m target) bool { return m.Party == workload })...)
		}
	}
	return peers
}

// spread returns an edge to every port where the same call might have landed. called has the Services that
// the caller's sidecars know it to have called. If none of those leads to the edge's end, any group may have.
func (index groups) spread(e *Edge, called []target) (all []*Edge) {
	candidates := index[target{e.To, e.Port}]
	var through []target
	for _, g := range candidates {
		if g.entrance.Kind == kindService && slices.Contains(called, g.services[0]) {
			through = append(through, g.services[0])
		}
	}
	for _, g := range candidates {
		if len(through) > 0 && !slices.ContainsFunc(g.services, func(s target) bool { return slices.Contains(through, s) }) {
			continue
		}
		for _, member := range g.members {
			peer, entrance := *e, g.entrance.label(member.Namespace)
			peer.To, peer.Port, peer.basis = member.Party, member.port, comment{text: "called " + entrance + ", which leads here"}
			if len(through) == 0 || g.entrance.Kind != kindService { // sidecars record only the backend that a route chose
				peer.basis = comment{"called " + e.To.label(member.Namespace) + ", so it may have called " + entrance + ", which also leads here", true}
			}
			if member != (target{e.To, e.Port}) {
				all = append(all, &peer)
			}
		}
	}
	return all
}

// callers returns the edges into each port: those that were seen, and then those that follow from them.
// It reads all the edges, since a call to a workload that is not chosen may be one to a chosen one's Service.
func (p *planner) callers() map[Party]portCallers {
	called := map[Party][]target{}
	for _, s := range p.graph.evidence.Sidecars {
		for _, out := range s.Edges.Outbound {
			if later(out.Secured.LastSeen, out.Plaintext.LastSeen).After(s.windowStart(p.graph.filter.Since)) {
				called[s.self()] = append(called[s.self()], serviceOf(&out))
			}
		}
	}
	var seen, implied []*Edge
	for _, e := range p.graph.unfiltered {
		if slices.ContainsFunc(p.graph.filter.Exclude, e.comesFrom) {
			continue
		}
		reachesSidecar := e.SeenBy == Callee || e.Secured
		if e.SeenBy == Caller { // whatever it reached, a meshed pod would see its account
			e = &Edge{From: e.From, Account: e.Account, To: e.To, Port: e.Port, Secured: true, served: true, basis: comment{text: "called it, by its own sidecar's record"}}
		}
		if reachesSidecar {
			seen = append(seen, e)
		}
		if e.served {
			implied = append(implied, p.groups.spread(e, called[e.From])...)
		}
	}
	all := map[Party]portCallers{}
	for _, e := range slices.Concat(seen, implied) {
		if all[e.To] == nil {
			all[e.To] = portCallers{}
		}
		all[e.To].add(e.Port, e)
	}
	return all
}

// portCallers has the edges into each of a workload's ports.
type portCallers map[uint16][]*Edge

// add leaves out an edge that says nothing new. One that was served takes the place of the same caller's refusals.
func (c portCallers) add(port uint16, e *Edge) {
	if e.basis.text != "" && slices.ContainsFunc(c[port], func(known *Edge) bool { return known.implies(e) }) {
		return
	}
	c[port] = append(slices.DeleteFunc(c[port], func(known *Edge) bool {
		return e.served && !known.served && known.From == e.From && known.Account == e.Account
	}), e)
}

func (e *Edge) implies(other *Edge) bool {
	if !e.served || e.Account != other.Account {
		return false
	}
	if e.Secured {
		return e.From == other.From || other.From == e.account()
	}
	both := maps.Clone(e.sources)
	maps.Copy(both, other.sources)
	return maps.Equal(both, e.sources)
}

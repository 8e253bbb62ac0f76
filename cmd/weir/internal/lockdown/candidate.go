package lockdown

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/weirmesh/weir/cmd/weir/internal/edges"
)

// candidate is a caller that a port's list may have to allow.
type candidate struct {
	edges.End
	secured bool
	// served is false if it was only ever refused.
	served bool
	// sources has the addresses of an unmeshed caller, and whether it may still have each.
	sources map[netip.Addr]bool
	// basis is what the caller did, if the port's own sidecars have not reported it.
	basis comment
}

func callerOf(e *edges.Edge) *candidate {
	if e.SeenBy == edges.Caller { // whatever it reached, a meshed pod would see its account
		return &candidate{End: e.Caller(), secured: true, served: true, basis: comment{text: "called it, by its own sidecar's record"}}
	}
	return &candidate{End: e.Caller(), secured: e.Secured, served: e.Served, sources: e.Sources}
}

func (c *candidate) implies(other *candidate) bool {
	if !c.served || c.Account != other.Account {
		return false
	}
	if c.secured {
		return c.Party == other.Party || other.Party == c.AccountParty()
	}
	both := maps.Clone(c.sources)
	maps.Copy(both, other.sources)
	return maps.Equal(both, c.sources)
}

// portCallers has the candidates for each of a workload's ports.
type portCallers map[uint16][]*candidate

// add leaves out a candidate that says nothing new. One that was served takes the place of the same caller's refusals.
func (callers portCallers) add(port uint16, c *candidate) {
	if c.basis.text != "" && callers.imply(port, c) {
		return
	}
	callers[port] = append(slices.DeleteFunc(callers[port], func(known *candidate) bool {
		return c.served && !known.served && known.Party == c.Party && known.Account == c.Account
	}), c)
}

func (callers portCallers) imply(port uint16, c *candidate) bool {
	return slices.ContainsFunc(callers[port], func(known *candidate) bool { return known.implies(c) })
}

// callers returns the candidates for each port: those that were seen there, and then those that follow from calls to its peers.
// It reads all the edges, since a call to a workload that is not chosen may be one to a chosen one's Service.
func (p *planner) callers() map[edges.Party]portCallers {
	all := map[edges.Party]portCallers{}
	add := func(to edges.Target, c *candidate) {
		if all[to.Party] == nil {
			all[to.Party] = portCallers{}
		}
		all[to.Party].add(to.Port, c)
	}
	wanted := slices.DeleteFunc(slices.Clone(p.graph.Unfiltered), func(e *edges.Edge) bool { return p.excludes(e.Caller()) })
	for _, e := range wanted {
		if e.SeenBy == edges.Callee || e.Secured { // it has reached a sidecar
			add(e.Target(), callerOf(e))
		}
	}
	called := p.graph.CalledServices()
	for _, e := range wanted {
		if callerOf(e).served {
			for to, c := range p.groups.spread(e, called[e.From]) {
				add(to, c)
			}
		}
	}
	return all
}

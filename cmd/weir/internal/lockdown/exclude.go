package lockdown

import (
	"fmt"
	"slices"

	"github.com/weirmesh/weir/cmd/weir/internal/edges"
)

func (p *planner) excludes(end edges.End) bool {
	return slices.ContainsFunc(p.graph.Filter.Exclude, end.NamedBy)
}

// resolveExclusions finds the accounts of excluded callers, which are all that an earlier policy knows of them.
// It fails if one names nothing, since the caller that was meant would be allowed.
func (p *planner) resolveExclusions() error {
	if len(p.graph.Filter.Exclude) == 0 {
		return nil
	}
	known := p.graph.KnownEnds()
	for _, o := range p.objects.Owners {
		known = append(known, edges.End{Party: o.party()})
	}
	for i := range p.objects.Policies {
		if old := &p.objects.Policies[i]; isOurs(old) {
			for _, c := range p.listedBy(old) {
				known = append(known, c.End)
			}
		}
	}
	for _, name := range p.graph.Filter.Exclude {
		if !name.NamesAny(known) {
			return fmt.Errorf("--exclude %q names no workload, no end of an edge and no caller in an earlier policy: want a name that weir edges shows, or sa/NAME", name)
		}
		for _, end := range known {
			if end.Account != "" && end.NamedBy(name) {
				p.excludedAccounts[end.AccountParty()] = true
			}
		}
	}
	return nil
}

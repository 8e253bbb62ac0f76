package lockdown

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/weirmesh/weir/cmd/weir/internal/rules"
	"github.com/weirmesh/weir/cmd/weir/internal/term"
	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/internal/inboundpolicy"
	"github.com/weirmesh/weir/internal/sorted"
)

// compareWithExisting combines a workload's new policies with those that exist, as the controller
// will, and comments on where the result is not what the new ones say.
func (p *planner) compareWithExisting(documents []*document, pods []*rules.Pod) {
	closed := documents[len(documents)-1]
	var all []v1alpha1.InboundPolicy
	for _, old := range p.objects.Policies {
		if old.Namespace == closed.Namespace && !slices.ContainsFunc(documents, func(d *document) bool { return d.Name == old.Name }) {
			all = append(all, old)
		}
	}
	for _, d := range documents {
		all = append(all, d.InboundPolicy)
	}
	applied := rules.NewPolicies(all)
	for _, pod := range pods {
		before, after := p.inForce.InForce(pod, p.objects.ChartStrict), applied.InForce(pod, p.objects.ChartStrict)
		for _, port := range slices.Sorted(maps.Keys(after)) {
			d, where := closed, "any port that no policy names"
			if port != inboundpolicy.OtherPorts {
				where = "port " + strconv.Itoa(int(port))
			}
			if i := slices.IndexFunc(documents, func(d *document) bool { return d.port == port }); i >= 0 {
				d = documents[i]
			}
			if p.Audit {
				d.warnOfAdditions(after[port].AuditFrom, where)
			} else {
				d.warnOfAdditions(after[port].AllowFrom, where)
			}
			was, is := before.At(port), after[port]
			listed := slices.Concat(entries(was.Allow()), missing(entries(was.Audit()), entries(is.Audit())))
			if dropped := missing(sorted.Set(listed), entries(is.Allow())); len(dropped) > 0 {
				d.warn("No longer listed for %s: %s.", where, strings.Join(dropped, ", "))
			}
		}
		for _, declared := range pod.Ports {
			if pod.Inbound.Takes(declared.Number) && after[declared.Number] == nil {
				closed.note("Closes port %d, which has no caller to allow.", declared.Number)
			}
		}
		if len(pod.Inbound.Skipped) > 0 {
			closed.warn("Its skipped ports stay open, since no policy covers those.")
		}
	}
}

// warnOfAdditions takes the policies that will give a port its list.
func (d *document) warnOfAdditions(givers []*inboundpolicy.Policy, where string) {
	ours := entries(listOf(inboundpolicy.New(&d.InboundPolicy)))
	for _, other := range givers {
		if more := missing(entries(listOf(other)), ours); len(more) > 0 {
			d.warn("InboundPolicy %s also allows %s on %s. Edit or delete it to allow only what was seen.", other.Name, term.Some(more), where)
		}
	}
}

func listOf(p *inboundpolicy.Policy) *inboundpolicy.List {
	alone := inboundpolicy.Rule{AllowFrom: []*inboundpolicy.Policy{p}}
	return alone.Allow()
}

// entries has each caller of a list as weir inbound shows it, whether or not it is under rules.
func entries(list *inboundpolicy.List) (all []string) {
	for _, callers := range callerLists(list) {
		all = append(all, callers.Entries()...)
	}
	return sorted.Set(all)
}

// missing returns those of all that others lacks.
func missing(all, others []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(entry string) bool { return slices.Contains(others, entry) })
}

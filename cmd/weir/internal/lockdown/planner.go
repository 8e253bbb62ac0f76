// Package lockdown writes the InboundPolicies that allow the calls in a graph of edges, and no others.
// Only objects.go does I/O.
//
// Each port has candidates (candidate.go): the callers that its sidecars saw, those of the workloads that share
// its Service or route (peers.go), and those that an earlier run's policy lists (earlier.go). A candidate gets
// no more than the rule in force gives it (allow.go). planner.go puts the lists into policies, in an order
// that is safe to apply, and compare.go warns where existing policies will change their effect.
package lockdown

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/weirmesh/weir/cmd/weir/internal/edges"
	"github.com/weirmesh/weir/cmd/weir/internal/rules"
	"github.com/weirmesh/weir/cmd/weir/internal/term"
	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/internal/inboundpolicy"
)

// Options say which policies to write.
type Options struct {
	// Audit writes lists that refuse nobody, and no Strict, which audit mode does not soften.
	Audit bool
	// MinWatch is how long one of a workload's sidecars must have watched, for policies that are enforced.
	MinWatch time.Duration
	// Outside has the networks in which an unknown address is no pod's. The cluster cannot tell that: the user may
	// not see every pod, network plugins need not heed podCIDRs, and a node's go with it.
	Outside []netip.Prefix
}

func (o *Options) isOutside(address netip.Addr) bool {
	return slices.ContainsFunc(o.Outside, func(network netip.Prefix) bool { return network.Contains(address) })
}

// planner writes policies for one workload after another.
type planner struct {
	Options
	graph            *edges.Graph
	objects          *Objects
	inForce          *rules.Policies
	workloads        map[string][]*labelled
	groups           groups
	sidecars         map[edges.Party][]edges.Coverage
	byName           map[types.NamespacedName]*v1alpha1.InboundPolicy
	excludedAccounts map[edges.Party]bool
}

// NewPlan returns, for each meshed workload, a policy that closes its ports and one for each port
// that was called. They allow nothing that is not allowed now. The graph's filter chooses the
// workloads, and its exclusions also leave out callers.
func NewPlan(g *edges.Graph, objects *Objects, options Options) (*Plan, error) {
	p := &planner{
		Options: options, graph: g, objects: objects, inForce: rules.NewPolicies(objects.Policies),
		workloads: labelledWorkloads(g.Inventory, objects.Owners), groups: newGroups(g.Inventory, objects.Routes),
		sidecars: map[edges.Party][]edges.Coverage{}, byName: map[types.NamespacedName]*v1alpha1.InboundPolicy{}, excludedAccounts: map[edges.Party]bool{},
	}
	if p.inForce.Uncombined {
		return nil, errors.New("this controller does not combine InboundPolicies, as these would need: upgrade Weir first")
	}
	for i, old := range objects.Policies {
		p.byName[types.NamespacedName{Namespace: old.Namespace, Name: old.Name}] = &objects.Policies[i]
	}
	for _, w := range g.Sidecars {
		p.sidecars[w.Workload] = append(p.sidecars[w.Workload], w)
	}
	if err := p.resolveExclusions(); err != nil {
		return nil, err
	}
	chosen := slices.DeleteFunc(slices.SortedFunc(maps.Keys(p.sidecars), edges.Party.Compare), func(w edges.Party) bool {
		return g.Filter.Only != edges.Pattern{} && !g.Filter.Only.Matches(w) || slices.ContainsFunc(g.Filter.Exclude, func(name edges.Pattern) bool { return name.Matches(w) })
	})
	if len(chosen) == 0 {
		return nil, errors.New("no meshed workload is chosen, and policies cover only those")
	}
	return p.plan(chosen), nil
}

// existing returns nil if there is no such policy.
func (p *planner) existing(namespace, name string) *v1alpha1.InboundPolicy {
	return p.byName[types.NamespacedName{Namespace: namespace, Name: name}]
}

// draft is a workload's policies, and the others that must have their own before these are applied.
type draft struct {
	workload  edges.Party
	documents []*document
	uncovered []edges.Party
}

func (p *planner) plan(chosen []edges.Party) *Plan {
	plan, callers := &Plan{audit: p.Audit, since: p.graph.Filter.Since}, p.callers()
	if p.objects.MoreRoutes {
		plan.caveats = append(plan.caveats, "You may not list HTTPRoutes and GRPCRoutes in the whole cluster. "+
			"The backends of one that could not be read admit only the callers that each has had.")
	}
	omit := func(workload edges.Party, err error) {
		plan.Omitted = append(plan.Omitted, fmt.Sprintf("%s gets no policy: %v", workload.Label(p.graph.Namespace), err))
	}
	var waiting []draft
	for _, workload := range chosen {
		if documents, err := p.cover(workload, callers[workload]); err != nil {
			omit(workload, err)
		} else {
			waiting = append(waiting, draft{workload, documents, p.uncovered(documents)})
		}
	}
	for {
		i := slices.IndexFunc(waiting, func(d draft) bool { return len(d.uncovered) == 0 })
		if i < 0 {
			break
		}
		next := waiting[i]
		plan.documents, waiting = append(plan.documents, next.documents...), slices.Delete(waiting, i, i+1)
		for i := range waiting {
			waiting[i].uncovered = slices.DeleteFunc(waiting[i].uncovered, func(w edges.Party) bool { return w == next.workload })
		}
	}
	for _, d := range waiting {
		omit(d.workload, fmt.Errorf("its present ones also cover %s, which new ones would leave open: write policies for all of them together, "+
			"or narrow the present selectors yourself", term.Some(edges.Labels(d.uncovered, p.graph.Namespace))))
	}
	return plan
}

// uncovered returns the other workloads that are restricted by the policies which a workload's new ones replace.
// One with no pods counts, since its next would be.
func (p *planner) uncovered(documents []*document) (all []edges.Party) {
	for _, d := range documents {
		object := p.existing(d.Namespace, d.Name)
		if object == nil {
			continue
		}
		old := inboundpolicy.New(object)
		for _, other := range p.workloads[d.Namespace] {
			pods := p.graph.Inventory.PodsOf(other.Party)
			if old.Restricts() && other.Party != d.workload && !slices.Contains(all, other.Party) && (len(pods) == 0 || slices.ContainsFunc(pods, inboundpolicy.IsMeshed)) &&
				slices.ContainsFunc(other.sets, func(set labels.Set) bool { return old.Selects(set) }) {
				all = append(all, other.Party)
			}
		}
	}
	return all
}

// cover returns a workload's policies, the one that closes its ports last: kubectl applies them in order,
// and so no caller is refused in between.
func (p *planner) cover(workload edges.Party, seen portCallers) ([]*document, error) {
	peers := p.groups.peers(workload)
	since, err := p.watchedSince(workload, peers)
	if err != nil {
		return nil, err
	}
	pods := p.meshedPods(workload)
	if len(pods) == 0 {
		return nil, errors.New("its pods have gone")
	}
	neighbours := p.workloads[workload.Namespace]
	selector, guessed, err := neighbours[slices.IndexFunc(neighbours, func(w *labelled) bool { return w.Party == workload })].selector(neighbours)
	if err != nil {
		return nil, err
	}
	closed := p.newDocument(workload, selector, inboundpolicy.OtherPorts, v1alpha1.Allow{})
	closed.note("Closes the ports of %s that no other policy names. It has been watched since %s.", workload.Label(workload.Namespace), since.UTC().Format(time.RFC3339))
	if guessed {
		closed.note("The selector is taken from its pods' labels. Check that they outlast a rollout.")
	}
	callers, earlier, ofPeers := portCallers{}, p.earlier(workload), p.ofPeers(peers)
	if len(earlier) == 0 { // it is new among them
		earlier = ofPeers
	}
	maps.Copy(callers, seen)
	p.addEarlierCallers(callers, earlier)
	p.warnOfPeersCallers(closed, callers, ofPeers)
	documents, err := p.openPorts(closed, pods, callers, earlier)
	if err != nil {
		return nil, err
	}
	documents = append(documents, closed)
	p.compareWithExisting(documents, pods)
	return documents, nil
}

// watchedSince fails if a workload's sidecars, or those of its peers, may have missed a caller.
func (p *planner) watchedSince(workload edges.Party, peers map[uint16][]edges.Target) (time.Time, error) {
	sidecars := p.sidecars[workload]
	consulted := slices.Clone(sidecars)
	for _, port := range slices.Sorted(maps.Keys(peers)) {
		for _, peer := range peers[port] {
			consulted = append(consulted, p.sidecars[peer.Party]...)
		}
	}
	for _, w := range consulted {
		if w.Unreadable != "" {
			return time.Time{}, fmt.Errorf("%s could not be read: %s", w.Pod, w.Unreadable)
		}
		if w.LostCallers {
			return time.Time{}, fmt.Errorf("%s has served more callers than it can list", w.Pod)
		}
	}
	longest := slices.MaxFunc(sidecars, func(a, b edges.Coverage) int { return cmp.Compare(a.Watched, b.Watched) })
	if !p.Audit && longest.Watched < p.MinWatch {
		return time.Time{}, fmt.Errorf("it has been watched for only %s: wait, begin with --audit, or lower --min-watch from %s",
			duration.HumanDuration(longest.Watched), duration.ShortHumanDuration(p.MinWatch))
	}
	return longest.Since, nil
}

func (p *planner) meshedPods(workload edges.Party) (pods []*rules.Pod) {
	for _, object := range p.graph.Inventory.PodsOf(workload) {
		if pod := rules.NewPod(object); pod != nil {
			pods = append(pods, pod)
		}
	}
	return pods
}

// openPorts returns a policy for each port that has a caller to allow, or an earlier policy to take the place of.
// The comments on the others go to closed.
func (p *planner) openPorts(closed *document, pods []*rules.Pod, callers portCallers, earlier map[uint16][]*v1alpha1.InboundPolicy) (documents []*document, _ error) {
	for _, port := range slices.Sorted(maps.Keys(callers)) {
		if !slices.ContainsFunc(pods, func(pod *rules.Pod) bool { return pod.Inbound.Takes(port) }) {
			continue
		}
		list, err := p.allowList(closed.Namespace, pods, port, callers[port], earlier[port])
		if err != nil {
			return nil, err
		}
		if list.isEmpty() && len(earlier[port]) == 0 {
			for _, c := range list.comments {
				closed.comments = append(closed.comments, comment{fmt.Sprintf("Port %d: %s", port, c.text), c.warning})
			}
			continue
		}
		d := p.newDocument(closed.workload, closed.Spec.PodSelector, port, list.Allow)
		d.comments = list.comments
		if !list.unmeshed && !p.Audit {
			d.Spec.MTLS = v1alpha1.MTLSStrict
		}
		documents = append(documents, d)
	}
	return documents, nil
}

func (p *planner) allowList(namespace string, pods []*rules.Pod, port uint16, callers []*candidate, earlier []*v1alpha1.InboundPolicy) (*allowList, error) {
	list := &allowList{
		options: p.Options, namespace: namespace, port: port, earlier: earlier,
		inForce: p.inForce.InForce(pods[0], p.objects.ChartStrict).At(port), inventory: p.graph.Inventory,
	}
	for _, pod := range pods[1:] {
		if rule := p.inForce.InForce(pod, p.objects.ChartStrict).At(port); rule.Strict != list.inForce.Strict || !reflect.DeepEqual(rule.Allow(), list.inForce.Allow()) {
			return nil, fmt.Errorf("its pods now have different rules for port %d, and one policy for all might loosen some", port)
		}
	}
	for _, c := range callers {
		if err := list.add(c); err != nil {
			return nil, err
		}
	}
	for _, old := range earlier {
		list.keepAdditions(old)
	}
	return list, list.finish()
}

package edges

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/weirmesh/weir/cmd/weir/internal/rules"
	"github.com/weirmesh/weir/cmd/weir/internal/term"
	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/internal/inboundpolicy"
)

// writtenByLabel marks the policies that a later run may replace.
const writtenByLabel, writtenBy = "weirmesh.io/written-by", "weir-edges"

// closesLabel marks those that must be deleted first. kubectl deletes a file's policies in the order that it applies them, and no order suits both.
const closesLabel = "weirmesh.io/closes-ports"

// PolicyOptions say which policies to write.
type PolicyOptions struct {
	// Audit writes lists that refuse nobody, and no Strict, which audit mode does not soften.
	Audit bool
	// MinWatch is how long one of a workload's sidecars must have watched, for policies that are enforced.
	MinWatch time.Duration
	// Outside has the networks in which an unknown address is no pod's. The cluster cannot tell that: the user may
	// not see every pod, network plugins need not heed podCIDRs, and a node's go with it.
	Outside []netip.Prefix
}

func (o *PolicyOptions) isOutside(address netip.Addr) bool {
	return slices.ContainsFunc(o.Outside, func(network netip.Prefix) bool { return network.Contains(address) })
}

// planner writes policies for one workload after another.
type planner struct {
	PolicyOptions
	graph            *Graph
	setting          *Setting
	inForce          *rules.Policies
	workloads        map[string][]*labelled
	groups           groups
	watches          map[Party][]Watch
	byName           map[types.NamespacedName]*v1alpha1.InboundPolicy
	excludedAccounts map[Party]bool
}

// Policies returns, for each meshed workload, a policy that closes its ports and one for each port
// that was called. They allow nothing that is not allowed now. The graph's filter chooses the
// workloads, and its exclusions also leave out callers.
func (g *Graph) Policies(setting *Setting, options PolicyOptions) (*Plan, error) {
	p := &planner{
		PolicyOptions: options, graph: g, setting: setting, inForce: rules.NewPolicies(setting.Policies),
		workloads: labelledWorkloads(g.evidence.Inventory, setting.Owners), groups: newGroups(g.evidence.Inventory, setting.Routes),
		watches: map[Party][]Watch{}, byName: map[types.NamespacedName]*v1alpha1.InboundPolicy{}, excludedAccounts: map[Party]bool{},
	}
	if p.inForce.Uncombined {
		return nil, errors.New("this controller does not combine InboundPolicies, as these would need: upgrade Weir first")
	}
	for i, old := range setting.Policies {
		p.byName[types.NamespacedName{Namespace: old.Namespace, Name: old.Name}] = &setting.Policies[i]
	}
	for _, w := range g.Sidecars {
		p.watches[w.Workload] = append(p.watches[w.Workload], w)
	}
	if err := p.resolveExclusions(); err != nil {
		return nil, err
	}
	chosen := slices.DeleteFunc(slices.SortedFunc(maps.Keys(p.watches), Party.compare), func(w Party) bool {
		return g.filter.Only != Pattern{} && !g.filter.Only.matches(w) || slices.ContainsFunc(g.filter.Exclude, func(name Pattern) bool { return name.matches(w) })
	})
	if len(chosen) == 0 {
		return nil, errors.New("no meshed workload is chosen, and policies cover only those")
	}
	return p.plan(chosen), nil
}

// present returns nil if there is no such policy.
func (p *planner) present(namespace, name string) *v1alpha1.InboundPolicy {
	return p.byName[types.NamespacedName{Namespace: namespace, Name: name}]
}

// draft is a workload's policies, and the others that must have their own before these are applied.
type draft struct {
	workload  Party
	documents []*document
	released  []Party
}

func (p *planner) plan(chosen []Party) *Plan {
	plan, callers := &Plan{audit: p.Audit, since: p.graph.filter.Since}, p.callers()
	if p.setting.MoreRoutes {
		plan.caveats = append(plan.caveats, "You may not list HTTPRoutes and GRPCRoutes in the whole cluster. "+
			"The backends of one that could not be read admit only the callers that each has had.")
	}
	omit := func(workload Party, err error) {
		plan.Omitted = append(plan.Omitted, fmt.Sprintf("%s gets no policy: %v", workload.label(p.graph.Namespace), err))
	}
	var waiting []draft
	for _, workload := range chosen {
		if documents, err := p.cover(workload, callers[workload]); err != nil {
			omit(workload, err)
		} else {
			waiting = append(waiting, draft{workload, documents, p.released(documents)})
		}
	}
	for {
		i := slices.IndexFunc(waiting, func(d draft) bool { return len(d.released) == 0 })
		if i < 0 {
			break
		}
		next := waiting[i]
		plan.documents, waiting = append(plan.documents, next.documents...), slices.Delete(waiting, i, i+1)
		for i := range waiting {
			waiting[i].released = slices.DeleteFunc(waiting[i].released, func(w Party) bool { return w == next.workload })
		}
	}
	for _, d := range waiting {
		omit(d.workload, fmt.Errorf("its present ones also cover %s, which new ones would leave open: write policies for all of them together, "+
			"or narrow the present selectors yourself", term.Some(labelsOf(d.released, p.graph.Namespace))))
	}
	return plan
}

// released returns the other workloads that are restricted by the policies which a workload's new ones replace.
// One with no pods counts, since its next would be.
func (p *planner) released(documents []*document) (all []Party) {
	for _, d := range documents {
		object := p.present(d.Namespace, d.Name)
		if object == nil {
			continue
		}
		old := inboundpolicy.New(object)
		for _, other := range p.workloads[d.Namespace] {
			pods := p.graph.evidence.Inventory.byWorkload[other.Party]
			if old.Restricts() && other.Party != d.workload && !slices.Contains(all, other.Party) && (len(pods) == 0 || slices.ContainsFunc(pods, isMeshed)) &&
				slices.ContainsFunc(other.sets, func(set labels.Set) bool { return old.Selects(set) }) {
				all = append(all, other.Party)
			}
		}
	}
	return all
}

// cover returns a workload's policies, the one that closes its ports last: kubectl applies them in order,
// and so no caller is refused in between.
func (p *planner) cover(workload Party, seen portCallers) ([]*document, error) {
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
	closed.note("Closes the ports of %s that no other policy names. It has been watched since %s.", workload.label(workload.Namespace), since.UTC().Format(time.RFC3339))
	if guessed {
		closed.note("The selector is taken from its pods' labels. Check that they outlast a rollout.")
	}
	callers, earlier, ofPeers := portCallers{}, p.earlier(workload), p.ofPeers(peers)
	if len(earlier) == 0 { // it is new among them
		earlier = ofPeers
	}
	maps.Copy(callers, seen)
	p.recall(callers, earlier)
	p.warnOfPeersCallers(closed, callers, ofPeers)
	documents, err := p.openPorts(closed, pods, callers, earlier)
	if err != nil {
		return nil, err
	}
	documents = append(documents, closed)
	p.compareWithPresent(documents, pods)
	return documents, nil
}

// watchedSince fails if a workload's sidecars, or those of its peers, may have missed a caller.
func (p *planner) watchedSince(workload Party, peers map[uint16][]target) (time.Time, error) {
	watches := p.watches[workload]
	witnesses := slices.Clone(watches)
	for _, port := range slices.Sorted(maps.Keys(peers)) {
		for _, peer := range peers[port] {
			witnesses = append(witnesses, p.watches[peer.Party]...)
		}
	}
	for _, w := range witnesses {
		if w.Unreadable != "" {
			return time.Time{}, fmt.Errorf("%s could not be read: %s", w.Pod, w.Unreadable)
		}
		if w.LostCallers {
			return time.Time{}, fmt.Errorf("%s has served more callers than it can list", w.Pod)
		}
	}
	longest := slices.MaxFunc(watches, func(a, b Watch) int { return cmp.Compare(a.watched, b.watched) })
	if !p.Audit && longest.watched < p.MinWatch {
		return time.Time{}, fmt.Errorf("it has been watched for only %s: wait, begin with --audit, or lower --min-watch from %s",
			duration.HumanDuration(longest.watched), duration.ShortHumanDuration(p.MinWatch))
	}
	return longest.Since, nil
}

func (p *planner) meshedPods(workload Party) (pods []*rules.Pod) {
	for _, object := range p.graph.evidence.Inventory.byWorkload[workload] {
		if pod := rules.NewPod(object); pod != nil {
			pods = append(pods, pod)
		}
	}
	return pods
}

func isMeshed(pod *corev1.Pod) bool {
	_, meshed := inboundpolicy.InboundPorts(pod)
	return meshed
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

func (p *planner) allowList(namespace string, pods []*rules.Pod, port uint16, callers []*Edge, earlier []*v1alpha1.InboundPolicy) (*allowList, error) {
	list := &allowList{
		options: p.PolicyOptions, namespace: namespace, earlier: earlier,
		inForce: p.inForce.InForce(pods[0], p.setting.ChartStrict).At(port), inventory: p.graph.evidence.Inventory,
	}
	for _, pod := range pods[1:] {
		if rule := p.inForce.InForce(pod, p.setting.ChartStrict).At(port); rule.Strict != list.inForce.Strict || !reflect.DeepEqual(rule.Allow(), list.inForce.Allow()) {
			return nil, fmt.Errorf("its pods now have different rules for port %d, and one policy for all might loosen some", port)
		}
	}
	for _, e := range callers {
		if err := list.add(e); err != nil {
			return nil, err
		}
	}
	for _, old := range earlier {
		list.keepAdditions(old)
	}
	return list, list.finish()
}

func (p *planner) newDocument(workload Party, selector v1alpha1.PodSelector, port uint16, allow v1alpha1.Allow) *document {
	if p.Audit {
		allow.Mode = v1alpha1.AllowAudit
	}
	d := &document{workload: workload, port: port}
	d.TypeMeta = metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: "InboundPolicy"}
	d.Spec = v1alpha1.InboundPolicySpec{PodSelector: selector, Allow: &allow}
	d.Namespace, d.Labels = workload.Namespace, map[string]string{writtenByLabel: writtenBy}
	suffix := "closed"
	if port == inboundpolicy.OtherPorts {
		d.Labels[closesLabel] = "true"
	} else {
		d.Spec.Ports, suffix = []intstr.IntOrString{intstr.FromInt32(int32(port))}, strconv.Itoa(int(port))
	}
	d.Name = p.freeName(d, suffix)
	return d
}

// freeName is such as "web-deploy-8080". No kind has a dash, so two workloads never get the same.
func (p *planner) freeName(d *document, suffix string) string {
	const room = "-closed.v99"
	workload := d.workload
	stem := workload.Name + "-" + workload.shortKind()
	if strings.Contains(workload.Kind, "-") || len(validation.IsDNS1123Subdomain(stem+room)) > 0 {
		stem = fmt.Sprintf("workload-%.8x", sha256.Sum256([]byte(workload.Kind+"/"+workload.Name)))
	}
	name := stem + "-" + suffix
	for n := 2; p.isTaken(d, name); n++ {
		name = fmt.Sprintf("%s-%s.v%d", stem, suffix, n)
	}
	return name
}

// isTaken reports whether applying a policy of that name would undo something: a person's
// policy, a field or a port that a person has added, or a list that is enforced where the new one is not.
func (p *planner) isTaken(d *document, name string) bool {
	old := p.present(d.Namespace, name)
	if old == nil {
		return false
	}
	written := v1alpha1.InboundPolicySpec{PodSelector: old.Spec.PodSelector, Ports: d.Spec.Ports, Allow: old.Spec.Allow}
	if d.port != inboundpolicy.OtherPorts {
		written.MTLS = old.Spec.MTLS
	}
	return !isOurs(old) || !reflect.DeepEqual(written, old.Spec) || p.Audit && inboundpolicy.New(old).Restricts()
}

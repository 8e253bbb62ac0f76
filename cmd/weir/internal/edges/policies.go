package edges

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/weirmesh/weir/cmd/weir/internal/rules"
	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/internal/inboundpolicy"
)

// writtenByLabel marks the policies that a later run may replace.
const writtenByLabel, writtenBy = "weirmesh.io/written-by", "weir-edges"

// PolicyOptions say which policies to write.
type PolicyOptions struct {
	// Audit writes lists that refuse nobody, and no Strict, which audit mode does not soften.
	Audit bool
	// MinWatch is how long one of a workload's sidecars must have watched, for policies that are enforced.
	MinWatch time.Duration
}

// planner writes policies for one workload after another.
type planner struct {
	PolicyOptions
	graph     *Graph
	setting   *Setting
	inForce   *rules.Policies
	workloads map[string][]*labelled
}

// Policies returns, for each meshed workload, a policy that closes its ports and one for each port
// that was called. They allow nothing that is not allowed now. The graph's filter chooses the
// workloads, and its exclusions also leave out callers.
func (g *Graph) Policies(setting *Setting, options PolicyOptions) (*Plan, error) {
	p := &planner{options, g, setting, rules.NewPolicies(setting.Policies), labelledWorkloads(g.evidence.Inventory, setting.Owners)}
	if p.inForce.Uncombined {
		return nil, errors.New("this controller does not combine InboundPolicies, as these would need: upgrade Weir first")
	}
	watches, callers := map[Party][]Watch{}, map[Party][]*Edge{}
	for _, w := range g.Sidecars {
		isExcluded := func(name Pattern) bool { return name.matches(w.Workload) }
		if only := g.filter.Only; (only == Pattern{} || only.matches(w.Workload)) && !slices.ContainsFunc(g.filter.Exclude, isExcluded) {
			watches[w.Workload] = append(watches[w.Workload], w)
		}
	}
	if len(watches) == 0 {
		return nil, errors.New("no meshed workload is chosen, and policies cover only those")
	}
	for _, e := range g.Edges {
		if e.To.isWorkload() && (e.SeenBy == Callee || e.Secured) {
			callers[e.To] = append(callers[e.To], e)
		}
	}
	plan := &Plan{audit: options.Audit, since: g.filter.Since}
	for _, workload := range slices.SortedFunc(maps.Keys(watches), Party.compare) {
		documents, err := p.cover(workload, watches[workload], callers[workload])
		if err != nil {
			plan.Omitted = append(plan.Omitted, fmt.Sprintf("%s gets no policy: %v", workload.label(g.Namespace), err))
			continue
		}
		plan.documents = append(plan.documents, documents...)
	}
	return plan, nil
}

// cover returns a workload's policies, the one that closes its ports last: kubectl applies them in order,
// and so no caller is refused in between.
func (p *planner) cover(workload Party, watches []Watch, callers []*Edge) ([]*document, error) {
	since, err := p.watchedSince(watches)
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
	documents, err := p.openPorts(closed, pods, callers)
	if err != nil {
		return nil, err
	}
	documents = append(documents, closed)
	p.compareWithPresent(documents, pods)
	return documents, nil
}

// watchedSince fails if a workload's sidecars may have missed a caller.
func (p *planner) watchedSince(watches []Watch) (time.Time, error) {
	for _, w := range watches {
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

// openPorts returns a policy for each port that has a caller to allow. The comments on the others go to closed.
func (p *planner) openPorts(closed *document, pods []*rules.Pod, callers []*Edge) (documents []*document, _ error) {
	byPort := map[uint16][]*Edge{}
	for _, e := range callers {
		byPort[e.Port] = append(byPort[e.Port], e)
	}
	for _, port := range slices.Sorted(maps.Keys(byPort)) {
		list, err := p.allowList(pods, port, byPort[port])
		if err != nil {
			return nil, err
		}
		if list.isEmpty() {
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

func (p *planner) allowList(pods []*rules.Pod, port uint16, callers []*Edge) (*allowList, error) {
	list := &allowList{inForce: p.inForce.InForce(pods[0], p.setting.ChartStrict).At(port), inventory: p.graph.evidence.Inventory}
	for _, pod := range pods[1:] {
		if rule := p.inForce.InForce(pod, p.setting.ChartStrict).At(port); rule.Strict != list.inForce.Strict || !reflect.DeepEqual(rule.Allow(), list.inForce.Allow()) {
			return nil, fmt.Errorf("its pods now have different rules for port %d, and one policy for all might loosen some", port)
		}
	}
	for _, e := range callers {
		if e.SeenBy == Caller {
			// The pod that it called is gone, and with it the word on whether it was let in.
			list.warn("%s is left out: only its own sidecar knows that it called, and not whether it was let in.", e.From.label(e.To.Namespace))
		} else if err := list.add(e); err != nil {
			return nil, err
		}
	}
	return list, list.finish(callers[0].To.Namespace)
}

func (p *planner) newDocument(workload Party, selector v1alpha1.PodSelector, port uint16, allow v1alpha1.Allow) *document {
	if p.Audit {
		allow.Mode = v1alpha1.AllowAudit
	}
	d := &document{workload: workload, port: port}
	d.TypeMeta = metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: "InboundPolicy"}
	d.Spec = v1alpha1.InboundPolicySpec{PodSelector: selector, Allow: &allow}
	suffix := "closed"
	if port != inboundpolicy.OtherPorts {
		d.Spec.Ports, suffix = []intstr.IntOrString{intstr.FromInt32(int32(port))}, strconv.Itoa(int(port))
	}
	d.Namespace, d.Name, d.Labels = workload.Namespace, p.freeName(workload, suffix), map[string]string{writtenByLabel: writtenBy}
	return d
}

// freeName is such as "web-deploy-8080". No kind has a dash, so two workloads never get the same.
func (p *planner) freeName(workload Party, suffix string) string {
	const room = "-closed.v99"
	stem := workload.Name + "-" + workload.shortKind()
	if strings.Contains(workload.Kind, "-") || len(validation.IsDNS1123Subdomain(stem+room)) > 0 {
		stem = fmt.Sprintf("workload-%.8x", sha256.Sum256([]byte(workload.Kind+"/"+workload.Name)))
	}
	name := stem + "-" + suffix
	for n := 2; p.isTaken(workload.Namespace, name); n++ {
		name = fmt.Sprintf("%s-%s.v%d", stem, suffix, n)
	}
	return name
}

// isTaken reports whether applying a policy of that name would undo something: a person's
// policy, a field that a person has added, or a list that is enforced where the new one is not.
func (p *planner) isTaken(namespace, name string) bool {
	return slices.ContainsFunc(p.setting.Policies, func(old v1alpha1.InboundPolicy) bool {
		if old.Namespace != namespace || old.Name != name {
			return false
		}
		written := v1alpha1.InboundPolicySpec{PodSelector: old.Spec.PodSelector, Ports: old.Spec.Ports, MTLS: old.Spec.MTLS, Allow: old.Spec.Allow}
		return old.Labels[writtenByLabel] != writtenBy || !reflect.DeepEqual(written, old.Spec) || p.Audit && inboundpolicy.New(&old).Restricts()
	})
}

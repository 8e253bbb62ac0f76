package inbound

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/controlplane/internal/policy"
	"github.com/weirmesh/weir/internal/inboundpolicy"
)

// maxSentences of each kind, with the longest names, keep a condition within its schema's limit.
const maxSentences = 32

// maxUnenforceable is the same for the sentences on entries of allow.rules, which quote them.
const maxUnenforceable = 4

// finding is the result of evaluating a policy. Its sentences name no pod, so that they stay
// the same while pods are replaced.
type finding struct {
	pods      int32
	selected  bool
	portsSeen map[intstr.IntOrString]bool // of those that it names, in any meshed pod

	held, overridden, conflicts, missing []string
}

// evaluate needs a namespace's policies and pods.
func evaluate(policies []*inboundpolicy.Policy, pods []*backends.Pod) map[*inboundpolicy.Policy]*finding {
	findings := map[*inboundpolicy.Policy]*finding{}
	for _, p := range policies {
		findings[p] = &finding{portsSeen: map[intstr.IntOrString]bool{}}
	}
	for _, pod := range pods {
		if pod.Finished {
			continue
		}
		target := subject(pod)
		rules := inboundpolicy.Combine(target, policies, false) // the chart overrides no policy
		for p, f := range findings {
			if !p.Selects(pod.Labels) {
				continue
			}
			f.selected = true
			if pod.Sidecar == nil {
				say(&f.missing, "It selects pods with no sidecar, which nothing protects.")
			} else {
				f.lookForPorts(p, target)
				f.addRules(p, rules)
			}
		}
	}
	for p, f := range findings {
		for _, port := range p.Spec.Ports {
			if !f.portsSeen[port] && len(f.portsSeen) > 0 {
				f.sayMissing(port)
			}
		}
	}
	return findings
}

// lookForPorts does not expect every pod of a namespace to have a port's name.
func (f *finding) lookForPorts(p *inboundpolicy.Policy, pod *inboundpolicy.Pod) {
	for _, port := range p.Spec.Ports {
		has := pod.Has(port)
		f.portsSeen[port] = f.portsSeen[port] || has
		if len(pod.Find(port)) == 0 && (has || !p.NamespaceWide()) {
			f.sayMissing(port)
		}
	}
}

func (f *finding) sayMissing(port intstr.IntOrString) {
	say(&f.missing, "It selects pods with no TCP port "+port.String()+" behind their sidecar.")
}

func (f *finding) addRules(p *inboundpolicy.Policy, rules inboundpolicy.Rules) {
	holds := false
	for port, rule := range rules {
		if !slices.Contains(rule.Policies, p) {
			continue
		}
		where := "every port"
		if p.Rank() == v1alpha1.RankPort {
			where = fmt.Sprint("port ", port)
		}
		givers := rule.Givers(p)
		conflicts := f.addLosses(p, givers, where)
		if conflicts == 0 || len(givers) > conflicts {
			holds = true
			say(&f.held, where)
		}
	}
	if holds {
		f.pods++
	}
}

// contradictions has what a policy says that beats another of its rank, for the fields that have two values.
var contradictions = map[inboundpolicy.Field]string{inboundpolicy.MTLS: "is Strict", inboundpolicy.CallerIdentity: "has callerIdentity: Header"}

// addLosses notes the fields that p sets and does not give. To lose to a higher
// rank is what a default is for, and a lower bound keeps p's too.
func (f *finding) addLosses(p *inboundpolicy.Policy, givers map[inboundpolicy.Field][]*inboundpolicy.Policy, where string) (conflicts int) {
	for field, winners := range givers {
		switch winner := winners[0]; {
		case slices.Contains(winners, p):
		case contradictions[field] != "" && winner.Rank() == p.Rank():
			conflicts++
			say(&f.conflicts, fmt.Sprintf("The policy %s has the same rank and %s for %s of pods that it selects.", winner.Name, contradictions[field], where))
		default:
			say(&f.overridden, fmt.Sprintf("%s gives %s", winner.Name, field))
		}
	}
	return conflicts
}

// say keeps the first sentences in sorted order, whatever order the pods come in.
func say(sentences *[]string, sentence string) {
	if at, found := slices.BinarySearch(*sentences, sentence); !found {
		*sentences = slices.Insert(*sentences, at, sentence)
		*sentences = (*sentences)[:min(len(*sentences), maxSentences)]
	}
}

// record puts the finding on p in its object's status, and reports whether that changed it.
func (f *finding) record(p *inboundpolicy.Policy, in *v1alpha1.InboundPolicy) (changed bool) {
	changed = in.Status.Pods != f.pods || in.Status.Rank != p.Rank()
	in.Status.Pods, in.Status.Rank = f.pods, p.Rank()
	outcome := policy.Outcome{InForce: strings.Join(f.held, ", "), Conflicts: f.conflicts, Missing: f.missing}
	if len(f.held) > 0 && len(f.overridden) > 0 {
		outcome.InForce += ", except where " + strings.Join(f.overridden, " or ")
	}
	for _, err := range p.Unenforceable[:min(len(p.Unenforceable), maxUnenforceable)] {
		outcome.Ignored = append(outcome.Ignored, fmt.Sprintf("The entry %.500s.", err))
	}
	switch {
	case p.Invalid != nil:
		outcome.Invalid = fmt.Sprintf("The podSelector is not valid: %.1000s.", p.Invalid)
	case !f.selected:
		outcome.Missing = []string{"It selects no pod."}
	}
	conditionsChanged := outcome.Record(&in.Status.Conditions, in.Generation)
	return changed || conditionsChanged
}

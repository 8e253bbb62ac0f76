package inbound

import (
	"fmt"
	"slices"
	"strings"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/controlplane/internal/policy"
)

// maxSentences of each kind keep a condition within its schema's limit.
const maxSentences = 64

// finding is what judging a policy has found. Its sentences name no pod, so that they stay
// the same while pods are replaced.
type finding struct {
	pods                     int32
	selected                 bool
	held, conflicts, missing []string
}

// judge needs a namespace's policies and pods.
func judge(policies []*Policy, pods []*backends.Pod) map[*Policy]*finding {
	findings := map[*Policy]*finding{}
	for _, p := range policies {
		findings[p] = &finding{}
	}
	for _, pod := range pods {
		held := holders(pod, policies)
		for _, p := range policies {
			if !pod.Finished && p.selects(pod) {
				findings[p].add(p, pod, held)
			}
		}
	}
	return findings
}

func (v *finding) add(p *Policy, pod *backends.Pod, held map[uint16]*Policy) {
	v.selected = true
	if pod.Sidecar == nil {
		say(&v.missing, "It selects pods with no sidecar, which nothing protects.")
		return
	}
	for _, port := range p.spec.Ports {
		if len(find(port, pod.Sidecar)) == 0 {
			say(&v.missing, "It selects pods with no TCP port "+port.String()+" behind their sidecar.")
		}
	}
	holds := false
	for _, port := range p.ports(pod.Sidecar) {
		switch winner := held[port]; {
		case winner == p && port == everyPort:
			holds, v.held = true, []string{"every port that no other policy names"}
		case winner == p:
			holds = true
			say(&v.held, fmt.Sprint("port ", port))
		case port == everyPort:
			say(&v.conflicts, fmt.Sprintf("The older policy %s holds pods that it selects.", winner.name))
		default:
			say(&v.conflicts, fmt.Sprintf("The older policy %s holds port %d of pods that it selects.", winner.name, port))
		}
	}
	if holds {
		v.pods++
	}
}

// say keeps the first sentences in sorted order, whatever order the pods come in.
func say(sentences *[]string, sentence string) {
	if at, found := slices.BinarySearch(*sentences, sentence); !found {
		*sentences = slices.Insert(*sentences, at, sentence)
		*sentences = (*sentences)[:min(len(*sentences), maxSentences)]
	}
}

// record puts the finding on p in its object's status, and reports whether that changed it.
func (v *finding) record(p *Policy, in *v1alpha1.InboundPolicy) (changed bool) {
	changed = in.Status.Pods != v.pods
	in.Status.Pods = v.pods
	outcome := policy.Outcome{InForce: strings.Join(v.held, ", "), Conflicts: v.conflicts, Missing: v.missing}
	switch {
	case p.invalid != nil:
		outcome.Invalid = fmt.Sprintf("The podSelector is not valid: %.1000s.", p.invalid)
	case !v.selected:
		outcome.Missing = []string{"It selects no pod."}
	}
	return outcome.Record(&in.Status.Conditions, in.Generation) || changed
}

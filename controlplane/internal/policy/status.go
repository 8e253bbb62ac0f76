package policy

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/endpoints"
)

// verdict is how a policy fares. All but held are sentences for its conditions.
type verdict struct {
	held, conflicts, missing, ignored []string
}

// judge needs the namespace's policies, p among them, and the Services that they name.
func judge(p *Policy, policies []*Policy, services map[types.NamespacedName]*backends.Service) verdict {
	var v verdict
	for _, target := range p.Targets {
		service := services[target.Service]
		if service == nil {
			v.missing = append(v.missing, fmt.Sprintf("There is no Service %s that Weir routes.", target.Service.Name))
		} else if port, ok := target.find(service); !ok {
			v.missing = append(v.missing, missingPort(target, service))
		} else if winner := holder(policies, service, port); winner != p {
			v.conflicts = append(v.conflicts, fmt.Sprintf("The older policy %s holds %s.", winner.Name.Name, target))
		} else {
			v.held = append(v.held, target.String())
		}
	}
	// The schema lets these through only when it is from another release.
	for _, setting := range p.Settings {
		if _, err := endpoints.NewPolicy(setting); err != nil {
			v.ignored = append(v.ignored, fmt.Sprintf("Sidecars of this release ignore %v.", err))
		}
	}
	return v
}

// missingPort tells a quoted number, which is a name, from a number.
func missingPort(target Target, service *backends.Service) string {
	if name := target.Port.StrVal; name != "" {
		return fmt.Sprintf("The Service %s has no TCP port named %q.", service.Name.Name, name)
	}
	return fmt.Sprintf("The Service %s has no TCP port %d.", service.Name.Name, target.Port.IntVal)
}

// record puts the verdict in a policy's status, and reports whether that changed it.
func (v *verdict) record(in *v1alpha1.ServicePolicy) (changed bool) {
	targets := strings.Join(v.held, ",")
	changed = in.Status.Targets != targets
	in.Status.Targets = targets
	for _, condition := range []metav1.Condition{
		v.accepted(),
		problem(v1alpha1.ConditionConflicted, v1alpha1.ReasonNoConflict, v.conflicts),
		problem(v1alpha1.ConditionTargetNotFound, v1alpha1.ReasonTargetsFound, v.missing),
	} {
		condition.ObservedGeneration = in.Generation
		changed = meta.SetStatusCondition(&in.Status.Conditions, condition) || changed
	}
	return changed
}

func (v *verdict) accepted() metav1.Condition {
	c := metav1.Condition{Type: v1alpha1.ConditionAccepted, Status: metav1.ConditionFalse}
	sentences := slices.Concat(v.conflicts, v.missing, v.ignored)
	switch {
	case len(v.held) > 0:
		c.Status, c.Reason = metav1.ConditionTrue, v1alpha1.ConditionAccepted
		if len(sentences) > 0 {
			c.Reason = v1alpha1.ReasonPartlyAccepted
		}
		sentences = slices.Insert(sentences, 0, "In force for "+strings.Join(v.held, ", ")+".")
	case len(v.conflicts) > 0:
		c.Reason = v1alpha1.ConditionConflicted
	default:
		c.Reason = v1alpha1.ConditionTargetNotFound
	}
	c.Message = strings.Join(sentences, " ")
	return c
}

// problem returns a condition that is true when there is something to say.
func problem(kind, otherwise string, sentences []string) metav1.Condition {
	if len(sentences) == 0 {
		return metav1.Condition{Type: kind, Status: metav1.ConditionFalse, Reason: otherwise}
	}
	return metav1.Condition{Type: kind, Status: metav1.ConditionTrue, Reason: kind, Message: strings.Join(sentences, " ")}
}

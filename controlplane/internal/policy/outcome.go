package policy

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
)

// Outcome is what the conditions of a policy of any kind say.
type Outcome struct {
	// InForce names what the policy holds. It is empty if that is nothing.
	InForce string
	// Invalid is a sentence on why the policy cannot be read, or empty.
	Invalid string
	// The rest are sentences on what keeps it from holding more.
	Conflicts, Missing, Ignored []string
}

// Record sets a policy's conditions, and reports whether that changed them.
func (o *Outcome) Record(conditions *[]metav1.Condition, generation int64) (changed bool) {
	for _, condition := range []metav1.Condition{
		o.accepted(),
		problem(v1alpha1.ConditionConflicted, v1alpha1.ReasonNoConflict, o.Conflicts),
		problem(v1alpha1.ConditionTargetNotFound, v1alpha1.ReasonTargetsFound, o.Missing),
	} {
		condition.ObservedGeneration = generation
		set := meta.SetStatusCondition(conditions, condition)
		changed = changed || set
	}
	return changed
}

func (o *Outcome) accepted() metav1.Condition {
	c := metav1.Condition{Type: v1alpha1.ConditionAccepted, Status: metav1.ConditionFalse}
	sentences := slices.Concat(o.Conflicts, o.Missing, o.Ignored)
	switch {
	case o.Invalid != "":
		c.Reason, sentences = v1alpha1.ReasonInvalid, []string{o.Invalid}
	case o.InForce != "":
		c.Status, c.Reason = metav1.ConditionTrue, v1alpha1.ConditionAccepted
		if len(sentences) > 0 {
			c.Reason = v1alpha1.ReasonPartlyAccepted
		}
		sentences = slices.Insert(sentences, 0, "In force for "+o.InForce+".")
	case len(o.Conflicts) > 0:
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

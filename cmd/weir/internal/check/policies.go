package check

import (
	"cmp"
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/internal/inboundpolicy"
)

// statuses is what the controller has said of the policies, where that is not Accepted.
type statuses struct {
	faults, gaps []string
	unknown      error
}

// policies returns the InboundPolicies that it could read.
func (c *checker) policies(ctx context.Context) []v1alpha1.InboundPolicy {
	var s statuses
	for _, p := range listPolicies[v1alpha1.ServicePolicy](ctx, c, cluster.ServicePolicies, &s) {
		s.faults = append(s.faults, statusProblems(cluster.ServicePolicies, &p, p.Status.Conditions)...)
	}
	inbound := listPolicies[v1alpha1.InboundPolicy](ctx, c, cluster.InboundPolicies, &s)
	for _, p := range inbound {
		if problems := statusProblems(cluster.InboundPolicies, &p, p.Status.Conditions); isSoundDefault(&p) {
			s.gaps = append(s.gaps, problems...)
		} else {
			s.faults = append(s.faults, problems...)
		}
	}
	c.run(ctx, "Policies are in force", Failed, found(s.faults, s.unknown),
		"Correct or delete each. If a kind is missing, run helm upgrade.")
	if s.unknown == nil {
		c.run(ctx, "Namespace-wide policies find their pods and ports", Warning, found(s.gaps, nil),
			"If that is not meant, mesh the pods or correct the ports. To see a pod's rules: weir inbound -n NAMESPACE POD")
	}
	return inbound
}

func listPolicies[T any](ctx context.Context, c *checker, kind cluster.Resource, s *statuses) []T {
	policies, err := cluster.List[T](ctx, c.Client, kind, c.namespace, "")
	if apierrors.IsNotFound(err) {
		s.faults = append(s.faults, fmt.Sprintf("the cluster does not know the kind %s", kind))
	}
	s.unknown = cmp.Or(s.unknown, err)
	return policies
}

func statusProblems(kind cluster.Resource, p metav1.Object, conditions []metav1.Condition) []string {
	name := fmt.Sprintf("%s %s/%s", kind, p.GetNamespace(), p.GetName())
	switch accepted := meta.FindStatusCondition(conditions, v1alpha1.ConditionAccepted); {
	case accepted == nil:
		return []string{name + ": the controller has not seen it"}
	case accepted.Reason != v1alpha1.ConditionAccepted:
		return []string{name + ": " + accepted.Message}
	default:
		return nil
	}
}

// isSoundDefault reports whether a policy is for a whole namespace and lacks at
// most pods or ports. It is written for whatever runs there, now or later, so
// that is no fault, unless it is to protect named ports and finds none.
func isSoundDefault(object *v1alpha1.InboundPolicy) bool {
	p, conditions := inboundpolicy.New(object), object.Status.Conditions
	protectsNothing := p.Rank() == v1alpha1.RankPort && p.Restricts() && !meta.IsStatusConditionTrue(conditions, v1alpha1.ConditionAccepted)
	return p.NamespaceWide() && meta.IsStatusConditionFalse(conditions, v1alpha1.ConditionConflicted) && !protectsNothing
}

// Package inboundpolicy combines the InboundPolicies that select a pod into one
// rule for each of its ports. It does no I/O. What sidecars are sent, what the
// policies' status says and what the CLI shows all come from [Combine], so they
// cannot disagree.
package inboundpolicy

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/internal/sorted"
)

// Policy is an InboundPolicy with its selector, rules and rates parsed. It is immutable, and
// does not know its age.
type Policy struct {
	Name, Namespace string
	Spec            v1alpha1.InboundPolicySpec
	// Invalid says why the selector cannot be read, and so selects nothing.
	Invalid error
	// Unenforceable has an error for each entry of allow.rules that is left out.
	Unenforceable []error

	selector         labels.Selector
	rules            []AllowRule
	total, perCaller *Rate
}

// New shares memory with from, which must not change.
func New(from *v1alpha1.InboundPolicy) *Policy {
	p := &Policy{Name: from.Name, Namespace: from.Namespace, Spec: from.Spec}
	p.selector, p.Invalid = newSelector(from.Spec.PodSelector)
	if p.Invalid != nil {
		p.selector = labels.Nothing()
	}
	if p.setsAllow() {
		p.readRules()
	}
	if limit := p.Spec.RateLimit; limit != nil {
		p.total, p.perCaller = newRate(limit.Total), newRate(limit.PerCaller)
	}
	return p
}

func newSelector(from v1alpha1.PodSelector) (labels.Selector, error) {
	selector := &metav1.LabelSelector{MatchLabels: map[string]string{}}
	for key, value := range from.MatchLabels {
		selector.MatchLabels[key] = string(value)
	}
	for _, r := range from.MatchExpressions {
		selector.MatchExpressions = append(selector.MatchExpressions,
			metav1.LabelSelectorRequirement{Key: r.Key, Operator: metav1.LabelSelectorOperator(r.Operator), Values: texts(r.Values)})
	}
	return metav1.LabelSelectorAsSelector(selector)
}

func texts[T ~string](values []T) (result []string) {
	for _, value := range values {
		result = append(result, string(value))
	}
	return result
}

// Names returns the names of policies, in their order.
func Names(policies []*Policy) (names []string) {
	for _, p := range policies {
		names = append(names, p.Name)
	}
	return names
}

// Selects reports whether the policy is for a pod of its namespace with these labels.
func (p *Policy) Selects(pod labels.Labels) bool { return p.selector.Matches(pod) }

// NamespaceWide reports whether the selector has no requirement, however that is written.
func (p *Policy) NamespaceWide() bool { return p.selector.Empty() }

// ranks go from the highest to the lowest. The chart is below them all.
var ranks = []v1alpha1.InboundRank{v1alpha1.RankPort, v1alpha1.RankSelector, v1alpha1.RankNamespace}

// Rank says how narrowly the policy selects.
func (p *Policy) Rank() v1alpha1.InboundRank {
	switch {
	case len(p.Spec.Ports) > 0:
		return v1alpha1.RankPort
	case !p.NamespaceWide():
		return v1alpha1.RankSelector
	default:
		return v1alpha1.RankNamespace
	}
}

// NamedPorts returns, in order, the numbers of the ports that the policy names
// and that a pod's sidecar takes.
func (p *Policy) NamedPorts(pod *Pod) (numbers []uint16) {
	for _, port := range p.Spec.Ports {
		numbers = append(numbers, pod.Find(port)...)
	}
	return sorted.Set(numbers)
}

// Package inbound decides which InboundPolicy governs each port of a pod, and
// reports that in their status. What sidecars are sent and what the status says
// both come from holders, so the two cannot disagree.
package inbound

import (
	"cmp"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/controlplane/internal/backends"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
)

// Policy is what sidecars need of an InboundPolicy. It is immutable.
type Policy struct {
	name, namespace string
	created         time.Time
	spec            v1alpha1.InboundPolicySpec
	selector        labels.Selector
	invalid         error // why the selector selects nothing
}

// everyPort stands in for a port's number. No pod has a port 0.
const everyPort uint16 = 0

// New shares memory with from, which must not change.
func New(from *v1alpha1.InboundPolicy) *Policy {
	p := &Policy{name: from.Name, namespace: from.Namespace, created: from.CreationTimestamp.UTC(), spec: from.Spec}
	if p.selector, p.invalid = newSelector(from.Spec.PodSelector); p.invalid != nil {
		p.selector = labels.Nothing()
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

func (p *Policy) selects(pod *backends.Pod) bool { return p.selector.Matches(pod.Labels) }

// ports returns those that the policy asks for in a meshed pod.
func (p *Policy) ports(sidecar *backends.Sidecar) (ports []uint16) {
	if len(p.spec.Ports) == 0 {
		return []uint16{everyPort}
	}
	for _, port := range p.spec.Ports {
		ports = append(ports, find(port, sidecar)...)
	}
	return ports
}

// find returns the numbers that a port stands for, of those that the sidecar takes.
func find(port intstr.IntOrString, sidecar *backends.Sidecar) (numbers []uint16) {
	if number := uint16(port.IntVal); port.Type == intstr.Int && sidecar.Inbound.Takes(number) {
		return []uint16{number}
	}
	for _, named := range sidecar.Ports {
		if named.Name == port.StrVal && sidecar.Inbound.Takes(named.Number) {
			numbers = append(numbers, named.Number)
		}
	}
	return numbers
}

// holders returns the oldest policy for each port that is named, and for
// everyPort. Creation times are whole seconds, so the name settles a tie.
func holders(pod *backends.Pod, policies []*Policy) map[uint16]*Policy {
	held := map[uint16]*Policy{}
	for _, p := range policies {
		if pod.Sidecar == nil || !p.selects(pod) {
			continue
		}
		for _, port := range p.ports(pod.Sidecar) {
			if rival := held[port]; rival == nil || cmp.Or(p.created.Compare(rival.created), cmp.Compare(p.name, rival.name)) < 0 {
				held[port] = p
			}
		}
	}
	return held
}

// Rules returns what the policies of a pod's namespace ask of it.
func Rules(pod *backends.Pod, policies []*Policy, meshStrict bool) *discoveryv1.Inbound {
	rules := &discoveryv1.Inbound{
		MeshStrict:  meshStrict,
		DefaultRule: &discoveryv1.InboundRule{Strict: meshStrict},
		Rules:       map[uint32]*discoveryv1.InboundRule{},
	}
	for port, p := range holders(pod, policies) {
		if port == everyPort {
			rules.DefaultRule = p.rule(meshStrict)
		} else {
			rules.Rules[uint32(port)] = p.rule(meshStrict)
		}
	}
	return rules
}

func (p *Policy) rule(meshStrict bool) *discoveryv1.InboundRule {
	rule := &discoveryv1.InboundRule{Policy: p.name, Strict: meshStrict, MaxRequests: uint32(max(0, p.spec.MaxRequests))}
	if p.spec.MTLS != "" {
		rule.Strict = p.spec.MTLS != v1alpha1.MTLSPermissive
	}
	if allow := p.spec.Allow; allow != nil {
		rule.Audit = allow.Mode == v1alpha1.AllowAudit
		rule.Allow = &discoveryv1.AllowList{Namespaces: texts(allow.Namespaces), Networks: allow.CIDRs}
		for _, account := range allow.ServiceAccounts {
			rule.Allow.Accounts = append(rule.Allow.Accounts,
				&discoveryv1.Account{Namespace: cmp.Or(string(account.Namespace), p.namespace), Name: account.Name})
		}
	}
	return rule
}

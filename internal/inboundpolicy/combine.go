package inboundpolicy

import (
	"cmp"
	"slices"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
)

// OtherPorts stands for all the ports that no policy names. No pod has a port 0.
const OtherPorts uint16 = 0

// Rules has a pod's rules by port. It always has [OtherPorts].
type Rules map[uint16]*Rule

// At returns the rule of any port that the sidecar takes.
func (r Rules) At(port uint16) *Rule { return cmp.Or(r[port], r[OtherPorts]) }

// Rule is what holds on a port, and which policies gave each field. Every list
// of policies is sorted by name.
type Rule struct {
	// Policies all select the port, whether or not they gave anything.
	Policies []*Policy

	Strict bool
	// MTLSFrom is empty if the chart gave Strict.
	MTLSFrom []*Policy
	// AllowFrom gave the list that is enforced, and AuditFrom the one on trial.
	AllowFrom, AuditFrom []*Policy
	// BoundFrom has one policy, or none if there is no bound. The ports for
	// which it is the same share the bound.
	BoundFrom []*Policy
	// TotalRateFrom and CallerRateFrom are the same for the two rate limits.
	TotalRateFrom, CallerRateFrom []*Policy

	IdentityHeader bool
	// CallerIdentityFrom is empty if no policy sets that field.
	CallerIdentityFrom []*Policy
}

// Allow returns the list that is enforced, or nil if anybody may call.
func (r *Rule) Allow() *List { return union(r.AllowFrom) }

// Audit returns the list on trial, or nil. It admits nobody and refuses nobody.
func (r *Rule) Audit() *List { return union(r.AuditFrom) }

// MaxRequests is zero if there is no bound.
func (r *Rule) MaxRequests() int32 {
	if len(r.BoundFrom) == 0 {
		return 0
	}
	return r.BoundFrom[0].Spec.MaxRequests
}

// Combine returns what the policies of a pod's namespace, in any order, ask of
// it. Each field comes from the highest rank that sets it. Within a rank, lists
// add up, Strict beats Permissive, Header beats None and the lowest bound or rate wins.
func Combine(pod *Pod, policies []*Policy, chartStrict bool) Rules {
	var everyPort []*Policy
	byPort := map[uint16][]*Policy{}
	for _, p := range policies {
		switch {
		case !p.Selects(pod.Labels):
		case p.Rank() != v1alpha1.RankPort:
			everyPort = append(everyPort, p)
		default:
			for _, port := range p.NamedPorts(pod) {
				byPort[port] = append(byPort[port], p)
			}
		}
	}
	rules := Rules{OtherPorts: combinePort(pod, everyPort, chartStrict)}
	for port, naming := range byPort {
		rules[port] = combinePort(pod, append(naming, everyPort...), chartStrict)
	}
	return rules
}

func combinePort(pod *Pod, policies []*Policy, chartStrict bool) *Rule {
	policies = slices.SortedFunc(slices.Values(policies), func(a, b *Policy) int { return cmp.Compare(a.Name, b.Name) })
	rule := &Rule{
		Policies: policies,
		// Audit lists are left out of this choice, so that none can override an enforced one.
		AllowFrom: highest(policies, (*Policy).enforces),
		// An enforced list does override one on trial at a lower rank, which could never come into force.
		AuditFrom: filter(highest(policies, (*Policy).setsAllow), (*Policy).audits),
		BoundFrom: tightest(pod, highest(policies, (*Policy).setsBound), func(a, b *Policy) int {
			return cmp.Compare(a.Spec.MaxRequests, b.Spec.MaxRequests)
		}),
		TotalRateFrom:  lowestRate(pod, policies, (*Policy).totalRate),
		CallerRateFrom: lowestRate(pod, policies, (*Policy).callerRate),
	}
	rule.Strict, rule.MTLSFrom = anyAsks(highest(policies, (*Policy).setsMTLS), (*Policy).isStrict, chartStrict)
	rule.IdentityHeader, rule.CallerIdentityFrom = anyAsks(highest(policies, (*Policy).setsCallerIdentity), (*Policy).wantsHeader, false)
	return rule
}

// anyAsks settles a field that is on or off among the policies of one rank, and returns those that gave the result.
func anyAsks(policies []*Policy, asks func(*Policy) bool, byDefault bool) (on bool, from []*Policy) {
	if asking := filter(policies, asks); len(asking) > 0 {
		return true, asking
	}
	return byDefault && len(policies) == 0, policies
}

// highest returns the policies that set a field, of the highest rank that has any.
func highest(policies []*Policy, sets func(*Policy) bool) []*Policy {
	for _, rank := range ranks {
		if found := filter(policies, func(p *Policy) bool { return p.Rank() == rank && sets(p) }); len(found) > 0 {
			return found
		}
	}
	return nil
}

// tightest returns the one of policies that is least by compare, or none. Of equal limits, the
// one that more ports share is the tighter. Then the first wins.
func tightest(pod *Pod, policies []*Policy, compare func(a, b *Policy) int) []*Policy {
	if len(policies) == 0 {
		return nil
	}
	return []*Policy{slices.MinFunc(policies, func(a, b *Policy) int {
		return cmp.Or(compare(a, b), cmp.Compare(len(b.NamedPorts(pod)), len(a.NamedPorts(pod))))
	})}
}

func filter(policies []*Policy, keep func(*Policy) bool) (kept []*Policy) {
	for _, p := range policies {
		if keep(p) {
			kept = append(kept, p)
		}
	}
	return kept
}

// A mode of a later release counts as the one that refuses.
func (p *Policy) setsMTLS() bool  { return p.Spec.MTLS != "" }
func (p *Policy) isStrict() bool  { return p.setsMTLS() && p.Spec.MTLS != v1alpha1.MTLSPermissive }
func (p *Policy) setsAllow() bool { return p.Spec.Allow != nil }
func (p *Policy) audits() bool    { return p.setsAllow() && p.Spec.Allow.Mode == v1alpha1.AllowAudit }
func (p *Policy) enforces() bool  { return p.setsAllow() && !p.audits() }
func (p *Policy) setsBound() bool { return p.Spec.MaxRequests > 0 }

func (p *Policy) setsCallerIdentity() bool { return p.Spec.CallerIdentity != "" }
func (p *Policy) wantsHeader() bool {
	return p.setsCallerIdentity() && p.Spec.CallerIdentity != v1alpha1.CallerIdentityNone
}

// Restricts reports whether the policy can make a sidecar refuse a request.
func (p *Policy) Restricts() bool {
	return p.isStrict() || p.enforces() || p.setsBound() || p.total != nil || p.perCaller != nil || p.wantsHeader()
}

// Field is the name of a field of an InboundPolicy's spec.
type Field string

// The fields that combine.
const (
	MTLS           Field = "mtls"
	Allow          Field = "allow"
	MaxRequests    Field = "maxRequests"
	TotalRate      Field = "rateLimit.total"
	CallerRate     Field = "rateLimit.perCaller"
	CallerIdentity Field = "callerIdentity"
)

// Givers takes one of the rule's policies. For each field that p sets, it returns the
// policies that gave the rule that field. p is among them unless it lost.
func (r *Rule) Givers(p *Policy) map[Field][]*Policy {
	givers := map[Field][]*Policy{}
	if p.setsMTLS() {
		givers[MTLS] = r.MTLSFrom
	}
	switch {
	case p.audits() && len(r.AuditFrom) > 0:
		givers[Allow] = r.AuditFrom
	case p.setsAllow():
		givers[Allow] = r.AllowFrom
	}
	if p.setsBound() {
		givers[MaxRequests] = r.BoundFrom
	}
	if p.total != nil {
		givers[TotalRate] = r.TotalRateFrom
	}
	if p.perCaller != nil {
		givers[CallerRate] = r.CallerRateFrom
	}
	if p.setsCallerIdentity() {
		givers[CallerIdentity] = r.CallerIdentityFrom
	}
	return givers
}

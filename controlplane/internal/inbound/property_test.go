package inbound

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
	"github.com/weirmesh/weir/internal/inboundpolicy"
)

const seeds = 2000

// The choices are few, so that policies often meet on a port and tie.
var (
	someSelectors = []v1alpha1.PodSelector{
		{},
		{MatchLabels: map[string]v1alpha1.LabelValue{}},
		{MatchLabels: map[string]v1alpha1.LabelValue{"app": "web"}},
		{MatchLabels: map[string]v1alpha1.LabelValue{"app": "job"}},
		{MatchLabels: map[string]v1alpha1.LabelValue{"not valid": "web"}},
		{MatchExpressions: []v1alpha1.LabelRequirement{{Key: "app", Operator: "Exists"}}},
	}
	somePorts = []intstr.IntOrString{
		intstr.FromString("http"), intstr.FromString("metrics"), intstr.FromString("absent"), intstr.FromInt32(8080), intstr.FromInt32(80), intstr.FromInt32(443),
	}
	portsOfWeb = []uint32{80, 8080, 9090, 1234}
)

type caller struct{ namespace, account, network string } // unmeshed if it has no account

var someCallers = []caller{
	{"shop", "cart", "10.0.0.0/24"}, {"shop", "other", "10.0.1.0/24"}, {"ops", "cart", "10.0.2.0/24"}, {"bank", "clerk", "10.0.2.0/24"},
	{network: "10.0.0.0/24"}, {network: "10.0.2.0/24"},
}

// scenario is a random set of policies.
type scenario struct {
	*rand.Rand
	chartStrict bool
	objects     []v1alpha1.InboundPolicy
}

func eachScenario(t *testing.T, check func(*scenario) error) {
	t.Helper()
	for seed := range uint64(seeds) {
		s := &scenario{Rand: rand.New(rand.NewPCG(seed, 0))}
		s.chartStrict = s.IntN(2) == 0
		for range s.IntN(7) {
			s.add(s.spec())
		}
		if err := check(s); err != nil {
			text, _ := yaml.Marshal(s.objects)
			t.Fatalf("seed %d: %v\nThe chart is Strict: %t. The policies:\n%s", seed, err, s.chartStrict, text)
		}
	}
}

func pick[T any](s *scenario, from ...T) T { return from[s.IntN(len(from))] }

func some[T any](s *scenario, from ...T) (chosen []T) {
	for range s.IntN(3) {
		chosen = append(chosen, pick(s, from...))
	}
	return chosen
}

func (s *scenario) spec() v1alpha1.InboundPolicySpec {
	return v1alpha1.InboundPolicySpec{
		PodSelector:    pick(s, someSelectors...),
		Ports:          some(s, somePorts...),
		MTLS:           pick(s, "", v1alpha1.MTLSStrict, v1alpha1.MTLSPermissive),
		CallerIdentity: pick(s, "", "", v1alpha1.CallerIdentityHeader, v1alpha1.CallerIdentityNone),
		MaxRequests:    pick[int32](s, 0, 0, 1, 2),
		RateLimit:      pick(s, nil, &v1alpha1.RateLimit{Total: s.rate(), PerCaller: s.rate()}),
		Allow:          pick(s, nil, s.allow(pick(s, "", v1alpha1.AllowEnforce, v1alpha1.AllowAudit))),
	}
}

func (s *scenario) allow(mode v1alpha1.AllowMode) *v1alpha1.Allow {
	allow := &v1alpha1.Allow{Mode: mode, Callers: s.callers()}
	for range s.IntN(3) {
		allow.Rules = append(allow.Rules, v1alpha1.AllowRule{Callers: s.callers(), HTTP: []v1alpha1.HTTPRequests{{Path: pick[v1alpha1.RulePath](s, "/a", "/b")}}})
	}
	return allow
}

func (s *scenario) rate() *v1alpha1.Rate {
	return pick(s, nil, &v1alpha1.Rate{Requests: pick[int32](s, 1, 60), Per: pick(s, "", "1m"), Burst: pick[int32](s, 0, 1)})
}

func (s *scenario) callers() v1alpha1.Callers {
	return v1alpha1.Callers{
		ServiceAccounts: some(s, v1alpha1.ServiceAccountRef{Name: "cart"}, v1alpha1.ServiceAccountRef{Namespace: "bank", Name: "clerk"}),
		Namespaces:      some[v1alpha1.NamespaceName](s, "shop", "ops"),
		CIDRs:           some(s, "10.0.0.0/24", "10.0.1.0/24"),
	}
}

func (s *scenario) age() metav1.Time { return metav1.NewTime(time.Unix(s.Int64N(5), 0)) }

// add gives the policy any age, and any place among the others' names.
func (s *scenario) add(spec v1alpha1.InboundPolicySpec) {
	name := fmt.Sprint("p", s.IntN(10), "-", len(s.objects))
	s.objects = append(s.objects, v1alpha1.InboundPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, CreationTimestamp: s.age()}, Spec: spec})
}

func (s *scenario) rules() *discoveryv1.Inbound {
	var all []*inboundpolicy.Policy
	for _, object := range s.objects {
		all = append(all, inboundpolicy.New(&object))
	}
	return Rules(web, all, s.chartStrict)
}

// effect is what a port's rule does.
type effect struct {
	strict   bool
	header   bool
	listed   string // the callers that pass the enforced list
	bound    uint32
	sharedAs string

	rules, totalRate, callerRate string
}

func effectAt(rules *discoveryv1.Inbound, port uint32) effect {
	rule, named := rules.GetRules()[port]
	if !named {
		rule = rules.GetDefaultRule()
	}
	e := effect{strict: rule.GetStrict(), header: rule.GetIdentityHeader(), bound: rule.GetMaxRequests()}
	e.totalRate, e.callerRate = fmt.Sprint(rule.GetTotalRate()), fmt.Sprint(rule.GetCallerRate())
	if !rule.GetAudit() {
		for _, r := range rule.GetAllow().GetRules() {
			e.rules += fmt.Sprint(r)
		}
	}
	if e.bound > 0 {
		e.sharedAs = rule.GetPolicy()
	}
	for _, c := range someCallers {
		allow := rule.GetAllow()
		isCaller := func(a *discoveryv1.Account) bool { return a.GetNamespace() == c.namespace && a.GetName() == c.account }
		if allow == nil || rule.GetAudit() || slices.Contains(allow.GetNetworks(), c.network) ||
			slices.Contains(allow.GetNamespaces(), c.namespace) || slices.ContainsFunc(allow.GetAccounts(), isCaller) {
			e.listed += fmt.Sprint(c)
		}
	}
	return e
}

// expectNoEffect adds a policy, and compares what it should have left alone on each port.
func (s *scenario) expectNoEffect(spec v1alpha1.InboundPolicySpec) error {
	old := s.rules()
	s.add(spec)
	for _, port := range portsOfWeb {
		before, after := effectAt(old, port), effectAt(s.rules(), port)
		want := before
		if spec.MTLS != "" {
			want.strict = after.strict
		}
		if spec.CallerIdentity != "" {
			want.header = after.header
		}
		if spec.Allow != nil && spec.Allow.Mode != v1alpha1.AllowAudit {
			want.listed, want.rules = after.listed, after.rules
		}
		if limit := spec.RateLimit; limit != nil && limit.Total != nil {
			want.totalRate = after.totalRate
		}
		if limit := spec.RateLimit; limit != nil && limit.PerCaller != nil {
			want.callerRate = after.callerRate
		}
		if spec.MaxRequests > 0 && after.bound > 0 {
			want.bound, want.sharedAs = after.bound, after.sharedAs
		}
		if after != want {
			return fmt.Errorf("the last policy changes port %d\nfrom %+v\nto   %+v", port, before, after)
		}
	}
	return nil
}

func TestPolicyThatSetsNothingAdmitsNobodyAndLiftsNoBound(t *testing.T) {
	eachScenario(t, func(s *scenario) error {
		spec := s.spec()
		return s.expectNoEffect(v1alpha1.InboundPolicySpec{PodSelector: spec.PodSelector, Ports: spec.Ports})
	})
}

func TestPolicyChangesOnlyTheFieldsThatItSets(t *testing.T) {
	eachScenario(t, func(s *scenario) error { return s.expectNoEffect(s.spec()) })
}

func TestAuditListChangesNobodysAdmission(t *testing.T) {
	eachScenario(t, func(s *scenario) error {
		spec := s.spec()
		return s.expectNoEffect(v1alpha1.InboundPolicySpec{PodSelector: spec.PodSelector, Ports: spec.Ports, Allow: s.allow(v1alpha1.AllowAudit)})
	})
}

func TestOrderAndAgeOfPoliciesNeverMatter(t *testing.T) {
	eachScenario(t, func(s *scenario) error {
		before := s.rules()
		s.Shuffle(len(s.objects), func(i, j int) { s.objects[i], s.objects[j] = s.objects[j], s.objects[i] })
		for i := range s.objects {
			s.objects[i].CreationTimestamp = s.age()
		}
		if after := s.rules(); !proto.Equal(before, after) {
			return fmt.Errorf("the rules change\nfrom %v\nto   %v", before, after)
		}
		return nil
	})
}

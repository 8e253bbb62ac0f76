package discovery

import (
	"strings"
	"testing"

	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/controlplane/internal/inbound"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
	"github.com/weirmesh/weir/internal/inboundpolicy"
)

func TestSidecarIsSentOnlyRulesThatItEnforces(t *testing.T) {
	f := newFixture(t)
	f.setCallerPod(caller.UID, false)
	for name, spec := range map[string]v1alpha1.InboundPolicySpec{
		"strict":  {MTLS: v1alpha1.MTLSStrict},
		"bounded": {Ports: []intstr.IntOrString{intstr.FromInt32(80)}, MTLS: v1alpha1.MTLSPermissive, MaxRequests: 10},
	} {
		f.catalog.SetInboundPolicy(types.NamespacedName{Namespace: "shop", Name: name},
			inboundpolicy.New(&v1alpha1.InboundPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Spec: spec}))
	}
	type rule = discoveryv1.InboundRule
	strict, bounded := &rule{Policy: "strict", AccessPolicies: new("strict"), Strict: true}, &rule{Policy: "bounded", AccessPolicies: new(""), MaxRequests: 10}
	refusing := func(policy string) *rule { return &rule{Policy: policy, Allow: &discoveryv1.AllowList{}} }
	for name, test := range map[string]struct {
		stated         []string
		others, port80 *rule
	}{
		"of release 0.1":     {nil, strict, bounded},
		"of a later release": {[]string{"CAPABILITY_STRICT,CAPABILITY_MAX_REQUESTS,CAPABILITY_FUTURE"}, strict, bounded},
		"that has no bound":  {[]string{"CAPABILITY_STRICT"}, strict, refusing("bounded")},
		"that is not strict": {[]string{"CAPABILITY_MAX_REQUESTS"}, refusing("strict"), bounded},
	} {
		stream, err := f.rawClient().Watch(metadata.NewOutgoingContext(t.Context(), metadata.MD{"authorization": {"Bearer good"}, "weir-capabilities": test.stated}))
		must(t, err)
		var rules *discoveryv1.Inbound
		for rules == nil {
			response, err := stream.Recv()
			must(t, err)
			rules = response.GetInbound()
		}
		if !proto.Equal(rules.GetDefaultRule(), test.others) || !proto.Equal(rules.GetRules()[80], test.port80) {
			t.Errorf("a sidecar %s gets %v", name, rules)
		}
	}
}

func TestSidecarOfAnEarlierReleaseRefusesThePortsWhoseRulesItWouldIgnore(t *testing.T) {
	rules := []v1alpha1.AllowRule{{Callers: v1alpha1.Callers{CIDRs: []string{"10.0.0.0/8"}}, HTTP: []v1alpha1.HTTPRequests{{Path: "/health"}}}}
	ops := v1alpha1.Callers{Namespaces: []v1alpha1.NamespaceName{"ops"}}
	onTrial := v1alpha1.InboundPolicySpec{Allow: &v1alpha1.Allow{Mode: v1alpha1.AllowAudit, Rules: rules}}
	for name, test := range map[string]struct {
		specs []v1alpha1.InboundPolicySpec
		lacks string
	}{
		"rules":               {[]v1alpha1.InboundPolicySpec{{Allow: &v1alpha1.Allow{Callers: ops, Rules: rules}}}, "CAPABILITY_REQUEST_RULES"},
		"a total rate":        {[]v1alpha1.InboundPolicySpec{{RateLimit: &v1alpha1.RateLimit{Total: &v1alpha1.Rate{Requests: 1}}}}, "CAPABILITY_RATE_LIMITS"},
		"a rate for each":     {[]v1alpha1.InboundPolicySpec{{RateLimit: &v1alpha1.RateLimit{PerCaller: &v1alpha1.Rate{Requests: 1}}}}, "CAPABILITY_RATE_LIMITS"},
		"the identity header": {[]v1alpha1.InboundPolicySpec{{CallerIdentity: v1alpha1.CallerIdentityHeader}}, "CAPABILITY_IDENTITY_HEADER"},
		"no such header":      {specs: []v1alpha1.InboundPolicySpec{{CallerIdentity: v1alpha1.CallerIdentityNone}}},
		"rules on trial":      {specs: []v1alpha1.InboundPolicySpec{onTrial}},
		"those beside a list": {specs: []v1alpha1.InboundPolicySpec{onTrial, {Allow: &v1alpha1.Allow{Callers: ops}}}},
	} {
		var policies []*inboundpolicy.Policy
		for _, spec := range test.specs {
			policies = append(policies, inboundpolicy.New(&v1alpha1.InboundPolicy{ObjectMeta: metav1.ObjectMeta{Name: "p"}, Spec: spec}))
		}
		whole := inbound.Rules(&backends.Pod{}, policies, false)
		want := whole.GetDefaultRule()
		if test.lacks != "" {
			want = &discoveryv1.InboundRule{Policy: "p", Allow: &discoveryv1.AllowList{}}
		}
		if got, lacks := enforceable(whole, discoveryv1.ParseCapabilities(nil)); lacks.String() != test.lacks || !proto.Equal(got.GetDefaultRule(), want) {
			t.Errorf("%s: the sidecar lacks %q and gets %v", name, lacks, got)
		}
		if got, _ := enforceable(whole, discoveryv1.ParseCapabilities([]string{test.lacks})); !proto.Equal(got, whole) {
			t.Errorf("%s: with %q it gets %v", name, test.lacks, got)
		}
		var needs []string
		for _, need := range inboundpolicy.Combine(new(inboundpolicy.Pod), policies, false).At(inboundpolicy.OtherPorts).Needs() {
			needs = append(needs, need.Capability)
		}
		if got := strings.Join(needs, ","); got != test.lacks {
			t.Errorf("%s: the CLI takes it to need %q, and the controller %q", name, got, test.lacks)
		}
	}
}

// A sidecar skips a field that it does not know, and so would let in whom the field refuses.
func TestEveryFieldOfARuleHasBeenConsideredForACapability(t *testing.T) {
	considered := map[protoreflect.Name]string{
		"strict": "has one", "max_requests": "has one", "allow": "is how a refusal is sent, and its rules have one", "total_rate": "has one", "caller_rate": "has one",
		"identity_header": "has one", "policy": "refuses nobody", "audit": "refuses nobody", "audit_list": "refuses nobody", "access_policies": "refuses nobody",
	}
	fields := new(discoveryv1.InboundRule).ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		if name := fields.Get(i).Name(); considered[name] == "" {
			t.Errorf("if %s can refuse a caller, give it a capability and a line in lacking and in Rule.Needs, and a case in the test above; then list it here", name)
		}
	}
}

package discovery

import (
	"testing"

	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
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

// A sidecar skips a field that it does not know, and so would let in whom the field refuses.
func TestEveryFieldOfARuleHasBeenConsideredForACapability(t *testing.T) {
	considered := map[protoreflect.Name]string{
		"strict": "has one", "max_requests": "has one", "allow": "is how a refusal is sent",
		"policy": "refuses nobody", "audit": "refuses nobody", "audit_list": "refuses nobody", "access_policies": "refuses nobody",
	}
	fields := new(discoveryv1.InboundRule).ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		if name := fields.Get(i).Name(); considered[name] == "" {
			t.Errorf("if %s can refuse a caller, give it a capability and a line in lacking; then list it here", name)
		}
	}
}

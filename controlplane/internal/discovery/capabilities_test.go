package discovery

import (
	"testing"

	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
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
		networks       bool
	}{
		"of release 0.1":     {nil, strict, bounded, false},
		"of a later release": {[]string{"CAPABILITY_STRICT,CAPABILITY_MAX_REQUESTS,CAPABILITY_NETWORKS,CAPABILITY_FUTURE"}, strict, bounded, true},
		"that has no bound":  {[]string{"CAPABILITY_STRICT"}, strict, refusing("bounded"), false},
		"that is not strict": {[]string{"CAPABILITY_MAX_REQUESTS"}, refusing("strict"), bounded, false},
	} {
		stream, err := f.rawClient().Watch(metadata.NewOutgoingContext(t.Context(), metadata.MD{"authorization": {"Bearer good"}, "weir-capabilities": test.stated}))
		must(t, err)
		var rules *discoveryv1.Inbound
		networks := false // which come first, if at all
		for rules == nil {
			response, err := stream.Recv()
			must(t, err)
			rules, networks = response.GetInbound(), networks || response.GetNetworks() != nil
		}
		if !proto.Equal(rules.GetDefaultRule(), test.others) || !proto.Equal(rules.GetRules()[80], test.port80) || networks != test.networks {
			t.Errorf("a sidecar %s gets %v, and networks: %t", name, rules, networks)
		}
	}
}

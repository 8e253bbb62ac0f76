package inbound

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/internal/inboundpolicy"
)

// expectStatus takes the start of "PODS STATUS REASON MESSAGE" for each policy.
func expectStatus(t *testing.T, all []*inboundpolicy.Policy, pods []*backends.Pod, wants ...string) {
	t.Helper()
	findings := evaluate(all, pods)
	for i, want := range wants {
		var object v1alpha1.InboundPolicy
		if v := findings[all[i]]; !v.record(all[i], &object) || v.record(all[i], &object) {
			t.Errorf("policy %d: want the first record to change the status, and not the second", i)
		}
		c := object.Status.Conditions[0]
		if got := fmt.Sprintln(object.Status.Pods, c.Status, c.Reason, c.Message); !strings.HasPrefix(got, want) {
			t.Errorf("policy %d: got %q, want %q", i, got, want)
		}
	}
}

func TestNamespaceDefaultWithOverridesIsAccepted(t *testing.T) {
	all := policies(t,
		"mtls: Strict, allow: {}",
		"ports: [metrics], mtls: Permissive",
		ofWeb+"allow: {namespaces: [ops]}, maxRequests: 10",
		ofWeb+"allow: {namespaces: [ci]}, maxRequests: 5",
		"ports: [http], allow: {mode: Audit}",
		"allow: {mode: Audit}")
	expectStatus(t, all, []*backends.Pod{web, meshedPod("cache")},
		"2 True Accepted In force for every port, except where b gives mtls or c gives allow.\n",
		"1 True Accepted In force for port 9090.\n",
		"1 True Accepted In force for every port, except where d gives maxRequests.\n",
		"1 True Accepted In force for every port.\n",
		"1 True Accepted In force for port 8080.\n",
		"2 True Accepted In force for every port, except where c gives allow or e gives allow.\n")
}

func TestDefaultThatEveryPodOverridesIsAccepted(t *testing.T) {
	expectStatus(t, policies(t, "mtls: Strict", ofWeb+"mtls: Permissive"), []*backends.Pod{web}, "1 True Accepted", "1 True Accepted")
}

func TestStatusSaysWhatKeepsAPolicyFromHolding(t *testing.T) {
	all := policies(t,
		ofWeb+"ports: [http], mtls: Strict",
		ofWeb+"ports: [8080], mtls: Permissive",
		ofWeb+"ports: [8080], mtls: Permissive, maxRequests: 1",
		ofWeb+"ports: [80, 443, grpc]",
		"podSelector: {matchLabels: {app: job}}",
		"podSelector: {matchLabels: {'a b': c}}",
		"podSelector: {}",
		"podSelector: {matchExpressions: [{key: app, operator: Exists}]}, ports: [metrics]")
	finished := &backends.Pod{Labels: backends.NewLabels(map[string]string{"app": "job"}), Finished: true}
	expectStatus(t, all, []*backends.Pod{web, web, meshedPod("cache"), {}, finished},
		"2 True Accepted In force for port 8080.\n",
		"0 False Conflicted The policy a has the same rank and is Strict for port 8080 of pods that it selects.\n",
		"2 True PartlyAccepted In force for port 8080. The policy a has the same rank",
		"2 True PartlyAccepted In force for port 80. It selects pods with no TCP port 443 behind their sidecar. It selects pods with no TCP port grpc",
		"0 False TargetNotFound It selects no pod.",
		"0 False Invalid The podSelector is not valid",
		"3 True PartlyAccepted In force for every port. It selects pods with no sidecar",
		"2 True PartlyAccepted In force for port 9090. It selects pods with no TCP port metrics")
}

func TestNoneBesideHeaderIsAConflict(t *testing.T) {
	all := policies(t, ofWeb+"callerIdentity: Header, mtls: Strict", ofWeb+"callerIdentity: None, mtls: Permissive", "callerIdentity: None")
	expectStatus(t, all, []*backends.Pod{web},
		"1 True Accepted In force for every port.\n",
		"0 False Conflicted The policy a has the same rank and has callerIdentity: Header for every port of pods that it selects. The policy a",
		"1 True Accepted In force for every port, except where a gives callerIdentity.\n")
}

func TestNamespaceWidePolicyMissesAPortThatNoPodHasOrThatSkipsTheSidecar(t *testing.T) {
	secured := meshedPod("secured", inboundpolicy.Port{Name: "https", Number: 8443})
	expectStatus(t, policies(t, "ports: [htpp]", "ports: [http, htpp]", "ports: [https]"), []*backends.Pod{web, secured},
		"0 False TargetNotFound It selects pods with no TCP port htpp",
		"1 True PartlyAccepted In force for port 8080. It selects pods with no TCP port htpp behind their sidecar.\n",
		"1 True PartlyAccepted In force for port 8443. It selects pods with no TCP port https")
}

func TestStatusMessageFitsItsSchema(t *testing.T) {
	const limit = 32768 // of a metav1.Condition's message
	policy := func(n int, spec v1alpha1.InboundPolicySpec) *inboundpolicy.Policy {
		object := &v1alpha1.InboundPolicy{Spec: spec}
		object.Name = fmt.Sprintf("%0253d", n)
		return inboundpolicy.New(object)
	}
	var all []*inboundpolicy.Policy
	loser := v1alpha1.InboundPolicySpec{MTLS: v1alpha1.MTLSPermissive, MaxRequests: 2}
	for n := range 200 {
		port := intstr.FromInt(60000 + n)
		loser.Ports = append(loser.Ports, port, intstr.FromString(fmt.Sprintf("p%014d", n)))
		all = append(all, policy(n, v1alpha1.InboundPolicySpec{Ports: []intstr.IntOrString{port}, MTLS: v1alpha1.MTLSStrict, MaxRequests: 1}))
	}
	all = slices.Insert(all, 0, policy(200, loser))
	var object v1alpha1.InboundPolicy
	evaluate(all, []*backends.Pod{web})[all[0]].record(all[0], &object)
	if n := len(object.Status.Conditions[0].Message); n > limit || n < limit/2 {
		t.Errorf("the message has %d bytes, want most of %d", n, limit)
	}
}

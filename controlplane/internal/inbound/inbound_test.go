package inbound

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/internal/mesh"
)

var web = &backends.Pod{Labels: backends.NewLabels(map[string]string{"app": "web"}), Sidecar: &backends.Sidecar{
	Ports:   []backends.NamedPort{{Name: "http", Number: 8080}},
	Inbound: mesh.InboundPortsOf([]string{mesh.SkipInboundFlag, "443"}),
}}

// policies are named a, b, c and so on, from the oldest.
func policies(t *testing.T, specs ...string) (all []*Policy) {
	t.Helper()
	for i, spec := range specs {
		object := &v1alpha1.InboundPolicy{ObjectMeta: metav1.ObjectMeta{Name: string(rune('a' + i)), CreationTimestamp: metav1.NewTime(time.Unix(int64(i/2), 0))}}
		if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &object.Spec); err != nil {
			t.Fatal(err)
		}
		all = append(all, New(object))
	}
	return all
}

func TestPolicyThatNamesThePortWinsAndThenTheOldest(t *testing.T) {
	all := policies(t,
		"podSelector: {matchExpressions: [{key: app, operator: NotIn, values: [web]}]}",
		"podSelector: {matchLabels: {app: web}}, maxRequests: 5",
		"ports: [http], mtls: Permissive",
		"ports: [8080, 9090]",
		"ports: [9090]",
		"mtls: Permissive")
	for range 2 {
		rules := Rules(web, all, true)
		var got []string
		for port, rule := range rules.GetRules() {
			got = append(got, fmt.Sprintln(port, rule.GetPolicy(), rule.GetStrict(), rule.GetMaxRequests()))
		}
		slices.Sort(got)
		if d := rules.GetDefaultRule(); d.GetPolicy() != "b" || !d.GetStrict() || d.GetAllow() != nil || strings.Join(got, "") != "8080 c false 0\n9090 d true 0\n" {
			t.Errorf("got %v", rules)
		}
		slices.Reverse(all)
	}
}

func TestStatusSaysWhatKeepsAPolicyFromHolding(t *testing.T) {
	all := policies(t,
		"podSelector: {matchLabels: {app: web}}, ports: [http]",
		"podSelector: {matchLabels: {app: web}}, ports: [8080]",
		"podSelector: {matchLabels: {app: web}}, ports: [80, 443, grpc]",
		"podSelector: {matchLabels: {app: job}}",
		"podSelector: {matchLabels: {'a b': c}}",
		"podSelector: {}",
		"podSelector: {matchLabels: {app: web}}")
	findings := judge(all, []*backends.Pod{web, web, {}, {Labels: backends.NewLabels(map[string]string{"app": "job"}), Finished: true}})
	for i, want := range []string{
		"2 True Accepted In force for port 8080.",
		"0 False Conflicted The older policy a holds port 8080 of pods that it selects.",
		"2 True PartlyAccepted In force for port 80. It selects pods with no TCP port 443 behind their sidecar. It selects pods with no TCP port grpc",
		"0 False TargetNotFound It selects no pod.",
		"0 False Invalid The podSelector is not valid",
		"2 True PartlyAccepted In force for every port that no other policy names. It selects pods with no sidecar",
		"0 False Conflicted The older policy f holds pods",
	} {
		var object v1alpha1.InboundPolicy
		v := findings[all[i]]
		if !v.record(all[i], &object) || v.record(all[i], &object) {
			t.Errorf("%s: want the first record to change the status, and not the second", all[i].name)
		}
		c := object.Status.Conditions[0]
		if got := fmt.Sprintln(object.Status.Pods, c.Status, c.Reason, c.Message); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %q, want %q", all[i].name, got, want)
		}
	}
}

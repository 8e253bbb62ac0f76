package policy

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/endpoints"
)

var (
	web = &backends.ServiceInfo{
		Name:  types.NamespacedName{Namespace: "shop", Name: "web"},
		Ports: []backends.Port{{Name: "http", Number: 80}, {Name: "admin", Number: 81}},
	}
	services = map[types.NamespacedName]*backends.ServiceInfo{web.Name: web}
)

func object(t *testing.T, name string, created int64, spec string) *v1alpha1.ServicePolicy {
	t.Helper()
	o := &v1alpha1.ServicePolicy{ObjectMeta: metav1.ObjectMeta{
		Namespace: "shop", Name: name, Generation: 1, CreationTimestamp: metav1.Unix(created, 0),
	}}
	if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &o.Spec); err != nil {
		t.Fatal(err)
	}
	return o.DeepCopy() // as a cache hands it out
}

func settings(policies []*Policy, port backends.Port) (all []endpoints.Setting) {
	for _, layer := range Layers(policies, web, port) {
		all = append(all, layer.Settings...)
	}
	return all
}

func merged(t *testing.T, port backends.Port, policies ...*Policy) endpoints.Policy {
	t.Helper()
	p, err := endpoints.NewPolicy(settings(policies, port)...)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestPortOverridesServiceFieldByField(t *testing.T) {
	port := New(object(t, "port", 1, "targetRefs: [{name: web, port: http}], pool: {maxPending: 0}, retries: {onStatus: []}"))
	whole := New(object(t, "whole", 2, "targetRefs: [{name: web}], pool: {maxPending: 7, idleTimeout: 1m}, retries: {onStatus: [502, 503]}"))

	if p := merged(t, web.Ports[0], port, whole); p.Pool.MaxPending != 0 || len(p.Retries.OnStatus) != 0 || p.Pool.IdleTimeout != time.Minute {
		t.Errorf("the port with its own policy gets %+v", p)
	}
	if p := merged(t, web.Ports[1], port, whole); p.Pool.MaxPending != 7 || !slices.Equal(p.Retries.OnStatus, []int{502, 503}) {
		t.Errorf("the other port gets %+v", p)
	}
}

func TestOldestPolicyHoldsATargetWholeInAnyOrder(t *testing.T) {
	ranked := []*Policy{
		New(object(t, "z", 1, "targetRefs: [{name: web, port: 80}], pool: {maxConnections: 1}")),
		New(object(t, "a", 2, "targetRefs: [{name: web, port: http}], pool: {maxConnections: 2}")),
		New(object(t, "b", 2, "targetRefs: [{name: web, port: 80}], pool: {maxConnections: 3, maxPending: 3}")),
	}
	for i, want := range ranked {
		reversed := slices.Clone(ranked[i:])
		slices.Reverse(reversed)
		for _, order := range [][]*Policy{ranked[i:], reversed} {
			if got := settings(order, web.Ports[0]); !slices.Equal(got, want.Settings) {
				t.Errorf("got %v, want the settings of %s alone", got, want.Name)
			}
		}
	}
}

func TestStatusSaysWhereAPolicyIsInForceAndWhyNot(t *testing.T) {
	rival := New(object(t, "rival", 1, "targetRefs: [{name: web, port: 80}]"))
	const (
		fine       = "False/NoConflict False/TargetsFound"
		conflicted = "True/Conflicted False/TargetsFound"
		missing    = "False/NoConflict True/TargetNotFound"
	)
	for spec, want := range map[string]struct{ targets, conditions, message string }{
		"targetRefs: [{name: web}, {name: web}, {name: web, port: 81}]": {"web,web:81", "True/Accepted " + fine, "In force for web, web:81."},
		"targetRefs: [{name: web, port: http}]":                         {"", "False/Conflicted " + conflicted, "rival holds web:http"},
		"targetRefs: [{name: web, port: 80}, {name: web, port: admin}]": {"web:admin", "True/PartlyAccepted " + conflicted, "rival holds web:80"},
		"targetRefs: [{name: db}]":                                      {"", "False/TargetNotFound " + missing, "no Service db"},
		"targetRefs: [{name: web, port: 8080}]":                         {"", "False/TargetNotFound " + missing, "no TCP port 8080"},
		"targetRefs: [{name: web, port: '81'}]":                         {"", "False/TargetNotFound " + missing, `no TCP port named "81"`},
		"targetRefs: [{name: web}], balancer: {algorithm: Future}":      {"web", "True/PartlyAccepted " + fine, `balancer.algorithm: "Future"`},
	} {
		o := object(t, "subject", 2, spec)
		p := New(o)
		v := evaluate(p, []*Policy{p, rival}, services)
		v.record(o)
		var conditions []string
		for _, c := range o.Status.Conditions {
			conditions = append(conditions, fmt.Sprintf("%s/%s", c.Status, c.Reason))
		}
		if o.Status.Targets != want.targets || strings.Join(conditions, " ") != want.conditions || !strings.Contains(o.Status.Conditions[0].Message, want.message) {
			t.Errorf("%s gives %+v, want %+v", spec, o.Status, want)
		}
	}
}

func TestStatusChangesOnlyWithTheVerdictOrTheGeneration(t *testing.T) {
	o := object(t, "subject", 1, "targetRefs: [{name: web}]")
	v := finding{held: []string{"web"}}
	if first, second := v.record(o), v.record(o); !first || second {
		t.Errorf("the first record changes it: %t; the second: %t", first, second)
	}
	since := metav1.Unix(1, 0)
	o.Status.Conditions[0].LastTransitionTime = since
	o.Generation++
	if !v.record(o) || o.Status.Conditions[0].ObservedGeneration != 2 || o.Status.Conditions[0].LastTransitionTime != since {
		t.Errorf("a new generation gives %+v", o.Status)
	}
}

func TestBadMeshWideValueIsNamed(t *testing.T) {
	file := filepath.Join(t.TempDir(), "policy.yaml")
	for text, cause := range map[string]string{
		"pool: {maxConnection: 1}":   "maxConnection",
		"pool: {maxConnections: 0}":  "pool.maxConnections",
		"timeouts: {request: 9000h}": "timeouts.request",
	} {
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := LoadMeshWide(file); err == nil || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), file) {
			t.Errorf("%s gives %v", text, err)
		}
	}
}

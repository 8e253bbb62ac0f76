//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/endpoints"
)

const webService = "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{name: http, port: 80}]}}"

// awaitConditions waits until the true conditions of a policy's current
// generation are want, joined with spaces.
func awaitConditions(t *testing.T, ns *harness.Namespace, name, want string) (policy v1alpha1.ServicePolicy) {
	t.Helper()
	harness.Eventually(t, name+" to be "+want, func() error {
		policy = v1alpha1.ServicePolicy{}
		if err := json.Unmarshal([]byte(ns.Kubectl("get", "servicepolicy", name, "--output", "json")), &policy); err != nil {
			return err
		}
		var got []string
		for _, c := range policy.Status.Conditions {
			if c.Status == metav1.ConditionTrue && c.ObservedGeneration == policy.Generation {
				got = append(got, c.Type)
			}
		}
		if strings.Join(got, " ") != want {
			return fmt.Errorf("generation %d has %+v", policy.Generation, policy.Status)
		}
		return nil
	})
	return policy
}

func TestConditionsFollowServicesAndRivalPolicies(t *testing.T) {
	t.Parallel()
	ns := harness.Connect(t).Namespace(nil)
	applyPolicy(ns, "first", "targetRefs: [{name: web, port: 80}]")
	awaitConditions(t, ns, "first", "TargetNotFound")
	ns.Apply(webService)
	settled := awaitConditions(t, ns, "first", "Accepted")

	applyPolicy(ns, "second", "targetRefs: [{name: web, port: http}]")
	awaitConditions(t, ns, "second", "Conflicted")
	table := strings.Join(strings.Fields(ns.Kubectl("get", "servicepolicies", "--output", "wide")), " ")
	for _, want := range []string{"NAME TARGETS ACCEPTED REASON MESSAGE AGE", "first web:80 True Accepted", "second False Conflicted The older policy first holds"} {
		if !strings.Contains(table, want) {
			t.Errorf("kubectl shows %q, which lacks %q", table, want)
		}
	}
	applyPolicy(ns, "second", "targetRefs: [{name: web, port: http}, {name: web}, {name: absent}]")
	awaitConditions(t, ns, "second", "Accepted Conflicted TargetNotFound")
	if now := awaitConditions(t, ns, "first", "Accepted"); now.ResourceVersion != settled.ResourceVersion {
		t.Errorf("a policy that nothing happened to went from %+v to %+v", settled, now)
	}

	ns.Kubectl("delete", "servicepolicy", "first")
	awaitConditions(t, ns, "second", "Accepted TargetNotFound")
	ns.Kubectl("patch", "servicepolicy", "second", "--subresource", "status", "--type", "merge", "--patch", `{"status": null}`)
	awaitConditions(t, ns, "second", "Accepted TargetNotFound")
	ns.Kubectl("delete", "service", "web")
	awaitConditions(t, ns, "second", "TargetNotFound")
}

func admitPolicy(t *testing.T, c *harness.Cluster, spec string) error {
	t.Helper()
	return admit(t, c, "ServicePolicy", spec)
}

// admit has the API server validate the spec of a kind of policy, and stores nothing.
func admit(t *testing.T, c *harness.Cluster, kind, spec string) error {
	t.Helper()
	body, err := yaml.YAMLToJSON([]byte("{apiVersion: weirmesh.io/v1alpha1, kind: " + kind + ", metadata: {name: trial}, spec: {" + spec + "}}"))
	if err != nil {
		t.Fatal(err)
	}
	return c.API.Discovery().RESTClient().Post().AbsPath("/apis/weirmesh.io/v1alpha1/namespaces/default", strings.ToLower(strings.TrimSuffix(kind, "y"))+"ies").
		Param("dryRun", metav1.DryRunAll).Param("fieldValidation", metav1.FieldValidationStrict).
		SetHeader("Content-Type", "application/json").Body(body).Do(t.Context()).Error()
}

func TestAPIServerTakesTheValuesThatASidecarTakes(t *testing.T) {
	t.Parallel()
	c := harness.Connect(t)
	type schema struct {
		Type       string
		Properties map[string]schema
	}
	var spec schema
	text := c.Kubectl("get", "crd", "servicepolicies.weirmesh.io", "--output", "jsonpath={.spec.versions[0].schema.openAPIV3Schema.properties.spec}")
	if err := json.Unmarshal([]byte(text), &spec); err != nil || len(spec.Properties) == 0 {
		t.Fatalf("the schema is %q: %v", text, err)
	}
	delete(spec.Properties, "targetRefs")
	byType := map[string]struct{ form, values string }{
		"integer": {"%s", "-1 0 1 1.5 10 11 64 65 100 101 1000000 1000001"},
		"array":   {"[%s]", "399 400 599 600 502,503 503,200"},
		"string":  {"%q", "0 0s 5 -1ns 999us 1ms 1.5s 1m30s 1d 8760h 8760h1ns 9999999h Auto Drain Close PeakEWMA LeastRequest RoundRobin ConsistentHash"},
	}
	try := func(name, form string, field schema) {
		for value := range strings.FieldsSeq(byType[field.Type].values) {
			setting := endpoints.Setting{Field: name, Value: value}
			_, sidecar := endpoints.NewPolicy(setting)
			sidecar = errors.Join(sidecar, endpoints.CheckLayer([]endpoints.Setting{setting}))
			api := admitPolicy(t, c, "targetRefs: [{name: web}], "+fmt.Sprintf(form, fmt.Sprintf(byType[field.Type].form, value)))
			if (api == nil) != (sidecar == nil) || api != nil && !strings.Contains(api.Error(), name) {
				t.Errorf("%s: %s\nthe API server: %v\na sidecar: %v", name, value, api, sidecar)
			}
		}
	}
	for name, field := range spec.Properties {
		try(name, name+": %s", field)
		for key, inner := range field.Properties {
			try(name+"."+key, name+": {"+key+": %s}", inner)
		}
	}
}

func TestAPIServerNamesWhatIsWrongWithAPolicy(t *testing.T) {
	t.Parallel()
	c := harness.Connect(t)
	for spec, cause := range map[string]string{
		"pool: {}":       "targetRefs",
		"targetRefs: []": "targetRefs",
		"targetRefs: [{name: web}], balancer: {algorithm: ConsistentHash, hashHeader: a, hashCookie: b}": "exactly one of",
		"targetRefs: [{name: web}], balancer: {algorithm: ConsistentHash, hashHeader: 'a b'}":            "balancer.hashHeader",
		"targetRefs: [{name: web, kind: Deployment}]":                                                    "Service",
		"targetRefs: [{name: web, namespace: other}]":                                                    "namespace",
		"targetRefs: [{name: web.shop}]":                                                                 "name",
		"targetRefs: [{name: web, port: 0}]":                                                             "from 1 to 65535",
		"targetRefs: [{name: web, port: 4294967376}]":                                                    "from 1 to 65535",
		"targetRefs: [{name: web, port: ''}]":                                                            "or its name",
		"targetRefs: [{name: web}], pool: {maxConnection: 1}":                                            "maxConnection",
		"targetRefs: [{name: web}], timeouts: {request: soon}":                                           "such as 250ms",
	} {
		if err := admitPolicy(t, c, spec); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s gives %v, want a refusal with %q", spec, err, cause)
		}
	}
	if err := admitPolicy(t, c, "targetRefs: [{group: '', kind: Service, name: web, port: 65535}]"); err != nil {
		t.Error(err)
	}
}

func TestSamplePoliciesAreAccepted(t *testing.T) {
	t.Parallel()
	ns := harness.Connect(t).Namespace(nil)
	for _, name := range []string{"server", "search", "suggestions"} {
		ns.Kubectl("create", "service", "clusterip", name, "--tcp", "80")
	}
	for made := range strings.FieldsSeq(ns.Kubectl("apply", "--validate=strict", "--filename", harness.Path("config/policies"), "--output", "name")) {
		if name, ok := strings.CutPrefix(made, "servicepolicy.weirmesh.io/"); ok { // an InboundPolicy waits for pods
			awaitConditions(t, ns, name, "Accepted")
		}
	}
}

func TestNamespaceEditorsMayWritePoliciesAndViewersMayNot(t *testing.T) {
	t.Parallel()
	c := harness.Connect(t)
	ns := c.Namespace(nil)
	for _, role := range []string{"edit", "view"} {
		ns.Kubectl("create", "rolebinding", role, "--clusterrole", role, "--user", role)
	}
	type request struct{ user, verb, subresource string }
	for _, want := range []struct {
		request
		allowed bool
	}{
		{request{"edit", "create", ""}, true},
		{request{"view", "list", ""}, true},
		{request{"edit", "update", "status"}, false},
		{request{"view", "create", ""}, false},
	} {
		harness.Eventually(t, fmt.Sprintf("%+v", want), func() error {
			review, err := c.API.AuthorizationV1().SubjectAccessReviews().Create(t.Context(), &authorizationv1.SubjectAccessReview{
				Spec: authorizationv1.SubjectAccessReviewSpec{User: want.user, ResourceAttributes: &authorizationv1.ResourceAttributes{
					Namespace: ns.Name, Verb: want.verb, Group: "weirmesh.io", Resource: "servicepolicies", Subresource: want.subresource,
				}},
			}, metav1.CreateOptions{})
			if err == nil && review.Status.Allowed != want.allowed {
				return fmt.Errorf("got %+v", review.Status)
			}
			return err
		})
	}
}

func TestPoliciesOutliveAnUninstall(t *testing.T) {
	c := harness.Connect(t)
	ns := c.Namespace(nil)
	applyPolicy(ns, "kept", "targetRefs: [{name: web}]")
	c.Reinstall()
	ns.Apply(webService)
	awaitConditions(t, ns, "kept", "Accepted")
}

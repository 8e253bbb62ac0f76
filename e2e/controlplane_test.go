//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/internal/inject"
	"github.com/weirmesh/weir/internal/testenv"
)

func storedRoots(t *testing.T, c *harness.Cluster) []byte {
	t.Helper()
	var roots []byte
	harness.Eventually(t, "the controller's Secret", func() error {
		secret, err := c.API.CoreV1().Secrets(harness.SystemNamespace).Get(context.WithoutCancel(t.Context()), "weir-controller-ca", metav1.GetOptions{})
		roots = secret.Data["ca.crt"]
		return err
	})
	return roots
}

// awaitTrust returns the roots once a namespace has the current ones.
func awaitTrust(t *testing.T, c *harness.Cluster, namespace string) (roots []byte) {
	t.Helper()
	harness.Eventually(t, "the roots in "+namespace, func() error {
		roots = storedRoots(t, c)
		trust, err := c.API.CoreV1().ConfigMaps(namespace).Get(t.Context(), inject.TrustConfigMap, metav1.GetOptions{})
		if err == nil && trust.Data[inject.TrustKey] != string(roots) {
			return fmt.Errorf("it has %q", trust.Data)
		}
		return err
	})
	return roots
}

func TestRootsAreKeptWhereASinglePodOptsIn(t *testing.T) {
	t.Parallel()
	c := harness.Connect(t)
	bystander, ns := c.Namespace(nil), c.Namespace(nil)
	ns.Client("client", harness.WithLabel(inject.Label, inject.Enabled))
	awaitTrust(t, c, ns.Name)
	ns.Kubectl("patch", "configmap", inject.TrustConfigMap, "--patch", `{"data": {"ca.crt": "edited"}}`)
	awaitTrust(t, c, ns.Name)
	ns.Kubectl("delete", "configmap", inject.TrustConfigMap, "--wait=false")
	awaitTrust(t, c, ns.Name)
	if got := bystander.Kubectl("get", "configmap", inject.TrustConfigMap, "--ignore-not-found"); got != "" {
		t.Errorf("a namespace outside the mesh has %s", got)
	}
}

// upgradeChart changes values until rollBack is called, or the test ends.
func upgradeChart(t *testing.T, c *harness.Cluster, values string) (rollBack func()) {
	t.Helper()
	var before struct{ Version int }
	if err := json.Unmarshal([]byte(c.Helm("status", harness.Release, "-n", harness.SystemNamespace, "--output", "json")), &before); err != nil {
		t.Fatal(err)
	}
	rollBack = sync.OnceFunc(func() {
		c.Helm("rollback", harness.Release, strconv.Itoa(before.Version), "-n", harness.SystemNamespace)
		c.Controller().AwaitReady()
	})
	t.Cleanup(rollBack)
	setChartValues(c, values)
	return rollBack
}

// setChartValues is for after upgradeChart, which undoes it too.
func setChartValues(c *harness.Cluster, values string) {
	c.Helm("upgrade", harness.Release, harness.Path("charts/weir"), "-n", harness.SystemNamespace, "--reuse-values", "--set", values)
	c.Controller().AwaitReady()
}

// keepAdmitting asks for injection ten times a second until stop is called.
// Every attempt must succeed.
func keepAdmitting(t *testing.T, c *harness.Cluster, namespace string) (stop func()) {
	done := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(100 * time.Millisecond):
			}
			if pod, err := admitPod(t, c, namespace); err != nil || !hasSidecar(pod) {
				t.Errorf("a pod was not injected: %v", err)
				return
			}
		}
	})
	return func() { close(done); running.Wait() }
}

func TestControllerMayTouchOnlyItsOwnObjects(t *testing.T) {
	t.Parallel()
	c := harness.Connect(t)
	type access = authorizationv1.ResourceAttributes
	const admission = "admissionregistration.k8s.io"
	for a, want := range map[access]bool{
		{Verb: "update", Resource: "secrets", Namespace: harness.SystemNamespace, Name: "weir-controller-ca"}: true,
		{Verb: "list", Resource: "secrets", Namespace: harness.SystemNamespace}:                               false,
		{Verb: "update", Group: "weirmesh.io", Resource: "inboundpolicies"}:                                   false,
		{Verb: "create", Resource: "secrets", Namespace: "default"}:                                           false,
		{Verb: "list", Resource: "configmaps", Namespace: "default"}:                                          false,
		{Verb: "update", Resource: "configmaps", Namespace: "default", Name: "other"}:                         false,
		{Verb: "patch", Resource: "pods", Namespace: "default"}:                                               false,
		{Verb: "update", Group: "weirmesh.io", Resource: "servicepolicies", Subresource: "status"}:            true,
		{Verb: "update", Group: "weirmesh.io", Resource: "servicepolicies"}:                                   false,
		{Verb: "patch", Group: admission, Resource: "mutatingwebhookconfigurations", Name: "other"}:           false,

		{Verb: "patch", Group: "gateway.networking.k8s.io", Resource: "httproutes", Subresource: "status"}: true,
		{Verb: "patch", Group: "gateway.networking.k8s.io", Resource: "httproutes"}:                        false,
		{Verb: "list", Group: "apiextensions.k8s.io", Resource: "customresourcedefinitions"}:               false,
	} {
		review, err := c.API.AuthorizationV1().SubjectAccessReviews().Create(t.Context(), &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{User: "system:serviceaccount:weir-system:weir-controller", ResourceAttributes: &a},
		}, metav1.CreateOptions{})
		if err != nil || review.Status.Allowed != want {
			t.Errorf("%+v: allowed is %t, error %v", a, review.Status.Allowed, err)
		}
	}
}

func renderChart(c *harness.Cluster) string {
	return c.Helm("template", harness.Release, harness.Path("charts/weir"), "-n", harness.SystemNamespace,
		"--set", "image.registry="+harness.Registry, "--set-string", "image.tag="+harness.Tag)
}

func TestChartRendersTheSameAndMatchesWhatIsLive(t *testing.T) {
	t.Parallel()
	c := harness.Connect(t)
	rendered := renderChart(c)
	if rendered != renderChart(c) || strings.Contains(rendered, " caBundle:") || strings.Contains(rendered, "kind: Secret") {
		t.Errorf("the chart renders differently each time, or renders what the controller owns:\n%s", rendered)
	}
	file := filepath.Join(t.TempDir(), "weir.yaml")
	if err := os.WriteFile(file, []byte(rendered), 0o600); err != nil {
		t.Fatal(err)
	}
	// This fails on any difference, and on a field that another manager has changed.
	c.Kubectl("diff", "--server-side", "--field-manager", "gitops", "--filename", file)
}

func TestChartNamesTheValueThatItRefuses(t *testing.T) {
	t.Parallel()
	testenv.NeedProgram(t, "helm")
	for value, cause := range map[string]string{
		"image.registry=":                    "image.registry is required",
		"image.registry=https://r.test":      "registry",
		"controller.replica=3":               "replica",
		"controller.rootLifetime=1y":         "rootLifetime",
		"proxy.resources.limits.memory=null": "memory",
		"proxy.resources.limits.memory=1GB":  "memory",
		"policy.pool.maxConnection=1":        "maxConnection",
		"policy.pool.maxConnections=0":       "maxConnections",
		"policy.timeouts.request=5":          "request",
		"policy.timeouts.request=1d":         "request",
		"redirect.mode=CNI":                  "mode",
		"mtls=strict":                        "mtls",
		"clusterNetworks={10.0.0.1}":         "clusterNetworks",
		"identity.trustDomain=Example.test":  "trustDomain",
		"identity.lifetime=1d":               "lifetime",
		"webhook.failurePolicy=fail":         "failurePolicy",
	} {
		out, err := exec.CommandContext(t.Context(), "helm", "template", harness.Path("charts/weir"), "--set", "image.registry=r.test", "--set", value).CombinedOutput()
		if err == nil || !strings.Contains(string(out), cause) {
			t.Errorf("%s gives error %v and: %.300s", value, err, out)
		}
	}
}

//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/e2e/testapp/wire"
)

func awaitLeaders(t *testing.T, replicas []*harness.Pod, want float64) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint(want, " replicas to lead"), func() error {
		var leaders float64
		for _, pod := range replicas {
			leaders += pod.Metrics().Sum("leader_election_master_status", harness.Labels{"name": "weir-controller"})
		}
		if leaders != want {
			return fmt.Errorf("%v do", leaders)
		}
		return nil
	})
}

func TestOnlyALeaderWritesStatusAndReplicasOutliveTheLease(t *testing.T) {
	c := harness.Connect(t)
	ns := c.Namespace(nil)
	c.Controller().AwaitReady()
	replicas := c.Controller().Pods()
	awaitLeaders(t, replicas, 1)
	hold := func(holder string) {
		c.System().Kubectl("patch", "lease", "weir-controller", "--type=merge", "--patch", fmt.Sprintf(`{"spec": {"holderIdentity": %q, "leaseDurationSeconds": 120}}`, holder))
	}
	hold("another")
	awaitLeaders(t, replicas, 0)

	passes := func(pod *harness.Pod) float64 {
		return pod.Metrics().Sum("controller_runtime_reconcile_total", harness.Labels{"controller": "servicepolicy"})
	}
	before := []float64{passes(replicas[0]), passes(replicas[1])}
	applyPolicy(ns, "web", "targetRefs: [{name: web}]")
	harness.Eventually(t, "both replicas to see the policy", func() error {
		if passes(replicas[0]) == before[0] || passes(replicas[1]) == before[1] {
			return errors.New("one has not")
		}
		return nil
	})
	if status := ns.Kubectl("get", "servicepolicy", "web", "--output", "jsonpath={.status}"); status != "" {
		t.Errorf("with no leader, the status is %s", status)
	}

	// The policy has had its only event, so it is the new term that finds it.
	hold("")
	awaitConditions(t, ns, "web", "TargetNotFound")
	for _, pod := range c.Controller().Pods() {
		if pod.Container("weir-controller").RestartCount > 0 {
			t.Errorf("%s has restarted", pod.Name)
		}
	}
}

func TestControllerHasPriorityAndIsEvictedOneReplicaAtATime(t *testing.T) {
	c := harness.Connect(t)
	c.Controller().AwaitReady()
	replicas := c.Controller().Pods()
	if priority := *replicas[0].Spec.Priority; priority != 1e9 {
		t.Errorf("the priority is %d", priority)
	}
	evict := func(pod *harness.Pod) error {
		return c.API.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
			Body(&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}}).MaxRetries(0).Do(t.Context()).Error()
	}
	harness.Eventually(t, "the budget to allow one eviction", func() error { return evict(replicas[0]) })
	if err := evict(replicas[1]); !apierrors.IsTooManyRequests(err) {
		t.Errorf("evicting the last replica gives %v", err)
	}
	c.Controller().AwaitReady()
}

// nextChart copies the chart, and gives a CRD a short name that it lacked.
func nextChart(t *testing.T) string {
	t.Helper()
	chart := t.TempDir()
	if err := os.CopyFS(chart, os.DirFS(harness.Path("charts/weir"))); err != nil {
		t.Fatal(err)
	}
	file := filepath.Join(chart, "templates/weirmesh.io_inboundpolicies.yaml")
	crd, err := os.ReadFile(file)
	if err == nil {
		err = os.WriteFile(file, []byte(strings.Replace(string(crd), "- inpol\n", "- inpol\n    - upgraded\n", 1)), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	return chart
}

// This follows docs/guides/leave.md, and then installs with `helm template`, as docs/guides/install.md allows.
// Its first pods are of the redirect mode InitContainer, which the upgrade changes under them.
func TestWayOutOfAStrictMeshFailsNoRequestAndPlainManifestsLeadBackIn(t *testing.T) {
	c := harness.Connect(t)
	t.Cleanup(c.Reinstall)
	setChartValues(c, "mtls=Strict,redirect.mode=InitContainer,agent.keep=true")
	c.AwaitAgents()
	setChartValues(c, "agent.keep=false")
	ns := c.Namespace(map[string]string{harness.InjectLabel: "enabled"})
	harness.Eventually(t, "the agents to go, and the webhook to answer", func() error {
		if agents := c.Agents(); len(agents) > 0 {
			return fmt.Errorf("there are %v", harness.Names(agents))
		}
		_, err := admitPod(t, c, ns.Name)
		return err
	})
	weir := buildCLI(t, ns.Name)
	governPods(ns, "server", "allow: {serviceAccounts: [{name: default}]}")
	// With its pause and a connection for each request, this loses nothing in a restart with no mesh.
	server := ns.Server("server", 2, func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 3}}}
	})
	server.AwaitReady()
	callers := ns.Deploy("caller", 1, harness.WithArgs("load", "-url", server.URL("/?work=10ms"), "-method", "POST", "-fresh",
		"-callers", "4", "-pause", "20ms", "-requests", "1000000", "-duration", "10m"))
	callers.AwaitReady()
	awaitTrafficAtEveryPod(t, server)
	reports := []func() wire.Report{callers.Pod().LastReport()}
	weir.expect(t, "check --uninstall", 3, "mtls is Strict", "server has an allow list", "namespace "+ns.Name, callers.Pod().Name+" has one")

	keys := func() string {
		return c.System().Kubectl("get", "secrets", "weir-controller-ca", "weir-workload-ca", "--output", `jsonpath={.items[*].data.ca\.crt}`)
	}
	oldKeys := keys()
	c.Helm("upgrade", harness.Release, nextChart(t), "-n", harness.SystemNamespace, "--reset-then-reuse-values", "--set", "mtls=Permissive,redirect.mode=NodeAgent", "--wait")
	c.Controller().AwaitReady()
	forgotten := c.MeshedNamespace()
	if names := c.Kubectl("get", "crd", "inboundpolicies.weirmesh.io", "--output", "jsonpath={.spec.names.shortNames}"); !strings.Contains(names, "upgraded") {
		t.Errorf("after the upgrade the CRD has the short names %s", names)
	}
	if keys() != oldKeys {
		t.Error("the upgrade changed the roots")
	}
	ns.Kubectl("delete", "inboundpolicies", "--all")
	c.Kubectl("label", "namespace", ns.Name, harness.InjectLabel+"-")
	weir.expect(t, "check --uninstall", 3, "^ok +Meshed pods take callers", "^ok +No namespace", server.Pods()[0].Name+" has one")
	ns.Kubectl("rollout", "restart", "deployment,statefulset,daemonset")
	ns.AwaitReady()
	reports = append(reports, callers.Pod().LastReport())
	weir.expect(t, "check --uninstall", 0)
	c.Uninstall()
	forgotten.StartPod("unblocked")
	forgotten.Pod("unblocked")
	c.Kubectl("delete", "configmaps,secrets,leases", "-A", "-l", "app.kubernetes.io/managed-by=weir-controller")
	c.Kubectl("delete", "crd", "servicepolicies.weirmesh.io", "inboundpolicies.weirmesh.io")
	callers.Scale(0)
	for _, report := range reports {
		expectNoFailure(t, report())
	}

	manifests := filepath.Join(t.TempDir(), "weir.yaml")
	if err := os.WriteFile(manifests, []byte(renderChart(c)), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Kubectl("delete", "--filename", manifests) })
	c.Kubectl("apply", "--filename", manifests)
	c.Controller().AwaitReady()
	c.Kubectl("apply", "--filename", manifests) // which must leave the controller's caBundle
	again := c.MeshedNamespace()
	servers, clients := again.Server("server", 1), again.Client("client")
	again.AwaitReady()
	expectNoFailure(t, clients.Pod().Load(harness.Load{URL: servers.URL("/")}))
	clients.Pod().AwaitMetric("weir_tls_connections_total", toServer(again, nil), 1)
}

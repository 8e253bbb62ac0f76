//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/internal/mesh"
)

func isReady(pod *harness.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func withoutRedirect(v *inboundEnv) {
	injected, err := admitPod(v.t, v.c, v.Name)
	if err != nil {
		v.t.Fatal(err)
	}
	injected.Spec.InitContainers[0].Args = []string{"--help"}
	v.StartPod("no-rules", func(pod *corev1.PodTemplateSpec) { pod.Spec = injected.Spec })
	// A sidecar waits 5 s for the controller, and this probe is made every second.
	harness.Eventually(v.t, "the startup probe to fail ten times", func() error {
		failures := v.Kubectl("get", "events", "--field-selector", "reason=Unhealthy,involvedObject.name=no-rules",
			"--output", `jsonpath={.items[?(@.count>=10)].message}`)
		if !strings.Contains(failures, "Startup probe failed: HTTP probe failed with statuscode: 503") {
			return fmt.Errorf("the kubelet has said %q", failures)
		}
		return nil
	})
	pod := v.AwaitPod("no-rules", func(pod *harness.Pod) bool { return pod.Status.PodIP != "" })
	if isReady(pod) || pod.Container(harness.AppContainer).State.Waiting == nil {
		v.t.Errorf("the pod has %v", &pod.Status)
	}
	if log := pod.Logs(mesh.ProxyContainer); !strings.Contains(log, "redirect rules are missing") {
		v.t.Errorf("the sidecar has logged:\n%s", log)
	}
	v.Kubectl("delete", "pod", "no-rules", "--wait=false")
}

func TestPodIsUnreadyWhileItsCertificateHasExpired(t *testing.T) {
	c := harness.Connect(t)
	ns := c.MeshedNamespace()
	upgradeChart(t, c, "identity.lifetime=10s")
	ns.StartPod("server", harness.Serving())
	ns.AwaitPod("server", isReady)

	resume := c.StopController()
	pod := ns.AwaitPod("server", func(pod *harness.Pod) bool { return !isReady(pod) })
	if log := pod.Logs(mesh.ProxyContainer); !strings.Contains(log, "its certificate has expired") {
		t.Errorf("the sidecar has logged:\n%s", log)
	}

	resume()
	pod = ns.AwaitPod("server", isReady)
	failures := ns.Kubectl("get", "events", "--field-selector", "reason=Unhealthy", "--output", "jsonpath={.items[*].message}")
	if pod.Container(mesh.ProxyContainer).RestartCount > 0 || strings.Contains(failures, "Liveness") {
		t.Errorf("the pod has %v, and the kubelet has said %q", &pod.Status, failures)
	}
}

//go:build e2e

package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/weirmesh/weir/e2e/internal/harness"
)

// lastMarker is sent in plaintext, to end a capture and to show that it could see.
const lastMarker = "MARKER-unmeshed-"

// A capture looks for text like "MARKER-word-" in every packet between the node's pods.
// It would see those of another test too, so only one test that uses it may be parallel.
type capture struct {
	t  *testing.T
	ns *harness.Namespace
}

func startCapture(t *testing.T, ns *harness.Namespace) capture {
	t.Helper()
	ns.StartPod("capture", runOnce, harness.Unmeshed(), harness.WithArgs("capture", lastMarker), func(pod *corev1.PodTemplateSpec) {
		pod.Spec.HostNetwork = true
		pod.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{
			RunAsUser: new(int64(0)), Capabilities: &corev1.Capabilities{Add: []corev1.Capability{"NET_RAW", "NET_ADMIN"}},
		}
	})
	ns.Pod("capture")
	ns.AwaitPod("capture", func(pod *harness.Pod) bool { return pod.Logs(harness.AppContainer) != "" })
	return capture{t, ns}
}

// expectNothingReadable ends the capture with a call from an unmeshed pod, which must be all that it has read.
func (c capture) expectNothingReadable(unmeshed, server *harness.Pod) {
	c.t.Helper()
	expectNoFailure(c.t, unmeshed.Load(harness.Load{URL: server.URL("/" + lastMarker), Requests: 1}))
	pod := c.ns.AwaitPod("capture", (*harness.Pod).Ended)
	if seen := pod.Logs(harness.AppContainer); pod.Status.Phase != corev1.PodSucceeded || strings.Count(seen, "MARKER-") != 1 {
		c.t.Errorf("the capture has:\n%s", seen)
	}
}

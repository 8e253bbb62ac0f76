//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/e2e/testapp/wire"
)

// Conntrack forgets a half-closed connection after 60 s of silence, and with it
// the redirect. The sidecar's keep-alive probes must prevent that.
func TestHalfClosedCallerWaitsNinetySecondsForItsReply(t *testing.T) {
	ns := harness.Connect(t).MeshedNamespace()
	replies := map[string]string{
		"tunnel":  "HTTP/1.1 200",
		"patient": "HTTP/1.1 200",
		"default": "HTTP/1.1 200",
		"bounded": "no reply within timeouts.drain",
	}
	const spec = "selector: {app: server}, ports: [{port: 80, targetPort: 8080, appProtocol: %s}]"
	applyService(ns, "tunnel", fmt.Sprintf(spec, "tcp"))
	applyService(ns, "patient", fmt.Sprintf(spec, "http"))
	applyService(ns, "default", fmt.Sprintf(spec, "http"))
	applyService(ns, "bounded", fmt.Sprintf(spec, "http"))
	applyPolicy(ns, "bounded", "targetRefs: [{name: bounded}], pool: {maxConnections: 10}")
	applyPolicy(ns, "patient", "targetRefs: [{name: patient}], pool: {maxConnections: 10}, timeouts: {drain: 2m}")
	ns.StartPod("server", harness.Serving(), harness.Unmeshed())
	server := ns.Pod("server")
	for service := range replies {
		ns.Kubectl("wait", "endpointslices", "--selector", "kubernetes.io/service-name="+service, "--for", "jsonpath={.endpoints[0].conditions.ready}=true")
	}
	ns.StartPod("caller", runOnce, func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers = nil
		for service := range replies {
			dial := harness.Dial{Address: service + ":80", Send: "GET /?work=90s HTTP/1.1\r\nHost: test\r\n\r\n", HalfClose: true, Timeout: harness.Patience}
			pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: service, Image: harness.AppImage(), Args: dial.Args()})
		}
	})
	harness.Eventually(t, "the requests to arrive", func() error {
		if stats := server.Stats(); stats.AtWork != len(replies) {
			return fmt.Errorf("the server has seen %+v", stats)
		}
		return nil
	})

	// The wait passes while the tests that run alone do.
	t.Parallel()
	caller := ns.AwaitPod("caller", (*harness.Pod).Ended)
	for service, want := range replies {
		var got []wire.Outcome
		if err := json.Unmarshal([]byte(caller.Logs(service)), &got); err != nil {
			t.Fatal(err)
		}
		if got[0].End != wire.Closed || !strings.Contains(got[0].Received, want) {
			t.Errorf("the call to %s ended with %+v, want %q", service, got[0], want)
		}
	}
}

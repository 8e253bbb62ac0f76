package inject

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/internal/mesh"
)

const probedPod = `
metadata: {annotations: {weirmesh.io/skip-inbound-ports: "9000"}}
spec:
  initContainers:
    - name: helper
      startupProbe: {grpc: {port: 7000, service: db}, timeoutSeconds: 3, failureThreshold: 9}
      readinessProbe: {grpc: {port: 7001, mode: TLS}}
      livenessProbe: {httpGet: {port: 7002, protocol: HTTP2}}
  containers:
    - name: app
      ports: [{name: web, containerPort: 8443}]
      readinessProbe: {httpGet: {scheme: HTTPS, port: web, path: "/ok?a=$(B)", httpHeaders: [{name: Host, value: shop}]}}
      livenessProbe: {tcpSocket: {port: 8080}}
      lifecycle: {preStop: {httpGet: {port: 8080, path: /stop}}, postStart: {sleep: {seconds: 1}}}
    - name: untouched
      startupProbe: {httpGet: {port: web}}
      readinessProbe: {httpGet: {port: 9000}}
      livenessProbe: {exec: {command: ["true"]}}
      lifecycle: {preStop: {httpGet: {host: registry.internal, port: 80}}}
`

// expectRelayed checks that the kubelet is sent to the sidecar, and what that then does.
func expectRelayed(t *testing.T, pod *corev1.Pod, get *corev1.HTTPGetAction, want mesh.Probe) {
	t.Helper()
	env := pod.Spec.InitContainers[1].Env
	text := env[slices.IndexFunc(env, isProbesVariable)].Value
	if strings.Contains(text, "$") {
		t.Errorf("the kubelet would expand %s", text)
	}
	probes, err := mesh.ParseProbes(text)
	must(t, err)
	if !reflect.DeepEqual(get, adminGet(get.Path).HTTPGet) || !reflect.DeepEqual(probes[get.Path], want) {
		t.Errorf("%v leads to %+v, want %+v", get, probes[get.Path], want)
	}
}

func TestProbesAndHooksThatWouldMeetTheSidecarAreRelayed(t *testing.T) {
	text, _ := admit(t, probedPod)
	pod := decode(t, text)
	startup, app := pod.Spec.InitContainers[2].StartupProbe, pod.Spec.Containers[0]
	expectRelayed(t, pod, startup.HTTPGet, mesh.Probe{Kind: mesh.ProbeGRPC, Port: 7000, Service: "db", TimeoutSeconds: 3})
	expectRelayed(t, pod, pod.Spec.InitContainers[2].ReadinessProbe.HTTPGet, mesh.Probe{Kind: mesh.ProbeGRPCTLS, Port: 7001})
	expectRelayed(t, pod, pod.Spec.InitContainers[2].LivenessProbe.HTTPGet, mesh.Probe{Kind: mesh.ProbeH2C, Port: 7002})
	expectRelayed(t, pod, app.ReadinessProbe.HTTPGet,
		mesh.Probe{Kind: mesh.ProbeHTTPS, Port: 8443, Path: "/ok?a=$(B)", Headers: []mesh.ProbeHeader{{Name: "Host", Value: "shop"}}})
	expectRelayed(t, pod, app.LivenessProbe.HTTPGet, mesh.Probe{Kind: mesh.ProbeTCP, Port: 8080})
	expectRelayed(t, pod, app.Lifecycle.PreStop.HTTPGet, mesh.Probe{Kind: mesh.ProbeHTTP, Port: 8080, Path: "/stop", Hook: true})
	if startup.GRPC != nil || app.LivenessProbe.TCPSocket != nil || startup.FailureThreshold != 9 || app.Lifecycle.PostStart.Sleep == nil {
		t.Errorf("a handler is left over, or a setting lost:\n%s", text)
	}
	if !reflect.DeepEqual(pod.Spec.Containers[1], decode(t, probedPod).Spec.Containers[1]) {
		t.Errorf("a probe that does not meet the sidecar has changed:\n%s", text)
	}
	if _, again := admit(t, text); len(again.Patch) > 0 {
		t.Errorf("a second pass gives %v", again.Patch)
	}
	if other, _ := admit(t, probedPod); strings.Contains(other, app.Lifecycle.PreStop.HTTPGet.Path) {
		t.Error("one pod's hook has the path of another's")
	}
}

func TestProbeOfALaterWebhooksContainerIsRelayedToo(t *testing.T) {
	for _, original := range []string{probedPod, "{metadata: {}, spec: {containers: [{name: app}]}}"} {
		first, _ := admit(t, original)
		pod := decode(t, first)
		later := decode(t, "spec: {containers: [{name: later, readinessProbe: {httpGet: {port: 8200}}}]}").Spec.Containers[0]
		pod.Spec.InitContainers = slices.Insert(pod.Spec.InitContainers, 0, later)
		changed, err := yaml.Marshal(pod)
		must(t, err)
		second, _ := admit(t, string(changed))
		pod = decode(t, second)
		expectRelayed(t, pod, pod.Spec.InitContainers[2].ReadinessProbe.HTTPGet, mesh.Probe{Kind: mesh.ProbeHTTP, Port: 8200})
		if earlier := pod.Spec.Containers[0].LivenessProbe; earlier != nil {
			expectRelayed(t, pod, earlier.HTTPGet, mesh.Probe{Kind: mesh.ProbeTCP, Port: 8080})
		}
	}
}

//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/e2e/testapp/wire"
)

// probedContainers all probe the first, which starts before the others' hooks run.
const probedContainers = `
initContainers:
  - name: server
    restartPolicy: Always
    args: [serve, -every-protocol]
    ports: [{name: secure, containerPort: 8443}]
    startupProbe: {grpc: {port: 8082}}
    readinessProbe: {httpGet: {scheme: HTTPS, port: secure, path: "/?status=200"}}
containers:
  - name: app
    readinessProbe: {tcpSocket: {port: 8083}}
    lifecycle: {postStart: {httpGet: {port: 8081, path: "/behave?status=503"}}}
  - name: sick
    readinessProbe: {httpGet: {port: 8080}}
  - name: deaf
    readinessProbe: {tcpSocket: {port: 9999}}
`

func TestProbesOfAStrictPodGiveTheSameAnswersAsWithoutTheMesh(t *testing.T) {
	t.Parallel()
	c := harness.Connect(t)
	ns := c.MeshedNamespace()
	ns.Apply("{apiVersion: weirmesh.io/v1alpha1, kind: InboundPolicy, metadata: {name: all}, spec: {podSelector: {}, mtls: Strict, allow: {}}}")
	var spec corev1.PodSpec
	if err := yaml.UnmarshalStrict([]byte(probedContainers), &spec); err != nil {
		t.Fatal(err)
	}
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			containers[i].Image = harness.AppImage()
			for _, probe := range []*corev1.Probe{containers[i].StartupProbe, containers[i].ReadinessProbe} {
				if probe != nil {
					probe.PeriodSeconds, probe.TimeoutSeconds = 2, 10
				}
			}
		}
	}
	probed := func(pod *corev1.PodTemplateSpec) { pod.Spec = spec }
	ns.StartPod("meshed", probed)
	ns.StartPod("plain", probed, harness.Unmeshed())

	for _, name := range []string{"plain", "meshed"} {
		harness.Eventually(t, "the kubelet to find fault with "+name, func() error {
			events := ns.Kubectl("get", "events", "--field-selector", "reason=Unhealthy,involvedObject.name="+name,
				"--output", `jsonpath={range .items[*]}{.involvedObject.fieldPath} {.message}{"\n"}{end}`)
			// Only the hook makes the server sick.
			if !strings.Contains(events, "{sick} Readiness probe failed: HTTP probe failed with statuscode: 503") || !strings.Contains(events, "{deaf}") {
				return fmt.Errorf("it has said:\n%s", events)
			}
			return nil
		})
		ns.AwaitPod(name, func(pod *harness.Pod) bool {
			return pod.Container("server").Ready && pod.Container("app").Ready && !pod.Container("sick").Ready && !pod.Container("deaf").Ready
		})
	}
	awaitAnswer(t, ns.Pods("app=plain")[0], request(at(ns.Pods("app=meshed")[0].Status.PodIP, wire.TrafficPort)), "403 Forbidden")
}

//go:build e2e

package e2e

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/util/cert"

	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/e2e/testapp/wire"
	"github.com/weirmesh/weir/internal/mesh"
)

// A stage is a meshed namespace with the Service "server", which answers.
type stage struct {
	*harness.Namespace
	t *testing.T
	c *harness.Cluster
}

func TestPodsLiveAndEndAsWithoutTheMesh(t *testing.T) {
	t.Parallel()
	c := harness.Connect(t)
	ns := c.MeshedNamespace()
	ns.AllowPrivileged() // for a sysctl, and an ephemeral container
	server := ns.Server("server", 1, harness.Unmeshed())
	ns.AwaitReady()
	awaitKubeProxy(t, server.Pod(), server)

	for name, test := range map[string]func(*stage){
		"a Job ends with its application's result":           jobsEnd,
		"the application waits for a sidecar that is late":   lateSidecar,
		"another webhook's containers are in the mesh":       secondWebhook,
		"calls work until the application has exited":        callAfterStop,
		"a crashed sidecar comes back into service":          crashedSidecar,
		"a container with the sidecar's user is in the mesh": sidecarsUser,
		"annotations take effect in the running pod":         annotatedPod,
		"a pod with IPv6 turned off is served":               ipv6Off,
		"overload ends in refusals and not in an OOM kill":   overloadedSidecar,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(&stage{Namespace: ns.For(t), t: t, c: c.For(t)})
		})
	}
}

func runOnce(pod *corev1.PodTemplateSpec) { pod.Spec.RestartPolicy = corev1.RestartPolicyNever }

// callingContainer fails unless its first call to the server succeeds.
func callingContainer() corev1.Container {
	return corev1.Container{Name: "setup", Image: harness.AppImage(), Args: []string{"job", "-url", "http://server"}}
}

// expectExit returns how a container ended.
func (s *stage) expectExit(pod *harness.Pod, container string, code int32) *corev1.ContainerStateTerminated {
	s.t.Helper()
	status := pod.Container(container)
	if end := status.State.Terminated; end == nil || end.ExitCode != code || status.RestartCount > 0 {
		s.t.Fatalf("%s in %s has %v, want one exit with %d", container, pod.Name, &status, code)
	}
	return status.State.Terminated
}

// expectServed checks that a new sidecar carries the pod's requests.
func (s *stage) expectServed(pod *harness.Pod) {
	s.t.Helper()
	pod.AwaitMetric("weir_discovery_connected", nil, 1)
	expectNoFailure(s.t, pod.Load(harness.Load{URL: "http://server", Requests: 10}))
	pod.AwaitMetric("weir_requests_total", toServer(s.Namespace, harness.Labels{"status_class": "2xx"}), 10)
}

func jobsEnd(s *stage) {
	results := []batchv1.JobConditionType{batchv1.JobComplete, batchv1.JobFailed}
	for code := range results {
		name := fmt.Sprint("exit-", code)
		template := harness.PodTemplate(name, runOnce, harness.WithArgs("job", "-url", "http://server", "-exit", fmt.Sprint(code)))
		template.Spec.InitContainers = []corev1.Container{callingContainer()}
		job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: batchv1.JobSpec{BackoffLimit: new(int32(0)), Template: template}}
		if _, err := s.c.API.BatchV1().Jobs(s.Name).Create(s.t.Context(), job, metav1.CreateOptions{}); err != nil {
			s.t.Fatal(err)
		}
	}
	for code, result := range results {
		name := fmt.Sprint("exit-", code)
		pod := s.AwaitPod(name, (*harness.Pod).Ended)
		s.expectExit(pod, "setup", 0)
		s.expectExit(pod, harness.AppContainer, int32(code))
		s.expectExit(pod, mesh.ProxyContainer, 0)
		s.Kubectl("wait", "job", name, "--for", "condition="+string(result))
	}
}

// Admission sees an ephemeral container's user no more than an image's.
func sidecarsUser(s *stage) {
	s.StartPod("user-agent")
	s.StartPod("user-init", withInitContainerMode())
	for _, name := range []string{"user-agent", "user-init"} {
		pod := s.Pod(name)
		pod.AwaitMetric("weir_discovery_connected", nil, 1)
		s.Kubectl("patch", "pod", name, "--subresource", "ephemeralcontainers", "--patch", fmt.Sprintf(`{"spec": {"ephemeralContainers": [
			{"name": "call", "image": %q, "args": ["job", "-url", "http://server"], "securityContext": {"runAsUser": %d, "runAsGroup": %[2]d}}]}}`,
			harness.AppImage(), mesh.ProxyUID))
		pod.AwaitMetric("weir_requests_total", toServer(s.Namespace, harness.Labels{"status_class": "2xx"}), 1)
	}
}

// Without cluster DNS the sidecar finds no controller, and is ready only after 5 s.
// It cannot secure a call, so it makes none.
func lateSidecar(s *stage) {
	const failedCall = 70
	url := "http://" + clusterIP(s.Namespace, "server")
	s.StartPod("late", runOnce, harness.WithArgs("job", "-url", url), func(pod *corev1.PodTemplateSpec) { pod.Spec.DNSPolicy = corev1.DNSDefault })
	s.StartPod("cut-off", harness.Serving(), func(pod *corev1.PodTemplateSpec) { pod.Spec.DNSPolicy = corev1.DNSDefault })
	pod := s.AwaitPod("late", (*harness.Pod).Ended)
	app, sidecar := s.expectExit(pod, harness.AppContainer, failedCall), s.expectExit(pod, mesh.ProxyContainer, 0)
	if app.StartedAt.Sub(sidecar.StartedAt.Time) < 4*time.Second {
		s.t.Errorf("the sidecar started at %s and the application at %s", sidecar.StartedAt, app.StartedAt)
	}

	// Such a sidecar refuses its callers, so its pod must get none.
	cutOff := s.AwaitPod("cut-off", func(pod *harness.Pod) bool { return pod.Container(harness.AppContainer).Ready })
	if got := s.Pod("server").Dial(request(at(cutOff.Status.PodIP, wire.TrafficPort)))[0]; got != (wire.Outcome{End: wire.Refused}) {
		s.t.Errorf("its caller got %+v", got)
	}
	if s.Pods("app=cut-off")[0].Container(mesh.ProxyContainer).Ready {
		s.t.Error("a sidecar that has never had its rules is ready")
	}
}

// The API server calls webhooks in the order of their configurations' names.
func secondWebhook(s *stage) {
	chain, key, err := cert.GenerateSelfSignedCertKey("webhook."+s.Name+".svc", nil, nil)
	if err != nil {
		s.t.Fatal(err)
	}
	agent := harness.PodTemplate("agent", harness.Serving()).Spec.Containers[0]
	agent.Name, agent.RestartPolicy = "agent", new(corev1.ContainerRestartPolicyAlways)
	containers, err := json.Marshal([]corev1.Container{callingContainer(), agent})
	if err != nil {
		s.t.Fatal(err)
	}
	s.StartPod("webhook", harness.Unmeshed(), harness.WithArgs("webhook"),
		harness.WithEnv("CERT", string(chain)), harness.WithEnv("KEY", string(key)), harness.WithEnv("CONTAINERS", string(containers)))
	applyService(s.Namespace, "webhook", "selector: {app: webhook}, ports: [{port: 443, targetPort: 8080}]")
	s.Pod("webhook")

	orders := []string{"a-before-weir", "z-after-weir"}
	for _, order := range orders {
		s.t.Cleanup(func() { s.Kubectl("delete", "mutatingwebhookconfiguration", order) })
		s.Apply(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: %[1]s}
webhooks:
  - name: setup.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 5
    objectSelector: {matchLabels: {app: %[1]s}}
    rules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}]
    clientConfig: {service: {namespace: %s, name: webhook}, caBundle: %s}`, order, s.Name, base64.StdEncoding.EncodeToString(chain)))
		harness.Eventually(s.t, "the second webhook to be called", func() error {
			pod, err := admitPod(s.t, s.c, s.Name, harness.WithLabel("app", order))
			if err == nil && !slices.Contains(initContainers(pod), "setup") {
				return fmt.Errorf("a pod gets %v", initContainers(pod))
			}
			return err
		})
		governPods(s.Namespace, order, "mtls: Strict") // so that only a relayed probe can make the agent ready
		s.StartPod(order)
	}
	for _, order := range orders {
		pod := s.Pod(order)
		if got, want := initContainers(pod.Pod), []string{mesh.InitContainer, mesh.ProxyContainer, "setup", "agent"}; !slices.Equal(got, want) {
			s.t.Errorf("%s has %v, want %v", order, got, want)
		}
		s.expectExit(pod, "setup", 0)
		pod.AwaitMetric("weir_requests_total", toServer(s.Namespace, nil), 1)
	}
}

func callAfterStop(s *stage) {
	s.StartPod("stopping", harness.WithArgs("job", "-url", "http://server", "-after-stop", "20s"), func(pod *corev1.PodTemplateSpec) {
		pod.Finalizers = []string{"example.com/keep-the-status"}
		pod.Spec.TerminationGracePeriodSeconds = new(int64(100))
	})
	s.t.Cleanup(func() { s.Kubectl("patch", "pod", "stopping", "--patch", `{"metadata": {"finalizers": null}}`) })
	s.Pod("stopping")
	s.AwaitPod("stopping", func(pod *harness.Pod) bool { return pod.Logs(harness.AppContainer) != "" })
	s.Kubectl("delete", "pod", "stopping", "--wait=false")

	pod := s.AwaitPod("stopping", (*harness.Pod).Ended)
	app, sidecar := s.expectExit(pod, harness.AppContainer, 0), s.expectExit(pod, mesh.ProxyContainer, 0)
	if after := sidecar.FinishedAt.Sub(app.FinishedAt.Time); after < 0 || after > 30*time.Second {
		s.t.Errorf("the sidecar left %s after the application, with 80 s of grace left", after)
	}
}

// firstExit returns nil if the container has restarted, or the watch has ended, with none shown.
func firstExit(changes watch.Interface, container string) *corev1.ContainerStateTerminated {
	for change := range changes.ResultChan() {
		if pod, isPod := change.Object.(*corev1.Pod); isPod {
			status := (&harness.Pod{Pod: pod}).Container(container)
			if end := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated); end != nil || status.RestartCount > 0 {
				return end
			}
		}
	}
	return nil
}

func crashedSidecar(s *stage) {
	s.StartPod("crash")
	s.expectServed(s.Pod("crash"))
	// The kubelet may remove the dead container as soon as it has started the next, and its exit code with it.
	changes, err := s.c.API.CoreV1().Pods(s.Name).Watch(s.t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=crash", TimeoutSeconds: new(int64(300))})
	if err != nil {
		s.t.Fatal(err)
	}
	defer changes.Stop()
	s.Kubectl("patch", "pod", "crash", "--subresource", "ephemeralcontainers", "--patch", fmt.Sprintf(`{"spec": {"ephemeralContainers": [
		{"name": "abort", "image": %q, "args": ["abort"], "targetContainerName": %q, "securityContext": {"runAsUser": %d}}]}}`,
		harness.AppImage(), mesh.ProxyContainer, mesh.ProxyUID))
	pod := s.AwaitPod("crash", func(pod *harness.Pod) bool {
		sidecar := pod.Container(mesh.ProxyContainer)
		return sidecar.RestartCount == 1 && sidecar.Ready
	})
	if end := firstExit(changes, mesh.ProxyContainer); end == nil || end.ExitCode == 0 {
		s.t.Errorf("the sidecar did not crash: %v", end)
	}
	if pod.Container(harness.AppContainer).RestartCount > 0 {
		s.t.Error("the application was restarted too")
	}
	s.expectServed(pod)
}

func annotatedPod(s *stage) {
	server := s.Pod("server")
	s.StartPod("annotated",
		harness.WithAnnotation("weirmesh.io/skip-outbound-ports", "1"),
		harness.WithAnnotation("weirmesh.io/skip-outbound-cidrs", server.Status.PodIPs[1].IP+"/128"),
		harness.WithAnnotation("weirmesh.io/proxy-workers", "2"),
		harness.WithAnnotation("weirmesh.io/proxy-log-level", "debug"),
		harness.WithAnnotation("weirmesh.io/proxy-memory-limit", "64Mi"))
	pod := s.Pod("annotated")
	s.expectServed(pod)
	// Nothing listens at these, and only a dial that bypasses the sidecar is refused.
	for address, want := range map[string]wire.End{
		server.Status.PodIP + ":1":               wire.Refused,
		server.Status.PodIP + ":2":               wire.Reset,
		"[" + server.Status.PodIPs[1].IP + "]:2": wire.Refused,
	} {
		if got := pod.Dial(harness.Dial{Address: address})[0]; got.End != want {
			s.t.Errorf("%s gives %+v, want %s", address, got, want)
		}
	}
	s.AwaitPod("annotated", func(pod *harness.Pod) bool { return strings.Contains(pod.Logs(mesh.ProxyContainer), `"level":"DEBUG"`) })
	log := pod.Logs(mesh.ProxyContainer)
	for _, want := range []string{`"workers":2`, fmt.Sprintf(`"maxBufferBytes":%d`, 64<<20/4)} {
		if !strings.Contains(log, want) {
			s.t.Errorf("the sidecar's log lacks %s:\n%s", want, log)
		}
	}
}

func ipv6Off(s *stage) {
	s.StartPod("ipv4", func(pod *corev1.PodTemplateSpec) {
		pod.Spec.SecurityContext = &corev1.PodSecurityContext{Sysctls: []corev1.Sysctl{{Name: "net.ipv6.conf.all.disable_ipv6", Value: "1"}}}
	})
	pod := s.Pod("ipv4")
	s.expectServed(pod)
	if got := pod.Dial(harness.Dial{Address: "[::1]:1"})[0]; got.End == wire.Refused {
		s.t.Error("the pod still has IPv6")
	}
}

// Each flood asks for several times what the smallest sidecar may hold.
func overloadedSidecar(s *stage) {
	s.Server("sink", 1, harness.Unmeshed())
	s.StartPod("flood", harness.WithAnnotation("weirmesh.io/proxy-memory-limit", "32Mi"))
	s.Workload("sink").AwaitReady()
	pod := s.Pod("flood")
	for name, flood := range map[string]harness.Dial{
		"unfinished heads": {Copies: 1000, Send: "GET / HTTP/1.1\r\nCookie: ", Padding: 100 << 10},
		"connections":      {Copies: 5000, Send: "GET /?work=10s HTTP/1.1\r\nHost: test\r\n\r\n"},
	} {
		flood.Address, flood.Timeout = clusterIP(s.Namespace, "sink")+":80", 8*time.Second
		refusals := func() float64 {
			return pod.Metrics().Sum("weir_errors_total", harness.Labels{"cause": "out_of_resources"})
		}
		before, ends := refusals(), map[wire.End]int{}
		for _, outcome := range pod.Dial(flood) {
			ends[outcome.End]++
		}
		s.t.Logf("%s ended %v", name, ends)
		if refusals() <= before || ends[wire.Reset]+ends[wire.Closed] == 0 || ends[wire.TimedOut] == 0 {
			s.t.Errorf("of the %s, want some refused for want of resources and some held, got %v", name, ends)
		}
		harness.Eventually(s.t, "the sidecar to serve again", func() error {
			if report := pod.Load(harness.Load{URL: "http://server", Callers: 10}); report.Failed() > 0 {
				return fmt.Errorf("got %+v", report)
			}
			return nil
		})
	}
	if sidecar := s.Pod("flood").Container(mesh.ProxyContainer); sidecar.RestartCount > 0 {
		s.t.Errorf("the sidecar has restarted: %v", &sidecar)
	}
}

//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/internal/inject"
	"github.com/weirmesh/weir/internal/mesh"
)

// admitPod returns a pod as admission would leave it, and stores nothing.
func admitPod(t *testing.T, c *harness.Cluster, namespace string, options ...harness.Option) (*corev1.Pod, error) {
	template := harness.PodTemplate("trial", options...)
	template.Name = "trial"
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	return c.API.CoreV1().Pods(namespace).Create(context.WithoutCancel(t.Context()), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
}

// refusal returns an error unless admission refuses the pod for the given cause.
func refusal(t *testing.T, c *harness.Cluster, namespace, cause string, options ...harness.Option) error {
	if _, err := admitPod(t, c, namespace, options...); err == nil || !strings.Contains(err.Error(), cause) {
		return fmt.Errorf("want a refusal with %q, got: %w", cause, err)
	}
	return nil
}

func initContainers(pod *corev1.Pod) (names []string) {
	for _, container := range pod.Spec.InitContainers {
		names = append(names, container.Name)
	}
	return names
}

func hasSidecar(pod *corev1.Pod) bool {
	return slices.Contains(initContainers(pod), mesh.ProxyContainer)
}

func TestOnlyPodsThatOptInAreInjected(t *testing.T) {
	t.Parallel()
	c := harness.Connect(t)
	meshed, plain := c.MeshedNamespace().Name, c.Namespace(nil).Name
	for _, want := range []struct {
		namespace, label string
		sidecar          bool
	}{
		{meshed, "", true},
		{meshed, inject.Enabled, true},
		{meshed, inject.Disabled, false},
		{plain, "", false},
		{plain, inject.Enabled, true},
		{metav1.NamespaceSystem, inject.Enabled, false},
		{harness.SystemNamespace, inject.Enabled, false},
	} {
		var options []harness.Option
		if want.label != "" {
			options = append(options, harness.WithLabel(inject.Label, want.label))
		}
		if pod, err := admitPod(t, c, want.namespace, options...); err != nil || hasSidecar(pod) != want.sidecar {
			t.Errorf("want %+v, got sidecar %t and error %v", want, hasSidecar(pod), err)
		}
	}
}

func TestPodThatIsAdmittedAgainHasTheSidecarOnceAndFirst(t *testing.T) {
	t.Parallel()
	c := harness.Connect(t)
	ns := c.MeshedNamespace().Name
	first, err := admitPod(t, c, ns)
	if err != nil {
		t.Fatal(err)
	}
	second, err := admitPod(t, c, ns, func(pod *corev1.PodTemplateSpec) {
		pod.Spec = first.Spec
		pod.Spec.InitContainers = slices.Insert(pod.Spec.InitContainers, 0, corev1.Container{Name: "later", Image: harness.AppImage()})
	})
	got := initContainers(second)
	if want := []string{mesh.InitContainer, mesh.ProxyContainer, "later"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v and error %v, want %v", got, err, want)
	}
}

func TestPodsThatCannotBeMeshedAreSkippedWithAWarning(t *testing.T) {
	t.Parallel()
	c := harness.Connect(t)
	ns := c.MeshedNamespace()
	ns.AllowPrivileged()
	for reason, option := range map[string]harness.Option{
		"host's network": func(pod *corev1.PodTemplateSpec) { pod.Spec.HostNetwork = true },
		"istio-proxy":    func(pod *corev1.PodTemplateSpec) { pod.Spec.Containers[0].Name = "istio-proxy" },
	} {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "trial"}, Spec: harness.PodTemplate("trial", option).Spec}
		result := c.API.CoreV1().RESTClient().Post().Namespace(ns.Name).Resource("pods").Param("dryRun", metav1.DryRunAll).Body(pod).Do(t.Context())
		if err := result.Into(pod); err != nil || hasSidecar(pod) ||
			!strings.Contains(pod.Annotations[inject.SkippedAnnotation], reason) || !strings.Contains(fmt.Sprint(result.Warnings()), reason) {
			t.Errorf("%s gives sidecar %t, annotations %v, warnings %v and error %v", reason, hasSidecar(pod), pod.Annotations, result.Warnings(), err)
		}
	}
}

func TestAnnotationsChooseTheImageAndResourcesAndAreLeftAsTheyWere(t *testing.T) {
	t.Parallel()
	c := harness.Connect(t)
	annotations := map[string]string{
		"prometheus.io/scrape":             "true",
		"prometheus.io/port":               "9090",
		"weirmesh.io/proxy-image":          "local.test/weir-proxy:canary",
		"weirmesh.io/proxy-cpu-request":    "30m",
		"weirmesh.io/proxy-cpu-limit":      "40m",
		"weirmesh.io/proxy-memory-request": "50Mi",
		"weirmesh.io/proxy-memory-limit":   "60Mi",
	}
	pod, err := admitPod(t, c, c.MeshedNamespace().Name, func(pod *corev1.PodTemplateSpec) { pod.Annotations = annotations })
	if err != nil || !hasSidecar(pod) || !maps.Equal(pod.Annotations, annotations) {
		t.Fatalf("got %v with annotations %v and error %v", initContainers(pod), pod.Annotations, err)
	}
	for _, added := range pod.Spec.InitContainers {
		r := added.Resources
		got := fmt.Sprintln(added.Image, r.Requests.Cpu(), r.Limits.Cpu(), r.Requests.Memory(), r.Limits.Memory())
		image := "local.test/weir-proxy:canary"
		if added.Name == mesh.InitContainer { // which must know how to wait for the agent
			image = harness.Registry + "/weir-proxy:" + harness.Tag
		}
		if want := image + " 30m 40m 50Mi 60Mi\n"; got != want {
			t.Errorf("%s has %s, want %s", added.Name, got, want)
		}
	}
}

func TestIngressControllerOfTheManualIsMeshedWithItsPortsSkipped(t *testing.T) {
	t.Parallel()
	c := harness.Connect(t)
	page, err := os.ReadFile(harness.Path("docs/guides/before-you-mesh.md"))
	if err != nil {
		t.Fatal(err)
	}
	_, example, _ := strings.Cut(string(page), "```yaml pod-template\n")
	example, _, _ = strings.Cut(example, "```")
	c.MeshedNamespace() // waits for the webhook
	pod, err := admitPod(t, c, c.Namespace(nil).Name, func(pod *corev1.PodTemplateSpec) {
		if err := yaml.UnmarshalStrict([]byte(example), pod); err != nil {
			t.Fatal(err)
		}
	})
	if err != nil || !hasSidecar(pod) || !strings.Contains(strings.Join(pod.Spec.InitContainers[0].Args, " "), "80,443,8443") {
		t.Errorf("got %v and error %v", pod.Spec.InitContainers, err)
	}
}

func TestRefusedPodsAreToldWhy(t *testing.T) {
	t.Parallel()
	c := harness.Connect(t)
	ns, user := c.MeshedNamespace().Name, new(int64(mesh.ProxyUID))
	if err := errors.Join(
		refusal(t, c, ns, `weirmesh.io/skip-outbound-ports: "smtp"`, harness.WithAnnotation("weirmesh.io/skip-outbound-ports", "smtp")),
		refusal(t, c, ns, "want enabled or disabled", harness.WithLabel(inject.Label, "false")),
		refusal(t, c, ns, "change runAsUser", func(pod *corev1.PodTemplateSpec) {
			pod.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsUser: user}
		}),
		refusal(t, c, ns, "change runAsUser", func(pod *corev1.PodTemplateSpec) {
			pod.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{RunAsUser: user}
		}),
	); err != nil {
		t.Error(err)
	}
}

func withInitContainerMode() harness.Option {
	return harness.WithAnnotation("weirmesh.io/redirect-mode", string(inject.InitContainer))
}

func TestPodSecurityForbidsOnlyTheInitContainerModeAndTheAdviceWorks(t *testing.T) {
	t.Parallel()
	c := harness.Connect(t)
	ns := c.MeshedNamespace()
	for _, level := range []string{"baseline", "restricted"} {
		c.Kubectl("label", "namespace", ns.Name, harness.PodSecurityLabel+"="+level, "--overwrite")
		harness.Eventually(t, "the level, and advice on it", func() (err error) {
			for _, advice := range []string{"enforces the " + level, "use the mode NodeAgent", "enforce=privileged"} {
				err = errors.Join(err, refusal(t, c, ns.Name, advice, withInitContainerMode()))
			}
			return errors.Join(err, refusal(t, c, ns.Name, `PodSecurity "`+level, harness.WithNetAdmin()))
		})
		if pod, err := admitPod(t, c, ns.Name); err != nil || !hasSidecar(pod) {
			t.Errorf("under %s a pod gets %v and error %v", level, initContainers(pod), err)
		}
	}
	ns.AllowPrivileged()
	harness.Eventually(t, "the advice to work", func() error {
		_, err := admitPod(t, c, ns.Name, withInitContainerMode())
		return err
	})
}

func TestInjectedPodFitsAResourceQuotaAndALimitRange(t *testing.T) {
	t.Parallel()
	c := harness.Connect(t)
	ns := c.MeshedNamespace()
	expectAdmitted := func(options ...harness.Option) {
		t.Helper()
		if pod, err := admitPod(t, c, ns.Name, options...); err != nil || !hasSidecar(pod) {
			t.Errorf("got %v and error %v", initContainers(pod), err)
		}
	}
	ns.Kubectl("create", "quota", "compute", "--hard", "requests.cpu=4,limits.cpu=4,requests.memory=4Gi,limits.memory=4Gi")
	harness.Eventually(t, "the quota to apply, and to the application alone", func() error {
		return refusal(t, c, ns.Name, "limits.cpu for: app;")
	})
	expectAdmitted(func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("64Mi"),
		}
	})

	// The application takes these as its defaults. The sidecar's own limit is above them.
	ns.Apply("{apiVersion: v1, kind: LimitRange, metadata: {name: small}, spec: {limits: [{type: Container, max: {cpu: 500m, memory: 512Mi}, defaultRequest: {cpu: 100m}}]}}")
	harness.Eventually(t, "the range to apply", func() error { return refusal(t, c, ns.Name, "maximum cpu usage per Container is 500m") })
	expectAdmitted(harness.WithAnnotation("weirmesh.io/proxy-cpu-limit", "500m"))
}

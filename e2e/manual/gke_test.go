package manual

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/yuin/goldmark/ast"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/internal/inject"
	"github.com/weirmesh/weir/internal/mesh"
)

// example returns the first fenced block on the page of platforms that holds a text.
func example(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(root, "docs/reference/platforms.md")
	p := parsePage(path, read(t, path))
	for _, block := range nodes[*ast.FencedCodeBlock](p.tree) {
		if content := string(block.Lines().Value(p.source)); strings.Contains(content, text) {
			return content
		}
	}
	t.Fatalf("%s has no example with %q", path, text)
	return ""
}

func TestBackendConfigOfTheManualChecksWhatTheRelayedProbeDoes(t *testing.T) {
	var (
		container corev1.Container
		service   corev1.Service
		backend   struct {
			Metadata metav1.ObjectMeta
			Spec     struct {
				HealthCheck struct {
					Type, RequestPath string
					Port              uint16
				}
			}
		}
		named struct{ Default string }
	)
	must(t, yaml.UnmarshalStrict([]byte(example(t, "readinessProbe")), &container))
	must(t, yaml.UnmarshalStrict([]byte(example(t, "kind: Service")), &service))
	must(t, yaml.Unmarshal([]byte(example(t, "kind: BackendConfig")), &backend))
	must(t, json.Unmarshal([]byte(service.Annotations["cloud.google.com/backend-config"]), &named))
	if named.Default != backend.Metadata.Name || service.Namespace != backend.Metadata.Namespace {
		t.Errorf("the Service in %s names %q, and the BackendConfig is %v", service.Namespace, named.Default, backend.Metadata)
	}

	spec := injected(t, &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{container}}}).Spec
	get := spec.Containers[0].ReadinessProbe.HTTPGet
	if get.Port.IntValue() != mesh.AdminPort {
		t.Fatalf("the probe is on port %s, so GKE needs no BackendConfig", &get.Port)
	}
	env := spec.InitContainers[1].Env
	probes, err := mesh.ParseProbes(env[slices.IndexFunc(env, func(v corev1.EnvVar) bool { return v.Name == mesh.ProbesVariable })].Value)
	must(t, err)
	probe, check := probes[get.Path], backend.Spec.HealthCheck
	if check.Type != "HTTP" || probe.Kind != mesh.ProbeHTTP || check.RequestPath != probe.Path || check.Port != probe.Port ||
		service.Spec.Ports[0].TargetPort.IntValue() != int(check.Port) {
		t.Errorf("the load balancer checks %+v, the sidecar %+v, and the Service has %v", check, probe, service.Spec.Ports)
	}
}

func injected(t *testing.T, pod *corev1.Pod) *corev1.Pod {
	t.Helper()
	result, err := inject.Pod(pod, &corev1.Namespace{}, inject.Config{})
	must(t, err)
	operations, err := json.Marshal(result.Patch)
	must(t, err)
	patch, err := jsonpatch.DecodePatch(operations)
	must(t, err)
	text, err := json.Marshal(pod)
	must(t, err)
	text, err = patch.Apply(text)
	must(t, err)
	patched := new(corev1.Pod)
	must(t, json.Unmarshal(text, patched))
	return patched
}

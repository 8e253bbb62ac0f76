package inject

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/internal/golden"
	"github.com/weirmesh/weir/internal/mesh"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, file string) string {
	t.Helper()
	text, err := os.ReadFile(file)
	must(t, err)
	return string(text)
}

func decode(t *testing.T, text string) *corev1.Pod {
	t.Helper()
	var pod corev1.Pod
	must(t, yaml.Unmarshal([]byte(text), &pod))
	return &pod
}

func decide(t *testing.T, pod string, namespace *corev1.Namespace) (Result, error) {
	t.Helper()
	config, err := LoadConfig("testdata/sidecar.yaml", "weir-controller.weir-system.svc:16010")
	must(t, err)
	return Pod(decode(t, pod), namespace, config)
}

// admit returns the pod as the API server would patch it.
func admit(t *testing.T, pod string) (string, Result) {
	t.Helper()
	result, err := decide(t, pod, &corev1.Namespace{})
	must(t, err)
	operations, err := json.Marshal(result.Patch)
	must(t, err)
	patch, err := jsonpatch.DecodePatch(operations)
	must(t, err)
	text, err := yaml.YAMLToJSON([]byte(pod))
	must(t, err)
	text, err = patch.Apply(text)
	must(t, err)
	text, err = yaml.JSONToYAML(text)
	must(t, err)
	return string(text), result
}

func TestPatchedPodsMatchTheGoldenFilesAndASecondPassChangesNothing(t *testing.T) {
	for _, name := range []string{"bare", "annotated", "host-network"} {
		t.Run(name, func(t *testing.T) {
			got, _ := admit(t, read(t, "testdata/"+name+".pod.yaml"))
			golden.Check(t, "testdata/"+name+".golden.yaml", got)
			if _, again := admit(t, got); len(again.Patch) > 0 {
				t.Errorf("a second pass gives %v", again.Patch)
			}
		})
	}
}

func TestInitContainerOfALaterWebhookEndsUpAfterTheSidecar(t *testing.T) {
	for at := range 3 {
		pod := decode(t, read(t, "testdata/bare.golden.yaml"))
		pod.Spec.InitContainers = slices.Insert(pod.Spec.InitContainers, at, corev1.Container{Name: "later"})
		text, err := yaml.Marshal(pod)
		must(t, err)
		got, _ := admit(t, string(text))
		want := decode(t, read(t, "testdata/bare.golden.yaml")).Spec.InitContainers
		want = append(want, corev1.Container{Name: "later"})
		if !reflect.DeepEqual(decode(t, got).Spec.InitContainers, want) {
			t.Errorf("with it at %d the pod becomes:\n%s", at, got)
		}
	}
}

func TestPodsThatCannotBeMeshedAreSkippedVisibly(t *testing.T) {
	for reason, pod := range map[string]string{
		"host's network": "{metadata: {}, spec: {hostNetwork: true}}",
		"Linux":          "{metadata: {}, spec: {os: {name: windows}}}",
		"static pod":     "{metadata: {annotations: {kubernetes.io/config.mirror: x}}}",
		"istio-proxy":    "{metadata: {}, spec: {containers: [{name: istio-proxy}]}}",
		"linkerd-proxy":  "{metadata: {}, spec: {initContainers: [{name: linkerd-proxy}]}}",
	} {
		got, result := admit(t, pod)
		if result.Outcome != Skipped || !strings.Contains(strings.Join(result.Warnings, ""), reason) ||
			!strings.Contains(decode(t, got).Annotations[SkippedAnnotation], reason) || strings.Contains(got, "weir-proxy") {
			t.Errorf("%s gives %+v", pod, result)
		}
	}
}

func annotated(entries string) string { return "metadata: {annotations: {" + entries + "}}" }

func TestRefusalsNameTheCause(t *testing.T) {
	cases := map[string]string{
		"metadata: {labels: {weirmesh.io/inject: 'false'}}":                                  "want enabled or disabled",
		"spec: {securityContext: {runAsUser: 59777}, containers: [{name: app}]}":             `"app" runs as user 59777`,
		"spec: {initContainers: [{name: setup, securityContext: {runAsUser: 59777}}]}":       `"setup" runs as user 59777`,
		"spec: {containers: [{name: app, ports: [{containerPort: 16020}]}]}":                 "port 16020",
		"spec: {containers: [{name: weir-proxy}]}":                                           "name weir-proxy is reserved",
		"spec: {volumes: [{name: weir-credentials}]}":                                        "name weir-credentials is reserved",
		"spec: {initContainers: [{name: weir-init}, {name: weir-proxy}, {name: kuma-init}]}": "kuma-init",
		annotated("weirmesh.io/proxy-cpu-request: '2', weirmesh.io/proxy-cpu-limit: '1'"):    "2 is above weirmesh.io/proxy-cpu-limit",
	}
	for name, values := range map[string][]string{
		"skip-outbound-ports":        {"0", "65536", "http", "90-80", "80-", "-1", "--help"},
		"skip-outbound-cidrs":        {"10.0.0", "10.0.0.0/33", "::ffff:10.0.0.0/104"},
		"skip-inbound-ports":         {"0", "http"},
		"proxy-max-head-bytes":       {"1023", "16777217", "64KB", "9E"},
		"proxy-head-timeout":         {"10", "-1s", ""},
		"proxy-workers":              {"0", "257", "", "1.5"},
		"redirect-mode":              {"", "nodeagent"},
		"proxy-log-level":            {"trace"},
		"proxy-tracing":              {"off"},
		"proxy-tracing-endpoint":     {"", "otel:otlp"},
		"proxy-tracing-sample-ratio": {"", "5"},
		"proxy-image":                {"", "two words"},
		"proxy-cpu-request":          {"-1", "fast"},
		"proxy-memory-limit":         {"128m", "64MB", "0"},
	} {
		for _, value := range values {
			cases[annotated(prefix+name+": '"+value+"'")] = prefix + name + `: "` + value + `" is not valid: want `
		}
	}
	for pod, cause := range cases {
		if _, err := decide(t, pod, &corev1.Namespace{}); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s gives %v, want %q", pod, err, cause)
		}
	}
}

// A list that only the init container refused would leave the pod restarting for ever.
func TestSkipListIsRefusedAtTheInitContainersLimit(t *testing.T) {
	for name, entry := range map[string]string{"skip-outbound-ports": "25 ", "skip-outbound-cidrs": "10.0.0.1 "} {
		for count, refused := range map[int]bool{mesh.MaxSkipEntries: false, mesh.MaxSkipEntries + 1: true} {
			_, err := decide(t, annotated(prefix+name+": '"+strings.Repeat(entry, count)+"'"), &corev1.Namespace{})
			if (err != nil) != refused || refused && !strings.Contains(err.Error(), "up to 128") {
				t.Errorf("%d entries in %s give %v", count, name, err)
			}
		}
	}
}

func TestPodSecurityRefusalSaysWhatToDo(t *testing.T) {
	for level, refused := range map[string]bool{"privileged": false, "baseline": true, "restricted": true} {
		var namespace corev1.Namespace
		namespace.Labels = map[string]string{PodSecurityLabel: level}
		_, err := decide(t, "{}", &namespace)
		if (err != nil) != refused || (refused && !strings.Contains(err.Error(), PodSecurityLabel+"=privileged")) {
			t.Errorf("%s gives %v", level, err)
		}
	}
}

func TestMisspeltAnnotationIsAWarning(t *testing.T) {
	_, result := admit(t, "{spec: {}, "+annotated("weirmesh.io/proxy-worker: '2'")+"}")
	if result.Outcome != Injected || len(result.Warnings) != 1 || !strings.Contains(result.Warnings[0], "proxy-worker") {
		t.Errorf("got %s with warnings %q", result.Outcome, result.Warnings)
	}
}

func TestDefaultRequestGivesWayToAnAnnotatedLimit(t *testing.T) {
	got, _ := admit(t, "{spec: {}, "+annotated("weirmesh.io/proxy-cpu-limit: 10m")+"}")
	if r := decode(t, got).Spec.InitContainers[1].Resources; r.Requests.Cpu().MilliValue() != 10 || r.Limits.Cpu().MilliValue() != 10 {
		t.Errorf("got %v", r)
	}
}

func TestStrictMeshTellsTheSidecarWhereTheClusterIs(t *testing.T) {
	file := filepath.Join(t.TempDir(), "sidecar.yaml")
	must(t, os.WriteFile(file, []byte(read(t, "testdata/sidecar.yaml")+"strict: true\nclusterNetworks: [240.0.0.0/4, 'fd00::/8']"), 0o600))
	config, err := LoadConfig(file, "")
	must(t, err)
	got := strings.Join((&sidecar{Config: config}).proxyArgs(), " ")
	if want := "--strict --cluster-networks 240.0.0.0/4 --cluster-networks fd00::/8"; !strings.HasSuffix(got, want) {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestBadConfigNamesTheFileAndTheField(t *testing.T) {
	for _, c := range []struct{ from, to, want string }{
		{"logLevel: info", "logLevl: info", "logLevl"},
		{"logLevel: info", "logLevel: loud", "logLevel"},
		{", memory: 256Mi", "", "resources.limits.memory"},
		{"logLevel: info", "logLevel: info\nclusterNetworks: [10.0.0.1]", "10.0.0.1"},
		{"logLevel: info", "logLevel: info\nclusterNetworks: ['']", "clusterNetworks"},
		{"logLevel: info", "logLevel: info\nredirectMode: CNI", "redirectMode"},
		{"logLevel: info", "logLevel: info\ntracing: {endpoint: 'otel:0'}", "tracing.endpoint"},
		{"logLevel: info", "logLevel: info\ntracing: {sampleRatio: 5}", "tracing.sampleRatio"},
		{"logLevel: info", "logLevel: info\ntracing: {endpoint: 'https://otel'}", "tracing.caBundle"},
		{"logLevel: info", "logLevel: info\ntracing: {endpoint: 'https://otel', caBundle: BEGIN PRIVATE KEY}", "private key"},
		{"cpu: 20m", "cpu: 2", "resources.requests.cpu"},
	} {
		file := filepath.Join(t.TempDir(), "sidecar.yaml")
		must(t, os.WriteFile(file, []byte(strings.Replace(read(t, "testdata/sidecar.yaml"), c.from, c.to, 1)), 0o600))
		if _, err := LoadConfig(file, ""); err == nil || !strings.Contains(err.Error(), file) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q gives %v", c.to, err)
		}
	}
}

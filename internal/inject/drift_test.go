package inject

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

const (
	plainPod      = "{metadata: {annotations: {a: b}}, spec: {containers: [{name: app, readinessProbe: {tcpSocket: {port: 80}}}]}}"
	guaranteedPod = "{metadata: {annotations: {a: b}}, spec: {containers: [{name: app, resources: {limits: {cpu: 2, memory: 1Gi}, requests: {cpu: 2, memory: 1Gi}}}]}}"
	budgetedPod   = "{metadata: {annotations: {a: b}}, spec: {resources: {limits: {memory: 256Mi}}, containers: [{name: app}]}}"
)

// drift admits a pod, and has something change afterwards.
func drift(t *testing.T, manifest string, change func(*corev1.Pod, *Config)) string {
	t.Helper()
	text, _ := admit(t, manifest)
	pod := decode(t, text)
	config, err := LoadConfig("testdata/sidecar.yaml", "weir-controller.weir-system.svc:16010")
	must(t, err)
	change(pod, &config)
	differences, err := Drift(pod, config)
	must(t, err)
	var all []string
	for _, d := range differences {
		all = append(all, fmt.Sprintf("%s %s>%s%s", d.Setting, d.Has, d.Wants, map[bool]string{true: "?"}[d.TypicalOfAdmission]))
	}
	return strings.Join(all, ", ")
}

func TestDriftNamesWhatHasChangedAndNothingElse(t *testing.T) {
	quantity := resource.MustParse
	resize := func(r *corev1.ResourceRequirements) {
		r.Requests[corev1.ResourceMemory], r.Limits[corev1.ResourceMemory] = quantity("400Mi"), quantity("400Mi")
	}
	for name, c := range map[string]struct {
		pod    string
		change func(*corev1.Pod, *Config)
		want   string
	}{
		"the log":      {plainPod, func(_ *corev1.Pod, c *Config) { c.LogLevel, c.AccessLog = "debug", true }, "--access-log >true, --log-level info>debug"},
		"the redirect": {plainPod, func(_ *corev1.Pod, c *Config) { c.RedirectMode = NodeAgent }, "the redirect mode InitContainer>NodeAgent"},
		"tracing": {plainPod, func(_ *corev1.Pod, c *Config) { c.Tracing = Tracing{Endpoint: "http://otel:4318", SampleRatio: "0.5"} },
			"WEIR_TRACING_ENDPOINT >http://otel:4318/v1/traces, WEIR_TRACING_SAMPLE_RATIO >0.5"},
		"a limit":               {plainPod, func(_ *corev1.Pod, c *Config) { c.Resources.Limits["memory"] = quantity("1Gi") }, "limits.memory 256Mi>1Gi"},
		"no limit":              {plainPod, func(_ *corev1.Pod, c *Config) { delete(c.Resources.Limits, "cpu") }, "limits.cpu 1>?"},
		"a limit's spelling":    {plainPod, func(_ *corev1.Pod, c *Config) { c.Resources.Limits["memory"] = quantity("268435456") }, ""},
		"a pinned image":        {plainPod, func(p *corev1.Pod, _ *Config) { p.Annotations[prefix+"proxy-image"] = "old" }, "image local.test/weir-proxy:dev>old"},
		"the chart's image":     {plainPod, func(_ *corev1.Pod, c *Config) { c.Image = "new" }, ""},
		"the mesh's strictness": {plainPod, func(_ *corev1.Pod, c *Config) { c.Strict = true }, ""},
		"another webhook's variable": {plainPod, func(p *corev1.Pod, _ *Config) {
			p.Spec.InitContainers[1].Env = append(p.Spec.InitContainers[1].Env, corev1.EnvVar{Name: "AWS_REGION", Value: "x"})
		}, ""},
		"images always pulled":    {plainPod, func(p *corev1.Pod, _ *Config) { p.Spec.InitContainers[1].ImagePullPolicy = corev1.PullAlways }, "imagePullPolicy Always>IfNotPresent?"},
		"the sidecar resized":     {plainPod, func(p *corev1.Pod, _ *Config) { resize(&p.Spec.InitContainers[1].Resources) }, ""},
		"the application resized": {guaranteedPod, func(p *corev1.Pod, _ *Config) { resize(&p.Spec.Containers[0].Resources) }, ""},
		"a later webhook's sidecar": {guaranteedPod, func(p *corev1.Pod, _ *Config) {
			p.Spec.Containers = append(p.Spec.Containers, corev1.Container{Name: "b"})
		}, ""},
		"a guaranteed limit": {guaranteedPod, func(_ *corev1.Pod, c *Config) { c.Resources.Limits["memory"] = quantity("192Mi") },
			"limits.memory 256Mi>192Mi, requests.memory 256Mi>192Mi"},
		"a budget":         {budgetedPod, func(*corev1.Pod, *Config) {}, ""},
		"a budget resized": {budgetedPod, func(p *corev1.Pod, _ *Config) { resize(p.Spec.Resources); p.Generation = 2 }, ""},
	} {
		if got := drift(t, c.pod, c.change); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

// A new annotation fails this until it has a value here, and then if its effect is one that Drift cannot see.
func TestDriftSeesEveryAnnotationComeAndGo(t *testing.T) {
	values := map[string]string{
		"skip-inbound-ports": "25", "skip-outbound-ports": "25", "skip-outbound-cidrs": "10.0.0.0/8", "redirect-mode": "InitContainer",
		"proxy-workers": "2", "proxy-max-head-bytes": "1Mi", "proxy-head-timeout": "1s", "proxy-log-level": "warn", "proxy-access-log": "true",
		"proxy-endpoint-metrics": "true", "proxy-image": "old", "proxy-cpu-request": "300m", "proxy-cpu-limit": "300m",
		"proxy-memory-request": "200Mi", "proxy-memory-limit": "200Mi",
		"proxy-tracing": "false", "proxy-tracing-endpoint": "other:4317", "proxy-tracing-sample-ratio": "0.7",
	}
	config, err := LoadConfig("testdata/sidecar.yaml", "weir-controller.weir-system.svc:16010")
	must(t, err)
	config.RedirectMode, config.Tracing.Endpoint = NodeAgent, "otel:4317"
	for _, manifest := range []string{plainPod, guaranteedPod} {
		for key := range annotations {
			annotated := map[string]string{key: values[strings.TrimPrefix(key, prefix)]}
			for i, was := range []map[string]string{nil, annotated} {
				pod := decode(t, manifest)
				s, _, err := newSidecar(config, was)
				must(t, err)
				_, _, err = s.fitResources(pod)
				must(t, err)
				pod.Spec.InitContainers = []corev1.Container{s.initContainer(), s.proxyContainer(nil)}
				for j, is := range []map[string]string{nil, annotated} {
					pod.Annotations = is
					got, err := Drift(pod, config)
					// A size that an annotation once gave a Guaranteed pod could be the application's doing, and a pinned image is for another check.
					unseen := i > j && (key == prefix+"proxy-image" || manifest == guaranteedPod && (strings.HasSuffix(key, "-request") || strings.HasSuffix(key, "-limit")))
					if err != nil || len(got) > 0 != (i != j) && !unseen {
						t.Errorf("from %v to %v: got %v, %v", was, is, got, err)
					}
				}
			}
		}
	}
}

package inject

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
)

// admitWith returns a pod with these annotations as it would be stored.
func admitWith(t *testing.T, config Config, annotations map[string]string) *corev1.Pod {
	t.Helper()
	pod := decode(t, read(t, "testdata/bare.pod.yaml"))
	pod.Annotations = annotations
	result, err := Pod(pod, &corev1.Namespace{}, config)
	must(t, err)
	operations, err := json.Marshal(result.Patch)
	must(t, err)
	patch, err := jsonpatch.DecodePatch(operations)
	must(t, err)
	text, err := json.Marshal(pod)
	must(t, err)
	text, err = patch.Apply(text)
	must(t, err)
	return decode(t, string(text))
}

func TestScrapeAnnotationsNeverTouchAPodsOwn(t *testing.T) {
	type m = map[string]string
	for _, c := range []struct{ own, want m }{
		{nil, m{"prometheus.io/scrape": "true", "prometheus.io/port": "16020"}},
		{m{"a": "b"}, m{"a": "b", "prometheus.io/scrape": "true", "prometheus.io/port": "16020"}},
		{m{"prometheus.io/scrape": "false"}, m{"prometheus.io/scrape": "false"}},
		{m{"prometheus.io/path": "/stats"}, m{"prometheus.io/path": "/stats"}},
	} {
		if got := admitWith(t, Config{ScrapeAnnotations: true}, c.own).Annotations; !maps.Equal(got, c.want) {
			t.Errorf("%v became %v, want %v", c.own, got, c.want)
		}
	}
}

func TestAnnotationsTurnTheAccessLogAndEndpointMetricsOnAndOff(t *testing.T) {
	for name, on := range map[string]Config{"access-log": {AccessLog: true}, "endpoint-metrics": {EndpointMetrics: true}} {
		key := prefix + "proxy-" + name
		for _, c := range []struct {
			config      Config
			annotations map[string]string
			want        bool
		}{
			{Config{}, nil, false},
			{Config{}, map[string]string{key: "True"}, true},
			{on, nil, true},
			{on, map[string]string{key: "false"}, false},
		} {
			if args := admitWith(t, c.config, c.annotations).Spec.InitContainers[1].Args; slices.Contains(args, "--"+name) != c.want {
				t.Errorf("%+v gives %v", c, args)
			}
		}
		if _, _, err := newSidecar(Config{}, map[string]string{key: "yes"}); err == nil || !strings.Contains(err.Error(), key) {
			t.Errorf("a bad %s gives %v", key, err)
		}
	}
}

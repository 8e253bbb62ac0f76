//go:build e2e

package monitoring

import (
	"encoding/json"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/weirmesh/weir/internal/inject"
)

func TestChartsTracingReachesAPod(t *testing.T) {
	for values, want := range map[string][]string{
		"tracing=null":                       nil,
		"tracing.sampleRatio=1":              nil,
		"tracing.endpoint=otel.tracing:4317": {`"grpc://otel.tracing:4317"`, `"0.01"`},
		"tracing.endpoint=http://[fd00::1]:4318/,tracing.sampleRatio=0.25": {`"http://[fd00::1]:4318/v1/traces"`, `"0.25"`},
		"tracing.endpoint=otel,tracing.sampleRatio=5%":                     {`"grpc://otel:4317"`, `"0.05"`},
		"tracing.endpoint=otel,tracing.sampleRatio=0":                      {`RATIO","value":"0"`},
	} {
		config, err := inject.ParseConfig([]byte(render(t, values)["ConfigMap/weir-config"].Data["sidecar.yaml"]), "")
		must(t, err)
		result, err := inject.Pod(new(corev1.Pod), new(corev1.Namespace), config)
		must(t, err)
		patch, err := json.Marshal(result.Patch)
		must(t, err)
		if traced := strings.Contains(string(patch), "WEIR_TRACING"); traced != (want != nil) {
			t.Errorf("%s gives %s", values, patch)
		}
		for _, text := range want {
			if !strings.Contains(string(patch), text) {
				t.Errorf("%s gives no %s in %s", values, text, patch)
			}
		}
	}
}

func TestChartRefusesBadTracing(t *testing.T) {
	for values, want := range map[string]string{
		"tracing.endpoint=[fd00:::1]:4317":     "HOST:4317",
		"tracing.endpoint=otel:70000":          "HOST:4317",
		"tracing.endpoint=udp://otel:6831":     "HOST:4317",
		"tracing.endpoint=http://me:word@otel": "password",
		"tracing.endpoint=https://otel":        "tracing.caBundle",
		"tracing.sampleRatio=5":                "sampleRatio",
		"tracing.sampleRatio=1.5":              "sampleRatio",
	} {
		if out, err := helm(t, values); err == nil || !strings.Contains(out, want) {
			t.Errorf("%s gives %v, want %q: %.300s", values, err, want, out)
		}
	}
}

package inject

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weirmesh/weir/internal/testpki"
)

func TestAnnotationsOverrideTheChartsTracing(t *testing.T) {
	roots := strings.ReplaceAll(testpki.NewRoot().CertPEM(), "\n", "\r\n")
	for _, c := range []struct{ chart, annotation, want string }{
		{"{}", "proxy-tracing: 'true'", ""},
		{"{endpoint: otel}", "proxy-tracing: 'false'", ""},
		{"{endpoint: otel}", "proxy-tracing: 'true'", "grpc://otel:4317 0.01"},
		{"{endpoint: otel, sampleRatio: 0}", "proxy-tracing: 'true'", "grpc://otel:4317 0"},
		{"{endpoint: otel, sampleRatio: 0.1}", "proxy-tracing-sample-ratio: 50%", "grpc://otel:4317 0.5"},
		{"{sampleRatio: 0.1}", "proxy-tracing-endpoint: 'ours:4318'", "http://ours:4318/v1/traces 0.1"},
		{fmt.Sprintf("{caBundle: %q}", "\ufeff"+roots), "proxy-tracing-endpoint: 'grpcs://ours'", "grpcs://ours:4317 0.01 " + roots},
	} {
		config, err := ParseConfig([]byte(read(t, "testdata/sidecar.yaml")+"tracing: "+c.chart), "")
		must(t, err)
		s, _, err := newSidecar(config, decode(t, annotated(prefix+c.annotation)).Annotations)
		must(t, err)
		var got []string
		for _, v := range s.proxyContainer(nil).Env {
			if strings.HasPrefix(v.Name, "WEIR_TRACING_") {
				got = append(got, v.Value)
			}
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s and %s give %q, want %q", c.chart, c.annotation, got, c.want)
		}
	}
}

//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/internal/mesh"
)

// The types of OTLP's JSON, as far as the test reads it.
type (
	otlpAttributes []struct {
		Key   string
		Value struct{ StringValue string }
	}
	otlpSpan struct {
		TraceID, SpanID, ParentSpanID, Name string
		Attributes                          otlpAttributes
		resource                            otlpAttributes
	}
	otlpBatch struct {
		ResourceSpans []struct {
			Resource   struct{ Attributes otlpAttributes }
			ScopeSpans []struct{ Spans []otlpSpan }
		}
	}
)

func (all otlpAttributes) get(key string) string {
	for _, a := range all {
		if a.Key == key {
			return a.Value.StringValue
		}
	}
	return ""
}

func spansIn(log string) (all []otlpSpan, _ error) {
	for line := range strings.Lines(log) {
		var batch otlpBatch
		if err := json.Unmarshal([]byte(line), &batch); err != nil {
			return nil, fmt.Errorf("%w in %s", err, line)
		}
		for _, r := range batch.ResourceSpans {
			for _, scope := range r.ScopeSpans {
				for _, s := range scope.Spans {
					s.resource = r.Resource.Attributes
					all = append(all, s)
				}
			}
		}
	}
	return all, nil
}

// drawBelow has a line for each span of a trace, indented by its depth. It leaves out dials, which depend on what is warm.
func drawBelow(all []otlpSpan, trace, parent, indent string) (lines []string) {
	for _, s := range all {
		if s.TraceID == trace && s.ParentSpanID == parent && s.Name != "dial" {
			lines = append(lines, strings.TrimRight(fmt.Sprintf("%s%s: %s %s", indent, s.resource.get("service.name"), s.Name, s.Attributes.get("weir.caller.workload")), " "))
			lines = append(lines, drawBelow(all, trace, s.SpanID, indent+" ")...)
		}
	}
	return lines
}

func tracedTo(endpoint string) harness.Option {
	return func(pod *corev1.PodTemplateSpec) {
		harness.WithAnnotation("weirmesh.io/proxy-tracing-endpoint", endpoint)(pod)
		harness.WithAnnotation("weirmesh.io/proxy-tracing-sample-ratio", "1")(pod)
	}
}

func runsCollector(pod *corev1.PodTemplateSpec) {
	app := &pod.Spec.Containers[0]
	app.Image = harness.Registry + "/weir-collector:" + harness.Tag
	app.ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(4318)}}, PeriodSeconds: 1}
}

// Every sidecar samples all that it can, and the collector's too, so a span that came of an export would show.
func TestCallThroughThreeServicesIsOneTraceInAStrictCollector(t *testing.T) {
	t.Parallel()
	ns := harness.Connect(t).MeshedNamespace()
	governPods(ns, "collector", "mtls: Strict")
	applyService(ns, "collector", "selector: {app: collector}, ports: [{name: a, port: 4317}, {name: b, port: 4318}]")
	overGRPC, overHTTP := tracedTo("collector."+ns.Name+":4317"), tracedTo("http://collector:4318")
	collector := ns.Deploy("collector", 1, runsCollector, overGRPC)
	front := ns.Server("front", 1, overGRPC)
	ns.Server("middle", 1, overHTTP)
	back := ns.Server("back", 1, overGRPC)
	ns.Apply(`{apiVersion: weirmesh.io/v1alpha1, kind: ServicePolicy, metadata: {name: back}, spec: {targetRefs: [{name: back}],
  pool: {maxConnections: 1}, onDisconnect: Drain}}`)
	ns.AwaitReady()

	// This pod ends at once, so its spans come only by the flush at shutdown.
	ns.StartPod("job", overGRPC, runOnce, harness.WithArgs("job", "-url", front.URL("/chain?via=middle&via=back&key=secret")))
	// One request waits behind the other, and both callers leave before the endpoint has answered.
	const slowTrace, slowParent = "5ca1ab1e0000000000000000deadbeef", "00000000c0ffee01"
	front.Pod().Load(harness.Load{
		URL: back.URL("/?work=3s"), Header: "traceparent: 00-" + slowTrace + "-" + slowParent + "-01", Callers: 2, Requests: 2, Timeout: 2 * time.Second,
	})

	in := "." + ns.Name
	want := []string{
		"job: GET front" + in,
		" job: GET front" + in,
		"  front: GET front job",
		"   front: application",
		"    front: GET middle" + in,
		"     front: GET middle" + in,
		"      middle: GET middle front",
		"       middle: application",
		"        middle: GET back" + in,
		"         middle: GET back" + in,
		"          back: GET back middle",
		"           back: application",
	}
	pod := collector.Pod()
	var all []otlpSpan
	var chain string
	harness.Eventually(t, "both traces", func() (err error) {
		if all, err = spansIn(pod.Logs(harness.AppContainer)); err != nil {
			return err
		}
		if i := slices.IndexFunc(all, func(s otlpSpan) bool { return s.Attributes.get("url.path") == "/chain" }); i >= 0 {
			chain = all[i].TraceID
		}
		got, slow := drawBelow(all, chain, "", ""), drawBelow(all, slowTrace, slowParent, "")
		if !slices.Equal(got, want) || !slices.Contains(slow, " front: queue") || !slices.Contains(slow, "  front: drain") {
			return fmt.Errorf("they are\n%s\nand\n%s", strings.Join(got, "\n"), strings.Join(slow, "\n"))
		}
		return nil
	})

	last := back.Pod()
	for _, s := range all {
		if s.TraceID != chain && s.TraceID != slowTrace || s.resource.get("k8s.namespace.name") != ns.Name {
			t.Errorf("there is also %+v", s)
		}
		if r := s.resource; r.get("service.name") == "back" && (r.get("k8s.deployment.name") != "back" || r.get("k8s.pod.name") != last.Name ||
			r.get("k8s.pod.uid") != string(last.UID) || r.get("k8s.node.name") != last.Spec.NodeName) {
			t.Errorf("the resource is %+v", r)
		}
	}
	if strings.Contains(pod.Logs(harness.AppContainer), "secret") {
		t.Error("a span has the query")
	}
	if m := pod.Metrics(); m.Sum("weir_plaintext_callers_total", nil) > 0 || m.Sum("weir_tls_connections_total", nil) == 0 {
		t.Error("exports did not all come over mutual TLS")
	}
	if m := last.Metrics(); m.Sum("weir_spans_dropped_total", nil) > 0 {
		t.Errorf("spans were dropped: %s", last.Logs(mesh.ProxyContainer))
	}
}

//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/e2e/testapp/wire"
)

// applyFromLockDown applies the guide's InboundPolicy of a name, whatever the namespace.
func applyFromLockDown(t *testing.T, ns *harness.Namespace, name string) {
	t.Helper()
	example := regexp.MustCompile("apiVersion: .*\nkind: InboundPolicy\nmetadata: {name: " + name + ",[^`]*").FindString(readText(t, "docs/guides/lock-down.md"))
	if example == "" {
		t.Fatalf("the guide has no policy %s", name)
	}
	ns.Apply(strings.ReplaceAll(example, ", namespace: shop", ""))
}

func startAsAccount(ns *harness.Namespace, name string) {
	ns.Kubectl("create", "serviceaccount", name)
	ns.StartPod(name, func(pod *corev1.PodTemplateSpec) { pod.Spec.ServiceAccountName = name })
}

func withHTTPAndGRPCPorts(pod *corev1.PodTemplateSpec) {
	pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{Name: "http", ContainerPort: wire.TrafficPort}, {Name: "grpc", ContainerPort: wire.GRPCPort}}
}

func requestLine(address, line string) harness.Dial {
	return harness.Dial{Address: address, Send: strings.Replace(lastRequest, "GET /", line, 1)}
}

func TestAccessGuideAllowsItsRequestsAndNoOthers(t *testing.T) {
	t.Parallel()
	ns := harness.Connect(t).MeshedNamespace()
	applyFromLockDown(t, ns, "orders-http")
	applyInboundPolicy(ns, "orders-grpc", `podSelector: {matchLabels: {app: orders}}, ports: [grpc], allow: {rules: [
		{serviceAccounts: [{name: storefront}], grpc: [{service: shop.v1.Orders, methods: [GetOrder, ListOrders]}]},
		{cidrs: [0.0.0.0/0, '::/0'], grpc: [{service: grpc.health.v1.Health}]}]}`)
	applyInboundPolicy(ns, "orders-trial", `podSelector: {matchLabels: {app: orders}}, ports: [http], allow: {mode: Audit, rules: [
		{serviceAccounts: [{name: storefront}], http: [{methods: [GET, POST], pathPrefix: /orders}]},
		{serviceAccounts: [{name: monitor}], http: [{methods: [GET], path: /health}]}]}`)
	applyService(ns, "orders", "selector: {app: orders}, ports: [{name: http, port: 8080}, {name: grpc, port: 8082}]")
	ns.StartPod("orders", harness.Serving("-every-protocol"), withHTTPAndGRPCPorts)
	startAsAccount(ns, "storefront")
	startAsAccount(ns, "monitor")
	ns.StartPod("stranger", harness.Unmeshed())
	weir := buildCLI(t, ns.Name)
	orders, storefront, monitor, stranger := ns.Pod("orders"), ns.Pod("storefront"), ns.Pod("monitor"), ns.Pod("stranger")

	const served, denied, ambiguous = "200 OK", "this method and path", "in more than one way"
	web := at("orders", wire.TrafficPort)
	awaitAnswer(t, storefront, requestLine(web, "POST /orders/1"), served)
	awaitAnswer(t, monitor, requestLine(web, "GET /health"), served)
	awaitAnswer(t, stranger, requestLine(web, "GET /health"), "403 Forbidden")
	before := orders.Stats().Requests
	for line, want := range map[string]string{"POST /health": denied, "GET /orders": denied, "GET /reports/..%2forders": ambiguous} {
		expectAnswer(t, monitor, requestLine(web, line), want)
	}
	if n := orders.Stats().Requests - before; n != 0 {
		t.Errorf("the application got %d requests that were refused", n)
	}
	orders.AwaitMetric("weir_errors_total", inbound(wire.TrafficPort, "request_denied"), 2)
	orders.AwaitMetric("weir_audited_requests_total", inbound(wire.TrafficPort, ""), 0)
	expectAnswer(t, monitor, requestLine(web, "HEAD /reports/2026"), served)
	expectAnswer(t, storefront, requestLine(web, "DELETE /orders/1"), served)
	orders.AwaitMetric("weir_audited_requests_total", inbound(wire.TrafficPort, ""), 2)

	call := func(caller *harness.Pod, method string) wire.Report {
		return caller.Load(harness.Load{URL: "grpc://" + at("orders", wire.GRPCPort) + method, Requests: 3})
	}
	expectNoFailure(t, call(storefront, "/shop.v1.Orders/GetOrder"))
	expectNoFailure(t, call(stranger, "/grpc.health.v1.Health/Check"))
	for caller, method := range map[*harness.Pod]string{storefront: "/shop.v1.Orders/DeleteOrder", monitor: "/shop.v1.Orders/GetOrder"} {
		if report := call(caller, method); report.Failed() != 3 || !strings.Contains(fmt.Sprint(report.Errors), "PermissionDenied") {
			t.Errorf("%s got %+v from %s", caller.Name, report, method)
		}
	}

	if out := weir.expect(t, "inbound orders", 0, `^8080 \(http\) +allow +\S+/monitor: GET, HEAD under /reports +InboundPolicy orders-http$`); strings.Contains(out, "too old") {
		t.Error("weir inbound takes the sidecar for an old one")
	}
	weir.expect(t, "check", 0, `^ok +Sidecars can enforce their pods' rules$`)

	// The namespace's default is Strict, and its empty list gives way to the ports' own.
	applyFromLockDown(t, ns, "closed")
	harness.Eventually(t, "the unmeshed caller to be refused", func() error {
		if report := call(stranger, "/grpc.health.v1.Health/Check"); report.Failed() != 3 {
			return fmt.Errorf("it got %+v", report)
		}
		return nil
	})
	expectNoFailure(t, call(storefront, "/shop.v1.Orders/GetOrder"))

	applyFromLockDown(t, ns, "orders-callers")
	claim := harness.Dial{Address: web, Send: "GET /health?head HTTP/1.1\r\nHost: orders\r\nWeir-Caller: forged\r\nweir_caller: forged\r\nConnection: close\r\n\r\n"}
	awaitAnswer(t, monitor, claim, "Weir-Caller: spiffe://cluster.local/ns/"+ns.Name+"/sa/monitor\r\n")
	if got := monitor.Dial(claim)[0].Received; !strings.Contains(got, served) || strings.Contains(got, "forged") {
		t.Errorf("the application got %q", got)
	}
	weir.expect(t, "inbound orders", 0, `^8080 \(http\) +callerIdentity +Header +InboundPolicy orders-callers$`)

	// An edit fails none of the requests that it goes on allowing.
	stop := monitor.StartLoad(harness.Load{URL: "http://" + web + "/health", Callers: 2, Pause: 10 * time.Millisecond})
	ns.Kubectl("patch", "inboundpolicy", "orders-http", "--type", "json", "--patch", `[{"op": "remove", "path": "/spec/allow/rules/0/http/1"}]`)
	awaitAnswer(t, monitor, requestLine(web, "GET /reports"), denied)
	if report := stop(); report.Failed() != 0 || report.Connections != 2 {
		t.Errorf("through the edit the monitor got %+v", report)
	}
}

func TestRateLimitGuideLimitsEachCallerAndNoProbe(t *testing.T) {
	t.Parallel()
	ns := harness.Connect(t).MeshedNamespace()
	applyFromLockDown(t, ns, "search-rate")
	applyInboundPolicy(ns, "export-rate", "podSelector: {matchLabels: {app: export}}, rateLimit: {perCaller: {requests: 6, per: 1h, burst: 3}}")
	ns.StartPod("search", harness.Serving(), withHTTPAndGRPCPorts)
	ns.StartPod("export", harness.Serving("-every-protocol"), withHTTPAndGRPCPorts, func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers[0].ReadinessProbe.FailureThreshold = 1
	})
	startAsAccount(ns, "greedy")
	startAsAccount(ns, "modest")
	ns.StartPod("stranger", harness.Unmeshed())
	search, export, greedy, modest, stranger := ns.Pod("search"), ns.Pod("export"), ns.Pod("greedy"), ns.Pod("modest"), ns.Pod("stranger")

	// The greedy caller asks for more than the pod's total, and the modest one for under its own limit.
	began := time.Now()
	stop := greedy.StartLoad(harness.Load{URL: search.URL("/"), Callers: 4, Pause: 5 * time.Millisecond})
	expectNoFailure(t, modest.Load(harness.Load{URL: search.URL("/"), Requests: 40, Pause: 55 * time.Millisecond}))
	report := stop()
	admitted, most := report.ByStatus[http.StatusOK], 20+int(20*time.Since(began).Seconds())
	if admitted < 20 || admitted > most || admitted == report.Requests || admitted+report.ByStatus[http.StatusTooManyRequests] != report.Requests {
		t.Errorf("the greedy caller got %+v, want from 20 to %d served and 429 for the rest", report, most)
	}
	t.Logf("the greedy caller got %v in %s", report.ByStatus, time.Since(began))
	if n := greedy.Metrics().Sum("weir_errors_total", harness.Labels{"direction": "outbound"}); n != 0 {
		t.Errorf("its sidecar counted %v errors", n)
	}

	for _, caller := range []*harness.Pod{greedy, stranger} {
		if report := caller.Load(harness.Load{URL: export.URL("/"), Requests: 5, Fresh: true}); report.ByStatus[http.StatusOK] != 3 || report.ByStatus[http.StatusTooManyRequests] != 2 {
			t.Errorf("%s got %+v", caller.Name, report)
		}
	}
	if got := greedy.Dial(request(at(export.Status.PodIP, wire.TrafficPort)))[0]; !regexp.MustCompile(`Retry-After: (600|5\d\d)\r\n`).MatchString(got.Received) {
		t.Errorf("got %+v", got)
	}
	report = modest.Load(harness.Load{URL: "grpc://" + at(export.Status.PodIP, wire.GRPCPort), Requests: 5})
	if report.Failed() != 2 || !strings.Contains(fmt.Sprint(report.Errors), "ResourceExhausted") {
		t.Errorf("a gRPC caller got %+v", report)
	}

	// By now the kubelet has probed more often than the burst allows.
	if events := ns.Kubectl("get", "events", "--field-selector", "involvedObject.name=export,reason=Unhealthy"); strings.Contains(events, "429") {
		t.Errorf("a probe was limited:\n%s", events)
	}
	ns.Kubectl("wait", "pod", "export", "--for", "condition=Ready", "--timeout", "0")
}

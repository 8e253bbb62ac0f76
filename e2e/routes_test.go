//go:build e2e

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/weirmesh/weir/e2e/internal/gatewayapi"
	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/e2e/testapp/wire"
)

// shop is what the guides to routes assume: the Services web and catalog, each with a canary.
// One pod is both web and catalog, and another is both canaries.
type shop struct {
	*harness.Namespace

	stable, canary, client *harness.Pod
	// elsewhere is another namespace, with a client of its own.
	elsewhere *harness.Namespace
}

func (s shop) forTest(t *testing.T) shop {
	ns := s.For(t)
	return shop{ns, ns.Pod("web"), ns.Pod("web-canary"), ns.Pod("client"), s.elsewhere.For(t)}
}

func TestRoutes(t *testing.T) {
	t.Parallel()
	cluster := harness.Connect(t)
	ns, elsewhere := cluster.MeshedNamespace(), cluster.MeshedNamespace()
	for _, suffix := range []string{"", "-canary"} {
		ns.Server("web"+suffix, 1, harness.Serving("-every-protocol"))
		ns.Apply(fmt.Sprintf(`{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "catalog%s"},
			"spec": {"selector": {"app": "web%[1]s"}, "ports": [{"port": 9090, "targetPort": %d}]}}`, suffix, wire.GRPCPort))
	}
	ns.Client("client")
	elsewhere.Client("client")
	ns.AwaitReady()
	elsewhere.AwaitReady()
	s := shop{Namespace: ns, elsewhere: elsewhere}.forTest(t)

	// The CRDs come and go under one running controller, and under connections that are older than they are.
	controllers := controllerContainers(cluster)
	soFar, stop := s.client.WatchLoad(steadyLoad(s.Workload("web")))
	removeCRDs := cluster.InstallRouteCRDs(gatewayapi.Standard)
	s.Apply(routeToCanary("web"))
	awaitAnswerFrom(t, soFar, s.canary)
	removeCRDs()
	awaitAnswerFrom(t, soFar, s.stable)
	expectUndisturbed(t, stop())

	cluster.InstallRouteCRDs(gatewayapi.Experimental)
	for _, c := range []struct {
		name string
		run  func(*testing.T, shop)
	}{
		{"canary in steps over HTTP/1.1", httpCanaryInSteps},
		{"canary in steps over gRPC", grpcCanaryInSteps},
		{"parent with no endpoints", parentWithNoEndpoints},
		{"requests with nowhere to go", nowhereToGo},
		{"guide to canaries", canaryGuide},
		{"guide to consumer routes", consumerGuide},
		{"guide to routing by header", byHeaderGuide},
		{"guide to timeouts", timeoutGuide},
		{"guide to retries", retriesGuide},
		{"guide to headers", headersGuide},
		{"guide to redirects", redirectGuide},
		{"guide to rewrites", rewriteGuide},
		{"guide to gRPC", grpcGuide},
		{"guide to naming routes", namingGuide},
		{"guide to mirroring", mirrorGuide}, // last, since it leaves the canary failing
	} {
		t.Run(c.name, func(t *testing.T) {
			s := s.forTest(t)
			defer s.Kubectl("delete", "httproutes,grpcroutes", "--all")
			c.run(t, s)
		})
	}
	if now := controllerContainers(cluster); !slices.Equal(now, controllers) {
		t.Errorf("the controller has restarted: its containers were %v, and are %v", controllers, now)
	}
}

func controllerContainers(cluster *harness.Cluster) (ids []string) {
	for _, pod := range cluster.Controller().Pods() {
		for _, status := range pod.Status.ContainerStatuses {
			ids = append(ids, status.ContainerID)
		}
	}
	return ids
}

func routeToCanary(parent string) string {
	return fmt.Sprintf(`
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: %s}
spec:
  parentRefs: [{group: "", kind: Service, name: %[1]s}]
  rules: [{backendRefs: [{name: web-canary, port: 80}]}]
`, parent)
}

// awaitAnswerFrom waits until that pod alone answers a running load.
func awaitAnswerFrom(t *testing.T, soFar func() wire.Report, pod *harness.Pod) {
	t.Helper()
	last := soFar()
	harness.Eventually(t, "all answers to come from "+pod.Name, func() error {
		earlier := last
		last = soFar()
		if requests := last.Requests - earlier.Requests; requests == 0 || last.ByPod[pod.Name]-earlier.ByPod[pod.Name] != requests {
			return fmt.Errorf("the load went from %+v to %+v", earlier, last)
		}
		return nil
	})
}

// Without a route the kernel refuses such a Service's callers, before the sidecar hears of them.
func parentWithNoEndpoints(t *testing.T, s shop) {
	s.Apply(`{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "front"}, "spec": {"ports": [{"port": 80}]}}`)
	await := func(what string, want wire.End, text string) {
		t.Helper()
		harness.Eventually(t, what, func() error {
			if got := s.client.Dial(plainRequest("front", "GET /"))[0]; got.End != want || !strings.Contains(got.Received, text) {
				return fmt.Errorf("got %+v", got)
			}
			return nil
		})
	}
	await("a refusal", wire.Refused, "")
	s.Apply(routeToCanary("front"))
	await("the route's backend to answer", wire.Closed, s.canary.Name)
	expectOnly(t, s.client.Load(harness.Load{URL: "http://front/", Fresh: true}), s.canary)
	s.Kubectl("delete", "httproute", "front")
	await("a refusal once the route has gone", wire.Refused, "")
}

func nowhereToGo(t *testing.T, s shop) {
	s.Apply(`
apiVersion: v1
kind: Service
metadata: {name: empty}
spec: {selector: {app: none}, ports: [{port: 80}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: web}
spec:
  parentRefs: [{group: "", kind: Service, name: web, port: 80}]
  rules:
    - matches: [{path: {value: /half}}]
      backendRefs: [{name: web, port: 80}, {name: empty, port: 80}]
`)
	s.awaitRoute(t)
	s.ask(t, "GET /other").expect(t, http.StatusNotFound, fromSidecar)
	// The share of a backend with no pod fails, and leaves the other's requests and the callers' connections alone.
	const requests = 400
	report := s.client.Load(harness.Load{URL: "http://web/half", Requests: requests})
	failed := report.ByStatus[http.StatusServiceUnavailable]
	if report.ByPod[s.stable.Name]+failed != requests || !withinChance(failed, requests, 50) || report.Connections != 1 {
		t.Errorf("got %+v, want 503 for half of the requests, on one connection", report)
	}
}

// plainRequest is one to port 80. Its line is a method and a target.
func plainRequest(host, line string, fields ...string) harness.Dial {
	head := slices.Concat([]string{line + " HTTP/1.1", "Host: " + host}, fields, []string{"Connection: close", "", ""})
	return harness.Dial{Address: host + ":80", Send: strings.Join(head, "\r\n")}
}

type webReply struct {
	status int
	header http.Header
	body   string
}

// ask sends one request to web, and follows no redirect.
func (s shop) ask(t *testing.T, line string, fields ...string) webReply {
	t.Helper()
	outcome := s.client.Dial(plainRequest("web", line, fields...))[0]
	reply, err := http.ReadResponse(bufio.NewReader(strings.NewReader(outcome.Received)), nil)
	if err != nil {
		t.Fatalf("%s: %v, in %+v", line, err, outcome)
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil {
		t.Fatalf("%s: %v, in %+v", line, err, outcome)
	}
	return webReply{reply.StatusCode, reply.Header, string(body)}
}

// fromSidecar stands for the pod's name in a reply that no pod made.
const fromSidecar = ""

func (r webReply) expect(t *testing.T, status int, pod string) {
	t.Helper()
	if r.status != status || r.header.Get(wire.PodHeader) != pod {
		t.Errorf("got %+v, want %d from %q", r, status, pod)
	}
}

func expectOnly(t *testing.T, report wire.Report, pod *harness.Pod) {
	t.Helper()
	if report.Failed() > 0 || !maps.Equal(report.ByPod, map[string]int{pod.Name: report.Requests}) {
		t.Errorf("got %+v, want every request answered by %s", report, pod.Name)
	}
}

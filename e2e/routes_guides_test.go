//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/e2e/testapp/wire"
)

// Each of these applies a file of config/routes, and checks what the manual says of it.
// e2e/manual holds the guides' examples to those files.

func readText(t *testing.T, fromRoot string) string {
	t.Helper()
	text, err := os.ReadFile(harness.Path(fromRoot))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// shownManifest is a page's first example of a kind.
func shownManifest(t *testing.T, page, kind string) string {
	t.Helper()
	block := regexp.MustCompile("```yaml\n(apiVersion: .*\nkind: " + kind + "\n[^`]*)```").FindStringSubmatch(readText(t, page))
	if block == nil {
		t.Fatalf("%s shows no %s", page, kind)
	}
	return block[1]
}

// applySample returns once the client's sidecar has that HTTPRoute of web's.
func (s shop) applySample(t *testing.T, file string) {
	t.Helper()
	s.Apply(readText(t, "config/routes/"+file))
	s.awaitRoute(t)
}

// awaitRoute waits for the status of the HTTPRoute web, and then for the effect of a later route. So no check needs a second try.
func (s shop) awaitRoute(t *testing.T) {
	t.Helper()
	awaitAccepted(t, s.Namespace, "httproute/web")
	mark := fmt.Sprint(time.Now().UnixNano())
	s.Apply(fmt.Sprintf(`
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: mark}
spec:
  parentRefs: [{group: "", kind: Service, name: web, port: 80}]
  rules:
    - matches: [{path: {type: Exact, value: /mark}}]
      filters: [{type: ResponseHeaderModifier, responseHeaderModifier: {set: [{name: %s, value: "%s"}]}}]
      backendRefs: [{name: web, port: 80}]
`, wire.MarkHeader, mark))
	harness.Eventually(t, "the routes to reach the sidecar", func() error {
		// A POST, since no sample mirrors one.
		if reply := s.ask(t, "POST /mark"); reply.header.Get(wire.MarkHeader) != mark {
			return fmt.Errorf("got %+v", reply)
		}
		return nil
	})
}

func awaitAccepted(t *testing.T, ns *harness.Namespace, route string) {
	t.Helper()
	harness.Eventually(t, route+" to be accepted", func() error {
		generation, conditions, _ := strings.Cut(ns.Kubectl("get", route, "--output",
			`jsonpath={.metadata.generation}{range .status.parents[*].conditions[*]} {.type}={.status}@{.observedGeneration};{end}`), " ")
		if !strings.Contains(conditions, "Accepted=True@"+generation+";") || !strings.Contains(conditions, "ResolvedRefs=True@"+generation+";") {
			return fmt.Errorf("at generation %s it has %q", generation, conditions)
		}
		return nil
	})
}

func canaryGuide(t *testing.T, s shop) {
	expectShare := func(percent int) {
		t.Helper()
		report := s.client.Load(harness.Load{URL: "http://web/", Requests: splitRequests})
		expectNoFailure(t, report)
		s.expectSplit(t, report.ByPod, percent)
	}
	s.applySample(t, "canary.yaml")
	expectShare(10)
	// A route is for the Service's address, and not for those of its pods.
	expectOnly(t, s.client.Load(harness.Load{URL: s.stable.URL("/"), Requests: 200}), s.stable)

	patch := regexp.MustCompile(`patch httproute web --type json --patch '([^']+)'`).FindStringSubmatch(readText(t, "docs/guides/canary.md"))
	if patch == nil {
		t.Fatal("the guide has no command that changes the weights")
	}
	s.Kubectl("patch", "httproute", "web", "--type", "json", "--patch", patch[1])
	s.awaitRoute(t)
	expectShare(50)
}

func consumerGuide(t *testing.T, s shop) {
	s.applySample(t, "headers.yaml") // the producer's, which sends everything to web
	consumer := s.elsewhere.Pod("client")
	load := harness.Load{URL: s.Workload("web").URL("/")}
	expectOnly(t, consumer.Load(load), s.stable)
	marked := harness.Load{URL: s.Workload("web").URL("/mark")}
	if report := consumer.Load(marked); len(report.ByMark) != 1 {
		t.Errorf("a producer's route misses a caller in another namespace: %+v", report)
	}

	soFar, stop := consumer.WatchLoad(steadyLoad(s.Workload("web")))
	s.elsewhere.Apply(strings.ReplaceAll(readText(t, "config/routes/consumer.yaml"), "namespace: shop", "namespace: "+s.Name))
	awaitAccepted(t, s.elsewhere, "httproute/web")
	awaitAnswerFrom(t, soFar, s.canary)
	// The consumer's routes replace all of the producer's, however specific, and only for its own namespace.
	expectOnly(t, consumer.Load(marked), s.canary)
	expectOnly(t, s.client.Load(load), s.stable)

	s.elsewhere.Kubectl("delete", "httproute", "web")
	awaitAnswerFrom(t, soFar, s.stable)
	expectUndisturbed(t, stop())
}

func byHeaderGuide(t *testing.T, s shop) {
	s.applySample(t, "by-header.yaml")
	for field, pod := range map[string]*harness.Pod{
		"X-Canary: always":                s.canary,
		"x-canary: always":                s.canary,
		"X-Canary: Always":                s.stable,
		"Cookie: beta=1":                  s.canary,
		"Cookie: a=b; beta=1; theme=dark": s.canary,
		"Cookie: nobeta=1; beta=10":       s.stable,
		"Accept: */*":                     s.stable,
	} {
		if reply := s.ask(t, "GET /", field); reply.status != http.StatusOK || reply.header.Get(wire.PodHeader) != pod.Name {
			t.Errorf("with %q, got %+v, want it from %s", field, reply, pod.Name)
		}
	}
}

func timeoutGuide(t *testing.T, s shop) {
	s.applySample(t, "timeout.yaml")
	began := time.Now()
	s.ask(t, "GET /search/shoes?work=20s").expect(t, http.StatusGatewayTimeout, fromSidecar)
	if took := time.Since(began); took < 2*time.Second {
		t.Errorf("the timeout came after only %s", took)
	}
	s.ask(t, "GET /search").expect(t, http.StatusOK, s.stable.Name)
	s.ask(t, "GET /searches?work=2500ms").expect(t, http.StatusOK, s.stable.Name)
}

func retriesGuide(t *testing.T, s shop) {
	s.applySample(t, "retries.yaml")
	before := s.stable.Stats().Requests
	for _, c := range []struct {
		line          string
		status, tries int
	}{
		{"GET /stock/7", http.StatusServiceUnavailable, 4},
		{"GET /stock/7", http.StatusOK, 1},
		{"GET /stock/7", http.StatusInternalServerError, 1},
		{"POST /stock/7", http.StatusServiceUnavailable, 1},
		{"GET /basket", http.StatusServiceUnavailable, 1},
	} {
		s.ask(t, fmt.Sprint(c.line, "?status=", c.status)).expect(t, c.status, s.stable.Name)
		after := s.stable.Stats().Requests
		if after-before != c.tries {
			t.Errorf("%s, answered with %d, arrived %d times, want %d", c.line, c.status, after-before, c.tries)
		}
		before = after
	}
}

// expectHead checks the whole of a head that the server has echoed, which has its fields sorted.
func (r webReply) expectHead(t *testing.T, lines ...string) {
	t.Helper()
	got := strings.Replace(r.body, "Connection: close\r\n", "", 1) // which is for one hop
	if want := strings.Join(lines, "\r\n") + "\r\n\r\n"; got != want {
		t.Errorf("the server got %q, want %q", got, want)
	}
}

func headersGuide(t *testing.T, s shop) {
	s.applySample(t, "headers.yaml")
	reply := s.ask(t, "GET /?head", "x-region: us", "X-Feature: dark-mode", "X-Debug: 1", "X-Other: kept")
	reply.expect(t, http.StatusOK, s.stable.Name)
	reply.expectHead(t, "GET /?head HTTP/1.1", "Host: web", "X-Feature: dark-mode", "X-Feature: new-basket", "X-Other: kept", "X-Region: eu")
	if got := reply.header.Get("Cache-Control"); got != "no-store" {
		t.Errorf("the reply has Cache-Control: %q", got)
	}
}

func redirectGuide(t *testing.T, s shop) {
	s.applySample(t, "redirect.yaml")
	reply := s.ask(t, "GET /cart/items?page=2")
	reply.expect(t, http.StatusPermanentRedirect, fromSidecar)
	if got, want := reply.header.Get("Location"), "http://web/basket/items?page=2"; got != want {
		t.Errorf("the location is %q, want %q", got, want)
	}
	s.ask(t, "GET /carts").expect(t, http.StatusOK, s.stable.Name)
}

func rewriteGuide(t *testing.T, s shop) {
	s.applySample(t, "rewrite.yaml")
	reply := s.ask(t, "GET /v2/items?head")
	reply.expect(t, http.StatusOK, s.canary.Name)
	reply.expectHead(t, "GET /api/items?head HTTP/1.1", "Host: web-canary")
	reply = s.ask(t, "GET /v1/items?head")
	reply.expect(t, http.StatusOK, s.stable.Name)
	reply.expectHead(t, "GET /v1/items?head HTTP/1.1", "Host: web")
}

func grpcGuide(t *testing.T, s shop) {
	const catalog, always = "grpc://catalog:9090", "x-canary: always"
	soFar, stop := s.client.WatchLoad(harness.Load{URL: catalog + "/shop.Catalog/Get", Header: always, Pause: 20 * time.Millisecond})
	s.Apply(readText(t, "config/routes/grpc.yaml"))
	awaitAccepted(t, s.Namespace, "grpcroute/catalog")
	awaitAnswerFrom(t, soFar, s.canary)
	expectNoFailure(t, stop())

	// The rule that names a method is the more specific, so the header does not count here.
	report := s.client.Load(harness.Load{URL: catalog + "/shop.Catalog/Search", Header: always, Requests: splitRequests})
	expectNoFailure(t, report)
	s.expectSplit(t, report.ByPod, 25)
	expectOnly(t, s.client.Load(harness.Load{URL: catalog + "/shop.Catalog/Get"}), s.stable)
	expectOnly(t, s.client.Load(harness.Load{URL: catalog + "/shop.Basket/Search", Header: always}), s.stable)
}

func mirrorGuide(t *testing.T, s shop) {
	s.applySample(t, "mirror.yaml")
	before := s.canary.Stats().Requests
	expectOnly(t, s.client.Load(harness.Load{URL: "http://web/", Method: http.MethodPost, Requests: 200}), s.stable)
	if copies := s.canary.Stats().Requests - before; copies != 0 {
		t.Errorf("%d POSTs were copied", copies)
	}

	expectOnly(t, s.client.Load(harness.Load{URL: "http://web/", Requests: splitRequests}), s.stable)
	harness.Eventually(t, "a quarter of the GETs to be copied", func() error {
		if copies := s.canary.Stats().Requests - before; !withinChance(copies, splitRequests, 25) {
			return fmt.Errorf("%d of %d were", copies, splitRequests)
		}
		return nil
	})

	// This work outlasts the load's timeout.
	s.canary.Behave("work=20s&status=500")
	expectOnly(t, s.client.Load(harness.Load{URL: "http://web/", Requests: 200, Timeout: 10 * time.Second}), s.stable)
	harness.Eventually(t, "copies to be at work", func() error {
		if stats := s.canary.Stats(); stats.AtWork == 0 {
			return fmt.Errorf("got %+v", stats)
		}
		return nil
	})
}

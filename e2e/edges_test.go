//go:build e2e

package e2e

import (
	"errors"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/weirmesh/weir/e2e/internal/gatewayapi"
	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/e2e/testapp/wire"
)

func TestEdgesNamesEachCallerAndWritesPoliciesThatAllowOnlyThose(t *testing.T) {
	t.Parallel()
	ns := harness.Connect(t).MeshedNamespace()
	ns.Server("cart", 1, harness.Serving("-every-protocol"))
	ns.Kubectl("create", "serviceaccount", "web")
	webs := ns.Client("web", func(pod *corev1.PodTemplateSpec) { pod.Spec.ServiceAccountName = "web" })
	startAsAccount(ns, "monitor")
	startAsAccount(ns, "report")
	legacies := ns.Server("legacy", 1, harness.Unmeshed())
	// A user with the least rights that the docs name, in this namespace only.
	ns.Kubectl("create", "role", "reader", "--verb", "get,list", "--resource", "pods")
	ns.Kubectl("create", "role", "forwarder", "--verb", "create", "--resource", "pods/portforward")
	for _, role := range []string{"reader", "forwarder"} {
		ns.Kubectl("create", "rolebinding", role, "--role", role, "--user", "tenant")
	}
	weir := buildCLI(t, ns.Name)
	ns.AwaitReady()
	cart, web, legacy, monitor, report := ns.Pod("cart"), webs.Pod(), legacies.Pod(), ns.Pod("monitor"), ns.Pod("report")

	const served, refused = "200 OK", "403 Forbidden"
	shopping, scraping := request("cart:80"), requestLine(at(cart.Status.PodIP, wire.ControlPort), "GET /stats")
	seen := map[*harness.Pod]harness.Dial{web: shopping, legacy: shopping, monitor: scraping}
	for caller, dial := range seen {
		awaitAnswer(t, caller, dial, served)
	}
	rows := []string{`^deploy/legacy +- +deploy/cart +8080 +plaintext `, `^deploy/web +web +deploy/cart +8080 +mtls +1 `, `^pod/monitor +monitor +deploy/cart +8081 +mtls `}
	for _, line := range []string{"edges", "edges --as tenant"} {
		if table := weir.expect(t, line, 0, rows...); strings.Count(table, "\n") != 1+len(rows) {
			t.Errorf("want one row for each hop:\n%s", table)
		}
	}
	weir.expect(t, "edges --require-mtls", 3, `cluster\.\nweir: deploy/legacy calls deploy/cart on port 8080 in plaintext\n\z`)
	weir.expect(t, "edges --require-mtls --exclude legacy", 0)
	awaitAnswer(t, web, request("legacy:80"), served)
	weir.expect(t, "edges web --plaintext", 0, `^deploy/web +web +deploy/legacy +8080 +plaintext `)

	weir.expect(t, "edges -o policies", 3, `deploy/cart gets no policy: it has been watched for only`)
	ns.Apply(weir.expect(t, "edges -o policies --audit", 0))
	harness.Eventually(t, "the audit list to count a new caller", func() error {
		expectAnswer(t, report, shopping, served)
		if cart.Metrics().Sum("weir_audited_callers_total", inbound(wire.TrafficPort, "")) == 0 {
			return errors.New("it has counted none")
		}
		return nil
	})
	weir.expect(t, "edges --denied", 0, `^pod/report +deploy/cart +8080 +\(audit only\) +- +\d+ +\d+s$`)

	ns.Apply(weir.expect(t, "edges -o policies --min-watch 0 --exclude report", 0, `Warning: .*deploy/legacy came with no sidecar`))
	awaitAnswer(t, report, shopping, refused)
	// A port that is no Service's is reached by a tunnel, whose refusal is a reset.
	awaitAnswer(t, web, scraping, "reset")
	awaitAnswer(t, web, request(at(cart.Status.PodIP, wire.GRPCPort)), "reset")
	for caller, dial := range seen {
		expectAnswer(t, caller, dial, served)
	}
	expectAnswer(t, legacy, scraping, refused)
	weir.expect(t, "edges --denied", 0,
		`^pod/report +deploy/cart +8080 +denied +cart-deploy-8080 `, `^deploy/web +deploy/cart +8081 +denied +cart-deploy-8081 `,
		`^deploy/web +deploy/cart +8082 +denied +cart-deploy-closed `, `^deploy/legacy +deploy/cart +8081 +plaintext_refused +cart-deploy-8081 `)
	weir.expect(t, "edges cart -o policies --min-watch 0", 0, `pod/report is left out: InboundPolicy cart-deploy-8080 no longer allows it`)
}

func TestEdgesPoliciesHoldAcrossWorkloadsAndRolloutsAndComeOffCleanly(t *testing.T) {
	t.Parallel()
	cluster := harness.Connect(t)
	ns := cluster.MeshedNamespace()
	for _, name := range []string{"blue", "green"} {
		ns.StartPod(name, harness.Serving(), func(pod *corev1.PodTemplateSpec) { pod.Labels["tier"] = "api" })
	}
	applyService(ns, "api", "selector: {tier: api}, ports: [{port: 80, targetPort: 8080}]")
	next := ns.Server("next", 1)
	for _, name := range []string{"web", "once", "stranger"} {
		startAsAccount(ns, name)
	}
	weir := buildCLI(t, ns.Name)
	ns.AwaitReady()
	blue, green, web, stranger := ns.Pod("blue"), ns.Pod("green"), ns.Pod("web"), ns.Pod("stranger")

	const served, refused = "200 OK", "403 Forbidden"
	awaitAnswer(t, web, request("api:80"), served)
	awaitAnswer(t, ns.Pod("once"), request("next:80"), served)
	removeCRDs := cluster.InstallRouteCRDs(gatewayapi.Standard)
	ns.Apply(`
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: api}
spec:
  parentRefs: [{group: "", kind: Service, name: api}]
  rules: [{backendRefs: [{name: api, port: 80}, {name: next, port: 80, weight: 0}]}]
`)
	ns.Apply(weir.expect(t, "edges -o policies --audit", 0, `next-deploy-8080: pod/web called pod/\w+, so it may have called httproute/api`))
	removeCRDs() // other tests wait for their turn
	ns.Kubectl("delete", "pod", "once", "--now")
	next.Restart()
	ns.Apply(weir.expect(t, "edges -o policies --min-watch 0", 0, `sa/once was not seen, but is kept from InboundPolicy next-deploy-8080`))
	for _, pod := range []*harness.Pod{blue, green, next.Pod()} {
		awaitAnswer(t, stranger, request(at(pod.Status.PodIP, wire.TrafficPort)), refused)
		expectAnswer(t, web, request(at(pod.Status.PodIP, wire.TrafficPort)), served)
	}

	ns.Kubectl("label", "pod", "stranger", "--overwrite", "app=next", "track=canary")
	weir.expect(t, "edges deploy/next -o policies --min-watch 0", 3, `deploy/next gets no policy: its present ones also cover pod/stranger`)

	stop := web.StartLoad(harness.Load{URL: "http://api/", Pause: 2 * time.Millisecond})
	for _, label := range []string{"weirmesh.io/closes-ports", "weirmesh.io/written-by=weir-edges"} {
		ns.Kubectl("delete", "inboundpolicies", "-l", label)
	}
	for _, pod := range []*harness.Pod{blue, green} {
		awaitAnswer(t, stranger, request(at(pod.Status.PodIP, wire.TrafficPort)), served)
	}
	if report := stop(); report.Failed() > 0 || report.Requests == 0 {
		t.Errorf("while the policies were removed: %+v", report)
	}
}

//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/e2e/testapp/wire"
)

// The cases take turns, and each has the namespace's policies to itself.
func TestInboundPoliciesCombine(t *testing.T) {
	t.Parallel()
	c := harness.Connect(t)
	shop, outside := c.MeshedNamespace(), c.Namespace(nil)
	shop.Kubectl("create", "serviceaccount", "storefront")
	shop.StartPod("search", harness.Serving(), func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{Name: "http", ContainerPort: wire.TrafficPort}, {Name: "metrics", ContainerPort: wire.ControlPort}}
	})
	shop.StartPod("storefront", func(pod *corev1.PodTemplateSpec) { pod.Spec.ServiceAccountName = "storefront" })
	shop.StartPod("other")
	outside.StartPod("stranger", harness.Unmeshed())
	weir := buildCLI(t, shop.Name)
	applyService(shop, "search", "selector: {app: search}, ports: [{name: http, port: 8080}, {name: metrics, port: 8081}]")
	host := "search." + shop.Name
	http, metrics := request(at(host, wire.TrafficPort)), request(at(host, wire.ControlPort))

	const served, plaintext, denied = "200 OK", "this port takes only meshed callers", "does not allow this caller"
	run := func(name string, test func(t *testing.T, ns *harness.Namespace, storefront, other, stranger *harness.Pod)) {
		t.Run(name, func(t *testing.T) {
			ns, stranger := shop.For(t), outside.For(t).Pod("stranger")
			ns.Kubectl("delete", "inboundpolicies", "--all")
			awaitAnswer(t, stranger, http, served)
			test(t, ns, ns.Pod("storefront"), ns.Pod("other"), stranger)
		})
	}
	const defaultDeny = "podSelector: {}, mtls: Strict, allow: {}"

	run("a bound keeps a default deny", func(t *testing.T, ns *harness.Namespace, storefront, _, stranger *harness.Pod) {
		applyInboundPolicy(ns, "deny", defaultDeny)
		awaitAnswer(t, stranger, http, plaintext)
		applyInboundPolicy(ns, "bound", "podSelector: {matchLabels: {app: search}}, ports: [http], maxRequests: 10")
		// Policies arrive in order, so once this one opens another port, the bound is there too.
		applyInboundPolicy(ns, "last", "podSelector: {}, ports: [metrics], mtls: Permissive, allow: {cidrs: [0.0.0.0/0, '::/0']}")
		awaitAnswer(t, stranger, metrics, "404 Not Found")
		expectAnswer(t, stranger, http, plaintext)
		expectAnswer(t, storefront, http, denied)
	})

	run("an allow list opens a default deny to its callers alone", func(t *testing.T, ns *harness.Namespace, storefront, other, stranger *harness.Pod) {
		applyInboundPolicy(ns, "deny", defaultDeny)
		awaitAnswer(t, storefront, http, denied)
		ns.Apply(readmeInboundPolicy(t))
		awaitAnswer(t, storefront, http, served)
		expectAnswer(t, other, http, denied)
		expectAnswer(t, stranger, http, plaintext)
	})

	run("the strict sample and the README's allow list both hold", func(t *testing.T, ns *harness.Namespace, storefront, other, stranger *harness.Pod) {
		ns.Kubectl("apply", "--filename", harness.Path("config/policies/inbound-strict.yaml"))
		awaitAnswer(t, stranger, http, plaintext)
		ns.Apply(readmeInboundPolicy(t))
		awaitAnswer(t, other, http, denied)
		expectAnswer(t, storefront, http, served)
		expectAnswer(t, stranger, http, plaintext)
		expectAnswer(t, stranger, metrics, denied)

		harness.Eventually(t, "all three policies to be accepted", func() error {
			if got := ns.Kubectl("get", "inboundpolicies", "--output", `jsonpath={..conditions[?(@.type=="Accepted")].reason}`); got != "Accepted Accepted Accepted" {
				return fmt.Errorf("the reasons are %q", got)
			}
			return nil
		})
		if out := weir.expect(t, "check", 0, `\A(ok .*\n)+\z`); strings.Contains(out, "upgrade") {
			t.Error("weir check speaks of an upgrade to the installed release")
		}
		weir.expect(t, "inbound search", 0,
			`^8080 \(http\) +mtls +Strict +InboundPolicy strict$`, `^8080 \(http\) +allow +\S+/storefront +InboundPolicy search$`,
			`^8080 \(http\) +maxRequests +10 +InboundPolicy search$`, `^8081 \(metrics\) +mtls +Permissive +InboundPolicy scrapes$`)
	})
}

// expectAnswer dials once.
func expectAnswer(t *testing.T, caller *harness.Pod, dial harness.Dial, text string) {
	t.Helper()
	if got := caller.Dial(dial)[0]; !strings.Contains(got.Received, text) {
		t.Errorf("%s got %+v from %s, want %q", caller.Name, got, dial.Address, text)
	}
}

// readmeInboundPolicy returns the README's example, for any namespace.
func readmeInboundPolicy(t *testing.T) string {
	t.Helper()
	readme, err := os.ReadFile(harness.Path("README.md"))
	example := regexp.MustCompile("apiVersion: .*\nkind: InboundPolicy\n[^`]*").Find(readme)
	if example == nil {
		t.Fatalf("found no InboundPolicy in the README: %v", err)
	}
	return strings.Replace(string(example), ", namespace: shop", "", 1)
}

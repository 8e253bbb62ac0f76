//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/e2e/testapp/wire"
	"github.com/weirmesh/weir/internal/mesh"
)

// callWith is a request that shows as MARKER-word- in a capture if it is sent in plaintext.
func callWith(word, address string) harness.Load {
	return harness.Load{URL: "http://" + address + "/MARKER-" + word + "-", Requests: 3000, GiveUp: true, Timeout: 30 * time.Second}
}

// takeTurns is for Services that are yet to be made. The default balancer may rightly
// leave a pod out for seconds after two slow replies, which a busy machine brings.
func takeTurns(ns *harness.Namespace, services ...string) {
	for _, name := range services {
		applyPolicy(ns, name, "targetRefs: [{name: "+name+"}], balancer: {algorithm: RoundRobin}")
	}
}

// expectBalanced takes the report of one connection.
func expectBalanced(t *testing.T, caller *harness.Pod, load harness.Load, pods ...string) {
	t.Helper()
	if report := caller.Load(load); report.Failed() > 0 || report.Connections != 1 || !slices.Equal(answerers(report), pods) {
		t.Errorf("%s gave %+v, want one connection that reaches %v", load.URL, report, pods)
	}
}

func TestNoAddressOfAMeshedServiceIsPlaintext(t *testing.T) {
	c := harness.Connect(t)
	ns := c.MeshedNamespace()
	for _, name := range []string{"a", "b"} {
		ns.StartPod(name, harness.Serving(), harness.WithLabel("role", "web"))
	}
	ns.StartPod("client")
	ns.StartPod("plain", harness.Unmeshed())
	const externalIP, balancerIP = "192.0.2.10", "203.0.113.10"
	takeTurns(ns, "web")
	applyService(ns, "web", httpPort+", selector: {role: web}, type: LoadBalancer, ipFamilyPolicy: RequireDualStack, externalIPs: ["+externalIP+"]")
	ns.Kubectl("patch", "service", "web", "--subresource", "status", "--patch", `{"status": {"loadBalancer": {"ingress": [{"ip": "`+balancerIP+`"}]}}}`)
	nodePort := ns.Kubectl("get", "service", "web", "--output", "jsonpath={.spec.ports[0].nodePort}")
	capture, client, plain := startCapture(t, ns), ns.Pod("client"), ns.Pod("plain")

	for word, address := range map[string]string{
		"nodeport":    net.JoinHostPort(client.Status.HostIPs[0].IP, nodePort),
		"nodeportsix": net.JoinHostPort(client.Status.HostIPs[1].IP, nodePort),
		"external":    at(externalIP, 80),
		"balancer":    at(balancerIP, 80),
	} {
		awaitBackends(t, plain, address, "a", "b")
		expectBalanced(t, client, callWith(word, address), "a", "b")
	}
	capture.expectNothingReadable(plain, ns.Pod("a"))
}

func TestNothingIsPlaintextWhileTheControllerIsSlowOrAway(t *testing.T) {
	c := harness.Connect(t)
	node, ns := c.Node(), c.MeshedNamespace()
	for _, name := range []string{"a", "b"} {
		ns.StartPod(name, harness.Serving(), harness.WithLabel("role", "web"))
	}
	ns.StartPod("retired", harness.Serving())
	ns.StartPod("legacy", harness.Serving(), harness.Unmeshed())
	ns.StartPod("client")
	ns.StartPod("plain", harness.Unmeshed())
	services := map[string]string{
		"slow": "role: web", "renewed": "role: web", "known": "role: web", "unknown": "role: web", "replaced": "app: retired", "migrated": "app: legacy",
	}
	takeTurns(ns, "slow", "renewed", "known", "unknown", "future")
	for name, selector := range services {
		applyService(ns, name, httpPort+", selector: {"+selector+"}")
	}
	capture, client, plain := startCapture(t, ns), ns.Pod("client"), ns.Pod("plain")
	for _, name := range []string{"slow", "renewed", "known", "unknown"} {
		awaitBackends(t, plain, name, "a", "b")
	}
	awaitBackends(t, plain, "replaced", "retired")
	awaitBackends(t, plain, "migrated", "legacy")

	// firstCall is begun during a fault, which lasts for a while more.
	firstCall := func(name, address string, endFault func()) {
		var call sync.WaitGroup
		call.Go(func() {
			t.Run("a first call waits: "+name, func(t *testing.T) {
				expectBalanced(t, ns.For(t).Pod("client"), callWith(name, address), "a", "b")
			})
		})
		time.Sleep(4 * time.Second)
		endFault()
		call.Wait()
	}
	firstCall("slow", "slow", node.Freeze(c.Controller().Pods()...))
	firstCall("renewed", "renewed", node.Reset(mesh.DiscoveryPort))

	// This Service has its endpoints from its first moment.
	const future = "10.96.0.79"
	ns.Apply(fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, ports: [{name: "", port: 8080}],
		metadata: {name: future, labels: {kubernetes.io/service-name: future}}, endpoints: [{addresses: [%s]}, {addresses: [%s]}]}`,
		ns.Pod("a").Status.PodIP, ns.Pod("b").Status.PodIP))
	firstCall("future", future, func() { applyService(ns, "future", httpPort+", clusterIP: "+future) })

	ips := serveOutside(t, node)
	outside, amongPods := ips[0], ips[2]
	expectBalanced(t, client, harness.Load{URL: "http://" + amongPods}, "outside")

	expectBalanced(t, client, callWith("known", "known"), "a", "b")
	expectBalanced(t, client, callWith("replaced", "replaced"), "retired")
	expectBalanced(t, client, harness.Load{URL: "http://migrated"}, "legacy")
	resume := c.StopController()
	client.AwaitMetric("weir_discovery_connected", nil, 0)

	// What the sidecar knows goes on, and so does a host that it has never called.
	expectBalanced(t, client, callWith("known", "known"), "a", "b")
	expectBalanced(t, client, harness.Load{URL: "http://" + amongPods}, "outside")
	expectBalanced(t, client, harness.Load{URL: "http://" + outside}, "outside")

	refused := client.Dial(harness.Dial{Address: "unknown:80", Send: strings.Replace(lastRequest, "test", "MARKER-unknown-", 1), Timeout: 30 * time.Second})[0]
	if !strings.Contains(refused.Received, " 503 ") || !strings.Contains(refused.Received, "controller") {
		t.Errorf("a first call got %+v, want a refusal that names the controller", refused)
	}
	if n := client.Metrics().Sum("weir_errors_total", harness.Labels{"direction": "outbound", "cause": "unverified_destination"}); n != 1 {
		t.Errorf("the sidecar has counted %v refusals, want 1", n)
	}

	// kube-proxy now leads two Services to a meshed pod that the sidecar has not heard of there.
	for _, name := range []string{"replaced", "migrated"} {
		applyService(ns, name, httpPort+", selector: {app: a}")
		awaitBackends(t, plain, name, "a")
	}
	ns.Kubectl("delete", "pods", "retired", "legacy")
	awaitAnswer(t, client, harness.Dial{Address: "replaced:80", Send: strings.Replace(lastRequest, "test", "MARKER-replaced-", 1)}, "200 OK")
	if report := client.Load(callWith("migrated", "migrated")); report.ByStatus[http.StatusOK] > 0 {
		t.Errorf("a Service whose endpoints were unmeshed was reached with no identity to expect: %+v", report)
	}

	resume()
	client.AwaitMetric("weir_discovery_connected", nil, 1)
	expectBalanced(t, client, callWith("unknown", "unknown"), "a", "b")
	expectBalanced(t, client, callWith("migrated", "migrated"), "a")
	capture.expectNothingReadable(plain, ns.Pod("a"))

	// A load balancer IP that is given out while the controller is stuck passes for an outside
	// host. The connection that is opened meanwhile must not outlast the news.
	const balancerIP = "198.19.7.10"
	applyService(ns, "late", httpPort+", selector: {app: b}, type: LoadBalancer")
	thaw := node.Freeze(c.Controller().Pods()...)
	ns.Kubectl("patch", "service", "late", "--subresource", "status", "--patch", `{"status": {"loadBalancer": {"ingress": [{"ip": "`+balancerIP+`"}]}}}`)
	awaitBackends(t, plain, balancerIP, "b")
	b := ns.Pod("b")
	before := b.Stats().Requests
	stop := client.StartLoad(harness.Load{URL: "http://" + balancerIP, Pause: 50 * time.Millisecond})
	awaitMoreRequests(t, b, before)
	thaw()
	harness.Eventually(t, "the calls to pass through the sidecar", func() error {
		if client.Metrics().Sum("weir_requests_total", harness.Labels{"service": "late"}) == 0 {
			return errors.New("none has")
		}
		return nil
	})
	if report := stop(); report.Connections != 2 {
		t.Errorf("got %+v, want one direct connection and then one through the sidecar", report)
	}
}

func TestCutOffSidecarSendsNoPlaintextToAMeshedPodThatHasAnUnmeshedOnesIP(t *testing.T) {
	c := harness.Connect(t)
	node, ns := c.Node(), c.MeshedNamespace()
	ns.StartPod("client", harness.OnNode(2))
	ns.StartPod("plain", harness.Unmeshed(), harness.OnNode(2))
	ns.StartPod("legacy", harness.Serving(), harness.Unmeshed(), harness.OnNode(1))
	client, plain, legacy := ns.Pod("client"), ns.Pod("plain"), ns.Pod("legacy")
	applyService(ns, "legacy", httpPort+", selector: {app: legacy}")
	awaitBackends(t, plain, "legacy", "legacy")
	addresses := map[string]string{
		"service":  "legacy:80",
		"listed":   at(legacy.Status.PodIP, wire.TrafficPort),
		"unlisted": at(legacy.Status.PodIP, wire.ControlPort),
	}
	call := func(address, word string) wire.Outcome {
		return client.Dial(harness.Dial{Address: address, Send: strings.Replace(lastRequest, "test", word, 1)})[0]
	}
	expectAnswers := func(when string) {
		for _, address := range addresses {
			if got := call(address, "test"); !strings.HasPrefix(got.Received, "HTTP/1.1 ") || strings.Contains(got.Received, "Proxy-Status") {
				t.Fatalf("%s, %s gave %+v, want the unmeshed pod's answer", when, address, got)
			}
		}
	}
	expectAnswers("with a controller")
	reconnect := node.CutFrom(client, mesh.DiscoveryPort)
	expectAnswers("cut off")

	ns.Kubectl("delete", "pod", "legacy")
	node.ReuseIP(legacy)
	ns.StartPod("heir", harness.Serving(), harness.OnNode(1))
	heir := ns.Pod("heir")
	if heir.Status.PodIP != legacy.Status.PodIP {
		t.Fatalf("the meshed pod has %s, want %s", heir.Status.PodIP, legacy.Status.PodIP)
	}
	capture := startCapture(t, ns)
	for word, address := range addresses {
		call(address, "MARKER-"+word+"-")
	}
	reconnect()
	awaitAnswer(t, client, harness.Dial{Address: addresses["listed"], Send: strings.Replace(lastRequest, "test", "MARKER-after-", 1)}, "HTTP/1.1 200 OK")
	capture.expectNothingReadable(plain, heir)
}

// serveOutside starts a server named "outside" that is no part of the cluster, at
// the addresses of [harness.Node.OutsideHost].
func serveOutside(t *testing.T, node *harness.Node) []string {
	t.Helper()
	host, ips := node.OutsideHost()
	var listener net.Listener
	if err := host.Do(func() (err error) {
		listener, err = net.Listen("tcp", ":80")
		return err
	}); err != nil {
		t.Fatal(err)
	}
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set(wire.PodHeader, "outside")
	})}
	go func() { _ = server.Serve(listener) }() // a failure shows in the calls
	t.Cleanup(func() { _ = server.Close() })
	return ips
}

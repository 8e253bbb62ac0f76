//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/e2e/testapp/wire"
)

const (
	bothFamilies = ", ipFamilyPolicy: RequireDualStack"
	greeterPort  = "ports: [{port: 8083}]"
)

// The scene's callers are on node 1. Its servers are:
//
//	near  on node 1, meshed
//	far   on node 2, meshed
//	bare  on node 2, unmeshed
//
// A caller or a server with no sidecar shows what one with a sidecar must see. The nodes' link has an MTU of 1280
// throughout, and the pods have 1500.
func TestTrafficBetweenNodes(t *testing.T) {
	c := harness.Connect(t)
	node, ns := c.Node(), c.MeshedNamespace()
	server := harness.Serving("-every-protocol")
	ns.StartPod("meshed", harness.OnNode(1))
	ns.StartPod("plain", harness.OnNode(1), harness.Unmeshed())
	ns.StartPod("near", harness.OnNode(1), server)
	ns.StartPod("far", harness.OnNode(2), server)
	ns.StartPod("bare", harness.OnNode(2), server, harness.Unmeshed())
	play := func(test func(*scene)) func(*testing.T) {
		return func(t *testing.T) {
			ns := ns.For(t)
			test(&scene{Namespace: ns, t: t, c: c.For(t), meshed: ns.Pod("meshed"), plain: ns.Pod("plain")})
		}
	}

	node.SetLinkMTU(1280)
	// This is first, since pods remember a path's MTU.
	t.Run("large bodies cross a link with a smaller MTU", play(smallerMTU))
	t.Run("side by side", func(t *testing.T) {
		for name, test := range map[string]func(*scene){
			"calls are encrypted and keep the caller's address": encryptedBetweenNodes,
			"internalTrafficPolicy keeps to the caller's node":  internalTrafficPolicy,
			"trafficDistribution prefers the zone":              preferring("PreferClose"),
			"trafficDistribution prefers the node":              preferring("PreferSameNode"),
			"externalTrafficPolicy binds an outside host":       externalPolicyFromOutside,
			"externalTrafficPolicy does not bind a pod":         externalPolicyFromPods,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				play(test)(t)
			})
		}
	})
	t.Run("a lost node costs meshed callers no more than plain ones", play(lostNode))
}

// otherNode names the node that the pod is not on.
func otherNode(pod *harness.Pod) string {
	return harness.NodeNames[1-slices.Index(harness.NodeNames, pod.Spec.NodeName)]
}

// nodeIPs returns a node's IPv4 address and its IPv6 one.
func nodeIPs(t *testing.T, c *harness.Cluster, name string) (ips []string) {
	t.Helper()
	node, err := c.API.CoreV1().Nodes().Get(t.Context(), name, metav1.GetOptions{})
	if err != nil {
		t.Fatal(err)
	}
	for _, address := range node.Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			ips = append(ips, address.Address)
		}
	}
	return ips
}

func smallerMTU(s *scene) {
	node := s.Node()
	services := map[string]*corev1.Service{}
	for _, server := range []string{"far", "bare"} {
		services[server] = s.expose("large-"+server, "ports: [{name: a, port: 80, targetPort: 8080}, {name: b, port: 81, targetPort: 8080, appProtocol: tcp}]"+bothFamilies, server)
	}
	for server, service := range services {
		for family, ip := range service.Spec.ClusterIPs {
			for _, caller := range []*harness.Pod{s.plain, s.meshed} {
				before := []float64{node.PacketsTooBig("node-1")[family], node.PacketsTooBig("node-2")[family]}
				for _, port := range []int{80, 81} {
					s.expectOutcome(caller, request(at(ip, port)), wire.Closed, "200 OK")
					url := "http://" + at(ip, port) + "/?echo"
					if report := caller.Load(harness.Load{URL: url, Method: http.MethodPost, Echo: 1 << 20, Requests: 2}); report.Failed() > 0 {
						s.t.Errorf("%s got %+v from %s at %s", caller.Name, report, server, url)
					}
				}
				for i, name := range harness.NodeNames {
					if node.PacketsTooBig(name)[family] == before[i] {
						s.t.Errorf("between %s and %s at %s, no packet was too big for %s", caller.Name, server, ip, name)
					}
				}
			}
		}
	}
}

func encryptedBetweenNodes(s *scene) {
	const secret = "MARKER-meshed-"
	capture, far := startCapture(s.t, s.Namespace), s.Pod("far")
	service := s.expose("secret", "ports: [{name: a, port: 8080}, {name: b, port: 8082}, {name: c, port: 8083}]"+bothFamilies, "far")
	for family, clusterIP := range service.Spec.ClusterIPs {
		awaitBackends(s.t, s.plain, at(clusterIP, wire.TrafficPort), "far")
		for _, host := range []string{clusterIP, far.Status.PodIPs[family].IP} {
			s.expectOutcome(s.meshed, harness.Dial{Address: at(host, wire.TrafficPort), Send: strings.Replace(lastRequest, "test", secret, 1)}, wire.Closed, "200 OK")
			expectNoFailure(s.t, s.meshed.Load(harness.Load{URL: "grpc://" + at(host, wire.GRPCPort), Requests: 5}))
			for caller, text := range map[*harness.Pod]string{s.meshed: secret, s.plain: "open"} {
				got := caller.Dial(harness.Dial{Address: at(host, wire.GreeterPort), Listen: true, Send: text, HalfClose: true})[0]
				if want := wire.Greeting("far", caller.Status.PodIPs[family].IP) + text; got.Received != want {
					s.t.Errorf("%s got %+v from %s, want %q", caller.Name, got, host, want)
				}
			}
		}
	}
	capture.expectNothingReadable(s.plain, far)
}

// fromNode2 is the scene with callers on the other node.
func (s *scene) fromNode2() *scene {
	s.t.Helper()
	other := *s
	other.meshed, other.plain = s.Pod("far"), s.Pod("bare")
	return &other
}

func internalTrafficPolicy(s *scene) {
	s.expose("internal", httpPort+", internalTrafficPolicy: Local, type: NodePort", "near", "far")
	s.expectBackends("internal", "near")
	s.fromNode2().expectBackends("internal", "far")

	s.withdraw("internal", "near")
	s.expectOutcome(s.plain, request("internal:80"), wire.TimedOut, "")
	s.meshed.AwaitMetric("weir_endpoints", harness.Labels{"service": "internal"}, 0)
	if report := s.meshed.Load(harness.Load{URL: "http://internal", Callers: 4, Requests: 4, Timeout: 2 * time.Second}); len(report.ByPod) > 0 {
		s.t.Errorf("with no pod on its node, the meshed caller got %+v", report)
	}
	s.fromNode2().expectBackends("internal", "far")
	// The policy is for the cluster IP alone.
	s.expectAnswers(s.meshed.Status.HostIP+":"+s.Kubectl("get", "service", "internal", "--output", "jsonpath={.spec.ports[0].nodePort}"), "far")
}

func preferring(distribution string) func(*scene) {
	return func(s *scene) {
		name := strings.ToLower(distribution)
		s.expose(name, httpPort+", trafficDistribution: "+distribution, "near", "far")
		s.expectBackends(name, "near")
		s.fromNode2().expectBackends(name, "far")
		s.withdraw(name, "near")
		s.expectBackends(name, "far")
	}
}

// A server must see the same caller with a sidecar as without.
func externalPolicyFromOutside(s *scene) {
	outside, outsideIPs := s.Node().OutsideHost()
	node1, node2 := nodeIPs(s.t, s.c, "node-1"), nodeIPs(s.t, s.c, "node-2")
	greeting := func(host string, port int32) (text string, err error) {
		err = outside.Do(func() (err error) {
			text, err = readGreeting(at(host, int(port)))
			return err
		})
		return text, err
	}
	expect := func(host string, port int32, want string) {
		harness.Eventually(s.t, fmt.Sprintf("%q from %s", want, at(host, int(port))), func() error {
			if got, err := greeting(host, port); got != want {
				return fmt.Errorf("got %q, %w", got, err)
			}
			return nil
		})
	}
	for _, server := range []string{"bare", "far"} {
		spec := greeterPort + bothFamilies + ", type: NodePort, externalTrafficPolicy: "
		local := s.expose("local-"+server, spec+"Local", server).Spec.Ports[0].NodePort
		anywhere := s.expose("cluster-"+server, spec+"Cluster", server).Spec.Ports[0].NodePort
		for family, ip := range outsideIPs[:2] {
			expect(node2[family], local, wire.Greeting(server, ip))
			expect(node1[family], anywhere, wire.Greeting(server, node1[family]))
		}
		if got, err := greeting(node1[0], local); err == nil {
			s.t.Errorf("a node with no pod of a Local Service answered %q", got)
		}
	}
}

// kube-proxy takes a pod's call to any endpoint, whichever node's port it dials.
func externalPolicyFromPods(s *scene) {
	const balancerIP = "203.0.113.20"
	service := s.expose("external", httpPort+bothFamilies+", type: LoadBalancer, externalTrafficPolicy: Local", "far")
	s.Kubectl("patch", "service", "external", "--subresource", "status", "--patch", `{"status": {"loadBalancer": {"ingress": [{"ip": "`+balancerIP+`"}]}}}`)
	port := int(service.Spec.Ports[0].NodePort)
	node1 := nodeIPs(s.t, s.c, "node-1")
	for _, ip := range slices.Concat(node1, nodeIPs(s.t, s.c, "node-2")) {
		s.expectAnswers(at(ip, port), "far")
	}
	s.expectAnswers(balancerIP, "far")

	s.Kubectl("label", "pod", "near", "external=member")
	s.expectAnswers(at(node1[0], port), "far", "near")
	s.expectAnswers(balancerIP, "far", "near")
}

// lostNode has the node go silent, its pod stay an endpoint for a while, and both come back.
func lostNode(s *scene) {
	const unnoticed = 5 * time.Second
	s.expose("steady", httpPort, "near", "far")
	s.expectBackends("steady", "far", "near")
	var loads []func() wire.Report
	for _, pod := range []*harness.Pod{s.meshed, s.plain} {
		for _, fresh := range []bool{false, true} {
			loads = append(loads, pod.StartLoad(harness.Load{URL: "http://steady", Callers: 16, Pause: 100 * time.Millisecond, Timeout: time.Second, Fresh: fresh}))
		}
	}
	setReady := func(status string) {
		s.Kubectl("patch", "pod", "far", "--subresource", "status", "--patch", `{"status": {"conditions": [{"type": "Ready", "status": "`+status+`"}]}}`)
	}

	reconnect := s.Node().Disconnect("node-2")
	time.Sleep(unnoticed)
	setReady("False") // as the node controller does after its grace period
	s.expectAnswers("steady", "near")
	reconnect()
	setReady("True") // as the kubelet does once its own connections have recovered
	s.expectBackends("steady", "far", "near")

	// The kinds of caller count together. Kept connections alone lose few calls, and how many is mostly luck.
	lost := func(who string, kept, fresh wire.Report) int {
		s.t.Logf("%s callers lost %d of %d calls on kept connections, and %d of %d on new ones", who, kept.Failed(), kept.Requests, fresh.Failed(), fresh.Requests)
		return kept.Failed() + fresh.Failed()
	}
	meshed, plain := lost("Meshed", loads[0](), loads[1]()), lost("Plain", loads[2](), loads[3]())
	if plain == 0 || meshed > plain {
		s.t.Errorf("meshed callers lost %d calls and plain ones %d, which must be some, and no fewer", meshed, plain)
	}
}

//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/e2e/testapp/wire"
	"github.com/weirmesh/weir/internal/mesh"
)

func TestDemoWorkloadsInTheMesh(t *testing.T) {
	t.Parallel()
	ns := harness.Connect(t).MeshedNamespace()
	ns.StartPod("plain", harness.Unmeshed())
	deployDemo(t, ns)
	run := func(name string, test func(*testing.T, *harness.Namespace, *harness.Workload, *harness.Pod)) {
		t.Run(name, func(t *testing.T) {
			ns := ns.For(t)
			test(t, ns, ns.Workload("server"), ns.Workload("client").Pod())
		})
	}
	run("metrics account for every request", metricsAccountForEveryRequest) // first, since it counts from zero
	run("one connection is spread over all pods", oneConnectionIsSpread)
}

func oneConnectionIsSpread(t *testing.T, ns *harness.Namespace, server *harness.Workload, client *harness.Pod) {
	for _, pod := range append(server.Pods(), client) {
		if got, want := initContainers(pod.Pod), []string{mesh.InitContainer, mesh.ProxyContainer}; !slices.Equal(got, want) {
			t.Fatalf("%s has the init containers %v, want %v", pod.Name, got, want)
		}
	}
	load := harness.Load{URL: "http://server", Requests: 3000}
	report := client.Load(load)
	expectNoFailure(t, report)
	if got, want := answerers(report), harness.Names(server.Pods()); report.Connections != 1 || !slices.Equal(got, want) {
		t.Errorf("%d connections reached %v, want one that reaches %v", report.Connections, got, want)
	}

	// The spread is the mesh's doing.
	plain := ns.Pod("plain")
	awaitKubeProxy(t, plain, server)
	report = plain.Load(load)
	expectNoFailure(t, report)
	if hasSidecar(plain.Pod) || len(report.ByPod) != 1 {
		t.Errorf("the plain client has %v and reached %v, want no sidecar and one pod", initContainers(plain.Pod), report.ByPod)
	}
}

func metricsAccountForEveryRequest(t *testing.T, ns *harness.Namespace, server *harness.Workload, client *harness.Pod) {
	sent := map[int]int{200: 500, 404: 30, 500: 3}
	for status, requests := range sent {
		report := client.Load(harness.Load{URL: server.URL(fmt.Sprintf("/?status=%d", status)), Callers: 3, Requests: requests})
		if report.ByStatus[status] != requests {
			t.Fatalf("asked for %d replies of %d, got %+v", requests, status, report)
		}
		class := fmt.Sprintf("%dxx", status/100)
		client.AwaitMetric("weir_requests_total", toServer(ns, harness.Labels{"status_class": class}), float64(requests))
	}

	var seen wire.Stats
	for _, pod := range server.Pods() {
		stats := pod.Stats()
		seen.Requests += stats.Requests
		seen.Connections += stats.Connections
	}
	if want := sent[200] + sent[404] + sent[500]; seen.Requests != want {
		t.Errorf("the servers saw %d requests, want %d", seen.Requests, want)
	}
	client.AwaitMetric("weir_requests_total", toServer(ns, nil), float64(seen.Requests))

	// The callers have gone; the sidecar keeps its connections for the next ones.
	metrics := client.Metrics()
	idle := metrics.Sum("weir_pool_connections", toServer(ns, harness.Labels{"state": "idle"}))
	if all := metrics.Sum("weir_pool_connections", toServer(ns, nil)); idle == 0 || idle != all || all > float64(seen.Connections) {
		t.Errorf("the pools hold %v connections, %v of them idle; the servers accepted %d", all, idle, seen.Connections)
	}
}

func TestScalingUnderLoadFailsNoRequest(t *testing.T) {
	t.Parallel()
	ns := harness.Connect(t).MeshedNamespace()
	server, client := deployDemo(t, ns)
	stop := client.StartLoad(steadyLoad(server))

	for _, replicas := range []int{5, 2} {
		updates := client.Metrics().Sum("weir_discovery_updates_total", nil)
		server.Scale(replicas)
		client.AwaitMetric("weir_endpoints", toServer(ns, nil), float64(replicas))
		if now := client.Metrics().Sum("weir_discovery_updates_total", nil); now <= updates {
			t.Errorf("scaling to %d took the count of pushed updates from %v to %v", replicas, updates, now)
		}
		awaitTrafficAtEveryPod(t, server)
	}
	expectNoFailure(t, stop())
}

// The server has no preStop delay: it closes its listener while callers may
// still hold it as an endpoint.
func TestRollingRestartUnderLoadFailsNoRequest(t *testing.T) {
	t.Parallel()
	ns := harness.Connect(t).MeshedNamespace()
	server, client := deployDemo(t, ns)
	stop := client.StartLoad(steadyLoad(server))
	awaitTrafficAtEveryPod(t, server)

	server.Restart()
	client.AwaitMetric("weir_endpoints", toServer(ns, nil), 3)
	client.AwaitMetric("weir_endpoints", toServer(ns, harness.Labels{"state": "healthy"}), 3)
	awaitTrafficAtEveryPod(t, server)

	report := stop()
	expectNoFailure(t, report)
	if len(report.ByPod) != 6 {
		t.Errorf("replies came from %v, want three old pods and three new ones", report.ByPod)
	}
	client.AwaitMetric("weir_requests_total", toServer(ns, nil), float64(report.Requests))
}

func TestWithoutTheControllerTrafficGoesOnAndOnlyPodsThatOptInAreRefused(t *testing.T) {
	cluster := harness.Connect(t)
	ns := cluster.MeshedNamespace()
	stranger := ns.Server("stranger", 1, harness.Unmeshed())
	server, client := deployDemo(t, ns)
	expectNoFailure(t, client.Load(harness.Load{URL: stranger.URL("/")}))
	stop := client.StartLoad(steadyLoad(server))
	client.AwaitMetric("weir_discovery_connected", nil, 1)

	resume := cluster.StopController()
	client.AwaitMetric("weir_discovery_connected", nil, 0)

	_, unmeshed := admitPod(t, cluster, cluster.Namespace(nil).Name)
	_, optedOut := admitPod(t, cluster, ns.Name, harness.Unmeshed())
	if err := errors.Join(refusal(t, cluster, ns.Name, "inject.weirmesh.io"), unmeshed, optedOut); err != nil {
		t.Error(err)
	}

	// A known Service is still balanced by request, for a new connection too.
	report := client.Load(harness.Load{URL: server.URL("/"), Requests: 3000})
	expectNoFailure(t, report)
	if got, want := answerers(report), harness.Names(server.Pods()); !slices.Equal(got, want) {
		t.Errorf("one connection reached %v, want %v", got, want)
	}
	// So is one that is known to be unmeshed.
	expectNoFailure(t, client.Load(harness.Load{URL: stranger.URL("/")}))

	// A controller that has yet to list the slices must not say that there are none.
	restore := withholdSlices(t, cluster)
	cluster.System().Kubectl("scale", "deployment", cluster.Controller().Name, "--replicas", "1")
	server.Scale(2)
	harness.Eventually(t, "the controller to ask for slices again", func() error {
		for _, pod := range cluster.Controller().Pods() {
			if pod.Container("weir-controller").State.Running != nil && strings.Count(pod.Logs("weir-controller"), "endpointslices.discovery.k8s.io is forbidden") > 1 {
				return nil
			}
		}
		return errors.New("it has not")
	})
	if cluster.Controller().Pod().Container("weir-controller").Ready {
		t.Error("the controller is ready with no slices")
	}
	client.AwaitMetric("weir_discovery_connected", nil, 0)

	// What changed in the controller's absence arrives when it is back.
	restore()
	resume()
	client.AwaitMetric("weir_discovery_connected", nil, 1)
	client.AwaitMetric("weir_endpoints", toServer(ns, nil), 2)
	expectNoFailure(t, stop())
}

// withholdSlices takes away the controller's right to list EndpointSlices.
func withholdSlices(t *testing.T, c *harness.Cluster) (restore func()) {
	rules := c.Kubectl("get", "clusterrole", "weir-controller", "--output", "jsonpath={.rules}")
	set := func(rules string) {
		c.Kubectl("patch", "clusterrole", "weir-controller", "--patch", `{"rules": `+rules+`}`)
	}
	restore = func() { set(rules) }
	t.Cleanup(restore)
	set(strings.ReplaceAll(rules, "endpointslices", "nothing"))
	return restore
}

// deployDemo applies config/demo, whose manifests do not mention the mesh.
func deployDemo(t *testing.T, ns *harness.Namespace) (server *harness.Workload, client *harness.Pod) {
	t.Helper()
	for _, file := range []string{"server.yaml", "client.yaml"} {
		manifests, err := os.ReadFile(harness.Path("config/demo/" + file))
		if err != nil {
			t.Fatal(err)
		}
		ns.Apply(strings.ReplaceAll(string(manifests), "local.test/weir-testapp:dev", harness.AppImage()))
	}
	ns.AwaitReady()
	return ns.Workload("server"), ns.Workload("client").Pod()
}

const steadyCallers = 4

// steadyLoad keeps some requests at work at most moments, and leaves the
// processor to the cluster.
func steadyLoad(server *harness.Workload) harness.Load {
	return harness.Load{URL: server.URL("/?work=10ms"), Callers: steadyCallers, Pause: 5 * time.Millisecond}
}

// toServer selects the outbound series of the demo's Service.
func toServer(ns *harness.Namespace, more harness.Labels) harness.Labels {
	labels := harness.Labels{"direction": "outbound", "service_namespace": ns.Name, "service": "server", "port": "80"}
	maps.Copy(labels, more)
	return labels
}

// awaitKubeProxy waits until a pod without a sidecar can reach a Service.
func awaitKubeProxy(t *testing.T, from *harness.Pod, to *harness.Workload) {
	t.Helper()
	harness.Eventually(t, "kube-proxy to route "+to.Name, func() error {
		if report := from.Load(harness.Load{URL: to.URL("/"), Requests: 1}); report.Failed() > 0 {
			return fmt.Errorf("got %+v", report)
		}
		return nil
	})
}

func awaitTrafficAtEveryPod(t *testing.T, server *harness.Workload) {
	t.Helper()
	for _, pod := range server.Pods() {
		awaitTraffic(t, pod)
	}
}

func awaitTraffic(t *testing.T, pod *harness.Pod) {
	t.Helper()
	harness.Eventually(t, "a request to reach "+pod.Name, func() error {
		if stats := pod.Stats(); stats.Requests == 0 {
			return fmt.Errorf("it has seen %+v", stats)
		}
		return nil
	})
}

func answerers(report wire.Report) []string {
	return slices.Sorted(maps.Keys(report.ByPod))
}

func expectNoFailure(t *testing.T, report wire.Report) {
	t.Helper()
	t.Logf("%+v", report)
	if report.Requests == 0 || report.Failed() > 0 {
		t.Errorf("%d of %d requests failed", report.Failed(), report.Requests)
	}
}

// expectUndisturbed checks that steadyLoad lost neither a request nor a connection.
// It is not for tests that stop a pod, whose last replies say Connection: close.
func expectUndisturbed(t *testing.T, report wire.Report) {
	t.Helper()
	expectNoFailure(t, report)
	if report.Connections != steadyCallers {
		t.Errorf("%d callers opened %d connections", steadyCallers, report.Connections)
	}
}

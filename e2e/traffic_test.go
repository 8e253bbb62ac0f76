//go:build e2e

package e2e

import (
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

func TestOneConnectionIsSpreadOverAllPods(t *testing.T) {
	t.Parallel()
	server, client := deployDemo(t, harness.Connect(t).MeshedNamespace())

	for _, pod := range append(server.Pods(), client) {
		var injected []string
		for _, container := range pod.Spec.InitContainers {
			injected = append(injected, container.Name)
		}
		if want := []string{mesh.InitContainer, mesh.ProxyContainer}; !slices.Equal(injected, want) {
			t.Fatalf("%s has the init containers %v, want %v", pod.Name, injected, want)
		}
	}

	report := client.Load(harness.Load{URL: "http://server", Requests: 3000})
	expectNoFailure(t, report)
	if got, want := answerers(report), harness.Names(server.Pods()); report.Connections != 1 || !slices.Equal(got, want) {
		t.Errorf("%d connections reached %v, want one that reaches %v", report.Connections, got, want)
	}
}

// The control for the test above: the spread is the mesh's doing.
func TestWithoutTheMeshOneConnectionStaysOnOnePod(t *testing.T) {
	t.Parallel()
	server, client := deployDemo(t, harness.Connect(t).Namespace(nil))
	awaitKubeProxy(t, client, server)

	report := client.Load(harness.Load{URL: server.URL("/"), Requests: 3000})
	expectNoFailure(t, report)
	if len(client.Spec.InitContainers) > 0 || len(report.ByPod) != 1 {
		t.Errorf("the client has %d init containers and reached %v, want none and one pod", len(client.Spec.InitContainers), report.ByPod)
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

func TestMetricsAccountForEveryRequest(t *testing.T) {
	t.Parallel()
	ns := harness.Connect(t).MeshedNamespace()
	server, client := deployDemo(t, ns)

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

func TestTrafficGoesOnWithoutTheController(t *testing.T) {
	cluster := harness.Connect(t)
	ns := cluster.MeshedNamespace()
	stranger := ns.Server("stranger", 1, harness.WithLabel(harness.InjectLabel, "disabled"))
	server, client := deployDemo(t, ns)
	awaitKubeProxy(t, stranger.Pod(), stranger)
	stop := client.StartLoad(steadyLoad(server))
	client.AwaitMetric("weir_discovery_connected", nil, 1)

	resume := cluster.StopController()
	client.AwaitMetric("weir_discovery_connected", nil, 0)

	// A known Service is still balanced by request, for a new connection too.
	report := client.Load(harness.Load{URL: server.URL("/"), Requests: 3000})
	expectNoFailure(t, report)
	if got, want := answerers(report), harness.Names(server.Pods()); !slices.Equal(got, want) {
		t.Errorf("one connection reached %v, want %v", got, want)
	}
	// One that the sidecar has never heard of is reached through kube-proxy.
	expectNoFailure(t, client.Load(harness.Load{URL: stranger.URL("/")}))

	// What changed in the controller's absence arrives when it is back.
	server.Scale(2)
	resume()
	client.AwaitMetric("weir_discovery_connected", nil, 1)
	client.AwaitMetric("weir_endpoints", toServer(ns, nil), 2)
	expectNoFailure(t, stop())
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
		harness.Eventually(t, "a request to reach "+pod.Name, func() error {
			if stats := pod.Stats(); stats.Requests == 0 {
				return fmt.Errorf("it has seen %+v", stats)
			}
			return nil
		})
	}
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

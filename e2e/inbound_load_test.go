//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/e2e/testapp/wire"
)

func TestFiveCallingPodsNeverPassAPodsMaxRequests(t *testing.T) {
	t.Parallel()
	const bound = 10
	ns := harness.Connect(t).MeshedNamespace()
	governPods(ns, "server", fmt.Sprint("maxRequests: ", bound))
	deployment, clients := ns.Server("server", 1), ns.Client("client")
	applyPolicy(ns, "server", "targetRefs: [{name: server}], timeouts: {request: 200ms}")
	clients.Scale(5)
	ns.AwaitReady()
	server := deployment.Pod()

	// Some callers give up by themselves, and some are timed out by their sidecars.
	var stops []func() wire.Report
	for i, client := range clients.Pods() {
		timeout := []time.Duration{100 * time.Millisecond, 10 * time.Second}[i%2]
		stops = append(stops, client.StartLoad(harness.Load{URL: deployment.URL("/?work=1s"), Callers: 4, Timeout: timeout, Pause: 50 * time.Millisecond}))
	}
	before := server.Stats().Requests
	harness.Eventually(t, "the server to work through three rounds", func() error {
		if stats := server.Stats(); stats.Requests < before+3*bound {
			return fmt.Errorf("it has seen %+v", stats)
		}
		return nil
	})
	var gaveUp, timedOut int
	for _, stop := range stops {
		report := stop()
		t.Logf("%+v", report)
		gaveUp, timedOut = gaveUp+report.Errors["timeout"], timedOut+report.ByStatus[http.StatusGatewayTimeout]
	}
	if stats := server.Stats(); stats.PeakAtWork != bound || gaveUp < bound || timedOut < bound {
		t.Errorf("the server has seen %+v, with %d requests given up and %d timed out; want a peak of %d", stats, gaveUp, timedOut, bound)
	}
	server.AwaitMetric("weir_max_requests", inbound(wire.TrafficPort, ""), bound)
}

func TestRollingRestartLosesAndRepeatsNoPost(t *testing.T) {
	t.Parallel()
	const replicas = 2
	ns := harness.Connect(t).MeshedNamespace()
	governPods(ns, "server", "mtls: Strict")
	// The delay is a hook, which the old pods count as one request each.
	server, client := ns.Server("server", replicas, func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{
			HTTPGet: &corev1.HTTPGetAction{Path: "/?work=3s", Port: intstr.FromInt32(wire.TrafficPort)},
		}}
	}), ns.Client("client")
	ns.AwaitReady()
	load := steadyLoad(server)
	load.Method = http.MethodPost
	stop := client.Pod().StartLoad(load)
	awaitTrafficAtEveryPod(t, server)
	var old []func() wire.Stats
	for _, pod := range server.Pods() {
		old = append(old, pod.LastStats())
	}

	server.Restart()
	awaitTrafficAtEveryPod(t, server)
	report := stop()
	expectNoFailure(t, report)
	begun := -replicas
	for _, stats := range old {
		begun += stats().Requests
	}
	for _, pod := range server.Pods() {
		begun += pod.Stats().Requests
	}
	if begun != report.Requests {
		t.Errorf("the servers began %d requests, and %d were sent", begun, report.Requests)
	}
}

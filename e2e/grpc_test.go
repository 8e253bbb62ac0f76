//go:build e2e

package e2e

import (
	"testing"
	"time"

	"github.com/weirmesh/weir/e2e/internal/harness"
)

func TestOneGRPCChannelReachesEveryPodAndOutlivesARollingRestart(t *testing.T) {
	t.Parallel()
	ns := harness.Connect(t).MeshedNamespace()
	server, client := ns.Server("server", 3, harness.Serving("-grpc")), ns.Client("client")
	ns.AwaitReady()
	pod := client.Pod()
	stop := pod.StartLoad(harness.Load{URL: "grpc://server." + ns.Name + ":80", Callers: 8, Pause: 20 * time.Millisecond})
	awaitTrafficAtEveryPod(t, server)

	server.Restart()
	awaitTrafficAtEveryPod(t, server)

	report := stop()
	expectNoFailure(t, report)
	if report.Connections != 1 || len(report.ByPod) != 6 {
		t.Errorf("%d connections reached %v, want one to reach three old pods and three new ones", report.Connections, report.ByPod)
	}
	pod.AwaitMetric("weir_grpc_calls_total", toServer(ns, harness.Labels{"grpc_status": "OK"}), float64(report.Requests))
}

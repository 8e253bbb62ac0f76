//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/e2e/testapp/wire"
)

func TestStickinessGuideKeepsAKeyOnOnePodFromEveryCaller(t *testing.T) {
	t.Parallel()
	ns := harness.Connect(t).MeshedNamespace()
	byHeader := shownManifest(t, "docs/guides/routing.md", "ServicePolicy")
	ns.Apply(byHeader)
	ns.Apply(strings.NewReplacer("by-user", "by-session", "cart", "web", "hashHeader: X-User-Id", "hashCookie: session").Replace(byHeader))
	// Both Services have the same pods. The controller has the policies before any sidecar asks.
	servers, clients := ns.Server("cart", 2), ns.Client("client")
	ns.Kubectl("expose", "service", "cart", "--name", "web", "--port", "80", "--target-port", fmt.Sprint(wire.TrafficPort))
	awaitConditions(t, ns, "by-user", "Accepted")
	awaitConditions(t, ns, "by-session", "Accepted")
	ns.AwaitReady()
	callers := append(servers.Pods(), clients.Pod())
	for _, caller := range callers {
		for _, service := range []string{"cart", "web"} {
			caller.Get("http://" + service + "." + ns.Name)
			caller.AwaitMetric("weir_endpoints", harness.Labels{"service": service, "state": "healthy"}, 2)
		}
	}

	for key := range 2 {
		pods := map[string]int{}
		for _, caller := range callers {
			for service, header := range map[string]string{"cart": "X-User-Id: ", "web": "Cookie: theme=dark; session="} {
				report := caller.Load(harness.Load{URL: "http://" + service + "." + ns.Name, Header: fmt.Sprint(header, key), Callers: 4, Requests: 20})
				expectNoFailure(t, report)
				for pod, n := range report.ByPod {
					pods[pod] += n
				}
			}
		}
		if len(pods) != 1 {
			t.Errorf("key %d went to %v", key, pods)
		}
	}
}

//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/e2e/testapp/wire"
	"github.com/weirmesh/weir/endpoints"
)

func TestSlowServiceGuideBoundsEachCallerAndThenAllOfThem(t *testing.T) {
	t.Parallel()
	const guide, bound = "docs/guides/slow-service.md", 10
	ns := harness.Connect(t).MeshedNamespace()
	search, storefront := ns.Server("search", 1), ns.Client("storefront")
	storefront.Scale(2)
	weir := buildCLI(t, ns.Name)
	ns.AwaitReady()
	server, callers := search.Pod(), storefront.Pods()
	toSearch := harness.Labels{"service": "search", "direction": "outbound"}

	// Every request outlasts the guide's timeout.
	overload := func(from []*harness.Pod, meanwhile func()) {
		t.Helper()
		var stops []func() wire.Report
		before := server.Stats().Requests
		for _, caller := range from {
			stops = append(stops, caller.StartLoad(harness.Load{URL: search.URL("/?work=2s"), Callers: 2 * bound, Pause: 50 * time.Millisecond}))
		}
		harness.Eventually(t, "the server to begin a third round", func() error {
			if stats := server.Stats(); stats.Requests < before+3*bound {
				return fmt.Errorf("it has seen %+v", stats)
			}
			return nil
		})
		meanwhile()
		for _, stop := range stops {
			report := stop()
			if timedOut := report.ByStatus[http.StatusGatewayTimeout]; timedOut == 0 || timedOut+report.ByStatus[http.StatusServiceUnavailable] != report.Requests {
				t.Errorf("want timeouts, and otherwise only 503, got %+v", report)
			}
		}
		if stats := server.Stats(); stats.PeakAtWork != bound {
			t.Errorf("with %d calling pods the server has seen %+v, want a peak of %d", len(from), stats, bound)
		}
	}

	ns.Apply(shownManifest(t, guide, "ServicePolicy"))
	for _, caller := range callers {
		caller.Get(search.URL("/"))
		caller.AwaitMetric("weir_pool_max_connections", toSearch, bound)
	}
	overload(callers[:1], func() {
		shown := weir.expect(t, "endpoints "+callers[0].Name, 0, ` BUSY +DRAINING +IDLE +STREAMS +FAILED `)
		var busy, draining int
		_, err := fmt.Sscan(regexp.MustCompile(`( +\d+){4} +\d+/\d+ `).FindString(shown), &busy, &draining)
		if err != nil || busy+draining == 0 || busy+draining > bound {
			t.Errorf("%d are busy and %d draining, with the error %v", busy, draining, err)
		}
		weir.expect(t, "stat --interval 2s", 0, `search:80 .*request_timeout`)
	})

	ns.Apply(shownManifest(t, guide, "InboundPolicy"))
	server.AwaitMetric("weir_max_requests", inbound(wire.TrafficPort, ""), bound)
	// The pod does not count what was at work before it had a bound.
	harness.Eventually(t, "the server to finish, and both policies to be accepted", func() error {
		if stats, listed := server.Stats(), ns.Kubectl("get", "weir"); stats.AtWork > 0 || strings.Count(listed, " True ") != 2 {
			return fmt.Errorf("got %+v and\n%s", stats, listed)
		}
		return nil
	})
	overload(callers, func() {})

	undo := regexp.MustCompile(`kubectl -n shop (delete .*)`).FindStringSubmatch(readText(t, guide))
	if undo == nil {
		t.Fatal("the guide has no command that undoes it")
	}
	ns.Kubectl(strings.Fields(undo[1])...)
	callers[0].AwaitMetric("weir_pool_max_connections", toSearch, endpoints.Unbounded)
}

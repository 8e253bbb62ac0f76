//go:build e2e

package e2e

import (
	"fmt"
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/e2e/testapp/wire"
)

// splitRequests is enough that no count is [withinChance] of two of [canarySteps].
const splitRequests = 2000

// canarySteps are the canary's weights, out of 100.
var canarySteps = []int{0, 5, 25, 50, 90, 100}

// withinChance reports whether so many hits in so many trials fit a share. By Chernoff's bound on
// each tail of the binomial distribution, the true share fails less than once in ten million times.
// In 2,000 trials it takes about 2.5 to 8% for a share of 5, 44 to 56% for 50, and no stray for 0 or 100.
func withinChance(hits, trials, percent int) bool {
	surprise := func(count, percent int) float64 {
		if count == 0 {
			return 0
		}
		return float64(count) * math.Log(100*float64(count)/float64(trials*percent))
	}
	return surprise(hits, percent)+surprise(trials-hits, 100-percent) < math.Log(2e7)
}

func TestNoSplitFitsTwoStepsOfTheCanary(t *testing.T) {
	for hits := range splitRequests + 1 {
		var fits []int
		for _, percent := range canarySteps {
			if withinChance(hits, splitRequests, percent) {
				fits = append(fits, percent)
			} else if 100*hits == percent*splitRequests {
				t.Errorf("exactly %d%% does not fit", percent)
			}
		}
		if len(fits) > 1 {
			t.Errorf("%d of %d fits the weights %v", hits, splitRequests, fits)
		}
	}
}

func (s shop) expectSplit(t *testing.T, byPod map[string]int, percent int) {
	t.Helper()
	hits, trials := byPod[s.canary.Name], byPod[s.canary.Name]+byPod[s.stable.Name]
	t.Logf("at a weight of %d, the canary got %d of %d requests: %.1f%%", percent, hits, trials, 100*float64(hits)/float64(trials))
	if trials < splitRequests || !withinChance(hits, trials, percent) {
		t.Errorf("%v is no split of %d requests or more with %d%% for the canary", byPod, splitRequests, percent)
	}
}

func httpCanaryInSteps(t *testing.T, s shop) {
	const callers = 4
	s.canaryInSteps(t, "HTTPRoute", "web", 80, harness.Load{URL: "http://web/", Method: "POST", Callers: callers}, callers)
}

func grpcCanaryInSteps(t *testing.T, s shop) {
	s.canaryInSteps(t, "GRPCRoute", "catalog", 9090, harness.Load{URL: "grpc://catalog:9090", Callers: 4}, 1)
}

// canaryInSteps keeps one load going from before the route until after it. Each step marks its replies
// with its weight, so every request is counted under the weights that it met, even during a change.
func (s shop) canaryInSteps(t *testing.T, kind, service string, port int, load harness.Load, connections int) {
	load.Pause = time.Millisecond
	soFar, stop := s.client.WatchLoad(load)
	for _, percent := range canarySteps {
		s.Apply(fmt.Sprintf(`
apiVersion: gateway.networking.k8s.io/v1
kind: %s
metadata: {name: steps}
spec:
  parentRefs: [{group: "", kind: Service, name: %s, port: %d}]
  rules:
    - backendRefs:
        - {name: %[2]s, port: %[3]d, weight: %[4]d}
        - {name: %[2]s-canary, port: %[3]d, weight: %[5]d}
      filters:
        - type: ResponseHeaderModifier
          responseHeaderModifier: {set: [{name: %[6]s, value: "%[5]d"}]}
`, kind, service, port, 100-percent, percent, wire.MarkHeader))
		harness.Eventually(t, fmt.Sprintf("%d requests at a weight of %d", splitRequests, percent), func() error {
			report := soFar()
			if byPod := report.ByMark[strconv.Itoa(percent)]; byPod[s.stable.Name]+byPod[s.canary.Name] < splitRequests {
				return fmt.Errorf("got %+v", report)
			}
			return nil
		})
	}
	s.Kubectl("delete", kind, "steps")
	awaitAnswerFrom(t, soFar, s.stable)

	report := stop()
	expectNoFailure(t, report)
	if report.Connections != connections {
		t.Errorf("the callers opened %d connections, want %d", report.Connections, connections)
	}
	for _, percent := range canarySteps {
		s.expectSplit(t, report.ByMark[strconv.Itoa(percent)], percent)
	}
}

package pool

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/health"
	"github.com/weirmesh/weir/internal/debugapi"
	"github.com/weirmesh/weir/internal/outlier"
)

const ms = time.Millisecond

// traffic sends a pool requests at a steady rate, however many are at work.
type traffic struct {
	*fixture
	gap     time.Duration
	latency func(endpoint int) time.Duration
	atWork  []flight // in the order that they end
}

type flight struct {
	*Ticket
	sent, due time.Duration
}

func (tr *traffic) run(d time.Duration) {
	for next, end := tr.now, tr.now+d; next < end; {
		t := tr.acquire(Demand{})
		tr.atWork = append(tr.atWork, flight{t, next, next + tr.latency(number(tr.connect(t)))})
		slices.SortFunc(tr.atWork, func(x, y flight) int { return cmp.Compare(x.due, y.due) })
		for next += tr.gap; len(tr.atWork) > 0 && tr.atWork[0].due <= next; tr.atWork = tr.atWork[1:] {
			f := tr.atWork[0]
			tr.now = f.due
			f.Replied(tr.now, NoResidue)
			f.Report(tr.now, Result{Outcome: health.Success, Since: f.sent, Latency: f.due - f.sent})
			f.Release(tr.now)
			tr.closeEvicted()
		}
		tr.now = next
	}
}

// findings are by the endpoints' numbers.
func (f *fixture) findings() (findings map[int]outlier.Finding, slow []int) {
	_, all := f.set.Describe(f.now)
	measured := map[int]*debugapi.Measured{}
	for i := range all {
		measured[i] = all[i].Measured
	}
	findings = outlier.Compare(measured)
	for i := range all {
		if findings[i].SlowReplies > 0 {
			slow = append(slow, i)
		}
	}
	return findings, slow
}

func TestSlowEndpointStandsOutThoughItsEstimateFades(t *testing.T) {
	for _, algorithm := range []string{"PeakEWMA", "LeastRequest", "RoundRobin"} {
		for _, pods := range []int{2, 3, 10} {
			tr := &traffic{fixture: newFixture(t, pods, "balancer.algorithm="+algorithm), gap: 20 * ms, latency: func(int) time.Duration { return ms }}
			tr.run(5 * time.Second)
			tr.latency = func(endpoint int) time.Duration { return cmp.Or(map[int]time.Duration{1: 700 * ms}[endpoint], ms) }
			tr.run(4 * time.Second)
			lowest := 1.0
			for range 60 {
				tr.run(time.Second)
				_, all := tr.set.Describe(tr.now)
				lowest = min(lowest, all[1].Latency)
				if findings, slow := tr.findings(); !slices.Equal(slow, []int{1}) || findings[1].Latency != 0.7 || findings[1].Peers != 0.001 {
					t.Fatalf("%s, %d pods, at %s: %+v", algorithm, pods, tr.now, findings)
				}
			}
			if algorithm == "PeakEWMA" && lowest > 0.054 {
				t.Errorf("with %d pods the estimate stayed above %v s, so the case is not the one meant", pods, lowest)
			}
			tr.latency = func(int) time.Duration { return ms }
			tr.run(40 * time.Second)
			if findings, slow := tr.findings(); len(slow) > 0 {
				t.Errorf("%s, %d pods, after its recovery: %+v", algorithm, pods, findings)
			}
		}
	}
}

func TestEqualEndpointsDoNotStandOut(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	mix := func(share float64) func(int) time.Duration {
		return func(int) time.Duration {
			if rng.Float64() < share {
				return 700 * ms
			}
			return ms
		}
	}
	for name, latency := range map[string]func(int) time.Duration{
		"a rare slow request": mix(0.01), "a slow route": mix(0.1), "a busy slow route": mix(0.5), "all slow": mix(1),
		"a long tail":     func(int) time.Duration { return time.Duration(rng.ExpFloat64() * rng.ExpFloat64() * float64(30*ms)) },
		"under 1ms apart": func(endpoint int) time.Duration { return ms/10 + time.Duration(endpoint/2)*ms*8/10 },
	} {
		for _, gap := range []time.Duration{10 * ms, 200 * ms} {
			tr := &traffic{fixture: newFixture(t, 3, ""), gap: gap, latency: latency}
			for range 200 {
				tr.run(time.Second)
				if findings, slow := tr.findings(); len(slow) > 0 {
					t.Errorf("%s, a request every %s, at %s: %+v", name, gap, tr.now, findings)
					break
				}
			}
		}
	}
}

func TestWaitThatWasCutShortCountsOnceAndOnlyIfItWasLong(t *testing.T) {
	f := newFixture(t, 1, "")
	for _, waited := range []time.Duration{500 * ms, 499 * ms, 3 * ms} {
		ticket := f.acquire(Demand{})
		f.now += time.Second
		ticket.Unanswered(f.now, waited)
		if waited == 500*ms {
			f.finish(ticket, health.Success, NoResidue) // as after a drain
		}
	}
	if _, all := f.set.Describe(f.now); !slices.Equal(all[0].Measured.Recent, []debugapi.Reply{{Age: 2.5, Latency: 0.5}, {Age: 1.499, Latency: 0.499}}) {
		t.Errorf("got %+v", all[0].Measured)
	}
}

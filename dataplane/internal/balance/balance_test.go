package balance

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/weirmesh/weir/endpoints"
)

var algorithms = []endpoints.Algorithm{endpoints.PeakEWMA, endpoints.LeastRequest, endpoints.RoundRobin}

// service is a set of the numbers from zero, with a fixed seed.
type service struct {
	Set[int]
	all    []*Entry[int]
	policy endpoints.BalancerPolicy
	now    time.Duration
	rng    *rand.Rand
}

func newService(algorithm endpoints.Algorithm, n int) *service {
	s := &service{policy: endpoints.BalancerPolicy{Algorithm: algorithm}, now: time.Hour, rng: rand.New(rand.NewPCG(1, 2))}
	for i := range n {
		s.all = append(s.all, &Entry[int]{Value: i, Load: new(Load)})
		s.Include(s.all[i], true)
	}
	return s
}

func (s *service) pick(avoid ...int) *Entry[int] { return s.Pick(s.policy, s.now, s.rng, avoid) }

// shares is each endpoint's part of many picks that change nothing.
func (s *service) shares(avoid ...int) []float64 {
	const picks = 12000
	shares := make([]float64, len(s.all))
	for range picks {
		shares[s.pick(avoid...).Value] += 1.0 / picks
	}
	return shares
}

func (s *service) observe(i int, latency time.Duration, times int) {
	for range times {
		s.all[i].Load.Observe(s.now, latency)
	}
}

// wantShares allows a tenth either way, so a share of zero is exact.
func wantShares(t *testing.T, got []float64, want ...float64) {
	t.Helper()
	if !slices.EqualFunc(got, want, func(g, w float64) bool { return math.Abs(g-w) <= w/10 }) {
		t.Errorf("shares are %.3f, want %.3f", got, want)
	}
}

func eachAlgorithm(t *testing.T, test func(*testing.T, endpoints.Algorithm)) {
	t.Helper()
	for _, algorithm := range algorithms {
		t.Run(string(algorithm), func(t *testing.T) { test(t, algorithm) })
	}
}

func TestEqualEndpointsShareEqually(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, algorithm endpoints.Algorithm) {
		wantShares(t, newService(algorithm, 1).shares(), 1)
		wantShares(t, newService(algorithm, 4).shares(), .25, .25, .25, .25)
	})
}

func TestPickIsNilOnlyIfEveryEndpointIsOutOrAvoided(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, algorithm endpoints.Algorithm) {
		s := newService(algorithm, 6)
		s.policy.SlowStart = time.Minute
		s.all[0].Load.WarmUp(s.now)
		in := map[int]bool{0: true, 1: true, 2: true, 3: true, 4: true, 5: true}
		for step := range 5000 {
			i, include := s.rng.IntN(6), s.rng.IntN(2) == 0
			s.Include(s.all[i], include)
			if include {
				in[i] = true
			} else {
				delete(in, i)
			}
			avoid, usable := s.rng.Perm(6)[:s.rng.IntN(4)], len(in)
			for _, i := range avoid {
				if in[i] {
					usable--
				}
			}
			e := s.pick(avoid...)
			if s.Len() != len(in) || (e == nil) != (usable == 0) || e != nil && (!in[e.Value] || slices.Contains(avoid, e.Value)) {
				t.Fatalf("step %d: picked %+v from %d of %v, avoiding %v", step, e, s.Len(), in, avoid)
			}
		}
	})
}

func TestRetriesSpreadEvenlyOverTheOtherEndpoints(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, algorithm endpoints.Algorithm) {
		wantShares(t, newService(algorithm, 3).shares(0), 0, .5, .5)
		wantShares(t, newService(algorithm, 6).shares(2, 1), .25, 0, 0, .25, .25, .25)
	})
}

func TestRoundRobinTakesTurnsWhateverTheLoadAndTheRetries(t *testing.T) {
	s := newService(endpoints.RoundRobin, 3)
	s.all[1].Load.Active = 100
	last := s.pick().Value
	for range 9 {
		s.pick(last)
		got := s.pick().Value
		if got != (last+1)%3 {
			t.Fatalf("%d came after %d", got, last)
		}
		last = got
	}
}

func TestLeastRequestTakesTheLessBusyOfTwo(t *testing.T) {
	s := newService(endpoints.LeastRequest, 3)
	s.all[1].Load.Active, s.all[2].Load.Active = 1, 2
	s.observe(0, time.Second, 5) // which it ignores
	wantShares(t, s.shares(), 2./3, 1./3, 0)
}

func TestPeakEWMAWeighsLatencyAgainstWorkInProgress(t *testing.T) {
	s := newService(endpoints.PeakEWMA, 2)
	s.observe(0, 9*time.Millisecond, 5)
	s.observe(1, 99*time.Millisecond, 5)
	s.all[0].Load.Active = 5
	wantShares(t, s.shares(), 1, 0)
	s.all[0].Load.Active = 15
	wantShares(t, s.shares(), 0, 1)
}

func TestPeakEWMAIgnoresSmallDifferences(t *testing.T) {
	for _, latencies := range [][2]time.Duration{{50 * time.Microsecond, 200 * time.Microsecond}, {time.Second, 1200 * time.Millisecond}} {
		s := newService(endpoints.PeakEWMA, 2)
		s.observe(0, latencies[0], 5)
		s.observe(1, latencies[1], 5)
		wantShares(t, s.shares(), .5, .5)
	}
}

func TestSlowEndpointIsShunnedAfterTwoRepliesAndTriedAgainLater(t *testing.T) {
	s := newService(endpoints.PeakEWMA, 3)
	pass := func(d time.Duration) {
		s.now += d
		s.observe(1, 2*time.Millisecond, 5)
		s.observe(2, 2*time.Millisecond, 5)
	}
	pass(0)
	s.observe(0, 2*time.Millisecond, 5)
	s.observe(0, 200*time.Millisecond, 1)
	wantShares(t, s.shares(), 1./3, 1./3, 1./3)
	s.observe(0, 200*time.Millisecond, 1)
	wantShares(t, s.shares(), 0, .5, .5)
	pass(4 * decay)
	wantShares(t, s.shares(), 0, .5, .5)
	pass(decay / 2)
	wantShares(t, s.shares(), 1./3, 1./3, 1./3)
}

func TestEstimateComesDownGradually(t *testing.T) {
	s := newService(endpoints.PeakEWMA, 2)
	s.observe(0, 200*time.Millisecond, 2)
	s.observe(1, 2*time.Millisecond, 2)
	s.observe(0, 2*time.Millisecond, 3)
	wantShares(t, s.shares(), 0, 1)
	s.observe(0, 2*time.Millisecond, 30)
	wantShares(t, s.shares(), .5, .5)
}

func TestSlowStartRampsUpANewEndpoint(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, algorithm endpoints.Algorithm) {
		s := newService(algorithm, 2)
		s.all[0].Load.WarmUp(s.now)
		wantShares(t, s.shares(), .5, .5) // without the policy
		s.policy.SlowStart = time.Minute
		wantShares(t, s.shares(), .05, .95)
		s.now += 30 * time.Second
		wantShares(t, s.shares(), .25, .75)
		s.now += 30 * time.Second
		wantShares(t, s.shares(), .5, .5)
	})
}

func TestSlowStartHoldsWhenMostEndpointsAreNew(t *testing.T) {
	s := newService(endpoints.PeakEWMA, 10)
	s.policy.SlowStart = time.Minute
	for _, e := range s.all[2:] {
		e.Load.WarmUp(s.now)
	}
	if shares := s.shares(); shares[0] < 5*shares[9] {
		t.Errorf("the shares are %.3f", shares)
	}
}

func TestEndpointsThatAllStartTogetherShareEqually(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, algorithm endpoints.Algorithm) {
		s := newService(algorithm, 2)
		s.policy.SlowStart = time.Minute
		s.all[0].Load.WarmUp(s.now)
		s.all[1].Load.WarmUp(s.now)
		wantShares(t, s.shares(), .5, .5)
	})
}

// lowSource counts its draws, each of which is the lowest of its range.
type lowSource struct{ draws int }

func (s *lowSource) Uint64() uint64 {
	s.draws++
	return 1 << 40
}

// With every draw at the front of the set, the rest of the set is made nil: a
// pick that looked any further would panic. The draws all meet the endpoint to
// avoid, which is the worst case.
func TestPickDoesNoMoreWorkWith5000EndpointsThanWith3(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, algorithm endpoints.Algorithm) {
		draws := func(n int) int {
			s, source := newService(algorithm, n), new(lowSource)
			s.rng, s.policy.SlowStart = rand.New(source), time.Minute
			clear(s.entries[3:])
			s.pick()
			s.pick(0)
			return source.draws
		}
		if few, many := draws(3), draws(5000); many > few {
			t.Errorf("%d draws with 5,000 endpoints, %d with 3", many, few)
		}
		s := newService(algorithm, 5000)
		if n := testing.AllocsPerRun(100, func() { s.pick(1, 2) }); n != 0 {
			t.Errorf("a pick allocates %v times", n)
		}
	})
}

func BenchmarkPick(b *testing.B) {
	for name, n := range map[string]int{"3": 3, "5000": 5000} {
		b.Run(name, func(b *testing.B) {
			s := newService(endpoints.PeakEWMA, n)
			for b.Loop() {
				s.pick()
			}
		})
	}
}

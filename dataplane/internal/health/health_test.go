package health

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/weirmesh/weir/endpoints"
)

// trio is a service of three endpoints. The tests are about the first.
type trio struct {
	*Record
	records [3]Record
	service Siblings
	policy  endpoints.EjectionPolicy
	now     time.Duration
	rng     *rand.Rand
}

func newTrio() *trio {
	s := &trio{
		policy: endpoints.EjectionPolicy{ConsecutiveFailures: 5, BaseDuration: 5 * time.Second, MaxDuration: 30 * time.Second},
		rng:    rand.New(rand.NewPCG(1, 2)),
	}
	s.Record = &s.records[0]
	return s
}

// see reports whether any of several equal outcomes called for ejection.
func (s *trio) see(endpoint int, o Outcome, times int) (eject bool) {
	for range times {
		eject = s.records[endpoint].Observe(&s.policy, &s.service, s.now, o) || eject
	}
	return eject
}

func (s *trio) eject() { s.Eject(&s.policy, s.now, s.rng) }

func (s *trio) trial(o Outcome) {
	s.Probe()
	s.see(0, o, 1)
	s.EndTrial(&s.policy, s.now, s.rng, o)
}

// repliesUntilEjection has the first endpoint answer 5xx while its siblings
// succeed. It returns zero if a hundred such replies do not eject it.
func (s *trio) repliesUntilEjection() int {
	for n := 1; n <= 100; n++ {
		if s.see(0, ServerError, 1) {
			return n
		}
		s.see(1, Success, 1)
		s.see(2, Success, 1)
	}
	return 0
}

func (s *trio) wantBackoff(t *testing.T, want time.Duration) {
	t.Helper()
	if got := s.Until() - s.now; s.State() != Ejected || got > want || got < want*4/5 {
		t.Errorf("%v for %v, want ejected for up to a fifth less than %v", s.State(), got, want)
	}
}

func TestFailuresInARowEjectAtTheLimit(t *testing.T) {
	for _, o := range []Outcome{DialFailure, Failure, SlowDial, Timeout} {
		s := newTrio()
		if s.see(0, o, 4) || s.see(0, Success, 1) || s.see(0, o, 4) || s.see(0, Unknown, 10) || s.see(1, Success, 1) {
			t.Errorf("outcome %d: ejected below the limit", o)
		}
		if !s.see(0, o, 1) {
			t.Errorf("outcome %d: not ejected at the limit", o)
		}
		s.eject()
		if s.see(0, o, 10) {
			t.Errorf("outcome %d: requests that were under way ejected it again", o)
		}
	}
}

func TestWhatAllEndpointsDoEjectsNobody(t *testing.T) {
	for _, o := range []Outcome{DialFailure, Failure, SlowDial, Timeout} {
		s := newTrio()
		for i := range s.records {
			s.see(i, Success, 1000)
		}
		for i := range 300 {
			if s.see(i%3, o, 1) {
				t.Fatalf("outcome %d: ejected after %d, though all endpoints fail alike", o, i)
			}
		}
	}
}

func TestLimitOfZeroTurnsEjectionOff(t *testing.T) {
	s := newTrio()
	s.policy.ConsecutiveFailures = 0
	if s.see(0, DialFailure, 1) || s.see(1, Success, 1) || s.see(0, DialFailure, 100) {
		t.Error("ejected")
	}
}

func TestAcceptedDialClearsOnlyDialFailures(t *testing.T) {
	for o, want := range map[Outcome]bool{DialFailure: false, Failure: true} {
		s := newTrio()
		s.see(0, o, 4)
		s.see(0, Connected, 1)
		s.see(1, Success, 1)
		if got := s.see(0, o, 1); got != want {
			t.Errorf("outcome %d: ejected is %v, want %v", o, got, want)
		}
	}
}

func TestEndpointThatAloneAnswers5xxIsEjectedAtTheLimit(t *testing.T) {
	s := newTrio()
	for i := range s.records {
		s.see(i, Success, 50)
	}
	if n := s.repliesUntilEjection(); n != 5 {
		t.Errorf("ejected after %d replies, want 5", n)
	}
}

func TestBurstOfBadRequestsEjectsNobody(t *testing.T) {
	s := newTrio()
	for i := range s.records {
		s.see(i, Success, 1000)
	}
	if s.see(0, ServerError, 5) {
		t.Error("five bad requests to one endpoint ejected it")
	}
	for i := range 300 {
		if s.see(i%3, ServerError, 1) {
			t.Fatalf("ejected after %d replies, though all endpoints fail alike", i)
		}
	}
}

func TestSteadyShareOfBadRequestsEjectsNobody(t *testing.T) {
	for _, bad := range []Outcome{ServerError, Failure, Timeout} {
		for _, share := range []float64{.02, .1, .3, .6} {
			s := newTrio()
			for n := range 50_000 {
				s.now += time.Millisecond
				o := Success
				if s.rng.Float64() < share {
					o = bad
				}
				if s.see(s.rng.IntN(3), o, 1) {
					t.Fatalf("with outcome %d for %v of requests everywhere, request %d ejected an endpoint", bad, share, n)
				}
			}
		}
	}
}

func TestSiblingsOldErrorsAreForgotten(t *testing.T) {
	after := func(pause time.Duration) int {
		s := newTrio()
		s.see(1, ServerError, 200)
		s.now += pause
		s.see(1, Success, 200)
		return s.repliesUntilEjection()
	}
	if soon, later := after(0), after(10*halfLife); soon < 15 || later != 5 {
		t.Errorf("ejected after %d replies just after the errors and %d long after, want at least 15 and 5", soon, later)
	}
}

// Each loop reads the clock at the start of its own turn.
func TestClockThatLagsAcrossAHalvingDoesNotEject(t *testing.T) {
	s := newTrio()
	s.now = halfLife - 1
	s.see(0, ServerError, 100)
	s.see(0, Success, 100)
	s.see(1, ServerError, 100)
	s.see(1, Success, 100)
	s.see(0, ServerError, 4)
	s.now++
	s.see(2, Success, 10)
	s.now--
	if s.see(0, ServerError, 1) {
		t.Error("five 5xx replies ejected an endpoint whose siblings fail half of their requests")
	}
}

func TestBackoffDoublesToItsCapAndStartsOverAfterLongHealth(t *testing.T) {
	s := newTrio()
	s.eject()
	for _, seconds := range []int{5, 10, 20, 30, 30} {
		s.wantBackoff(t, time.Duration(seconds)*time.Second)
		s.now = s.Until()
		s.trial(Failure)
	}
	for _, c := range []struct{ healthy, want time.Duration }{
		{s.policy.MaxDuration - 1, s.policy.MaxDuration},
		{s.policy.MaxDuration, s.policy.BaseDuration},
	} {
		s.now = s.Until()
		s.trial(Success)
		s.now += c.healthy
		s.eject()
		s.wantBackoff(t, c.want)
	}
}

func TestJitterSpreadsReturnsOverAFifthOfTheBackoff(t *testing.T) {
	s := newTrio()
	earliest, latest := time.Hour, time.Duration(0)
	for range 200 {
		*s.Record = Record{}
		s.eject()
		s.wantBackoff(t, 5*time.Second)
		earliest, latest = min(earliest, s.Until()), max(latest, s.Until())
	}
	if latest-earliest < 900*time.Millisecond {
		t.Errorf("returns lie between %v and %v", earliest, latest)
	}
}

func TestTrialDecidesByItsOutcome(t *testing.T) {
	for name, c := range map[string]struct {
		cause, trial Outcome
		early        bool
		want         string
		longer       bool
	}{
		"success":                   {cause: Failure, trial: Success, want: "healthy"},
		"early success":             {cause: Failure, trial: Success, early: true, want: "healthy"},
		"5xx":                       {cause: Failure, trial: ServerError, want: "ejected", longer: true},
		"refused":                   {cause: Failure, trial: DialFailure, want: "ejected", longer: true},
		"early failure":             {cause: Failure, trial: Failure, early: true, want: "ejected"},
		"caller left":               {cause: Failure, trial: Unknown, want: "probing"},
		"caller left an early one":  {cause: Failure, trial: Unknown, early: true, want: "ejected"},
		"dial after refused dials":  {cause: DialFailure, trial: Connected, want: "healthy"},
		"dial after failed replies": {cause: Failure, trial: Connected, want: "probing"},
	} {
		s := newTrio()
		s.see(0, c.cause, 5)
		s.eject()
		until := s.Until()
		s.now = until
		if c.early {
			s.now--
		}
		s.trial(c.trial)
		if s.State().String() != c.want || (s.Until() > until) != c.longer {
			t.Errorf("%s: %v until %v, which was %v; want %s, longer: %v", name, s.State(), s.Until(), until, c.want, c.longer)
		}
	}
}

func TestReadmittedEndpointStartsWithACleanCount(t *testing.T) {
	s := newTrio()
	s.see(0, Failure, 5)
	s.eject()
	s.Readmit(s.now)
	if s.see(0, Failure, 4) || s.see(1, Success, 1) || !s.see(0, Failure, 1) {
		t.Error("the fifth new failure was not the first to eject it")
	}
}

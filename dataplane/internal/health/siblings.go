package health

import (
	"math"
	"time"
)

const (
	// halfLife lets a tally speak for about the last twenty seconds.
	halfLife = 10 * time.Second
	// coincidence is how improbable a run of failures must be, at the
	// siblings' error rate, to be blamed on the endpoint.
	coincidence = 1e-6
)

// Siblings sums the outcomes of all of a service's endpoints.
type Siblings struct {
	total  count
	recent tally
}

func (s *Siblings) add(now time.Duration, o Outcome) {
	s.total.add(o)
	s.recent.add(now/halfLife, o)
}

type count struct{ good, bad float64 }

func (c *count) add(o Outcome) {
	if o.Bad() {
		c.bad++
	} else {
		c.good++
	}
}

// tally is a count that fades. It halves at fixed times, so that a service's
// tally stays the sum of its endpoints'.
type tally struct {
	count
	period time.Duration
}

func (t *tally) add(period time.Duration, o Outcome) {
	if period > t.period {
		scale := math.Ldexp(1, int(t.period-period))
		t.good, t.bad, t.period = t.good*scale, t.bad*scale, period
	}
	t.count.add(o)
}

// siblingsDoBetter tells a broken endpoint from trouble that all of them have, and from
// requests that would fail anywhere. hard says that the run is long enough without its 5xx replies.
//
// The siblings must have been mostly succeeding while the endpoint was failing, which a burst
// of bad requests does not show. And the run must be too long to be chance, which a steady
// share of bad requests does not show. No request can cause a refused dial, so for those one
// success is enough.
func (r *Record) siblingsDoBetter(all *Siblings, hard bool) bool {
	meanwhile := count{all.total.good - r.before.good, all.total.bad - r.before.bad - float64(r.run)}
	good, bad := all.recent.good-r.recent.good, all.recent.bad-r.recent.bad
	switch {
	case hard && r.last == DialFailure:
		return meanwhile.good > 0
	case meanwhile.good <= meanwhile.bad, !hard && meanwhile.good < 2*(meanwhile.bad+1):
		return false
	case hard && bad < 0.5:
		return true
	}
	errorRate := (bad + 1) / (good + bad + 2) // Laplace's estimate, so that a few replies prove little
	return math.Pow(errorRate, float64(r.run)) < coincidence
}

package health

import (
	"math"
	"time"
)

const (
	// halfLife lets a tally speak for about the last twenty seconds.
	halfLife = 10 * time.Second
	// coincidence is how improbable a run of 5xx replies must be, at the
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

// siblingsDoBetter tells a broken endpoint from requests that would fail
// anywhere. Two things must hold. The siblings were mostly succeeding while the
// endpoint was failing, which a burst of bad requests does not show. And the run
// is too long to be chance, which a steady share of bad requests does not show.
func (r *Record) siblingsDoBetter(all *Siblings) bool {
	meanwhile := count{all.total.good - r.before.good, all.total.bad - r.before.bad - float64(r.run)}
	if meanwhile.good < 2*(meanwhile.bad+1) {
		return false
	}
	good, bad := all.recent.good-r.recent.good, all.recent.bad-r.recent.bad
	errorRate := (bad + 1) / (good + bad + 2) // Laplace's estimate, so that a few replies prove little
	return math.Pow(errorRate, float64(r.run)) < coincidence
}

// Package health decides when a failing endpoint is taken out of use and when
// it comes back. It does no I/O, takes time and randomness as arguments, and is
// not safe for concurrent use.
//
//	Healthy ── failures in a row ──▶ Ejected ── back-off ends ──▶ Probing
//	   ▲                                ▲                          │   │
//	   │                                └───── the trial fails ────┘   │
//	   └────────────────────── the trial succeeds ─────────────────────┘
package health

import (
	"math/rand/v2"
	"time"

	"github.com/weirmesh/weir/endpoints"
)

// State is whether an endpoint gets traffic.
type State uint8

// The states.
const (
	Healthy State = iota
	Ejected       // gets none
	Probing       // gets one trial request
	States        // the number of states
)

func (s State) String() string { return [...]string{"healthy", "ejected", "probing"}[s] }

// Outcome is what one attempt says about its endpoint.
type Outcome uint8

// The outcomes.
const (
	Unknown     Outcome = iota // for example, the caller left
	Connected                  // a tunnel's dial succeeded, which says nothing of replies
	Success                    // any reply but a 5xx
	ServerError                // a 5xx reply, which the request may have caused
	DialFailure                // a refused dial, or a failed handshake
	Failure                    // a reset or a bad reply
	SlowDial                   // a dial that is overdue
	Timeout                    // a reply that is
	// Overtaken stands for either of those two if the endpoint has answered a later attempt.
	// It does not hang, then, and the request may be one that is slow anywhere.
	Overtaken
)

// Bad reports whether the outcome may be the endpoint's fault.
func (o Outcome) Bad() bool { return o >= ServerError }

// Record is one endpoint's health. The zero value is healthy.
type Record struct {
	state State
	last  Outcome // the last bad one

	// The run of bad outcomes since the last success.
	run      int
	failures int   // those that were not 5xx replies
	before   count // the service's totals when the run began
	recent   tally

	backoff time.Duration // of the last ejection, before jitter
	since   time.Duration // when it was last readmitted
	until   time.Duration // when the last ejection ends
}

// State is the endpoint's state.
func (r *Record) State() State { return r.state }

// Run counts the bad outcomes since the last success.
func (r *Record) Run() int { return r.run }

// Until is when an ejected endpoint is due for its trial.
func (r *Record) Until() time.Duration { return r.until }

// Observe counts an outcome and reports whether a healthy endpoint now deserves
// to be ejected. Whether the service can spare it is for the caller to say.
func (r *Record) Observe(p *endpoints.EjectionPolicy, all *Siblings, now time.Duration, o Outcome) bool {
	if o != Unknown {
		if r.run == 0 {
			r.before = all.total
		}
		all.add(now, o)
		r.recent.add(all.recent.period, o) // now may lag: each loop reads the clock for itself
	}
	if r.clears(o) {
		r.run, r.failures = 0, 0
	}
	if !o.Bad() || o == Overtaken {
		return false
	}
	r.last = o
	r.run++
	if o != ServerError {
		r.failures++
	}
	limit := p.ConsecutiveFailures
	return r.state == Healthy && limit > 0 && r.run >= limit && r.siblingsDoBetter(all, r.failures >= limit)
}

// clears reports whether o shows that the last trouble is over.
func (r *Record) clears(o Outcome) bool {
	return o == Success || o == Connected && (r.last == DialFailure || r.last == SlowDial)
}

// Eject takes the endpoint out of use. The back-off doubles each time, and
// starts over once the endpoint has been healthy for MaxDuration. Up to a fifth
// is taken off at random, so that sidecars do not all return at one moment.
func (r *Record) Eject(p *endpoints.EjectionPolicy, now time.Duration, rng *rand.Rand) {
	if r.state == Healthy && now-r.since >= p.MaxDuration {
		r.backoff = 0
	}
	r.backoff = min(max(2*r.backoff, p.BaseDuration), p.MaxDuration)
	r.state = Ejected
	r.until = now + r.backoff - time.Duration(rng.Float64()*float64(r.backoff)/5)
}

// Probe makes an ejected endpoint ready for its trial.
func (r *Record) Probe() { r.state = Probing }

// EndTrial applies the trial's outcome. One that shows nothing leaves the
// endpoint Probing. A trial that came early and failed leaves the back-off alone.
func (r *Record) EndTrial(p *endpoints.EjectionPolicy, now time.Duration, rng *rand.Rand, o Outcome) {
	switch {
	case r.clears(o):
		r.Readmit(now)
	case now < r.until:
		r.state = Ejected
	case o.Bad():
		r.Eject(p, now, rng)
	}
}

// Readmit puts the endpoint back in use.
func (r *Record) Readmit(now time.Duration) {
	r.state, r.since, r.run, r.failures = Healthy, now, 0, 0
}

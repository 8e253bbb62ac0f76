package balance

import (
	"math"
	"time"
)

const (
	// decay is the time constant with which an unused latency estimate fades.
	// An endpoint a hundred times slower than the rest is tried again after
	// about four of these.
	decay = 3 * time.Second
	// latencyFloor is added to every estimate. Differences far below it are
	// scheduling noise, and should not move traffic.
	latencyFloor = time.Millisecond
	// coldShare is the part of its share that an endpoint starts with.
	coldShare = 0.1
)

// Load is what the balancer knows of one endpoint.
type Load struct {
	// Active is the number of requests that the endpoint is working on.
	Active int

	estimate float64 // nanoseconds, as of observed
	observed time.Duration
	previous time.Duration // the last sample

	failures float64 // requests that failed and still count as load, as of failedAt
	failedAt time.Duration
	failFor  time.Duration

	warming bool
	joined  time.Duration
}

// Observe records how long a reply took. The estimate jumps up to meet slow
// replies and comes down gradually. It takes two slow replies in a row, so that
// one pause for a dial or a garbage collection does not starve an endpoint.
func (l *Load) Observe(now, latency time.Duration) {
	sample := float64(min(latency, l.previous))
	l.previous = latency
	current := l.latency(now)
	l.estimate, l.observed = max(sample, current+(sample-current)/4), now
}

// Latency is the present estimate.
func (l *Load) Latency(now time.Duration) time.Duration { return time.Duration(l.latency(now)) }

func (l *Load) latency(now time.Duration) float64 {
	age := now - l.observed
	if age < decay/100 { // spares busy endpoints the exponential
		return l.estimate
	}
	return l.estimate * math.Exp(-float64(age)/float64(decay))
}

// Fail has a failed request count as load for about hold. An endpoint that fails
// at once has none at work, and would otherwise look the idlest of all.
func (l *Load) Fail(now, hold time.Duration) {
	l.failures, l.failedAt, l.failFor = l.lingering(now)+1, now, hold
}

func (l *Load) lingering(now time.Duration) float64 {
	age := max(now-l.failedAt, 0)
	if age >= 8*l.failFor {
		return 0
	}
	return l.failures * math.Exp(-float64(age)/float64(l.failFor))
}

func (l *Load) requests(now time.Duration) float64 { return float64(l.Active) + l.lingering(now) }

// WarmUp starts the endpoint's slow start.
func (l *Load) WarmUp(now time.Duration) { l.warming, l.joined = true, now }

// share is the part of a full share of traffic that the endpoint is ready for.
func (l *Load) share(now, slowStart time.Duration) float64 {
	if !l.warming || now-l.joined >= slowStart {
		return 1
	}
	return max(coldShare, float64(now-l.joined)/float64(slowStart))
}

func (l *Load) cost(now time.Duration) float64 {
	return (l.latency(now) + float64(latencyFloor)) * (l.requests(now) + 1)
}

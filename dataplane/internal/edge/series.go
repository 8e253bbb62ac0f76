package edge

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/endpoints"
)

// This file counts callers for the metrics. A series is never evicted, since it would start again from
// zero, and since each new one costs the scraper far more than it does the proxy. It lapses instead.

const (
	// MaxMeshedSeries bounds the label sets of meshed callers, and MaxUnmeshedSeries those of
	// unmeshed ones, which have one for each port.
	MaxMeshedSeries   = 200
	MaxUnmeshedSeries = 100
	// SeriesLife is how long a series is shown after its last connection.
	SeriesLife = time.Hour
	// seriesRetention is how long it then keeps its counts unseen, so that a scraper finds it gone before it can start again.
	seriesRetention = 10 * time.Minute
)

// OtherWorkload labels the callers that have no series of their own. No workload can have the name.
const OtherWorkload = "(other)"

// Labels tell series apart. An unmeshed caller's have only a Port.
type Labels struct {
	Port     uint16
	Account  endpoints.Account
	Workload string
}

// series is under the table's mutex, but for requests.
type series struct {
	requests    [len(stats.StatusClasses)]atomic.Uint64
	connections uint64
	denials     denials

	holders int
	last    time.Duration
}

func (s *series) countRequest(status int) { s.requests[stats.ClassOf(status)].Add(1) }

func (s *series) release(now time.Duration) {
	s.holders--
	s.last = max(s.last, now)
}

func (s *series) idleFor(now time.Duration) time.Duration {
	if s.holders > 0 {
		return 0
	}
	return now - s.last
}

type seriesSet struct {
	maxSeries int
	series    map[Labels]*series
	other     *series       // nil until it is needed
	sweepAt   time.Duration // before which a full set has nothing to give up
}

// holdSeries makes a series only if mayAdd.
func (set *seriesSet) holdSeries(labels Labels, mayAdd bool, now time.Duration) *series {
	s := set.series[labels]
	if s == nil && len(set.series) >= set.maxSeries && now >= set.sweepAt {
		set.sweep(now)
	}
	switch {
	case s != nil:
	case mayAdd && len(set.series) < set.maxSeries:
		if set.series == nil {
			set.series = make(map[Labels]*series)
		}
		s = new(series)
		set.series[labels] = s
	case set.other != nil:
		s = set.other
	default:
		s = new(series)
		set.other = s
	}
	s.holders++
	return s
}

func (set *seriesSet) sweep(now time.Duration) {
	var longest time.Duration
	kept := make(map[Labels]*series) // since deletions would make the old one grow
	for labels, s := range set.series {
		if idle := s.idleFor(now); idle < SeriesLife+seriesRetention {
			kept[labels], longest = s, max(longest, idle)
		}
	}
	set.series, set.sweepAt = kept, now+SeriesLife+seriesRetention-longest
}

// Series is a copy of the counts that have one set of labels.
type Series struct {
	Labels
	Secured     bool
	Requests    stats.ByClass
	Connections uint64
	Denials     []Denial
}

// Series copies those that have not lapsed, in no order.
func (t *Table) Series(now time.Duration) []Series {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.unmeshed.appendSeries(t.meshed.appendSeries(nil, now), now)
}

func (cs *callers) appendSeries(all []Series, now time.Duration) []Series {
	all = slices.Grow(all, len(cs.series))
	add := func(labels Labels, s *series) {
		if s == nil || s.idleFor(now) >= SeriesLife {
			return
		}
		shown := Series{Labels: labels, Secured: cs.secured, Connections: s.connections, Denials: slices.Clone(s.denials)}
		for class := range s.requests {
			shown.Requests[class] = s.requests[class].Load()
		}
		all = append(all, shown)
	}
	for labels, s := range cs.series {
		add(labels, s)
	}
	add(Labels{Workload: OtherWorkload}, cs.other)
	return all
}

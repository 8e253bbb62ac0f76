// Package balance chooses an endpoint for a request. It does no I/O, takes
// time and randomness as arguments, and is not safe for concurrent use.
package balance

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/weirmesh/weir/endpoints"
)

// tolerance is how much costlier than the second draw the first must be to
// lose. Without it, the slowest of several equal endpoints would get nothing.
const tolerance = 1.25

// maxDraws leaves about one retry in a hundred to the last resort of [Set.draw]
// when one of three endpoints is avoided.
const maxDraws = 4

// warmerDraws is how hard a pick looks for a warmer endpoint. One draw would
// seldom find any when a service has just grown several times over.
const warmerDraws = 4

// Entry is an endpoint's place in one [Set].
type Entry[T comparable] struct {
	Value T
	Load  *Load
	place int // index+1, or zero when outside the set
}

// Set is the endpoints that can take a request now. Every operation costs the
// same whatever their number.
type Set[T comparable] struct {
	entries []*Entry[T]
	turn    int
}

// Len is the number of entries.
func (s *Set[T]) Len() int { return len(s.entries) }

// HasOtherThan reports whether an entry's value is not in avoid, a short list.
func (s *Set[T]) HasOtherThan(avoid []T) bool {
	return slices.ContainsFunc(s.entries, func(e *Entry[T]) bool { return !slices.Contains(avoid, e.Value) })
}

// Include puts an entry in the set or takes it out.
func (s *Set[T]) Include(e *Entry[T], in bool) {
	switch {
	case in && e.place == 0:
		s.entries = append(s.entries, e)
		e.place = len(s.entries)
	case !in && e.place != 0:
		last := len(s.entries) - 1
		s.entries[e.place-1] = s.entries[last]
		s.entries[last].place = e.place
		s.entries[last], s.entries = nil, s.entries[:last]
		e.place = 0
	}
}

// Pick chooses an entry whose value is not in avoid, a short list. It returns
// nil if there is none.
func (s *Set[T]) Pick(p endpoints.BalancerPolicy, now time.Duration, rng *rand.Rand, avoid []T) *Entry[T] {
	if len(s.entries) == 0 {
		return nil
	}
	if len(s.entries) == 1 && len(avoid) == 0 { // as for every inbound request
		return s.entries[0]
	}
	e := s.choose(p.Algorithm, now, rng, avoid)
	if e == nil || p.SlowStart == 0 {
		return e
	}
	// A warming endpoint passes on the part of its picks that it is not ready
	// for. That works alike for every algorithm, however idle it looks.
	if share := e.Load.share(now, p.SlowStart); share < 1 && rng.Float64() >= share {
		for range warmerDraws {
			if other := s.draw(rng, avoid, e); other != nil && other.Load.share(now, p.SlowStart) > share {
				return other
			}
		}
	}
	return e
}

func (s *Set[T]) choose(algorithm endpoints.Algorithm, now time.Duration, rng *rand.Rand, avoid []T) *Entry[T] {
	if algorithm == endpoints.RoundRobin {
		if len(avoid) > 0 { // a retry must not use up another endpoint's turn
			return s.draw(rng, avoid, nil)
		}
		s.turn = (s.turn + 1) % len(s.entries)
		return s.entries[s.turn]
	}
	first := s.draw(rng, avoid, nil)
	if first == nil {
		return nil
	}
	second := s.draw(rng, avoid, first)
	switch {
	case second == nil:
	case algorithm == endpoints.LeastRequest:
		if second.Load.requests(now) < first.Load.requests(now) {
			return second
		}
	case second.Load.cost(now)*tolerance < first.Load.cost(now):
		return second
	}
	return first
}

// draw takes a random entry that is neither avoided nor other. Stepping past an
// avoided one would give all of its retries to its neighbour, so that is only
// the last resort, which looks at no more than len(avoid)+2.
func (s *Set[T]) draw(rng *rand.Rand, avoid []T, other *Entry[T]) *Entry[T] {
	n, at := len(s.entries), 0
	for range maxDraws {
		if other == nil {
			at = rng.IntN(n)
		} else if n > 1 {
			at = (other.place + rng.IntN(n-1)) % n
		}
		if !slices.Contains(avoid, s.entries[at].Value) {
			break
		}
	}
	for i := range n {
		if e := s.entries[(at+i)%n]; e != other && !slices.Contains(avoid, e.Value) {
			return e
		}
	}
	return nil
}

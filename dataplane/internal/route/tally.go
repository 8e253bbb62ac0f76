package route

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/internal/debugapi"
)

// MaxTallies is how many of one service's tallies have counts of their own. Any more share one.
const MaxTallies = 500

// Tally counts the requests that one rule of a service has sent to one backend. Compiled
// rules point at it, so a request looks nothing up, and it has no counts until it is used.
type Tally struct {
	ID     debugapi.ShareID
	owner  *tallies
	counts atomic.Pointer[[]stats.Requests] // by loop
}

// Counts may be touched only by that loop.
func (t *Tally) Counts(loop int) *stats.Requests {
	counts := t.counts.Load()
	if counts == nil {
		counts = t.owner.firstUse(t)
	}
	return &(*counts)[loop]
}

// tallies are those of one service. They outlive any one compilation of its rules, and all its addresses share them.
type tallies struct {
	loops int

	mu       sync.Mutex
	byID     map[debugapi.ShareID]*Tally
	used     []*Tally // those with counts of their own, overflow aside
	overflow Tally
}

func newTallies(loops int) *tallies {
	return &tallies{loops: loops, byID: make(map[debugapi.ShareID]*Tally), overflow: Tally{ID: debugapi.ShareID{Rule: debugapi.Other}}}
}

func (ts *tallies) get(id debugapi.ShareID) *Tally {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.byID[id] == nil {
		ts.byID[id] = &Tally{ID: id, owner: ts}
	}
	return ts.byID[id]
}

func (ts *tallies) firstUse(t *Tally) *[]stats.Requests {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if counts := t.counts.Load(); counts != nil { // another loop came first
		return counts
	}
	counts := new(make([]stats.Requests, ts.loops))
	switch {
	case ts.byID[t.ID] != t: // the request has outlived its rule
	case len(ts.used) < MaxTallies:
		ts.used = append(ts.used, t)
	default:
		ts.overflow.counts.CompareAndSwap(nil, counts)
		counts = ts.overflow.counts.Load()
	}
	t.counts.Store(counts)
	return counts
}

// keepOnly drops all others. Those that found no room may try again.
func (ts *tallies) keepOnly(kept map[*Tally]bool) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	maps.DeleteFunc(ts.byID, func(_ debugapi.ShareID, t *Tally) bool { return !kept[t] })
	ts.used = slices.DeleteFunc(ts.used, func(t *Tally) bool { return !kept[t] })
	for t := range kept {
		t.counts.CompareAndSwap(ts.overflow.counts.Load(), nil)
	}
}

// Tallies returns those of the service's present rules that have counted a request.
func (b *Backend) Tallies() []*Tally {
	ts := b.tallies.Load()
	if ts == nil {
		return nil
	}
	ts.mu.Lock()
	defer ts.mu.Unlock()
	used := slices.Clone(ts.used)
	if ts.overflow.counts.Load() != nil {
		used = append(used, &ts.overflow)
	}
	return used
}

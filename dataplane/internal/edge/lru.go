package edge

import (
	"slices"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/list"
)

// Each list of edges is a segmented LRU cache. An edge with a connection is never evicted. A new edge is on
// probation, and the one there that has been idle longest is evicted first. The two protected segments have
// quotas, and an edge stays in one until it has been idle for protectedFor. So a flood evicts only edges
// on probation, for which a quarter of the list is always left.

// segment decides when an idle edge may be evicted.
type segment uint8

const (
	probation segment = iota
	longLived         // protected, since it has been in use over longLivedAfter
	denied            // protected, since it has evidence of a refusal
	segments
)

var quotas = [segments]int{longLived: MaxEdges / 2, denied: MaxEdges / 4}

const (
	longLivedAfter = time.Minute
	protectedFor   = time.Hour
)

type ordered[K any] interface{ compare(K) int }

// entry is an edge in an [lru], with counts C.
type entry[K ordered[K], C any] struct {
	key    K
	counts C

	node        list.Node[entry[K, C]] // while it has no holders
	holders     int
	first, last time.Duration
	segment     segment
	hasDenials  bool
}

// lru is a list of at most [MaxEdges]. Its zero value is empty.
type lru[K ordered[K], C any] struct {
	// entries is sorted. A map of the same keys takes as much memory as the entries, and doubles as keys come and go.
	entries []*entry[K, C]
	// unlisted takes the counts of all edges that are not in entries.
	unlisted entry[K, C]

	idle  [segments]list.List[entry[K, C]] // longest idle first
	sizes [segments]int                    // of the protected segments, idle edges or not
}

// find gives a key's place in entries, or where that would be.
func (r *lru[K, C]) find(key K) (i int, found bool) {
	return slices.BinarySearchFunc(r.entries, key, func(e *entry[K, C], key K) int { return e.key.compare(key) })
}

// hold finds or makes the entry for a key, and keeps it until [lru.release]. It returns the unlisted
// entry if there is no room. If evicted is not nil, its counts must be added to that.
func (r *lru[K, C]) hold(key K, now time.Duration) (held, evicted *entry[K, C]) {
	if i, found := r.find(key); found {
		e := r.entries[i]
		e.node.Remove()
		e.holders++
		return e, nil
	}
	if len(r.entries) >= MaxEdges {
		if evicted = r.victim(now); evicted == nil {
			return &r.unlisted, nil
		}
		r.setSegment(evicted, probation)
		evicted.node.Remove()
		i, _ := r.find(evicted.key)
		r.entries = slices.Delete(r.entries, i, i+1)
	}
	held = &entry[K, C]{key: key, holders: 1, first: now}
	i, _ := r.find(key)
	r.entries = slices.Insert(r.entries, i, held)
	return held, evicted
}

func (r *lru[K, C]) victim(now time.Duration) *entry[K, C] {
	if e := r.idle[probation].Front(); e != nil {
		return e
	}
	if e := r.lapsed(longLived, now); e != nil {
		return e
	}
	return r.lapsed(denied, now)
}

// lapsed is an entry of a protected segment whose protection has run out, or nil.
func (r *lru[K, C]) lapsed(s segment, now time.Duration) *entry[K, C] {
	if e := r.idle[s].Front(); e != nil && now-e.last >= protectedFor {
		return e
	}
	return nil
}

func (r *lru[K, C]) release(e *entry[K, C], now time.Duration) {
	if e == &r.unlisted {
		return
	}
	e.holders--
	e.last = now
	if e.holders > 0 {
		return
	}
	if e.segment == probation && e.hasDenials {
		r.promote(e, denied, now)
	}
	if e.segment == probation && now-e.first >= longLivedAfter {
		r.promote(e, longLived, now)
	}
	r.idle[e.segment].PushBack(&e.node, e)
}

// promote does nothing if the segment is at its quota.
func (r *lru[K, C]) promote(e *entry[K, C], to segment, now time.Duration) {
	if old := r.lapsed(to, now); old != nil && r.sizes[to] == quotas[to] {
		r.setSegment(old, probation)
		old.node.Remove()
		r.idle[probation].PushFront(&old.node, old)
	}
	if r.sizes[to] < quotas[to] {
		r.setSegment(e, to)
	}
}

func (r *lru[K, C]) setSegment(e *entry[K, C], to segment) {
	if e.segment != probation {
		r.sizes[e.segment]--
	}
	if to != probation {
		r.sizes[to]++
	}
	e.segment = to
}

package edge

import (
	"slices"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/list"
)

// This file decides which edge a full list gives up. An edge with a connection never goes. Of the idle
// ones, the newcomer that has been idle longest does. The other standings have a number of places,
// and whoever has one keeps it until they have been idle for tenure. So a flood displaces only itself
// and other newcomers, for which a quarter of the list is always left.

// standing is an idle edge's claim to stay.
type standing uint8

const (
	newcomer standing = iota
	regular           // it has been in use over regularAfter
	denied            // it has evidence of a refusal
	standings
)

var places = [standings]int{regular: MaxEdges / 2, denied: MaxEdges / 4}

const (
	regularAfter = time.Minute
	tenure       = time.Hour
)

type ordered[K any] interface{ compare(K) int }

// entry is an edge in a [roster], with counts C.
type entry[K ordered[K], C any] struct {
	key    K
	counts C

	node        list.Node[entry[K, C]] // while it has no holders
	holders     int
	first, last time.Duration
	standing    standing
	denied      bool
}

// roster is a list of at most [MaxEdges]. Its zero value is empty.
type roster[K ordered[K], C any] struct {
	// entries is sorted. A map of the same keys takes as much memory as the entries, and doubles as keys come and go.
	entries []*entry[K, C]
	// unlisted takes the counts of all edges that are not in entries.
	unlisted entry[K, C]

	idle   [standings]list.List[entry[K, C]] // longest idle first
	placed [standings]int                    // idle or not, but for newcomers
}

// find gives a key's place in entries, or where that would be.
func (r *roster[K, C]) find(key K) (i int, found bool) {
	return slices.BinarySearchFunc(r.entries, key, func(e *entry[K, C], key K) int { return e.key.compare(key) })
}

// hold finds or makes the entry for a key, and keeps it until [roster.release]. It returns the unlisted
// entry if there is no room. If evicted is not nil, its counts must be added to that.
func (r *roster[K, C]) hold(key K, now time.Duration) (held, evicted *entry[K, C]) {
	if i, found := r.find(key); found {
		e := r.entries[i]
		e.node.Remove()
		e.holders++
		return e, nil
	}
	if len(r.entries) >= MaxEdges {
		if evicted = r.leastNeeded(now); evicted == nil {
			return &r.unlisted, nil
		}
		r.setStanding(evicted, newcomer)
		evicted.node.Remove()
		i, _ := r.find(evicted.key)
		r.entries = slices.Delete(r.entries, i, i+1)
	}
	held = &entry[K, C]{key: key, holders: 1, first: now}
	i, _ := r.find(key)
	r.entries = slices.Insert(r.entries, i, held)
	return held, evicted
}

func (r *roster[K, C]) leastNeeded(now time.Duration) *entry[K, C] {
	if e := r.idle[newcomer].Front(); e != nil {
		return e
	}
	if e := r.lapsed(regular, now); e != nil {
		return e
	}
	return r.lapsed(denied, now)
}

// lapsed is an entry that has outlasted its tenure of a place, or nil.
func (r *roster[K, C]) lapsed(s standing, now time.Duration) *entry[K, C] {
	if e := r.idle[s].Front(); e != nil && now-e.last >= tenure {
		return e
	}
	return nil
}

func (r *roster[K, C]) release(e *entry[K, C], now time.Duration) {
	if e == &r.unlisted {
		return
	}
	e.holders--
	e.last = now
	if e.holders > 0 {
		return
	}
	if e.standing == newcomer && e.denied {
		r.promote(e, denied, now)
	}
	if e.standing == newcomer && now-e.first >= regularAfter {
		r.promote(e, regular, now)
	}
	r.idle[e.standing].PushBack(&e.node, e)
}

// promote does nothing if all places of that standing are taken.
func (r *roster[K, C]) promote(e *entry[K, C], to standing, now time.Duration) {
	if old := r.lapsed(to, now); old != nil && r.placed[to] == places[to] {
		r.setStanding(old, newcomer)
		old.node.Remove()
		r.idle[newcomer].PushFront(&old.node, old)
	}
	if r.placed[to] < places[to] {
		r.setStanding(e, to)
	}
}

func (r *roster[K, C]) setStanding(e *entry[K, C], to standing) {
	if e.standing != newcomer {
		r.placed[e.standing]--
	}
	if to != newcomer {
		r.placed[to]++
	}
	e.standing = to
}

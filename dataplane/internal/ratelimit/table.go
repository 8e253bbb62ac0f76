package ratelimit

import (
	"net/netip"
	"sync"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/endpoints"
)

const (
	// MaxCallers is the most accounts that a [Table] knows, and also the most addresses.
	MaxCallers = 4096
	// Idle is how long a caller is known after its last request, or longer while buckets need that to fill.
	Idle = time.Minute
	// forgetAtOnce bounds the work of one request, and is more than the one caller that it can add.
	forgetAtOnce = 2
)

// Table gives each caller a bucket of its own. Nil is no limit.
//
// A caller is never forgotten to make room, since that would refill its bucket or lose it its
// place. While there is no room, all new callers share one bucket. Accounts and addresses
// are kept apart, so that callers who have proved nothing cannot crowd out those who have.
type Table struct {
	mu       sync.Mutex
	pace     pace
	clock    clock
	accounts callers[endpoints.Account]
	sources  callers[netip.Addr]
}

// NewTable returns an empty one, or nil if there is no limit.
func NewTable(l Limit) *Table {
	if p, limits := l.pace(); limits {
		return &Table{pace: p}
	}
	return nil
}

// SetLimit is as [Bucket.SetLimit], for each caller.
func (t *Table) SetLimit(l Limit, now time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p, limits := l.pace(); limits && p != t.pace {
		now = t.clock.advance(now)
		t.accounts.carry(t.pace, p, now)
		t.sources.carry(t.pace, p, now)
		t.pace = p
	}
}

type callers[K comparable] struct {
	known map[K]*caller[K]
	// bySeen begins with the one that has been idle longest.
	bySeen list.List[caller[K]]
	// sharedFullAt is the bucket of those for whom there is no room.
	sharedFullAt time.Duration
}

type caller[K comparable] struct {
	key          K
	fullAt, seen time.Duration
	node         list.Node[caller[K]]
}

func (cs *callers[K]) take(key K, p pace, all *Bucket, now time.Duration) time.Duration {
	cs.forget(now)
	fullAt := &cs.sharedFullAt
	if c := cs.find(key); c != nil {
		c.seen, fullAt = now, &c.fullAt
		c.node.Remove()
		cs.bySeen.PushBack(&c.node, c)
	}
	wait := all.take(p.wait(*fullAt, now), now)
	if wait == 0 {
		*fullAt = p.taken(*fullAt, now)
	}
	return wait
}

// find takes in a new caller, or returns nil if there is no room.
func (cs *callers[K]) find(key K) *caller[K] {
	c := cs.known[key]
	if c == nil && len(cs.known) < MaxCallers {
		if cs.known == nil {
			cs.known = make(map[K]*caller[K])
		}
		c = &caller[K]{key: key, fullAt: cs.sharedFullAt} // what is gone from that bucket may have gone to this caller
		cs.known[key] = c
	}
	return c
}

func (cs *callers[K]) carry(old, p pace, now time.Duration) {
	cs.sharedFullAt = p.carried(old, cs.sharedFullAt, now)
	for _, c := range cs.known {
		c.fullAt = p.carried(old, c.fullAt, now)
	}
}

// forget looks only at those idle longest, so one whose bucket is still filling keeps the others too.
func (cs *callers[K]) forget(now time.Duration) {
	for range forgetAtOnce {
		if c := cs.bySeen.Front(); c != nil && c.seen <= now-Idle && c.fullAt <= now {
			c.node.Remove()
			delete(cs.known, c.key)
		}
	}
}

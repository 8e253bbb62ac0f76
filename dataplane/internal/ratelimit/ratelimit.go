// Package ratelimit bounds how fast requests are admitted, in all and for each caller.
//
// Every event loop may use the same [Bucket] and [Table], with their common clock. The package does
// no I/O, and allocates only while a table takes in callers.
package ratelimit

import (
	"math"
	"net/netip"
	"sync"
	"time"

	"github.com/weirmesh/weir/endpoints"
)

// Limit admits Burst requests at once after a rest, and Requests in each Per from then on.
// Without Requests or Per it is no limit. Without Burst, that is Requests.
type Limit struct {
	Requests int
	Per      time.Duration
	Burst    int
}

// pace is a limit as the generic cell rate algorithm has it. A token bucket is then a single
// time, at which it will be full again. Each request puts that off by one interval.
type pace struct {
	interval time.Duration
	// refill is how long an empty bucket takes to fill.
	refill time.Duration
}

// longest keeps sums of times from overflowing. It is 73 years.
const longest = math.MaxInt64 / 4

func (l Limit) pace() (p pace, limits bool) {
	if l.Requests <= 0 || l.Per <= 0 {
		return p, false
	}
	burst := l.Burst
	if burst <= 0 {
		burst = l.Requests
	}
	interval := (min(int64(l.Per), longest)-1)/int64(l.Requests) + 1 // rounded up, so that the rate is never exceeded
	return pace{time.Duration(interval), time.Duration(min(int64(burst), longest/interval) * interval)}, true
}

// wait is how long until a bucket has a token.
func (p pace) wait(fullAt, now time.Duration) time.Duration {
	return max(p.taken(fullAt, now)-p.refill-now, 0)
}

// taken is when a bucket will be full, if a token is taken now.
func (p pace) taken(fullAt, now time.Duration) time.Duration { return max(fullAt, now) + p.interval }

// carried is when a bucket that had an old pace will be full, if as many tokens stay spent as it can hold.
func (p pace) carried(old pace, fullAt, now time.Duration) time.Duration {
	spent := float64(max(fullAt-now, 0)) / float64(old.interval)
	return now + min(time.Duration(min(spent*float64(p.interval), longest)), p.refill)
}

// clock never runs back, although each loop reads the time at the start of its own turn.
// A request from a loop that is behind would otherwise be refused a token that is there.
type clock struct{ latest time.Duration }

func (c *clock) advance(now time.Duration) time.Duration {
	c.latest = max(c.latest, now)
	return c.latest
}

// Bucket is one limit for all callers together. Nil is no limit.
type Bucket struct {
	mu     sync.Mutex
	pace   pace
	clock  clock
	fullAt time.Duration
}

// NewBucket returns a full one, or nil if there is no limit.
func NewBucket(l Limit) *Bucket {
	if p, limits := l.pace(); limits {
		return &Bucket{pace: p}
	}
	return nil
}

// SetLimit changes the limit. Tokens that are spent stay spent, up to the new burst. It
// ignores a [Limit] that is none: drop the bucket instead.
func (b *Bucket) SetLimit(l Limit, now time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if p, limits := l.pace(); limits && p != b.pace {
		now = b.clock.advance(now)
		b.pace, b.fullAt = p, p.carried(b.pace, b.fullAt, now)
	}
}

// Take admits a request and returns zero, or else returns how long until it would.
func (b *Bucket) Take(now time.Duration) (wait time.Duration) { return b.take(0, now) }

// take takes a token only if the bucket has one and its caller has no other wait. It returns the longer wait.
func (b *Bucket) take(otherWait, now time.Duration) time.Duration {
	if b == nil {
		return otherWait
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	now = b.clock.advance(now)
	wait := max(otherWait, b.pace.wait(b.fullAt, now))
	if wait == 0 {
		b.fullAt = b.pace.taken(b.fullAt, now)
	}
	return wait
}

// Take admits a request under both limits and returns zero, or else takes from neither and returns
// how long until both would admit it. A caller is its account, or its source if the account is zero.
func Take(all *Bucket, each *Table, account endpoints.Account, source netip.Addr, now time.Duration) (wait time.Duration) {
	if each == nil {
		return all.Take(now)
	}
	each.mu.Lock() // always before a bucket's
	defer each.mu.Unlock()
	now = each.clock.advance(now)
	if account == (endpoints.Account{}) {
		return each.sources.take(source.Unmap(), each.pace, all, now)
	}
	return each.accounts.take(account, each.pace, all, now)
}

package pool

import (
	"iter"
	"math"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/endpoints"
)

// A lane is a queue for tickets that compete for the same thing, so that a
// full HTTP/1.1 pool holds up no tunnel and no stream.
const lanes = 3

func (k Kind) lane() int { return max(int(k)-1, 0) }

// queue serves in order of arrival while it empties now and then. When it
// stands, that order would make every request slow and save none. So it then
// serves the newest, and each arrival sheds old ones, until it is empty.
type queue struct {
	first    list.List[Ticket] // first attempts, oldest in front
	retries  list.List[Ticket] // served before those
	standing bool
}

// standingAfter is how long the oldest must have waited: a fifth of
// pendingTimeout, or half of the request timeout if that is sooner.
func standingAfter(p *endpoints.Policy) (wait time.Duration, ever bool) {
	pending, request := p.Pool.PendingTimeout/5, p.Timeouts.Request/2
	if pending == 0 || request > 0 && request < pending {
		return request, request > 0
	}
	return pending, true
}

func (q *queue) review(p *endpoints.Policy, now time.Duration) {
	oldest := q.first.Front()
	if wait, ever := standingAfter(p); ever && oldest != nil && now-oldest.queued >= wait {
		q.standing = true
	}
}

func (b *Set) enqueue(q *queue, t *Ticket, now time.Duration) bool {
	pl, p := b.pool, b.pool.Policy()
	q.review(p, now)
	// Shedding two for each arrival shrinks the queue, yet spares the tail of a
	// burst that nothing follows.
	for shed := 0; q.standing && shed < 2; shed++ {
		oldest := q.first.Front()
		if p.Pool.PendingTimeout == 0 || q.first.Len() == 1 || now-oldest.queued < p.Pool.PendingTimeout/10 {
			break
		}
		b.refuse(oldest, fault.QueueShed)
	}
	if pl.counts.Waiting >= p.Pool.MaxPending {
		t.refusal = fault.QueueFull
		return false
	}
	t.state, t.queued = waiting, now
	if t.attempts > 0 {
		q.retries.PushBack(&t.node, t)
	} else {
		q.first.PushBack(&t.node, t)
	}
	b.waiting++
	pl.counts.Waiting++
	return true
}

func (b *Set) leaveQueue(t *Ticket) {
	t.node.Remove()
	if t.state == waiting {
		t.state = unused
	}
	b.waiting--
	b.pool.counts.Waiting--
	if q := &b.queues[t.Kind.lane()]; q.first.Len() == 0 {
		q.standing = false
	}
}

func (b *Set) refuse(t *Ticket, cause fault.Cause) {
	t.refusal = cause
	b.leaveQueue(t)
	t.Notify()
}

// dispatch gives whatever room there is to the waiters of several addresses. The
// queue with the oldest waiter goes first, so that none can starve another.
func (pl *Pool) dispatch(now time.Duration, among iter.Seq[*Set]) {
	var first *Set
	lane, since := 0, time.Duration(math.MaxInt64)
	for b := range among {
		for i := range b.queues {
			for _, t := range [...]*Ticket{b.queues[i].first.Front(), b.queues[i].retries.Front()} {
				if t != nil && t.queued < since {
					first, lane, since = b, i, t.queued
				}
			}
		}
	}
	if first == nil {
		return
	}
	first.dispatchLane(&first.queues[lane], now)
	for b := range among {
		b.dispatch(now)
	}
}

// dispatch gives whatever room there is to the waiters.
func (b *Set) dispatch(now time.Duration) {
	for lane := 0; lane < lanes && b.waiting > 0; lane++ {
		b.dispatchLane(&b.queues[lane], now)
	}
}

func (b *Set) dispatchLane(q *queue, now time.Duration) {
	for t := q.retries.Front(); t != nil; {
		next := t.node.Next()
		b.offer(t, now)
		t = next
	}
	q.review(b.pool.Policy(), now)
	blocked := 0
	for t := q.next(); t != nil && blocked < maxOvertaken; {
		behind := q.behind(t)
		served := false
		if blocked == 0 || t.mayOvertake() {
			served = b.offer(t, now)
		}
		if !served && (b.open[t.Kind].Len() == 0 || b.pool.atMaxRequests()) {
			return
		} else if !served {
			blocked++
		}
		t = behind
	}
}

// maxOvertaken is how many waiters may be passed over in search of one that can use
// the room that there is.
const maxOvertaken = 32

func (q *queue) next() *Ticket {
	if q.standing {
		return q.first.Back()
	}
	return q.first.Front()
}

func (q *queue) behind(t *Ticket) *Ticket {
	if q.standing {
		return t.node.Prev()
	}
	return t.node.Next()
}

// offer reports whether t has left the queue.
func (b *Set) offer(t *Ticket, now time.Duration) bool {
	if len(b.members) == 0 {
		b.refuse(t, fault.NoEndpoints)
		return true
	}
	served := b.serve(t, now)
	if served {
		b.leaveQueue(t)
		t.Notify()
	}
	return served
}

package pool

import (
	"maps"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
)

// socketShare is the multiple of what is spare that one service may have.
const socketShare = 8

// Resources is what the proxy as a whole has left. Its methods are called on any
// goroutine, with a pool locked.
type Resources interface {
	// Connections is how many more the proxy could open, and its limit.
	Connections() (spare, limit int)
	// TLS is how many more handshakes may run, and how many more TLS connections a loop has the memory for.
	TLS(loop int) (handshakes, connections int)
	// Review must have [Capacity.Review] follow soon.
	Review()
}

// Capacity shares the proxy's resources among all of its pools. A service may have a multiple
// of what is still spare, so one alone can use most of it, and if it hangs, some is left
// for the rest. A request beyond its endpoint's share waits in the queue.
type Capacity struct {
	resources Resources
	unopened  atomic.Int64 // links that have been granted and have no socket yet
	idle      atomic.Int64 // links that could be closed to make room

	mu     sync.Mutex
	queued []*Pool // those that have had a waiter or an endpoint over its share since the last review
}

// NewCapacity takes nil for no limit.
func NewCapacity(r Resources) *Capacity { return &Capacity{resources: r} }

func (c *Capacity) spare() (spare, limit int) {
	spare, limit = c.resources.Connections()
	return spare + int(c.idle.Load()-c.unopened.Load()), limit
}

// allows reports whether h may dial once more, for t.
//
// A service that is alone, and has a caller for each connection, gets 39% of the limit. Between meshed pods a
// request takes one socket and not two, so it gets twice that. Past its service's share, an endpoint may still
// have half of what is spare, divided among the service's endpoints. An endpoint with TLS of its own also gets
// only a quarter of the handshakes that may still start, and socketShare times the connections that the free
// buffers could hold.
func (c *Capacity) allows(h *host, t *Ticket) bool {
	if c.resources == nil {
		return true
	}
	spare, limit := c.spare()
	multiple := socketShare / 2                            // a link has its own socket and its caller's
	if h.meshed() || t.caller != nil && t.caller.Sidecar { // unless either is a stream between sidecars
		multiple = socketShare
	}
	// The last eighth is kept from callers. Any endpoint may have a part of that, whatever its siblings hold.
	if pl := h.pool; spare <= 0 || pl.inUse > multiple*(spare-limit/8) && h.inUse > spare/(2*len(pl.hosts)) {
		return false
	}
	if !h.secured() {
		return true
	}
	handshakes, connections := c.resources.TLS(t.Loop)
	return h.dials() < handshakes/4 && h.inUse < socketShare*connections
}

// newLinkWithinShare returns nil if the host has its share.
func (h *host) newLinkWithinShare(t *Ticket, now time.Duration) *Link {
	pl := h.pool
	if pl.capacity.allows(h, t) {
		return h.newLink(t, now)
	}
	h.overShare, pl.overShare = true, true
	pl.awaitReview()
	return nil
}

func (pl *Pool) awaitReview() {
	c := pl.capacity
	if pl.inReview || c.resources == nil {
		return
	}
	pl.inReview = true
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queued = append(c.queued, pl)
	if len(c.queued) == 1 {
		c.resources.Review()
	}
}

// Review offers waiters what has come free outside their own pools. Call it and
// [Capacity.Shed] from one goroutine.
func (c *Capacity) Review(now time.Duration) {
	c.mu.Lock()
	pools := c.queued
	c.queued = nil
	c.mu.Unlock()
	least := math.MaxInt
	for _, pl := range pools {
		wants, heldBack := pl.review(now)
		if heldBack {
			least = min(least, wants)
		}
	}
	// A service that asks for little does not wait for one whose callers have run into the last eighth.
	if spare, limit := c.spare(); spare < limit/8 && least <= limit/16 {
		c.shed(limit / 16)
	}
}

// review returns how many connections the pool has or waits for, and whether its share holds any back.
func (pl *Pool) review(now time.Duration) (wants int, heldBack bool) {
	pl.mu.Lock()
	defer pl.unlock()
	pl.inReview = false
	if pl.overShare {
		pl.overShare = false
		for _, h := range pl.hosts {
			h.overShare = false
			h.refresh()
		}
		pl.dispatch(now, maps.Keys(pl.sets))
	}
	if pl.counts.Waiting > 0 {
		pl.awaitReview()
	}
	return pl.inUse + pl.counts.Waiting, pl.overShare && pl.counts.Waiting > 0
}

// Shed is for a proxy that has no room for a new caller. If one queue holds more than a thirty-second of
// the connections, it refuses that one's newest waiter in the newcomer's place, and reports true.
func (c *Capacity) Shed() bool {
	_, limit := c.spare()
	return c.shed(limit / 32)
}

func (c *Capacity) shed(tolerated int) bool {
	c.mu.Lock()
	pools := c.queued
	c.mu.Unlock()
	var longest *queue
	var of *Set
	for _, pl := range pools {
		if s, q, length := pl.longestQueue(); length > tolerated {
			of, longest, tolerated = s, q, length
		}
	}
	if longest == nil {
		return false
	}
	of.pool.mu.Lock()
	defer of.pool.unlock()
	newest := longest.first.Back()
	if newest != nil {
		of.refuse(newest, fault.OutOfResources)
	}
	return newest != nil
}

// longestQueue counts one of streams only if its newest is its caller's first, whose refusal frees a connection.
func (pl *Pool) longestQueue() (of *Set, longest *queue, length int) {
	pl.mu.Lock()
	defer pl.unlock()
	for s := range pl.sets {
		for lane := range s.queues {
			if q := &s.queues[lane]; q.first.Len() > length && (lane != Stream.lane() || q.first.Back().serial == 1) {
				of, longest, length = s, q, q.first.Len()
			}
		}
	}
	return of, longest, length
}

package pool

import (
	"sync/atomic"
	"time"
)

// Caller is one connection that the proxy has accepted, as the pool knows it.
// The zero value is ready. Its methods, and those of its tickets, must be called
// on that connection's loop.
type Caller struct {
	// Isolated has the caller share no link with any other, whatever the policy.
	Isolated bool
	// Sidecar marks another pod's, which keeps its connection after its own callers have gone.
	Sidecar bool
	// OnEndpointClose is set for a pinned caller: see pinned.go. It is called on any
	// goroutine with the pool locked, and may only post to a loop.
	OnEndpointClose func(request uint32)

	strayed   bool // one of its links brought stray bytes
	closed    atomic.Bool
	requests  atomic.Uint32 // so far; it wraps to 2
	heldLinks *heldLinks    // the first of a chain, with one for each service that its rules have led to
}

// heldLinks is the links of one service that only one caller may use. The
// service's mutex guards it.
type heldLinks struct {
	pool   *Pool
	links  map[*host]*Link // each the first of a chain, see Link.nextHeld
	closed bool
	next   *heldLinks // which only the caller's loop touches

	// untilNext is the link that is held only until the caller's next request.
	untilNext *Link
	// leftResidue says that an exchange of the caller's may have left bytes, and
	// keepsAlive that the caller has sent a request after such a one.
	leftResidue, keepsAlive bool
	// probed is the link of a [Demand.Probe], until a stream has followed it.
	probed *Link
	pin
}

// Close says that the connection has ended. Its links close once they are idle.
// It may be called twice.
func (c *Caller) Close(now time.Duration) {
	c.closed.Store(true)
	c.dropHeldLinks(now)
}

// Requests is the number of its latest request, from 1.
func (c *Caller) Requests() uint32 { return c.requests.Load() }

// Strayed reports that an endpoint has sent stray bytes on a link of an isolated caller's.
func (c *Caller) Strayed() bool { return c.strayed }

func (c *Caller) dropHeldLinks(now time.Duration) {
	for ; c.heldLinks != nil; c.heldLinks = c.heldLinks.next {
		c.heldLinks.close(now)
	}
}

func (held *heldLinks) close(now time.Duration) {
	held.pool.mu.Lock()
	defer held.pool.unlock()
	held.closed = true
	held.pinNode.Remove()
	for _, link := range held.links {
		for ; link != nil; link = link.nextHeld {
			link.retire()
		}
	}
	for h := range held.links {
		h.settle(now)
	}
}

// heldLinksWith makes them on first need, since most callers never have any. It then lets go of
// those with a service that is gone, and of any others of an isolated caller's. No service's mutex may be held.
func (c *Caller) heldLinksWith(pl *Pool, now time.Duration) *heldLinks {
	for held := c.heldLinks; held != nil; held = held.next {
		if held.pool == pl {
			return held
		}
	}
	for at := &c.heldLinks; *at != nil; {
		if held := *at; c.Isolated || held.pool.abandoned() {
			held.close(now)
			*at = held.next
		} else {
			at = &held.next
		}
	}
	c.heldLinks = &heldLinks{pool: pl, links: make(map[*host]*Link), closed: c.closed.Load(), next: c.heldLinks}
	return c.heldLinks
}

// abandoned reports that no address leads to the pool any more.
func (pl *Pool) abandoned() bool {
	pl.mu.Lock()
	defer pl.unlock()
	return len(pl.sets) == 0
}

// first is the head of the chain of links to h. held may be nil.
func (held *heldLinks) first(h *host) *Link {
	if held == nil {
		return nil
	}
	return held.links[h]
}

// sessionWithRoom is an HTTP/2 link to h that is in use and can take a stream. One
// whose window is exhausted is the last resort.
func (held *heldLinks) sessionWithRoom(h *host) (found *Link) {
	for l := held.links[h]; l != nil && (found == nil || found.windowExhausted); l = l.nextHeld {
		if l.kind == Stream && (l.state == dialing || l.state == active) && l.hasRoom() {
			found = l
		}
	}
	return found
}

// add must be called within [Link.change].
func (held *heldLinks) add(l *Link) {
	l.retired = l.retired || held.closed
	if l.holder != held {
		l.holder, l.nextHeld, held.links[l.host] = held, held.links[l.host], l
	}
}

// remove must be called within [Link.change].
func (held *heldLinks) remove(l *Link) {
	switch first := held.links[l.host]; {
	case first == l && l.nextHeld == nil:
		delete(held.links, l.host)
	case first == l:
		held.links[l.host] = l.nextHeld
	default:
		before := first
		for before.nextHeld != l {
			before = before.nextHeld
		}
		before.nextHeld = l.nextHeld
	}
	if held.untilNext == l {
		held.untilNext = nil
	}
	l.holder, l.nextHeld = nil, nil
}

// nextRequest takes the evidence that the caller relies on keep-alive.
func (held *heldLinks) nextRequest(now time.Duration) {
	held.keepsAlive = held.leftResidue
	if link := held.untilNext; link != nil {
		link.change(func() { held.remove(link) })
		link.host.settle(now)
	}
}

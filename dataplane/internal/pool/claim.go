package pool

import (
	"cmp"
	"time"

	"github.com/weirmesh/weir/endpoints"
)

// claim grants t a slot on the host if it can. It can fail on a host that has
// room, when the room is on a connection that another loop is using, or that t may not use.
func (h *host) claim(t *Ticket, now time.Duration, fresh bool) bool {
	if !h.open[t.Kind] {
		return false
	}
	link := h.linkFor(t, now, fresh)
	if link == nil {
		h.refresh()
		return false
	}
	h.grant(t, link, now)
	return true
}

func (h *host) grant(t *Ticket, link *Link, now time.Duration) {
	t.host, t.link, t.state = h, link, working
	t.staysWith = nil
	t.idleFor, t.replied, t.overdue, t.measured = -1, false, false, false
	t.usual, t.compared = h.pool.typical, t.set.mayEject() > 0
	if link.state == idle {
		t.idleFor = now - link.since
	}
	link.change(func() {
		if link.state == idle {
			link.state, link.loop, link.moving = active, t.Loop, link.loop != t.Loop
			link.kind = t.Kind.OfLink()
		}
		if t.private {
			t.heldLinks.add(link)
		}
		link.users++
		link.since = now
	})
	if t.private {
		link.lastCaller = t.caller
	}
	if t.private && t.probe {
		t.heldLinks.probed = link
	}
	h.countSlot(t.Kind, +1)
	h.load.Active++
	h.refresh()
}

func (h *host) linkFor(t *Ticket, now time.Duration, fresh bool) *Link {
	p := &h.pool.Policy().Pool
	if t.Kind == Tunnel {
		return h.newLinkWithinShare(t, now)
	}
	if h.idleLimit.known {
		if oldest := oldestIdle(h.loops, multiplexed); oldest != nil {
			h.idleLimit.survived(now, now-oldest.since)
		}
	}
	busy := h.busyLink(t, p, now)
	// A pipelined request joins one that was sent in this same turn, which saves
	// a write. It queues behind older ones only as a last resort.
	if busy != nil && !fresh && !busy.windowExhausted && (t.Kind == Stream || busy.since == now) {
		return busy
	}
	if link := h.idleLink(t.Loop, t, p, now); link != nil && !fresh {
		return link
	}
	if h.mayDial(p) && !h.full(p) {
		link := h.newLinkWithinShare(t, now)
		if link != nil {
			return link
		}
	}
	// The pool is full, and any idle link here is one that t cannot use.
	if unfit := oldestIdle(h.loops[t.Loop:t.Loop+1], classes); unfit != nil && h.mayDial(p) {
		unfit.change(func() { unfit.state = gone })
		link := h.newLink(t, now)
		link.replaces = unfit
		return link
	}
	for loop := range h.loops {
		// A stream between sidecars cannot leave its trunk's loop.
		if link := h.idleLink(loop, t, p, now); link != nil && (link.loop == t.Loop || !link.Meshed()) {
			return link
		}
	}
	if unfit := oldestIdle(h.loops, classes); unfit != nil && busy == nil && h.links[closing] == 0 && h.mayDial(p) {
		unfit.evict() // t gets its place once its loop has closed it
	}
	return busy
}

// idleLink is one that t's caller holds, or else the loop's most recently used.
// Taking the most recent lets the rest expire after a burst. A suspect link goes
// before a clean one, which more requests can use.
func (h *host) idleLink(loop int, t *Ticket, p *endpoints.PoolPolicy, now time.Duration) *Link {
	for link := t.heldLinks.first(h); link != nil; link = link.nextHeld {
		if link.state == idle && link.kind.protocol() == t.Kind.protocol() && h.lasts(link, p, now) {
			return link
		}
	}
	choices := []class{suspect, clean}
	if t.Kind == Stream {
		choices = []class{multiplexed}
	}
	for _, c := range choices {
		if link := h.loops[loop].idle[c].Back(); link != nil && t.mayUse(link) && h.lasts(link, p, now) {
			return h.leastContended(link, t, p, now)
		}
	}
	return nil
}

// contenders is how many idle links are compared. It is enough to find one on each trunk.
const contenders = 24

// leastContended is the most recently used link, or one before it whose trunk is quieter. Only
// its own loop may look at a trunk, and a waiter is served on whichever loop has freed its slot.
func (h *host) leastContended(latest *Link, t *Ticket, p *endpoints.PoolPolicy, now time.Duration) *Link {
	if !latest.Meshed() || latest.loop != t.Loop || t.state == waiting {
		return latest
	}
	best, least := latest, latest.owner.Contention()
	for link, seen := latest.node.Prev(), 1; least > 0 && link != nil && seen < contenders; link, seen = link.node.Prev(), seen+1 {
		if contention := link.owner.Contention(); contention < least && t.mayUse(link) && h.lasts(link, p, now) {
			best, least = link, contention
		}
	}
	return best
}

// justDialled is the age up to which a link that was dialled ahead of its request is as good as a new one.
const justDialled = 50 * time.Millisecond

// lasts reports whether an idle link is safe from being closed just now.
func (h *host) lasts(link *Link, p *endpoints.PoolPolicy, now time.Duration) bool {
	// HTTP/2 announces a close, and names what it did not read.
	age := now - link.since
	return !link.tooOld(p, now) && (link.kind == Stream || !link.used && age < justDialled || !h.idleLimit.risky(age))
}

// busyLink is a link in use that has room for t too, or nil. It retires those
// that it finds past their time.
func (h *host) busyLink(t *Ticket, p *endpoints.PoolPolicy, now time.Duration) *Link {
	for t.Kind.OfLink() != Exclusive {
		link := h.loops[t.Loop].shared[t.Kind.protocol()].Back()
		if t.private {
			link = t.heldLinks.sessionWithRoom(h)
		}
		if link == nil || !link.tooOld(p, now) && !h.overBound(p) && !h.keepsApart(link) {
			return link
		}
		link.change(func() { link.retired = true })
	}
	return nil
}

func (h *host) newLink(t *Ticket, now time.Duration) *Link {
	link := &Link{
		host:       h,
		state:      gone,
		kind:       t.Kind.OfLink(),
		loop:       t.Loop,
		maxStreams: cmp.Or(h.peerStreams, assumedStreams),
		born:       now,
		lifeShare:  1 - h.pool.rng.Float32()/5,
	}
	link.change(func() { link.state = dialing })
	h.pool.capacity.unopened.Add(1)
	return link
}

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
	t.host, t.link, t.state = h, link, working
	t.idleFor, t.replied = -1, false
	if link.state == idle {
		t.idleFor = now - link.since
	}
	link.change(func() {
		if link.state == idle {
			link.state, link.loop, link.moving = active, t.Loop, link.loop != t.Loop
			link.kind = t.Kind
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
	h.slots++
	if t.Kind != Tunnel {
		h.pool.requests++
	}
	h.load.Active++
	if t.Kind == Stream {
		h.streams++
	}
	h.refresh()
	return true
}

func (h *host) linkFor(t *Ticket, now time.Duration, fresh bool) *Link {
	p := &h.pool.Policy().Pool
	if t.Kind == Tunnel {
		return h.newLink(t, now)
	}
	if h.idleLimit.known {
		if oldest := oldestIdle(h.loops, multiplexed); oldest != nil {
			h.idleLimit.survived(now, now-oldest.since)
		}
	}
	busy := h.busyLink(t, p, now)
	// A pipelined request joins one that was sent in this same turn, which saves
	// a write. It queues behind older ones only as a last resort.
	if busy != nil && !fresh && !busy.starved && (t.Kind == Stream || busy.since == now) {
		return busy
	}
	if link := h.idleLink(t.Loop, t, p, now); link != nil && !fresh {
		return link
	}
	if h.mayDial(p) && h.hasRoomFor(t.Kind, p) {
		return h.newLink(t, now)
	}
	// The pool is full, and any idle link here is one that t cannot use.
	if unfit := toReplace(h.loops[t.Loop:t.Loop+1], p); unfit != nil && h.mayDial(p) {
		unfit.change(func() { unfit.state = gone })
		link := h.newLink(t, now)
		link.replaces = unfit
		return link
	}
	for loop := range h.loops {
		if link := h.idleLink(loop, t, p, now); link != nil {
			return link
		}
	}
	if unfit := toReplace(h.loops, p); unfit != nil && busy == nil && h.links[closing] == 0 && h.mayDial(p) {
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
			return link
		}
	}
	return nil
}

// lasts reports whether an idle link is safe from being closed just now.
func (h *host) lasts(link *Link, p *endpoints.PoolPolicy, now time.Duration) bool {
	// HTTP/2 announces a close, and names what it did not read.
	return !link.tooOld(p, now) && (link.kind == Stream || !h.idleLimit.risky(now-link.since))
}

// busyLink is a link in use that has room for t too, or nil. It retires those
// that it finds past their time.
func (h *host) busyLink(t *Ticket, p *endpoints.PoolPolicy, now time.Duration) *Link {
	for t.Kind != Exclusive {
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
		kind:       t.Kind,
		loop:       t.Loop,
		maxStreams: cmp.Or(h.peerStreams, assumedStreams),
		born:       now,
		lifeShare:  1 - h.pool.rng.Float32()/5,
	}
	link.change(func() { link.state = dialing })
	return link
}

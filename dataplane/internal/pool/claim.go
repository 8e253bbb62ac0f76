package pool

import (
	"cmp"
	"time"

	"github.com/weirmesh/weir/endpoints"
)

// claim grants t a slot on the host if it can. It can fail on a host that has
// room, when the room is on a connection that another loop is using.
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
	t.idleFor = -1
	if link.state == idle {
		t.idleFor = now - link.since
	}
	link.change(func() {
		if link.state == idle {
			link.state, link.loop, link.moving = active, t.Loop, link.loop != t.Loop
			link.kind = t.Kind
		}
		link.users++
		link.since = now
	})
	if h.slots++; t.Kind != Tunnel {
		h.service.requests++
	}
	h.load.Active++
	if t.Kind == Stream {
		h.streams++
	}
	h.refresh()
	return true
}

func (h *host) linkFor(t *Ticket, now time.Duration, fresh bool) *Link {
	p := &h.service.Policy().Pool
	if t.Kind == Tunnel {
		return h.newLink(t, now)
	}
	var shared *Link
	if t.Kind != Exclusive {
		shared = h.sharedLink(t, p, now)
	}
	// A pipelined request joins one that was sent in this same turn, which saves
	// a write. It queues behind older ones only as a last resort.
	if shared != nil && !fresh && !shared.starved && (t.Kind == Stream || shared.since == now) {
		return shared
	}
	if link := h.idleLink(t.Loop, t.Kind, p, now); link != nil && !fresh {
		return link
	}
	if h.mayDial(p) && h.connections() < p.MaxConnections {
		return h.newLink(t, now)
	}
	// The pool is full, and any idle link here is one that t cannot use.
	if unfit := h.loops[t.Loop].oldestIdle(); unfit != nil && h.mayDial(p) {
		unfit.change(func() { unfit.state = gone })
		link := h.newLink(t, now)
		link.replaces = unfit
		return link
	}
	for loop := range h.loops {
		if link := h.idleLink(loop, t.Kind, p, now); link != nil {
			return link
		}
	}
	if shared == nil && h.idle() > 0 && h.links[closing] == 0 && h.mayDial(p) {
		h.oldestIdle().evict() // t gets its place once its loop has closed it
	}
	return shared
}

// idleLink is the loop's most recently used link, unless that is about to be
// closed. Taking the most recent lets the rest expire after a burst.
func (h *host) idleLink(loop int, kind Kind, p *endpoints.PoolPolicy, now time.Duration) *Link {
	links := &h.loops[loop].idle[kind.protocol()]
	link := links.Back()
	if link == nil || link.tooOld(p, now) {
		return nil
	}
	if kind == Stream { // HTTP/2 announces a close, and names what it did not read
		return link
	}
	if h.idleLimit.known {
		h.idleLimit.survived(now, now-links.Front().since)
	}
	if h.idleLimit.risky(now - link.since) {
		return nil
	}
	return link
}

func (h *host) sharedLink(t *Ticket, p *endpoints.PoolPolicy, now time.Duration) *Link {
	for {
		link := h.loops[t.Loop].shared[t.Kind.protocol()].Back()
		if link == nil || !link.tooOld(p, now) && !h.overBound(p) {
			return link
		}
		link.change(func() { link.retired = true })
	}
}

func (h *host) newLink(t *Ticket, now time.Duration) *Link {
	link := &Link{
		host:       h,
		state:      gone,
		kind:       t.Kind,
		loop:       t.Loop,
		maxStreams: cmp.Or(h.peerStreams, assumedStreams),
		born:       now,
		lifeShare:  1 - h.service.rng.Float32()/5,
	}
	link.change(func() { link.state = dialing })
	return link
}

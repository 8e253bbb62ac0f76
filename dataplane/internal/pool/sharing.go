package pool

import (
	"iter"
	"time"

	"github.com/weirmesh/weir/endpoints"
)

// This file decides who may have a link next. Bytes that an exchange leaves on
// an HTTP/1.1 connection become part of the next one, so under
// [endpoints.SharingSafe] an idle link is of one of three classes:
//
//	clean ── an exchange with residue ──▶ held ── the caller's next request ──▶ suspect
//	  any request                          │ its caller's          │ any request that is not the
//	                                       ▼                       ▼ first on its connection
//	                            closed with its caller      held, by the next residue
//
// A suspect link never turns clean again: if the endpoint took leftover bytes for
// a request, every later reply is the one before's, and looks no different.
// HTTP/2 links and an isolated caller's are held from the dial to the close.

// Residue is what a finished HTTP/1.1 exchange may have left on its connection.
type Residue uint8

// The degrees of residue.
const (
	NoResidue Residue = iota
	// PossibleResidue would break the caller's own next request without a proxy, so
	// a caller that sends one shows that this endpoint leaves none.
	PossibleResidue
	// LikelyResidue keeps the link with its caller until that has used it again.
	LikelyResidue
)

// class is which idle list a link belongs in.
type class uint8

const (
	clean class = iota
	suspect
	held
	multiplexed // HTTP/2, for any caller
	heldMultiplexed
	classes
)

func (l *Link) class() class {
	switch {
	case l.kind == Stream && l.holder != nil:
		return heldMultiplexed
	case l.kind == Stream:
		return multiplexed
	case l.holder != nil:
		return held
	case l.suspect:
		return suspect
	}
	return clean
}

func (pl *Pool) sharesSafely() bool { return pl.Policy().Pool.Sharing == endpoints.SharingSafe }

// keepsApart reports that the link is of a kind that the host no longer lets callers share.
func (h *host) keepsApart(l *Link) bool {
	return l.kind != Stream && h.strays.Load() && h.pool.sharesSafely()
}

// join settles what t may share. It must be called before the mutex is taken.
func (t *Ticket) join(pl *Pool, now time.Duration) {
	c := t.caller
	t.private = c != nil && (c.Isolated || t.Kind == Stream && pl.sharesSafely())
	t.heldLinks = nil
	if t.private || c != nil && (c.heldLinks != nil || c.OnEndpointClose != nil) {
		t.heldLinks = c.heldLinksWith(pl, now)
	}
}

// Private reports that a granted ticket's link is its caller's alone, from its dial to its close.
func (t *Ticket) Private() bool { return t.private }

// mayUse reports whether t may have a link that nobody holds.
func (t *Ticket) mayUse(l *Link) bool {
	switch {
	case t.private:
		return false
	case t.serial > 1 || !l.host.pool.sharesSafely():
		return true
	}
	// An unsafe request does not survive bytes that come late, as one that can be
	// sent again does. Its link is likely to close with its caller, so a new one
	// costs no more than to replace the one that it would take.
	return !l.suspect && (!t.unsafe || !l.used)
}

// Replied says that a granted ticket's HTTP/1.1 request has its reply.
func (t *Ticket) Replied(now time.Duration, residue Residue) {
	pl := t.host.pool
	if t.unsafe && t.serial == 1 { // the next like it could not use the link, so it is to close with its caller
		residue = max(residue, PossibleResidue)
	}
	t.replied, t.residue = true, residue
	if residue != NoResidue || t.host.strays.Load() {
		t.heldLinks = t.caller.heldLinksWith(pl, now)
	}
}

// assignNextUser decides who may have t's link after it. It must be called within
// [Link.change], and so is told whether the pool is full.
func (t *Ticket) assignNextUser(full bool) {
	l, h, own := t.link, t.host, t.heldLinks
	l.used, l.lastCaller, l.lastSerial = true, t.caller, t.serial
	h.newestAnswered = max(h.newestAnswered, l.connectedAt)
	if t.private {
		return
	}
	left, strays := t.residue != NoResidue && h.pool.sharesSafely(), h.keepsApart(l)
	l.suspect = l.suspect || left
	if left {
		own.leftResidue = true
	}
	switch {
	case strays && (own == nil || l.users > 1), left && t.residue == LikelyResidue && l.users > 1:
		l.retired = true
	case strays, left && t.residue == LikelyResidue:
		own.add(l)
	// The caller may have gone on already, if this request timed out. In a full pool
	// a held link would only be closed to make room, so earlier evidence has to do.
	case left && l.users == 1 && t.serial == t.caller.Requests() && (!own.keepsAlive || !full):
		own.add(l)
		own.untilNext = l
	case l.holder != nil:
		l.holder.remove(l)
	}
}

// Strayed records that the endpoint has sent bytes on the link that were no part
// of any reply. It shares no link from then on. Call it on the link's loop.
func (l *Link) Strayed(now time.Duration) {
	h := l.host
	h.pool.mu.Lock()
	defer h.pool.unlock()
	if !l.used && l.users == 0 { // so they are nobody's leftovers
		return
	}
	if l.lastCaller != nil && l.lastCaller.Isolated {
		l.lastCaller.strayed = true
		return
	}
	h.strays.Store(true)
	if h.pool.sharesSafely() {
		h.evictUsed()
		h.settle(now)
	}
}

// evictUsed closes the idle HTTP/1.1 links that have carried a request and that nobody holds.
func (h *host) evictUsed() {
	for l := range h.idleOf(clean, suspect) {
		if l.used {
			l.evict()
		}
	}
}

// idleOf lets the link that it has just given be evicted.
func (h *host) idleOf(wanted ...class) iter.Seq[*Link] {
	return func(yield func(*Link) bool) {
		for loop := range h.loops {
			for _, c := range wanted {
				var next *Link
				for l := h.loops[loop].idle[c].Front(); l != nil; l = next {
					next = l.node.Next()
					if !yield(l) {
						return
					}
				}
			}
		}
	}
}

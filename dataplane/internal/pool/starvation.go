package pool

import "time"

// An endpoint with a thread for each connection may have them all on idle links,
// which without a pool would have closed. A new link then gets no reply until
// one of them does close.
const (
	// StarvationDelay is the least time that a new link goes unanswered before idle ones close.
	StarvationDelay = 100 * time.Millisecond
	// maxStarvationDelay is the most, for an endpoint that is slow on every link.
	maxStarvationDelay = time.Second
)

// Unanswered says that a link which began to wait at since has had no answer of its endpoint's. It reports
// whether to say so again after [StarvationDelay].
func (l *Link) Unanswered(now, since time.Duration) (again bool) {
	h := l.host
	h.pool.mu.Lock()
	defer h.pool.unlock()
	// An endpoint that has answered on a later connection is only slow.
	if !h.pool.sharesSafely() || h.connections() == 0 || h.newestAnswered >= since+StarvationDelay {
		return false
	}
	if now-since >= min(2*h.unstarvedLatency, maxStarvationDelay) && now-h.sweptAt >= StarvationDelay/2 {
		h.sweptAt = now
		h.evictForStarved(now)
		h.refresh()
	}
	return true
}

// evictForStarved closes the idle links that no caller is counting on. Of those in
// steady use it closes one at most, which is enough to free a thread. If all of
// those are busy just now, the first to come free closes: see [Ticket.retireIfStarving].
func (h *host) evictForStarved(now time.Duration) {
	var recent *Link
	evicted := false
	for l := range h.idleOf(clean, suspect, held) {
		// A sidecar stays when its own callers have gone.
		// One that has gone on to another link may be waiting there, behind the caller that waits here.
		switch c := l.lastCaller; {
		case c != nil && !c.closed.Load() && !c.Sidecar && c.Requests() == l.lastSerial:
		case now-l.since >= StarvationDelay/2:
			l.evict()
			evicted = true
		default:
			recent = l
		}
	}
	if !evicted && recent != nil {
		recent.evict()
	}
	h.starving = !evicted && recent == nil
}

// retireIfStarving retires t's link at the end of its exchange, if a new link is starving and
// this one goes from caller to caller. It must be called within [Link.change].
func (t *Ticket) retireIfStarving() {
	switch l, h := t.link, t.host; {
	case !l.used: // a new link has been answered
		h.starving = false
	case h.starving && (t.serial == 1 || t.caller.Sidecar):
		l.retired, h.starving = true, false
	}
}

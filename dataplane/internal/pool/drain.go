package pool

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/health"
	"github.com/weirmesh/weir/endpoints"
)

// This file keeps the slot of a request that nobody waits for, while its endpoint may be at work on it.

// Abandon marks a granted ticket's request as one that nobody waits for. It
// still counts as load. With [endpoints.AbandonAuto] it reports whether the
// endpoint may be told, which it may for a fifth of its slots.
func (t *Ticket) Abandon(mode endpoints.Abandon) (mayCancel bool) {
	h, pl := t.host, t.host.pool
	pl.mu.Lock()
	defer pl.unlock()
	if t.state == working {
		t.state = draining
		t.link.change(func() { t.link.abandoned++ })
		h.refresh()
	}
	slots, already := pl.bound(t.Kind), h.cancelled
	if bound := pl.maxRequests(); bound > 0 {
		slots, already = bound, pl.cancelled
	}
	if mode == endpoints.AbandonAuto && t.state == draining && already < slots/5 {
		t.state = cancelled
		h.countCancelled(+1)
	}
	return t.state == cancelled
}

// Resume undoes a plain drain, for a half-closed caller whose reply has come.
func (t *Ticket) Resume() {
	t.host.pool.mu.Lock()
	defer t.host.pool.unlock()
	t.stopDraining()
	t.state = working
	t.host.refresh()
}

func (t *Ticket) stopDraining() {
	if t.state != working {
		t.link.change(func() { t.link.abandoned-- })
	}
	if t.state == cancelled {
		t.host.countCancelled(-1)
	}
}

// HoldSlot keeps an abandoned ticket's slot after its connection or stream has
// ended, because the endpoint may still be working. The slot counts against
// the bound until [Ticket.Release], but no longer as load. Call it before
// [Link.Closed].
func (t *Ticket) HoldSlot(now time.Duration) {
	h, link := t.host, t.link
	h.pool.mu.Lock()
	defer h.pool.unlock()
	if t.Kind != Stream {
		h.slotsWithoutLink++
		link.change(func() { link.state = gone })
	}
	h.applyOutcome(t, now, health.Unknown)
	t.leaveLink(now)
	link.idleIfUnused(now)
}

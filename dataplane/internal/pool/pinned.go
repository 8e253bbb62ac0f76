package pool

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/list"
)

// A pinned caller has chosen its endpoint, and learns that this is leaving from the close of its
// idle connection. Its link may have passed to another caller by then. So when the endpoint closes
// an idle link, the close goes to each pinned caller that has been idle for as long: without a proxy,
// the endpoint would have closed theirs too. An isolated caller goes by its own link alone.

// pin is a pinned caller's state after its last HTTP/1.1 exchange.
type pin struct {
	pinNode   list.Node[heldLinks]
	idleSince time.Duration
	serial    uint32
	onClose   func(request uint32)
}

// awaitClose follows an exchange whose link stays open.
func (t *Ticket) awaitClose(now time.Duration) {
	held := t.heldLinks
	if t.caller.OnEndpointClose == nil || t.caller.Isolated || held == nil || held.closed {
		return
	}
	held.pinNode.Remove()
	held.pin = pin{idleSince: now, serial: t.serial, onClose: t.caller.OnEndpointClose}
	t.host.pinned.PushBack(&held.pinNode, held)
}

// passCloseOn is for an idle link that its endpoint has closed.
func (l *Link) passCloseOn() {
	if c := l.lastCaller; c != nil && c.Isolated && c.OnEndpointClose != nil && l.used {
		c.OnEndpointClose(l.lastSerial)
	}
	for held := l.host.pinned.Front(); held != nil && held.idleSince <= l.since; held = l.host.pinned.Front() {
		held.pinNode.Remove()
		held.onClose(held.serial)
	}
}

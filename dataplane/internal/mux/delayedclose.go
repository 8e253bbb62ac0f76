package mux

import (
	"time"

	"github.com/weirmesh/weir/netpoll"
)

// Most connections end with the caller's close, and the application's close only answers that. Nobody is
// waiting for such an answer, and by itself it costs a write and a wake-up at the other end. So while streams
// open in quick succession, a server holds it for the trunk's next frame, as TCP does an acknowledgement.
const (
	// closeDelay is the longest that one is held, and the longest pause within a burst of opens.
	closeDelay = 2 * time.Millisecond
	// burstOpens is how many opens it takes to expect another.
	burstOpens = 8
)

// delayedClose is a trunk's recent opens, and the close that it is holding back.
type delayedClose struct {
	lastOpen   time.Duration
	opens      int
	heldClose  uint32 // the stream whose close it is, or zero
	closeTimer *netpoll.Timer
}

func (t *Trunk) noteOpen() {
	if t.now()-t.lastOpen > closeDelay {
		t.opens = 0
	}
	t.lastOpen, t.opens = t.now(), min(t.opens+1, burstOpens)
}

// mayHoldClose allows one at a time. A second has the first to share its write with.
func (t *Trunk) mayHoldClose() bool {
	return t.opens == burstOpens && t.now()-t.lastOpen <= closeDelay && t.heldClose == 0
}

func (t *Trunk) holdClose(id uint32) {
	t.heldClose = id
	t.closeTimer.Set(t.now() + closeDelay)
}

func (t *Trunk) sendHeldClose() {
	if id := t.heldClose; id != 0 {
		t.heldClose = 0
		t.closeTimer.Stop()
		t.writeControl(closeFrame, id, 0)
	}
}

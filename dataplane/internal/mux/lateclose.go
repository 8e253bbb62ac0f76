package mux

import (
	"time"

	"github.com/weirmesh/weir/netpoll"
)

// Most connections end with the caller's close, and the application's close only answers that. Nobody is
// waiting for such an answer, and by itself it costs a write and a wake-up at the other end. So while streams
// open in quick succession, a server holds it for the trunk's next frame, as TCP does an acknowledgement.
const (
	// closeDelay is the longest that one is held, and the longest pause within a succession.
	closeDelay = 2 * time.Millisecond
	// succession is how many opens it takes to expect another.
	succession = 8
)

// lateClose is a trunk's part in that.
type lateClose struct {
	lastOpen   time.Duration
	opens      int
	held       uint32 // the stream whose close it is, or zero
	closeTimer *netpoll.Timer
}

func (t *Trunk) noteOpen() {
	if t.now()-t.lastOpen > closeDelay {
		t.opens = 0
	}
	t.lastOpen, t.opens = t.now(), min(t.opens+1, succession)
}

// mayHoldClose allows one at a time. A second has the first to share its write with.
func (t *Trunk) mayHoldClose() bool {
	return t.opens == succession && t.now()-t.lastOpen <= closeDelay && t.held == 0
}

func (t *Trunk) holdClose(id uint32) {
	t.held = id
	t.closeTimer.Set(t.now() + closeDelay)
}

func (t *Trunk) sendHeldClose() {
	if id := t.held; id != 0 {
		t.held = 0
		t.closeTimer.Stop()
		t.writeControl(closeFrame, id, 0)
	}
}

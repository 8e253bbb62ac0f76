package stage

import (
	"time"

	"github.com/weirmesh/weir/netpoll"
)

// HeadTimer limits the time from the first byte of a caller's head to its last. The zero
// value is stopped, and takes no memory of its own until a head comes in pieces.
type HeadTimer struct{ timer *netpoll.Timer }

// HeadReader is a caller's handler.
type HeadReader interface {
	netpoll.Owner
	HeadTimedOut()
}

// Start does nothing if the timer is running.
func (t *HeadTimer) Start(w *Worker, caller HeadReader, firstByte time.Duration) {
	if t.timer == nil {
		t.timer = w.Loop.NewTimerFor(caller, caller.HeadTimedOut)
	}
	if !t.timer.Active() && w.Limits.HeadTimeout > 0 {
		t.timer.Set(firstByte + w.Limits.HeadTimeout)
	}
}

// Stop follows the end of a head, or of the connection.
func (t *HeadTimer) Stop() {
	if t.timer != nil {
		t.timer.Stop()
	}
}

package upstream

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/netpoll"
)

//nolint:errname // as for the type
var (
	connectTimedOut   = fault.Fault{Cause: fault.ConnectTimeout, Detail: "the limit is timeouts.connect"}
	handshakeTimedOut = fault.Fault{Cause: fault.HandshakeTimeout, Detail: "the limit is timeouts.tlsHandshake"}
)

// stepLimit times the steps of a dial. It has no timer unless the policy sets a limit.
type stepLimit struct {
	loop  *netpoll.Loop
	owner interface {
		netpoll.Owner
		timedOut()
	}
	timer    *netpoll.Timer
	timeout  time.Duration
	from     time.Duration
	extended bool // it has started over, which it does once
}

// allow limits the step that begins now. Zero is no limit.
func (l *stepLimit) allow(timeout time.Duration) {
	l.stop()
	l.timeout, l.from = timeout, l.loop.Now()
	if timeout == 0 {
		return
	}
	if l.timer == nil {
		l.timer = l.loop.NewTimerFor(l.owner, l.fired)
	}
	l.timer.Set(l.from + timeout)
}

func (l *stepLimit) fired() {
	if l.loop.StalledAt() > l.from && !l.extended { // the time that has passed was the proxy's own
		l.extended = true
		l.allow(l.timeout)
	} else {
		l.owner.timedOut()
	}
}

func (l *stepLimit) stop() {
	if l.timer != nil {
		l.timer.Stop()
	}
}

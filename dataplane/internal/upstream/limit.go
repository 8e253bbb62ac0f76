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

// proxyStalled reports that the step's time may have been the proxy's own.
func (l *stepLimit) proxyStalled() bool { return l.loop.StalledAt() > l.from }

// explain completes the fault of a step that has timed out.
func (l *stepLimit) explain(f fault.Fault) fault.Fault {
	f.ProxyStalled = l.proxyStalled()
	return f
}

func (l *stepLimit) fired() {
	if l.proxyStalled() && !l.extended {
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

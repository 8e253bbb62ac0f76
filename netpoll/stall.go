package netpoll

import (
	"time"
)

const (
	// ResetStallLimit is the [Conn.LimitStall] of a connection that is to be reset.
	ResetStallLimit = 5 * time.Second
	// ClosedStallLimit is that of one that is to be closed, and outlasts a closed socket
	// of the kernel's whose peer's window is shut. Linux doubles the time between probes
	// of that window, and gives up after the first wait of 120 s (tcp_probe_timer). That
	// comes to under 360 s, and its timers may be an eighth late.
	ClosedStallLimit = 7 * time.Minute

	// stallChecks is how often progress is looked for within a limit. No event tells of it.
	stallChecks = 5
)

// stall is the state of [Conn.LimitStall].
type stall struct {
	limit    time.Duration
	deadline time.Duration
	taken    int64  // what the peer had acknowledged at the last check
	timer    *Timer // nil if there is no limit
	running  bool   // there may be output, and the timer is set unless the connection is between loops
}

// LimitStall has the connection fail as with [Conn.Break] if, from now on, it has output
// of which its peer acknowledges nothing for limit. Output in the kernel counts too. One
// that is closing is aborted instead. A later call can only shorten the limit.
//
// Progress counts from the check that finds it, so the failure can be a fifth of the
// limit late, or as late as the clock's last jump was long.
func (c *Conn) LimitStall(limit time.Duration) {
	if c.writeErr != nil {
		return
	}
	s := &c.needDeadlines().stall
	if s.timer == nil {
		s.timer = c.loop.NewTimerFor(c, c.checkStall)
	} else if limit >= s.limit {
		return
	}
	s.limit = limit
	if s.running {
		s.deadline = min(s.deadline, c.loop.now+limit)
		s.schedule(c.loop.now)
	} else {
		c.watchStall()
	}
}

// limitClosingStall waits until the kernel has refused output, which spares most
// connections the cost of a limit.
func (c *Conn) limitClosingStall() {
	switch {
	case !c.blocked, c.ending == open:
	case c.ending == resetEnding:
		c.LimitStall(ResetStallLimit)
	default:
		c.LimitStall(ClosedStallLimit)
	}
}

// watchStall starts the time of a connection that has a limit, unless it is running.
func (c *Conn) watchStall() {
	if c.deadlines == nil {
		return
	}
	if s := &c.deadlines.stall; s.timer != nil && !s.running {
		s.running = true
		s.taken, s.deadline = int64(c.sent)-int64(c.heldByKernel()), c.loop.now+s.limit
		s.schedule(c.loop.now)
	}
}

func (s *stall) schedule(now time.Duration) { s.timer.Set(min(s.deadline, now+s.limit/stallChecks+1)) }

func (c *Conn) checkStall() {
	s, now, held := &c.deadlines.stall, c.loop.now, c.heldByKernel()
	switch taken := int64(c.sent) - int64(held); {
	case c.writeErr != nil, held == 0 && !c.blocked:
		s.running = false
	case taken > s.taken:
		s.taken, s.deadline = taken, now+s.limit
		s.schedule(now)
	case now < s.deadline:
		s.schedule(now)
	default:
		c.cutOff()
	}
}

// cutOff resets the connection, whether or not it still has a handler.
func (c *Conn) cutOff() {
	if c.ending == open {
		c.Break()
	} else {
		c.Abort()
	}
}

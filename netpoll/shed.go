package netpoll

import (
	"time"

	"golang.org/x/sys/unix"
)

// Every open socket has offered its peer a window that cannot be taken back, so with very many of them the
// allowances do not bound the kernel's memory. At a cgroup's limit the kernel drops further packets, but frees
// none, and kills the process at its next page fault. So the last resort is to reset some connections.
// That takes a turn of the loop, and so comes too late if the windows fill all at once.
const (
	// excessInterval is how often a busy loop with very many sockets asks whether that is near.
	excessInterval = 2 * time.Millisecond
	// settleTime is when it asks once more, for what has come to sockets that it no longer reads.
	settleTime = 100 * time.Millisecond
	// leastBacklog is the fewest bytes in the kernel for which a connection is reset.
	leastBacklog = 4 << 10
)

// MemoryGuard knows the limit that the process would be killed at. Any loop may call it.
type MemoryGuard interface {
	// Excess is how many bytes must be freed now, or zero.
	Excess() int
	// Shed reports how many connections have been reset to that end.
	Shed(connections int)
}

type shedder struct {
	guard   MemoryGuard
	askedAt time.Duration
	timer   *Timer
}

// Guard has the loop reset connections that have a backlog whenever guard finds an excess.
// It needs a [Config.SocketLimit].
func (l *Loop) Guard(guard MemoryGuard) {
	l.shedder = shedder{guard: guard, timer: l.NewTimer(l.shedExcess)}
}

// crowded reports that the sockets' least allowances together are over the limit.
func (l *Loop) crowded() bool {
	limit := l.socketMemory.limit * len(l.group.loops)
	return limit > 0 && l.group.Conns()*leastInput > limit
}

// guardMemory follows a batch of events.
func (l *Loop) guardMemory() {
	if s := &l.shedder; s.guard != nil && l.now-s.askedAt >= excessInterval && l.crowded() {
		s.timer.Set(l.now + settleTime)
		l.shedExcess()
	}
}

// shedExcess begins with the connections that are held up, and spares those with no backlog.
func (l *Loop) shedExcess() {
	s := &l.shedder
	s.askedAt = l.now
	excess, shed := s.guard.Excess(), 0
	for _, heldUp := range [...]bool{true, false} {
		for fd := 0; fd < len(l.sockets) && excess > 0; fd++ {
			c, ok := l.sockets[fd].socket.(*Conn)
			if !ok || !c.hasAllowances() || c.allowances.held > 0 != heldUp || c.ending == open && c.writeErr != nil && c.readErr != nil {
				continue
			}
			unread, _ := unix.IoctlGetInt(fd, unix.SIOCINQ)
			backlog := unread + c.untransmitted()
			if backlog < leastBacklog {
				continue
			}
			excess -= backlog + c.in.Len() + c.out.Len()
			shed++
			c.cutOff()
		}
	}
	if shed > 0 {
		s.guard.Shed(shed)
		s.timer.Set(l.now + excessInterval)
	}
}

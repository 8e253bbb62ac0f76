package netpoll

import (
	"time"

	"golang.org/x/sys/unix"
)

const (
	// grantShares is how many such grants the memory that is left for them must hold, and steadyShares the same for a steady flow.
	grantShares  = 16
	steadyShares = 4
	// idleTime is how long a socket keeps allowances that it does not use, while they are short.
	idleTime = 10 * time.Second
)

// socketMemory is a loop's account of what the kernel may hold for its sockets. Half of the limit
// is for granting, and the rest for the least allowances of the sockets that are held up.
// What those hold beyond the limit is taken from the buffers, which then refuse new work.
//
// Some of the kernel's memory is not counted: output that is on the wire, what a closed socket has yet to deliver,
// sockets that carry streams, which have windows of their own, and the least buffer of a connection that is keeping
// up. So the process's memory limit can still be reached if idle connections all stall, and there is more
// than about one for each 100 KiB of that limit. See shed.go for what happens then.
type socketMemory struct {
	limit         int // zero if sockets are left to the kernel
	defaultBuffer int // a new socket's receive buffer
	granted       int // the allowances, beyond the least
	resting       int // the part of that which quiet sockets have and cannot give back
	held          int // the whole allowances of sockets that are not being read, or cannot be written
	overdraft     int // promised in the loop's buffers
	reclaimer     *Timer
}

// init leaves sockets to a kernel that lacks SO_BUF_LOCK, as Linux did before 5.14.
func (m *socketMemory) init(l *Loop, limit int) {
	m.reclaimer = l.NewTimer(l.reclaimAllowances)
	if limit == 0 {
		return
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer closeFD(fd)
	if _, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BUF_LOCK); err == nil {
		m.defaultBuffer, _ = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF)
		m.limit = limit
	}
}

func (m *socketMemory) grantable() int { return m.limit / 2 }

// affordable is the most that an allowance may grow by. The last quarter is for steady
// flows, so that those which stall early cannot take all.
func (m *socketMemory) affordable(steady bool) int {
	if steady {
		return max(m.grantable()-m.taken(), 0) / steadyShares
	}
	return max(m.grantable()/4*3-m.taken(), 0) / grantShares
}

// taken is what stands in the way of growth. Quiet sockets seldom all fill at once, so some of theirs is granted again.
func (m *socketMemory) taken() int { return m.granted - min(m.resting, m.grantable()/2) }

// short reports that half of what can be granted has been.
func (m *socketMemory) short() bool { return m.granted > m.grantable()/2 }

// beginDial spares a socket the two system calls of a small start, until a quarter of the limit is granted.
func (c *Conn) beginDial() {
	switch m := &c.loop.socketMemory; {
	case m.limit == 0:
	case m.granted+m.defaultBuffer <= m.grantable()/2:
		c.beginAllowances(m.defaultBuffer)
	default:
		startSmall(int(c.fd))
		c.beginAllowances(leastInput)
	}
}

// recount brings the loop's sums up to date with the connection.
func (c *Conn) recount() {
	a := &c.allowances
	if !c.hasAllowances() {
		return
	}
	var held int32
	if c.readErr == nil && !c.wantsInput() {
		held += a.buffer
	}
	if c.blocked && c.hasLeastOutput() {
		held += leastOutput + min(a.out.burst, segment)
	} else if c.blocked {
		held += a.unsent + segment
	}
	var resting int32
	input := max(a.buffer-leastInput, 0)
	if held == 0 && (!a.locked || a.formerWindow > 0) {
		resting = input
	}
	var output int32
	if a.unsent > leastOutput { // its writes are then gathered, and can pass the allowance by a packet
		output = a.unsent - leastOutput + segment
	}
	c.count(input+output, resting, held)
}

func (c *Conn) uncount() { c.count(0, 0, 0) }

func (c *Conn) count(granted, resting, held int32) {
	a, m := &c.allowances, &c.loop.socketMemory
	if granted == a.granted && resting == a.resting && held == a.held {
		return
	}
	m.granted += int(granted - a.granted)
	m.held += int(held - a.held)
	m.resting += int(resting - a.resting)
	a.granted, a.resting, a.held = granted, resting, held
	c.loop.reviewSocketMemory()
}

func (l *Loop) reviewSocketMemory() {
	m := &l.socketMemory
	overdraft := max(m.held-m.limit, 0)
	l.buffers.Promise(overdraft - m.overdraft)
	m.overdraft = overdraft
	if m.short() && !m.reclaimer.Active() {
		m.reclaimer.Set(l.now + idleTime)
	}
}

// reclaimAllowances takes them from idle sockets, and from busy ones too if the limit has been lowered.
// One that is held up has used its own.
func (l *Loop) reclaimAllowances() {
	m := &l.socketMemory
	if !m.short() {
		return
	}
	for _, r := range l.sockets {
		c, ok := r.socket.(*Conn)
		if !ok {
			continue
		}
		a := &c.allowances
		idle := l.now-max(a.in.since, a.out.since) >= idleTime
		if a.granted > 0 && a.held == 0 && c.ending == open && (idle || m.taken() > m.grantable()) {
			c.shrinkAllowances()
		}
	}
	l.reviewSocketMemory() // which sets the timer again
}

// SetLimits replaces the group's [Config.BufferLimit] and [Config.SocketLimit], for this loop's share of them.
// Nothing is cut off: what is held beyond a lower limit goes as it is used. Sockets
// that the group began by leaving to the kernel stay so.
func (l *Loop) SetLimits(buffers, sockets int) {
	loops := len(l.group.loops)
	l.buffers.SetLimit(buffers / loops)
	if m := &l.socketMemory; m.limit > 0 {
		m.limit = max(sockets/loops, 1)
		l.reclaimAllowances()
		l.reviewSocketMemory()
	}
}

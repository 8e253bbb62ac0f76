package netpoll

import (
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A busy loop waits inside epoll_wait, which is cheapest. But once a system call has lasted 10 ms, the Go
// runtime takes its processor away and then polls every 20 µs for a while. With bursts of light traffic, that and
// the threads that it wakes are a third of a sidecar's CPU. So a loop that has had such a wait parks its
// goroutine in the runtime's own poller instead, until it is busy again.
const (
	longWait = 10 * time.Millisecond
	// A loop is busy after busyPolls in a row that found events at once, or busyAfter without a long wait.
	busyPolls = 16
	busyAfter = time.Second
	// When parking starts, the kernel looks through all of the loop's sockets for nested epolls, at
	// about 0.25 µs each. With more than maxParked that costs more than a burst can save.
	maxParked = 512
)

// parking is the state of that.
type parking struct {
	fd int // a copy of the epoll descriptor, or -1
	// file has it while the loop parks, and only then, since the runtime's poller is woken by each of its events.
	file  *os.File
	raw   syscall.RawConn
	check func(fd uintptr) bool

	deadline   time.Duration // that the file has, or zero
	lastWait   time.Duration // how long it was
	lastLong   time.Duration // when that ended
	readyPolls int
	events     int // that check has found
}

// wait is epoll_wait.
func (l *Loop) wait(timeout int) (int, error) {
	p := &l.parking
	if p.file == nil {
		return unix.EpollWait(l.epoll, l.events[:], timeout)
	}
	p.events, p.readyPolls = 0, p.readyPolls+1
	if timeout == 0 {
		p.check(0)
		return p.events, nil
	}
	// A deadline that is too early only costs a turn, and each change may wake a thread.
	if due := l.turnEnded + time.Duration(timeout)*time.Millisecond; timeout > 0 && (p.deadline == 0 || due < p.deadline) {
		p.deadline = due
		_ = p.file.SetReadDeadline(time.Now().Add(due - l.turnEnded)) // it has been seen to work
	}
	if err := p.raw.Read(p.check); err != nil { // the deadline, and what came before that must be seen before timers fire
		p.deadline = 0
		_ = p.file.SetReadDeadline(time.Time{})
		p.check(0)
	}
	return p.events, nil
}

// checkEvents is a raw system call, which does not wake the runtime's monitor.
func (l *Loop) checkEvents(uintptr) (found bool) {
	n, _, _ := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(l.epoll), uintptr(unsafe.Pointer(&l.events)), maxEvents, 0, 0, 0)
	p := &l.parking
	p.events = max(int(n), 0)
	if p.events == 0 {
		p.readyPolls = 0
	}
	return p.events > 0
}

// reviewParking precedes each wait, so that no request waits for it.
func (l *Loop) reviewParking() {
	switch p := &l.parking; {
	case p.lastWait >= longWait:
		p.lastLong = l.now
		if p.file == nil && p.fd >= 0 && l.owned <= maxParked {
			l.startParking()
		}
	case p.file != nil && (p.readyPolls >= busyPolls || l.now-p.lastLong >= busyAfter), p.fd < 0:
		l.resetParking()
	}
}

func (l *Loop) startParking() {
	p := &l.parking
	p.file, p.check = os.NewFile(uintptr(p.fd), "epoll"), l.checkEvents
	p.raw, _ = p.file.SyscallConn() // fails only for nil
	// This fails if the runtime could not add the file to its poller.
	if err := p.file.SetReadDeadline(time.Time{}); err != nil {
		l.resetParking()
	}
}

// resetParking has the loop wait inside epoll_wait. Only a close takes a file from the runtime's poller.
func (l *Loop) resetParking() {
	l.parking.close()
	l.parking.fd, _ = unix.FcntlInt(uintptr(l.epoll), unix.F_DUPFD_CLOEXEC, 0) // a later turn tries again
}

func (p *parking) close() {
	if p.file != nil {
		_ = p.file.Close()
	} else if p.fd >= 0 {
		closeFD(p.fd)
	}
	*p = parking{fd: -1}
}

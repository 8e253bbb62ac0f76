package netpoll

import (
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// gatherPause is Linux's default timer slack, and so what the shortest sleep lasts.
	gatherPause = 50 * time.Microsecond
	// thinTurn is the most events in a turn that is followed by a pause.
	thinTurn = 24
	// A window allows pauses in the next if it had gatherRequests, which is 16,000 a
	// second, and most of them took patientRequest. With fewer, a pause would gather
	// nothing. With quicker ones, their callers would notice it.
	gatherWindow   = 10 * time.Millisecond
	gatherRequests = 160
	patientRequest = 10 * gatherPause
)

// gatherer has a busy loop let events collect, as a network card does with its
// interrupts. A loop that keeps up with its peers otherwise spends most turns on
// one event each. With 64 busy callers this saves up to 8% of the CPU.
type gatherer struct {
	since           time.Duration // when this window began
	served, patient int           // requests in this window
	allowed         bool          // by the last window
	due             bool
}

// Served tells the loop that a request was answered, and how long that took. While
// requests are very many and most take over 500 µs anyway, the loop may pause for
// 50 µs between turns, to handle more in each. It never does if this is not called.
func (l *Loop) Served(took time.Duration) { l.gather.count(took) }

func (g *gatherer) count(took time.Duration) {
	g.served++
	if took >= patientRequest {
		g.patient++
	}
}

// noteTurn decides whether to pause after a turn that starts now with so many events.
func (g *gatherer) noteTurn(now time.Duration, events int) {
	if lasted := now - g.since; lasted >= gatherWindow {
		busy := time.Duration(g.served)*gatherWindow >= gatherRequests*lasted
		*g = gatherer{since: now, allowed: busy && 2*g.patient > g.served}
	}
	g.due = g.allowed && events > 0 && events <= thinTurn
}

// pause is too short to be worth telling the scheduler. A signal may end it early.
func (*gatherer) pause() {
	shortest := unix.NsecToTimespec(int64(time.Microsecond))
	_, _, _ = syscall.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&shortest)), 0, 0)
}

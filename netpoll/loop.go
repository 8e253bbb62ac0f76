package netpoll

import (
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/netpoll/buffer"
)

const (
	// maxEvents bounds a turn, and so how long a queued write waits.
	maxEvents = 64
	// readSize is the most that one connection reads in one turn.
	readSize = 64 << 10
	// bulkRead replaces it where all that is read can be passed on at once.
	bulkRead = 256 << 10
	// maxRounds bounds how often deferred work may beget more before the loop
	// looks at its sockets again.
	maxRounds = 8
	// trimInterval is how long a free block of memory may go unused before it is dropped.
	trimInterval = 5 * time.Second
	// tolerableDelay is the longest that a loop can be kept from its sockets without having stalled.
	tolerableDelay = 50 * time.Millisecond
)

// socket is a descriptor that a loop owns.
type socket interface {
	handle(events uint32)
	destroy()
}

// registration ties a descriptor number to its present owner. An event carries
// the generation that it was registered under, so one that was collected
// before the number was closed and reused reaches nobody.
type registration struct {
	socket      socket
	generation  int32
	unconfirmed bool // the next sweep is to look whether its peer answers
}

// Loop is one epoll instance and all that belongs to it. Only [Loop.Post],
// [Loop.Index] and [Loop.SpareMemory] may be called from other goroutines.
type Loop struct {
	group *Group
	index int
	clock func() time.Duration
	now   time.Duration

	turnEnded   time.Duration
	stalledAt   time.Duration
	spareMemory atomic.Int64

	epoll   int
	events  [maxEvents]unix.EpollEvent
	sockets []registration // by descriptor
	owned   int            // how many of those have a socket
	streams []*Conn

	inbox   inbox
	timers  timerHeap
	woken   connQueue // their handlers are to be called
	dirty   connQueue // they have output to write or an interest to change
	waiting connQueue // they have been paused for lack of memory
	moves   []move
	panics  panics
	onTurn  func(took time.Duration)
	scratch []byte // lent to one connection at a time
	decoded []byte // the same, for what a codec makes of that
	pipe    pipe
	spare   int // a descriptor for listeners to give up when there are no others, or -1
	buffers buffer.Pool
	trimmer *Timer
	sweeper sweeper
	parking parking

	socketMemory socketMemory
	shedder      shedder
	largeReader  *Conn // see frameAllowance
}

func newLoop(g *Group, cfg Config) (*Loop, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("create epoll instance: %w", err)
	}
	l := &Loop{
		group:   g,
		index:   len(g.loops),
		clock:   cfg.Clock,
		now:     cfg.Clock(),
		epoll:   epoll,
		spare:   -1,
		parking: parking{fd: -1},
		scratch: make([]byte, bulkRead),
		buffers: buffer.NewPool(cfg.BufferLimit/cfg.Loops, cfg.Scribble),
	}
	l.turnEnded = l.now
	l.publishSpareMemory()
	l.trimmer = l.NewTimer(l.buffers.Trim)
	l.sweeper.init(l)
	l.socketMemory.init(l, cfg.SocketLimit/cfg.Loops)
	l.resetParking()
	// The runtime polls only a file that does not block. To epoll_wait that makes no difference.
	if err := errors.Join(unix.SetNonblock(epoll, true), l.pipe.open(), l.inbox.open(l)); err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

// Index is the loop's place in its group, from zero.
func (l *Loop) Index() int { return l.index }

// Now is the group's clock as it was read at the start of this turn.
func (l *Loop) Now() time.Duration { return l.now }

// Buffers has the loop's share of [Config.BufferLimit]. A free block that goes unused
// for five to ten seconds is left to the garbage collector.
func (l *Loop) Buffers() *buffer.Pool { return &l.buffers }

// SpareMemory is [buffer.Pool.UntilScarce] as of the end of the loop's last turn.
func (l *Loop) SpareMemory() int { return int(l.spareMemory.Load()) }

// StalledAt is when the loop last found that it had been kept from running for over
// 50 ms, or zero if it never has: a turn that waited woke so much later than it had asked,
// or a turn took so long. A timer that is late for either reason sees it.
func (l *Loop) StalledAt() time.Duration { return l.stalledAt }

// OnTurn has the loop say how long each turn with work took, which is how long
// an event that came meanwhile may have waited.
func (l *Loop) OnTurn(report func(took time.Duration)) { l.onTurn = report }

// WakeAll calls [Conn.Wake] on every connection, for news that any may care about.
func (l *Loop) WakeAll() {
	for _, r := range l.sockets {
		if c, ok := r.socket.(*Conn); ok {
			c.Wake()
		}
	}
	for _, c := range l.streams {
		c.Wake()
	}
}

// Turn handles one batch of events and reports whether it found any work. With
// wait set it first sleeps until there is some.
func (l *Loop) Turn(wait bool) (worked bool, err error) {
	n, err := l.poll(wait)
	if err != nil {
		return false, fmt.Errorf("epoll_wait: %w", err)
	}
	for _, event := range l.events[:n] {
		if r := &l.sockets[event.Fd]; r.generation == event.Pad { // or its socket has been closed since
			r.socket.handle(event.Events)
		}
	}
	if n > 0 {
		l.guardMemory()
	}
	fired := l.timers.fire(l.now)
	worked = fired || n > 0
	for round := 0; round < maxRounds && l.hasDeferredWork(); round++ {
		worked = true
		l.inbox.run()
		l.woken.drain((*Conn).wakeUp)
		l.dirty.drain((*Conn).flush)
	}
	l.sendMoves()
	l.resumeReading()
	if l.buffers.Free() > 0 && !l.trimmer.Active() {
		l.trimmer.Set(l.now + trimInterval)
	}
	l.publishSpareMemory()
	l.turnEnded = l.clock()
	took := l.turnEnded - l.now
	if took > tolerableDelay {
		l.stalledAt = l.turnEnded
	}
	if worked && l.onTurn != nil {
		l.onTurn(took)
	}
	return worked, nil
}

// poll collects events, and then reads the clock.
func (l *Loop) poll(wait bool) (n int, err error) {
	timeout := 0
	if wait {
		l.reviewParking()
		l.inbox.sleeping.Store(true) // before its tasks are looked at: see [inbox.post]
	}
	if wait && !l.hasDeferredWork() {
		timeout = l.untilNextTimer()
	}
	n, err = l.wait(timeout)
	l.inbox.sleeping.Store(false)
	// A process that was stopped gets EINTR. What came meanwhile must be seen before timers fire.
	for errors.Is(err, unix.EINTR) {
		n, err = unix.EpollWait(l.epoll, l.events[:], 0)
	}
	l.now = l.clock()
	l.parking.lastWait = 0
	if timeout != 0 { // or a busy loop would seem quiet whenever its thread was preempted
		l.parking.lastWait = l.now - l.turnEnded
	}
	asked := l.turnEnded + time.Duration(timeout)*time.Millisecond
	if wait && timeout >= 0 && l.now-asked > tolerableDelay {
		l.stalledAt = l.now
	}
	return n, err
}

func (l *Loop) publishSpareMemory() {
	if spare := int64(l.buffers.UntilScarce()); spare != l.spareMemory.Load() {
		l.spareMemory.Store(spare)
	}
}

func (l *Loop) hasDeferredWork() bool {
	return len(l.dirty.conns) > 0 || len(l.woken.conns) > 0 || len(l.moves) > 0 || l.inbox.pending.Load()
}

// untilNextTimer is epoll_wait's timeout, rounded up so that the timer is due.
func (l *Loop) untilNextTimer() int {
	if len(l.timers) == 0 {
		return -1
	}
	wait := max(l.timers[0].when-l.turnEnded, 0)
	return int(min((wait+time.Millisecond-1)/time.Millisecond, math.MaxInt32))
}

// own makes s the owner of fd on this loop.
func (l *Loop) own(fd int, s socket) {
	for len(l.sockets) <= fd {
		l.sockets = append(l.sockets, registration{})
	}
	l.sockets[fd].socket = s
	l.owned++
}

func (l *Loop) disown(fd int) {
	l.sockets[fd] = registration{generation: l.sockets[fd].generation + 1}
	l.owned--
}

func (l *Loop) control(op, fd int, events uint32) error {
	event := unix.EpollEvent{Events: events, Fd: int32(fd), Pad: l.sockets[fd].generation}
	return unix.EpollCtl(l.epoll, op, fd, &event)
}

func (l *Loop) close() {
	for _, r := range l.sockets {
		if r.socket != nil {
			r.socket.destroy()
		}
	}
	l.parking.close()
	l.pipe.close()
	closeFD(l.spare)
	closeFD(l.epoll)
	l.spare, l.epoll = -1, -1
}

// connQueue is a list of connections that have work due. Each is in it at most once, by
// a flag of its own, so the list is no longer than the number of connections.
type connQueue struct {
	conns, spare []*Conn
}

func (q *connQueue) push(c *Conn) { q.conns = append(q.conns, c) }

// drain does the work of those that are queued now. Any that it queues wait for the next call.
func (q *connQueue) drain(work func(*Conn)) {
	batch := q.conns
	q.conns = q.spare[:0]
	for _, c := range batch {
		work(c)
	}
	clear(batch)
	q.spare = batch
}

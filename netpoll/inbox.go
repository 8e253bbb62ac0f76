package netpoll

import (
	"encoding/binary"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Post has the loop run task soon, after all that were posted before it. Any
// goroutine may call it, and it never blocks. After [Group.Close] the task is
// dropped.
//
// Post cannot refuse work, so each caller must bound how many of its tasks are
// outstanding, for example by waiting for one before it posts the next.
func (l *Loop) Post(task func()) { l.inbox.post(task) }

// PostFor is [Loop.Post] for a task that is one owner's work: see [Loop.WorkFor].
func (l *Loop) PostFor(owner Owner, task func()) {
	l.Post(func() {
		l.WorkFor(owner)
		task()
	})
}

// inbox carries tasks to a loop. Its eventfd is written only when the loop is
// asleep, so posting to a busy loop, or from the loop itself, is no system call.
type inbox struct {
	loop     *Loop
	pending  atomic.Bool
	sleeping atomic.Bool
	spare    []func()

	mu      sync.Mutex
	tasks   []func()
	eventfd int
	closed  bool
}

func (b *inbox) open(l *Loop) error {
	fd, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	if err != nil {
		return fmt.Errorf("create eventfd: %w", err)
	}
	b.loop, b.eventfd = l, fd
	l.own(fd, b)
	if err := l.control(unix.EPOLL_CTL_ADD, fd, unix.EPOLLIN); err != nil {
		return fmt.Errorf("watch eventfd: %w", err)
	}
	return nil
}

// post sets pending before it reads sleeping, and the loop does the reverse, so at
// least one of them sees the other.
func (b *inbox) post(task func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return
	}
	b.tasks = append(b.tasks, task)
	b.pending.Store(true)
	wasSleeping := b.sleeping.Swap(false)
	if wasSleeping {
		var one [8]byte
		binary.NativeEndian.PutUint64(one[:], 1)
		_, _ = unix.Write(b.eventfd, one[:]) // fails only if the counter is full, which also wakes
	}
}

func (b *inbox) run() {
	if !b.pending.Load() {
		return
	}
	b.mu.Lock()
	batch := b.tasks
	b.tasks = b.spare[:0]
	b.pending.Store(false)
	b.mu.Unlock()
	for _, task := range batch {
		b.loop.Step(nil, task)
	}
	clear(batch)
	b.spare = batch
}

func (b *inbox) handle(uint32) {
	var count [8]byte
	_, _ = unix.Read(b.eventfd, count[:]) // only resets the counter
}

func (b *inbox) destroy() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed, b.tasks = true, nil
	b.loop.disown(b.eventfd)
	closeFD(b.eventfd)
}

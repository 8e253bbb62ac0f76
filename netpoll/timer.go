package netpoll

import (
	"container/heap"
	"time"
)

// Timer calls a function on its loop. It fires no earlier than asked and, on
// an idle loop, within a millisecond after. Setting it allocates nothing.
type Timer struct {
	loop  *Loop
	owner Owner
	fire  func()
	when  time.Duration
	index int // in the heap, or -1
}

// NewTimer returns a timer that is not set.
func (l *Loop) NewTimer(fire func()) *Timer { return l.NewTimerFor(nil, fire) }

// NewTimerFor is [Loop.NewTimer] for a timer that does one owner's work: see [Loop.WorkFor].
func (l *Loop) NewTimerFor(owner Owner, fire func()) *Timer {
	return &Timer{loop: l, owner: owner, fire: fire, index: -1}
}

// Set makes the timer fire once at a time on the [Loop.Now] scale, in place of
// any earlier setting.
func (t *Timer) Set(when time.Duration) {
	t.when = when
	if t.Active() {
		heap.Fix(&t.loop.timers, t.index)
	} else {
		heap.Push(&t.loop.timers, t)
	}
}

// Stop unsets the timer. It will not fire afterwards.
func (t *Timer) Stop() {
	if t.Active() {
		heap.Remove(&t.loop.timers, t.index)
	}
}

// Active reports whether the timer is set and has yet to fire.
func (t *Timer) Active() bool { return t.index >= 0 }

// When is the time that it was last set for.
func (t *Timer) When() time.Duration { return t.when }

// timerHeap implements [heap.Interface], earliest first.
type timerHeap []*Timer

// fire runs the timers that are due. It is bounded by their number at the
// start, so one that sets itself for the past cannot hold the loop.
func (h *timerHeap) fire(now time.Duration) (fired bool) {
	for budget := len(*h); budget > 0 && len(*h) > 0 && (*h)[0].when <= now; budget-- {
		t := (*h)[0]
		t.Stop()
		t.loop.Step(t.owner, t.fire)
		fired = true
	}
	return fired
}

func (h *timerHeap) Len() int           { return len(*h) }
func (h *timerHeap) Less(i, j int) bool { return (*h)[i].when < (*h)[j].when }

func (h *timerHeap) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	s[i].index, s[j].index = i, j
}

func (h *timerHeap) Push(x any) {
	t, _ := x.(*Timer)
	t.index = len(*h)
	*h = append(*h, t)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	t.index = -1
	return t
}

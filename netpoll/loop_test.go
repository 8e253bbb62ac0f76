package netpoll

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestTimerFiresOnceAndNotEarly(t *testing.T) {
	r := newRig(t, Config{})
	fired := 0
	timer := r.loop.NewTimer(func() { fired++ })
	timer.Set(time.Minute)
	r.advance(time.Minute - 1)
	equal(t, "fired early", fired, 0)
	equal(t, "active before", timer.Active(), true)
	r.advance(1)
	equal(t, "fired on time", fired, 1)
	equal(t, "active after", timer.Active(), false)
	r.advance(time.Hour)
	equal(t, "fired in all", fired, 1)
	equal(t, "allocations", testing.AllocsPerRun(10, func() { timer.Set(r.now); timer.Stop() }), 0)
}

func TestTimersFireInOrderOfTheirLastSetting(t *testing.T) {
	r := newRig(t, Config{})
	rng := rand.New(rand.NewPCG(1, 2))
	var got []time.Duration
	due, timers := make([]time.Duration, 200), make([]*Timer, 200)
	for i := range timers {
		timers[i] = r.loop.NewTimer(func() { got = append(got, due[i]) })
	}
	for range 1000 {
		if i := rng.IntN(len(timers)); rng.IntN(4) == 0 {
			due[i] = 0
			timers[i].Stop()
		} else {
			due[i] = time.Duration(1 + rng.IntN(1000))
			timers[i].Set(due[i])
		}
	}
	r.advance(1000)
	want := slices.DeleteFunc(slices.Sorted(slices.Values(due)), func(d time.Duration) bool { return d == 0 })
	if !slices.Equal(got, want) {
		t.Errorf("fired at %v, want %v", got, want)
	}
}

func TestTimerStoppedByAnotherInTheSameTurnDoesNotFire(t *testing.T) {
	r := newRig(t, Config{})
	second := r.loop.NewTimer(func() { t.Error("it fired") })
	second.Set(2)
	r.loop.NewTimer(second.Stop).Set(1)
	r.advance(2)
}

func TestSleepingLoopWakesForATimerWithoutPolling(t *testing.T) {
	g := must(NewGroup(Config{}))
	defer g.Close()
	l := g.Loops()[0]
	when, turns := l.Now()+2500*time.Microsecond, 0
	timer := l.NewTimer(func() {})
	for timer.Set(when); timer.Active(); turns++ {
		must(l.Turn(true))
	}
	if l.Now() < when || turns > 5 { // a signal may cut a sleep short
		t.Errorf("a timer for %v fired at %v, after %d turns", when, l.Now(), turns)
	}
}

func TestWorkThatBegetsWorkDoesNotStarveSockets(t *testing.T) {
	for name, start := range map[string]func(*Loop, *Conn){
		"a timer": func(l *Loop, _ *Conn) {
			var timer *Timer
			timer = l.NewTimer(func() { timer.Set(l.Now()) })
			timer.Set(l.Now())
		},
		"a task":    func(l *Loop, _ *Conn) { postForever(l) },
		"a handler": func(_ *Loop, c *Conn) { c.SetHandler(HandlerFunc(c.Wake)); c.Wake() },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Config{})
			busy, _ := r.pair()
			c, peer := r.pair()
			start(r.loop, busy)
			must(r.loop.Turn(true))
			say(peer, "x")
			awaitKernel(t, c.fd, unix.POLLIN)
			must(r.loop.Turn(true))
			equal(t, "input after one turn", string(c.Input()), "x")
		})
	}
}

func postForever(l *Loop) { l.Post(func() { postForever(l) }) }

func TestWakesAreMergedAndNeverCallTheHandlerDirectly(t *testing.T) {
	r := newRig(t, Config{})
	var calls [2]int
	for i := range calls {
		c, _ := r.pair()
		c.SetHandler(HandlerFunc(func() { calls[i]++ }))
	}
	r.accepted[0].Wake()
	r.loop.WakeAll()
	equal(t, "calls before a turn", calls, [2]int{})
	r.settle()
	equal(t, "calls", calls, [2]int{1, 1})
}

// run runs a group on the real clock for the rest of the test.
func run(t *testing.T) *Loop {
	t.Helper()
	g := must(NewGroup(Config{}))
	var running sync.WaitGroup
	running.Go(func() { equal(t, "Run's error", g.Run(t.Context()), nil) })
	t.Cleanup(func() {
		running.Wait()
		g.Close()
	})
	return g.Loops()[0]
}

// roundTrip posts a task and waits for it.
func roundTrip(t *testing.T, l *Loop) bool {
	t.Helper()
	done := make(chan struct{})
	l.Post(func() { close(done) })
	select {
	case <-done:
		return true
	case <-time.After(patience):
		t.Error("a posted task did not run")
		return false
	}
}

func TestPostsOfEachGoroutineRunInOrder(t *testing.T) {
	l := run(t)
	var ran [8]int // owned by the loop
	var posters sync.WaitGroup
	for p := range ran {
		posters.Go(func() {
			for i := range 2000 {
				l.Post(func() {
					if ran[p] == i {
						ran[p]++
					}
				})
			}
			roundTrip(t, l)
			equal(t, "tasks that ran in order", ran[p], 2000)
		})
	}
	posters.Wait()
}

func TestPostWakesALoopThatIsJustFallingAsleep(t *testing.T) {
	l := run(t)
	for range 3000 {
		if !roundTrip(t, l) {
			return
		}
	}
}

func TestOtherGoroutinesGetTheirTurnOnOneProcessor(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for name, load := range map[string]func(*Loop){"asleep": func(*Loop) {}, "never idle": postForever} {
		t.Run(name, func(t *testing.T) {
			l := run(t)
			load(l)
			for range 5 {
				roundTrip(t, l)
			}
			runtime.GC() // has to stop the loop's goroutine too
			roundTrip(t, l)
		})
	}
}

func TestPostAfterCloseIsDropped(t *testing.T) {
	g := must(NewGroup(Config{}))
	g.Close()
	l := g.Loops()[0]
	l.Post(func() {})
	equal(t, "queued tasks", len(l.inbox.tasks), 0)
}

func TestOneLoopsFailureStopsTheGroup(t *testing.T) {
	g := must(NewGroup(Config{Loops: 2}))
	defer g.Close()
	broken := g.Loops()[1]
	closeFD(broken.epoll)
	broken.epoll = -1
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	if err := g.Run(ctx); !errors.Is(err, unix.EBADF) || ctx.Err() != nil {
		t.Errorf("got %v (context: %v), want EBADF at once", err, ctx.Err())
	}
}

func TestLoopKnowsWhenItWasKeptFromRunning(t *testing.T) {
	for name, tc := range map[string]struct {
		wait       bool
		late, busy time.Duration
		stalls     bool
	}{
		"woken a little late":     {wait: true, late: tolerableDelay},
		"woken late":              {wait: true, late: tolerableDelay + 1, stalls: true},
		"a jump without any wait": {late: time.Hour},
		"a short turn":            {busy: tolerableDelay},
		"a long turn":             {busy: tolerableDelay + 1, stalls: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Config{})
			seen := time.Duration(-1)
			r.loop.NewTimer(func() { seen = r.loop.StalledAt() }).Set(time.Millisecond)
			r.loop.Post(func() { r.now += tc.busy })
			must(r.loop.Turn(false))
			r.now += time.Millisecond + tc.late
			var want time.Duration
			if tc.stalls {
				want = cmp.Or(tc.busy, r.now)
			}
			must(r.loop.Turn(tc.wait))
			equal(t, "the stall that the timer saw", seen, want)
		})
	}
}

func TestLongSleepWithNoTimerIsNoStall(t *testing.T) {
	r := newRig(t, Config{})
	r.connect()
	r.now += time.Hour
	must(r.loop.Turn(true))
	equal(t, "the last stall", r.loop.StalledAt(), 0)
}

func TestInterruptedWaitReadsTheClock(t *testing.T) {
	r := newRig(t, Config{})
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	thread, woken := unix.Gettid(), make(chan struct{})
	var signaller sync.WaitGroup
	signaller.Go(func() {
		for {
			select {
			case <-woken:
				return
			case <-time.After(time.Millisecond):
				check(unix.Tgkill(unix.Getpid(), thread, unix.SIGURG))
			}
		}
	})
	r.now += time.Second
	must(r.loop.Turn(true))
	close(woken)
	signaller.Wait()
	equal(t, "the loop's time", r.loop.Now(), r.now)
}

func TestSpareMemoryIsAsOfTheLastTurn(t *testing.T) {
	r := newRig(t, Config{BufferLimit: 4000})
	r.loop.Buffers().Promise(1000)
	equal(t, "before any turn", r.loop.SpareMemory(), 3000)
	r.settle()
	equal(t, "after one", r.loop.SpareMemory(), 2000)
}

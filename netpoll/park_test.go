package netpoll

import (
	"net/netip"
	"testing"
	"time"
)

// waitingLoop is on the real clock, and really waits in each turn.
func waitingLoop(t *testing.T) (l *Loop, turnUntil func(done *bool)) {
	t.Helper()
	g, err := NewGroup(Config{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(g.Close)
	l = g.Loops()[0]
	return l, func(done *bool) {
		for !*done {
			if _, err := l.Turn(true); err != nil {
				t.Fatal(err)
			}
		}
	}
}

func TestQuietLoopParksAndStillHearsTimersAndTasksUntilItIsBusy(t *testing.T) {
	l, turnUntil := waitingLoop(t)
	late := l.NewTimer(func() { t.Fatal("the loop has slept through its news") })
	late.Set(l.Now() + time.Minute)
	for range 2 { // the first wait is in epoll_wait, and the second needs an earlier deadline than the last
		fired, posted := false, false
		l.NewTimer(func() { fired = true }).Set(l.Now() + 20*longWait)
		turnUntil(&fired)
		time.AfterFunc(2*longWait, func() { l.Post(func() { posted = true }) })
		turnUntil(&posted)
		if l.parking.file == nil {
			t.Fatal("the loop does not park after a long wait")
		}
	}
	busy := false
	var again func()
	again = func() {
		busy = l.parking.file == nil
		l.Post(again)
	}
	l.Post(again)
	turnUntil(&busy)
	if l.parking.fd < 0 {
		t.Error("the loop has lost the descriptor that it parks on")
	}
}

func TestLoopWithManySocketsParksOnlyOnceTheyHaveGone(t *testing.T) {
	l, turnUntil := waitingLoop(t)
	parks := func() bool {
		for range 2 {
			fired := false
			l.NewTimer(func() { fired = true }).Set(l.Now() + 10*longWait)
			turnUntil(&fired)
		}
		return l.parking.file != nil
	}
	var listeners []*Listener
	for range maxParked {
		ln, err := l.Listen(netip.MustParseAddrPort("127.0.0.1:0"), nil)
		if err != nil {
			t.Fatal(err)
		}
		listeners = append(listeners, ln)
	}
	if parks() {
		t.Fatal("the loop parks with too many sockets")
	}
	for _, ln := range listeners {
		ln.Close()
	}
	if !parks() {
		t.Error("the loop does not park once its sockets have closed")
	}
}

package netpoll

import (
	"testing"
	"time"
)

func TestOnlyABusyLoopWithPatientRequestsPauses(t *testing.T) {
	const quick, slow = 100 * time.Microsecond, 2 * time.Millisecond
	type window struct {
		quick, slow int
		lasts       time.Duration
	}
	busy := window{slow: 400, lasts: gatherWindow}
	for _, c := range []struct {
		name    string
		windows []window
		events  int
		want    bool
	}{
		{"many slow requests", []window{busy}, 1, true},
		{"a turn that is full anyway", []window{busy}, thinTurn + 1, false},
		{"a turn for a timer", []window{busy}, 0, false},
		{"10,000 a second", []window{{slow: 100, lasts: gatherWindow}}, 1, false},
		{"mostly quick requests", []window{{quick: 300, slow: 200, lasts: gatherWindow}}, 1, false},
		{"a burst, and then silence", []window{{slow: 400, lasts: time.Second}}, 1, false},
		{"the load has gone", []window{busy, {slow: 1, lasts: gatherWindow}}, 1, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			var g gatherer
			var now time.Duration
			for _, w := range c.windows {
				for range w.quick {
					g.count(quick)
				}
				for range w.slow {
					g.count(slow)
				}
				now += w.lasts
				g.noteTurn(now, c.events)
			}
			if g.due != c.want {
				t.Errorf("a pause is due: %t, want %t", g.due, c.want)
			}
		})
	}
}

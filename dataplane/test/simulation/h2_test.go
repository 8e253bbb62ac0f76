package simulation

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/proxy"
)

func TestInvariantsHoldAtEveryStepWithHTTP2(t *testing.T) {
	simulate(t, newH2Cast, fault.StreamReset, fault.StreamRefused)
}

func newH2Cast(w *world) cast {
	h := &h2World{world: w, bodies: make(map[string]string), refused: make(map[string]bool)}
	for _, s := range w.servers {
		h.servers = append(h.servers, &h2Server{server: s, world: h})
	}
	return h
}

// h2World is a run whose callers and servers speak HTTP/2.
type h2World struct {
	*world
	servers []*h2Server
	callers []*h2Caller
	bodies  map[string]string // by name: that of a request that is not a GET, and of any reply
	refused map[string]bool   // the requests whose callers were told that they did not run
}

func (w *h2World) callerActs() {
	w.callers = slices.DeleteFunc(w.callers, (*h2Caller).Closed)
	if len(w.callers) == 0 || len(w.callers) < 5 && w.chance(10) {
		w.callers = append(w.callers, newH2Caller(w))
	}
	oneOf(w.world, w.callers...).act()
}

func (w *h2World) serverActs() {
	for range 3 { // a stream takes more steps than a request does
		oneOf(w.world, w.servers...).act()
	}
}

func (w *h2World) changePolicy() {
	w.setPolicy(longestWork, fmt.Sprint("pool.maxStreams=", oneOf(w.world, 1, 3, 5, 10, 10)))
	for _, s := range w.servers {
		s.streamBound = max(s.streamBound, w.service.Policy.Pool.MaxStreams)
	}
}

func (w *h2World) observe() {
	for _, s := range w.servers {
		s.observe()
	}
	for _, c := range w.callers {
		c.observe()
	}
}

func (w *h2World) rest() {
	w.log("the loops come to rest")
	var snapshot *proxy.Snapshot
	for w.reacted = true; w.reacted; w.observe() {
		w.reacted = false
		for _, s := range w.servers {
			for _, c := range s.sessions {
				c.flush(len(c.out))
			}
		}
		for _, c := range w.callers {
			c.flush(len(c.out))
		}
		snapshot = w.rig.Snapshot()
	}
	open, streams := 0, 0
	for _, s := range w.servers {
		open += len(s.sessions) + len(s.ungreeted)
		streams += s.streams()
		s.lowerBound()
	}
	pool := w.figuresIn(snapshot).Pool
	if pool.Busy+pool.Idle > open || pool.Slots < streams {
		w.t.Fatalf("the pool has %+v, but the servers have %d connections and %d streams", pool, open, streams)
	}
	if pool.Waiting > w.waiting() {
		w.t.Fatalf("%d requests are queued for %d open streams", pool.Waiting, w.waiting())
	}
	if pool.Waiting > 0 && pool.Slots == 0 && pool.Dialing == 0 {
		w.t.Fatalf("requests are queued though no slot is taken: %+v", pool)
	}
}

func (w *h2World) waiting() (n int) {
	for _, c := range w.callers {
		if !c.Closed() {
			n += len(c.streams)
		}
	}
	return n
}

func (w *h2World) finish() {
	const (
		patience    = 20 * time.Second // which is before the proxy would take any endpoint for dead
		longestHold = 30 * time.Second // of a cancelled stream's slot, with no timeouts.drain
	)
	began := w.rig.Now()
	for since := began; w.waiting() > 0; {
		pool, now := w.service.Figures().Pool, w.rig.Now()
		if onlyHeld := pool.Slots > 0 && pool.Busy+pool.Dialing == 0; onlyHeld && now-began <= longestHold {
			since = now
		}
		if now-since >= patience {
			w.t.Fatalf("a stream never ends: %+v", pool)
		}
		for _, c := range w.callers {
			c.catchUp(c.sendSome)
		}
		for _, s := range w.servers {
			s.catchUp()
		}
		w.rig.Skip(50 * time.Millisecond)
		w.rest()
	}
}

package stage_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

// finish answers requests that fill began, in order.
func finish(callers, servers []*rig.Peer) {
	for i, server := range servers {
		server.Relay(rig.OK("done"), callers[i])
	}
}

func TestMostRecentlyUsedConnectionIsReusedAndTheRestExpire(t *testing.T) {
	r, s, e := rig.HTTP(t, "pool.idleTimeout=10s")
	callers, servers := fill(s, e, 3)
	finish(callers, servers)
	for range 3 {
		r.Advance(3 * time.Second)
		callers[0].Relay(rig.Get("again"), servers[2])
		servers[2].Relay(rig.OK("again"), callers[0])
	}
	servers[0].ExpectSilence()
	r.Advance(time.Second)
	servers[0].ExpectFIN()
	servers[1].ExpectFIN()
	servers[2].ExpectSilence()
	r.Advance(9 * time.Second)
	servers[2].ExpectFIN()
}

func TestBuffersAreGivenBackAfterABurst(t *testing.T) {
	r, s, e := rig.HTTP(t, "")
	finish(fill(s, e, 20))
	pool := r.Group.Loops()[0].Buffers()
	if pool.InUse() != 0 || pool.Free() == 0 {
		t.Fatalf("with every connection idle, %d bytes are on loan and %d are free", pool.InUse(), pool.Free())
	}
	r.Advance(5 * time.Second)
	r.Advance(5 * time.Second)
	if pool.Free() != 0 {
		t.Errorf("%d bytes are still kept", pool.Free())
	}
}

func TestConnectionsBeyondMaxIdleAreClosedOldestFirst(t *testing.T) {
	_, s, e := rig.HTTP(t, "pool.maxIdle=2")
	callers, servers := fill(s, e, 3)
	finish(callers, servers)
	servers[0].ExpectFIN()
	servers[1].ExpectSilence()
	servers[2].ExpectSilence()
}

func TestLifetimesAreJittered(t *testing.T) {
	r, s, e := rig.HTTP(t, "pool.maxLifetime=100s pool.idleTimeout=0s")
	finish(fill(s, e, 20))
	var left []int
	for _, step := range []int{79, 11, 10} {
		r.Advance(time.Duration(step) * time.Second)
		left = append(left, s.Figures().Pool.Idle)
	}
	if left[0] != 20 || left[1] == 0 || left[1] == 20 || left[2] != 0 {
		t.Errorf("after 79, 90 and 100 s there were %v connections", left)
	}
}

func TestBusyConnectionFinishesBeforeItsLifetimeEndsIt(t *testing.T) {
	r, s, e := rig.HTTP(t, "pool.maxLifetime=1s")
	callers, servers := fill(s, e, 1)
	r.Advance(time.Minute)
	finish(callers, servers)
	servers[0].ExpectFIN()
}

func TestFullQueueRefusesAtOnce(t *testing.T) {
	_, s, e := rig.HTTP(t, "pool.maxConnections=1 pool.maxPending=2")
	callers, servers := fill(s, e, 1)
	a, b, c := s.Call(rig.Get("a")), s.Call(rig.Get("b")), s.Call(rig.Get("c"))
	c.ExpectRefusal(fault.QueueFull)
	finish(callers, servers)
	servers[0].Expect(rig.Get("a"))
	servers[0].Relay(rig.OK("a"), a)
	servers[0].Expect(rig.Get("b"))
	servers[0].Relay(rig.OK("b"), b)
	c.Relay(rig.Get("c"), servers[0])
}

func TestWaiterGivesUpAtPendingTimeout(t *testing.T) {
	r, s, e := rig.HTTP(t, "pool.maxConnections=1 pool.pendingTimeout=1s")
	fill(s, e, 1)
	waiter := s.Call(rig.Get("a"))
	r.Advance(999 * ms)
	waiter.ExpectSilence()
	r.Advance(ms)
	waiter.ExpectRefusal(fault.QueueTimeout)
}

func TestWaiterThatLeavesJustAsItsSlotComesWastesNothing(t *testing.T) {
	r, s, e := rig.HTTP(t, "pool.maxConnections=1")
	callers, servers := fill(s, e, 1)
	leaver, stayer := s.Call(rig.Get("leaver")), s.Call(rig.Get("stayer"))
	if _, err := servers[0].Offer([]byte(rig.OK("done"))); err != nil {
		t.Fatal(err)
	}
	leaver.Reset() // seen in the same turn as the reply
	r.Settle()
	callers[0].Expect(rig.OK("done"))
	servers[0].Expect(rig.Get("stayer"))
	servers[0].Relay(rig.OK("stayer"), stayer)
}

func TestStandingQueueShedsOldWaitersAndServesFreshOnes(t *testing.T) {
	r, s, e := rig.HTTP(t, "pool.maxConnections=1 pool.pendingTimeout=5s")
	callers, servers := fill(s, e, 1)
	oldest := s.Call(rig.Get("oldest"))
	s.Call(rig.Get("old"))
	r.Advance(time.Second)
	s.Call(rig.Get("fresh"))
	oldest.ExpectRefusal(fault.QueueShed)
	finish(callers, servers)
	servers[0].Expect(rig.Get("fresh"))
}

func TestWaiterTakesTheFirstSlotThatFreesOnAnyEndpoint(t *testing.T) {
	for freed := range 2 {
		r := rig.New(t, rig.Config{})
		a, b := r.Endpoint(), r.Endpoint()
		s := r.Service(endpoints.ProtocolHTTP, "pool.maxConnections=1", a, b)
		s.Call(rig.Get("busy"))
		s.Call(rig.Get("busy"))
		server := []*rig.Peer{a.Receive(rig.Get("busy")), b.Receive(rig.Get("busy"))}[freed]
		s.Call(rig.Get("waiter"))
		server.Send(rig.OK("done"))
		server.Expect(rig.Get("waiter"))
	}
}

func TestWaiterOnOneLoopGetsTheSlotFreedOnAnother(t *testing.T) {
	r := rig.New(t, rig.Config{Loops: 2})
	e := r.Endpoint()
	s := r.Service(endpoints.ProtocolHTTP, "pool.maxConnections=1", e)
	callers, servers := fill(s, e, 1)
	server, other := servers[0], s.Call(rig.Get("waiter"))
	e.ExpectNoDial()
	finish(callers, servers)
	server.Expect(rig.Get("waiter"))
	server.Relay(rig.OK("waiter"), other)

	callers[0].Relay(rig.Post("back"), server)
	server.Relay(rig.OK("back"), callers[0])
	expectCount(t, s, stats.Dials, 1)
}

func TestDialsAreBoundedAndTimedOut(t *testing.T) {
	r, s, e := rig.HTTP(t, "pool.maxDialing=2 timeouts.connect=1s retries.attempts=0")
	e.Blackhole()
	var callers []*rig.Peer
	for i := range 3 {
		callers = append(callers, s.Call(rig.Get(fmt.Sprint(i))))
	}
	if pool := s.Figures().Pool; pool.Dialing != 2 || pool.Waiting != 1 {
		t.Fatalf("the pool has %+v, want two dials and one waiter", pool)
	}
	r.Advance(999 * ms)
	callers[0].ExpectSilence()
	e.Start()
	r.Advance(ms)
	callers[0].ExpectRefusal(fault.ConnectTimeout)
	callers[1].ExpectRefusal(fault.ConnectTimeout)
	e.Receive(rig.Get("2"))
}

func TestRemovedEndpointFinishesItsRequestsAndThenCloses(t *testing.T) {
	r, s, old := rig.HTTP(t, "")
	callers, servers := fill(s, old, 2)
	finish(callers[:1], servers[:1])
	replacement := r.Endpoint()
	s.SetEndpoints(replacement)
	servers[0].ExpectFIN()
	finish(callers[1:], servers[1:])
	servers[1].ExpectFIN()
	callers[1].Send(rig.Get("next"))
	replacement.Receive(rig.Get("next"))
}

func TestEndpointThatFlapsKeepsItsBound(t *testing.T) {
	_, s, e := rig.HTTP(t, "pool.maxConnections=1")
	callers, servers := fill(s, e, 1)
	s.SetEndpoints()
	s.SetEndpoints(e)
	s.Call(rig.Get("next"))
	e.ExpectNoDial()
	finish(callers, servers)
	servers[0].Expect(rig.Get("next"))
}

func TestNoEndpointsIsAQuickNamedRefusal(t *testing.T) {
	_, s, e := rig.HTTP(t, "pool.maxConnections=1")
	fill(s, e, 1)
	waiter := s.Call(rig.Get("waiter"))
	s.SetEndpoints()
	waiter.ExpectRefusal(fault.NoEndpoints)
	s.Call(rig.Get("later")).ExpectRefusal(fault.NoEndpoints)
}

func TestChangedBoundAppliesToRunningTraffic(t *testing.T) {
	_, s, e := rig.HTTP(t, "pool.maxConnections=1")
	callers, servers := fill(s, e, 1)
	second := s.Call(rig.Get("second"))
	s.SetPolicy("pool.maxConnections=2")
	server := e.Receive(rig.Get("second"))

	s.SetPolicy("pool.maxConnections=1")
	s.Call(rig.Get("third"))
	finish(callers, servers)
	servers[0].ExpectFIN()
	e.ExpectNoDial()
	server.Relay(rig.OK("second"), second)
	server.Expect(rig.Get("third"))
}

func TestOldestIdleConnectionGoesFirstAtTheProxysCap(t *testing.T) {
	r := rig.New(t, rig.Config{MaxConnections: 8})
	a, b := r.Endpoint(), r.Endpoint()
	older, newer := r.Service(endpoints.ProtocolHTTP, "", a), r.Service(endpoints.ProtocolHTTP, "", b)
	oldCallers, oldServers := fill(older, a, 1)
	finish(oldCallers, oldServers)
	newCallers, newServers := fill(newer, b, 1)
	finish(newCallers, newServers)
	for range 3 {
		older.Dial()
	}
	oldServers[0].ExpectSilence()
	older.Dial()
	oldServers[0].ExpectFIN()
	newServers[0].ExpectSilence()
	older.Dial()
	newServers[0].ExpectFIN()
	older.Dial().ExpectReset()

	oldCallers[0].Send(rig.Get("inside")) // room is kept for those that were admitted
	a.Receive(rig.Get("inside"))
}

func TestLongLivedRepliesHoldNoSlot(t *testing.T) {
	for name, c := range map[string]struct{ request, reply string }{
		"event stream": {rig.Get("events"), "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"},
		"upgrade":      {"GET / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n", "HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\n\r\n"},
	} {
		t.Run(name, func(t *testing.T) {
			r, s, e := rig.HTTP(t, "pool.maxConnections=1")
			caller := s.Call(c.request)
			server := e.Receive(c.request)
			server.Relay(c.reply, caller)
			s.Call(rig.Get("next"))
			e.Receive(rig.Get("next"))

			s.SetEndpoints()
			r.Advance(24 * time.Hour)
			server.Relay("1\r\nx\r\n", caller)
		})
	}
}

func TestCallerIsAdmittedAtTheCapWhileAnotherLoopHasAnIdleConnection(t *testing.T) {
	r := rig.New(t, rig.Config{Loops: 2, MaxConnections: 8})
	e := r.Endpoint()
	s := r.Service(endpoints.ProtocolHTTP, "", e)
	s.Dial()
	callers, servers := fill(s, e, 1) // on the second loop
	finish(callers, servers)
	for range 5 {
		s.Dial().ExpectSilence()
	}
	servers[0].ExpectFIN()
	s.Dial().ExpectReset()
}

func TestLoweredIdleTimeoutReachesAConnectionThatWasBusy(t *testing.T) {
	r, s, e := rig.HTTP(t, "pool.idleTimeout=1h")
	callers, servers := fill(s, e, 1)
	finish(callers, servers)
	callers[0].Relay(rig.Get("a"), servers[0])
	s.SetPolicy("pool.idleTimeout=1s")
	finish(callers, servers)
	r.Advance(time.Second)
	servers[0].ExpectFIN()
}

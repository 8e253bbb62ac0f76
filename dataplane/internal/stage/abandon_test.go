package stage_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

const ms = time.Millisecond

func expectCount(t *testing.T, s *rig.Listener, c stats.Counter, want uint64) {
	t.Helper()
	if got := s.Figures().Stats.Counts[c]; got != want {
		t.Errorf("counter %d is %d, want %d", c, got, want)
	}
}

func TestTimeoutAnswersTheCallerAndKeepsTheSlot(t *testing.T) {
	r, s, e := rig.HTTP(t, "pool.maxConnections=1 timeouts.request=100ms")
	caller := s.Call(rig.Get("slow"))
	server := e.Receive(rig.Get("slow"))

	r.Advance(99 * ms)
	caller.ExpectSilence()
	r.Advance(ms)
	caller.ExpectRefusal(fault.RequestTimeout)
	server.ExpectSilence()
	if pool := s.Figures().Pool; pool.Draining != 1 || pool.Busy != 0 {
		t.Errorf("the pool has %+v, want one connection draining", pool)
	}

	caller.Send(rig.Get("next"))
	server.ExpectSilence()
	e.ExpectNoDial()

	server.Send(rig.OK("late"))
	server.Expect(rig.Get("next"))
	server.Relay(rig.OK("next"), caller)
	expectCount(t, s, stats.DrainsCompleted, 1)
}

func TestTimeoutWithCloseFreesTheSlotAtOnce(t *testing.T) {
	r, s, e := rig.HTTP(t, "pool.maxConnections=1 timeouts.request=100ms onTimeout=Close")
	caller := s.Call(rig.Get("slow"))
	server := e.Receive(rig.Get("slow"))
	r.Advance(100 * ms)
	caller.ExpectRefusal(fault.RequestTimeout)
	server.ExpectFIN()

	caller.Send(rig.Get("next"))
	e.Receive(rig.Get("next")).Relay(rig.OK("next"), caller)
}

func TestDrainGivesUpOnAReplyThatNeverComes(t *testing.T) {
	r, s, e := rig.HTTP(t, "pool.maxConnections=1 timeouts.request=100ms timeouts.drain=1s")
	caller := s.Call(rig.Get("slow"))
	server := e.Receive(rig.Get("slow"))
	r.Advance(100 * ms)
	caller.ExpectRefusal(fault.RequestTimeout)

	r.Advance(999 * ms)
	server.ExpectSilence()
	r.Advance(ms)
	server.ExpectFIN()
	caller.ExpectSilence()
	expectCount(t, s, stats.DrainsGivenUp, 1)

	caller.Send(rig.Get("next"))
	e.Receive(rig.Get("next"))
}

func TestDrainReadsAtMostAMebibyte(t *testing.T) {
	for size, reused := range map[int]bool{1 << 20: true, 1<<20 + 1: false} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			r, s, e := rig.HTTP(t, "timeouts.request=100ms")
			caller := s.Call(rig.Get("big"))
			server := e.Receive(rig.Get("big"))
			r.Advance(100 * ms)
			caller.ExpectRefusal(fault.RequestTimeout)
			server.Send(rig.OK(strings.Repeat("x", size)))
			r.Await(func() bool { return s.Figures().Pool.Slots == 0 })
			if idle := s.Figures().Pool.Idle; (idle == 1) != reused {
				t.Errorf("%d connections are idle", idle)
			}
			caller.ExpectSilence()
		})
	}
}

func TestTimeoutInsideAnUploadTellsTheEndpointAndKeepsTheBound(t *testing.T) {
	const half = "POST / HTTP/1.1\r\nContent-Length: 10\r\n\r\n12345"
	r, s, e := rig.HTTP(t, "pool.maxConnections=1 timeouts.request=100ms")
	caller := s.Call(half)
	server := e.Receive(half)
	r.Advance(100 * ms)
	caller.ExpectRefusal(fault.RequestTimeout)
	caller.ExpectFIN()
	server.ExpectFIN()

	server.Close() // and it may work on, with what it has
	r.Advance(29950 * ms)
	next := s.Call(rig.Get("next"))
	e.ExpectNoDial()
	r.Advance(50 * ms)
	e.Receive(rig.Get("next")).Relay(rig.OK("next"), next)
}

func TestRequestThatTimesOutInTheQueueIsNeverSent(t *testing.T) {
	r, s, e := rig.HTTP(t, "pool.maxConnections=1 timeouts.request=100ms")
	s.Call(rig.Get("first"))
	server := e.Receive(rig.Get("first"))
	second := s.Call(rig.Get("second"))
	r.Advance(100 * ms)
	second.ExpectRefusal(fault.RequestTimeout)
	server.Send(rig.OK("late"))
	server.ExpectSilence()
}

func TestDisconnectWithDrainHidesTheCancellation(t *testing.T) {
	for name, leave := range map[string]func(*rig.Peer){"FIN": (*rig.Peer).Close, "reset": (*rig.Peer).Reset} {
		t.Run(name, func(t *testing.T) {
			_, s, e := rig.HTTP(t, "pool.maxConnections=1 onDisconnect=Drain")
			caller := s.Call(rig.Get("first"))
			server := e.Receive(rig.Get("first"))
			leave(caller)
			next := s.Call(rig.Get("next"))
			server.ExpectSilence()
			e.ExpectNoDial()

			server.Send(rig.OK("first"))
			server.Expect(rig.Get("next"))
			server.Relay(rig.OK("next"), next)
		})
	}
}

func TestDisconnectWithCloseFreesTheSlotAtOnce(t *testing.T) {
	for name, leave := range map[string]func(*rig.Peer){"FIN": (*rig.Peer).Close, "reset": (*rig.Peer).Reset} {
		t.Run(name, func(t *testing.T) {
			_, s, e := rig.HTTP(t, "pool.maxConnections=1 onDisconnect=Close")
			caller := s.Call(rig.Get("first"))
			server := e.Receive(rig.Get("first"))
			leave(caller)
			server.ExpectFIN()
			s.Call(rig.Get("next"))
			e.Receive(rig.Get("next"))
		})
	}
}

func TestHalfClosedCallerGetsItsReplyInEveryMode(t *testing.T) {
	for _, mode := range []string{"Auto", "Drain", "Close"} {
		t.Run(mode, func(t *testing.T) {
			r, s, e := rig.HTTP(t, "onDisconnect="+mode)
			caller := s.Call(rig.Get("a"))
			server := e.Receive(rig.Get("a"))
			caller.CloseWrite()
			r.Advance(time.Second)
			server.Relay(rig.OK("a"), caller)
			caller.ExpectFIN()
		})
	}
}

func TestHalfClosedCallerWaitsOnlyForTheDrainTimeoutUnderABound(t *testing.T) {
	r, s, e := rig.HTTP(t, "pool.maxConnections=10 timeouts.drain=2s")
	caller := s.Call(rig.Get("a"))
	e.Receive(rig.Get("a"))
	caller.CloseWrite()
	r.Advance(2 * time.Second)
	caller.ExpectRefusal(fault.DrainTimeout)
	caller.ExpectFIN()
}

// fill puts n requests to work, and returns their callers and the endpoint's connections.
func fill(s *rig.Listener, e *rig.Endpoint, n int) (callers, servers []*rig.Peer) {
	for i := range n {
		request := rig.Get(fmt.Sprint("busy", i))
		callers = append(callers, s.Call(request))
		servers = append(servers, e.Receive(request))
	}
	return callers, servers
}

func TestAutoPassesOnCancellationsForAFifthOfTheSlots(t *testing.T) {
	_, s, e := rig.HTTP(t, "pool.maxConnections=10")
	callers, servers := fill(s, e, 3)
	for i, caller := range callers {
		caller.Reset()
		if i < 2 {
			servers[i].ExpectFIN()
		} else {
			servers[i].ExpectSilence()
		}
	}
}

func TestAutoKeepsTheSlotOfAnEndpointThatReactsAtOnce(t *testing.T) {
	for name, react := range map[string]func(*rig.Peer){
		"closes":  (*rig.Peer).Close,
		"answers": func(server *rig.Peer) { server.Send(rig.Reply(503, "timed out")) },
	} {
		t.Run(name, func(t *testing.T) {
			r, s, e := rig.HTTP(t, "pool.maxConnections=5 timeouts.drain=2s pool.pendingTimeout=0s")
			callers, servers := fill(s, e, 5)
			callers[0].Reset()
			servers[0].ExpectFIN()
			react(servers[0])

			s.Call(rig.Get("next"))
			r.Advance(1999 * ms)
			e.ExpectNoDial()
			r.Advance(ms)
			e.Receive(rig.Get("next"))
		})
	}
}

func TestAutoFreesTheSlotOfAnEndpointThatTookItsTime(t *testing.T) {
	r, s, e := rig.HTTP(t, "pool.maxConnections=5")
	callers, servers := fill(s, e, 5)
	callers[0].Reset()
	servers[0].ExpectFIN()
	s.Call(rig.Get("next"))
	r.Advance(251 * ms)
	e.ExpectNoDial()
	servers[0].Close()
	e.Receive(rig.Get("next"))
}

func TestCallerThatLeavesTheQueueIsNeverSent(t *testing.T) {
	_, s, e := rig.HTTP(t, "pool.maxConnections=1")
	_, servers := fill(s, e, 1)
	halfClosed, reset := s.Call(rig.Post("a")), s.Call(rig.Post("b"))
	halfClosed.CloseWrite()
	reset.Reset()
	halfClosed.ExpectRefusal(fault.CallerLeft)
	servers[0].Send(rig.OK("done"))
	servers[0].ExpectSilence()
}

func TestCallerThatLeavesInsideTheBodyFreesTheSlot(t *testing.T) {
	for name, leave := range map[string]func(*rig.Peer){"FIN": (*rig.Peer).Close, "reset": (*rig.Peer).Reset} {
		t.Run(name, func(t *testing.T) {
			_, s, e := rig.HTTP(t, "pool.maxConnections=1 onDisconnect=Drain")
			caller := s.Call(rig.Get("stream"))
			server := e.Receive(rig.Get("stream"))
			server.Relay("HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nsome", caller)
			leave(caller)
			server.ExpectFIN()
			s.Call(rig.Get("next"))
			e.Receive(rig.Get("next"))
		})
	}
}

func TestStalledBodyIsCutAndAMovingOneIsNot(t *testing.T) {
	r, s, e := rig.HTTP(t, "timeouts.stall=1s timeouts.request=1s")
	caller := s.Call(rig.Get("stream"))
	server := e.Receive(rig.Get("stream"))
	server.Relay("HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n", caller)
	for range 5 {
		r.Advance(999 * ms)
		server.Relay("x", caller)
	}
	r.Advance(time.Second)
	caller.ExpectReset()
	server.ExpectFIN()
}

func TestStallCountsAsA5xxOnlyIfTheEndpointIsWhy(t *testing.T) {
	for callerStops, class := range map[bool]int{false: 5, true: 2} {
		r, s, e := rig.HTTP(t, "timeouts.stall=1s")
		caller := s.Call(rig.Get("a"))
		server := e.Receive(rig.Get("a"))
		server.Relay("HTTP/1.1 200 OK\r\nContent-Length: 1000000000\r\n\r\n", caller)
		if callerStops {
			server.Fill(make([]byte, 64<<10))
		}
		r.Await(func() bool { // the kernel may yet make room for a little more
			r.Advance(time.Second)
			return s.Figures().Stats.Errors[fault.Stalled] > 0
		})
		if got := s.Figures().Stats; got.Requests[class] != 1 || got.Errors[fault.Stalled] != 1 {
			t.Errorf("the requests are %v and the errors %v, want one %dxx that has stalled", got.Requests, got.Errors, class)
		}
	}
}

func TestStalledUploadIsRefused(t *testing.T) {
	const half = "POST / HTTP/1.1\r\nContent-Length: 10\r\n\r\n12345"
	r, s, e := rig.HTTP(t, "timeouts.stall=1s")
	caller := s.Call(half)
	server := e.Receive(half)
	r.Advance(time.Second)
	caller.ExpectRefusal(fault.Stalled)
	server.ExpectFIN()
}

// The endpoint works on whatever becomes of its connection, as real ones do.
func TestFortyImpatientCallersNeverPutMoreThanTenToWork(t *testing.T) {
	const bound, work, timeout = 10, 2 * time.Second, 100 * ms
	for _, loops := range []int{1, 3} {
		t.Run(fmt.Sprint(loops, " loops"), func(t *testing.T) {
			r := rig.New(t, rig.Config{Loops: loops})
			e := r.Endpoint()
			s := r.Service(endpoints.ProtocolHTTP, fmt.Sprintf("pool.maxConnections=%d timeouts.request=%s", bound, timeout), e)
			request := rig.Get("work")
			var callers, servers []*rig.Peer
			for range 40 {
				callers = append(callers, s.Call(request))
			}
			type job struct {
				server *rig.Peer
				due    time.Duration
			}
			var atWork []job
			started, peak := 0, 0
			for range 100 {
				r.Settle()
				for server := e.Poll(); server != nil; server = e.Poll() {
					servers = append(servers, server)
				}
				for _, server := range servers {
					server.Poll()
					if len(server.In) > 0 {
						server.Expect(request)
						atWork = append(atWork, job{server, r.Now() + work})
						started++
					}
				}
				peak = max(peak, len(atWork))
				r.Advance(timeout)
				for len(atWork) > 0 && atWork[0].due <= r.Now() {
					atWork[0].server.Send(rig.OK("late"))
					atWork = atWork[1:]
				}
				for _, caller := range callers {
					caller.ExpectRefusal(fault.RequestTimeout)
					caller.Send(request)
				}
			}
			if peak != bound || len(servers) != bound || started != 5*bound {
				t.Errorf("in 10 s, %d requests were started on %d connections, and %d were at work at once", started, len(servers), peak)
			}
		})
	}
}

func TestAutoPassesOnOneCancellationAfterAnother(t *testing.T) {
	r, s, e := rig.HTTP(t, "pool.maxConnections=5")
	for range 3 {
		callers, servers := fill(s, e, 1)
		callers[0].Reset()
		servers[0].ExpectFIN()
		r.Advance(time.Second)
		servers[0].Close()
	}
}

func TestAbortedUploadsCountAgainstABoundOnlyIfThereIsOne(t *testing.T) {
	const half = "POST / HTTP/1.1\r\nContent-Length: 10\r\n\r\n12345"
	for policy, want := range map[string]int{"pool.maxConnections=10": 10, "": 0} {
		r, s, e := rig.HTTP(t, policy)
		for range 10 {
			caller := s.Call(half)
			server := e.Receive(half)
			caller.Close()
			server.ExpectFIN()
			server.Close()
		}
		if slots := s.Figures().Pool.Slots; slots != want {
			t.Errorf("%q: %d slots are held, want %d", policy, slots, want)
		}
		r.Advance(30 * time.Second)
		if slots := s.Figures().Pool.Slots; slots != 0 {
			t.Errorf("%q: %d slots are held after timeouts.drain", policy, slots)
		}
	}
}

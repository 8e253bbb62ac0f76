package stage_test

import (
	"bytes"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/health"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

// farm is a service whose endpoints answer by themselves, and one caller.
type farm struct {
	*rig.Listener
	t       *testing.T
	rig     *rig.Rig
	members []*member
	caller  *rig.Peer
}

type member struct {
	*rig.Endpoint
	status   int // zero resets the connection
	latency  time.Duration
	requests int
	conns    []*rig.Peer
}

func newFarm(t *testing.T, size int, policy string) *farm {
	f := &farm{t: t, rig: rig.New(t, rig.Config{})}
	f.Listener = f.rig.Service(endpoints.ProtocolHTTP, policy)
	f.grow(size)
	f.caller = f.Dial()
	return f
}

func (f *farm) grow(n int) {
	for range n {
		f.members = append(f.members, &member{Endpoint: f.rig.Endpoint(), status: 200, latency: 2 * ms})
	}
	var all []*rig.Endpoint
	for _, m := range f.members {
		all = append(all, m.Endpoint)
	}
	f.SetEndpoints(all...)
}

// call makes n requests in a row, and returns how many failed. The members'
// counts are then of these alone. A request for /bad fails anywhere.
func (f *farm) call(n int, name string) (failed int) {
	f.t.Helper()
	for _, m := range f.members {
		m.requests = 0
	}
	for range n {
		f.caller.Send(rig.Get(name))
		var reply *http.Response
		f.caller.Await(func() bool {
			for _, m := range f.members {
				f.serve(m)
			}
			reply, _ = f.caller.TakeReply(http.MethodGet) //nolint:bodyclose // TakeReply has closed it
			return reply != nil
		})
		if reply == nil {
			f.t.Fatalf("no reply: %v", f.caller.Err)
		} else if reply.StatusCode != http.StatusOK {
			failed++
		}
	}
	return failed
}

func (f *farm) serve(m *member) {
	if conn := m.Poll(); conn != nil {
		m.conns = append(m.conns, conn)
	}
	for _, conn := range m.conns {
		conn.Poll()
		if len(conn.In) == 0 {
			continue
		}
		status := m.status
		if bytes.Contains(conn.In, []byte("/bad")) {
			status = 500
		}
		conn.In = nil
		m.requests++
		f.rig.Advance(m.latency)
		if status == 0 {
			conn.Reset()
		} else {
			conn.Send(rig.Reply(status, ""))
		}
	}
}

func (f *farm) expectEjected(want int) {
	f.t.Helper()
	if got := len(f.members) - f.Figures().Pool.Endpoints[health.Healthy]; got != want {
		f.t.Fatalf("%d endpoints are out, want %d", got, want)
	}
}

func TestEveryAlgorithmSpreadsOneCallerOverEqualEndpoints(t *testing.T) {
	for _, algorithm := range []string{"PeakEWMA", "LeastRequest", "RoundRobin"} {
		f := newFarm(t, 3, "balancer.algorithm="+algorithm)
		f.call(300, "a")
		for i, m := range f.members {
			if m.requests < 70 || algorithm == "RoundRobin" && m.requests != 100 {
				t.Errorf("%s gave endpoint %d %d of 300 requests", algorithm, i, m.requests)
			}
		}
	}
}

func TestSlowEndpointIsAvoidedAndTriedAgainLater(t *testing.T) {
	f := newFarm(t, 3, "")
	slow := f.members[0]
	slow.latency = 200 * ms
	f.call(500, "a")
	if slow.requests > 3 {
		t.Errorf("the slow endpoint got %d of 500 requests", slow.requests)
	}
	slow.latency = 2 * ms
	f.rig.Advance(time.Minute)
	f.call(300, "a")
	if slow.requests < 50 {
		t.Errorf("after it recovered it got %d of 300 requests", slow.requests)
	}
}

func TestEndpointWhoseCallersGiveUpIsSeenAsSlow(t *testing.T) {
	for _, awaited := range []string{"dial", "reply"} {
		for how, leave := range map[string]func(*rig.Peer){"close": (*rig.Peer).Close, "reset": (*rig.Peer).Reset} {
			t.Run(how+" before the "+awaited, func(t *testing.T) {
				f := newFarm(t, 1, "timeouts.connect=1m")
				hung := f.members[0]
				if awaited == "dial" {
					hung.Blackhole()
				}
				callers := []*rig.Peer{f.Call(rig.Get("a")), f.Call(rig.Get("a"))}
				if awaited == "reply" {
					hung.Receive(rig.Get("a"))
					hung.Receive(rig.Get("a"))
				}
				f.rig.Advance(2 * time.Second)
				for _, caller := range callers {
					leave(caller)
				}
				f.rig.Advance(ms)
				hung.Start()
				f.grow(1)
				f.members[1].latency = 20 * ms
				f.call(50, "a")
				if hung.requests > 0 {
					t.Errorf("the endpoint that hung got %d of 50 requests", hung.requests)
				}
			})
		}
	}
}

func TestEndpointThatFailsFastAttractsNoTraffic(t *testing.T) {
	f := newFarm(t, 3, "ejection.consecutiveFailures=0")
	for _, m := range f.members {
		m.latency = 20 * ms
	}
	f.members[0].status, f.members[0].latency = 503, 0
	if failed := f.call(300, "a"); failed > 50 { // an even share is 100
		t.Errorf("%d of 300 requests went to the failing endpoint", failed)
	}
}

func TestDrainingWorkCountsAsLoad(t *testing.T) {
	p := newPair(t, "balancer.algorithm=LeastRequest onDisconnect=Drain")
	leaver := p.Call(rig.Get("abandoned"))
	_, other := p.receive(rig.Get("abandoned"))
	leaver.Reset()
	caller := p.Call(rig.Get("a"))
	server := other.Receive(rig.Get("a"))
	for range 20 {
		server.Relay(rig.OK("a"), caller)
		caller.Relay(rig.Get("a"), server)
	}
}

func TestNewEndpointStartsSlowly(t *testing.T) {
	f := newFarm(t, 2, "balancer.slowStart=1m")
	f.grow(1)
	newcomer := f.members[2]
	f.call(300, "a")
	if newcomer.requests == 0 || newcomer.requests > 25 {
		t.Errorf("at first it got %d of 300 requests", newcomer.requests)
	}
	f.rig.Advance(time.Minute)
	f.call(300, "a")
	if newcomer.requests < 70 {
		t.Errorf("after a minute it got %d of 300 requests", newcomer.requests)
	}
}

func TestSessionAffinityHoldsUntilItsTimeoutOrTheEndpointLeaves(t *testing.T) {
	f := newFarm(t, 3, "balancer.algorithm=RoundRobin")
	f.Affinity = time.Minute
	f.grow(0)
	chosen := func() int {
		t.Helper()
		f.call(50, "a")
		for i, m := range f.members {
			if m.requests == 50 {
				return i
			}
		}
		t.Fatal("no one endpoint got all 50 requests")
		return 0
	}
	first := chosen()
	f.rig.Advance(59 * time.Second)
	if chosen() != first {
		t.Error("the endpoint changed within the timeout")
	}
	f.rig.Advance(time.Minute)
	second := chosen()
	if second == first {
		t.Error("the endpoint stayed after the timeout")
	}
	f.members = append(f.members[:second], f.members[second+1:]...)
	f.grow(0)
	chosen()
}

const inTurn = "balancer.algorithm=RoundRobin "

func TestFailingEndpointIsEjectedWithNoFailedGet(t *testing.T) {
	for name, fail := range map[string]func(*member){
		"refuses dials": func(m *member) { m.Stop() },
		"resets":        func(m *member) { m.status = 0 },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFarm(t, 3, inTurn)
			fail(f.members[0])
			failed := f.call(12, "a")
			f.expectEjected(0)
			failed += f.call(3, "a")
			f.expectEjected(1)
			failed += f.call(30, "a")
			if failed != 0 || f.members[0].requests != 0 {
				t.Errorf("%d requests failed, and %d reached the ejected endpoint", failed, f.members[0].requests)
			}
			if !strings.Contains(f.rig.Log(), "Endpoint ejected") {
				t.Error("the ejection was not logged")
			}
		})
	}
}

func TestRequestGetsPastManyEndpointsThatStopAtOnce(t *testing.T) {
	f := newFarm(t, 10, "")
	f.call(100, "a")
	for _, m := range f.members[1:] {
		m.Stop()
		for _, conn := range m.conns {
			conn.Close()
		}
	}
	if failed := f.call(100, "a"); failed != 0 {
		t.Errorf("%d requests failed", failed)
	}
}

func TestEndpointThatTimesOutIsEjected(t *testing.T) {
	f := newFarm(t, 3, inTurn+"timeouts.request=50ms")
	f.members[0].latency = 60 * ms
	if failed := f.call(60, "a"); failed != 5 {
		t.Errorf("%d requests failed, want 5", failed)
	}
	f.expectEjected(1)
}

func TestServerErrorsCountOnlyWhenSiblingsDoBetter(t *testing.T) {
	f := newFarm(t, 3, inTurn)
	f.call(300, "a")
	f.call(30, "bad")
	f.expectEjected(0)

	f.rig.Advance(time.Minute)
	f.call(300, "a")
	f.members[0].status = 503
	if failed := f.call(300, "a"); failed != 5 {
		t.Errorf("%d requests failed, want 5", failed)
	}
	f.expectEjected(1)
}

func TestEjectedEndpointGetsOneTrialAfterAGrowingBackOff(t *testing.T) {
	f := newFarm(t, 3, inTurn+"ejection.baseDuration=10s")
	sick := f.members[0]
	sick.status = 0
	f.call(15, "a")
	f.grow(1) // an unrelated change
	for _, backOff := range []time.Duration{10 * time.Second, 20 * time.Second} {
		f.rig.Advance(backOff * 3 / 4)
		f.call(10, "a")
		if sick.requests != 0 {
			t.Fatalf("it was tried well before %s", backOff)
		}
		f.rig.Advance(backOff / 4)
		f.call(10, "a")
		if sick.requests != 1 {
			t.Fatalf("after %s it got %d requests, want one trial", backOff, sick.requests)
		}
	}
	sick.status = 200
	f.rig.Advance(40 * time.Second)
	f.call(1, "a")
	f.expectEjected(0)
}

func TestEjectionKeepsToMaxPercent(t *testing.T) {
	for percent, want := range map[string]int{"0": 0, "50": 2, "100": 3} {
		f := newFarm(t, 4, inTurn+"ejection.maxPercent="+percent)
		for _, m := range f.members[1:] {
			m.Stop()
		}
		f.call(40, "a")
		f.expectEjected(want)
	}
}

func TestServiceRecoversAsSoonAsItsEndpointsDo(t *testing.T) {
	f := newFarm(t, 2, inTurn)
	for _, m := range f.members {
		m.Stop()
	}
	if failed := f.call(20, "a"); failed != 20 {
		t.Fatalf("%d of 20 requests failed with no server", failed)
	}
	for _, only := range f.members { // one of the two is the ejected one
		only.Start()
		if failed := f.call(20, "a"); failed != 0 {
			t.Errorf("%d requests failed with one server back", failed)
		}
		only.Stop()
		for _, conn := range only.conns {
			conn.Close()
		}
		f.call(20, "a")
	}
}

func TestEndpointThatFailsFastAttractsNoTrafficFromBusySiblings(t *testing.T) {
	for _, algorithm := range []string{"PeakEWMA", "LeastRequest"} {
		f := newFarm(t, 2, "ejection.consecutiveFailures=0 balancer.algorithm="+algorithm)
		sick, busy := f.members[0], f.members[1]
		sick.latency, busy.latency = 20*ms, 20*ms
		f.call(50, "a")
		sick.status, sick.latency, sick.requests = 503, 0, 0
		for range 40 { // in the time of one reply
			f.Call(rig.Get("a"))
			f.rig.Advance(ms / 2)
			f.serve(sick)
		}
		if sick.requests > 24 {
			t.Errorf("%s gave it %d of 40 requests", algorithm, sick.requests)
		}
	}
}

func TestUpgradesSpreadWhateverTheEndpointsLatency(t *testing.T) {
	const upgrade = "GET / HTTP/1.1\r\nHost: test\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n"
	r := rig.New(t, rig.Config{})
	members := []*rig.Endpoint{r.Endpoint(), r.Endpoint(), r.Endpoint()}
	s := r.Service(endpoints.ProtocolHTTP, "", members...)
	taken := make([]int, len(members))
	for range 90 {
		caller := s.Call(upgrade)
		var server *rig.Peer
		at := 0
		r.Await(func() bool {
			at = (at + 1) % len(members)
			server = members[at].Poll()
			return server != nil
		})
		server.Expect(upgrade)
		r.Advance(time.Duration(1+at*at*10) * time.Millisecond)
		server.Relay("HTTP/1.1 101 OK\r\nUpgrade: x\r\n\r\n", caller)
		taken[at]++
	}
	if slices.Min(taken) < 18 {
		t.Errorf("the endpoints have %v connections", taken)
	}
}

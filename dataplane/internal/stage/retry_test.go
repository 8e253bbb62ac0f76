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

// pair is a service with two endpoints.
type pair struct {
	*rig.Listener
	rig  *rig.Rig
	a, b *rig.Endpoint
}

func newPair(t *testing.T, policy string) pair {
	r := rig.New(t, rig.Config{})
	a, b := r.Endpoint(), r.Endpoint()
	return pair{r.Service(endpoints.ProtocolHTTP, policy, a, b), r, a, b}
}

// receive expects request at either endpoint, and returns the other one too.
func (p pair) receive(request string) (server *rig.Peer, other *rig.Endpoint) {
	e, server := p.rig.AcceptAny(p.a, p.b)
	server.Expect(request)
	if e == p.a {
		return server, p.b
	}
	return server, p.a
}

func TestUndeliveredPostGoesToAnotherEndpoint(t *testing.T) {
	p := newPair(t, "balancer.algorithm=RoundRobin")
	p.a.Stop()
	for i := range 2 {
		request := rig.Post(fmt.Sprint(i))
		p.Call(request)
		p.b.Receive(request)
	}
	expectCount(t, p.Listener, stats.Retries, 1)
}

func TestRefusedDialsAreNamedOnceTheAttemptsAreSpent(t *testing.T) {
	_, s, e := rig.HTTP(t, "retries.attempts=2")
	e.Stop()
	s.Call(rig.Post("a")).ExpectRefusal(fault.ConnectRefused)
	expectCount(t, s, stats.Dials, 3)
}

func TestLostGetIsRetriedOnTheOtherEndpoint(t *testing.T) {
	p := newPair(t, "")
	caller := p.Call(rig.Get("a"))
	server, other := p.receive(rig.Get("a"))
	server.Reset()
	other.Receive(rig.Get("a")).Relay(rig.OK("a"), caller)
}

func TestPostThatMayHaveArrivedIsNeverSentAgain(t *testing.T) {
	for name, fail := range map[string]func(server, caller *rig.Peer){
		"reset": func(server, caller *rig.Peer) { server.Reset(); caller.ExpectRefusal(fault.ConnectionLost) },
		"close": func(server, caller *rig.Peer) { server.Close(); caller.ExpectRefusal(fault.ConnectionLost) },
		"503":   func(server, caller *rig.Peer) { server.Relay(rig.Reply(503, "busy"), caller) },
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t, "retries.onStatus=503")
			caller := p.Call(rig.Post("a"))
			server, _ := p.receive(rig.Post("a"))
			fail(server, caller)
			p.a.ExpectNoDial()
			p.b.ExpectNoDial()
		})
	}
}

func TestGetIsNotRetriedOnceItsReplyHasBegun(t *testing.T) {
	p := newPair(t, "")
	caller := p.Call(rig.Get("a"))
	server, other := p.receive(rig.Get("a"))
	server.Send("HTTP/1.1 200")
	server.Close()
	caller.ExpectRefusal(fault.ConnectionLost)
	other.ExpectNoDial()
}

func TestTimeoutIsNotRetried(t *testing.T) {
	p := newPair(t, "timeouts.request=1s")
	caller := p.Call(rig.Get("a"))
	_, other := p.receive(rig.Get("a"))
	p.rig.Advance(time.Second)
	caller.ExpectRefusal(fault.RequestTimeout)
	other.ExpectNoDial()
}

func TestListedStatusIsRetriedAndTheLastReplyIsDelivered(t *testing.T) {
	p := newPair(t, "retries.onStatus=503 retries.attempts=1")
	caller := p.Call(rig.Get("a"))
	server, other := p.receive(rig.Get("a"))
	server.Send(rig.Reply(503, "first"))
	other.Receive(rig.Get("a")).Relay(rig.Reply(503, "second"), caller)
	server.ExpectSilence()
}

func TestBodyIsHeldForARetryUpTo64KiB(t *testing.T) {
	for size, retried := range map[int]bool{64 << 10: true, 64<<10 + 1: false} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			p := newPair(t, "")
			request := fmt.Sprintf("PUT / HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s", size, strings.Repeat("x", size))
			caller := p.Call(request)
			server, other := p.receive(request)
			server.Reset()
			if retried {
				other.Receive(request)
			} else {
				caller.ExpectRefusal(fault.ConnectionLost)
			}
		})
	}
}

func TestRetriesKeepToTheBudget(t *testing.T) {
	r, s, e := rig.HTTP(t, "retries.onStatus=503 retries.attempts=1 retries.budgetPercent=20")
	caller := s.Call(rig.Get("a"))
	server := e.Accept()
	failAll := func(requests int) (attempts int) {
		for range requests {
			for caller.Poll(); len(caller.In) == 0; caller.Poll() {
				server.Expect(rig.Get("a"))
				server.Send(rig.Reply(503, "no"))
				attempts++
			}
			caller.Expect(rig.Reply(503, "no"))
			caller.Send(rig.Get("a"))
		}
		return attempts
	}
	if got := failAll(100); got != 100+20+10 {
		t.Errorf("100 failing requests made %d attempts, want 20%% and 10 more", got)
	}
	expectCount(t, s, stats.RetriesDenied, 70)
	r.Advance(time.Minute)
	if got := failAll(10); got != 20 {
		t.Errorf("a minute later, 10 requests made %d attempts", got)
	}
}

func TestIdleConnectionIsDroppedOnAnythingFromTheEndpoint(t *testing.T) {
	for name, act := range map[string]func(*rig.Peer){
		"FIN":        (*rig.Peer).Close,
		"reset":      (*rig.Peer).Reset,
		"stray byte": func(server *rig.Peer) { server.Send("HTTP/1.1 408 Timeout\r\n\r\n") },
	} {
		t.Run(name, func(t *testing.T) {
			r, s, e := rig.HTTP(t, "pool.maxConnections=1")
			callers, servers := fill(s, e, 1)
			finish(callers, servers)
			act(servers[0])
			r.Settle()
			callers[0].Send(rig.Post("a"))
			e.Receive(rig.Post("a")).Relay(rig.OK("a"), callers[0])
		})
	}
}

func TestRequestThatCrossesAnIdleClose(t *testing.T) {
	cross := func(t *testing.T, request string) (*rig.Peer, *rig.Endpoint) {
		r, s, e := rig.HTTP(t, "")
		callers, servers := fill(s, e, 1)
		finish(callers, servers)
		r.Advance(time.Second)
		callers[0].Send(request)
		servers[0].Close()
		return callers[0], e
	}
	t.Run("a GET is replayed", func(t *testing.T) {
		caller, e := cross(t, rig.Get("a"))
		e.Receive(rig.Get("a")).Relay(rig.OK("a"), caller)
	})
	t.Run("a POST's caller sees the close", func(t *testing.T) {
		caller, e := cross(t, rig.Post("a"))
		caller.ExpectFIN()
		e.ExpectNoDial()
	})
}

func TestPostWhoseConnectionClosesBeforeItIsWrittenIsSentOnAnother(t *testing.T) {
	r, s, e := rig.HTTP(t, "retries.attempts=0")
	callers, servers := fill(s, e, 1)
	finish(callers, servers)
	if _, err := callers[0].Offer([]byte(rig.Post("a"))); err != nil {
		t.Fatal(err)
	}
	servers[0].Close() // seen in the same turn as the request
	r.Settle()
	e.Receive(rig.Post("a")).Relay(rig.OK("a"), callers[0])
}

func TestAdvertisedKeepAliveTimeoutIsHonoured(t *testing.T) {
	r, s, e := rig.HTTP(t, "")
	callers, servers := fill(s, e, 1)
	caller, server, reply := callers[0], servers[0], rig.Reply(200, "a", "Keep-Alive: timeout=5, max=100")
	server.Relay(reply, caller)
	r.Advance(3 * time.Second)
	caller.Relay(rig.Post("a"), server)
	server.Relay(reply, caller)
	r.Advance(4900 * ms)
	caller.Send(rig.Post("b"))
	e.Receive(rig.Post("b"))
}

func TestIdleLimitIsLearnedFromACloseAndForgottenIfItWasAOneOff(t *testing.T) {
	r, s, e := rig.HTTP(t, "")
	callers, servers := fill(s, e, 1)
	finish(callers, servers)
	caller := callers[0]
	post := func(after time.Duration, server *rig.Peer) *rig.Peer {
		t.Helper()
		r.Advance(after)
		caller.Send(rig.Post("a"))
		if server == nil {
			server = e.Accept()
		}
		server.Expect(rig.Post("a"))
		server.Relay(rig.OK("a"), caller)
		return server
	}
	r.Advance(50 * ms)
	servers[0].Close()

	survivor := post(0, nil)
	post(10*ms, survivor)
	fresh := post(47*ms, nil)
	post(47*ms, fresh) // survivor has now been idle for 94 ms
}

func TestPipelinedRequestsShareAConnectionAndGetTheirOwnReplies(t *testing.T) {
	_, s, e := rig.HTTP(t, "pool.maxConnections=1 pool.pipelineDepth=3")
	var callers []*rig.Peer
	for i := range 4 {
		callers = append(callers, s.Call(rig.Get(fmt.Sprint(i))))
	}
	server := e.Receive(rig.Get("0") + rig.Get("1") + rig.Get("2"))
	server.ExpectSilence()
	callers[1].Reset()
	server.Send(rig.OK("0") + rig.OK("1") + rig.OK("2"))
	callers[0].Expect(rig.OK("0"))
	callers[2].Expect(rig.OK("2"))
	server.Expect(rig.Get("3"))
	server.Relay(rig.OK("3"), callers[3])
}

func TestRequestsThatArriveTogetherArePipelinedInOneWrite(t *testing.T) {
	r, s, e := rig.HTTP(t, "pool.pipelineDepth=8")
	callers := []*rig.Peer{s.Dial(), s.Dial(), s.Dial()}
	r.Settle()
	for _, caller := range callers {
		if _, err := caller.Offer([]byte(rig.Get("a"))); err != nil {
			t.Fatal(err)
		}
	}
	e.Receive(strings.Repeat(rig.Get("a"), 3))
	e.ExpectNoDial()
}

func TestPostIsNeverPipelined(t *testing.T) {
	_, s, e := rig.HTTP(t, "pool.maxConnections=1 pool.pipelineDepth=8 pool.sharing=Always")
	callers, servers := fill(s, e, 1)
	s.Call(rig.Post("a"))
	servers[0].ExpectSilence()
	finish(callers, servers)
	servers[0].Expect(rig.Post("a"))
	s.Call(rig.Get("b"))
	servers[0].ExpectSilence()
}

func TestUnansweredPipelinedRequestsAreRetried(t *testing.T) {
	for name, reply := range map[string]string{"break": rig.OK("0"), "Connection: close": rig.Reply(200, "0", "Connection: close")} {
		t.Run(name, func(t *testing.T) {
			_, s, e := rig.HTTP(t, "pool.maxConnections=1 pool.pipelineDepth=2")
			first, second := s.Call(rig.Get("0")), s.Call(rig.Get("1"))
			server := e.Receive(rig.Get("0") + rig.Get("1"))
			server.Relay(reply, first)
			server.Close()
			e.Receive(rig.Get("1")).Relay(rig.OK("1"), second)
		})
	}
}

func TestUploadThatIsGrantedADeadConnectionKeepsItsHead(t *testing.T) {
	r, s, e := rig.HTTP(t, "pool.maxConnections=1")
	callers, servers := fill(s, e, 1)
	body := strings.Repeat("x", 65<<10)
	upload := fmt.Sprintf("POST / HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
	s.Call(upload)
	if _, err := servers[0].Offer([]byte(rig.OK("done"))); err != nil {
		t.Fatal(err)
	}
	servers[0].Reset()
	r.Settle()
	callers[0].Expect(rig.OK("done"))
	e.Receive(upload)
}

func TestOneOffCloseDoesNotSpoilReuseInAFullPool(t *testing.T) {
	r, s, e := rig.HTTP(t, "pool.maxConnections=1")
	callers, servers := fill(s, e, 1)
	finish(callers, servers)
	servers[0].Close()
	r.Advance(time.Second)
	callers[0].Send(rig.Post("a"))
	server := e.Receive(rig.Post("a"))
	server.Relay(rig.OK("a"), callers[0])
	callers[0].Relay(rig.Post("b"), server)
}

func TestCloseLongAfterAPostWasSentIsAFailureAndNoIdleClose(t *testing.T) {
	r, s, e := rig.HTTP(t, "")
	callers, servers := fill(s, e, 1)
	finish(callers, servers)
	callers[0].Relay(rig.Post("a"), servers[0])
	r.Advance(time.Second)
	servers[0].Close()
	callers[0].ExpectRefusal(fault.ConnectionLost)
}

func TestLoweredBoundAppliesToPipelinedConnectionsThatAreNeverIdle(t *testing.T) {
	_, s, e := rig.HTTP(t, "pool.maxConnections=2 pool.pipelineDepth=4")
	s.Call(rig.Get("a"))
	first := e.Receive(rig.Get("a"))
	s.SetPolicy("pool.maxConnections=2")
	s.Call(rig.Post("b"))
	second := e.Receive(rig.Post("b"))
	s.SetPolicy("pool.maxConnections=1 pool.pipelineDepth=4")
	s.Call(rig.Get("c"))
	first.ExpectSilence()
	first.Send(rig.OK("a"))
	first.ExpectFIN()
	second.Send(rig.OK("b"))
	second.ExpectFIN() // it may hold the rest of a body
	e.Receive(rig.Get("c"))
}

func TestPipelinedRequestDoesNotWaitForAnotherLoopBesideAFreeEndpoint(t *testing.T) {
	r := rig.New(t, rig.Config{Loops: 2})
	a, b := r.Endpoint(), r.Endpoint()
	s := r.Service(endpoints.ProtocolHTTP, inTurn+"pool.maxConnections=1 pool.pipelineDepth=4", a, b)
	s.Call(rig.Get("slow"))
	r.AcceptAny(a, b)
	caller := s.Call(rig.Get("quick"))
	_, server := r.AcceptAny(a, b)
	server.Expect(rig.Get("quick"))
	for range 4 {
		server.Relay(rig.OK("quick"), caller)
		caller.Relay(rig.Get("quick"), server)
	}
}

func TestReplayAfterAnIdleCloseTakesANewConnection(t *testing.T) {
	r, s, e := rig.HTTP(t, "")
	callers, servers := fill(s, e, 2)
	finish(callers, servers)
	r.Advance(time.Second)
	callers[0].Relay(rig.Get("lost"), servers[1])
	callers[1].Relay(rig.Get("b"), servers[0])
	servers[0].Relay(rig.OK("b"), callers[1]) // now too young for the close to cast doubt on it
	servers[1].Close()
	e.Receive(rig.Get("lost"))
}

package h1relay_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

// residues are exchanges after which bytes may be left on the connection.
var residues = map[string]struct{ request, reply string }{
	"refused body":  {rig.Post("secret"), rig.Reply(401, "no")},
	"accepted body": {rig.Post("secret"), ok},
	"chunked body":  {request("PUT /", chunked) + chunk("secret") + lastChunk, ok},
	"GET with body": {request("GET /", length(6)) + "secret", ok},
	"HEAD":          {request("HEAD /"), reply("200 OK", length(4))},
	"204":           {get, reply("204 No Content")},
	"304":           {get, reply("304 Not Modified")},
}

// keptAlive is a caller that has had a reply, on the connection that is returned too.
func keptAlive(s *rig.Listener, e *rig.Endpoint) (caller, server *rig.Peer) {
	caller = s.Call(get)
	server = e.Receive(get)
	server.Relay(ok, caller)
	return caller, server
}

func TestConnectionThatMayHoldLeftoversStaysWithItsCallerAndClosesWithIt(t *testing.T) {
	for name, c := range residues {
		t.Run(name, func(t *testing.T) {
			_, s, e := rig.HTTP(t, "")
			first, server := keptAlive(s, e)
			other := s.Call(get)
			server.Expect(get)
			server.Relay(ok, other)

			first.Relay(c.request, server)
			server.Relay(c.reply, first)
			other.Send(get)
			e.Receive(get)
			s.Call(get)
			e.Receive(get)
			server.ExpectSilence()
			first.Close()
			server.ExpectFIN()
		})
	}
}

func TestFullPoolReplacesAConnectionThatMayHoldLeftovers(t *testing.T) {
	for name, c := range residues {
		for _, loops := range []int{1, 2} {
			t.Run(fmt.Sprint(name, loops), func(t *testing.T) {
				r := rig.New(t, rig.Config{Loops: loops})
				e := r.Endpoint()
				s := r.Service(endpoints.ProtocolHTTP, "pool.maxConnections=1", e)
				first := s.Call(c.request)
				server := e.Receive(c.request)
				waiter := s.Call(get)
				server.Relay(c.reply, first)
				server.ExpectFIN()
				e.Receive(get).Relay(ok, waiter)
			})
		}
	}
}

func TestCallersNextRequestOpensItsConnectionOnlyToThoseThatKeepAlive(t *testing.T) {
	_, s, e := rig.HTTP(t, "")
	other, busy := keptAlive(s, e)
	s.Call(get)
	busy.Expect(get)

	first := s.Call(rig.Post("a"))
	server := e.Receive(rig.Post("a"))
	server.Relay(ok, first)
	first.Relay(get, server)
	server.Relay(ok, first)
	s.Call(get)
	e.Receive(get)
	other.Relay(get, server)
}

func TestConnectionWithARefusedBodyWaitsForItsOwnCallerAmongSeveralEndpoints(t *testing.T) {
	r := rig.New(t, rig.Config{})
	a, b := r.Endpoint(), r.Endpoint()
	s := r.Service(endpoints.ProtocolHTTP, "balancer.algorithm=RoundRobin", a, b)
	first := s.Call(rig.Post("secret"))
	refuser, server := r.AcceptAny(a, b)
	server.Expect(rig.Post("secret"))
	server.Relay(rig.Reply(401, "no"), first)
	sibling := map[*rig.Endpoint]*rig.Endpoint{a: b, b: a}[refuser]
	first.Send(get)
	elsewhere := sibling.Receive(get)
	elsewhere.Relay(ok, first)

	s.SetEndpoints(refuser)
	other, own := keptAlive(s, refuser)
	s.Call(get)
	own.Expect(get)
	other.Send(get)
	refuser.Receive(get)
	first.Relay(get, server)
}

func TestTimedOutUploadKeepsItsConnectionForACallerThatWentOn(t *testing.T) {
	r, s, e := rig.HTTP(t, "pool.maxConnections=1 timeouts.request=1s")
	caller := s.Call(rig.Post("a"))
	server := e.Receive(rig.Post("a"))
	r.Advance(time.Second)
	caller.Await(func() bool { return len(caller.In) > 0 })
	caller.Send(rig.Post("b"))
	server.Send(ok)
	server.Expect(rig.Post("b"))
}

func TestTrustedServersConnectionsAreAlwaysShared(t *testing.T) {
	for name, c := range residues {
		t.Run(name, func(t *testing.T) {
			_, s, e := rig.HTTP(t, "pool.sharing=Always")
			first := s.Call(c.request)
			server := e.Receive(c.request)
			server.Relay(c.reply, first)
			first.Close()
			s.Call(rig.Post("b"))
			server.Expect(rig.Post("b"))
		})
	}
}

func TestLateBytesFailNoOtherCallerAndEndAllSharing(t *testing.T) {
	for name, strays := range map[string]func(s *rig.Listener, e *rig.Endpoint, server *rig.Peer){
		"while idle": func(_ *rig.Listener, _ *rig.Endpoint, server *rig.Peer) { server.Send("tail") },
		"with a reply": func(s *rig.Listener, _ *rig.Endpoint, server *rig.Peer) {
			s.Call(get)
			server.Expect(get)
			server.Send(ok + "tail")
		},
		"after the next request": func(s *rig.Listener, e *rig.Endpoint, server *rig.Peer) {
			second := s.Call(get)
			server.Expect(get)
			server.Send("tail")
			e.Receive(get).Relay(ok, second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, s, e := rig.HTTP(t, "")
			_, server := keptAlive(s, e)
			strays(s, e, server)
			server.ExpectFIN()

			first, own := keptAlive(s, e)
			keptAlive(s, e)
			first.Relay(get, own)
			own.Relay(ok, first)
			first.Close()
			own.ExpectFIN()
		})
	}
}

func TestIdleCloseThatIsAnnouncedIsNoStrayByte(t *testing.T) {
	for _, last := range []string{"\r\n", reply("408 Request Timeout", "Connection: close")} {
		r, s, e := rig.HTTP(t, "")
		_, server := keptAlive(s, e)
		r.Advance(10 * time.Second)
		server.Send(last)
		_, server = keptAlive(s, e)
		s.Call(get)
		server.Expect(get)
	}
}

func TestFirstUploadOfACallerCannotMeetAnothersLateBytes(t *testing.T) {
	_, s, e := rig.HTTP(t, "")
	_, server := keptAlive(s, e)
	second := s.Call(rig.Post("a"))
	server.Send(rig.OK("forged"))
	e.Receive(rig.Post("a")).Relay(ok, second)
}

func TestIdleConnectionMakesWayForANewOneThatGoesUnanswered(t *testing.T) {
	r, s, e := rig.HTTP(t, "")
	var callers, servers []*rig.Peer
	for range 4 {
		callers, servers = append(callers, s.Call(get)), append(servers, e.Receive(get))
	}
	for i := range 3 { // as a server with one thread takes them
		servers[i].Relay(ok, callers[i])
		r.Advance(pool.StarvationDelay)
		servers[i].ExpectSilence() // it would wait for this caller without a proxy too
		callers[i].Close()
		r.Advance(pool.StarvationDelay)
		servers[i].ExpectFIN()
	}
}

func TestIdleConnectionWhoseCallerHasGoneOnToAnotherEndpointMakesWayToo(t *testing.T) {
	r, s, here := rig.HTTP(t, "")
	elsewhere := r.Endpoint()
	roamer := s.Call(get)
	idle := here.Receive(get)
	idle.Relay(ok, roamer)
	upload := request("POST /", length(1)) + "x"
	s.Call(upload)
	here.Receive(upload)
	r.Advance(time.Second)
	idle.ExpectSilence()

	s.SetEndpoints(here, elsewhere)
	roamer.Send(get) // the balancer prefers the endpoint with nothing at work
	elsewhere.Receive(get)
	r.Advance(time.Second)
	idle.ExpectFIN()
}

func TestConnectionInSteadyUseMakesWayForANewOneThatGoesUnanswered(t *testing.T) {
	r, s, e := rig.HTTP(t, "")
	poller, server := keptAlive(s, e)
	poller.Close()
	s.Call(rig.Post("a"))
	e.Receive(rig.Post("a"))
	const pause = pool.StarvationDelay / 5
	for range 4 {
		r.Advance(pause)
		poller = s.Call(get)
		server.Expect(get)
		server.Relay(ok, poller)
		poller.Close()
	}
	r.Advance(pause)
	server.ExpectFIN()
}

func TestConnectionThatIsNeverIdleMakesWayUnlessItsCallerKeepsAlive(t *testing.T) {
	r, s, e := rig.HTTP(t, "")
	keeper, server := keptAlive(s, e)
	keeper.Relay(get, server)
	s.Call(rig.Post("a"))
	e.Receive(rig.Post("a"))
	r.Advance(pool.StarvationDelay)
	server.Relay(ok, keeper)
	server.ExpectSilence()
	keeper.Close()

	poller := s.Call(get)
	server.Expect(get)
	r.Advance(pool.StarvationDelay)
	server.Relay(ok, poller)
	server.ExpectFIN()
}

func TestEndpointThatIsSlowOnEveryConnectionKeepsThem(t *testing.T) {
	const latency = 3 * pool.StarvationDelay
	r, s, e := rig.HTTP(t, "")
	first := s.Call(get)
	server := e.Receive(get)
	r.Advance(latency)
	server.Relay(ok, first)
	first.Close()
	s.Call(rig.Post("a"))
	e.Receive(rig.Post("a"))
	for range 5 {
		r.Advance(pool.StarvationDelay)
		server.ExpectSilence()
	}
	r.Advance(pool.StarvationDelay)
	server.ExpectFIN()
}

func TestLongPollOnANewConnectionClosesNoneThatTheServerHasTakenSince(t *testing.T) {
	r, s, e := rig.HTTP(t, "")
	s.Call(get)
	e.Receive(get)
	r.Advance(pool.StarvationDelay)
	caller, server := keptAlive(s, e)
	caller.Close()
	r.Advance(time.Second)
	s.Call(get)
	server.Expect(get)
}

func TestStrayReplyToAPostResetsTheLink(t *testing.T) {
	_, s, e := rig.HTTP(t, "")
	caller := s.Call(rig.Get("a"))
	server := e.Receive(rig.Get("a"))
	server.Relay(rig.OK("a"), caller)
	caller.Relay(rig.Post("b"), server)
	server.Send("tail\r\n\r\n")
	caller.ExpectRefusal(fault.BadReply)
	server.ExpectReset()
}

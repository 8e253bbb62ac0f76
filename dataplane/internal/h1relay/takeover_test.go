package h1relay_test

import (
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/dataplane/test/rig"
)

func TestProtocolsTakeAConnectionOverWithoutA101(t *testing.T) {
	attach, source := request("POST /attach"), head("SOURCE /mount HTTP/1.0")
	raw, empty := reply("200 OK"), rig.Reply(200, "")
	compare(t, 1, map[string]dialogue{
		"after a 200 with no length": {
			calls(attach), answers(raw), calls("ls\n"), answers("a b\n"), calls("\n"), calls(get), answers("").andHalfCloses(), calls("bye").andCloses(),
		},
		"after the server's FIN": {calls(attach), answers(raw).andHalfCloses(), calls("ls\n").andCloses()},
		"after a GET's":          {calls(get), answers(raw).andHalfCloses(), calls("ls\n"), calls("exit\n").andCloses()},
		"after an upload's":      {calls(rig.Post("a")), answers(raw + "a").andHalfCloses(), calls("ls\n").andCloses()},
		"before the reply":       {calls(source + "\xff\xfb"), calls("more"), answers(empty), calls(get), answers("anything"), calls("").andCloses()},
		"after an empty reply":   {calls(attach), answers(empty), calls("\x00\x01"), answers("\x02"), calls(get), answers("").andCloses()},
	})
}

func TestRequestInPlaceOfARefusedBodyIsAnswered(t *testing.T) {
	skips := func(framing string) dialogue {
		return dialogue{calls(request("PUT /", framing, "Expect: 100-continue")), answers(rig.Reply(403, "no")), calls(get), answers(ok), calls(get), answers(ok)}
	}
	compare(t, 1, map[string]dialogue{"a shorter body": skips(length(4)), "a longer one": skips(length(4000)), "chunks": skips(chunked)})
}

func TestLastBytesOfATakenOverConnectionComeBeforeItsReset(t *testing.T) {
	attach := request("POST /attach")
	_, s, e := rig.HTTP(t, "")
	caller := s.Call(attach)
	server := e.Receive(attach)
	server.Relay(reply("200 OK"), caller)
	caller.Relay("ls\n", server)
	if _, err := caller.Offer([]byte("exit\n")); err != nil {
		t.Fatal(err)
	}
	caller.Reset()
	server.Expect("exit\n")
	server.ExpectReset()
}

func TestRefusedExpectationUnderABoundEndsBothConnections(t *testing.T) {
	expecting := request("PUT /", length(4), "Expect: 100-continue")
	_, s, e := rig.HTTP(t, "pool.maxConnections=1")
	caller := s.Call(expecting)
	server := e.Receive(expecting)
	server.Send(reply("403 Forbidden", length(0)))
	caller.Expect(reply("403 Forbidden", length(0), "Connection: close"))
	caller.Send(get)
	caller.ExpectFIN()
	server.ExpectFIN()
}

func TestWordThatCouldBeAMethodIsPassedOnAfterAPause(t *testing.T) {
	r, s, e := rig.HTTP(t, "")
	caller := s.Call(get)
	server := e.Receive(get)
	caller.Send("hello")
	server.ExpectSilence()
	r.Advance(5 * time.Millisecond)
	server.Expect("hello")
}

func TestBytesThatAreNoRequestNeverReachALinkThatAnotherCallerHasUsedSince(t *testing.T) {
	_, s, e := rig.HTTP(t, "")
	first := s.Call(get)
	server := e.Receive(get)
	server.Relay(ok, first)
	second := s.Dial()
	second.Relay(get, server)
	server.Relay(ok, second)
	first.Send("\x00\x01")
	first.ExpectRefusal(fault.BadRequest)
	server.ExpectSilence()
}

func TestEitherSideMayGoOnAfterAnEmptyReplyToARequestWithNoLength(t *testing.T) {
	source := head("PUT /mount HTTP/1.1")
	compare(t, 1, map[string]dialogue{
		"the server first": {calls(source), answers(rig.Reply(200, "")), answers("banner"), calls("\x00"), answers("\x01")},
		"despite a close":  {calls(source), answers(rig.Reply(200, "", "Connection: close")), calls("\x00"), answers("\x01")},
	})
}

func TestTakeoverNeedsAPlaceUnderMaxTunnelsAndAnOfferOfHTTP2DoesNot(t *testing.T) {
	attach, raw := head("POST /attach HTTP/1.1"), reply("200 OK")
	_, s, e := rig.HTTP(t, "pool.maxTunnels=1")
	first := s.Call(attach)
	server := e.Receive(attach)
	server.Relay(raw, first)
	first.Relay("\x00", server)

	second := s.Call(attach)
	e.Receive(attach).Relay(raw, second)
	second.Send("\x00")
	second.ExpectReset()
	if n := s.Figures().Stats.Errors[fault.QueueFull]; n != 1 {
		t.Errorf("%d refusals were counted", n)
	}

	s.Call(request("GET /", "Upgrade: h2c"))
	e.Receive(request("GET /"))
}

func TestReplyThatAFINHasEndedIsCountedAndFreesItsSlotWhileItsCallerStays(t *testing.T) {
	r, s, e := rig.HTTP(t, "pool.maxConnections=1 timeouts.stall=1s")
	caller := s.Call(get)
	server := e.Receive(get)
	server.Relay(reply("200 OK"), caller)
	server.CloseWrite()
	caller.ExpectFIN()
	r.Advance(time.Minute)
	server.ExpectSilence()
	if f := s.Figures(); f.Pool.Slots != 0 || f.Stats.Requests[2] != 1 || f.Stats.Errors != [fault.Count]uint64{} {
		t.Errorf("the pool has %+v, after the requests %v and the errors %v", f.Pool, f.Stats.Requests, f.Stats.Errors)
	}
	caller.Close()
	server.ExpectFIN()
	if f := s.Figures(); f.Stats.Counts[stats.Tunnels] != 0 || r.Snapshot().Connections != 0 {
		t.Errorf("%d tunnels were counted, and %d connections are open", f.Stats.Counts[stats.Tunnels], r.Snapshot().Connections)
	}
}

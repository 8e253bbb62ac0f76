package h1relay_test

import (
	"testing"

	"github.com/weirmesh/weir/dataplane/test/rig"
)

func TestLoggedInConnectionServesNoOtherCaller(t *testing.T) {
	for name, fields := range map[string][]string{"kept": {"Authorization: NTLM x"}, "closed": {"Authorization: NTLM x", "Connection: close"}} {
		t.Run(name, func(t *testing.T) {
			_, s, e := rig.HTTP(t, "pool.maxConnections=1")
			alice := s.Call(request("GET /", fields...))
			asAlice := e.Receive(request("GET /", fields...))
			asAlice.Relay(ok, alice)

			bob := s.Call(get)
			e.Receive(get).Relay(ok, bob)
			alice.Close()
			asAlice.ExpectFIN()
		})
	}
}

func TestBytesBeyondAReplyReachNoOtherCaller(t *testing.T) {
	for name, c := range map[string]struct{ request, reply string }{
		"sized":   {get, ok},
		"chunked": {get, reply("200 OK", chunked) + lastChunk},
		"HEAD":    {request("HEAD /"), reply("200 OK", length(len(ok)))},
		"304":     {get, reply("304 Not Modified", length(len(ok)))},
	} {
		t.Run(name, func(t *testing.T) {
			_, s, e := rig.HTTP(t, "pool.maxConnections=1")
			first := s.Call(c.request)
			server := e.Receive(c.request)
			waiting := s.Call(get)
			server.Send(c.reply + rig.OK("forged"))
			first.Expect(c.reply)
			first.ExpectSilence()
			server.ExpectFIN()
			e.Receive(get).Relay(rig.OK("own"), waiting)
		})
	}
}

func TestServerThatHalfClosesInsideAnUploadHoldsNoSlot(t *testing.T) {
	_, s, e := rig.HTTP(t, "pool.maxConnections=1")
	upload := request("POST /", length(4))
	first := s.Call(upload)
	server := e.Receive(upload)
	server.Relay(ok, first)
	server.CloseWrite()
	first.ExpectFIN()
	second := s.Call(get)
	e.Receive(get).Relay(ok, second)

	first.Send("body" + get)
	server.Expect("body")
	server.ExpectFIN()
}

func TestEarlyReplyReachesACallerThatIsStillUploading(t *testing.T) {
	const size = 20 << 20
	denied := rig.Reply(403, "no", "Connection: close")
	for name, end := range map[string]func(*rig.Peer){"close": (*rig.Peer).Close, "reset": (*rig.Peer).Reset} {
		t.Run(name, func(t *testing.T) {
			_, s, e := rig.HTTP(t, "")
			caller := s.Call(request("POST /", length(size)))
			server := e.Receive(request("POST /", length(size)))
			sent := caller.Fill(make([]byte, 64<<10))
			server.Send(denied)
			end(server)
			caller.Send(string(make([]byte, size-sent))) // as a client does that reads only when it has written
			caller.Expect(denied)
			caller.ExpectFIN()
		})
	}
}

func TestCallerThatReadsOnlyAfterItsUploadIsNotLeftHangingByAReset(t *testing.T) {
	const size = 32 << 20
	_, s, e := rig.HTTP(t, "")
	caller := s.Call(request("POST /", length(size)))
	server := e.Receive(request("POST /", length(size)))
	server.Send(reply("200 OK", length(size)))
	server.Fill(make([]byte, 64<<10))
	sent := caller.Fill(make([]byte, 64<<10))
	server.Reset()
	caller.Send(string(make([]byte, size-sent)))
	caller.Await(func() bool { return false })
	if caller.Err == nil || len(caller.In) >= size {
		t.Errorf("received %d bytes and then %v, want a reply that breaks off", len(caller.In), caller.Err)
	}
}

func TestBodyThatAClosingServerNeedNotReadReachesNoOtherCaller(t *testing.T) {
	_, s, e := rig.HTTP(t, "")
	upload := request("POST /", "Connection: close", length(len(get))) + get
	caller := s.Call(upload)
	server := e.Receive(upload)
	server.Relay(ok, caller)
	server.ExpectFIN()
}

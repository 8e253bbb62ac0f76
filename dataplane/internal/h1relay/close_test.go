package h1relay_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

var closingGet = request("GET /", "Connection: close")

func TestCallerThatAsksToCloseLeavesItsConnectionToOthers(t *testing.T) {
	_, s, e := rig.HTTP(t, "")
	_, server := keptAlive(s, e)
	first := s.Call(closingGet)
	server.Expect(request("GET /"))
	server.Send(ok)
	first.Expect(rig.Reply(200, "a", "Connection: close"))
	first.ExpectFIN()
	s.Call(get)
	server.Expect(get)
}

// The server may end such a reply only because it was asked to close, or may take a
// FIN for a cancellation. Either way it must see just what the caller sent.
func TestReplyWithNoLengthIsAskedForAsTheCallerAskedAndNeverInterrupted(t *testing.T) {
	for _, framedBefore := range []bool{false, true} {
		r, s, e := rig.HTTP(t, "")
		var pooled *rig.Peer
		if framedBefore {
			_, pooled = keptAlive(s, e)
		}
		for i := range 2 {
			caller := s.Call(closingGet)
			if framedBefore && i == 0 {
				pooled.Expect(request("GET /"))
				pooled.Send(reply("200 OK") + "unwanted")
				pooled.ExpectFIN()
			}
			server := e.Receive(closingGet)
			server.Relay(reply("200 OK")+"first", caller)
			r.Advance(time.Minute)
			server.ExpectSilence()
			server.Relay("last", caller)
			server.Close()
			caller.ExpectFIN()
		}
	}
}

func TestCloseOfARequestThatMustNotRunTwiceReachesTheServer(t *testing.T) {
	_, s, e := rig.HTTP(t, "")
	caller, server := keptAlive(s, e)
	caller.Send(request("DELETE /", "Connection: close"))
	server.Expect(request("DELETE /", "Connection: close"))
}

func TestQueuedUploadWhoseCallerClosesIsNeverSent(t *testing.T) {
	for _, size := range []int{1 << 10, 65 << 10, 200 << 10, 1 << 20, 3 << 20} {
		for _, announced := range []int{size, 2 * size} {
			t.Run(fmt.Sprint(size, " of ", announced), func(t *testing.T) {
				r, s, e := rig.HTTP(t, "pool.maxConnections=1")
				first := s.Call(get)
				server := e.Receive(get)
				s.Call(request("POST /", length(announced)) + strings.Repeat("x", size)).Close()
				if !r.Await(func() bool { return s.Figures().Stats.Errors[fault.CallerLeft] == 1 }) {
					t.Fatal("the caller's close was not seen")
				}
				server.Relay(ok, first)
				server.ExpectSilence()
				e.ExpectNoDial()
			})
		}
	}
}

func TestQueuedUploadTooLargeToReadAheadIsNeverCompletedOnceItsCallerHasClosed(t *testing.T) {
	for _, closes := range []bool{true, false} {
		r := rig.New(t, rig.Config{BufferLimit: 1 << 20})
		e := r.Endpoint()
		s := r.Service(endpoints.ProtocolHTTP, "pool.maxConnections=1", e)
		first := s.Call(get)
		server := e.Receive(get)
		upload := request("POST /", length(1<<20)) + noise(1<<20)
		caller := s.Call(upload)
		if closes {
			caller.Close()
		}
		server.Relay(ok, first)
		server = e.Accept()
		server.Await(func() bool { return len(server.In) == len(upload) || server.Err != nil })
		if whole, left := len(server.In) == len(upload), s.Figures().Stats.Errors[fault.CallerLeft] == 1; whole == closes || left != closes {
			t.Errorf("the server got %d of %d bytes; the caller has closed: %t, and was seen to: %t", len(server.In), len(upload), closes, left)
		}
	}
}

func TestQueuedUploadArrivesWhole(t *testing.T) {
	_, s, e := rig.HTTP(t, "pool.maxConnections=1")
	first := s.Call(get)
	server := e.Receive(get)
	upload := request("POST /", length(5<<20)) + noise(5<<20)
	caller := s.Call(upload[:4<<20+4<<10])
	server.Relay(ok, first)
	server = e.Receive(upload[:4<<20+4<<10])
	for rest := upload[4<<20+4<<10:]; rest != ""; rest = rest[min(len(rest), 32<<10):] {
		caller.Relay(rest[:min(len(rest), 32<<10)], server)
	}
	server.Relay(ok, caller)
}

func TestWithNoRetriesNoRequestIsSentAgainOrInAWayThatCouldNeedIt(t *testing.T) {
	t.Run("stray bytes", func(t *testing.T) {
		_, s, e := rig.HTTP(t, "retries.attempts=0")
		caller, server := keptAlive(s, e)
		caller.Relay(get, server)
		server.Send("tail")
		e.ExpectNoDial()
		caller.ExpectRefusal(fault.BadReply)
	})
	t.Run("a caller's close", func(t *testing.T) {
		_, s, e := rig.HTTP(t, "retries.attempts=0")
		caller, server := keptAlive(s, e)
		caller.Relay(closingGet, server)
		server.Relay(reply("200 OK")+"all", caller)
		e.ExpectNoDial()
	})
	t.Run("pipelining", func(t *testing.T) {
		_, s, e := rig.HTTP(t, "retries.attempts=0 pool.maxConnections=1 pool.pipelineDepth=2")
		caller, server := keptAlive(s, e)
		caller.Relay(get, server)
		s.Call(get)
		server.ExpectSilence()
	})
}

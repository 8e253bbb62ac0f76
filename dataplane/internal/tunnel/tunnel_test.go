package tunnel_test

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

// eachWay runs a dialogue from the caller's side, and again from the endpoint's.
func eachWay(t *testing.T, dialogue func(t *testing.T, r *rig.Rig, near, far *rig.Peer)) {
	for _, way := range []string{"from the caller", "from the endpoint"} {
		t.Run(way, func(t *testing.T) {
			r := rig.New(t, rig.Config{})
			e := r.Endpoint()
			near := r.Service(endpoints.ProtocolTCP, "timeouts.request=1s timeouts.stall=1s pool.maxLifetime=1s", e).Dial()
			far := e.Accept()
			if way == "from the endpoint" {
				near, far = far, near
			}
			dialogue(t, r, near, far)
		})
	}
}

func TestFINPassesOneWayOnly(t *testing.T) {
	eachWay(t, func(_ *testing.T, r *rig.Rig, near, far *rig.Peer) {
		near.Relay("question", far)
		near.CloseWrite()
		far.ExpectFIN()
		r.Advance(time.Hour)
		far.Relay("answer", near)
		far.Close()
		near.ExpectFIN()
	})
}

func TestResetStaysAResetAndFollowsTheLastBytes(t *testing.T) {
	eachWay(t, func(t *testing.T, _ *rig.Rig, near, far *rig.Peer) {
		if _, err := near.Offer([]byte("last words")); err != nil {
			t.Fatal(err)
		}
		near.Reset()
		far.Expect("last words")
		far.ExpectReset()
	})
}

func TestSilentTunnelIsNeverCut(t *testing.T) {
	eachWay(t, func(_ *testing.T, r *rig.Rig, near, far *rig.Peer) {
		r.Advance(1000 * time.Hour)
		near.Relay("still here", far)
	})
}

func TestSlowReaderSlowsTheWriterAndLosesNothing(t *testing.T) {
	eachWay(t, func(t *testing.T, r *rig.Rig, near, far *rig.Peer) {
		piece := bytes.Repeat([]byte("0123456789"), 6000)
		sent := near.Fill(piece)
		if held := r.Snapshot().BufferBytes; held > 256<<10 {
			t.Errorf("the proxy holds %d bytes", held)
		}
		near.CloseWrite()
		far.Expect(string(bytes.Repeat(piece, sent/len(piece)+1)[:sent]))
		far.ExpectFIN()
	})
}

func TestTunnelsHoldNoSlotAndOutliveTheirEndpoint(t *testing.T) {
	r := rig.New(t, rig.Config{Loops: 2})
	e := r.Endpoint()
	s := r.Service(endpoints.ProtocolTCP, "pool.maxConnections=1", e)
	s.Call("first")
	e.Receive("first")
	caller := s.Call("second")
	server := e.Receive("second")
	s.SetEndpoints()
	server.Relay("on", caller)
	s.Dial().ExpectReset()

	counts := s.Figures().Stats.Counts
	if counts[stats.Tunnels] != 2 || counts[stats.TunnelBytesSent] != 11 || counts[stats.TunnelBytesReceived] != 2 {
		t.Errorf("the counts are %v", counts)
	}
}

func TestFailedDialGoesToAnotherEndpointWithNothingLost(t *testing.T) {
	for name, fail := range map[string]func(*rig.Endpoint){"refused": (*rig.Endpoint).Stop, "unanswered": (*rig.Endpoint).Blackhole} {
		t.Run(name, func(t *testing.T) {
			r := rig.New(t, rig.Config{})
			dead, live := r.Endpoint(), r.Endpoint()
			fail(dead)
			s := r.Service(endpoints.ProtocolTCP, "balancer.algorithm=RoundRobin", dead, live)
			for range 2 {
				s.Call("hello")
				r.Advance(time.Second)
				live.Receive("hello")
			}
		})
	}
}

// behindAClose gives a caller that has yet to take the last of what its server sent before it closed.
func behindAClose(t *testing.T) (*rig.Rig, *rig.Peer) {
	r := rig.New(t, rig.Config{})
	e := r.Endpoint()
	caller := r.Service(endpoints.ProtocolTCP, "", e).Dial()
	server := e.Accept()
	// The caller reads nothing. What is left when the proxy stops reading fits its socket, and so does the FIN.
	piece := strings.Repeat("x", 4<<10)
	for r.Snapshot().BufferBytes < 2*len(piece) {
		server.Send(piece)
		caller.Relay("!", server)
	}
	server.Close()
	return r, caller
}

func TestSideThatWritesToAClosedOneAndDoesNotReadIsSoonReset(t *testing.T) {
	r, caller := behindAClose(t)
	caller.Send("anybody there?")
	for range 15 {
		r.Advance(time.Second)
	}
	if n := r.Group.Conns(); n != 0 {
		t.Errorf("the proxy has %d connections", n)
	}
}

func TestRestOfAClosedSidesDataWaitsAsLongAsTheKernelWouldAndNoLonger(t *testing.T) {
	r, caller := behindAClose(t)
	caller.Send("?") // one byte finds the server gone, and counts for no more than a keep-alive probe
	for minute := range 10 {
		if open := r.Group.Conns() > 0; open && minute > 8 || !open && minute < 6 {
			t.Fatalf("after %d minutes the proxy has %d connections", minute, r.Group.Conns())
		}
		for range 6 {
			r.Advance(10 * time.Second)
		}
	}
}

package stage_test

import (
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

const upgrade = "GET / HTTP/1.1\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n"

func TestTunnelsAndUpgradesShareTheirBound(t *testing.T) {
	r := rig.New(t, rig.Config{})
	e := r.Endpoint()
	s := r.Service(endpoints.ProtocolAuto, "pool.maxTunnels=2", e)
	raw := s.Call("\x00")
	rawServer := e.Receive("\x00")
	upgraded := s.Call(upgrade)
	upgradedServer := e.Receive(upgrade)
	upgradedServer.Relay("HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n", upgraded)

	s.Call("\x01")
	r.Advance(time.Millisecond)
	s.Call(upgrade)
	e.ExpectNoDial()
	s.Call(rig.Get("a"))
	e.Receive(rig.Get("a"))

	upgraded.Reset()
	e.Receive("\x01")
	e.ExpectNoDial()
	raw.Close()
	rawServer.Close()
	e.Receive(upgrade)
}

func TestRefusalNamesTheLimitThatWasHit(t *testing.T) {
	for limit, request := range map[string]string{"pool.maxConnections": rig.Get("a"), "pool.maxDialing": rig.Get("a"), "pool.maxTunnels": upgrade} {
		r, s, e := rig.HTTP(t, limit+"=1 pool.maxPending=1")
		if limit == "pool.maxDialing" {
			e.Blackhole()
		}
		s.Call(request)
		waiter := s.Call(request)
		full := s.Call(request).ExpectRefusal(fault.QueueFull)
		r.Advance(5 * time.Second)
		late := waiter.ExpectRefusal(fault.QueueTimeout)
		if !strings.HasSuffix(full, limit+", and the queue's is pool.maxPending (queue_full)\n") ||
			!strings.HasSuffix(late, limit+", and the queue's is pool.pendingTimeout (queue_timeout)\n") {
			t.Errorf("%s: got %q and %q", limit, full, late)
		}
	}
}

func TestEndpointThatHangsLeavesRoomForAnotherService(t *testing.T) {
	const limit = 256
	r := rig.New(t, rig.Config{MaxConnections: limit})
	hung, well := r.Endpoint(), r.Endpoint()
	hog, other := r.Service(endpoints.ProtocolHTTP, "", hung), r.Service(endpoints.ProtocolHTTP, "", well)
	var callers []*rig.Peer
	for r.Group.Conns() < limit-limit/8 {
		callers = append(callers, hog.Call(rig.Get("a")))
	}
	r.Advance(time.Hour)
	for _, caller := range callers {
		caller.ExpectSilence()
	}
	if pool := hog.Figures().Pool; pool.Busy < limit/3 || pool.Waiting == 0 {
		t.Errorf("the pool has %+v", pool)
	}

	caller := other.Call(rig.Get("b"))
	well.Receive(rig.Get("b")).Relay(rig.OK("b"), caller)
	callers[len(callers)-1].ExpectRefusal(fault.OutOfResources)
	callers[len(callers)-2].ExpectSilence()
}

func TestWaiterGetsRoomThatComesFreeInAnotherService(t *testing.T) {
	const limit = 256
	r := rig.New(t, rig.Config{MaxConnections: limit})
	e := r.Endpoint()
	busy, other := r.Service(endpoints.ProtocolHTTP, "", e), r.Service(endpoints.ProtocolHTTP, "", r.Endpoint())
	var idlers []*rig.Peer
	for range limit / 2 {
		idlers = append(idlers, other.Dial())
	}
	for busy.Figures().Pool.Waiting < 3 {
		busy.Call(rig.Get("a")).CloseWrite() // which is no reason to drop it
		r.Settle()
	}
	for _, idler := range idlers {
		idler.Close()
	}
	r.Advance(20 * time.Millisecond)
	if figures := busy.Figures(); figures.Pool.Waiting != 0 || figures.Stats.Errors != [fault.Count]uint64{} {
		t.Errorf("the pool has %+v, after the errors %v", figures.Pool, figures.Stats.Errors)
	}
}

func TestFewIdleConnectionsOutlastTheirCallers(t *testing.T) {
	r, s, e := rig.HTTP(t, "")
	callers, servers := fill(s, e, 40)
	for i, server := range servers {
		server.Relay(rig.OK("a"), callers[i])
	}
	for _, step := range []struct{ leave, want int }{{0, 40}, {20, 20}, {40, 8}} {
		for _, caller := range callers[:step.leave] {
			caller.Close()
		}
		r.Advance(time.Second)
		if idle := s.Figures().Pool.Idle; idle != step.want {
			t.Errorf("%d are idle after %d callers have left, want %d", idle, step.leave, step.want)
		}
	}
}

func TestResetFreesTheSlotOfAPausedDownloadAndSoonItsCaller(t *testing.T) {
	r, s, e := rig.HTTP(t, "pool.maxConnections=1")
	s.Call(rig.Get("a"))
	server := e.Receive(rig.Get("a"))
	server.Send("HTTP/1.1 200 OK\r\nContent-Length: 1000000000\r\n\r\n")
	server.Fill(make([]byte, 1<<16))
	server.Reset()
	if pool := s.Figures().Pool; pool.Slots+pool.Busy != 0 {
		t.Errorf("the pool has %+v", pool)
	}
	for range 15 { // in steps, since a late acknowledgement is progress
		r.Advance(time.Second)
	}
	if n := r.Group.Conns(); n != 0 {
		t.Errorf("%d connections are left", n)
	}
}

func TestIdleLinkMakesWayForATunnelOrAHandshakeThatGoesUnanswered(t *testing.T) {
	for name, opening := range map[string]string{"a tunnel": "\x00", "HTTP/2": "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"} {
		t.Run(name, func(t *testing.T) {
			r := rig.New(t, rig.Config{})
			e := r.Endpoint()
			s := r.Service(endpoints.ProtocolAuto, "", e)
			caller := s.Call(rig.Get("a"))
			server := e.Receive(rig.Get("a"))
			server.Relay(rig.OK("a"), caller)
			caller.Close()
			s.Call(opening)
			r.Advance(250 * time.Millisecond)
			server.ExpectFIN()
		})
	}
}

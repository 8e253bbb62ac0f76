package routing

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/stage"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

// mirror sends all to v1, and copies to v2.
func (s *scene) mirror() *scene {
	s.web.SetRules(endpoints.Rule{Backends: s.v1.Only(), Filters: []endpoints.Filter{{Mirror: &endpoints.Mirror{Service: s.v2.ID, Numerator: 1, Denominator: 1}}}})
	return s
}

func (s *scene) expectDrops(t *testing.T, want uint64) {
	t.Helper()
	if got := s.v2.Figures().Stats.Counts[stats.CopiesDropped]; got != want {
		t.Errorf("%d copies were dropped, want %d", got, want)
	}
}

func TestMirrorGetsTheRequestAndItsReplyGoesNowhere(t *testing.T) {
	s := newScene(t, "").mirror()
	caller := s.web.Call(rig.Post("a"))
	server, mirror := s.v1.pod.Receive(rig.Post("a")), s.v2.pod.Receive(rig.Post("a"))
	mirror.Send(rig.Reply(500, "mirror"))
	caller.ExpectSilence()
	server.Relay(rig.OK("real"), caller)
	caller.Relay(rig.Post("b"), server)
	mirror.Expect(rig.Post("b"))
	if counts := s.v2.Figures().Stats.Requests; counts != [6]uint64{5: 1} {
		t.Errorf("the mirror's requests are %v", counts)
	}
	s.expectDrops(t, 0)
}

func TestCopyHasTheChangesOfTheFiltersBeforeIt(t *testing.T) {
	s := newScene(t, "")
	s.web.SetRules(endpoints.Rule{
		Filters:  []endpoints.Filter{{RequestHeaders: setting("A", "1")}, {Mirror: &endpoints.Mirror{Service: s.v2.ID, Numerator: 1, Denominator: 1}}},
		Backends: []endpoints.RuleBackend{{Service: s.v1.ID, Weight: 1, Filters: []endpoints.Filter{{RequestHeaders: setting("B", "2")}}}},
	})
	s.web.Call("GET / HTTP/1.1\r\n\r\n")
	s.v1.pod.Receive("GET / HTTP/1.1\r\nA: 1\r\nB: 2\r\n\r\n")
	s.v2.pod.Receive("GET / HTTP/1.1\r\nA: 1\r\n\r\n")
}

func TestCopyIsSentOnlyOnceTheRequestIsWhole(t *testing.T) {
	const start = "POST / HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n"
	rest := fmt.Sprintf("%x\r\n%s\r\n0\r\n\r\n", 100<<10, strings.Repeat("x", 100<<10))
	s := newScene(t, "").mirror()
	caller, leaving := s.web.Call(start), s.web.Dial()
	server := s.v1.pod.Receive(start)
	leaving.Send(start)
	s.v1.pod.Receive(start)
	leaving.Reset()
	s.v2.pod.ExpectNoDial()
	caller.Relay(rest, server)
	s.v2.pod.Receive(start + rest)
	s.expectDrops(t, 1)
}

func TestMirrorInAnyTroubleLeavesTheRealRequestsAlone(t *testing.T) {
	for name, trouble := range map[string]func(*scene){
		"it refuses":          func(s *scene) { s.v2.pod.Stop() },
		"it takes no dial":    func(s *scene) { s.v2.pod.Blackhole() },
		"it never answers":    func(*scene) {},
		"it has no endpoints": func(s *scene) { s.v2.SetEndpoints() },
		"it is at its bound":  func(s *scene) { s.v2.SetPolicy("pool.maxConnections=1 pool.maxStreams=1") },
		"it is gone":          func(s *scene) { s.v2.Remove() },
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, "").mirror()
			trouble(s)
			caller := s.web.Call(rig.Get("a"))
			server := s.v1.pod.Receive(rig.Get("a"))
			client := s.web.Dial().Client()
			client.Say(get(1, "/"))
			session := s.v1.hear(get(1, "/"))
			for id := 1; id < 9; id += 2 {
				server.Relay(rig.OK("a"), caller)
				caller.Relay(rig.Get("a"), server)
				session.Pass(client, ok(id))
				client.Pass(session, get(id+2, "/"))
			}
			server.Relay(rig.OK("a"), caller)
			session.Pass(client, ok(9))
			s.Advance(route.MirrorTimeout)
			caller.ExpectSilence()
			client.HearNothing()
		})
	}
}

func TestCopiesLeaveHalfOfABoundToTheMirrorsOwnCallers(t *testing.T) {
	s := newScene(t, "").mirror()
	s.v2.SetPolicy("pool.maxConnections=2")
	s.web.Call(rig.Get("a"))
	s.v2.pod.Receive(rig.Get("a"))
	s.web.Call(rig.Get("b"))
	s.expectDrops(t, 1)
	s.v2.Call(rig.Get("real"))
	s.v2.pod.Receive(rig.Get("real"))
}

func TestShutdownWaitsForNoCopy(t *testing.T) {
	s := newScene(t, "").mirror()
	s.web.Call(rig.Get("a"))
	mirror := s.v2.pod.Receive(rig.Get("a"))
	s.BeginShutdown()
	mirror.ExpectFIN()
}

func TestCopyOutlivesItsCaller(t *testing.T) {
	s := newScene(t, "").mirror()
	caller := s.web.Dial().Client()
	frames := []string{rpc(1, "/shop/Buy"), "data 1 order", "headers 1 sum=1 end"}
	caller.Say(frames...)
	s.v1.hear(frames...).Pass(caller, "headers 1 :status=200 grpc-status=0 end")
	caller.Close()
	mirror := s.v2.hear(frames...)
	mirror.Say("headers 1 :status=200", "data 1 receipt", "headers 1 grpc-status=13 end")
	if counts := s.v2.Figures().Stats.Requests; counts != [6]uint64{5: 1} {
		t.Errorf("the mirror's requests are %v", counts)
	}
}

func TestFrozenMirrorHoldsUpNoPing(t *testing.T) {
	s := newScene(t, "").mirror()
	caller := s.web.Dial().Client()
	caller.Say(get(1, "/"))
	server, mirror := s.v1.hear(get(1, "/")), s.v2.hear(get(1, "/"))
	server.Pass(caller, ok(1))
	s.Advance(time.Second)
	caller.Say("ping")
	server.Hear("probe")
	mirror.HearNothing()
}

func TestLargeRequestIsNotCopied(t *testing.T) {
	s := newScene(t, "").mirror()
	start := fmt.Sprintf("POST / HTTP/1.1\r\nContent-Length: %d\r\n\r\n", stage.MaxMirroredBody+1)
	caller := s.web.Call(start)
	server := s.v1.pod.Receive(start)
	for range stage.MaxMirroredBody >> 15 {
		caller.Relay(strings.Repeat("x", 1<<15), server)
	}
	caller.Relay("x", server)
	s.v2.pod.ExpectNoDial()
	s.expectDrops(t, 1)
}

func TestCopiesLeaveRoomForRealRequests(t *testing.T) {
	large := rig.Get(strings.Repeat("a", 8<<10))
	for name, limits := range map[string]rig.Config{"connections": {MaxConnections: 20 * 32}, "memory": {BufferLimit: 20 * 8 * len(large)}} {
		t.Run(name, func(t *testing.T) {
			s := sceneOf(rig.New(t, limits), "").mirror()
			caller := s.web.Call(large)
			server := s.v1.pod.Receive(large)
			for range 100 {
				server.Relay(rig.OK("a"), caller)
				caller.Relay(large, server)
			}
			if slots := s.v2.Figures().Pool.Slots; slots != 20 {
				t.Errorf("a mirror that never answers has %d copies", slots)
			}
			s.web.Call(rig.Get("b"))
			s.v1.pod.Receive(rig.Get("b"))

			for range 2 { // their timeout, and their drain
				s.Advance(route.MirrorTimeout)
			}
			s.v2.SetEndpoints(s.Endpoint())
			before := s.v2.Figures().Stats.Counts[stats.CopiesDropped]
			s.web.Call(rig.Get("c"))
			s.expectDrops(t, before)
		})
	}
}

package proxy_test

import (
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

const ms = time.Millisecond

func detecting(t *testing.T, policy string) (*rig.Rig, *rig.Listener, *rig.Endpoint) {
	r := rig.New(t, rig.Config{})
	e := r.Endpoint()
	return r, r.Service(endpoints.ProtocolAuto, policy, e), e
}

func expectTunnels(t *testing.T, s *rig.Listener, want uint64) {
	t.Helper()
	if got := s.Figures().Stats.Counts[stats.Tunnels]; got != want {
		t.Errorf("%d connections became tunnels, want %d", got, want)
	}
}

func TestServerThatSpeaksFirstIsHeardAfterFiveMilliseconds(t *testing.T) {
	r, s, e := detecting(t, "")
	caller := s.Dial()
	r.Advance(4 * ms)
	e.ExpectNoDial()
	r.Advance(ms)
	server := e.Accept()
	server.Relay("220 ready\r\n", caller)
	caller.Relay("GET / HTTP/1.1\r\nnot: parsed\n\x00", server)
	expectTunnels(t, s, 1)
}

func TestServiceThatAnswersHTTPIsDialledLaterForASilentCaller(t *testing.T) {
	r, s, e := detecting(t, "")
	caller := s.Call(rig.Get("a"))
	e.Receive(rig.Get("a")).Relay(rig.OK("a"), caller)
	for _, wait := range []time.Duration{50 * ms, 5 * ms} {
		caller = s.Dial()
		r.Advance(wait - ms)
		e.ExpectNoDial()
		r.Advance(ms)
		e.Accept().Relay("220 ready\r\n", caller)
		r.Advance(2 * time.Second)
	}
}

func TestLateHTTPCallerUsesTheConnectionThatWasDialledForIt(t *testing.T) {
	r, s, e := detecting(t, "")
	caller := s.Dial()
	r.Advance(time.Second)
	server := e.Accept()
	caller.Relay(rig.Get("a"), server)
	server.Relay(rig.OK("a"), caller)
	e.ExpectNoDial()
	expectTunnels(t, s, 0)
}

func TestSpeculativeConnectionCannotWidenTheBound(t *testing.T) {
	r, s, e := detecting(t, "pool.maxConnections=1")
	s.Call(rig.Get("busy"))
	e.Receive(rig.Get("busy"))
	late := s.Dial()
	r.Advance(5 * ms)
	spare := e.Accept()
	late.Send(rig.Get("late"))
	spare.ExpectFIN()
	e.ExpectNoDial()
}

func TestWhatIsNotHTTPIsTunnelledWithoutAWait(t *testing.T) {
	for name, first := range map[string]string{
		"TLS":        "\x16\x03\x01\x02\x00\x01",
		"PostgreSQL": "\x00\x00\x00\x08\x04\xd2\x16\x2f",
		"Redis":      "*1\r\n$4\r\nPING\r\n",
		"inline GET": "GET key\r\n",
		"RTSP":       "OPTIONS * RTSP/1.0\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			_, s, e := detecting(t, "")
			caller := s.Call(first)
			e.Receive(first).Relay("reply", caller)
			expectTunnels(t, s, 1)
		})
	}
}

func TestCallerThatStopsShortOfALineIsTunnelled(t *testing.T) {
	for first, wait := range map[string]time.Duration{"x": 5 * ms, "GE": 100 * ms} {
		r, s, e := detecting(t, "")
		caller := s.Call(first)
		r.Advance(wait)
		e.Receive(first).Relay("reply", caller)
	}
}

func TestRequestSentByteByByteIsStillHTTP(t *testing.T) {
	r, s, e := detecting(t, "")
	caller := s.Dial()
	for _, c := range []byte(rig.Get("a")) {
		caller.Send(string(c))
		r.Advance(50 * ms)
	}
	e.Receive(rig.Get("a")).Relay(rig.OK("a"), caller)
	expectTunnels(t, s, 0)
}

func TestRefusedDialIsNamedToAnHTTPCallerAndResetsASilentOne(t *testing.T) {
	r, s, e := detecting(t, "")
	e.Stop()
	late, silent := s.Dial(), s.Dial()
	r.Advance(5 * ms)
	late.Send(rig.Get("a"))
	late.ExpectRefusal(fault.ConnectRefused)
	r.Advance(245 * ms)
	silent.ExpectReset()
	if n := s.Figures().Stats.Errors[fault.ConnectRefused]; n != 2 {
		t.Errorf("%d errors were counted for two callers", n)
	}
}

func TestCallerThatConnectsAndClosesReachesTheEndpoint(t *testing.T) {
	_, s, e := detecting(t, "")
	s.Dial().Close()
	e.Accept().ExpectFIN()
}

package h2relay_test

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

const goingAway = "goaway 2147483647 NO_ERROR"

func TestCallerIsGreetedOnlyOnceAnEndpointHasGreeted(t *testing.T) {
	s := newScene(t, "")
	s.caller.Say("ping")
	accepted := s.endpoint.Accept()
	s.Advance(time.Minute)
	s.caller.ExpectSilence()
	server := accepted.Server()
	s.caller.Hear("ping ack")
	s.caller.Pass(server, rpc(1))
	s.endpoint.ExpectNoDial()
}

func TestCallerThatNoEndpointTakesIsClosedUngreetedUnlessItAsksWhy(t *testing.T) {
	s := newScene(t, "")
	s.endpoint.Stop()
	s.caller.Flush()
	asking := s.service.Dial().Client()
	asking.Flush()
	asking.Say(get(1))
	asking.Hear("headers 1 :status=502 ...connection_refused...")
	s.Advance(250 * ms)
	s.caller.ExpectFIN()
	if n := s.service.Figures().Stats.Errors[fault.ConnectRefused]; n != 3 {
		t.Errorf("%d failures were counted, want two probes and a request", n)
	}
}

func TestCallerIsGreetedIfItsProbeFindsOneEndpointDownAndTheOtherBusy(t *testing.T) {
	s := newScene(t, "pool.maxStreams=1")
	s.begin(get(1))
	down := s.Endpoint()
	down.Stop()
	s.service.SetEndpoints(s.endpoint, down)
	second := s.service.Dial().Client()
	second.Say("ping")
	second.Hear("ping ack")
	if figures := s.service.Figures(); figures.Pool.Waiting > 0 {
		t.Errorf("the probe has a place in the queue: %+v", figures.Pool)
	}
}

func TestCallOnAChannelThatWasGreetedWhileDialsWereBusyIsRefusedSoThatItCanWait(t *testing.T) {
	s := newScene(t, "pool.maxDialing=1")
	s.caller.Flush()
	dialling := s.endpoint.Accept()
	second := s.service.Dial().Client()
	second.Say("ping")
	second.Hear("ping ack")
	s.endpoint.Stop()
	dialling.Close()
	second.Say(rpc(1))
	second.Hear(goingAway, "ping", "reset 1 REFUSED_STREAM")
}

func TestFirstStreamFollowsTheProbe(t *testing.T) {
	r := rig.New(t, rig.Config{})
	all := []*rig.Endpoint{r.Endpoint(), r.Endpoint(), r.Endpoint()}
	caller := r.Service(endpoints.ProtocolAuto, "balancer.algorithm=RoundRobin", all...).Dial().Client()
	caller.Flush()
	caller.Say(get(1))
	_, accepted := r.AcceptAny(all...)
	accepted.Server().Hear(get(1))
	for _, e := range all {
		e.ExpectNoDial()
	}
}

func TestGoAwayReachesTheCallerOnlyWhenNoEndpointIsLeft(t *testing.T) {
	r := rig.New(t, rig.Config{})
	a, b := r.Endpoint(), r.Endpoint()
	caller := r.Service(endpoints.ProtocolAuto, "", a, b).Dial().Client()
	caller.Flush()
	for _, id := range []int{1, 3} {
		e, accepted := r.AcceptAny(a, b)
		server := accepted.Server()
		caller.Say(rpc(id), fmt.Sprintf("data %d m end", id))
		server.Hear(rpc(1), "data 1 m end")
		server.Say(ok(1))
		caller.Hear(ok(id))
		caller.HearNothing()
		e.Stop()
		server.Say("goaway 1 NO_ERROR")
	}
	caller.Hear(goingAway)
}

func TestCallerThatChoseThePodGetsItsGoAwayAtOnce(t *testing.T) {
	s := newScene(t, "")
	s.service.Pin()
	server := s.begin(rpc(1), "data 1 m end")
	server.Say("goaway 1 NO_ERROR")
	s.caller.Hear(goingAway, "ping")
	server.Pass(s.caller, ok(1))
	s.endpoint.ExpectNoDial()
}

func TestCallThatFindsNoEndpointOnAReadyChannelIsRefusedSoThatItCanWait(t *testing.T) {
	s := newScene(t, "")
	server := s.begin(rpc(1), "data 1 m end")
	server.Pass(s.caller, ok(1))
	s.Advance(30 * time.Second)
	server.Hear("goaway 0 NO_ERROR") // for being idle
	s.endpoint.Stop()
	s.caller.Say(rpc(3))
	s.caller.Hear(goingAway, "ping", "reset 3 REFUSED_STREAM")
}

func TestExtendedConnectIsOfferedOnlyIfTheEndpointOffersIt(t *testing.T) {
	const webSocket = "headers 1 :method=CONNECT :protocol=websocket :scheme=http :path=/ :authority=test"
	s := newScene(t, "")
	s.caller.Flush()
	server := s.endpoint.Accept().Server(http2.Setting{ID: http2.SettingEnableConnectProtocol, Val: 1})
	s.caller.Pass(server, webSocket)
	server.Pass(s.caller, "headers 1 :status=200", "data 1 hello")
	s.caller.Pass(server, "data 1 hi")

	other := s.service.Dial().Client()
	other.Say(webSocket)
	plain := s.endpoint.Accept().Server()
	other.Hear("headers 1 :status=400 ...extended CONNECT...")
	plain.HearNothing()
	if !s.caller.OfferedConnect || other.OfferedConnect {
		t.Errorf("it was offered: %t and %t", s.caller.OfferedConnect, other.OfferedConnect)
	}
}

func TestPingAfterSilenceIsAnsweredOnlyWhenTheOtherSideIsHeard(t *testing.T) {
	s := newScene(t, "")
	server := s.begin(rpc(1))
	server.Pass(s.caller, "headers 1 :status=200")
	s.caller.Say("ping") // as gRPC does to measure bandwidth
	s.caller.Hear("ping ack")
	server.Say("ping")
	server.Hear("ping ack")

	s.Advance(time.Second)
	s.caller.Say("ping")
	server.Hear("probe")
	s.caller.HearNothing()
	server.Say("window 1 1")
	s.caller.Hear("ping ack")

	server.Say("ping")
	s.caller.Hear("ping")
	server.HearNothing()
	if err := s.caller.Framer.WritePing(true, [8]byte([]byte("is-alive"))); err != nil {
		t.Fatal(err)
	}
	s.caller.Flush()
	server.Hear("ping ack")
}

func TestFailedCallWhoseCallerTakesNoMoreIsReset(t *testing.T) {
	s := newScene(t, "")
	s.caller = s.service.Dial().Client(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0})
	server := s.begin(rpc(1))
	server.Say("headers 1 :status=200", "data 1 held")
	server.Reset()
	s.caller.Hear("headers 1 :status=200")
	s.Advance(5 * time.Second)
	s.caller.Hear("reset 1 INTERNAL_ERROR")
}

func TestFrozenEndpointEndsOnlyItsOwnStreams(t *testing.T) {
	r := rig.New(t, rig.Config{})
	a, b := r.Endpoint(), r.Endpoint()
	caller := r.Service(endpoints.ProtocolAuto, "balancer.algorithm=RoundRobin", a, b).Dial().Client()
	caller.Say(rpc(1), rpc(3))
	b.Accept().Server().Hear(rpc(1))
	well := a.Accept().Server()
	well.Hear(rpc(1))
	caller.Say("ping")
	caller.HearNothing()
	for range 7 {
		well.Say("window 1 1")
		r.Advance(5 * time.Second)
	}
	caller.Hear("ping ack", "headers 1 ...grpc-status=14...keepalive... end", "reset 1 NO_ERROR")
	well.Say(ok(1))
	caller.Hear(ok(3))
}

func TestPingOnAChannelWhoseSessionHasExpiredStillNeedsAnEndpoint(t *testing.T) {
	s := newScene(t, "")
	s.begin(get(1)).Pass(s.caller, ok(1))
	s.Advance(30 * time.Second)
	s.caller.Say("ping")
	accepted := s.endpoint.Accept()
	s.caller.HearNothing()
	accepted.Server()
	s.caller.Hear("ping ack")
}

func TestCallersOfAnEndpointThatHangsGiveWayToAnotherServices(t *testing.T) {
	const limit = 256
	s := sceneOf(rig.New(t, rig.Config{MaxConnections: limit}), "")
	var last *rig.H2
	for s.Group.Conns() < limit-limit/8 {
		last = s.service.Dial().Client()
		last.Say(get(1))
	}
	well := s.Endpoint()
	s.Service(endpoints.ProtocolHTTP, "", well).Call(rig.Get("a"))
	well.Receive(rig.Get("a"))
	last.Hear("headers 1 :status=503 ...", "data 1 ... end", "goaway 1 NO_ERROR")
	last.ExpectFIN()
}

func TestPingsThatWaitForTheGreetingAreEachAnsweredOnceAtShutdown(t *testing.T) {
	s := newScene(t, "")
	s.caller.Say("ping", "ping")
	s.BeginShutdown()
	s.caller.Hear("ping ack", "ping ack", goingAway, "ping")
}

func TestProbeThatLeavesASlowDialCountsNoRetry(t *testing.T) {
	r := rig.New(t, rig.Config{})
	both := []*rig.Endpoint{r.Endpoint(), r.Endpoint()}
	s := r.Service(endpoints.ProtocolHTTP2, "", both...)
	caller := s.Dial().Client()
	caller.Say("ping")
	_, slow := r.AcceptAny(both...)
	r.Advance(time.Second)
	r.AcceptAny(both...)
	server := slow.Server()
	caller.Hear("ping ack")
	caller.Pass(server, get(1))
	if n := s.Figures().Stats.Counts[stats.Retries]; n != 0 {
		t.Errorf("%d retries were counted for a request that was sent once", n)
	}
}

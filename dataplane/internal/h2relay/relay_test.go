package h2relay_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

const ms = time.Millisecond

func get(id int) string {
	return fmt.Sprintf("headers %d :method=GET :scheme=http :path=/ :authority=test end", id)
}

func post(id int) string {
	return fmt.Sprintf("headers %d :method=POST :scheme=http :path=/ :authority=test", id)
}

// rpc is the head of a gRPC call.
func rpc(id int) string { return post(id) + " content-type=application/grpc te=trailers" }

func ok(id int) string { return fmt.Sprintf("headers %d :status=200 end", id) }

// scene is one caller and one endpoint.
type scene struct {
	*rig.Rig
	service  *rig.Listener
	endpoint *rig.Endpoint
	caller   *rig.H2
}

func newScene(t *testing.T, policy string) *scene { return sceneOf(rig.New(t, rig.Config{}), policy) }

func sceneOf(r *rig.Rig, policy string) *scene {
	s := &scene{Rig: r, endpoint: r.Endpoint()}
	s.service = r.Service(endpoints.ProtocolAuto, policy, s.endpoint)
	s.caller = s.service.Dial().Client()
	return s
}

// begin sends the first frames, and returns the server that receives them.
func (s *scene) begin(frames ...string) *rig.H2 {
	s.caller.Say(frames...)
	server := s.endpoint.Accept().Server()
	server.Hear(frames...)
	return server
}

func TestMessagesPassFieldForField(t *testing.T) {
	s := newScene(t, "")
	server := s.begin(post(1)+" cookie=a cookie=b authorization!=secret x-empty=", "data 1 one")
	server.Pass(s.caller, "headers 1 :status=100", "headers 1 :status=103 link=</a>", "headers 1 :status=200 set-cookie!=x b=1 a=2 b=3", "data 1 early")
	s.caller.Pass(server, "data 1 two", "headers 1 x-sum=1 end")
	server.Pass(s.caller, "data 1 late", "headers 1 x-sum=2 end")

	s.caller.Pass(server, get(3))
	server.Pass(s.caller, ok(3))
	if got := s.service.Figures(); got.Stats.Requests[2] != 2 || got.Pool.Idle != 1 {
		t.Errorf("%v requests were counted, and the pool has %+v", got.Stats.Requests, got.Pool)
	}
}

func TestLargeHeadsAndTrailersPassAcrossContinuationFrames(t *testing.T) {
	big := " x-big=" + strings.Repeat("~", 60<<10)
	s := newScene(t, "")
	server := s.begin(rpc(1)+big, "data 1 m end")
	server.Pass(s.caller, "headers 1 :status=200"+big, "headers 1 grpc-status=9"+big[:32<<10]+" end")
}

func TestTrailersOnlyReplyStaysOneBlock(t *testing.T) {
	s := newScene(t, "")
	server := s.begin(rpc(1), "data 1 m end")
	server.Pass(s.caller, "headers 1 :status=200 content-type=application/grpc grpc-status=5 end")
	s.caller.HearNothing()
}

func TestFramesMayArriveAByteAtATime(t *testing.T) {
	s := newScene(t, "")
	frames := []string{post(1), "data 1 body", "headers 1 x-sum=1 end"}
	s.caller.Write(frames...)
	for _, c := range s.caller.Unsent() {
		s.caller.Send(string([]byte{c}))
	}
	s.endpoint.Accept().Server().Hear(frames...)
}

func TestEachStreamOfOneCallerIsBalancedByItself(t *testing.T) {
	s := newScene(t, "balancer.algorithm=RoundRobin")
	all := []*rig.Endpoint{s.endpoint, s.Endpoint(), s.Endpoint()}
	s.service.SetEndpoints(all...)
	s.caller.Say(get(1), get(3), get(5), get(7), get(9), get(11))
	for _, e := range all {
		e.Accept().Server().Hear(get(1), get(3))
		e.ExpectNoDial()
	}
}

func TestCallersOfATrustedServerShareAConnectionAndGetTheirOwnReplies(t *testing.T) {
	s := newScene(t, "pool.sharing=Always")
	server := s.begin(get(1))
	other := s.service.Dial().Client()
	other.Say(get(1))
	server.Hear(get(3))
	server.Say("headers 3 :status=404 end", ok(1))
	other.Hear("headers 1 :status=404 end")
	s.caller.Hear(ok(1))
}

func TestAnotherConnectionOpensAtThePeersStreamLimit(t *testing.T) {
	s := newScene(t, "pool.maxConnections=2")
	limit := http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: 40}
	for id := 1; id < 2*81; id += 2 {
		s.caller.Write(get(id))
	}
	s.caller.Flush()
	var server *rig.H2
	for range 2 {
		server = s.endpoint.Accept().Server(limit)
		for id := 1; id < 2*40; id += 2 {
			server.Hear(get(id))
		}
		server.HearNothing()
	}
	s.endpoint.ExpectNoDial()
	server.Say(ok(1))
	server.Hear(get(81))
}

func TestMaxStreamsBoundsAnEndpointsWork(t *testing.T) {
	s := newScene(t, "pool.maxStreams=2 pool.maxPending=1")
	server := s.begin(get(1), get(3))
	s.caller.Say(get(5), get(7))
	s.caller.Hear("headers 7 :status=503 ...connection_limit_reached...", "data 7 weir: ... end")
	server.HearNothing()
	server.Pass(s.caller, ok(3))
	server.Hear(get(5))
}

func TestIdleSessionMovesToTheLoopThatNeedsIt(t *testing.T) {
	s := sceneOf(rig.New(t, rig.Config{Loops: 2}), "pool.maxConnections=1 pool.sharing=Always")
	server := s.begin(get(1))
	other := s.service.Dial().Client()
	other.Say(get(1))
	server.Pass(s.caller, ok(1))
	server.Hear(get(3))
	server.Say(ok(3))
	other.Hear(ok(1))
}

func TestEitherVersionIsServedOnAPortThatIsDeclaredHTTP(t *testing.T) {
	for _, declared := range []endpoints.Protocol{endpoints.ProtocolHTTP, endpoints.ProtocolHTTP2} {
		r := rig.New(t, rig.Config{})
		e := r.Endpoint()
		service := r.Service(declared, "", e)
		silent := service.Dial()
		r.Advance(time.Hour)
		e.ExpectNoDial()
		silent.Client().Say(get(1))
		e.Accept().Server().Hear(get(1))
		service.Call(rig.Get("a"))
		e.Receive(rig.Get("a"))
	}
}

func TestSlowCallerIsBalancedThoughItsServerSpokeFirst(t *testing.T) {
	const settings = "\x00\x00\x00\x04\x00\x00\x00\x00\x00"
	s := newScene(t, "")
	s.Advance(5 * ms)
	eager := s.endpoint.Accept()
	eager.Send(settings)
	s.Advance(900 * ms)
	s.begin(get(1))
	eager.ExpectFIN()

	silent := s.service.Dial()
	s.Advance(5 * ms)
	s.endpoint.Accept().Send(settings)
	s.Advance(time.Second)
	silent.Expect(settings)
}

// pour sends data for as long as the proxy gives window, and returns the total on the stream.
func pour(from *rig.H2, id, sent int) int {
	for {
		from.HearNothing()
		n := min(65535+from.Credit[uint32(id)]-sent, 16<<10)
		if n == 0 || sent > 8<<20 {
			return sent
		}
		from.Say(fmt.Sprintf("data %d %s", id, strings.Repeat("x", n)))
		sent += n
	}
}

// drink reads n bytes of a stream's data, and gives window for them if asked.
func drink(t *testing.T, to *rig.H2, id, n int, giveWindow bool) {
	t.Helper()
	for n > 0 {
		data, ok := strings.CutPrefix(to.Next(), fmt.Sprintf("data %d ", id))
		n -= len(data)
		if !ok || n < 0 {
			t.Fatalf("received %.80q with %d bytes to come", data, n)
		}
		if giveWindow {
			to.Say(fmt.Sprintf("window %d %d", id, len(data)))
		}
	}
}

func TestStalledStreamSlowsItsWriterAndHoldsUpNoOther(t *testing.T) {
	for _, way := range []string{"upload", "download"} {
		t.Run(way, func(t *testing.T) {
			s := newScene(t, "")
			server := s.begin(post(1), post(3))
			server.Pass(s.caller, "headers 1 :status=200", "headers 3 :status=200")
			writer, reader := s.caller, server
			if way == "download" {
				writer, reader = reader, writer
			}
			sent := pour(writer, 1, 0)
			if sent > 65535+256<<10 {
				t.Fatalf("the proxy took %d bytes for a reader that takes 65535", sent)
			}
			writer.Say("headers 1 x-sum=1 end")
			drink(t, reader, 1, 65535, false)
			writer.Pass(reader, "data 3 unhindered")

			reader.Say("window 1 1000")
			drink(t, reader, 1, sent-65535, true)
			reader.Hear("headers 1 x-sum=1 end")
		})
	}
}

func TestUploadThatTakesAServersWholeWindowHoldsUpNoNewStream(t *testing.T) {
	starve := func(policy string) (*scene, *rig.H2) {
		s := newScene(t, policy)
		s.caller.Say(post(1))
		peer := s.endpoint.Accept()
		peer.Expect(http2.ClientPreface)
		server := peer.Greet()
		peer.Send(string(server.Unsent()[:9])) // its SETTINGS, and no more window
		server.Hear(post(1))
		pour(s.caller, 1, 0)
		drink(t, server, 1, 65535, false)
		return s, server
	}
	s, starved := starve("pool.sharing=Always")
	other := s.service.Dial().Client()
	other.Say(post(1), "data 1 unhindered")
	second := s.endpoint.Accept().Server()
	second.Hear(post(1), "data 1 unhindered")
	starved.Say("window 0 1", "window 1 1") // which it uses up at once
	s.caller.Pass(second, get(3))

	s, _ = starve("")
	s.caller.Say(get(3))
	s.endpoint.Accept().Server().Hear(get(1))

	s, starved = starve("pool.maxConnections=1")
	s.caller.Pass(starved, get(3)) // as a last resort

	s, starved = starve("")
	starved.Say("window 0 1")
	s.caller.Pass(starved, get(3))
}

func TestLongTransferOutrunsEveryWindow(t *testing.T) {
	s := newScene(t, "")
	s.caller = s.service.Dial().Client(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1 << 30})
	server := s.begin(get(1))
	server.Pass(s.caller, "headers 1 :status=200")
	piece := "data 1 " + strings.Repeat("x", 16<<10)
	for sent := 16 << 10; sent <= 20<<20; sent += 16 << 10 {
		server.HearNothing()
		if sent > 65535+min(server.Credit[0], server.Credit[1]) {
			t.Fatalf("no window after %d bytes", sent)
		}
		server.Pass(s.caller, piece)
	}
}

func TestReplyThatWaitsForWindowFreesItsSlotAndIsNotLost(t *testing.T) {
	s := newScene(t, "")
	s.caller = s.service.Dial().Client(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0})
	server := s.begin(get(1))
	server.Say("headers 1 :status=200", "data 1 whole end")
	server.Reset()
	s.endpoint.Accept().Server() // which shows that the caller still has an endpoint
	if pool := s.service.Figures().Pool; pool.Slots != 0 {
		t.Errorf("the pool has %+v", pool)
	}
	s.caller.Hear("headers 1 :status=200")
	s.caller.Say("window 1 2")
	s.caller.Hear("data 1 wh")
	if err := s.caller.Framer.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 100}); err != nil {
		t.Fatal(err)
	}
	s.caller.Flush()
	s.caller.Hear("data 1 ole end")
}

func TestServersResetStaysBehindItsDataUnlessTheCallerStalls(t *testing.T) {
	s := newScene(t, "")
	s.caller = s.service.Dial().Client(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0})
	server := s.begin(get(1), get(3))
	server.Pass(s.caller, "headers 1 :status=200", "headers 3 :status=200")
	server.Say("data 1 part", "reset 1 INTERNAL_ERROR", "data 3 part", "reset 3 INTERNAL_ERROR")
	s.caller.HearNothing()
	s.caller.Say("window 1 100")
	s.caller.Hear("data 1 part", "reset 1 INTERNAL_ERROR")
	s.Advance(5 * time.Second)
	s.caller.Hear("reset 3 INTERNAL_ERROR")
}

func TestEarlyReplyEndsTheUploadOnlyIfTheServerSaysSo(t *testing.T) {
	s := newScene(t, "")
	server := s.begin(post(1), post(3))
	server.Pass(s.caller, ok(1), ok(3), "reset 3 NO_ERROR")
	s.caller.Say("data 3 crossed", "data 1 rest end")
	server.Hear("data 1 rest end")
	s.caller.HearNothing()
}

func TestSilentStreamLivesForAsLongAsItsEndpointAnswersProbes(t *testing.T) {
	s := newScene(t, "")
	server := s.begin(rpc(1), "data 1 m")
	for range 100 {
		s.Advance(10 * time.Second)
		server.Hear("probe")
		if err := server.Framer.WriteSettingsAck(); err != nil {
			t.Fatal(err)
		}
		server.Flush()
	}
	server.Pass(s.caller, "headers 1 :status=200")
}

func TestEndpointThatAnswersNoProbeGetsNoNewStreamsAndThenFails(t *testing.T) {
	s := newScene(t, "")
	s.begin(rpc(1)).Vanish()
	s.Advance(10 * time.Second)
	s.Advance(5 * time.Second)
	s.caller.Say(get(3))
	replacement := s.endpoint.Accept().Server()
	replacement.Hear(get(1))
	replacement.Say(ok(1))
	s.caller.Hear(ok(3))

	s.Advance(14 * time.Second)
	s.caller.HearNothing()
	s.Advance(time.Second)
	s.caller.Hear("headers 1 ...grpc-status=14...answers no probe... end", "reset 1 NO_ERROR")
}

func TestServerThatIsTooBusyForAProbeKeepsItsStreams(t *testing.T) {
	s := newScene(t, "")
	server := s.begin(get(1))
	s.Advance(10 * time.Second)
	server.Hear("probe")
	server.Acknowledge()
	for range 20 {
		s.Advance(time.Minute)
	}
	server.Pass(s.caller, ok(1))
}

func TestIdleSessionIsNotProbedAndClosesWithAGoAway(t *testing.T) {
	s := newScene(t, "")
	server := s.begin(get(1))
	server.Pass(s.caller, ok(1))
	s.Advance(29 * time.Second)
	server.HearNothing()
	s.Advance(time.Second)
	server.Hear("goaway 0 NO_ERROR")
	server.ExpectFIN()
}

func TestShutdownTakesStreamsThatAreOnTheirWayAndFinishesThem(t *testing.T) {
	s := newScene(t, "")
	server := s.begin(get(1))
	s.BeginShutdown()
	s.caller.Hear("goaway 2147483647 NO_ERROR", "ping")
	s.caller.Say(get(3), "ping ack", get(5))
	s.caller.Hear("goaway 3 NO_ERROR", "reset 5 REFUSED_STREAM")
	server.Hear(get(3))
	server.Pass(s.caller, ok(1), ok(3))
	s.caller.ExpectFIN()
}

func TestCallerIsSentAwayWhenItsAddressGoes(t *testing.T) {
	s := newScene(t, "")
	s.begin(get(1)).Pass(s.caller, ok(1))
	s.service.Remove()
	s.caller.Hear("goaway 2147483647 NO_ERROR", "ping")
	s.Advance(time.Second)
	s.caller.Hear("goaway 1 NO_ERROR")
	s.caller.ExpectFIN()
}

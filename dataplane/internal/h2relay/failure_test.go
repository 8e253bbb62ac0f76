package h2relay_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/grpc"
	"github.com/weirmesh/weir/dataplane/internal/health"
	"github.com/weirmesh/weir/dataplane/test/rig"
)

func TestGoAwayLetsTakenStreamsFinishAndReplaysTheRest(t *testing.T) {
	s := newScene(t, "retries.attempts=0")
	old := s.begin(rpc(1), "data 1 long", rpc(3), "data 3 unary end")
	old.Say("goaway 1 NO_ERROR")
	next := s.endpoint.Accept().Server()
	next.Hear(rpc(1), "data 1 unary end")
	next.Say(ok(1))
	s.caller.Hear(ok(3))

	s.caller.Pass(old, "data 1 more end")
	old.Pass(s.caller, ok(1))
	old.Hear("goaway 0 NO_ERROR")
	old.ExpectFIN()
}

func TestRefusedPostIsReplayedWholeButNotWithoutEnd(t *testing.T) {
	s := newScene(t, "retries.attempts=0")
	server := s.begin(post(1), "data 1 body", "headers 1 x-sum=1 end")
	for id := 3; id <= 9; id += 2 {
		server.Say(fmt.Sprintf("reset %d REFUSED_STREAM", id-2))
		server.Hear(post(id), fmt.Sprintf("data %d body", id), fmt.Sprintf("headers %d x-sum=1 end", id))
	}
	server.Say("reset 9 REFUSED_STREAM")
	s.caller.Hear("reset 1 REFUSED_STREAM")
}

func TestRefusalOfAnUploadThatIsNoLongerHeldReachesTheCaller(t *testing.T) {
	s := newScene(t, "")
	server := s.begin(post(1))
	drink(t, server, 1, min(pour(s.caller, 1, 0), 65535), false)
	server.Pass(s.caller, "reset 1 REFUSED_STREAM")
}

func TestLostConnectionRetriesAGetAndNotAPost(t *testing.T) {
	s := newScene(t, "")
	s.begin(get(1), post(3), "data 3 body end").Reset()
	s.caller.Hear("headers 3 :status=502 ...connection_terminated...", "data 3 ... end")
	next := s.endpoint.Accept().Server()
	next.Hear(get(1))
	next.HearNothing()
}

func TestReplyThatBreaksOffCannotPassForWhole(t *testing.T) {
	s := newScene(t, "")
	server := s.begin(get(1), rpc(3), "data 3 m end")
	server.Pass(s.caller, "headers 1 :status=200", "data 1 some", "headers 3 :status=200")
	server.Close()
	s.caller.Hear("reset 1 INTERNAL_ERROR", "headers 3 grpc-status=14 ... end")
}

func TestEndpointThatNeverGreetsHasRunNothing(t *testing.T) {
	s := newScene(t, "timeouts.tlsHandshake=5s")
	s.caller.Say(post(1), "data 1 body end")
	s.endpoint.Accept().Expect(http2.ClientPreface)
	s.Advance(5 * time.Second)
	s.endpoint.Accept().Server().Hear(post(1), "data 1 body end")
}

func TestEndpointThatSpeaksOnlyHTTP1IsNamed(t *testing.T) {
	s := newScene(t, "retries.attempts=0")
	s.caller.Say(get(1))
	s.endpoint.Accept().Send(rig.Reply(400, "bad request"))
	s.caller.Hear("headers 1 :status=502 ...it does not speak HTTP/2...")
}

func TestListedStatusIsRetried(t *testing.T) {
	s := newScene(t, "retries.onStatus=503")
	server := s.begin(get(1))
	server.Say("headers 1 :status=503", "data 1 unwanted")
	server.Hear("reset 1 CANCEL", get(3))
	server.Say(ok(3))
	s.caller.Hear(ok(1))
}

func TestResetsPassBothWaysWithTheirCodeAndLeaveOtherStreamsAlone(t *testing.T) {
	s := newScene(t, "")
	server := s.begin(rpc(1), rpc(3), rpc(5), rpc(7), rpc(9))
	server.Pass(s.caller, "headers 1 :status=200", "headers 3 :status=200")
	s.caller.Pass(server, "reset 1 INTERNAL_ERROR", "reset 5 CANCEL")
	server.Pass(s.caller, "reset 3 CANCEL", "reset 7 ENHANCE_YOUR_CALM", ok(9))
}

func TestCallerThatDisconnectsCancelsItsStreams(t *testing.T) {
	s := newScene(t, "")
	server := s.begin(get(1), get(3))
	s.caller.Close()
	server.Hear("reset 1 CANCEL", "reset 3 CANCEL", "goaway 0 NO_ERROR")
	server.ExpectFIN()
}

func TestResetFollowsOnDisconnect(t *testing.T) {
	fill := func(t *testing.T, mode string) (*scene, *rig.H2) {
		s := newScene(t, "pool.maxStreams=5 pool.pendingTimeout=0s timeouts.drain=2s onDisconnect="+mode)
		server := s.begin(get(1), get(3), get(5), get(7), get(9))
		s.caller.Say(get(11), "reset 1 CANCEL", "reset 3 CANCEL")
		return s, server
	}
	t.Run("Close", func(t *testing.T) {
		_, server := fill(t, "Close")
		server.Hear("reset 1 CANCEL", "reset 3 CANCEL", get(11))
	})
	t.Run("Drain", func(t *testing.T) {
		s, server := fill(t, "Drain")
		server.HearNothing()
		server.Say("headers 3 :status=200", "data 3 unwanted end")
		server.Hear(get(11))
		s.caller.HearNothing()
	})
	t.Run("Auto", func(t *testing.T) {
		s, server := fill(t, "Auto")
		server.Hear("reset 1 CANCEL") // a fifth of the five, and it still counts
		s.Advance(1999 * ms)
		server.HearNothing()
		if n := s.service.Figures().Pool.Streams; n != 5 {
			t.Errorf("%d streams count against the bound", n)
		}
		s.Advance(ms)
		server.Hear("reset 3 CANCEL", get(11))
	})
}

func TestEndpointWhoseCallsAreGivenUpIsSeenAsSlow(t *testing.T) {
	for _, c := range []struct{ name, policy string }{{"caller", ""}, {"caller", "onDisconnect=Close"}, {"server", ""}} {
		t.Run("reset by the "+c.name+" "+c.policy, func(t *testing.T) {
			s := newScene(t, c.policy)
			hung := s.begin(rpc(1), "data 1 m end", rpc(3), "data 3 m end")
			s.Advance(time.Second)
			if resets := []string{"reset 1 CANCEL", "reset 3 CANCEL"}; c.name == "caller" {
				s.caller.Pass(hung, resets...)
			} else {
				hung.Pass(s.caller, resets...)
			}
			other := s.Endpoint()
			s.service.SetEndpoints(s.endpoint, other)
			for id := 5; id < 45; id += 2 {
				s.caller.Say(get(id))
			}
			hung.HearNothing()
			other.Accept().Server().Hear(get(1))
		})
	}
}

func TestTimeoutKeepsTheStreamCountedAndBothConnectionsOpen(t *testing.T) {
	s := newScene(t, "pool.maxStreams=2 timeouts.request=100ms")
	server := s.begin(get(1), rpc(3), "data 3 m end")
	s.Advance(100 * ms)
	got := s.caller.Next() + s.caller.Next() + s.caller.Next()
	for _, want := range []string{"headers 1 :status=504", "headers 3 :status=200 content-type=application/grpc grpc-status=4 "} {
		if !strings.Contains(got, want) {
			t.Errorf("%q lacks %q", got, want)
		}
	}
	s.caller.Say(get(5))
	server.HearNothing()
	server.Say("headers 3 :status=200", "data 3 late", "headers 3 grpc-status=0 end")
	server.Hear(get(5))
	server.Pass(s.caller, ok(5))
}

func TestStalledStreamIsCutAlone(t *testing.T) {
	s := newScene(t, "timeouts.stall=1s")
	server := s.begin(get(1), get(3))
	server.Pass(s.caller, "headers 1 :status=200")
	s.Advance(time.Second)
	s.caller.Hear("reset 1 INTERNAL_ERROR")
	server.Hear("reset 1 CANCEL")
	server.Pass(s.caller, ok(3))
}

func TestStreamWhoseCallerStopsReadingCountsByItsStatus(t *testing.T) {
	s := newScene(t, "timeouts.stall=1s")
	server := s.begin(get(1))
	server.Pass(s.caller, "headers 1 :status=200")
	pour(server, 1, 0)
	s.Advance(time.Second)
	server.Hear("reset 1 CANCEL")
	if got := s.service.Figures().Stats; got.Requests[2] != 1 || got.Errors[fault.Stalled] != 1 {
		t.Errorf("the requests are %v and the errors %v, want one 2xx that has stalled", got.Requests, got.Errors)
	}
}

func TestGRPCStatusDecidesMetricsAndEjection(t *testing.T) {
	for status, class := range map[grpc.Status]int{0: 2, 3: 4, 5: 4, 13: 5, 14: 5} {
		for _, shape := range []string{"trailers", "trailers only"} {
			t.Run(fmt.Sprint(status, " in ", shape), func(t *testing.T) {
				s := newScene(t, "balancer.algorithm=RoundRobin")
				sibling := s.Endpoint()
				s.service.SetEndpoints(sibling, s.endpoint)
				servers, requests := map[*rig.Endpoint]*rig.H2{}, map[*rig.Endpoint]int{}
				for i := range 100 {
					e := map[bool]*rig.Endpoint{true: s.endpoint, false: sibling}[i%2 == 1]
					if s.service.Figures().Pool.Endpoints[health.Ejected] > 0 {
						break
					}
					s.caller.Say(rpc(2*i+1) + " end")
					if servers[e] == nil {
						servers[e] = e.Accept().Server()
					}
					id, answer := 2*requests[e]+1, grpc.OK
					requests[e]++
					if e == s.endpoint && i >= 60 {
						answer = status
					}
					servers[e].Hear(rpc(id) + " end")
					if shape == "trailers" {
						servers[e].Say(fmt.Sprintf("headers %d :status=200", id), fmt.Sprintf("headers %d grpc-status=%d end", id, answer))
					} else {
						servers[e].Say(fmt.Sprintf("headers %d :status=200 grpc-status=%d end", id, answer))
					}
				}
				got := s.service.Figures()
				if n := got.Stats.GRPC[status]; n == 0 || n != got.Stats.Requests[class] || (got.Pool.Ejections == 1) != (class == 5) {
					t.Errorf("calls %v, requests %v, ejections %d", got.Stats.GRPC, got.Stats.Requests, got.Pool.Ejections)
				}
			})
		}
	}
}

func TestMalformedRequestIsResetAndReachesNoEndpoint(t *testing.T) {
	for name, head := range map[string]string{
		"upper case":          post(1) + " X-A=1 end",
		"connection field":    post(1) + " connection=close end",
		"brackets":            post(1) + " a[0]=1 end",
		"control byte":        post(1) + " a=\x01 end",
		"TE":                  post(1) + " te=gzip end",
		"line feed":           post(1) + " a=b\nc end",
		"late pseudo-header":  "headers 1 :method=GET :scheme=http a=b :path=/ end",
		"no path":             "headers 1 :method=GET :scheme=http end",
		"two methods":         post(1) + " :method=GET end",
		"a reply's field":     post(1) + " :status=200 end",
		"CONNECT with a path": "headers 1 :method=CONNECT :authority=a:1 :path=/ end",
		"length with no body": post(1) + " content-length=1 end",
		"two lengths":         post(1) + " content-length=1 content-length=2",
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, "")
			s.caller.Say(head, get(3))
			s.caller.Hear("reset 1 PROTOCOL_ERROR")
			s.endpoint.Accept().Server().Hear(get(1))
		})
	}
}

func TestRequestThatTurnsOutMalformedNeverLooksWhole(t *testing.T) {
	for _, rest := range []string{"data 1 12 end", "data 1 1234 end", "headers 1 a=b end", "headers 1 a=b", "headers 1 :path=/ end"} {
		s := newScene(t, "")
		server := s.begin(post(1) + " content-length=3")
		s.caller.Say(rest)
		s.caller.Hear("reset 1 PROTOCOL_ERROR")
		server.Hear("reset 1 CANCEL")
	}
}

func TestMalformedReplyIsA502AndSparesTheConnection(t *testing.T) {
	for _, reply := range []string{"headers 1 a=b", "headers 1 :status=20", "headers 1 :status=101", "headers 1 :status=200 A=b", "data 1 early"} {
		s := newScene(t, "retries.attempts=0")
		server := s.begin(get(1), get(3))
		server.Say(reply)
		server.Hear("reset 1 PROTOCOL_ERROR")
		s.caller.Hear("headers 1 :status=502 ...http_protocol_error...", "data 1 ... end")
		server.Pass(s.caller, ok(3))
	}
}

func TestHeaderListLimitHoldsToTheByte(t *testing.T) {
	const limit = 4096
	field := func(listSize int) string { return " x=" + strings.Repeat("v", listSize-len("x")-32) }
	const requestSize, replySize = 4*32 + len(":methodPOST:schemehttp:path/:authoritytest"), 32 + len(":status200")
	s := sceneOf(rig.New(t, rig.Config{MaxHeadBytes: limit}), "")
	server := s.begin(post(1)+field(limit-requestSize)+" end", get(3))
	s.caller.Say(post(5) + field(limit-requestSize+1) + " end")
	s.caller.Hear("headers 5 :status=431 ...", "data 5 ...maxHeadBytes... end")
	server.Pass(s.caller, "headers 1 :status=200"+field(limit-replySize)+" end")
	server.Say("headers 3 :status=200" + field(limit-replySize+1) + " end")
	s.caller.Hear("headers 3 :status=502 ...http_response_header_section_size...")
}

func TestHeadOverTheEndpointsOwnLimitIsKeptFromIt(t *testing.T) {
	s := newScene(t, "")
	s.caller.Say("headers 1 :method="+http.MethodHead+" :scheme=http :path=/"+strings.Repeat("a", 1000)+" end", get(3))
	s.endpoint.Accept().Server(http2.Setting{ID: http2.SettingMaxHeaderListSize, Val: 1000}).Hear(get(1))
	s.caller.Hear("headers 1 :status=431 ... end")
}

func TestHeadThatMightEndAConnectionGetsOneOfItsOwnUntilItIsProven(t *testing.T) {
	big := func(id int) string { return post(id) + " cookie=" + strings.Repeat("x", 10<<10) + " end" }
	s := newScene(t, "")
	shared := s.begin(get(1))
	s.caller.Say(big(3), get(5))
	alone := s.endpoint.Accept().Server()
	alone.Hear(big(1))
	alone.HearNothing()
	shared.Hear(get(3))
	alone.Say(ok(1))
	s.caller.Hear(ok(3))

	s.caller.Say(big(7))
	shared.Hear(big(5))
}

func TestConnectionThatAsksForCalmGetsNoNewStreams(t *testing.T) {
	s := newScene(t, "")
	server := s.begin(get(1), get(3))
	server.Say("reset 3 ENHANCE_YOUR_CALM")
	s.endpoint.Accept().Server().Hear(get(1))
	server.Pass(s.caller, ok(1))
}

package proxy_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/dataplane/internal/tap"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/debugapi"
)

func openTap(t *testing.T, r *rig.Rig, filter debugapi.Filter) *tap.Tap {
	watcher, err := r.Proxy.Taps().Open(filter)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(watcher.Close)
	return watcher
}

func expectEvent(t *testing.T, watcher *tap.Tap, want debugapi.Event) {
	t.Helper()
	if len(watcher.Events) == 0 {
		t.Fatal("no event")
	}
	got := <-watcher.Events
	want.Time, want.ServiceID, want.Caller.Address = got.Time, got.ServiceID, netip.MustParseAddr("127.0.0.1")
	if got != want || got.Name != "service1" || got.Direction != debugapi.Outbound {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestTapShowsEndpointWaitsRetriesAndOutcome(t *testing.T) {
	r := rig.New(t, rig.Config{})
	live, dead := r.Endpoint(), r.Endpoint()
	dead.Blackhole()
	s := r.Service(endpoints.ProtocolAuto, "balancer.algorithm=RoundRobin pool.maxConnections=1 timeouts.connect=1s timeouts.request=4s", live, dead)
	watcher := openTap(t, r, debugapi.Filter{})
	s.Call(rig.Post("retried"))
	s.Call(rig.Get("first"))
	server := live.Receive(rig.Get("first"))
	r.Advance(time.Second)
	r.Advance(2 * time.Second)
	server.Send(rig.Reply(404, ""))
	expectEvent(t, watcher, debugapi.Event{
		Protocol: "http1", Method: "GET", Path: "/first", Endpoint: live.Address, ServerTime: 3, Duration: 3, Total: 3, Outcome: "completed", Status: 404,
	})
	r.Advance(time.Second)
	expectEvent(t, watcher, debugapi.Event{
		Protocol: "http1", Method: "POST", Path: "/retried", Endpoint: live.Address,
		DialWait: 1, QueueWait: 2, ServerTime: 1, Duration: 4, Total: 4, Retries: 1, RequestBytes: 7, Outcome: "refused", Status: 504, Cause: "request_timeout",
	})
	server.Send(rig.OK("late"))
	if len(watcher.Events) > 0 {
		t.Errorf("the drain made an event: %+v", <-watcher.Events)
	}
}

func TestTapShowsEveryProtocol(t *testing.T) {
	r, s, e := detecting(t, "")
	watcher := openTap(t, r, debugapi.Filter{})
	s.Dial().Client().Say("headers 1 :method=POST :scheme=http :path=/shop.Cart/Add content-type=application/grpc end")
	e.Accept().Server().Say("headers 1 :status=200", "headers 1 grpc-status=5 end")
	expectEvent(t, watcher, debugapi.Event{Protocol: "grpc", Method: "POST", Path: "/shop.Cart/Add", Endpoint: e.Address, Outcome: "completed", Status: 404, GRPCStatus: "NOT_FOUND"})
	s.Call("\x00")
	expectEvent(t, watcher, debugapi.Event{Protocol: "tcp", Endpoint: e.Address, Outcome: "opened"})
	s.Call("GET / HTTP/1.1\r\nContent-Length: x\r\n\r\n")
	expectEvent(t, watcher, debugapi.Event{Protocol: "http1", Outcome: "refused", Status: 400, Cause: "bad_request"})
	s.SetEndpoints()
	s.Call("\x00")
	expectEvent(t, watcher, debugapi.Event{Protocol: "tcp", Outcome: "refused", Cause: "no_endpoints"})
}

func TestTapShowsNoCredentialsAndLittleText(t *testing.T) {
	r, s, _ := detecting(t, "")
	s.SetEndpoints()
	watcher := openTap(t, r, debugapi.Filter{})
	for target, want := range map[string]string{
		"/a?token=secret": "/a", "http://user:secret@host/a#secret": "/a", "http://user:secret@host": "", "user:secret@host:443": "",
		"/a;jsessionid=secret": "/a", "/\u009b31m\u202e": "/%C2%9B31m%E2%80%AE",
		"/" + strings.Repeat("a", 9999): "/" + strings.Repeat("a", 255),
	} {
		s.Call("GET " + target + " HTTP/1.1\r\nAuthorization: secret\r\n\r\n")
		expectEvent(t, watcher, debugapi.Event{Protocol: "http1", Method: "GET", Path: want, Outcome: "refused", Status: 503, Cause: "no_endpoints"})
	}
}

func TestUnreadTapDropsEventsAndSaysHowMany(t *testing.T) {
	r, s, e := detecting(t, "")
	all, failures := openTap(t, r, debugapi.Filter{}), openTap(t, r, debugapi.Filter{Failed: true})
	caller := s.Call(rig.Get("a"))
	server := e.Receive(rig.Get("a"))
	for range 1030 {
		server.Relay(rig.OK("a"), caller)
		caller.Relay(rig.Get("a"), server)
	}
	for range len(all.Events) {
		<-all.Events
	}
	server.Send(rig.Reply(500, ""))
	want := debugapi.Event{Protocol: "http1", Method: "GET", Path: "/a", Endpoint: e.Address, Outcome: "completed", Status: 500}
	expectEvent(t, failures, want)
	want.Dropped = 6
	expectEvent(t, all, want)
}

func TestDescriptionGivesHealthItsReasonAndWhereThePolicyCameFrom(t *testing.T) {
	r := rig.New(t, rig.Config{})
	live, dead := r.Endpoint(), r.Endpoint()
	dead.Stop()
	s := r.Service(endpoints.ProtocolHTTP, "balancer.algorithm=RoundRobin ejection.consecutiveFailures=1")
	s.Origins = map[string]string{"balancer.algorithm": "a policy"}
	s.SetEndpoints(live, dead)
	for range 2 { // a failure ejects only once a sibling has done better
		caller := s.Call(rig.Post("a"))
		live.Receive(rig.Post("a")).Relay(rig.Reply(200, "a", "Connection: close"), caller)
	}
	s.Call(rig.Get("a"))
	live.Receive(rig.Get("a"))

	described := make(chan []debugapi.ServiceState, 1)
	go func() {
		all, _ := r.Proxy.Describe(t.Context())
		described <- all
	}()
	r.Await(func() bool { return len(described) > 0 })
	got := (<-described)[0]
	for _, want := range []debugapi.Setting{{Field: "balancer.algorithm", Value: "RoundRobin", Origin: "a policy"}, {Field: "timeouts.drain", Value: "30s"}} {
		if !slices.Contains(got.Policy, want) {
			t.Errorf("%v lacks %v", got.Policy, want)
		}
	}
	for _, e := range got.Addresses[0].Endpoints {
		ejected := e.Health == "ejected" && e.LastFailure == "connect_refused" && e.FailuresInARow == 2 && e.TrialIn > 3
		if e.Address == dead.Address && !ejected || e.Address == live.Address && (e.Health != "healthy" || e.Busy != 1) {
			t.Errorf("%+v", e)
		}
	}
}

func TestCallerThatGivesUpIsNoSuccessAndOneThatOnlyHalfClosesIs(t *testing.T) {
	for wait, class := range map[time.Duration]int{0: 2, 300 * ms: 0} {
		r, s, e := detecting(t, "")
		caller := s.Call(rig.Get("a"))
		server := e.Receive(rig.Get("a"))
		r.Advance(wait)
		caller.CloseWrite()
		r.Advance(time.Second - wait)
		server.Relay(rig.OK("late"), caller)
		if got := s.Figures().Stats; got.Requests[class] != 1 || got.Requests[2-class] != 0 || got.Latency.Seconds < 0.3 {
			t.Errorf("after %s: requests %v, and %v s of latency", wait, got.Requests, got.Latency.Seconds)
		}
	}
}

func TestTapShowsTLSForARefusingVerdict(t *testing.T) {
	m := newMesh(t, rig.Config{})
	p := m.pod(endpoints.InboundRule{Strict: true, Allow: new(endpoints.AllowList)})
	s := p.service("")
	watcher := openTap(t, m.Rig, debugapi.Filter{})
	s.Call(rig.Get("a")).ExpectRefusal(fault.Denied)
	if e := <-watcher.Events; !e.TLS {
		t.Errorf("got %+v", e)
	}
}

func TestRefusedStreamOfAGoneCallerIsNoCompletedDrain(t *testing.T) {
	_, s, e := detecting(t, "onDisconnect=Drain")
	caller := s.Dial().Client()
	caller.Say(h2Post + " end")
	server := e.Accept().Server()
	server.Hear(h2Post + " end")
	caller.Say("reset 1 CANCEL")
	server.Say("reset 1 REFUSED_STREAM")
	if n := s.Figures().Stats.Counts[stats.DrainsCompleted]; n != 0 {
		t.Errorf("%d drains completed", n)
	}
}

package proxy_test

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/tap"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/debugapi"
)

const (
	halfReply = "HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\n12345"
	h2Get     = "headers 1 :method=GET :scheme=http :path=/a end"
)

func TestRecordSplitsTheTimeAndCountsTheBodies(t *testing.T) {
	r, s, e := detecting(t, "pool.maxConnections=1")
	first := s.Call(rig.Get("first"))
	server := e.Receive(rig.Get("first"))
	watcher := openTap(t, r, debugapi.Filter{})
	caller := s.Call(rig.Post("abc"))
	r.Advance(time.Second)
	server.Relay(rig.OK("first"), first)
	server = e.Receive(rig.Post("abc"))
	r.Advance(2 * time.Second)
	server.Relay(halfReply, caller)
	r.Advance(4 * time.Second)
	if len(watcher.Events) > 0 {
		t.Fatalf("before the reply's end came %+v", <-watcher.Events)
	}
	server.Relay("67890", caller)
	expectEvent(t, watcher, debugapi.Event{
		Protocol: "http1", Method: "POST", Path: "/abc", Endpoint: e.Address, Outcome: "completed", Status: 200,
		QueueWait: 1, ServerTime: 2, BodyTime: 4, Duration: 3, Total: 7, RequestBytes: 3, ReplyBytes: 10,
	})
}

func TestOnlyAReplyThatTheEndpointBreaksOffIsAFailure(t *testing.T) {
	http1 := func(s *rig.Listener, e *rig.Endpoint) (caller, server *rig.Peer) {
		caller, server = s.Call(rig.Get("a")), e.Receive(rig.Get("a"))
		server.Relay(halfReply, caller)
		return caller, server
	}
	http2 := func(s *rig.Listener, e *rig.Endpoint) (caller, server *rig.H2) {
		caller = s.Dial().Client()
		caller.Say(h2Get)
		server = e.Accept().Server()
		server.Say("headers 1 :status=200", "data 1 12345")
		return caller, server
	}
	for name, c := range map[string]struct {
		play           func(*rig.Listener, *rig.Endpoint)
		outcome, cause string
	}{
		"a close": {func(s *rig.Listener, e *rig.Endpoint) {
			_, server := http1(s, e)
			server.Close()
		}, "broken", "connection_lost"},
		"a stream's reset": {func(s *rig.Listener, e *rig.Endpoint) {
			_, server := http2(s, e)
			server.Say("reset 1 INTERNAL_ERROR")
		}, "broken", "stream_reset"},
		"an HTTP/2 body that is shorter than it said": {func(s *rig.Listener, e *rig.Endpoint) {
			caller := s.Dial().Client()
			caller.Say(h2Get)
			e.Accept().Server().Pass(caller, "headers 1 :status=200 content-length=10", "data 1 12345 end")
		}, "broken", "bad_reply"},
		"one that is as long": {func(s *rig.Listener, e *rig.Endpoint) {
			s.Dial().Client().Say(h2Get)
			e.Accept().Server().Say("headers 1 :status=200 content-length=5", "data 1 12", "data 1 345", "headers 1 a=b end")
		}, "completed", ""},
		"a reset, to a caller that has only closed its side": {func(s *rig.Listener, e *rig.Endpoint) {
			caller := s.Call(rig.Get("a"))
			caller.CloseWrite()
			server := e.Receive(rig.Get("a"))
			server.Relay(halfReply, caller)
			server.Reset()
		}, "broken", "connection_lost"},
		"the caller's reset": {func(s *rig.Listener, e *rig.Endpoint) {
			caller, _ := http1(s, e)
			caller.Reset()
		}, "abandoned", ""},
		"a close that answers the caller's": {func(s *rig.Listener, e *rig.Endpoint) {
			caller, server := http1(s, e)
			caller.Close()
			server.Close()
		}, "abandoned", ""},
		"the caller's cancellation": {func(s *rig.Listener, e *rig.Endpoint) {
			caller, _ := http2(s, e)
			caller.Say("reset 1 CANCEL")
		}, "abandoned", ""},
		"a close behind a whole reply, during the upload": {func(s *rig.Listener, e *rig.Endpoint) {
			s.Dial().Client().Say(strings.TrimSuffix(h2Get, " end"))
			server := e.Accept().Server()
			server.Say("headers 1 :status=200", "data 1 12345 end")
			server.Close()
		}, "completed", ""},
		"the caller's reset behind a whole reply, during the upload": {func(s *rig.Listener, e *rig.Endpoint) {
			const upload = "PUT /a HTTP/1.1\r\nContent-Length: 9\r\n\r\n1"
			caller := s.Call(upload)
			e.Receive(upload).Relay(rig.OK("12345"), caller)
			caller.Reset()
		}, "completed", ""},
	} {
		t.Run(name, func(t *testing.T) {
			r, s, e := detecting(t, "")
			watcher := openTap(t, r, debugapi.Filter{})
			c.play(s, e)
			got, broken := onlyEvent(t, r, watcher), c.outcome == "broken"
			if got.Status != 200 || got.Outcome != c.outcome || got.Cause != c.cause || got.ReplyBytes != 5 || got.Failed() != broken {
				t.Errorf("got %+v", got)
			}
			want := [...]uint64{2: 1, 5: 0}
			if broken {
				want = [...]uint64{5: 1}
			}
			if counts := s.Figures().Stats.Requests; counts != want {
				t.Errorf("the classes have %v, want %v", counts, want)
			}
		})
	}
}

func onlyEvent(t *testing.T, r *rig.Rig, watcher *tap.Tap) debugapi.Event {
	t.Helper()
	r.Await(func() bool { return len(watcher.Events) > 0 })
	if n := len(watcher.Events); n != 1 {
		t.Fatalf("%d events", n)
	}
	return <-watcher.Events
}

func TestTunnelHasARecordWhenItOpensAndOneWithAllItsBytes(t *testing.T) {
	bulk := strings.Repeat("\x00", 1<<20) // enough to be spliced
	for outcome, end := range map[string]func(caller, server *rig.Peer){
		"completed": func(caller, server *rig.Peer) { caller.Close(); server.Close() },
		"abandoned": func(caller, _ *rig.Peer) { caller.Reset() },
		"broken":    func(_, server *rig.Peer) { server.Reset() },
	} {
		r, s, e := detecting(t, "")
		watcher := openTap(t, r, debugapi.Filter{})
		caller, server := s.Call("\x00"), e.Receive("\x00")
		want := debugapi.Event{Protocol: "tcp", Endpoint: e.Address, Outcome: "opened"}
		expectEvent(t, watcher, want)
		for piece := range 16 {
			server.Relay(bulk[piece<<16:][:1<<16], caller)
		}
		r.Advance(time.Minute)
		end(caller, server)
		r.Await(func() bool { return len(watcher.Events) > 0 })
		want.Closing, want.Outcome, want.RequestBytes, want.ReplyBytes, want.BodyTime, want.Total = true, outcome, 1, 1<<20, 60, 60
		expectEvent(t, watcher, want)
	}
}

func TestUpgradeCountsOnceAndKeepsItsRequestInBothRecords(t *testing.T) {
	const request = "GET /chat?key=secret HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
	r, s, e := detecting(t, "")
	watcher := openTap(t, r, debugapi.Filter{})
	caller, server := s.Call(request), e.Receive(request)
	r.Advance(time.Second)
	server.Relay("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n", caller)
	want := debugapi.Event{Protocol: "http1", Method: "GET", Path: "/chat", Endpoint: e.Address, Outcome: "opened", Status: 101, ServerTime: 1, Duration: 1, Total: 1}
	expectEvent(t, watcher, want)
	caller.Relay("ping", server)
	r.Advance(2 * time.Second)
	caller.Close()
	server.Close()
	r.Await(func() bool { return len(watcher.Events) > 0 })
	want.Closing, want.Outcome, want.RequestBytes, want.BodyTime, want.Total = true, "completed", 4, 2, 3
	expectEvent(t, watcher, want)
	if counts := s.Figures().Stats.Requests; counts != [...]uint64{1: 1, 5: 0} {
		t.Errorf("the classes have %v", counts)
	}
}

func TestRecordNamesTheRuleAndTheServiceThatWasCalled(t *testing.T) {
	r, front, _ := detecting(t, "")
	e := r.Endpoint()
	back := r.Service(endpoints.ProtocolAuto, "", e)
	front.SetRules(endpoints.Rule{Route: "HTTPRoute shop/web", Name: "all", Backends: back.Only()})
	watcher := openTap(t, r, debugapi.Filter{Service: front.ID.Name, Route: "web/all"})
	caller := front.Call(rig.Get("a"))
	e.Receive(rig.Get("a")).Relay(rig.OK("a"), caller)
	got, want := onlyEvent(t, r, watcher), debugapi.Route{Service: front.ID.Name, Name: "HTTPRoute shop/web", Rule: "all"}
	if got.Route != want || got.Name != back.ID.Name {
		t.Errorf("got %+v", got)
	}
}

func TestRecordTellsCallersApartWhetherOrNotTheyAreLetIn(t *testing.T) {
	meshed := debugapi.Caller{Address: callerAddress, TLS: true, Namespace: "shop", Account: "client"}
	for cause, rule := range map[string]endpoints.InboundRule{"": {}, "denied": {Allow: &endpoints.AllowList{Networks: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}}}} {
		m := newMesh(t, rig.Config{})
		p := m.pod(rule)
		watcher, err := p.sidecar.Taps().Open(debugapi.Filter{})
		if err != nil {
			t.Fatal(err)
		}
		for want, call := range map[debugapi.Caller]func(string) *rig.Peer{meshed: p.service("").Call, {Address: callerAddress}: p.callPlain} {
			caller := call(rig.Get("a"))
			if cause == "" {
				p.app.Receive(rig.Get("a")).Relay(rig.OK("a"), caller)
			}
			if got := onlyEvent(t, m.Rig, watcher); got.Caller != want || got.Cause != cause || got.Direction != debugapi.Inbound {
				t.Errorf("got %+v, want the cause %q for %+v", got, cause, want)
			}
		}
	}
}

func TestReplyToHEADIsWholeWithoutItsLength(t *testing.T) {
	r, s, e := detecting(t, "")
	watcher := openTap(t, r, debugapi.Filter{})
	s.Dial().Client().Say(strings.Replace(h2Get, "GET", "HEAD", 1))
	e.Accept().Server().Say("headers 1 :status=200 content-length=10 end")
	if got := onlyEvent(t, r, watcher); got.Failed() {
		t.Errorf("got %+v", got)
	}
}

func TestWhatAPolicyCutsOffIsNotBlamedOnTheCaller(t *testing.T) {
	for name, want := range map[string]struct{ text, reply, outcome string }{
		"a request": {rig.Get("a"), "", "refused"}, "a reply": {rig.Get("a"), halfReply, "broken"}, "a tunnel": {"\x00\x01", "", "broken"},
	} {
		t.Run(name, func(t *testing.T) {
			eachNamedCaller(t, endpoints.InboundRule{}, func(t *testing.T, c namedCaller) {
				watcher, err := c.sidecar.Taps().Open(debugapi.Filter{Endpoint: c.app.Address.String(), Failed: true}) // and so no retry's refusal
				if err != nil {
					t.Fatal(err)
				}
				caller := c.dial()
				caller.Send(want.text)
				c.app.Receive(want.text).Relay(want.reply, caller)
				c.changeRule(endpoints.InboundRule{Allow: new(endpoints.AllowList)})
				if got := onlyEvent(t, c.mesh.Rig, watcher); got.Outcome != want.outcome || got.Cause != "denied" {
					t.Errorf("got %+v", got)
				}
			})
		})
	}
}

package routing

import (
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

func within(limit time.Duration) endpoints.RuleTimeouts {
	return endpoints.RuleTimeouts{Request: &limit}
}

func TestRulesTimeoutAnswersTheCallerAndDrains(t *testing.T) {
	s := newScene(t, "pool.maxConnections=1")
	s.web.SetRules(endpoints.Rule{Matches: under("/slow"), Backends: s.v1.Only(), Timeouts: within(time.Second)}, endpoints.Rule{Backends: s.v1.Only()})
	caller := s.web.Call(rig.Get("slow"))
	server := s.v1.pod.Receive(rig.Get("slow"))
	s.Advance(time.Second - 1)
	caller.ExpectSilence()
	s.Advance(1)
	caller.ExpectRefusal(fault.RuleTimeout)

	caller.Send(rig.Get("next"))
	server.ExpectSilence()
	s.v1.pod.ExpectNoDial()
	server.Send(rig.OK("late"))
	server.Expect(rig.Get("next"))
	s.Advance(time.Minute)
	server.Relay(rig.OK("next"), caller)
}

func TestRulesTimeoutReplacesTheBackendsAndZeroIsNone(t *testing.T) {
	s := newScene(t, "timeouts.request=1s")
	s.web.SetRules(endpoints.Rule{Matches: under("/report"), Backends: s.v1.Only(), Timeouts: within(0)}, endpoints.Rule{Backends: s.v2.Only()})
	patient, other := s.web.Call(rig.Get("report")), s.web.Call(rig.Get("a"))
	server := s.v1.pod.Receive(rig.Get("report"))
	s.Advance(time.Hour)
	other.ExpectRefusal(fault.RequestTimeout)
	server.Relay(rig.OK("done"), patient)
}

func TestRulesTimeoutCoversTheReplysBody(t *testing.T) {
	s := newScene(t, "")
	s.web.SetRules(endpoints.Rule{Backends: s.v1.Only(), Timeouts: within(time.Second)})
	caller := s.web.Call(rig.Get("a"))
	s.v1.pod.Receive(rig.Get("a")).Relay("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf", caller)
	client := s.web.Dial().Client()
	client.Say(rpc(1, "/shop/Watch") + " end")
	s.v1.hear(rpc(1, "/shop/Watch")+" end").Pass(client, "headers 1 :status=200", "data 1 news")
	s.Advance(time.Second)
	caller.ExpectFIN()
	if got := client.Next(); !strings.Contains(got, "grpc-status=4 ") {
		t.Errorf("received %q, want DEADLINE_EXCEEDED", got)
	}
}

func TestReplyThatTimesOutKeepsItsSlotUntilItsEnd(t *testing.T) {
	s := newScene(t, "pool.maxConnections=1 pool.maxStreams=1")
	s.web.SetRules(endpoints.Rule{Matches: under("/h2"), Backends: s.v2.Only(), Timeouts: within(time.Second)},
		endpoints.Rule{Backends: s.v1.Only(), Timeouts: within(time.Second)})
	caller, client := s.web.Call(rig.Get("a")), s.web.Dial().Client()
	server := s.v1.pod.Receive(rig.Get("a"))
	server.Relay("HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n", caller)
	client.Say(get(1, "/h2"))
	session := s.v2.hear(get(1, "/h2"))
	session.Pass(client, "headers 1 :status=200")
	s.Advance(time.Second)
	caller.ExpectFIN()
	client.Hear("reset 1 INTERNAL_ERROR")

	s.web.Call(rig.Get("b"))
	client.Say(get(3, "/h2"))
	s.v1.pod.ExpectNoDial()
	server.ExpectSilence()
	session.HearNothing()
	server.Send("late")
	server.Expect(rig.Get("b"))
	session.Say("data 1 late end")
	session.Hear(get(3, "/h2"))
}

func TestRulesTimeoutEndsWithAnUpgrade(t *testing.T) {
	const upgrade = "GET / HTTP/1.1\r\nHost: test\r\nUpgrade: websocket\r\n\r\n"
	s := newScene(t, "")
	s.web.SetRules(endpoints.Rule{Backends: s.v1.Only(), Timeouts: within(time.Second)})
	caller := s.web.Call(upgrade)
	server := s.v1.pod.Receive(upgrade)
	server.Relay("HTTP/1.1 101 Switching Protocols\r\n\r\n", caller)
	client := s.web.Dial().Client()
	client.Say("headers 1 :method=CONNECT :authority=test:1")
	session := s.v1.hear("headers 1 :method=CONNECT :authority=test:1")
	session.Pass(client, "headers 1 :status=200")
	s.Advance(5 * time.Second)
	caller.Relay("frame", server)
	client.Pass(session, "data 1 frame")
}

func TestListedStatusIsRetriedAfterItsBackoff(t *testing.T) {
	s := newScene(t, "")
	s.web.SetRules(endpoints.Rule{Backends: s.v1.Only(), Retry: &endpoints.RuleRetry{Codes: []int{503}, Attempts: new(1), Backoff: 100 * ms}})
	caller := s.web.Call(rig.Get("a"))
	server := s.v1.pod.Receive(rig.Get("a"))
	server.Send(rig.Reply(503, "first"))
	s.Advance(100*ms - 1)
	server.ExpectSilence()
	if slots := s.v1.Figures().Pool.Slots; slots != 0 {
		t.Errorf("it holds %d slots while it waits", slots)
	}
	s.Advance(1)
	server.Expect(rig.Get("a"))
	server.Relay(rig.Reply(503, "second"), caller)
}

func TestReplyIsDeliveredIfItsRetryCouldNotBeginInTime(t *testing.T) {
	s := newScene(t, "")
	s.web.SetRules(endpoints.Rule{Backends: s.v1.Only(), Timeouts: within(time.Second), Retry: &endpoints.RuleRetry{Codes: []int{503}, Backoff: time.Second}})
	caller := s.web.Call(rig.Get("a"))
	s.v1.pod.Receive(rig.Get("a")).Relay(rig.Reply(503, "busy"), caller)
}

func TestCallerThatLeavesDuringABackoffGetsNoRetry(t *testing.T) {
	for _, leave := range []func(*rig.Peer){(*rig.Peer).Reset, (*rig.Peer).Close} {
		s := newScene(t, "")
		s.web.SetRules(endpoints.Rule{Backends: s.v1.Only(), Retry: &endpoints.RuleRetry{Codes: []int{503}, Backoff: 100 * ms}})
		caller := s.web.Call(rig.Get("a"))
		server := s.v1.pod.Receive(rig.Get("a"))
		server.Send(rig.Reply(503, ""))
		s.Advance(50 * ms)
		leave(caller)
		s.Advance(time.Second)
		server.ExpectSilence()
	}
}

func TestPostIsRetriedOnlyByARuleThatNamesItsMethod(t *testing.T) {
	s := newScene(t, "")
	retry, named := &endpoints.RuleRetry{Codes: []int{503}}, under("/search")
	named[0].Method = "POST"
	s.web.SetRules(endpoints.Rule{Matches: named, Backends: s.v1.Only(), Retry: retry}, endpoints.Rule{Backends: s.v1.Only(), Retry: retry})
	caller := s.web.Call(rig.Post("order"))
	server := s.v1.pod.Receive(rig.Post("order"))
	server.Relay(rig.Reply(503, ""), caller)
	caller.Relay(rig.Post("search"), server)
	server.Send(rig.Reply(503, ""))
	server.Expect(rig.Post("search"))
}

func (s *scene) retryAttemptsAfter(limit time.Duration) {
	s.web.SetRules(endpoints.Rule{
		Backends: s.v1.Only(), Timeouts: endpoints.RuleTimeouts{BackendRequest: &limit}, Retry: &endpoints.RuleRetry{Attempts: new(1)},
	})
}

func TestAttemptThatTimesOutDrainsWhileAnotherEndpointGetsItsRetry(t *testing.T) {
	s := newScene(t, "pool.maxConnections=1")
	pods := []*rig.Endpoint{s.v1.pod, s.Endpoint()}
	s.v1.SetEndpoints(pods...)
	s.retryAttemptsAfter(time.Second)
	caller := s.web.Call(rig.Get("a"))
	slow, first := s.AcceptAny(pods...)
	first.Expect(rig.Get("a"))
	s.Advance(time.Second)
	other, second := s.AcceptAny(pods...)
	second.Expect(rig.Get("a"))
	if slots := s.v1.Figures().Pool.Slots; other == slow || slots != 2 {
		t.Errorf("the retry went to the same endpoint (%t), and %d slots are taken", other == slow, slots)
	}
	first.Send(rig.OK("late"))
	second.Relay(rig.OK("retried"), caller)
	first.ExpectSilence()
	if c := s.v1.Figures().Stats; c.Requests != [6]uint64{2: 1} || c.Counts[stats.Retries] != 1 || c.Counts[stats.DrainsCompleted] != 1 {
		t.Errorf("counted %v and %v", c.Requests, c.Counts)
	}
}

func TestRetryOfATimedOutAttemptWaitsForTheBound(t *testing.T) {
	s := newScene(t, "pool.maxConnections=1")
	s.retryAttemptsAfter(time.Second)
	caller := s.web.Call(rig.Get("a"))
	server := s.v1.pod.Receive(rig.Get("a"))
	s.Advance(time.Second)
	s.v1.pod.ExpectNoDial()
	server.Send(rig.OK("late"))
	server.Expect(rig.Get("a"))
	s.Advance(time.Second)
	caller.ExpectRefusal(fault.AttemptTimeout)
}

func TestStreamThatTimesOutDrainsBesideItsRetry(t *testing.T) {
	s := newScene(t, "")
	s.retryAttemptsAfter(time.Second)
	caller := s.web.Dial().Client()
	caller.Say(head(1, "PUT", "/"), "data 1 body", "headers 1 sum=1 end")
	server := s.v1.hear(head(1, "PUT", "/"), "data 1 body", "headers 1 sum=1 end")
	s.Advance(time.Second)
	server.Hear(head(3, "PUT", "/"), "data 3 body", "headers 3 sum=1 end")
	server.Say("headers 1 :status=500 end", "headers 3 :status=200", "data 3 done end")
	caller.Hear("headers 1 :status=200", "data 1 done end")
	caller.HearNothing()
}

func TestAttemptThatTimesOutIsNotRetriedUnasked(t *testing.T) {
	s := newScene(t, "")
	limit := endpoints.RuleTimeouts{BackendRequest: new(time.Second)}
	s.web.SetRules(
		endpoints.Rule{Matches: under("/get"), Backends: s.v1.Only(), Timeouts: limit},
		endpoints.Rule{Matches: under("/post"), Backends: s.v1.Only(), Timeouts: limit, Retry: new(endpoints.RuleRetry)},
	)
	for _, request := range []string{rig.Get("get"), rig.Post("post")} {
		caller := s.web.Call(request)
		s.v1.pod.Receive(request)
		s.Advance(time.Second)
		caller.ExpectRefusal(fault.AttemptTimeout)
	}
}

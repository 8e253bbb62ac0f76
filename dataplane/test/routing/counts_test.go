package routing

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

// shares has a line for each rule and backend that a service has counts for, in order.
func shares(s *rig.Listener) (lines []string) {
	for _, share := range s.Figures().Shares {
		line := share.ID.Rule + " " + share.ID.Backend
		for class, n := range share.Requests.ByClass {
			if n > 0 {
				line += fmt.Sprintf(" %s=%d", stats.StatusClasses[class], n)
			}
		}
		lines = append(lines, fmt.Sprint(line, " ", share.Requests.Latency.Seconds, "s"))
	}
	slices.Sort(lines)
	return lines
}

func expectShares(t *testing.T, s *rig.Listener, want ...string) {
	t.Helper()
	if got := shares(s); !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func redirecting(name string) endpoints.Rule {
	return endpoints.Rule{Name: name, Matches: under("/" + name), Filters: []endpoints.Filter{{Redirect: &endpoints.Redirect{Status: 302, Hostname: "elsewhere"}}}}
}

func (s *scene) redirect(name string) {
	caller := s.web.Call(rig.Get(name))
	caller.Await(func() bool { return len(caller.In) > 0 })
	caller.Close()
}

func TestEveryEndOfARequestCountsUnderTheServiceThatWasCalled(t *testing.T) {
	s := newScene(t, "")
	s.web.SetRules(
		endpoints.Rule{Name: "good", Matches: under("/good"), Backends: s.v1.Only(), Timeouts: within(time.Second),
			Filters: []endpoints.Filter{{Mirror: &endpoints.Mirror{Service: s.v2.ID, Numerator: 1, Denominator: 1}}}},
		endpoints.Rule{Name: "missing", Matches: under("/missing"), Backends: []endpoints.RuleBackend{{Service: endpoints.ServiceID{Name: "absent"}, Weight: 1}}},
		endpoints.Rule{Name: "empty", Matches: under("/empty")},
		endpoints.Rule{Name: "unused", Matches: under("/unused"), Backends: s.v2.Only()},
		redirecting("moved"),
	)
	expectShares(t, s.web)
	caller := s.web.Call(rig.Get("good"))
	server := s.v1.pod.Receive(rig.Get("good"))
	s.v2.pod.Receive(rig.Get("good")).Send(rig.Reply(404, "mirror"))
	s.Advance(250 * ms)
	server.Relay(rig.OK("a"), caller)
	caller.Relay(rig.Get("good"), server)
	s.Advance(time.Second)
	caller.ExpectRefusal(fault.RuleTimeout)
	s.web.Call(rig.Get("missing")).ExpectRefusal(fault.NoBackend)
	s.web.Call(rig.Get("empty")).ExpectRefusal(fault.NoBackend)
	s.web.Call(rig.Get("other")).ExpectRefusal(fault.NoRule)
	s.redirect("moved")
	expectShares(t, s.web, "(none) (none) 4xx=1 0s", "empty (none) 5xx=1 0s", "good service2 2xx=1 5xx=1 1.25s", "missing absent 5xx=1 0s", "moved (redirect) 3xx=1 0s")
	expectShares(t, s.v1.Listener)
	expectShares(t, s.v2.Listener)
}

func TestRequestThatOutlivesAnAttemptCountsOnce(t *testing.T) {
	s := newScene(t, "")
	s.web.SetRules(endpoints.Rule{
		Name: "a", Backends: s.v1.Only(), Timeouts: endpoints.RuleTimeouts{BackendRequest: new(time.Second)}, Retry: &endpoints.RuleRetry{Attempts: new(1)},
	})
	caller := s.web.Call(rig.Get("a"))
	s.v1.pod.Receive(rig.Get("a"))
	s.Advance(time.Second)
	s.v1.pod.Receive(rig.Get("a")).Relay(rig.OK("a"), caller)
	s.Advance(time.Hour)
	expectShares(t, s.web, "a service2 2xx=1 1s")
}

func TestCountsOfAllLoopsLastAsLongAsTheirRule(t *testing.T) {
	s := sceneOf(rig.New(t, rig.Config{Loops: 2}), "")
	s.web.SetRules(redirecting("a"), redirecting("b"))
	for _, name := range []string{"a", "a", "b"} {
		s.redirect(name)
	}
	s.web.SetRules(redirecting("c"), redirecting("a"))
	s.redirect("a")
	expectShares(t, s.web, "a (redirect) 3xx=3 0s")

	s.web.SetRules(endpoints.Rule{Name: "late", Backends: s.v1.Only()})
	caller := s.web.Call(rig.Get("a"))
	server := s.v1.pod.Receive(rig.Get("a"))
	s.web.SetRules(redirecting("b"))
	server.Relay(rig.OK("a"), caller)
	s.redirect("b")
	expectShares(t, s.web, "b (redirect) 3xx=1 0s")

	s.web.Routes = nil
	s.web.SetEndpoints()
	expectShares(t, s.web)
}

func TestRulesBeyondTheLimitAreCountedTogetherUntilThereIsRoom(t *testing.T) {
	s := newScene(t, "")
	var rules []endpoints.Rule
	for i := range route.MaxTallies + 2 {
		rules = append(rules, redirecting(strconv.Itoa(i)))
	}
	s.web.SetRules(rules...)
	for i, rule := range rules {
		if got := len(s.web.Figures().Shares); got != i {
			t.Fatalf("%d rules that were used have %d counts", i, got)
		}
		s.redirect(rule.Name)
	}
	if got := shares(s.web); len(got) != route.MaxTallies+1 || got[0] != "(other)  3xx=2 0s" {
		t.Errorf("got %d counts, the first being %q", len(got), got[0])
	}
	last := rules[len(rules)-1]
	s.web.SetRules(last)
	s.redirect(last.Name)
	expectShares(t, s.web, "(other)  3xx=2 0s", last.Name+" (redirect) 3xx=1 0s")
}

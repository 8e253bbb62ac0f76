package endpoints

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"
)

func mustPolicy(t *testing.T, settings ...Setting) Policy {
	t.Helper()
	p, err := NewPolicy(settings...)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestDefaultPolicyIsTheDocumentedOne(t *testing.T) {
	want := Policy{
		Pool: PoolPolicy{
			MaxConnections: Unbounded, MaxIdle: Unbounded, MaxDialing: Unbounded, MaxStreams: Unbounded, MaxTunnels: Unbounded,
			IdleTimeout: 30 * time.Second, MaxPending: 1024, PendingTimeout: 5 * time.Second, PipelineDepth: 1, Sharing: "Safe",
		},
		Timeouts:     TimeoutPolicy{Drain: 30 * time.Second},
		OnTimeout:    "Drain",
		OnDisconnect: "Auto",
		Balancer:     BalancerPolicy{Algorithm: "PeakEWMA"},
		Ejection:     EjectionPolicy{ConsecutiveFailures: 5, BaseDuration: 5 * time.Second, MaxDuration: 2 * time.Minute, MaxPercent: 50},
		Retries:      RetryPolicy{Attempts: 2, BudgetPercent: 20},
	}
	if got := mustPolicy(t); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

// everySetting gives each field a value that is not its default, nor another's.
var everySetting = []Setting{
	{"pool.maxConnections", "101"},
	{"pool.maxIdle", "11"},
	{"pool.maxDialing", "12"},
	{"pool.maxStreams", "13"},
	{"pool.maxTunnels", "30"},
	{"pool.idleTimeout", "14s"},
	{"pool.maxLifetime", "15m"},
	{"pool.maxPending", "16"},
	{"pool.pendingTimeout", "17ms"},
	{"pool.pipelineDepth", "18"},
	{"pool.sharing", "Always"},
	{"timeouts.connect", "19s"},
	{"timeouts.tlsHandshake", "20s"},
	{"timeouts.request", "21s"},
	{"timeouts.stall", "22s"},
	{"timeouts.drain", "23s"},
	{"onTimeout", "Close"},
	{"onDisconnect", "Drain"},
	{"balancer.algorithm", "ConsistentHash"},
	{"balancer.hashHeader", "x-user"},
	{"balancer.hashCookie", "Session"},
	{"balancer.slowStart", "24s"},
	{"ejection.consecutiveFailures", "25"},
	{"ejection.baseDuration", "26s"},
	{"ejection.maxDuration", "27h"},
	{"ejection.maxPercent", "28"},
	{"retries.attempts", "9"},
	{"retries.budgetPercent", "29"},
	{"retries.onStatus", "502, 503"},
}

func TestEachSettingReachesItsOwnField(t *testing.T) {
	if got, want := len(everySetting), len(new(Policy).Fields()); got != want {
		t.Fatalf("the test has %d settings and a policy has %d", got, want)
	}
	want := Policy{
		Pool: PoolPolicy{
			MaxConnections: 101, MaxIdle: 11, MaxDialing: 12, MaxStreams: 13, MaxTunnels: 30, IdleTimeout: 14 * time.Second,
			MaxLifetime: 15 * time.Minute, MaxPending: 16, PendingTimeout: 17 * time.Millisecond, PipelineDepth: 18, Sharing: "Always",
		},
		Timeouts: TimeoutPolicy{
			Connect: 19 * time.Second, TLSHandshake: 20 * time.Second, Request: 21 * time.Second,
			Stall: 22 * time.Second, Drain: 23 * time.Second,
		},
		OnTimeout:    AbandonClose,
		OnDisconnect: AbandonDrain,
		Balancer:     BalancerPolicy{Algorithm: ConsistentHash, HashCookie: "Session", SlowStart: 24 * time.Second},
		Ejection:     EjectionPolicy{ConsecutiveFailures: 25, BaseDuration: 26 * time.Second, MaxDuration: 27 * time.Hour, MaxPercent: 28},
		Retries:      RetryPolicy{Attempts: 9, BudgetPercent: 29, OnStatus: []int{502, 503}},
	}
	if got := mustPolicy(t, everySetting...); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestSettingsAreValidUpToTheirLimitsAndNoFurther(t *testing.T) {
	for _, c := range []struct {
		field          string
		valid, invalid []string
	}{
		{"pool.maxConnections", []string{"1", "1000000"}, []string{"0", "1000001", "-1", "", "1.5", "1e3", "ten", "99999999999999999999"}},
		{"pool.maxIdle", []string{"0"}, []string{"-1"}},
		{"pool.maxDialing", []string{"1"}, []string{"0"}},
		{"pool.maxStreams", []string{"1"}, []string{"0"}},
		{"pool.maxPending", []string{"0"}, []string{"-1"}},
		{"pool.pipelineDepth", []string{"1", "64"}, []string{"0", "65"}},
		{"timeouts.request", []string{"0", "0s", "1.5s", "1m30s", "8760h"}, []string{"5", "-1s", "8760h1ns", "1d", "5 s", ""}},
		{"ejection.baseDuration", []string{"1ms"}, []string{"0s", "999us"}},
		{"ejection.maxDuration", []string{"1ms"}, []string{"0s"}},
		{"ejection.consecutiveFailures", []string{"0"}, []string{"-1"}},
		{"ejection.maxPercent", []string{"0", "100"}, []string{"101", "50%"}},
		{"retries.attempts", []string{"0", "10"}, []string{"11"}},
		{"retries.budgetPercent", []string{"0", "100"}, []string{"101"}},
		{"retries.onStatus", []string{"", "400", "400,599"}, []string{"399", "600", "5xx", "503,200"}},
		{"onTimeout", []string{"Drain", "Close"}, []string{"Auto", ""}},
		{"onDisconnect", []string{"Auto", "Drain", "Close"}, []string{"Never"}},
		{"balancer.algorithm", []string{"PeakEWMA", "LeastRequest", "RoundRobin", "ConsistentHash"}, []string{"round_robin"}},
		{"balancer.hashHeader", []string{"X-User", strings.Repeat("a", 256)}, []string{"", ":path", "a b", "a\n", "é", strings.Repeat("a", 257)}},
		{"balancer.hashCookie", []string{"__Host-id", "connect.sid"}, []string{"", "a=b", "a;b"}},
	} {
		for _, value := range c.valid {
			if _, err := NewPolicy(Setting{c.field, value}); err != nil {
				t.Errorf("refused a valid setting: %v", err)
			}
		}
		for _, value := range c.invalid {
			got, err := NewPolicy(Setting{c.field, value})
			if bad, ok := errors.AsType[*SettingError](err); !ok || bad.Setting != (Setting{c.field, value}) || bad.Want == "" {
				t.Errorf("%s: %q: got error %v, want one that says what is valid", c.field, value, err)
			}
			if !reflect.DeepEqual(got, mustPolicy(t)) {
				t.Errorf("%s: %q changed the policy to %+v", c.field, value, got)
			}
		}
	}
}

func TestChoiceInAnotherLetterCaseIsStoredAsTheConstant(t *testing.T) {
	if got := mustPolicy(t, Setting{"balancer.algorithm", "leastrequest"}).Balancer.Algorithm; got != LeastRequest {
		t.Errorf("got %q, want %q", got, LeastRequest)
	}
}

func TestLaterSettingOverridesEarlier(t *testing.T) {
	p := mustPolicy(t,
		Setting{"retries.attempts", "5"}, Setting{"retries.onStatus", "503"},
		Setting{"retries.attempts", "0"}, Setting{"retries.onStatus", ""})
	if p.Retries.Attempts != 0 || len(p.Retries.OnStatus) != 0 {
		t.Errorf("got %+v, want no attempts and no statuses", p.Retries)
	}
}

func TestHigherLayerReplacesTheKeyOfTheHash(t *testing.T) {
	hash, header, cookie := Setting{"balancer.algorithm", "ConsistentHash"}, Setting{"balancer.hashHeader", "X-User"}, Setting{"balancer.hashCookie", "ID"}
	for want, settings := range map[BalancerPolicy][]Setting{
		{Algorithm: ConsistentHash, HashHeader: "x-user"}: {hash, cookie, hash, header},
		{Algorithm: ConsistentHash, HashCookie: "ID"}:     {hash, header, hash, cookie},
		{Algorithm: RoundRobin}:                           {hash, header, {"balancer.algorithm", "RoundRobin"}},
	} {
		p := mustPolicy(t, settings...)
		if again := mustPolicy(t, p.Settings()...); p.Balancer != want || again.Balancer != want {
			t.Errorf("%v: got %+v, and from its own settings %+v; want %+v", settings, p.Balancer, again.Balancer, want)
		}
	}
	for _, layer := range [][]Setting{nil, {hash, header}, {cookie, hash}} {
		if err := CheckLayer(layer); err != nil {
			t.Errorf("%v: %v", layer, err)
		}
	}
	for _, layer := range [][]Setting{{hash}, {header}, {hash, header, cookie}, {{"balancer.algorithm", "RoundRobin"}, cookie}} {
		if CheckLayer(layer) == nil {
			t.Errorf("%v was taken", layer)
		}
	}
}

func TestMaxIdleFollowsMaxConnectionsAndNeverPassesIt(t *testing.T) {
	for want, settings := range map[int][]Setting{
		2000: {{"pool.maxConnections", "2000"}},
		0:    {{"pool.maxIdle", "0"}},
		4:    {{"pool.maxIdle", "4"}, {"pool.maxConnections", "10"}},
		10:   {{"pool.maxConnections", "10"}, {"pool.maxIdle", "11"}},
	} {
		if got := mustPolicy(t, settings...).Pool.MaxIdle; got != want {
			t.Errorf("%v: maxIdle is %d, want %d", settings, got, want)
		}
	}
}

func TestMaxDurationIsRaisedToBaseDuration(t *testing.T) {
	if got := mustPolicy(t, Setting{"ejection.baseDuration", "1h"}).Ejection.MaxDuration; got != time.Hour {
		t.Errorf("got %s, want 1h", got)
	}
}

func TestEveryBadSettingIsReportedAndTheGoodOnesHold(t *testing.T) {
	p, err := NewPolicy(Setting{"pool.size", "1"}, Setting{"retries.attempts", "7"}, Setting{"onTimeout", "Wait\n"})
	want := `"pool.size" is not a policy field` + "\n" + `onTimeout: "Wait\n" is not valid: want one of Drain, Close`
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want\n%s", err, want)
	}
	if p.Retries.Attempts != 7 {
		t.Errorf("retries.attempts is %d, want 7", p.Retries.Attempts)
	}
}

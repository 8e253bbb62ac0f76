package inbound

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/weirmesh/weir/controlplane/internal/backends"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
)

func TestRulesAddUpWithinARankAndReplaceThoseBelow(t *testing.T) {
	all := policies(t,
		"allow: {namespaces: [ops], rules: [{namespaces: [ci], http: [{pathPrefix: /}]}]}",
		ofWeb+"allow: {rules: [{serviceAccounts: [{name: monitor}], http: [{methods: [GET], path: /health}, {pathPrefix: /debug}]}]}",
		ofWeb+"allow: {cidrs: [10.0.0.0/8], rules: [{namespaces: [ops], grpc: [{service: a.B, methods: [C, D]}, {service: a.E}]}]}")
	var want discoveryv1.AllowList
	if err := prototext.Unmarshal([]byte(`networks: "10.0.0.0/8"
		rules {callers {accounts {namespace: "shop" name: "monitor"}} requests {methods: "GET" path: "/health"} requests {path_prefix: "/debug"}}
		rules {callers {namespaces: "ops"} requests: [{grpc_service: "a.B" grpc_method: "C"}, {grpc_service: "a.B" grpc_method: "D"}, {grpc_service: "a.E"}]}`), &want); err != nil {
		t.Fatal(err)
	}
	if got := Rules(web, all, false).GetDefaultRule().GetAllow(); !proto.Equal(got, &want) {
		t.Errorf("got %v", got)
	}
}

func TestEntryThatNoSidecarCouldEnforceAllowsNothingAndTheStatusSaysSo(t *testing.T) {
	all := policies(t, "allow: {rules: [{namespaces: [ops], http: [{path: /ok}, {path: /%ff}, {methods: [GET]}], grpc: [{service: ''}]}]}")
	if got := Rules(web, all, false).GetDefaultRule().GetAllow().GetRules()[0].GetRequests(); len(got) != 1 || got[0].GetPath() != "/ok" {
		t.Errorf("got %v", got)
	}
	expectStatus(t, all, []*backends.Pod{web}, `1 True PartlyAccepted In force for every port. The entry allow.rules[0].http[1] allows nothing: path: "/%ff" is not valid`)
}

func TestEachRateLimitComesFromTheHighestRankAndThenTheLowestRate(t *testing.T) {
	for want, specs := range map[string][]string{
		"total: 10/1s+10 of a; each: none":              {"rateLimit: {total: {requests: 10}}"},
		"total: 10000/1h0m0s+5 of b,a; each: none":      {"rateLimit: {total: {requests: 5}}", "rateLimit: {total: {requests: 10000, per: 1h}}"},
		"total: 10/1s+10 of a; each: 50/1s+5 of b":      {"rateLimit: {total: {requests: 10}, perCaller: {requests: 1}}", ofWeb + "rateLimit: {perCaller: {requests: 50, burst: 5}}"},
		"total: 100/1m0s+2 of b,a; each: none":          {"rateLimit: {total: {requests: 2}}", "rateLimit: {total: {requests: 100, per: 1m}}"},
		"total: none; each: 1/1s+1 of b":                {"rateLimit: {perCaller: {requests: 60, per: 1m}}", "rateLimit: {perCaller: {requests: 1}}"},
		"total: 999999/24h0m0s+999999 of b; each: none": {"rateLimit: {total: {requests: 1000000, per: 24h}}", "rateLimit: {total: {requests: 999999, per: 24h}}"},
	} {
		describe := func(r *discoveryv1.RateLimit) string {
			if r == nil {
				return "none"
			}
			return fmt.Sprintf("%d/%s+%d of %s", r.GetRequests(), time.Duration(r.GetPerNanoseconds()), r.GetBurst(), r.GetPolicy())
		}
		rule := Rules(web, policies(t, specs...), false).GetDefaultRule()
		if got := "total: " + describe(rule.GetTotalRate()) + "; each: " + describe(rule.GetCallerRate()); got != want {
			t.Errorf("%q: got %s, want %s", specs, got, want)
		}
	}
	expectStatus(t, policies(t, "rateLimit: {total: {requests: 10}, perCaller: {requests: 1}}", ofWeb+"rateLimit: {perCaller: {requests: 50}}"), []*backends.Pod{web},
		"1 True Accepted In force for every port, except where b gives rateLimit.perCaller.\n")
}

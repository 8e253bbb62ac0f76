package file

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirmesh/weir/endpoints"
)

// routerFile is followed by the rules of "web", from line 7.
const routerFile = `services:
  - {name: v1, endpoints: [127.0.0.1:9001]}
  - {name: v2, endpoints: [127.0.0.1:9002]}
  - name: web
    listen: 127.0.0.1:8080
    rules:
`

// everyRuleKey gives each key of a rule a value that is not its default.
const everyRuleKey = `      - name: api
        matches:
          - path: {type: PathPrefix, value: /api}
            method: POST
            headers: [{name: Version, value: 1.0, type: RegularExpression}]
            queryParams: [{name: q, value: "a \"b\""}]
        filters:
          - type: RequestHeaderModifier
            requestHeaderModifier: {set: [{name: A, value: 010}], add: [{name: B, value: true}], remove: [C]}
          - type: URLRewrite
            urlRewrite: {hostname: inner.example, path: {type: ReplacePrefixMatch, replacePrefixMatch: ""}}
          - type: RequestMirror
            requestMirror: {backendRef: {name: v2}, fraction: {numerator: 1, denominator: 1000}}
        backendRefs:
          - name: v1
            weight: 0
            filters: [{type: ResponseHeaderModifier, responseHeaderModifier: {remove: [D]}}]
        timeouts: {request: 0s, backendRequest: 1m30s}
        retry: {codes: [503], attempts: 3, backoff: 10ms}
      - matches: [{path: {type: Exact, value: /old}}]
        filters:
          - type: RequestRedirect
            requestRedirect: {scheme: https, hostname: new.example, port: 8443, statusCode: 308, path: {type: ReplaceFullPath, replaceFullPath: /new}}
      - matches:
          - method: {type: RegularExpression, service: 'shop\..*', method: Get.*}
          - headers: [{name: a, value: b}]
        filters: [{type: RequestMirror, requestMirror: {backendRef: {name: v1}, percent: 5}}]
        backendRefs: [{name: v2, weight: 7}]
`

var v1, v2 = endpoints.ServiceID{Name: "v1"}, endpoints.ServiceID{Name: "v2"}

func exact(value string) endpoints.TextMatch {
	return endpoints.TextMatch{Type: endpoints.MatchExact, Value: value}
}

func wantRulesOf(t *testing.T, rules string, want ...endpoints.Rule) {
	t.Helper()
	f := mustParse(t, routerFile+rules)
	if got := f.services[2].Routes.Rules; !reflect.DeepEqual(got, want) {
		t.Errorf("got\n%+v\nwant\n%+v", got, want)
	}
	if again := mustParse(t, f.String()); !reflect.DeepEqual(meaning(again), meaning(f)) {
		t.Errorf("printed\n%s\nwhich reads as\n%s", f, again)
	}
}

func TestRuleSetsEveryKey(t *testing.T) {
	regexp := func(value string) endpoints.TextMatch {
		return endpoints.TextMatch{Type: endpoints.MatchRegexp, Value: value}
	}
	wantRulesOf(t, everyRuleKey, endpoints.Rule{
		Name: "api",
		Matches: []endpoints.Match{{
			Path: endpoints.TextMatch{Type: endpoints.MatchPrefix, Value: "/api"}, Method: "POST",
			Headers: []endpoints.NamedMatch{{Name: "Version", TextMatch: regexp("1.0")}},
			Query:   []endpoints.NamedMatch{{Name: "q", TextMatch: exact(`a "b"`)}},
		}},
		Filters: []endpoints.Filter{
			{RequestHeaders: &endpoints.HeaderChanges{Set: []endpoints.Header{{Name: "A", Value: "010"}}, Add: []endpoints.Header{{Name: "B", Value: "true"}}, Remove: []string{"C"}}},
			{Rewrite: &endpoints.Rewrite{Hostname: "inner.example", Path: &endpoints.PathChange{Prefix: true}}},
			{Mirror: &endpoints.Mirror{Service: v2, Numerator: 1, Denominator: 1000}},
		},
		Backends: []endpoints.RuleBackend{{Service: v1, Filters: []endpoints.Filter{{ReplyHeaders: &endpoints.HeaderChanges{Remove: []string{"D"}}}}}},
		Timeouts: endpoints.RuleTimeouts{Request: new(time.Duration(0)), BackendRequest: new(90 * time.Second)},
		Retry:    &endpoints.RuleRetry{Codes: []int{503}, Attempts: new(3), Backoff: 10 * time.Millisecond},
	}, endpoints.Rule{
		Name:    "1",
		Matches: []endpoints.Match{{Path: exact("/old")}},
		Filters: []endpoints.Filter{{Redirect: &endpoints.Redirect{Status: 308, Scheme: "https", Hostname: "new.example", Port: 8443, Path: &endpoints.PathChange{Value: "/new"}}}},
	}, endpoints.Rule{
		Name: "2", GRPC: true,
		Matches: []endpoints.Match{
			{GRPCService: regexp(`shop\..*`), GRPCMethod: regexp("Get.*")},
			{Headers: []endpoints.NamedMatch{{Name: "a", TextMatch: exact("b")}}},
		},
		Filters:  []endpoints.Filter{{Mirror: &endpoints.Mirror{Service: v1, Numerator: 5, Denominator: 100}}},
		Backends: []endpoints.RuleBackend{{Service: v2, Weight: 7}},
	})
}

func TestRuleHasTheDefaultsOfTheCRDs(t *testing.T) {
	all := []endpoints.Match{{Path: endpoints.TextMatch{Type: "PathPrefix", Value: "/"}}}
	wantRulesOf(t, `      - backendRefs: [{name: v1}]
      - {matches: [{path: {}}], filters: [{type: RequestRedirect, requestRedirect: {}}], backendRefs: []}
      - matches: [{method: {service: shop.Cart}}]
        filters:
          - {type: RequestMirror, requestMirror: {backendRef: {name: v1}}}
          - {type: RequestMirror, requestMirror: {backendRef: {name: v2}, fraction: {numerator: 3}}}
      - {matches: [], retry: {}}
`,
		endpoints.Rule{Name: "0", Matches: all, Backends: []endpoints.RuleBackend{{Service: v1, Weight: 1}}},
		endpoints.Rule{Name: "1", Matches: all, Filters: []endpoints.Filter{{Redirect: &endpoints.Redirect{Status: 302}}}},
		endpoints.Rule{Name: "2", GRPC: true, Matches: []endpoints.Match{{GRPCService: exact("shop.Cart")}}, Filters: []endpoints.Filter{
			{Mirror: &endpoints.Mirror{Service: v1, Numerator: 100, Denominator: 100}},
			{Mirror: &endpoints.Mirror{Service: v2, Numerator: 3, Denominator: 100}},
		}},
		endpoints.Rule{Name: "3", Matches: all, Retry: &endpoints.RuleRetry{}})
}

func TestRuleMeansTheSameHoweverItIsWritten(t *testing.T) {
	want := mustParse(t, routerFile+"      - {matches: [{method: GET}], backendRefs: [{name: v1}]}").String()
	for name, rules := range map[string]string{
		"as kubectl prints it": `    - backendRefs:
      - group: ""
        kind: Service
        name: v1
        namespace: shop
        port: 8080
        weight: 1
      matches:
      - method: GET
        path:
          type: PathPrefix
          value: /`,
		"choices in lower case": "      - {matches: [{method: get, path: {type: pathprefix}}], backendRefs: [{name: v1, kind: service}]}",
		"blank sections":        "      - {matches: [{method: GET, headers: }], filters: , timeouts: , retry: , backendRefs: [{name: v1, weight: 1.0}]}",
		"merged":                "      - {<<: {matches: [{method: GET}]}, backendRefs: [{<<: {name: v1}}]}",
	} {
		if got := mustParse(t, routerFile+rules).String(); got != want {
			t.Errorf("%s: got\n%s\nwant\n%s", name, got, want)
		}
	}
	for _, none := range []string{"    rules:\n", "    rules: []\n"} {
		if routes := mustParse(t, smallFile+none).services[0].Routes; routes != nil {
			t.Errorf("%q gives %+v, want no routes", none, routes)
		}
	}
}

func TestBadRuleNamesTheLineAndTheCause(t *testing.T) {
	// The key of the rule is on line 8, and its value begins on line 9.
	rule := func(key, value string) string {
		return routerFile + "      - name: r\n        " + key + ":\n          " + strings.ReplaceAll(value, "\n", "\n          ")
	}
	const (
		at       = ": services[2].rules[0]"
		redirect = "- {type: RequestRedirect, requestRedirect: {}}"
		toV1     = "      - backendRefs: [{name: v1}]\n"
	)
	for name, c := range map[string]struct{ text, want string }{
		"a whole spec":         {routerFile + "      rules: []", `:7: services[2].rules: a mapping is not valid: want a list of rules`},
		"blank rule":           {routerFile + toV1 + "      -\n", `:8: services[2].rules[1]: the item is blank`},
		"repeated name":        {routerFile + "      - name: a\n      - name: a", `:8: services[2].rules[1]: "a" is already the name of the rule on line 7`},
		"not supported":        {rule("sessionPersistence", "{}"), `:8` + at + `: unknown key "sessionPersistence"`},
		"path as a value":      {rule("matches", "- path: /api"), `:9` + at + `.matches[0].path: "/api" is not valid: want a mapping with the keys type, value`},
		"relative path":        {rule("matches", "- {}\n- path: {value: api}"), `:10` + at + `.matches[1].path: "api" is not valid: want a path that begins with /`},
		"dot segment":          {rule("matches", "- path: {value: /a/..}"), `:9` + at + `.matches[0].path.value: "/a/.." is not valid: want a path with no`},
		"bad expression":       {rule("matches", "- headers:\n  - {name: a, value: b}\n  - {name: b, type: RegularExpression, value: (}"), `:11` + at + `.matches[0].headers[1]: "(" is not an RE2 expression`},
		"bad gRPC expression":  {rule("matches", "- method:\n    type: RegularExpression\n    method: (?=a)"), `:11` + at + `.matches[0].method.method: "(?=a)" is not an RE2 expression`},
		"unknown method":       {rule("matches", "- method: GTE"), `:9` + at + `.matches[0].method: "GTE" is not valid: want an HTTP method`},
		"gRPC path as service": {rule("matches", "- method: {service: shop.Cart/Add}"), `:9` + at + `.matches[0].method.service: "shop.Cart/Add" is not valid`},
		"no gRPC service":      {rule("matches", "- method: {}"), `:9` + at + `.matches[0].method: the key "service" is missing`},
		"gRPC and HTTP":        {rule("matches", "- method: {method: Add}\n- path: {value: /}"), `:10` + at + `.matches[1]: a gRPC rule matches only`},
		"header with no value": {rule("matches", "- headers: [{name: a}]"), `:9` + at + `.matches[0].headers[0]: the key "value" is missing`},
		"header twice":         {rule("matches", "- headers: [{name: a, value: b}, {name: a, value: c}]"), `:9` + at + `.matches[0].headers[1].name: "a" is already in this list`},
		"unknown filter":       {rule("filters", "- type: CORS"), `:9` + at + `.filters[0].type: "CORS" is not valid: want one of RequestHeaderModifier, `},
		"filter with no body":  {rule("filters", "- type: URLRewrite"), `:9` + at + `.filters[0]: the key "urlRewrite" is missing`},
		"another type's body":  {rule("filters", "- type: URLRewrite\n  requestRedirect: {}"), `:10` + at + `.filters[0].requestRedirect: this does not go with the type URLRewrite`},
		"two redirects":        {rule("filters", redirect+"\n"+redirect), `:10` + at + `.filters[1]: a request can meet only one redirect or rewrite`},
		"redirect and backend": {rule("filters", redirect) + "\n        backendRefs: [{name: v1}]", `:10` + at + `.backendRefs: the rule redirects every request`},
		"line in a header":     {rule("filters", `- {type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: a, value: "b\r\nc: d"}]}}`), `:9` + at + `.filters[0]: the value "b\r\nc: d" is not valid`},
		"two shares":           {rule("filters", "- {type: RequestMirror, requestMirror: {backendRef: {name: v1}, percent: 1, fraction: {numerator: 1}}}"), `:9` + at + `.filters[0].requestMirror.fraction: there is a percent too`},
		"unknown mirror":       {rule("filters", "- {type: RequestMirror, requestMirror: {backendRef: {name: v3}}}"), `:9` + at + `.filters[0].requestMirror.backendRef.name: no service is named "v3"`},
		"backend's filter":     {rule("backendRefs", "- name: v1\n  filters:\n  - {type: RequestHeaderModifier, requestHeaderModifier: {remove: [Content-Length]}}"), `:11` + at + `.backendRefs[0].filters[0]: the header "Content-Length" cannot be changed`},
		"unknown backend":      {rule("backendRefs", "- name: V1"), `:9` + at + `.backendRefs[0].name: no service is named "V1"`},
		"backend only routes":  {rule("backendRefs", "- name: web"), `:9` + at + `.backendRefs[0].name: the service "web" has no endpoints`},
		"another kind":         {rule("backendRefs", "- {name: v1, kind: Secret}"), `:9` + at + `.backendRefs[0].kind: "Secret" is not valid`},
		"two ports":            {rule("backendRefs", "- {name: v1, port: 80}\n- {name: v1}\n- {name: v1, port: 81}"), `:11` + at + `.backendRefs[2].name: "v1" has another port on line 9`},
		"two namespaces":       {rule("backendRefs", "- {name: v1, namespace: a}\n- {name: v1, namespace: b}"), `:10` + at + `.backendRefs[1].name: "v1" has another namespace on line 9`},
		"weight in percent":    {rule("backendRefs", "- {name: v1, weight: 10%}"), `:9` + at + `.backendRefs[0].weight: "10%" is not valid: want a whole number from 0 to 1000000`},
		"timeouts at odds":     {rule("timeouts", "request: 1s\nbackendRequest: 2s"), `:10` + at + `.timeouts.backendRequest: it is longer than timeouts.request`},
		"retry on success":     {rule("retry", "codes: [200]"), `:9` + at + `.retry.codes[0]: "200" is not valid`},
		"backend of tcp":       {strings.Replace(routerFile, "v1,", "v1, protocol: tcp,", 1) + toV1, `:7` + at + `.backendRefs[0].name: the service "v1" has the protocol tcp`},
		"rules for tcp":        {routerFile + toV1 + "    protocol: tcp", `:8: services[2].protocol: rules do not apply to tcp`},
		"policy of no effect":  {routerFile + toV1 + "    policy: {onTimeout: Close}", `:8: services[2].policy: the service has no endpoints for this to apply to`},
		"rules, no listener":   {strings.Replace(routerFile, "listen: 127.0.0.1:8080", "protocol: http", 1) + toV1, `:4: services[2]: the key "listen" is missing`},
		"no rules or servers":  {routerFile, `:4: services[2]: the key "endpoints" is missing`},
		"nobody listens":       {"services:\n  - {name: a, endpoints: [a:1]}", `:2: services[0]: the key "listen" is missing`},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := parseFile("weir.yaml", []byte(c.text))
			if err == nil || !strings.HasPrefix(err.Error(), "weir.yaml"+c.want) || strings.ContainsAny(err.Error(), "\r\n") {
				t.Errorf("got  %v\nwant weir.yaml%s, and no other fault", err, c.want)
			}
		})
	}
}

func TestRulesAreLimitedInNumber(t *testing.T) {
	const rule = "      - backendRefs: [{name: v1}]\n"
	text := routerFile + strings.Repeat(rule, endpoints.MaxRules)
	mustParse(t, text)
	want := fmt.Sprintf("weir.yaml:7: services[2].rules: there are %d items: want at most %d", endpoints.MaxRules+1, endpoints.MaxRules)
	if _, err := parseFile("weir.yaml", []byte(text+rule)); fmt.Sprint(err) != want {
		t.Errorf("got  %v\nwant %s", err, want)
	}
}

const canaryFile = routerFile + "      - backendRefs: [{name: v1, weight: 9}, {name: v2}]\n"

func TestServiceWithNoListenerIsSentByName(t *testing.T) {
	watchOnFakeClock(t, time.Second, func(t *testing.T, w *watched) {
		writeFile(t, w.path, canaryFile)
		w.wantBatch("v1 v1/auto 127.0.0.1:9001; v2 v2/auto 127.0.0.1:9002; 127.0.0.1:8080 web/auto")
		writeFile(t, w.path, strings.Replace(canaryFile, "v2, endpoints", "v2, listen: 127.0.0.1:8082, endpoints", 1))
		w.wantBatch("v2 removed; 127.0.0.1:8082 v2/auto 127.0.0.1:9002")
		writeFile(t, w.path, strings.Replace(canaryFile, ", {name: v2}", "", 1))
		w.wantBatch("127.0.0.1:8082 removed; v2 v2/auto 127.0.0.1:9002; 127.0.0.1:8080 web/auto")
		w.wantLog(`no rule names them" services=[v2]`)
		writeFile(t, w.path, strings.Replace(canaryFile, "{name: v2}", "{name: v3}", 1))
		w.wantLog(`weir.yaml:7: services[2].rules[0].backendRefs[1].name: no service is named`)
	})
}

func TestUnchangedRulesKeepTheirPointer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const own = "    endpoints: [127.0.0.1:9003]\n"
		path := tempFile(t, canaryFile+own)
		f, err := Load(path)
		must(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		reload := make(chan os.Signal)
		var sent []*endpoints.Routes
		apply := func(updates []endpoints.Update) error {
			sent = append(sent, updates[len(updates)-1].Service.Routes)
			return nil
		}
		go func() {
			if err := f.watch(ctx, slog.New(slog.DiscardHandler), reload, apply, watchOptions{poll: never}); err != nil {
				t.Error(err)
			}
		}()
		for _, text := range []string{
			canaryFile + strings.Replace(own, "9003", "9004", 1),
			strings.Replace(canaryFile, "{name: v2}", "{name: v2, weight: 1, port: 80}", 1) + own,
			strings.Replace(canaryFile, "weight: 9", "weight: 8", 1) + own,
		} {
			synctest.Wait()
			writeFile(t, path, text)
			reload <- syscall.SIGHUP
		}
		synctest.Wait()
		if len(sent) != 4 || sent[0] == nil || sent[1] != sent[0] || sent[2] != sent[0] || sent[3].Rules[0].Backends[0].Weight != 8 {
			t.Errorf("got the routes %v, want the same three times and then the edit", sent)
		}
	})
}

package routes

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/endpoints"
)

const (
	toWeb    = `{group: "", kind: Service, name: web, port: 80}`
	anyRule  = `{backendRefs: [{name: web, port: 80}]}`
	accepted = "Accepted=True/Accepted"
	resolved = "ResolvedRefs=True/ResolvedRefs"
)

var web = types.NamespacedName{Namespace: "shop", Name: "web"}

// lookUp has a Service of each sort, in every namespace.
func lookUp(name types.NamespacedName) (_ *backends.ServiceInfo, externalName bool) {
	service := &backends.ServiceInfo{Name: name, ClusterIPs: []netip.Addr{netip.MustParseAddr("10.96.0.1")}, Ports: []backends.Port{
		{Name: "http", Number: 80, Protocol: endpoints.ProtocolHTTP},
		{Name: "admin", Number: 81, Protocol: endpoints.ProtocolAuto},
		{Name: "tls", Number: 443, Protocol: endpoints.ProtocolTCP},
	}}
	switch name.Name {
	case "missing", "alias":
		return nil, name.Name == "alias"
	case "headless":
		service.ClusterIPs = nil
	case "foreign":
		service.Foreign = true
	}
	return service, false
}

func parse(t *testing.T, kind Kind, document string) *unstructured.Unstructured {
	t.Helper()
	object := &unstructured.Unstructured{}
	if err := yaml.Unmarshal(fmt.Appendf(nil, "{kind: %s, %s}", kind, document), object); err != nil {
		t.Fatal(err)
	}
	object.SetNamespace("shop")
	return object
}

// route is made so many seconds after the first.
func route(t *testing.T, kind Kind, name string, created int64, parent string, rules ...string) *Route {
	t.Helper()
	object := parse(t, kind, fmt.Sprintf("spec: {parentRefs: [%s], rules: [%s]}", parent, strings.Join(rules, ",")))
	object.SetName(name)
	object.SetCreationTimestamp(metav1.Unix(created+1, 0))
	return New(kind, object)
}

func evaluate(r *Route, among ...*Route) Report {
	return r.Evaluate(func(service types.NamespacedName) map[uint16]*Table { return Attach(service, among, lookUp) }, lookUp)
}

// expectStatus checks the first parent's conditions, and that their messages have a text.
func expectStatus(t *testing.T, report Report, want, text string) {
	t.Helper()
	var words, messages []string
	for _, c := range report.conditions[0] {
		words, messages = append(words, fmt.Sprintf("%s=%s/%s", c.Type, c.Status, c.Reason)), append(messages, c.Message)
	}
	if got, message := strings.Join(words, " "), strings.Join(messages, " "); got != want || !strings.Contains(message, text) {
		t.Errorf("the %s has %s, saying %q; want %s, saying %q", report.route, got, message, want, text)
	}
}

// rulesAt returns those of a port of web, each written like "route/rule>backend,backend".
func rulesAt(port uint16, routes ...*Route) (rules []string) {
	wire, _ := Attach(web, routes, lookUp)[port].Wire()
	for _, rule := range wire.GetRules() {
		var to []string
		for _, b := range rule.GetBackends() {
			to = append(to, b.GetService().GetName())
		}
		_, name, _ := strings.Cut(rule.GetRoute(), "/")
		rules = append(rules, name+"/"+rule.GetName()+">"+strings.Join(to, ","))
	}
	return rules
}

func expectRules(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("the rules are %.20q, want %.20q", got, want)
	}
}

func TestParentSelectsPortsOrSaysWhyNot(t *testing.T) {
	for parent, want := range map[string]struct {
		reason, text string
		ports        []uint16
	}{
		`group: "", name: web`:                               {"True/Accepted", "In force for port 80, port 81.", []uint16{80, 81}},
		`group: core, name: web, port: 81`:                   {"True/Accepted", "port 81.", []uint16{81}},
		`group: "", name: web, sectionName: admin`:           {"True/Accepted", "port 81.", []uint16{81}},
		`group: "", name: web, sectionName: http, port: 80`:  {"True/Accepted", "port 80.", []uint16{80}},
		`group: "", name: web, namespace: other`:             {"True/Accepted", "only to callers in the namespace shop", nil},
		`group: "", name: web, sectionName: admin, port: 80`: {"False/NoMatchingParent", `no TCP port 80 named "admin"`, nil},
		`group: "", name: web, port: 443`:                    {"False/UnsupportedProtocol", "appProtocol", nil},
		`group: "", name: missing`:                           {"False/NoMatchingParent", `no Service "shop/missing"`, nil},
		`group: "", name: headless`:                          {"False/UnsupportedParent", "headless", nil},
		`group: "", name: alias`:                             {"False/UnsupportedParent", "ExternalName", nil},
		`group: "", name: foreign`:                           {"False/UnsupportedParent", "kube-proxy", nil},
		`group: gateway.networking.k8s.io, name: web`:        {"False/NoMatchingParent", `needs group: ""`, nil},
	} {
		t.Run(parent, func(t *testing.T) {
			r := route(t, HTTP, "r", 0, "{kind: Service, "+parent+"}", anyRule)
			expectStatus(t, evaluate(r, r), "Accepted="+want.reason+" "+resolved, want.text)
			for _, port := range []uint16{80, 81, 443} {
				if got := len(rulesAt(port, r)) > 0; got != slices.Contains(want.ports, port) {
					t.Errorf("port %d has rules: %t", port, got)
				}
			}
		})
	}
}

func TestRouteOfOtherParentsIsNotKept(t *testing.T) {
	if r := route(t, HTTP, "r", 0, `{name: edge}, {group: serving.example.test, kind: Service, name: web}`, anyRule); r != nil {
		t.Errorf("kept %+v", r)
	}
}

func TestRulesAreInTheOrderThatBreaksTies(t *testing.T) {
	twice := toWeb + `, {group: "", kind: Service, name: web, namespace: shop}`
	got := rulesAt(80, route(t, HTTP, "a", 1, twice, anyRule), route(t, HTTP, "c", 0, toWeb, anyRule), route(t, HTTP, "b", 0, toWeb, "{name: z}", anyRule))
	expectRules(t, got, "b/z>", "b/1>web", "c/0>web", "a/0>web")
}

func TestGRPCRouteTakesOnlyItsOwnPortFromHTTPRoutes(t *testing.T) {
	all := route(t, HTTP, "all", 0, `{group: "", kind: Service, name: web}`, anyRule)
	one, grpc := route(t, HTTP, "one", 0, toWeb, anyRule), route(t, GRPC, "grpc", 1, toWeb, anyRule)
	expectRules(t, rulesAt(80, all, one, grpc), "grpc/0>web")
	expectRules(t, rulesAt(81, all, one, grpc), "all/0>web")
	expectStatus(t, evaluate(one, all, one, grpc), "Accepted=False/Conflicted "+resolved, "GRPCRoute shop/grpc")
	expectStatus(t, evaluate(all, all, one, grpc), accepted+" "+resolved, "In force for port 81. Port 80 has the GRPCRoute")
}

func TestGRPCRouteThatIsNotAcceptedLeavesOtherRequestsAlone(t *testing.T) {
	http := route(t, HTTP, "http", 0, toWeb, anyRule)
	typo := route(t, GRPC, "typo", 1, toWeb, `{matches: [{method: {type: RegularExpression, service: "*"}}]}`)
	alone, _ := Attach(web, []*Route{typo}, lookUp)[80].Wire()
	if beside, _ := Attach(web, []*Route{http, typo}, lookUp)[80].Wire(); !alone.GetOnlyGrpc() || beside.GetOnlyGrpc() {
		t.Errorf("alone it makes %v, and beside an HTTPRoute %v", alone, beside)
	}
	expectStatus(t, evaluate(typo, typo), "Accepted=False/UnsupportedValue "+resolved, "RE2")
	expectRules(t, rulesAt(80, http, typo), "http/0>web")
	refusing := route(t, GRPC, "refusing", 1, toWeb, `{matches: [{method: {service: a.B}}], filters: [{type: ExtensionRef}]}`)
	expectRules(t, rulesAt(80, http, refusing), "http/0>web", "refusing/0>")
}

func TestGRPCRuleKeepsItsMatchesAndFilters(t *testing.T) {
	r := route(t, GRPC, "r", 0, toWeb, `{
		matches: [{method: {service: a.B}}, {method: {type: RegularExpression, method: "Get.*"}, headers: [{name: v, value: "2"}]}],
		filters: [{type: RequestMirror, requestMirror: {backendRef: {name: copy, namespace: other, port: 80}}}],
		backendRefs: [{name: web, port: 80, weight: 3, filters: [{type: ResponseHeaderModifier, responseHeaderModifier: {remove: [a]}}]}]}`)
	want := []endpoints.Rule{{
		Route: "GRPCRoute shop/r", Name: "0", GRPC: true,
		Matches: []endpoints.Match{{GRPCService: endpoints.TextMatch{Type: endpoints.MatchExact, Value: "a.B"}}, {
			GRPCMethod: endpoints.TextMatch{Type: endpoints.MatchRegexp, Value: "Get.*"},
			Headers:    []endpoints.NamedMatch{{Name: "v", TextMatch: endpoints.TextMatch{Type: endpoints.MatchExact, Value: "2"}}},
		}},
		Filters: []endpoints.Filter{{Mirror: &endpoints.Mirror{Service: endpoints.ServiceID{Namespace: "other", Name: "copy", Port: 80}, Numerator: 100, Denominator: 100}}},
		Backends: []endpoints.RuleBackend{{
			Service: endpoints.ServiceID{Namespace: "shop", Name: "web", Port: 80}, Weight: 3,
			Filters: []endpoints.Filter{{ReplyHeaders: &endpoints.HeaderChanges{Remove: []string{"a"}}}},
		}},
	}}
	if !reflect.DeepEqual(r.rules, want) {
		t.Errorf("got %+v, want %+v", r.rules, want)
	}
	wire, _ := Attach(web, []*Route{r}, lookUp)[80].Wire()
	if rule := wire.GetRules()[0]; !rule.GetGrpc() || rule.GetMatches()[1].GetGrpcMethod().GetValue() != "Get.*" {
		t.Errorf("sidecars get %v", rule)
	}
}

func TestBadBackendKeepsItsShareAndBadMirrorIsDropped(t *testing.T) {
	for ref, reason := range map[string]string{
		`{name: missing, port: 80}`: "BackendNotFound",
		`{name: web, port: 82}`:     "BackendNotFound",
		`{name: web, port: 443}`:    "UnsupportedProtocol",
		`{name: alias, port: 80}`:   "InvalidKind",
		`{name: web, port: 80, group: multicluster.x-k8s.io, kind: ServiceImport}`: "InvalidKind",
	} {
		r := route(t, HTTP, "r", 0, toWeb, "{backendRefs: [{name: headless, namespace: other, port: 80}, "+ref+"]}")
		expectRules(t, rulesAt(80, r), "r/0>headless,")
		expectStatus(t, evaluate(r, r), accepted+" ResolvedRefs=False/"+reason, "Requests for it get 500.")

		r = route(t, HTTP, "r", 0, toWeb, "{backendRefs: [{name: web, port: 80}], filters: [{type: RequestMirror, requestMirror: {backendRef: "+ref+"}}]}")
		expectStatus(t, evaluate(r, r), accepted+" ResolvedRefs=False/"+reason, "Nothing is mirrored to it.")
		if wire, _ := Attach(web, []*Route{r}, lookUp)[80].Wire(); len(wire.GetRules()[0].GetFilters()) > 0 || len(wire.GetRules()[0].GetBackends()) != 1 {
			t.Errorf("with a mirror to %s, the rules are %v", ref, wire)
		}
	}
}

func TestInvalidRuleAnswers500AndStatusSaysWhy(t *testing.T) {
	const rewrite = "filters: [{type: URLRewrite, urlRewrite: {hostname: a}}]"
	for fields, want := range map[string]struct{ reason, text, refs string }{
		`filters: [{type: CORS, cors: {}}]`:                                           {"UnsupportedValue", `"CORS" is not supported`, resolved},
		`filters: [{type: ExtensionRef, extensionRef: {group: a, kind: B, name: c}}]`: {"UnsupportedValue", `B "c"`, "ResolvedRefs=False/InvalidKind"},
		`sessionPersistence: {}`:                                                      {"UnsupportedValue", "sessionPersistence", resolved},
		`retry: {attempts: 11}`:                                                       {"UnsupportedValue", "retry.attempts", resolved},
		`timeouts: {request: 1d}`:                                                     {"UnsupportedValue", `"1d"`, resolved},
		`timeouts: {idle: 1s}`:                                                        {"UnsupportedValue", "timeouts.idle", resolved},
		`matches: [{headers: [{type: RegularExpression, name: a, value: "(\n"}]}]`:    {"UnsupportedValue", `"(\n"`, resolved},
		rewrite: {"IncompatibleFilters", "only one redirect or rewrite", resolved},
	} {
		t.Run(fields, func(t *testing.T) {
			rule := "{" + fields + ", backendRefs: [{name: web, port: 80, " + rewrite + "}]}"
			alone, partly := route(t, HTTP, "r", 0, toWeb, rule), route(t, HTTP, "r", 0, toWeb, anyRule, rule)
			expectRules(t, rulesAt(80, alone), "r/0>")
			expectStatus(t, evaluate(alone, alone), "Accepted=False/"+want.reason+" "+want.refs, want.text)
			expectRules(t, rulesAt(80, partly), "r/0>web", "r/1>")
			expectStatus(t, evaluate(partly, partly), accepted+" PartiallyInvalid=True/UnsupportedValue "+want.refs, "Dropped Rule: rules[1] answers 500: ")
		})
	}
}

func TestRouteWithNoUsableRuleStillHoldsItsPort(t *testing.T) {
	for text, r := range map[string]*Route{
		"rules[0] matches no request": route(t, HTTP, "r", 0, toWeb, `{matches: [{path: {type: RegularExpression, value: "("}}]}`),
		"has no rules":                route(t, GRPC, "r", 0, toWeb),
	} {
		if wire, digest := Attach(web, []*Route{r}, lookUp)[80].Wire(); wire == nil || digest == nil || len(wire.GetRules()) > 0 {
			t.Errorf("the rules are %v, want a table with none", wire)
		}
		expectStatus(t, evaluate(r, r), "Accepted=False/UnsupportedValue "+resolved, text)
	}
}

func TestNewerRouteIsTheOnePastALimit(t *testing.T) {
	repeat := func(n int, rule string) []string { return slices.Repeat([]string{rule}, n) }
	older := route(t, HTTP, "z", 0, toWeb, repeat(endpoints.MaxRules-2, anyRule)...)
	fits, tooMany := route(t, HTTP, "a", 1, toWeb, anyRule, anyRule), route(t, HTTP, "a", 1, toWeb, anyRule, anyRule, `{matches: [{path: {value: /x}}]}`)
	last := route(t, HTTP, "b", 2, toWeb, anyRule)

	expectRules(t, rulesAt(80, older, fits, last)[endpoints.MaxRules-3:], "z/997>web", "a/0>web", "a/1>web")
	expectStatus(t, evaluate(fits, older, fits, last), accepted+" "+resolved, "")
	expectStatus(t, evaluate(last, older, fits, last), "Accepted=False/LimitExceeded "+resolved, "more than 1000 rules, so this route is left out")

	// An edit that passes the limit does not hand the route's requests to another.
	expectRules(t, rulesAt(80, older, tooMany, last)[endpoints.MaxRules-3:], "z/997>web", "a/0>", "b/0>web")
	expectStatus(t, evaluate(tooMany, older, tooMany, last), "Accepted=False/LimitExceeded "+resolved, "so this route answers 500")
	if matches := tooMany.fallback.rules[0].Matches; len(matches) != 3 || matches[2].Path.Value != "/x" {
		t.Errorf("it answers 500 to %+v", matches)
	}

	var backendRefs []string
	for i := range maxServices {
		backendRefs = append(backendRefs, fmt.Sprintf("{name: s%d, port: 80}", i))
	}
	for limit, rules := range map[string][2][]string{
		"bytes":    {repeat(200, `{filters: [{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: a, value: `+strings.Repeat("v", 4096)+`}]}}]}`)},
		"steps":    {repeat(60, `{matches: [{path: {type: RegularExpression, value: "/a{1000}"}}]}`)},
		"backends": {{"{backendRefs: [" + strings.Join(backendRefs, ",") + "]}"}, {anyRule}},
	} {
		if rules[1] == nil {
			rules[1] = rules[0]
		}
		older, newer := route(t, HTTP, "z", 0, toWeb, rules[0]...), route(t, HTTP, "a", 1, toWeb, rules[1]...)
		expectStatus(t, evaluate(older, newer, older), accepted+" "+resolved, "")
		expectStatus(t, evaluate(newer, newer, older), "Accepted=False/LimitExceeded "+resolved, limit)
		if wire, _ := Attach(web, []*Route{newer, older}, lookUp)[80].Wire(); proto.Size(wire) > maxBytes {
			t.Errorf("the rules take %d bytes", proto.Size(wire))
		}
	}
}

func TestMessageStaysShortAndKeepsItsCause(t *testing.T) {
	rule := `{matches: [{headers: [{type: RegularExpression, name: a, value: "(` + strings.Repeat("é", 4000) + `"}]}]}`
	r := route(t, HTTP, "r", 0, toWeb, slices.Repeat([]string{rule}, maxSentences+2)...)
	message := evaluate(r, r).conditions[0][0].Message
	if len(message) > 8<<10 || !utf8.ValidString(message) || !strings.HasSuffix(message, "missing closing ). And 2 more.") {
		t.Errorf("the message has %d bytes, and ends in %q", len(message), message[max(len(message)-60, 0):])
	}
}

func TestStatusChangesOnlyWhatIsWeirsAndThenNoMore(t *testing.T) {
	const then = `status: "True", reason: R, message: "", lastTransitionTime: "2020-01-01T00:00:00Z"`
	object := parse(t, HTTP, `metadata: {name: r, generation: 7}, spec: {parentRefs: [`+toWeb+`], rules: [`+anyRule+`]}, status: {parents: [
		{controllerName: weirmesh.io/controller, parentRef: {name: former}},
		{controllerName: weirmesh.io/controller, parentRef: `+toWeb+`, conditions: [
			{type: example.test/Seen, `+then+`}, {type: PartiallyInvalid, `+then+`}, {type: Accepted, `+then+`}]},
		{controllerName: example.test/other, parentRef: `+toWeb+`, laterField: 1}]}`)
	r := New(HTTP, object)
	entries, changed, err := evaluate(r, r).entries()
	if err != nil || !changed || len(entries) != 2 || !reflect.DeepEqual(entries[1], r.status[2]) {
		t.Fatalf("got %v, changed %t, error %v", entries, changed, err)
	}
	var got []string
	for _, c := range objectsAt(&unstructured.Unstructured{Object: entries[0]}, "conditions") {
		since, err := time.Parse(time.RFC3339, fmt.Sprint(c["lastTransitionTime"]))
		got = append(got, fmt.Sprint(c["type"], " ", c["observedGeneration"], " ", err == nil && since.Year() == 2020))
	}
	if want := []string{"example.test/Seen <nil> true", "Accepted 7 true", "ResolvedRefs 7 false"}; !slices.Equal(got, want) {
		t.Errorf("the conditions are %q, want %q", got, want)
	}
	r.status = entries
	if _, changed, err := evaluate(r, r).entries(); changed || err != nil {
		t.Errorf("a second report changes it: %t, error %v", changed, err)
	}
	r.status = slices.Repeat(entries[1:], maxEntries)
	if _, changed, err := evaluate(r, r).entries(); changed || err != nil {
		t.Errorf("a report changes a status that is full: %t, error %v", changed, err)
	}
}

package route

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/http2"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/endpoints"
)

// router is a service on port 8080 with some rules, and a backend for any name.
type router struct {
	peer *Peer
	rng  *rand.Rand
}

func newRouter(t testing.TB, rules ...endpoints.Rule) *router {
	t.Helper()
	return routerOf(t, &endpoints.Routes{Rules: rules})
}

func routerOf(t testing.TB, routes *endpoints.Routes) *router {
	t.Helper()
	for i := range routes.Rules {
		if err := routes.Rules[i].Check(); err != nil {
			t.Fatal(err)
		}
	}
	table := NewTable(1, 0, pool.NewCapacity(nil))
	resolve := func(id endpoints.ServiceID) *Destination {
		d := &Destination{Address: netip.MustParseAddrPort("[fd00::1]:8080")}
		table.Apply(d, &endpoints.Update{Service: &endpoints.Service{ID: id}}, nil, 0)
		return d
	}
	parent := resolve(endpoints.ServiceID{Name: "parent"})
	table.SetRules(parent, routes, resolve)
	return &router{peer: NewPeer(parent), rng: rand.New(rand.NewPCG(1, 2))}
}

func (r *router) decide(head *message.Head) Decision {
	return r.peer.Destination.Route().Decide(r.peer, head, 0, r.rng)
}

// ruleFor is the name of the rule that takes a request, or empty.
func (r *router) ruleFor(head *message.Head) string {
	if rule := r.decide(head).Rule; rule != nil {
		return rule.Name
	}
	return ""
}

// call is a request in plain values. Its headers are pairs.
type call struct {
	method, target string
	headers        []endpoints.Header
}

func (c call) head(protocol message.Protocol) *message.Head {
	h := &message.Head{Protocol: protocol}
	if protocol != message.HTTP1 {
		h.Fields = []http2.Field{{Name: ":method", Value: c.method}, {Name: ":path", Value: c.target}}
		for _, header := range c.headers {
			h.Fields = append(h.Fields, http2.Field{Name: strings.ToLower(header.Name), Value: header.Value})
		}
		return h
	}
	h.Bytes = fmt.Appendf(nil, "%s %s HTTP/1.1\r\n", c.method, c.target)
	for _, header := range c.headers {
		h.Bytes = fmt.Appendf(h.Bytes, "%s: %s\r\n", header.Name, header.Value)
	}
	h.Bytes = append(h.Bytes, "\r\n"...)
	return h
}

// bySpecification tries every match of every rule, and ranks them in the words of HTTPRouteRule.matches.
func bySpecification(rules []endpoints.Rule, c call) (name string) {
	path, query, _ := strings.Cut(c.target, "?")
	parameters, _ := url.ParseQuery(query)
	takes := func(m endpoints.TextMatch, value string) bool {
		switch m.Type {
		case endpoints.MatchPrefix:
			return strings.HasPrefix(value+"/", strings.TrimSuffix(m.Value, "/")+"/")
		case endpoints.MatchRegexp:
			return regexp.MustCompile("^(" + m.Value + ")$").MatchString(value)
		default:
			return value == m.Value
		}
	}
	var best []int
	for _, rule := range rules {
		for _, m := range rule.Matches {
			matches := takes(m.Path, path) && (m.Method == "" || m.Method == c.method)
			for _, want := range m.Headers {
				var values []string
				for _, h := range c.headers {
					if strings.EqualFold(h.Name, want.Name) {
						values = append(values, h.Value)
					}
				}
				matches = matches && values != nil && takes(want.TextMatch, strings.Join(values, ","))
			}
			for _, want := range m.Query {
				matches = matches && parameters.Has(want.Name) && takes(want.TextMatch, parameters.Get(want.Name))
			}
			pathRank := map[endpoints.MatchType]int{
				endpoints.MatchExact: 1001, endpoints.MatchRegexp: 1000, endpoints.MatchPrefix: len(strings.TrimSuffix(m.Path.Value, "/")),
			}[m.Path.Type]
			if rank := []int{pathRank, min(len(m.Method), 1), len(m.Headers), len(m.Query)}; matches && slices.Compare(rank, best) > 0 {
				best, name = rank, rule.Name
			}
		}
	}
	return name
}

type drawer struct{ *rand.Rand }

func (d drawer) oneOf(choices ...string) string { return choices[d.IntN(len(choices))] }

func (d drawer) path(segments ...string) (path string) {
	for range d.IntN(4) {
		path += "/" + d.oneOf(segments...)
	}
	if path == "" || d.IntN(4) == 0 {
		path += "/"
	}
	return path
}

// fieldNames are more than a request remembers.
var fieldNames = strings.Fields("A b C d E f G h I j")

func (d drawer) fields() (fields []endpoints.NamedMatch) {
	for _, i := range d.Perm(len(fieldNames))[:max(d.IntN(5)-2, 0)] {
		m := endpoints.TextMatch{Type: endpoints.MatchExact, Value: d.oneOf("1", "2", "1,2", "x y")}
		if d.IntN(3) == 0 {
			m = endpoints.TextMatch{Type: endpoints.MatchRegexp, Value: d.oneOf("1.*", "1|2", ".*")}
		}
		fields = append(fields, endpoints.NamedMatch{Name: fieldNames[i], TextMatch: m})
	}
	return fields
}

func (d drawer) rules() []endpoints.Rule {
	rules := make([]endpoints.Rule, 1+d.IntN(30))
	for i := range rules {
		rules[i].Name = fmt.Sprint(i)
		for range 1 + d.IntN(2) {
			path := endpoints.TextMatch{Type: endpoints.MatchType(d.oneOf("Exact", "PathPrefix", "PathPrefix")), Value: d.path("a", "ab", "b")}
			if d.IntN(12) == 0 {
				path = endpoints.TextMatch{Type: endpoints.MatchRegexp, Value: d.oneOf("/a/.*", "^/ab?$", "(?i)/A/b", "/b|/a/a", "/a")}
			}
			rules[i].Matches = append(rules[i].Matches, endpoints.Match{Path: path, Method: d.oneOf("", "", "GET", "PUT"), Headers: d.fields(), Query: d.fields()})
		}
	}
	return rules
}

func (d drawer) call() call {
	c := call{method: d.oneOf("GET", "PUT"), target: d.path("a", "ab", "b", "A", "", "abc") + "?"}
	for range d.IntN(12) {
		c.headers = append(c.headers, endpoints.Header{Name: strings.ToUpper(d.oneOf(fieldNames...)), Value: d.oneOf("1", "2", "")})
		c.target += d.oneOf(fieldNames...) + d.oneOf("=1", "=%32", "=x+y", "") + "&"
	}
	return c
}

func TestIndexFindsTheRuleThatTheSpecificationDoes(t *testing.T) {
	matched := 0
	for seed := range uint64(150) {
		d := drawer{rand.New(rand.NewPCG(seed, 0))}
		rules := d.rules()
		r := newRouter(t, rules...)
		for range 40 {
			c := d.call()
			want := bySpecification(rules, c)
			matched += min(len(want), 1)
			for _, protocol := range []message.Protocol{message.HTTP1, message.HTTP2} {
				if got := r.ruleFor(c.head(protocol)); got != want {
					t.Fatalf("seed %d: %v in %s went by rule %q, want %q of %+v", seed, c, protocol, got, want, rules)
				}
			}
		}
	}
	if matched < 2000 || matched > 5500 {
		t.Errorf("%d of 6000 requests matched a rule", matched)
	}
}

func path(how endpoints.MatchType, value string) []endpoints.Match {
	return []endpoints.Match{{Path: endpoints.TextMatch{Type: how, Value: value}}}
}

func TestTargetsOfEveryFormAreMatchedByTheirPath(t *testing.T) {
	r := newRouter(t,
		endpoints.Rule{Name: "root", Matches: path(endpoints.MatchExact, "/")},
		endpoints.Rule{Name: "a", Matches: path(endpoints.MatchPrefix, "/a")}, endpoints.Rule{Name: "any"})
	for target, want := range map[string]string{"http://h/a/b?c": "a", "http://a": "root", "http://h?/a": "root", "*": "any", "a:443": "any", "/%61": "any"} {
		if got := r.ruleFor(call{method: "GET", target: target}.head(message.HTTP1)); got != want {
			t.Errorf("%s went by %q, want %q", target, got, want)
		}
	}
}

func TestGRPCRulesGoByServiceThenMethodThenHeaders(t *testing.T) {
	exactly := func(value string) endpoints.TextMatch {
		return endpoints.TextMatch{Type: endpoints.MatchExact, Value: value}
	}
	rule := func(name string, m endpoints.Match) endpoints.Rule {
		return endpoints.Rule{Name: name, GRPC: true, Matches: []endpoints.Match{m}}
	}
	rules := []endpoints.Rule{
		rule("method", endpoints.Match{GRPCMethod: exactly("Get")}),
		rule("pattern", endpoints.Match{GRPCService: endpoints.TextMatch{Type: endpoints.MatchRegexp, Value: `shop\..*`}}),
		rule("service", endpoints.Match{GRPCService: exactly("shop.Cart")}),
		rule("header", endpoints.Match{GRPCService: exactly("shop.Cart"), Headers: []endpoints.NamedMatch{{Name: "beta", TextMatch: exactly("1")}}}),
		rule("both", endpoints.Match{GRPCService: exactly("shop.Cart"), GRPCMethod: exactly("Add")}),
	}
	r, beta := routerOf(t, &endpoints.Routes{Rules: rules, OnlyGRPC: true}), []endpoints.Header{{Name: "beta", Value: "1"}}
	for want, c := range map[string]call{
		"both": {"POST", "/shop.Cart/Add", beta}, "header": {"POST", "/shop.Cart/Get", beta}, "service": {"POST", "/shop.Cart/Get", nil},
		"pattern": {"POST", "/shop.Till/Get", nil}, "method": {"POST", "/other/Get", nil}, "": {"POST", "/other/Add", nil},
	} {
		if got := r.ruleFor(c.head(message.GRPC)); got != want {
			t.Errorf("%v went by %q, want %q", c, got, want)
		}
	}
	health, add := call{method: "GET", target: "/healthz"}.head(message.HTTP2), call{method: "POST", target: "/shop.Cart/Add"}
	if d := r.decide(health); d.Refusal != fault.None || d.Route.Backend.ID.Name != "parent" {
		t.Errorf("a request that is no call got %+v", d)
	}
	mixed := newRouter(t, append([]endpoints.Rule{{Name: "http"}}, rules...)...)
	if call, plain := mixed.ruleFor(add.head(message.GRPC)), mixed.ruleFor(add.head(message.HTTP2)); call != "both" || plain != "http" {
		t.Errorf("beside an HTTP rule, a call went by %q and a plain request by %q", call, plain)
	}
}

func TestRoutesWithNoRulesMatchNothing(t *testing.T) {
	c, onlyGRPC := call{method: "POST", target: "/a/B"}, routerOf(t, &endpoints.Routes{OnlyGRPC: true})
	got := [...]fault.Cause{
		newRouter(t).decide(c.head(message.HTTP1)).Refusal, onlyGRPC.decide(c.head(message.GRPC)).Refusal, onlyGRPC.decide(c.head(message.HTTP1)).Refusal,
	}
	if want := [...]fault.Cause{fault.NoRule, fault.NoRule, fault.None}; got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestSharesFollowTheirWeights(t *testing.T) {
	const requests = 100_000
	backend := func(name string, weight int) endpoints.RuleBackend {
		return endpoints.RuleBackend{Service: endpoints.ServiceID{Name: name}, Weight: weight}
	}
	r := newRouter(t, endpoints.Rule{
		Backends: []endpoints.RuleBackend{backend("none", 0), backend("most", 89), backend("", 10), backend("few", 1)},
		Filters:  []endpoints.Filter{{Mirror: &endpoints.Mirror{Service: endpoints.ServiceID{Name: "mirror"}, Numerator: 1, Denominator: 4}}},
	})
	head, got := call{method: "GET", target: "/"}.head(message.HTTP1), make(map[string]float64)
	for range requests {
		d := r.decide(head)
		got[d.Route.Backend.ID.Name+" "+d.Refusal.String()]++
		if _, copied := d.Mirrors[0].Decide(head, r.rng); copied {
			got["copied"]++
		}
	}
	for outcome, p := range map[string]float64{"none none": 0, "most none": 0.89, "parent no_backend": 0.1, "few none": 0.01, "copied": 0.25} {
		if math.Abs(got[outcome]-p*requests) > 4*math.Sqrt(requests*p*(1-p)) {
			t.Errorf("%q has %v of %d requests, want a share of %v", outcome, got[outcome], requests, p)
		}
	}
}

func TestRedirectKeepsWhatItDoesNotSet(t *testing.T) {
	for _, c := range []struct {
		redirect   endpoints.Redirect
		host, want string
	}{
		{endpoints.Redirect{}, "web:1", "http://web:8080/old/a?b"},
		{endpoints.Redirect{}, "", "http://[fd00::1]:8080/old/a?b"},
		{endpoints.Redirect{Scheme: "https"}, "[::1]", "https://[::1]/old/a?b"},
		{endpoints.Redirect{Scheme: "http"}, "web:8080", "http://web/old/a?b"},
		{endpoints.Redirect{Scheme: "https", Port: 80}, "web", "https://web:80/old/a?b"},
		{endpoints.Redirect{Hostname: "new", Port: 80}, "a@b", "http://new/old/a?b"},
		{endpoints.Redirect{Path: &endpoints.PathChange{Value: "/x"}}, "web", "http://web:8080/x?b"},
		{endpoints.Redirect{Path: &endpoints.PathChange{Prefix: true}}, "web", "http://web:8080/a?b"},
		{endpoints.Redirect{}, "web@elsewhere/", ""},
	} {
		c.redirect.Status = 302
		r := newRouter(t, endpoints.Rule{Matches: path(endpoints.MatchPrefix, "/old/"), Filters: []endpoints.Filter{{Redirect: &c.redirect}}})
		d := r.decide(call{"GET", "/old/a?b", []endpoints.Header{{Name: "Host", Value: c.host}}}.head(message.HTTP1))
		if c.want == "" && d.Refusal != fault.BadRequest || c.want != "" && (d.Redirect == nil || d.Redirect.Location != c.want) {
			t.Errorf("%+v for %q gave %+v and %s, want %q", c.redirect, c.host, d.Redirect, d.Refusal, c.want)
		}
	}
}

package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/cmd/weir/internal/stat"
	"github.com/weirmesh/weir/internal/debugapi"
)

var cart = stat.Target{Namespace: "shop", Name: "cart"}

// calls is so many requests to cart, that all took from a tenth of le up to le. With no rule it is the Service's total.
type calls struct {
	rule, backend, class string
	le                   float64
	n                    int
}

func scrapeOf(t *testing.T, second int, all ...calls) *stat.Sample {
	var text strings.Builder
	for _, family := range []string{"weir", "weir_route"} {
		fmt.Fprintf(&text, "# TYPE %s_requests_total counter\n# TYPE %[1]s_request_duration_seconds histogram\n", family)
	}
	for _, c := range all {
		family, labels := "weir", `direction="outbound",service_namespace="shop",service="cart",port="80"`
		if c.rule != "" {
			family, labels = "weir_route", fmt.Sprintf(`%s,route="HTTPRoute shop/cart",rule=%q,backend=%q`, labels, c.rule, c.backend)
		}
		fmt.Fprintf(&text, "%s_requests_total{%s,status_class=%q} %d\n", family, labels, c.class, c.n)
		for _, bucket := range []string{fmt.Sprintf(`"%v"} 0`, c.le/10), fmt.Sprintf(`"%v"} %d`, c.le, c.n), fmt.Sprintf(`"+Inf"} %d`, c.n)} {
			fmt.Fprintf(&text, "%s_request_duration_seconds_bucket{%s,le=%s\n", family, labels, bucket)
		}
	}
	m, err := cluster.ParseMetrics(text.String())
	if err != nil {
		t.Fatal(err)
	}
	return stat.Routes(m, time.Unix(int64(second), 0), cart)
}

func stateWith(rules ...debugapi.Rule) *debugapi.State {
	for i := range rules {
		rules[i].Route = "HTTPRoute shop/cart"
	}
	id := debugapi.ServiceID{Namespace: "shop", Name: "cart", Port: 80}
	return &debugapi.State{Services: []debugapi.ServiceState{{ServiceID: id, Addresses: []debugapi.Address{{Rules: rules}}}}}
}

func routesText(before, after map[string]*stat.Sample, states map[string]*debugapi.State, older ...string) string {
	rows := stat.ByRule(cart, stat.Rows(before, after), states)
	return routesReport{measurement: measurement{states: states}, Service: cart, Rows: rows, Older: older}.String()
}

func TestRoutesShowEveryRuleItsSplitAndTheSlowOne(t *testing.T) {
	state := stateWith(
		debugapi.Rule{Name: "z", Matches: []string{"/a/*", "/\x1b"}, Backends: []debugapi.RuleBackend{{Name: "v1", Weight: 8}, {Name: "v2", Weight: 1}, {Name: "v1", Weight: 1}}},
		debugapi.Rule{Name: "idle", Matches: []string{"/b"}, Backends: []debugapi.RuleBackend{{Name: "v1", Weight: 1}}},
		debugapi.Rule{Name: "moved", Matches: []string{"/c"}, Backends: []debugapi.RuleBackend{{Name: debugapi.Redirect, Weight: 1}}},
		debugapi.Rule{Name: "down", Matches: []string{"/d"}, Backends: []debugapi.RuleBackend{{Name: "v3", Weight: 1}}},
	)
	got := routesText(
		map[string]*stat.Sample{"a/new": scrapeOf(t, 0, calls{"", "", "2xx", 1, 500}), "b/old": scrapeOf(t, 0, calls{"", "", "2xx", 0.1, 5})},
		map[string]*stat.Sample{"b/old": scrapeOf(t, 1, calls{"", "", "2xx", 0.1, 8}), "a/new": scrapeOf(t, 1, calls{"", "", "2xx", 1, 600},
			calls{"z", "v1", "2xx", 0.1, 88}, calls{"z", "v2", "2xx", 1, 12}, calls{"moved", debugapi.Redirect, "3xx", 0.001, 9}, calls{"down", "v3", "5xx", 0.001, 9})},
		map[string]*debugapi.State{"a/new": state, "b/old": stateWith()}, "b/old")
	const want = `PORT  ROUTE                RULE   BACKEND       SHARE          REQ/S  SUCCESS  P50         P95    P99    MATCHES
80    HTTPRoute shop/cart  z      v1            88% (set 90%)  88.0   100.00%  55ms        96ms   99ms   /a/* or /\x1b
80    HTTPRoute shop/cart  z      v2            12% (set 10%)  12.0   100.00%  550ms SLOW  955ms  991ms  /a/* or /\x1b
80    HTTPRoute shop/cart  idle   v1            -              0.0    -        -           -      -      /b
80    HTTPRoute shop/cart  moved  (redirect)    -              9.0    100.00%  0.6ms       1.0ms  1.0ms  /c
80    HTTPRoute shop/cart  down   v3            -              9.0    0.00%    0.6ms       1.0ms  1.0ms  /d
80    -                    -      shop/cart:80  -              3.0    100.00%  55ms        96ms   99ms   what no route applies to

Slow: rule z of HTTPRoute shop/cart takes about 550ms at the median, at v2. The others take about 55ms.
Sidecars of release 0.1 follow no route, so their requests are in the row with no rule: b/old
`
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestRoutesNameABackendThatAnswers4xx(t *testing.T) {
	state := stateWith(debugapi.Rule{Name: "z", Backends: []debugapi.RuleBackend{{Name: "v1", Weight: 9}, {Name: "v2", Weight: 1}}})
	got := routesText(map[string]*stat.Sample{"a/web": scrapeOf(t, 0)},
		map[string]*stat.Sample{"a/web": scrapeOf(t, 1,
			calls{"z", "v1", "2xx", 0.1, 90}, calls{"z", "v2", "4xx", 0.1, 10}, calls{debugapi.None, debugapi.None, "4xx", 0.1, 5})},
		map[string]*debugapi.State{"a/web": state})
	const want = "\n\n4xx: rule z of HTTPRoute shop/cart gets them for 100% of its requests, at v2. An InboundPolicy's refusals may be among them.\n"
	if !strings.HasSuffix(got, want) {
		t.Errorf("got\n%s\nwant it to end in%s", got, want)
	}
}

func TestOnlyASidecarThatWouldKnowSaysThatThereAreNoRoutes(t *testing.T) {
	samples := func(second int) map[string]*stat.Sample {
		return map[string]*stat.Sample{"a/web": scrapeOf(t, second, calls{"", "", "2xx", 1, second})}
	}
	states := map[string]*debugapi.State{"a/web": stateWith()}
	if got := routesText(samples(0), samples(1), states); !strings.Contains(got, "has no routes") || !strings.Contains(got, "weir tap -n a web --service shop/cart") {
		t.Errorf("got\n%s", got)
	}
	if got := routesText(samples(0), samples(1), states, "a/web"); strings.Contains(got, "has no routes") {
		t.Errorf("with only a sidecar of release 0.1, got\n%s", got)
	}
}

func TestServiceArgument(t *testing.T) {
	for text, want := range map[string]string{
		"cart": "{ cart 0}", "shop/cart:80": "{shop cart 80}", "svc/cart": "{ cart 0}",
		"": "", "cart:": "", "cart:0": "", "cart:http": "", "cart:65536": "", "a/b/c": "", "cart.shop": "", "shop/": "",
	} {
		if got, err := parseService(text); (err != nil) != (want == "") || err == nil && fmt.Sprint(got) != want {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}

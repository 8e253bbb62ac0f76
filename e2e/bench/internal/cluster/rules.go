//go:build linux

package cluster

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"

	"github.com/weirmesh/weir/e2e/internal/caller"
)

// rule is the match of one rule, in YAML, and a request that meets it and no more specific one.
type rule struct {
	Name, Match           string
	method, target, field string
}

// resourceRules are those of one resource of an API, whose name takes the place of NAME.
var resourceRules = []rule{
	{"list", `{path: {type: Exact, value: /api/v1/NAME}}`, http.MethodGet, "/api/v1/NAME?page=2", ""},
	{"search", `{path: {type: Exact, value: /api/v1/NAME/search}, method: GET}`, http.MethodGet, "/api/v1/NAME/search?q=garden+chair&limit=20", ""},
	{"item", `{path: {value: /api/v1/NAME}}`, http.MethodGet, "/api/v1/NAME/48213", ""},
	{"delete", `{path: {value: /api/v1/NAME}, method: DELETE}`, http.MethodDelete, "/api/v1/NAME/48213", ""},
	{"canary", `{path: {value: /api/v1/NAME}, headers: [{name: X-Canary, value: always}]}`, http.MethodGet, "/api/v1/NAME/48213", "X-Canary: always\r\n"},
	{"tenant", `{path: {value: /api/v1/NAME}, headers: [{name: X-Tenant, value: acme}]}`, http.MethodGet, "/api/v1/NAME/48213", "X-Tenant: acme\r\n"},
	{"preview", `{path: {value: /api/v1/NAME}, queryParams: [{name: preview, value: "true"}]}`, http.MethodGet, "/api/v1/NAME/48213?lang=en&preview=true", ""},
	{"images", `{path: {value: /api/v1/NAME/images}}`, http.MethodGet, "/api/v1/NAME/images/48213/large.webp", ""},
	{"export", `{path: {value: /api/v1/NAME/export}, method: GET}`, http.MethodGet, "/api/v1/NAME/export/2026-10", ""},
	{"report", `{path: {type: RegularExpression, value: "/reports/NAME/[0-9]+"}}`, http.MethodGet, "/reports/NAME/202610", ""},
}

// usualFields are those of a call between services, which a match on a header has to pass over.
const usualFields = "User-Agent: shop-client/1.42.0\r\nAccept: application/json\r\nAccept-Encoding: gzip\r\n" + sampledParent

const sampledParent = "Traceparent: 00-5d1c0e7a93b84f26a1c47e0b2f9d6c38-7b3e91d04ac5f268-01\r\n"

// unrouted is the [caller.IDField] that every request is sent with. It is as long as a rule's name.
const unrouted = "no-rule-has-set-this"

type apiResource struct {
	Name  string
	Rules []rule
}

// newAPI returns resources with so many rules in all. Their requests have the same sizes, whatever that number.
func newAPI(rules int) (resources []apiResource) {
	for i := range rules / len(resourceRules) {
		resource := apiResource{Name: fmt.Sprintf("resource-%02d", i)}
		for _, r := range resourceRules {
			r.Name = resource.Name + "-" + r.Name
			r.Name += strings.Repeat("x", len(unrouted)-len(r.Name))
			r.Match, r.target = strings.ReplaceAll(r.Match, "NAME", resource.Name), strings.ReplaceAll(r.target, "NAME", resource.Name)
			resource.Rules = append(resource.Rules, r)
		}
		resources = append(resources, resource)
	}
	return resources
}

// apiRequests has one for each rule, in a fixed random order. If routed, each reply must name the rule.
// With a body they are POSTs, for the rules that take those.
func apiRequests(resources []apiResource, routed bool, body string) (requests []caller.Request) {
	for _, resource := range resources {
		for _, r := range resource.Rules {
			request := caller.Request{Method: r.method, Target: r.target, Fields: usualFields + r.field + caller.IDField + ": " + unrouted + "\r\n", Echoed: unrouted}
			if routed {
				request.Echoed = r.Name
			}
			if body != "" {
				request.Method, request.Body = http.MethodPost, body
				request.Fields += fmt.Sprintf("Content-Type: application/json\r\nContent-Length: %d\r\n", len(body))
			}
			if body == "" || !strings.Contains(r.Match, "method:") {
				requests = append(requests, request)
			}
		}
	}
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(requests), func(i, j int) { requests[i], requests[j] = requests[j], requests[i] })
	return requests
}

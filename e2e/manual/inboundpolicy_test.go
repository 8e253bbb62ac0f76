package manual

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/endpoints"
)

func validateInbound(t *testing.T, r resources, spec string) error {
	t.Helper()
	document, err := yaml.YAMLToJSON([]byte("{apiVersion: weirmesh.io/v1alpha1, kind: InboundPolicy, metadata: {name: p}, spec: {podSelector: {}, " + spec + "}}"))
	must(t, err)
	return r.validate(t.Context(), document)
}

func ruleFor(requests string) string {
	return "allow: {rules: [{namespaces: [ops], " + requests + "}]}"
}

func TestMistakeInARuleOrARateLimitIsRefusedByName(t *testing.T) {
	r := readResources(t)
	for spec, want := range map[string]string{
		"allow: {rules: [{http: [{path: /}]}]}":                 "name the callers",
		"allow: {rules: [{namespaces: [], http: [{path: /}]}]}": "name the callers",
		"allow: {rules: [{namespaces: [ops]}]}":                 "name the requests",
		ruleFor("http: []"):                                     "at least 1",
		ruleFor("http: [{methods: [GET]}]"):                     "either path or pathPrefix",
		ruleFor("http: [{path: /a, pathPrefix: /a}]"):           "either path or pathPrefix",
		ruleFor("http: [{methods: [], path: /}]"):               "at least 1",
		ruleFor("http: [{methods: [get], path: /}]"):            "in capitals",
		ruleFor("http: [{methods: ['*'], path: /}]"):            "leave the list out",
		ruleFor("http: [{methods: [CONNECT], path: /}]"):        "CONNECT cannot be allowed",
		ruleFor("http: [{path: ''}]"):                           "begins with /",
		ruleFor("http: [{path: '/api/*'}]"):                     "wildcard",
		ruleFor("http: [{path: '/a?b'}]"):                       "no query",
		ruleFor("http: [{pathPrefix: /a/../b}]"):                "dot segment",
		ruleFor("grpc: [{methods: [Get]}]"):                     "service: Required",
		ruleFor("grpc: [{service: shop.Orders/Get}]"):           "no slash",
		ruleFor("grpc: [{service: a, methods: ['*']}]"):         "methods[0]",
		"callerIdentity: header":                                `"None", "Header"`,
		"rateLimit: {}":                                         "want total, perCaller or both",
		"rateLimit: {total: {burst: 1}}":                        "requests: Required",
		"rateLimit: {total: {requests: 0}}":                     "greater than or equal to 1",
		"rateLimit: {perCaller: {requests: 1, per: minute}}":    "such as 1s",
		"rateLimit: {perCaller: {requests: 1, per: 0s}}":        "from 1s to 24h",
	} {
		if err := validateInbound(t, r, spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", spec, err, want)
		}
	}
}

// Which escapes make valid UTF-8 is past what a pattern can say, and is left to the policy's status.
func TestSchemaTakesTheASCIIPathsThatASidecarDoes(t *testing.T) {
	r, random := readResources(t), rand.New(rand.NewPCG(1, 2))
	var paths []string
	for c := range rune(utf8.RuneSelf) {
		paths = append(paths, fmt.Sprintf("/a%%%02xb", c), fmt.Sprintf("/%%%02X", c))
		if unicode.IsPrint(c) {
			paths = append(paths, "/a"+string(c)+"b")
		}
	}
	pieces := []string{"/", "/", "a", ".", ".", "%2e", "%2E", "%20", "%", "%2"}
	for range 200 {
		path := "/"
		for range random.IntN(5) {
			path += pieces[random.IntN(len(pieces))]
		}
		paths = append(paths, path)
	}
	var entries []string
	for _, path := range paths {
		quoted, err := json.Marshal(path)
		must(t, err)
		entries = append(entries, fmt.Sprintf("{path: %s}", quoted))
	}
	for first := 0; first < len(paths); first += endpoints.MaxRequestRules { // many at once, since each validation compiles the schema
		last := min(first+endpoints.MaxRequestRules, len(paths))
		refusals := fmt.Sprint(validateInbound(t, r, ruleFor("http: ["+strings.Join(entries[first:last], ", ")+"]")))
		for i, path := range paths[first:last] {
			rule := endpoints.RequestRule{Path: endpoints.TextMatch{Type: endpoints.MatchExact, Value: path}}
			if refused, err := strings.Contains(refusals, fmt.Sprintf("http[%d].path", i)), rule.Check(); refused != (err != nil) {
				t.Errorf("%q: the schema refuses it: %t; the sidecar says: %v", path, refused, err)
			}
		}
	}
}

//go:build linux && e2e

package fidelity

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/http2/hpack"

	"github.com/weirmesh/weir/dataplane/test/testjudge"
	"github.com/weirmesh/weir/endpoints"
)

func rule(kind endpoints.MatchType, path string, methods ...string) endpoints.RequestRule {
	return endpoints.RequestRule{Methods: methods, Path: endpoints.TextMatch{Type: kind, Value: path}}
}

var rules = []endpoints.RequestRule{
	rule(endpoints.MatchExact, "/", "GET"),
	rule(endpoints.MatchExact, "/health", "GET"),
	rule(endpoints.MatchExact, "/docs/", "GET"),
	rule(endpoints.MatchPrefix, "/public", "GET"),
	rule(endpoints.MatchPrefix, "/public/uploads", "POST", "PUT"),
	rule(endpoints.MatchPrefix, "/api/v1"),
	{GRPCService: "shop.Orders", GRPCMethod: "Get"},
	{GRPCService: "shop.Stock"},
}

// isMeant is what the author of the rules had in mind. It shares no code with the judge.
func (r reading) isMeant() bool {
	below := func(prefix string) bool { return strings.HasPrefix(r.Path+"/", prefix+"/") }
	switch r.Method {
	case http.MethodGet:
		return slices.Contains([]string{"", "/", "/health", "/docs/"}, r.Path) || below("/public") || below("/api/v1")
	case http.MethodPost:
		return r.Path == "/shop.Orders/Get" || below("/shop.Stock") || below("/public/uploads") || below("/api/v1")
	case http.MethodPut:
		return below("/public/uploads") || below("/api/v1")
	}
	return below("/api/v1")
}

// request is a method and a target, and then fields, each after a "|". Its Host is "shop" unless it has one.
type request string

func (r request) parts() (line string, fields []string) {
	fields = strings.Split(string(r), "|")
	if !strings.Contains(strings.ToLower(string(r)), "|host:") {
		fields = append(fields, "Host: shop")
	}
	return fields[0], fields[1:]
}

func (r request) http1() []byte {
	line, fields := r.parts()
	return []byte(line + " HTTP/1.1\r\n" + strings.Join(fields, "\r\n") + "\r\n\r\n")
}

func (r request) http2() []hpack.HeaderField {
	line, fields := r.parts()
	method, target, _ := strings.Cut(line, " ")
	pseudo, regular := []hpack.HeaderField{{Name: ":method", Value: method}, {Name: ":path", Value: target}}, []hpack.HeaderField(nil)
	if !strings.Contains(string(r), "|:scheme") {
		fields = append(fields, ":scheme: http")
	}
	for _, field := range fields {
		name, value, _ := strings.Cut(field, ": ")
		if name == "Host" { // one in other letters stays a field
			name = ":authority"
		}
		if f := (hpack.HeaderField{Name: strings.ToLower(name), Value: value}); f.IsPseudo() {
			pseudo = append(pseudo, f)
		} else {
			regular = append(regular, f)
		}
	}
	return append(pseudo, regular...)
}

// outcome is what came of a request, in both protocols and at all readers.
type outcome struct {
	allowed int
	// answered has a reader's name and a protocol for each reply with readings.
	answered []string
	// unmeant describes each reading that no rule was meant to allow.
	unmeant []string
}

// try sends a request to the readers, in each protocol in which it is allowed.
func (r request) try(t *testing.T, judge testjudge.Judge, readers []reader) (o outcome) {
	t.Helper()
	add := func(server reader, protocol string, body []byte) {
		if len(body) == 0 {
			return
		}
		readings, err := server.decode(body)
		must(t, err)
		o.answered = append(o.answered, server.name+" in "+protocol)
		for _, read := range slices.DeleteFunc(readings, reading.isMeant) {
			o.unmeant = append(o.unmeant, fmt.Sprintf("%s in %s reads %q %q (%s)", server.name, protocol, read.Method, read.Path, read.How))
		}
	}
	if head := judge.HTTP1(r.http1()); head != nil {
		o.allowed++
		for _, server := range readers {
			add(server, "HTTP/1.1", sendHTTP1(t, server.http1, head))
		}
	}
	if fields := r.http2(); judge.HTTP2(fields) {
		o.allowed++
		for _, server := range readers {
			add(server, "HTTP/2", sendHTTP2(t, server.http2, fields))
		}
	}
	return o
}

func (r request) wantNoWayRound(t *testing.T, judge testjudge.Judge, readers []reader) outcome {
	t.Helper()
	o := r.try(t, judge, readers)
	if len(o.unmeant) > 0 {
		t.Fatalf("%q is allowed, but\n%s", r, strings.Join(o.unmeant, "\n"))
	}
	return o
}

// templates have "{}" for some pieces.
var templates = []string{
	"GET /public/{}", "GET /public/a/{}", "GET /public{}", "PUT /public/uploads/{}", "DELETE /api/v1/{}", "GET /health{}", "GET /docs/{}",
	"GET /{}", "GET {}/health", "GET /{}/public", "GET /public?{}", "GET http://shop/public/{}", "GET http://{}/public/a", "GET http://a{}",
	"GET /public/a|Host: {}", "GET /public/a|host: a{}", "GET /public/a|X-Forwarded-Host: {}", "GET /public/a|X-Forwarded-Proto: http{}",
	"GET /public/a|:scheme: http{}", "GET /health|X-Original-URL: /public/{}", "GET /health|X_Rewrite_URL: http://a{}/public",
	"POST /public/uploads/{}|X-HTTP-Method-Override: PUT", "GET /public/{}|X-HTTP-Method: GET", "CONNECT /public/{}|:protocol: websocket",
	"POST /shop.Stock/{}" + grpcType, "POST /shop.Orders/Get{}" + grpcType,
}

// The pieces are what parsers tell apart. Changing single bytes would seldom spell one.
var (
	dots       = []string{".", ".", ".", ".", ".", "%2e", "%2E", "%252e", "%25%32%65", "%c0%ae", "%u002e", "%ef%bc%8e", "．"}
	letters    = []string{"a", "a", "a", "a", "", "", "", "admin", "public", "PUBLIC", "%61", "2e", "%25", "%", "..", "%e2%80%a5"}
	separators = []string{"/", "/", "/", "/", "//", `\`, ";", ";/", "%2f", "%2F", "%5c", "%3b", "%252f", "%255c", "%c0%af", "%ef%bc%8f", "／", "%e2%84%80"}
	marks      = []string{"", "", "?", "#", ":", "@", ",", "+", " ", "\t", "%3f", "%23", "%20", "%09", "%0a", "%00", "%ff", "\xa0", "%c2%a0", "%ef%bb%bf", "%cd%be"}
)

// draw returns up to four segments, many of which are some spelling of "..", and a template for
// them. Half are below a prefix, where the judge has most to decide.
func draw(random *rand.Rand) (template, text string) {
	pick := func(kinds ...[]string) string {
		pieces := kinds[random.IntN(len(kinds))]
		return pieces[random.IntN(len(pieces))]
	}
	for range 1 + random.IntN(4) {
		switch random.IntN(5) {
		case 0, 1:
			text += pick(dots) + pick(dots)
		case 2:
			text += pick(letters)
		case 3:
			text += pick(dots, letters, marks)
		default:
			text += pick(dots, letters, marks) + pick(dots, letters, marks) + pick(dots, letters, marks)
		}
		text += pick(separators, separators, separators, marks)
	}
	return pick(templates, templates[:1]), text
}

func fill(template, text string) request { return request(strings.Replace(template, "{}", text, 1)) }

// drawAllowed draws until the rules allow a request, since only those can be ways round. It then
// adds as many "/.." as they still allow, and so tries the depth that the judge gave the path.
func drawAllowed(random *rand.Rand, judge testjudge.Judge) request {
	allows := func(r request) bool { return judge.HTTP1(r.http1()) != nil || judge.HTTP2(r.http2()) }
	template, text := draw(random)
	for i := 0; i < 100 && !allows(fill(template, text)); i++ {
		template, text = draw(random)
	}
	for i := 0; i < 8 && allows(fill(template, text+"/..")); i++ {
		text += "/.."
	}
	return fill(template, text)
}

// seeds are harmless, so that the fuzzer finds each way round by itself.
func seeds() (all []request) {
	for _, template := range templates {
		all = append(all, fill(template, "a/a"))
	}
	return all
}

// FuzzRulesAgainstServers sends each request that the rules allow to real servers, as the proxy would: unchanged.
//
// An input is tried as a request, and also seeds the drawing of another. Coverage alone leads the fuzzer
// to malformed heads, and in minutes not to `..\`: a check that the judge lacks is no code to cover.
func FuzzRulesAgainstServers(f *testing.F) {
	for _, r := range seeds() {
		f.Add(string(r))
	}
	judge, readers := testjudge.New(rules), startReaders(f)
	f.Fuzz(func(t *testing.T, text string) {
		if len(text) <= 2000 { // which fits one frame
			request(text).wantNoWayRound(t, judge, readers)
		}
		drawAllowed(rand.New(rand.NewChaCha8(sha256.Sum256([]byte(text)))), judge).wantNoWayRound(t, judge, readers)
	})
}

func TestRulesLeaveNoWayRoundAtRealServers(t *testing.T) {
	t.Parallel()
	judge, readers := testjudge.New(rules), startReaders(t)

	t.Run("ordinary requests are allowed, and read by all", func(t *testing.T) {
		for _, r := range []request{
			"GET /", "GET /health?next=/../admin", "GET /docs/", "GET /public", "GET /public/group%2Fproject", "GET /public/a;jsessionid=1",
			"GET /public/https://a//b", "GET /public/a/../b", "GET /public/v1..v2", "GET /public/50%25%20off", "GET /public/%E6%97%A5",
			"GET /public/@scope%2fname", "GET /public/a%252Fb", "POST /public/uploads/a|X-HTTP-Method-Override: PUT", "DELETE /api/v1/a:cancel",
			"GET /public/a|X-Original-URL: https://shop/public/a|X-Forwarded-Host: shop:443, edge|X-Forwarded-Proto: https",
		} {
			if o := r.wantNoWayRound(t, judge, readers); len(o.answered) != 2*len(readers) {
				t.Errorf("%q is answered only by %q", r, o.answered)
			}
		}
	})

	t.Run("known ways round work without rules, and are refused with them", func(t *testing.T) {
		anything := testjudge.New([]endpoints.RequestRule{{}})
		for r, misled := range map[request]string{
			"GET /public/../admin/":                          "(ServeMux)",
			"GET /public/%2e%2e/admin":                       "(path.Clean)",
			"GET /public/..%2Fadmin":                         "nginx with merge_slashes off in HTTP/2",
			"GET /public//../admin":                          "nginx with merge_slashes on in HTTP/1.1",
			`GET /public/..\admin`:                           "Node in HTTP/1.1",
			"GET /public/a%2Fb/../../admin":                  "Node in HTTP/2",
			"GET /public/%252e%252e/admin":                   "decoded twice",
			"GET /public/..;/admin":                          "without parameters",
			"GET /public/%ef%bc%8e./admin":                   "NFKC",
			"GET /public/..%20/admin":                        "trimmed",
			"GET /public/.%09./admin":                        "parsed again",
			"GET //public/admin":                             "URL with a base",
			"GET http://admin/public":                        "joined to the host",
			"GET /health|Host: shop/admin?":                  "joined to the host",
			"GET /public/admin|Host: ":                       "joined to the host",
			"GET /health|X-Forwarded-Host: shop/admin?":      "joined to the forwarded host",
			"GET /public/admin|X-Forwarded-Host: ,":          "joined to the forwarded host",
			"GET /health|X-Original-URL: /admin":             "x-original-url",
			"GET /health|X_HTTP_Method_Override: DELETE":     `"DELETE"`,
			"CONNECT /admin|:protocol: websocket":            `Node in HTTP/2 reads "GET"`,
			"POST /shop.Stock/../shop.Orders/Put" + grpcType: "(path.Clean)",
		} {
			if seen := strings.Join(r.try(t, anything, readers).unmeant, "\n"); !strings.Contains(seen, misled) {
				t.Errorf("without rules, %q does not give %q:\n%s", r, misled, seen)
			}
			if r.try(t, judge, readers).allowed > 0 {
				t.Errorf("%q is allowed", r)
			}
		}
	})

	t.Run("the fuzzer's seeds, and requests drawn as it draws them", func(t *testing.T) {
		for _, r := range seeds() {
			r.wantNoWayRound(t, judge, readers)
		}
		const draws = 600
		random, answered := rand.New(rand.NewPCG(1, 0)), 0
		for range draws {
			if o := drawAllowed(random, judge).wantNoWayRound(t, judge, readers); len(o.answered) > 0 {
				answered++
			}
		}
		if answered < draws/2 {
			t.Errorf("only %d of %d were allowed and answered", answered, draws)
		}
	})
}

const grpcType = "|content-type: application/grpc"

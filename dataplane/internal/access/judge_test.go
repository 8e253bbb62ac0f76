package access

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weirmesh/weir/dataplane/internal/grpc"
	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/http2"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/endpoints"
)

func exact(path string, methods ...string) endpoints.RequestRule {
	return endpoints.RequestRule{Methods: methods, Path: endpoints.TextMatch{Type: endpoints.MatchExact, Value: path}}
}

func prefix(path string, methods ...string) endpoints.RequestRule {
	return endpoints.RequestRule{Methods: methods, Path: endpoints.TextMatch{Type: endpoints.MatchPrefix, Value: path}}
}

var shop = []endpoints.RequestRule{
	exact("/", "GET"),
	exact("/health", "GET"),
	exact("/docs/", "GET"),
	exact("/v1/items:search", "POST"),
	prefix("/public", "GET", "HEAD"),
	prefix("/public/uploads", "POST", "PUT"),
	prefix("/api/v1/"),
	prefix("/caf%C3%a9", "GET"),
	{Methods: []string{"OPTIONS"}},
	{GRPCService: "shop.Orders", GRPCMethod: "Get"},
	{GRPCService: "grpc.health.v1.Health"},
}

// head1 takes a method and a target, and then fields, each after a "|". It is nil if the parser refuses that.
func head1(request string) *message.Head {
	line, fields, _ := strings.Cut(request, "|")
	data := []byte(line + " HTTP/1.1\r\n" + strings.ReplaceAll(fields, "|", "\r\n") + "\r\n\r\n")
	var r http1.Request
	if whole, _ := new(http1.Parser).Request(&r, data, 1<<16); !whole {
		return nil
	}
	return &message.Head{Protocol: message.HTTP1, Method: r.Method, Bytes: data[:r.Size]}
}

// head2 is the same for HTTP/2. The scheme is http unless a field says otherwise.
func head2(request string) *message.Head {
	lines := strings.Split(request, "|")
	method, target, _ := strings.Cut(lines[0], " ")
	fields := []http2.Field{{Name: ":method", Value: method}, {Name: ":path", Value: target}}
	if !strings.Contains(request, "|:scheme") {
		fields = append(fields, http2.Field{Name: ":scheme", Value: "http"})
	}
	for _, line := range lines[1:] {
		name, value, _ := strings.Cut(line, ": ")
		fields = append(fields, http2.Field{Name: strings.ToLower(name), Value: value})
	}
	r, err := http2.ReadRequest(fields)
	switch {
	case err != nil:
		return nil
	case grpc.IsCall(r.ContentType):
		return &message.Head{Protocol: message.GRPC, Fields: fields}
	}
	return &message.Head{Protocol: message.HTTP2, Fields: fields}
}

type cases map[Judgement][]string

var inBothProtocols = cases{
	Allowed: {
		"GET /", "GET /?a=/../b", "GET /health", "GET /health?%zz#;", "GET /docs/", "POST /v1/items:search",
		"GET /public", "HEAD /public/", "PUT /public/uploads/a", "DELETE /api/v1", "PURGE /api/v1/a", "patch /api/v1/a",
		"GET /caf%C3%A9", "GET /caf%c3%a9/menu", "OPTIONS *", "OPTIONS /a/../%zz",
		// What follows a prefix cannot leave it.
		"GET /public/group%2Fproject", "GET /public/a;jsessionid=1", "GET /public/;jsessionid=1", "GET /public//a", `GET /public/a\b`,
		"GET /public/a%20b", "GET /public/日本語", "GET /public/%E6%97%A5", "GET /public/caf%E9", "GET /public/100%25", "GET /public/50%25off",
		"GET /public/http%253A%252F%252Fa", "GET /public/https://a/b", "GET /public/v1..v2", "GET /public/...", "GET /public/..a", "GET /public/a..",
		"GET /public/.well-known", "GET /public/./a", "GET /public/a/../b", "GET /public/a%2F..%2Fb", "GET /public/a%3Fb%23c", "GET /public/a#b",
		"GET /public/ADMIN", "GET /public/%EF%BC%8F", "GET /public/uploads/../a", "GET /public/%252541", "GET /public/100%25%E6%97%A5",
		// An override that is allowed too.
		"POST /public/uploads|X-HTTP-Method-Override: PUT", "POST /api/v1|X-HTTP-Method: a, b", "GET /health|X-HTTP-Method-Override: ",
		"GET /health|X-Original-URL: /public/a?b", "GET /health|X-Original-URL: https://shop/health", "OPTIONS /|X-Rewrite-URL: ..",
		"GET /health|Host: [::1]:80|X-Forwarded-Host: a, b|X-Forwarded-Proto: https|X-Forwarded-Prefix: /a|X-Envoy-Original-Path: /a",
		"GET /health|XaOriginalaURL: /admin", "GET /health|X-Forwarded-Proto: wss, HTTP|X-Forwarded-Port: 443, 80",
	},
	Denied: {
		"GET /admin", "POST /health", "HEAD /health", "GET /health/", "GET /health/a", "GET /healthy", "GET /docs", "GET /publicity", "GET /public..",
		"GET /HEALTH", "GET /Public/a", "PUT /public/a", "GET /api", "GET /api/v2", "GET /admin/a%2Fb", "GET /a%20b", "GET /café",
		"GET /admin|X-Original-URL: /health", "POST /health|X-HTTP-Method-Override: GET", "connect /api/v1",
	},
	Ambiguous: {
		"get /health", "GET *", "GET health", "GET ?a", "GET http://shop/health", "GET http://shop/admin",
		// In what a rule names.
		"GET //health", "GET /./health", "GET /a/../health", "GET /api//v1", "GET /api%2Fv1", `GET /api\v1`, "GET /%68ealth", "GET /health;a",
		"GET /public;a/b", "GET /health#", "GET /health%00", "GET /health%3F", "GET /health/.", "GET /caf%25C3%25A9", "GET /health%",
		// Out of a prefix.
		"GET /public/..", "GET /public/../admin", "GET /public/%2e%2E/admin", "GET /public/.%2e/admin", "GET /public/%252e%252e/admin",
		"GET /public/%25%32%65./admin", "GET /public/%25252e./admin", "GET /public/..;/admin", "GET /public/..%3Ba/admin", "GET /public/..%2Fadmin",
		`GET /public/..\admin`, "GET /public/..%5cadmin", "GET /public/..%255cadmin", "GET /public/..#", "GET /public/..%3F", "GET /public/..%20/admin",
		"GET /public//../admin", "GET /public/./../admin", "GET /public/;a/../admin", "GET /public/%20/../admin", "GET /public/a%2Fb/../../admin",
		`GET /public/a\b/../../admin`, "GET /public/;a%2Fb/../admin", "GET /public/a#/../../admin", "GET /public/../public/a", "PUT /public/uploads/../a",
		"GET /public/.%ff./admin", "GET /public/%EF%BC%8E%EF%BC%8E/admin", "GET /public/‥/admin", "GET /public/..／admin", "GET /public/..%C2%A0/admin",
		// Past telling.
		"GET /public/a%00", "GET /public/a%0d%0a", "GET /public/.%09./admin", "GET /public/%7f", "GET /public/%2500", "GET /public/100%", "GET /public/%zz",
		"GET /public/%u002e", "GET /public/%%32%65", "GET /public/%c0%ae", "GET /public/%c1%9c", "GET /public/%e0%80%ae", "GET /public/%f0%80%80%ae",
		"GET /public/\xc0\xaf", "GET /public/%25252541", "GET /public/..%c2\xab", "GET /public/%25%ff2e.",
		// By a field.
		"GET /health|X-HTTP-Method-Override: DELETE", "GET /health|x_http_method_override: DELETE", "GET /health|X-HTTP-Method: DELETE",
		"GET /health|X.Method.Override: DELETE", "GET /public|X-HTTP-Method: HEAD|X-HTTP-Method: HEAD", "GET /public|X-HTTP-Method: HEAD, DELETE",
		"GET /health|X-Original-URL: /admin", "GET /health|X_Rewrite_Url: /admin", "GET /health|X-Original-URI: /public/../admin",
		"GET /health|X-Original-URL: admin", "GET /health|X-Original-URL: /public/a b", "GET /health|X-Original-URL: /health|X-Rewrite-URL: /admin",
		"GET /public|X-HTTP-Method: HEAD|X-Original-URL: /health",
		"GET /health|Host: a/admin?", `GET /health|Host: a\admin`, "GET /health|Host: a#", "GET /public/admin|Host: ", "GET /health|Host: a|Host: a?",
		"GET /health|X-Forwarded-Host: a/admin?", "GET /health|X-Forwarded-Proto: http://a/admin?",
		"GET /public/admin|X-Forwarded-Host: , a", "GET /health|X-Forwarded-Proto: https, a:admin", "GET /health|X-Forwarded-Proto: file|Host: c:",
		"GET /public/admin|Host: ,a", "GET /public/admin|X-Forwarded-Host: \xa0", "GET /public/admin|SCRIPT_NAME: /public", "GET /health|Path_Info: /admin",
	},
}

var inHTTP1 = cases{
	Denied:    {"CONNECT shop:80", "CONNECT /api/v1", "POST /shop.Orders/Get|Content-Type: application/grpc"},
	Ambiguous: {"GET shop:80"},
}

func TestURLInAFieldIsJudgedByItsPathOnlyIfItsOriginIsPlain(t *testing.T) {
	for want, urls := range (cases{
		Allowed: {"http://shop/health", "HTTPS://shop.example:8443/public/a?b", "http://[::1]:80/health", "http://shop", "http://shop?/admin", "http://shop:/health"},
		Ambiguous: {
			"http://shop/admin", "http://shop/public/../admin", "http://a@shop/health", "http:///health", "http:/health", "ftp://shop/health",
			"http://shop:a/health", "http://shop#/health", `http://shop\admin/health`, "http://shop;a/health", "http://sh%6fp/health",
			"http://[a/health", "http://../health", "a/b://shop/health",
		},
	}) {
		for _, url := range urls {
			cases{want: {"GET /health|X-Original-URL: " + url}}.check(t, Compile(shop), head1)
		}
	}
}

const asCall = "|content-type: application/grpc"

var inHTTP2 = cases{
	Allowed: {
		"GET /health|:scheme: https|:authority: shop:80", "CONNECT /public/chat|:protocol: websocket",
		"POST /shop.Orders/Get" + asCall, "POST /shop.Orders/Get" + asCall + "+proto", "POST /grpc.health.v1.Health/Watch" + asCall,
		"POST /api/v1/a" + asCall,
	},
	Denied: {
		"CONNECT /admin|:protocol: websocket", "CONNECT /v1/items:search|:protocol: websocket", "CONNECT /api/v1|:protocol: connect-udp",
		"POST /shop.Orders/Delete" + asCall, "POST /shop.Orders/get" + asCall, "POST /shop.OrdersAdmin/Get" + asCall, "POST /shop.Orders/Get",
		"POST /shop.Orders/Get" + asCall + "-web", "GET /shop.Orders/Get" + asCall, "POST /shop.Orders/Get?a" + asCall,
		"POST /grpc.health.v1.Health/" + asCall, "POST /grpc.health.v1.Health/a/b" + asCall, "CONNECT /shop.Orders/Get|:protocol: websocket" + asCall,
	},
	Ambiguous: {
		"GET /public/a b", "GET /public/.\t./admin", "GET\t/admin /api/v1", "GET /health|:scheme: http://a/admin?",
		"GET /health|:scheme: file", "GET /health|:authority: a/admin?", "GET /public/admin|:authority: ", "GET /public/admin|x-forwarded-host: \t",
		"POST /grpc.health.v1.Health/../shop.Orders/Delete" + asCall, "POST /grpc.health.v1.Health/..%2Fadmin" + asCall, "POST shop.Orders/Get" + asCall,
		"POST /shop.Orders/Get|content-type: text/plain" + asCall, "POST /shop.Orders/Get|x-original-url: /admin" + asCall,
		"POST /shop.Orders/Get|x-http-method: DELETE" + asCall,
	},
}

func (c cases) check(t *testing.T, rules *Rules, parse func(string) *message.Head) {
	t.Helper()
	for want, requests := range c {
		for _, request := range requests {
			head := parse(request)
			if head == nil {
				t.Errorf("%q does not parse", request)
			} else if got := rules.Judge(head); got != want {
				t.Errorf("%q is %v, want %v", request, got, want)
			} else if n := testing.AllocsPerRun(5, func() { rules.Judge(head) }); n > 0 {
				t.Errorf("%q takes %v allocations", request, n)
			}
		}
	}
}

func TestHTTP1IsJudgedWithoutAllocating(t *testing.T) {
	inBothProtocols.check(t, Compile(shop), head1)
	inHTTP1.check(t, Compile(shop), head1)
}

func TestHTTP2IsJudgedWithoutAllocating(t *testing.T) {
	inBothProtocols.check(t, Compile(shop), head2)
	inHTTP2.check(t, Compile(shop), head2)
}

func TestRuleForEverythingAllowsAllButConnect(t *testing.T) {
	for _, rule := range []endpoints.RequestRule{{}, prefix("/")} {
		cases{
			Allowed: {"get /../%zz", "OPTIONS *", "GET a://b@c|X-Original-URL: d|X-HTTP-Method: e"},
			Denied:  {"CONNECT shop:80", "Connect /"},
		}.check(t, Compile([]endpoints.RequestRule{rule}), head1)
	}
}

func TestNoRulesAndInvalidRulesAllowNothing(t *testing.T) {
	invalid := []endpoints.RequestRule{{Path: endpoints.TextMatch{Type: endpoints.MatchRegexp, Value: "/a"}}, prefix(""), {GRPCMethod: "Get"}}
	for _, list := range [][]endpoints.RequestRule{nil, invalid} {
		cases{Denied: {"GET /", "GET /a"}}.check(t, Compile(list), head1)
	}
}

func TestLongestRuleMatchesInEitherCaseOfEscapes(t *testing.T) {
	path := "/" + strings.Repeat("a", endpoints.MaxRulePath-4)
	cases{
		Allowed: {"GET " + path + "%3A", "GET " + path + "%3a"},
		Denied:  {"GET " + path + "%3a%3a"},
	}.check(t, Compile([]endpoints.RequestRule{exact(path + "%3A")}), head1)
}

func BenchmarkJudge(b *testing.B) {
	const fields = "|Host: shop|User-Agent: Go-http-client/1.1|Accept: */*|Accept-Encoding: gzip|X-Request-Id: 0123456789abcdef"
	for _, n := range []int{1, 50, 500} {
		var list []endpoints.RequestRule
		for i := range n {
			list = append(list, prefix(fmt.Sprint("/api/v1/things", i), "GET", "POST"))
		}
		rules := Compile(list)
		for name, head := range map[string]*message.Head{
			"HTTP1":   head1("GET /api/v1/things0/12345/parts?page=2" + fields),
			"HTTP2":   head2("GET /api/v1/things0/12345/parts?page=2" + fields),
			"escapes": head1("GET /api/v1/things0/a%20b/%E6%97%A5?page=2" + fields),
			"worst":   head1("GET /api/v1/things0/" + strings.Repeat("%25", 20000) + fields),
		} {
			b.Run(fmt.Sprint(name, "/", n), func(b *testing.B) {
				for b.Loop() {
					if rules.Judge(head) != Allowed {
						b.Fatal("refused")
					}
				}
			})
		}
	}
}

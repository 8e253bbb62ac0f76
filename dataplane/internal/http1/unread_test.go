package http1

import (
	"bufio"
	"net/http"
	"regexp"
	"strings"
	"testing"
)

var (
	harmlessBodies = []string{
		"", "[]", "a=1&next=/home&b=", `{"item": "garden chair", "link": "https://shop/a/b", "count": 2}` + "\n", "5\r\nhello\r\n0\r\n\r\n",
	}
	harmfulBodies = []string{
		"GET /admin HTTP/1.1\r\n\r\n", "x admin hTTp/1.0\n\n", "GET admin\r\n", "get\tadmin\n", "PURGE /admin?", "PURGE\xa0/admin\n",
		"PURGE https://a/admin ", `{"a": "DELETE admin?`, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "DELETE ", "PROP", "a=1",
	}
)

func TestOnlyBodyThatCouldBeReadAsARequestIsTakenForOne(t *testing.T) {
	for want, bodies := range map[bool][]string{false: harmlessBodies, true: harmfulBodies} {
		for _, body := range bodies {
			if got := MayHoldRequest([]byte(body)); got != want {
				t.Errorf("%q may hold a request: %t", body, got)
			}
		}
	}
}

// laxLine is a request line for a server that asks only for one of a known method, a usual target and a version.
var laxLine = regexp.MustCompile(`^\s*(?:(?i:GET|HEAD|POST|PUT|DELETE|PATCH|OPTIONS)\s+(\S+)|\S+\s+((?:/|(?i:https?)://)\S*)|\S+\s+(\S+)\s+(?i:HTTP)/)`)

// FuzzUnreadBody holds that no rest of a harmless body leads a server to another method or target than the next request's.
func FuzzUnreadBody(f *testing.F) {
	for _, body := range append(harmlessBodies, harmfulBodies...) {
		f.Add(body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		if len(body) > 200 || MayHoldRequest([]byte(body)) {
			return
		}
		for unread := range len(body) {
			input := body[unread:] + "GET /next HTTP/1.1\r\nHost: a\r\n\r\n"
			if r, err := http.ReadRequest(bufio.NewReader(strings.NewReader(input))); err == nil && (r.Method != http.MethodGet || r.RequestURI != "/next") {
				t.Fatalf("Go reads %q as %s %s", input, r.Method, r.RequestURI)
			}
			line, _, _ := strings.Cut(input, "\n")
			if m := laxLine.FindStringSubmatch(line); m != nil && m[1]+m[2]+m[3] != "/next" {
				t.Fatalf("%q is a request for %s", line, m[1]+m[2]+m[3])
			}
		}
	})
}

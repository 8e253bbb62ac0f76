package message

import (
	"slices"
	"testing"

	"github.com/weirmesh/weir/dataplane/internal/http2"
)

func edited(head string, edits ...Edit) string {
	var w wire
	(&Head{Protocol: HTTP1, Bytes: []byte(head)}).WriteHTTP1(&w, edits)
	return string(w.bytes)
}

func TestPrefixIsReplacedByWholeSegments(t *testing.T) {
	for _, c := range [][4]string{ // the path, the prefix, its replacement, and the result
		{"/shop/cart", "/shop", "/v2", "/v2/cart"}, {"/shop/cart", "/shop/", "/v2/", "/v2/cart"}, {"/shop", "/shop", "/v2", "/v2"},
		{"/shop/", "/shop", "/v2", "/v2/"}, {"/shop/cart", "/shop", "", "/cart"}, {"/shop/cart", "/shop", "/", "/cart"},
		{"/shop", "/shop", "", "/"}, {"/shop/", "/shop", "/", "/"}, {"/cart", "/", "/v2", "/v2/cart"},
	} {
		edit := ChangePath(ReplacePrefix(c[1], c[2]))
		fields := (&Head{Protocol: HTTP2, Fields: []http2.Field{{Name: ":path", Value: c[0] + "?a/b"}}}).HTTP2Fields(new([]http2.Field), []Edit{edit})
		if got := edited("GET "+c[0]+"?a/b HTTP/1.1\r\n\r\n", edit); got != "GET "+c[3]+"?a/b HTTP/1.1\r\n\r\n" || fields[0].Value != c[3]+"?a/b" {
			t.Errorf("%q became %q and %q", c, got, fields[0].Value)
		}
	}
}

func TestHostAndPathAreSetInEveryFormOfRequest(t *testing.T) {
	edits := []Edit{SetHost("in"), ChangePath(ReplacePath("/p"))}
	for head, want := range map[string]string{
		"GET /a HTTP/1.0\r\n\r\n":                           "GET /p HTTP/1.0\r\nHost: in\r\n\r\n",
		"GET http://out:1/a?q HTTP/1.1\nhost:out\nA: b\n\n": "GET http://in/p?q HTTP/1.1\nhost:in\nA: b\n\n",
		"GET http://out?q HTTP/1.1\r\nHost:\r\n\r\n":        "GET http://in/p?q HTTP/1.1\r\nHost:in\r\n\r\n",
		"OPTIONS * HTTP/1.1\r\nHost: a\r\nHost: b\r\n\r\n":  "OPTIONS * HTTP/1.1\r\nHost: in\r\nHost: in\r\n\r\n",
	} {
		if got := edited(head, edits...); got != want {
			t.Errorf("%q became %q, want %q", head, got, want)
		}
	}
	h := Head{Protocol: HTTP2, Fields: []http2.Field{{Name: ":path", Value: "*"}, {Name: "a", Value: "b"}}}
	if got := h.HTTP2Fields(new([]http2.Field), edits); !slices.Equal(got, append([]http2.Field{{Name: ":authority", Value: "in"}}, h.Fields...)) {
		t.Errorf("got %v", got)
	}
}

func TestFoldedLinesGoWithTheirField(t *testing.T) {
	if got := edited("HTTP/1.1 200 OK\r\nA: 1\r\n 2\r\nB: 3\r\n\t4\r\nC: 5\r\n\r\n", Remove("b")); got != "HTTP/1.1 200 OK\r\nA: 1\r\n 2\r\nC: 5\r\n\r\n" {
		t.Errorf("got %q", got)
	}
}

func TestLaterEditUndoesAnEarlierOne(t *testing.T) {
	first := Then(Then(nil, Add("A", "1")), Add("B", "1"))
	second := Then(Then(first, Remove("a")), Add("b", "2"))
	const head = "GET / HTTP/1.1\r\nA: 0\r\n\r\n"
	if x, y := edited(head, first...), edited(head, second...); x != "GET / HTTP/1.1\r\nA: 0\r\nA: 1\r\nB: 1\r\n\r\n" || y != "GET / HTTP/1.1\r\nB: 1\r\nb: 2\r\n\r\n" {
		t.Errorf("got %q and %q", x, y)
	}
}

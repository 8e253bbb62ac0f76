package message

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"slices"
	"testing"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/http2"
)

type wire struct{ bytes []byte }

func (w *wire) Write(data []byte) { w.bytes = append(w.bytes, data...) }

var edits = []Edit{Remove("X-Old"), Add("X-Old", "new"), Add("Via", "weir")}

func TestEditsLeaveEveryOtherByteOfAnHTTP1Head(t *testing.T) {
	for head, want := range map[string]string{
		"HTTP/1.1 200 OK\r\n\r\n": "HTTP/1.1 200 OK\r\nX-Old: new\r\nVia: weir\r\n\r\n",
		"GET /x-old: HTTP/1.1\r\nx-OLD:1\r\nhOst:  a \r\nX-Older: 2\r\nX-Old: 3\r\n\r\n": "GET /x-old: HTTP/1.1\r\nhOst:  a \r\nX-Older: 2\r\n" +
			"X-Old: new\r\nVia: weir\r\n\r\n",
		"HTTP/1.0 200 OK\nX-Old: 1\nA: b\n\n": "HTTP/1.0 200 OK\nA: b\nX-Old: new\r\nVia: weir\r\n\n",
	} {
		var plain, edited wire
		h := Head{Protocol: HTTP1, Bytes: []byte(head)}
		h.WriteHTTP1(&plain, nil)
		h.WriteHTTP1(&edited, edits)
		if string(plain.bytes) != head || string(edited.bytes) != want {
			t.Errorf("%q became %q with no edits and %q with them; want %q", head, plain.bytes, edited.bytes, want)
		}
	}
}

func TestEditsLeaveTheFieldsOfAnHTTP2HeadForItsNextAttempt(t *testing.T) {
	fields := []http2.Field{{Name: ":status", Value: "200"}, {Name: "x-old", Value: "1"}, {Name: "x-older", Value: "2"}}
	want := []http2.Field{fields[0], fields[2], {Name: "x-old", Value: "new"}, {Name: "via", Value: "weir"}}
	var scratch []http2.Field
	h := Head{Protocol: HTTP2, Fields: slices.Clone(fields)}
	if got := h.HTTP2Fields(&scratch, edits); !slices.Equal(got, want) || !slices.Equal(h.Fields, fields) {
		t.Errorf("got %v and left %v, want %v", got, h.Fields, want)
	}
}

func TestApplyingEditsAllocatesNothing(t *testing.T) {
	var w wire
	var scratch []http2.Field
	h := Head{Bytes: []byte("HTTP/1.1 200 OK\r\nX-Old: 1\r\n\r\n"), Fields: []http2.Field{{Name: "x-old", Value: "1"}}}
	if n := testing.AllocsPerRun(10, func() {
		w.bytes = w.bytes[:0]
		h.WriteHTTP1(&w, edits)
		h.HTTP2Fields(&scratch, edits)
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestEveryRefusalSaysTheSameInBothVersions(t *testing.T) {
	for cause := fault.None + 1; cause < fault.Count; cause++ {
		f := fault.Fault{Cause: cause}
		head, body := Refusal(HTTP1, http1.MethodGet, f)
		reply, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(append(head.Bytes, body...))), nil)
		if err != nil {
			t.Fatalf("%s: %v", cause, err)
		}
		text, err := io.ReadAll(reply.Body)
		_ = reply.Body.Close()
		head2, body2 := Refusal(HTTP2, http1.MethodGet, f)
		if err != nil || !bytes.Equal(text, body2) || reply.Header.Get("Proxy-Status") != http2.Value(head2.Fields, "proxy-status") ||
			reply.Status != http2.Value(head2.Fields, ":status")+" "+http.StatusText(cause.Status()) {
			t.Errorf("%s: HTTP/1.1 has %q %q (%v), and HTTP/2 %v %q", cause, head.Bytes, text, err, head2.Fields, body2)
		}
		if _, body := Refusal(HTTP1, http1.MethodHead, f); body != nil {
			t.Errorf("%s: the reply to HEAD has a body", cause)
		}
	}
}

package message

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/http2"
)

const provedID = "spiffe://cluster.local/ns/shop/sa/cart"

var punctuation = regexp.MustCompile(`[^0-9A-Za-z]`)

// callersIn shares no code with [http1.LooseName].
func callersIn(fields ...http.Header) (values []string) {
	for _, header := range fields {
		for name := range header {
			if strings.TrimPrefix(strings.ToLower(punctuation.ReplaceAllString(name, "")), "grpcmetadata") == "weircaller" {
				values = append(values, header[name]...)
			}
		}
	}
	return values
}

// FuzzIdentity passes a request on as a sidecar does, with its body in two reads. net/http must then find no caller but the one that was proved.
func FuzzIdentity(f *testing.F) {
	f.Add("GET / HTTP/1.1\r\nHost: a\r\nweir_caller: b\r\nWeir-Caller:\r\nWeir-Caller-2: c\r\n\r\n", uint8(0))
	f.Add("GET / HTTP/1.0\r\n\r\n", uint8(0))
	f.Add("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n:\r\n0\r\nA: b\r\nWEIR.caller: c\r\n\r\n", uint8(20))
	f.Add("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nGrpc-Metadata-Weir-Caller: c\r\n\r\n", uint8(9))
	f.Fuzz(func(t *testing.T, text string, cut uint8) {
		var r http1.Request
		if whole, _ := new(http1.Parser).Request(&r, []byte(text), 1<<16); !whole || r.Irregular {
			return
		}
		var sent wire
		head, body := Head{Protocol: HTTP1, Bytes: []byte(text[:r.Size])}, []byte(text[r.Size:])
		head.WriteHTTP1(&sent, SetIdentity(provedID))
		r.Body.ForbidTrailer(IdentityNames)
		at := min(int(cut), len(body))
		for _, read := range [][]byte{body[:at], body[at:]} {
			n, err := r.Body.Scan(read)
			if err != nil {
				break
			}
			sent.Write(read[:n])
		}
		got, err := http.ReadRequest(bufio.NewReader(bytes.NewReader(sent.bytes)))
		if err != nil {
			return
		}
		_, _ = io.Copy(io.Discard, got.Body) // for the trailers, of which a broken body has none
		if callers := callersIn(got.Header, got.Trailer); !slices.Equal(callers, []string{provedID}) {
			t.Errorf("net/http finds %q in %q", callers, sent.bytes)
		}
	})
}

func TestIdentityInHTTP2AllocatesNothing(t *testing.T) {
	head, edits := Head{Protocol: HTTP2, Fields: []http2.Field{{Name: ":path", Value: "/"}, {Name: "weir_caller", Value: "forged"}}}, SetIdentity(provedID)
	var scratch, got []http2.Field
	n := testing.AllocsPerRun(10, func() { got = head.HTTP2Fields(&scratch, edits) })
	if want := []http2.Field{head.Fields[0], {Name: "weir-caller", Value: provedID}}; n != 0 || !slices.Equal(got, want) {
		t.Errorf("got %v, with %v allocations", got, n)
	}
}

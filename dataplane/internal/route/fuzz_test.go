package route

import (
	"bytes"
	"strings"
	"testing"

	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/endpoints"
)

type wire struct{ bytes.Buffer }

func (w *wire) Write(data []byte) { w.Buffer.Write(data) }

// FuzzEditedRequest holds that no request is framed otherwise for having been matched and edited.
func FuzzEditedRequest(f *testing.F) {
	for _, seed := range []string{
		"GET /old/a?q=%zz&q HTTP/1.1\r\nHost: a\r\nX-Gone: 1\r\n\r\n", "POST http://u@h HTTP/1.1\nhost:\nContent-Length: 3\n\n",
		"OPTIONS * HTTP/1.0\r\n\r\n", "GET /moved HTTP/1.1\r\nHost: a\tb\r\n\r\n", "PUT /old HTTP/1.1\r\nTransfer-Encoding: chunked\r\nHOST: a\r\nhost: b\r\n\r\n",
	} {
		f.Add([]byte(seed))
	}
	filters := []endpoints.Filter{
		{Rewrite: &endpoints.Rewrite{Hostname: "inner", Path: &endpoints.PathChange{Prefix: true, Value: "/new"}}},
		{RequestHeaders: &endpoints.HeaderChanges{Remove: []string{"x-gone"}, Add: []endpoints.Header{{Name: "X-New", Value: "1"}}}},
	}
	r := newRouter(f,
		endpoints.Rule{Matches: path(endpoints.MatchPrefix, "/old"), Filters: filters}, endpoints.Rule{Filters: filters},
		endpoints.Rule{Matches: []endpoints.Match{{Query: []endpoints.NamedMatch{{Name: "q"}}}}, Filters: filters},
		endpoints.Rule{Matches: path(endpoints.MatchPrefix, "/moved"), Filters: []endpoints.Filter{{Redirect: &endpoints.Redirect{Status: 302}}}})
	f.Fuzz(func(t *testing.T, data []byte) {
		var before, after http1.Request
		if whole, _ := new(http1.Parser).Request(&before, data, 1<<20); !whole {
			return
		}
		head := message.Head{Protocol: message.HTTP1, Bytes: data[:before.Size]}
		d := r.decide(&head)
		if d.Redirect != nil && strings.ContainsAny(d.Redirect.Location, "\r\n\x00 ") {
			t.Fatalf("the location is %q", d.Redirect.Location)
		} else if len(d.RequestEdits) == 0 {
			return
		}
		var w wire
		head.WriteHTTP1(&w, d.RequestEdits)
		if whole, err := new(http1.Parser).Request(&after, w.Bytes(), 2<<20); !whole || after.Size != w.Len() || after.Body != before.Body || after.Method != before.Method {
			t.Fatalf("it became %q (%v)", w.Bytes(), err)
		}
		edited := message.Head{Protocol: message.HTTP1, Bytes: w.Bytes()}
		if _, kept := edited.Header("x-gone"); kept || edited.Authority() != "inner" {
			t.Fatalf("it became %q", w.Bytes())
		}
	})
}

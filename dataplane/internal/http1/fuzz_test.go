package http1

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
)

// The fuzzers hold that what we accept, net/http frames the same way or rejects.
// It rejects more: targets that are no URL, control bytes in values, codings
// other than a lone chunked, lengths such as 5 beside 05, and long chunk lines.
// We reject more in a request: folded lines, a length beside a coding, a coding
// in HTTP/1.0, and a bare LF among trailers.
//
// Where both accept, the known differences are:
//   - net/http frames a 2xx reply to CONNECT by its fields, and leaves the
//     tunnel to its caller.
//   - It keeps a connection where we would not: after a reply to an HTTP/1.0
//     request that does not say keep-alive.
//   - It reads the chunks of an HTTP/1.0 reply as a body that a close ends.
//
// The end of a doubtful reply is a guess, and is not compared.

// peer is net/http reading a stream, with a count of what it has used.
type peer struct {
	*bufio.Reader
	source *strings.Reader
}

func newPeer(stream string) peer {
	source := strings.NewReader(stream)
	return peer{bufio.NewReader(source), source}
}

func (p peer) used() int { return int(p.source.Size()) - p.source.Len() - p.Buffered() }

// compare checks the head that the peer has just read, and then the body.
func (p peer) compare(t *testing.T, ours reading, body io.Reader) {
	t.Helper()
	equal(t, "net/http's size of the head", p.used(), len(ours.head))
	_, err := io.Copy(io.Discard, body)
	switch unbounded := ours.reply.Body.UntilClose(); {
	case ours.err != nil:
	case err == nil:
		equal(t, "the body ended for us too", ours.ended || unbounded, true)
		equal(t, "net/http's size of the message", p.used(), len(ours.head)+len(ours.body))
	case errors.Is(err, io.ErrUnexpectedEOF) && (ours.ended || unbounded):
		t.Error("net/http waits for more of a body that has ended for us")
	}
}

// readBothWays checks that the verdict does not depend on how bytes arrive.
func readBothWays(t *testing.T, readHead headReader, stream string) reading {
	t.Helper()
	if len(stream) >= testLimit { // it may then have two faults, and either is right
		t.Skip()
	}
	whole := read(readHead, stream)
	equal(t, "read a byte at a time", read(readHead, stream, everyByte(stream)...), whole)
	return whole
}

func compareRequest(t *testing.T, stream string) {
	t.Helper()
	ours := readBothWays(t, requestHead, stream)
	if ours.head == "" {
		return
	}
	if !strings.HasPrefix(stream, ours.head+ours.body) {
		t.Errorf("the request was changed to %q", ours.head+ours.body)
	}
	p := newPeer(stream)
	theirs, err := http.ReadRequest(p.Reader)
	if err != nil {
		return
	}
	equal(t, "method", ours.request.Method, MethodOf([]byte(theirs.Method)))
	equal(t, "persistent", ours.request.Persistent, !theirs.Close)
	p.compare(t, ours, theirs.Body)
}

func FuzzRequest(f *testing.F) {
	for _, c := range goodRequests {
		f.Add(c.head + c.body + nextRequest)
	}
	for _, c := range badRequests {
		f.Add(c.head + chunks)
	}
	f.Fuzz(compareRequest)
}

func FuzzChunkedBody(f *testing.F) {
	for _, body := range goodChunks {
		f.Add(body + nextRequest)
	}
	for _, c := range badChunks {
		f.Add(strings.Replace(c.body, "|", "", 1) + chunks)
	}
	f.Fuzz(func(t *testing.T, body string) { compareRequest(t, chunkedPost+body) })
}

func FuzzReply(f *testing.F) {
	methods := []string{http.MethodGet, http.MethodHead, http.MethodConnect}
	for i := range uint8(len(methods)) {
		for _, c := range goodReplies {
			f.Add(c.head+c.body+nextReply, i, c.to.Upgrade, c.to.HTTP10)
		}
	}
	for _, stream := range notReplies {
		f.Add(stream, uint8(0), false, false)
	}
	f.Fuzz(func(t *testing.T, stream string, pick uint8, upgrade, http10 bool) {
		method := methods[int(pick)%len(methods)]
		readHead := replyHead(Request{Head: Head{HTTP10: http10}, Method: MethodOf([]byte(method)), Upgrade: upgrade})
		ours := readBothWays(t, readHead, stream)
		if ours.head == "" {
			return
		}
		r := &ours.reply
		if !strings.HasPrefix(stream, ours.head+ours.body) || !startsWith([]byte(strings.TrimLeft(stream, " \t\r")), "http/") {
			t.Fatalf("%q is forwarded as a reply", ours.head+ours.body)
		}
		if r.Status < 100 || r.Status > 999 || r.Doubtful && !r.Irregular || r.Body.UntilClose() && r.Persistent {
			t.Fatalf("the reply is read as %+v", r)
		}
		if r.Doubtful || r.HTTP10 && r.Irregular {
			return
		}

		p := newPeer(stream)
		theirs, err := http.ReadResponse(p.Reader, &http.Request{Method: method})
		if err != nil {
			return
		}
		defer theirs.Body.Close()
		equal(t, "status", r.Status, theirs.StatusCode)
		if r.Tunnel {
			p.compare(t, ours, http.NoBody)
			return
		}
		if r.Persistent && !r.Irregular && theirs.Close {
			t.Error("we keep a connection that net/http takes for closing")
		}
		p.compare(t, ours, theirs.Body)
	})
}

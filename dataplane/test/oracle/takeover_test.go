package oracle

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	xhttp2 "golang.org/x/net/http2"

	"github.com/weirmesh/weir/dataplane/test/live"
)

// This is how Docker attaches to a container for a client that asks for no upgrade.
func TestCallerWritesOnAfterAReplyWithNoLength(t *testing.T) {
	const reply = "HTTP/1.1 200 OK\r\nContent-Type: application/vnd.docker.raw-stream\r\n\r\n"
	overEach(t, frontEnds, map[string]string{"a command": "ls -l\n", "what looks like a request": getRequest}, func(t *testing.T, path live.Path, input string) {
		target := live.Start(t, path, "", serveSockets(t, func(s *socket) {
			if _, ok := s.nextRequest(); ok && s.send(reply) == nil {
				s.echo()
			}
		}))
		s := dial(t, target.Address())
		must(t, s.send("POST /containers/a/attach?stream=1&stdin=1 HTTP/1.1\r\nHost: test\r\nContent-Length: 0\r\n\r\n"))
		s.expectHead(t, reply)
		expectEcho(t, s, input)
		expectEcho(t, s, strings.Repeat("more", 64<<10))
		must(t, s.CloseWrite())
		if rest, err := io.ReadAll(s); len(rest) > 0 || err != nil {
			t.Errorf("after the half-close came %q and %v, want the server's close", rest, err)
		}
	})
}

// This is how a source feeds Icecast.
func TestStreamFollowsARequestWithNoLength(t *testing.T) {
	const (
		source  = "SOURCE /radio HTTP/1.0\r\nContent-Type: audio/mpeg\r\n\r\n"
		put     = "PUT /radio HTTP/1.1\r\nHost: test\r\nContent-Type: audio/mpeg\r\n\r\n"
		asking  = "PUT /radio HTTP/1.1\r\nHost: test\r\nExpect: 100-continue\r\n\r\n"
		proceed = "HTTP/1.1 100 Continue\r\n\r\n"
		ok      = "HTTP/1.0 200 OK\r\n\r\n"
	)
	audio := strings.Repeat("\xff\xfb\x90\x00frame", 10_000)
	// The server sends early on reading the head, and late after the first of the stream.
	type dialogue struct {
		request, early, late string
		callerWaits          bool // for early
	}
	overEach(t, frontEnds, map[string]dialogue{
		"SOURCE after the 200":        {request: source, early: ok, callerWaits: true},
		"PUT after the 200":           {request: put, early: ok, callerWaits: true},
		"SOURCE without waiting":      {request: source, early: ok},
		"PUT without waiting":         {request: put, early: ok},
		"SOURCE before any reply":     {request: source, late: ok},
		"PUT before any reply":        {request: put, late: ok},
		"PUT between a 100 and a 200": {request: asking, early: proceed, late: ok, callerWaits: true},
	}, func(t *testing.T, path live.Path, d dialogue) {
		heard := make(chan string, 1)
		target := live.Start(t, path, "", serveSockets(t, func(s *socket) {
			head, err := s.head()
			if err != nil || s.send(d.early) != nil {
				return
			}
			if _, err := s.input.Peek(1); err == nil && s.send(d.late) == nil {
				stream, _ := io.ReadAll(s) // a failure leaves it short
				heard <- head + string(stream)
			}
		}))
		s := dial(t, target.Address())
		if d.callerWaits {
			must(t, s.send(d.request))
			s.expectHead(t, d.early)
			must(t, s.send(audio[:1000]))
		} else {
			must(t, s.send(d.request+audio[:1000]))
		}
		if !d.callerWaits || d.late != "" {
			s.expectHead(t, ok)
		}
		must(t, s.send(audio[1000:]))
		must(t, s.CloseWrite())
		if got := receive(t, promptly, "the server has the stream", heard); got != d.request+audio {
			t.Errorf("the server got %d bytes that begin %.100q, want the %d that were sent", len(got), got, len(d.request+audio))
		}
	})
}

// openWebSocket uses RFC 8441, which the client of net/http does not offer.
//
//nolint:staticcheck // so the deprecated client is needed
func openWebSocket(t *testing.T, to netip.AddrPort) (duplex, error) {
	transport := &xhttp2.Transport{AllowHTTP: true, DialTLSContext: func(ctx context.Context, network, address string, _ *tls.Config) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, address)
	}}
	t.Cleanup(transport.CloseIdleConnections)
	r := newRequest(within(t, patience), http.MethodConnect, to, "/chat", nil)
	r.Header = http.Header{":protocol": {"websocket"}, "Sec-Websocket-Version": {"13"}}
	return open(t, transport, r)
}

func TestWebSocketOverHTTP2IsEchoed(t *testing.T) {
	const maskedHello = "\x81\x85\x37\xfa\x21\x3d\x7f\x9f\x4d\x51\x58"
	over(t, frontEnds, func(t *testing.T, path live.Path) {
		_, address := spawnServer(t, httpServerRole)
		stream, err := openWebSocket(t, live.Start(t, path, "", address).Address())
		must(t, err)
		expectEcho(t, stream, maskedHello)
		expectEcho(t, stream, strings.Repeat(maskedHello, 30_000))
	})
}

// A client that is not offered it falls back to HTTP/1.1.
func TestWebSocketOverHTTP2IsNotOfferedForAServerWithoutIt(t *testing.T) {
	over(t, frontEnds, func(t *testing.T, path live.Path) {
		_, err := openWebSocket(t, live.Start(t, path, "", serveHTTP(t, echo)).Address())
		if err == nil || !strings.Contains(err.Error(), "extended connect not supported") {
			t.Errorf("got %v, want the client's own refusal", err)
		}
	})
}

func TestRequestInPlaceOfARefusedBodyIsAnsweredOrNeverRuns(t *testing.T) {
	overEach(t, frontEnds, map[string]int{"longer than the request": 1000, "as long": len(getRequest), "shorter": 5}, func(t *testing.T, path live.Path, length int) {
		var runs atomic.Int64
		refuserEnded := newSignal(t)
		target := live.Start(t, path, "", serveSockets(t, func(s *socket) {
			for head, err := s.head(); err == nil; head, err = s.head() {
				if strings.HasPrefix(head, "PUT ") {
					defer refuserEnded.raise()
					_ = s.send("HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
				} else {
					runs.Add(1)
					_ = s.send(okReply)
				}
			}
		}))
		s := dial(t, target.Address())
		if got := s.call(fmt.Sprintf("PUT / HTTP/1.1\r\nHost: test\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n", length)); got != "403" {
			t.Fatalf("the PUT got %s", got)
		}
		got := s.call(getRequest)
		if got == served {
			return
		}
		if path == live.Direct || got == os.ErrDeadlineExceeded.Error() {
			t.Errorf("the GET got %s", got)
		}
		_ = s.Close()
		receive(t, promptly, "the server's connection ends", refuserEnded.raised)
		if runs.Load() > 0 {
			t.Errorf("the server ran the GET, and its caller got %s", got)
		}
	})
}

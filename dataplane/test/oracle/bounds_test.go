package oracle

import (
	"context"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/test/live"
)

// boundOf is a policy that bounds the requests of a version.
func boundOf(v version, n int) string {
	if v == http2 {
		return fmt.Sprintf("pool.maxStreams=%d ", n)
	}
	return fmt.Sprintf("pool.maxConnections=%d ", n)
}

func connOf(r *http.Request) *net.TCPConn { return r.Context().Value(connKey{}).(*net.TCPConn) }

func TestBoundHoldsForAbortedUploads(t *testing.T) {
	const bound, callers, sent = 10, 200, 8 << 10
	type server struct {
		version version
		closes  bool // as soon as the upload breaks off
	}
	overEach(t, balanced, map[string]server{
		"HTTP1 server keeps the connection": {http1, false}, "HTTP1 server closes and works on": {http1, true}, "HTTP2": {http2, false},
	}, func(t *testing.T, path live.Path, s server) {
		var atWork atomic.Int64 // no work ends before the test does
		arrived := newSignals(t, callers)
		target := live.Start(t, path, boundOf(s.version, bound)+"timeouts.drain=5m", serveHTTP(t, func(_ http.ResponseWriter, r *http.Request) {
			if _, err := io.CopyN(io.Discard, r.Body, sent); err != nil {
				return
			}
			atWork.Add(1)
			i, _ := numberIn(r)
			arrived[i].raise()
			if _, err := io.Copy(io.Discard, r.Body); err != nil && s.closes {
				_ = connOf(r).Close()
			}
			<-t.Context().Done()
		}))
		c := newClient(t, s.version)
		// Each caller aborts once the server has part of its body, unless it is refused first.
		uploads := new(load).pace(callers, 100, func(i int) string {
			ctx, abort := context.WithTimeout(t.Context(), patience)
			defer abort()
			go func() {
				<-arrived[i].raised
				abort()
			}()
			body, writer := io.Pipe()
			context.AfterFunc(ctx, func() { _ = writer.CloseWithError(ctx.Err()) })
			go writer.Write(filler[:sent]) //nolint:errcheck // it fails if the call is refused
			r := newRequest(ctx, http.MethodPost, target.Address(), numbered(i), body)
			r.ContentLength = 1 << 20
			return c.do(r)
		})
		uploads.calls.Wait()

		want := int64(bound)
		if path == live.Direct {
			want = callers
		}
		if got := atWork.Load(); got != want {
			t.Errorf("%d requests are at work, want %d; the calls ended as\n%s", got, want, uploads.ended)
		}
	})
}

func TestSlotsAreFreedWhenTheEndpointResetsPausedDownloads(t *testing.T) {
	const bound = 20
	overEach(t, balanced, versions, func(t *testing.T, path live.Path, v version) {
		var written atomic.Int64
		giveUp := newSignal(t)
		target := live.Start(t, path, boundOf(v, bound), serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/download" {
				return
			}
			gaveUp := make(chan struct{})
			go func() {
				defer close(gaveUp)
				<-giveUp.raised
				if v == http1 {
					reset(connOf(r))
				} else {
					_ = http.NewResponseController(w).SetWriteDeadline(time.Unix(1, 0)) // which resets the stream
				}
			}()
			_ = connOf(r).SetWriteBuffer(len(filler))
			flood(w, &written, math.MaxInt64)
			<-gaveUp
		}))
		c, ctx := newClient(t, v), within(t, patience)
		c.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 64 << 10}
		var paused []func() string // each reads a download to its end
		for range bound {
			reply, err := c.RoundTrip(newRequest(ctx, http.MethodGet, target.Address(), "/download", nil)) //nolint:bodyclose // outcomeOf does
			must(t, err)
			paused = append(paused, func() string { return outcomeOf(reply, nil) })
		}
		awaitStall(t, &written, bound*int64(len(filler)))
		if path != live.Direct && target.Caller.Figures().Slots != bound {
			t.Fatal("the downloads do not fill the bound")
		}

		giveUp.raise()
		for _, p := range target.Proxies() {
			awaitFigures(t, p, "has freed its slots", func(f live.Figures) bool { return f.Slots == 0 })
		}
		if got := c.get(ctx, target.Address(), "/"); got != served {
			t.Errorf("a new request got %s", got)
		}
		for _, resume := range paused {
			if got := resume(); got == served || got == timedOut {
				t.Errorf("a download that was reset ended as %s", got)
			}
		}
	})
}

// A close that waits behind unread data takes minutes to end, as it does without Weir.
// So where one side closes, the other keeps writing, which gets it a reset.
// The tests of package tunnel have one that stays silent, on a clock that they move.
func TestAllIsFreedWhenOneSideHasGoneAndTheOtherNeverReads(t *testing.T) {
	const endless = "Content-Length: 1000000000000\r\n\r\n"
	type ending struct {
		opening, reply string
		callerLeaves   bool
		closes         bool
		unread         int64 // the most that the side that leaves has sent
	}
	endings := make(map[string]ending)
	for name, e := range map[string]ending{
		"a tunnel's server resets":  {opening: notHTTP},
		"a tunnel's caller resets":  {opening: notHTTP, callerLeaves: true},
		"a tunnel's server closes":  {opening: notHTTP, closes: true},
		"a tunnel's caller closes":  {opening: notHTTP, callerLeaves: true, closes: true},
		"a reply's server resets":   {opening: getRequest, reply: "HTTP/1.1 200 OK\r\n" + endless},
		"an upload's caller resets": {opening: "POST / HTTP/1.1\r\nHost: test\r\n" + endless, callerLeaves: true},
	} {
		for amount, unread := range map[string]int64{"with every buffer full": math.MaxInt64, "with what the kernel can hold": 512 << 10} {
			e.unread = unread
			endings[name+" "+amount] = e
		}
	}
	overEach(t, frontEnds, endings, func(t *testing.T, path live.Path, e ending) {
		accepted := make(chan *socket, 1)
		target := live.Start(t, path, "", serveSockets(t, func(s *socket) {
			if _, err := io.CopyN(io.Discard, s, int64(len(e.opening))); err == nil && s.send(e.reply) == nil {
				accepted <- s
				<-t.Context().Done()
			}
		}))
		staying := dial(t, target.Address())
		must(t, staying.SetDeadline(time.Time{}))
		must(t, staying.send(e.opening))
		leaving := receive(t, patience, "the server is called", accepted)
		if e.callerLeaves {
			leaving, staying = staying, leaving
		}
		var written atomic.Int64
		must(t, leaving.SetWriteBuffer(len(filler)))
		go flood(leaving, &written, e.unread)
		awaitStall(t, &written, int64(len(filler)))

		if e.closes {
			must(t, leaving.Close())
			go func() {
				for staying.send("anybody there?") == nil {
					time.Sleep(100 * time.Millisecond)
				}
			}()
		} else {
			reset(leaving.TCPConn)
		}
		if path == live.Direct {
			eventually(t, promptly, "the side that stays is reset", func() bool { return staying.ended(t) })
		}
		for _, p := range target.Proxies() {
			awaitFigures(t, p, "holds nothing but an idle trunk", func(f live.Figures) bool {
				return f.Ends()|f.Slots == 0 && f.Trunks <= 1 && f.Descriptors == f.Trunks && f.BufferBytes <= f.Trunks*live.TLSBytes
			})
		}
	})
}

func TestTunnelsAndUpgradesCanBeBounded(t *testing.T) {
	const (
		bound    = 3
		upgrade  = "GET /chat HTTP/1.1\r\nHost: test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
		switched = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
	)
	overEach(t, balanced, map[string]bool{"tunnels": false, "upgrades": true}, func(t *testing.T, path live.Path, upgrades bool) {
		var taken atomic.Int64
		target := live.Start(t, path, fmt.Sprint("pool.maxTunnels=", bound), serveSockets(t, func(s *socket) {
			if _, err := s.input.Peek(1); err != nil {
				return
			}
			taken.Add(1)
			if upgrades {
				_, _ = s.head()
				_ = s.send(switched)
			}
			s.echo()
		}))
		join := func() (*socket, error) {
			s := dial(t, target.Address())
			if upgrades {
				must(t, s.send(upgrade))
				if head, _ := s.head(); head != switched {
					return nil, fmt.Errorf("the reply was %q", head)
				}
			}
			return s, tryEcho(s, notHTTP)
		}
		var last *socket
		for range bound {
			var err error
			last, err = join()
			must(t, err)
		}

		_, err := join()
		if path == live.Direct {
			must(t, err)
			return
		}
		if err == nil || isTimeout(err) || upgrades && !strings.Contains(err.Error(), "pool.maxTunnels") || taken.Load() != bound {
			t.Errorf("the server took %d, and the one past the bound ended with %v; want a refusal that names the bound if it can", taken.Load(), err)
		}
		must(t, last.Close())
		_, err = join()
		must(t, err)
	})
}

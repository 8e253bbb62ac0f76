package oracle

import (
	"context"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/test/live"
)

// gathering answers nobody until n requests have come, or the signal is raised.
func gathering(n int64, all signal) http.HandlerFunc {
	var arrived atomic.Int64
	return func(http.ResponseWriter, *http.Request) {
		if arrived.Add(1) == n {
			all.raise()
		}
		<-all.raised
	}
}

func TestThousandsOfLongPollsWaitAtOneEndpointTogether(t *testing.T) {
	const polls = 2000
	inTurnOver(t, balanced, func(t *testing.T, path live.Path) {
		news := newSignal(t)
		target := live.Start(t, path, "", serveHTTP(t, gathering(polls, news)))
		atOnce(polls, func(int) string {
			defer news.raise() // once one has failed, the rest would wait in vain
			return dialAndCall(t, target.Address(), getRequest)
		}).expect(t, outcomes{served: polls})
	})
}

func TestBurstOfThousandsOfConnectionsIsServed(t *testing.T) {
	const callers = 5000
	inTurnOver(t, balanced, func(t *testing.T, path live.Path) {
		target := live.Start(t, path, "", serveHTTP(t, func(http.ResponseWriter, *http.Request) { time.Sleep(300 * time.Millisecond) }))
		atOnce(callers, func(int) string { return dialAndCall(t, target.Address(), getRequest) }).expect(t, outcomes{served: callers})
	})
}

func TestRequestsOutwaitAServerThatIsStopped(t *testing.T) {
	const perSecond = 300
	over(t, balanced, func(t *testing.T, path live.Path) {
		server, address := spawnServer(t, httpServerRole)
		target, c, ctx := live.Start(t, path, "", address), newClient(t, http1), within(t, patience)
		call := func(int) string { return c.get(ctx, target.Address(), "/") }
		calls := new(load).pace(perSecond, perSecond, call)
		server.Stop()
		calls.pace(3*perSecond, perSecond, call)
		server.Continue()
		calls.pace(perSecond, perSecond, call).expect(t, outcomes{served: 5 * perSecond})
	})
}

// The kernel drops a SYN that meets a full backlog, and the dial takes a second more for each.
func TestPostsOutwaitAFullListenBacklog(t *testing.T) {
	const posts = 20
	// A proxy dials for a caller that is silent, in case the server speaks first.
	silences := map[string]time.Duration{"sent at once": 0, "sent after a pause": 20 * time.Millisecond}
	overEach(t, frontEnds, silences, func(t *testing.T, path live.Path, silence time.Duration) {
		ln := listen(t)
		setBacklog(t, ln, 5)
		target := live.Start(t, path, "", serveInTurn(t, ln, func(s *socket) {
			defer s.Close()
			if _, ok := s.nextRequest(); ok {
				time.Sleep(200 * time.Millisecond)
				_ = s.send("HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n")
			}
		}))
		atOnce(posts, func(int) string {
			s, err := tryDial(t, target.Address(), patience)
			if err != nil {
				return outcomeOf(nil, err)
			}
			time.Sleep(silence)
			return s.call(postRequest)
		}).expect(t, outcomes{served: posts})
	})
}

// It runs for long enough that polls which kept their slots would fill 512 connections or 10,000 streams.
func TestServerHearsEveryCancellationWhileQuickRequestsPass(t *testing.T) {
	const seconds, quickPerSecond, heard = 22, 10, "cancelled, and the server heard"
	type polling struct {
		version   version
		perSecond int
	}
	overEach(t, balanced, map[string]polling{"HTTP1": {http1, 25}, "HTTP2": {http2, 500}}, func(t *testing.T, path live.Path, p polling) {
		n := seconds * p.perSecond
		arrived, ended := newSignals(t, n), newSignals(t, n)
		target := live.Start(t, path, "", serveHTTP(t, func(_ http.ResponseWriter, r *http.Request) {
			if i, ok := numberIn(r); ok {
				arrived[i].raise()
				<-r.Context().Done()
				ended[i].raise()
			}
		}))
		c, ctx := newClient(t, p.version), within(t, patience)
		poll := func(i int) string {
			polling, cancel := context.WithCancel(ctx)
			time.AfterFunc(500*time.Millisecond, func() {
				<-arrived[i].raised
				cancel()
			})
			if outcome := c.get(polling, target.Address(), numbered(i)); outcome != context.Canceled.Error() {
				return outcome
			}
			select {
			case <-ended[i].raised:
				return heard
			case <-time.After(promptly):
				return "cancelled, and the server did not hear"
			}
		}
		quick := new(load)
		quick.calls.Go(func() {
			quick.pace(seconds*quickPerSecond, quickPerSecond, func(int) string { return c.get(ctx, target.Address(), "/quick") })
		})
		new(load).pace(n, p.perSecond, poll).expect(t, outcomes{heard: n})
		quick.expect(t, outcomes{served: seconds * quickPerSecond})
	})
}

func TestServerWithOneThreadAnswersCallersThatComeTogether(t *testing.T) {
	const callers = 4
	overEach(t, frontEnds, map[string]string{
		"as curl":   getRequest,
		"as urllib": "GET / HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n",
	}, func(t *testing.T, path live.Path, request string) {
		target := live.Start(t, path, "", serveInTurn(t, listen(t), func(s *socket) {
			defer s.Close()
			for r, ok := s.nextRequest(); ok; r, ok = s.nextRequest() {
				time.Sleep(50 * time.Millisecond)
				if err := s.send(okReply); err != nil || r.Close {
					return
				}
			}
		}))
		for range 2 { // the second time, the proxy has seen how the server frames its replies
			atOnce(callers, func(int) string {
				s, err := tryDial(t, target.Address(), promptly)
				if err != nil {
					return outcomeOf(nil, err)
				}
				defer s.Close()
				return s.call(request)
			}).expect(t, outcomes{served: callers})
		}
	})
}

func TestFewConnectionsRemainOnceABurstsCallersHaveGone(t *testing.T) {
	const callers, few = 100, 8
	over(t, balanced, func(t *testing.T, path live.Path) {
		var open atomic.Int64
		server := newHTTPServer(gathering(callers, newSignal(t)))
		server.ConnState = func(_ net.Conn, state http.ConnState) {
			open.Add(map[http.ConnState]int64{http.StateNew: 1, http.StateClosed: -1}[state])
		}
		target := live.Start(t, path, "", runHTTP(t, server, listen(t)))
		c, ctx := newClient(t, http1), within(t, patience)
		atOnce(callers, func(int) string { return c.get(ctx, target.Address(), "/") }).expect(t, outcomes{served: callers})
		c.CloseIdleConnections()
		eventually(t, promptly, "the server has few connections", func() bool { return open.Load() <= few })
		for _, p := range target.Proxies() {
			awaitFigures(t, p, "has few idle links", func(f live.Figures) bool { return f.Idle <= few })
		}
	})
}

func TestHungEndpointLeavesConnectionsForAnotherService(t *testing.T) {
	const limit, waiting, others = 200, 120, 5
	over(t, []live.Path{live.Direct, live.Standalone, live.ByService}, func(t *testing.T, path live.Path) {
		mesh, recovered := live.New(t, path, live.Limits{MaxConnections: limit}), newSignal(t)
		var arrived atomic.Int64
		hung := mesh.Add(serviceOf(serveHTTP(t, func(http.ResponseWriter, *http.Request) {
			arrived.Add(1)
			<-recovered.raised
		})))
		gathered := newSignal(t)
		healthy := mesh.Add(serviceOf(serveHTTP(t, gathering(others, gathered))))

		stuck := atOnce(waiting, func(int) string { return dialAndCall(t, hung.Address(), getRequest) })
		eventually(t, promptly, "every call is at the server, waits for it or has failed", func() bool {
			if path == live.Direct {
				return arrived.Load() == waiting
			}
			return int(arrived.Load())+mesh.Caller.Figures().Waiting+stuck.finished() >= waiting
		})
		atOnce(others, func(int) string {
			defer gathered.raise() // once one has failed, the rest would wait in vain
			return dialAndCall(t, healthy.Address(), getRequest)
		}).expect(t, outcomes{served: others})
		recovered.raise()
		stuck.calls.Wait()
		// These need more connections than the limit, so some may be refused. None may be forgotten.
		if stuck.ended[served] < int(arrived.Load()) || stuck.ended[os.ErrDeadlineExceeded.Error()] > 0 {
			t.Errorf("the server got %d calls before and after it recovered, and the calls ended as\n%s", arrived.Load(), stuck.ended)
		}
	})
}

package oracle

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/test/live"
	"github.com/weirmesh/weir/internal/testpki"
)

const roundRobin = "balancer.algorithm=RoundRobin "

func expectNoEjection(t *testing.T, target *live.Target) {
	t.Helper()
	for _, p := range target.Proxies() {
		if n := p.Figures().Ejections; n > 0 {
			t.Errorf("%s ejected healthy endpoints %d times", p, n)
		}
	}
}

func TestEndpointsAreNotBlamedWhileTheProxyIsStarved(t *testing.T) {
	const servers, stops, callsPerStop = 4, 6, 24
	overEach(t, balanced, map[string]string{
		"no policy":      "",
		"short timeouts": "timeouts.connect=1s timeouts.tlsHandshake=1s",
	}, func(t *testing.T, path live.Path, policy string) {
		root, c := testpki.NewRoot(), newClient(t, http1)
		c.DisableKeepAlives = true // so that each POST takes a handshake
		service := live.Service{Policy: policy, Roots: root.CertPEM()}
		for range servers {
			var ln net.Listener = listen(t)
			if path != live.ByService { // which has the mesh's TLS
				ln = tls.NewListener(ln, &tls.Config{Certificates: []tls.Certificate{root.Issue("spiffe://test", time.Hour).Certificate}})
			}
			service.Servers = append(service.Servers, runHTTP(t, newHTTPServer(answer), ln))
		}
		if path == live.Direct {
			c.DialContext = (&tls.Dialer{Config: &tls.Config{RootCAs: root.Pool(), ServerName: testpki.ServerName}}).DialContext
		}
		target, ctx, calls := live.New(t, path, live.Limits{}).Add(service), within(t, patience), new(load)
		post := func(i int) string {
			return c.do(newRequest(ctx, http.MethodPost, target.AddressOf(i), "/", strings.NewReader("body")))
		}
		for range stops {
			if path == live.Direct {
				calls.pace(callsPerStop, 1000, post)
				continue
			}
			target.Caller.Stop()
			calls.pace(callsPerStop, 1000, post)
			time.Sleep(2 * time.Second)
			target.Caller.Continue()
			time.Sleep(2 * time.Millisecond) // enough to begin handshakes, and not to finish them
		}
		if policy == "" || path == live.Direct {
			calls.expect(t, outcomes{served: stops * callsPerStop})
		}
		calls.calls.Wait() // a timeout that the user has set may fail some
		expectNoEjection(t, target)
	})
}

func TestNoEndpointIsBlamedForAPathThatIsSlowOnAll(t *testing.T) {
	const servers, slowCalls, timeout = 4, 40, 500 * time.Millisecond
	overEach(t, balanced, map[string]int{"in a burst": 1000, "steadily": 10}, func(t *testing.T, path live.Path, perSecond int) {
		var addresses []netip.AddrPort
		var slowAt [servers]atomic.Int64
		for i := range servers {
			addresses = append(addresses, serveHTTP(t, func(_ http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/slow" {
					slowAt[i].Add(1)
					<-r.Context().Done()
				}
			}))
		}
		target := live.Start(t, path, roundRobin+"timeouts.request="+timeout.String(), addresses...)
		c, ctx := newClient(t, http1), within(t, patience)
		atOnce(2*servers, func(i int) string { return c.get(ctx, target.AddressOf(i), "/quick") }).calls.Wait()

		want, deadline := "504", patience
		if path == live.Direct {
			want, deadline = timedOut, 4*timeout
		}
		new(load).pace(slowCalls, perSecond, func(i int) string {
			outcome, _, _ := strings.Cut(c.get(within(t, deadline), target.AddressOf(i), "/slow"), " weir;")
			return outcome
		}).expect(t, outcomes{want: slowCalls})
		expectNoEjection(t, target)
		for i := range slowAt {
			if slowAt[i].Load() == 0 {
				t.Errorf("server %d had no slow request", i)
			}
		}
	})
}

func TestEndpointThatHangsIsEjectedWithNoTimeout(t *testing.T) {
	const batch = 10
	type callers struct {
		version version
		cancel  bool
	}
	overEach(t, balanced, map[string]callers{
		"HTTP2 callers cancel": {http2, true}, "HTTP2 callers wait": {http2, false},
		"HTTP1 callers cancel": {http1, true}, "HTTP1 callers wait": {http1, false},
	}, func(t *testing.T, path live.Path, callers callers) {
		var swallowed, answered atomic.Int64
		hung := serveHTTP(t, func(_ http.ResponseWriter, r *http.Request) {
			swallowed.Add(1)
			<-r.Context().Done()
		})
		healthy := serveHTTP(t, func(http.ResponseWriter, *http.Request) { answered.Add(1) })
		target, c := live.Start(t, path, roundRobin+"ejection.baseDuration=2m", hung, healthy), newClient(t, callers.version)
		calls := new(load)
		call := func(i int) string {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			if callers.cancel {
				defer time.AfterFunc(2*time.Second, cancel).Stop()
			}
			return c.get(ctx, target.AddressOf(i), "/")
		}
		if path == live.Direct {
			calls.pace(batch, batch, call)
			eventually(t, patience, "half of the calls hang", func() bool { return swallowed.Load() == batch/2 && answered.Load() == batch/2 })
			return
		}
		eventually(t, 2*promptly, "an endpoint is ejected", func() bool {
			calls.pace(batch, batch, call)
			return target.Caller.Figures().Ejected > 0
		})
		ctx := within(t, promptly)
		atOnce(batch, func(int) string { return c.get(ctx, target.Address(), "/") }).expect(t, outcomes{served: batch})
	})
}

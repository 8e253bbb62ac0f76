package live_test

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/test/live"
)

func TestMain(m *testing.M) { live.Main(m, nil) }

func named(t *testing.T, name string) netip.AddrPort {
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, name) }))
	t.Cleanup(s.Close)
	return netip.MustParseAddrPort(s.Listener.Addr().String())
}

func get(t *testing.T, address netip.AddrPort) string {
	t.Helper()
	transport := new(http.Transport) // any test server's close would close the default one's connections
	t.Cleanup(transport.CloseIdleConnections)
	reply, err := (&http.Client{Transport: transport, Timeout: time.Minute}).Get("http://" + address.String())
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil {
		t.Fatal(err)
	}
	return string(body)
}

func TestEachPathLeadsThroughItsProxiesToEveryServer(t *testing.T) {
	t.Parallel()
	for path, proxies := range map[live.Path]int{live.Direct: 0, live.Standalone: 1, live.ByService: 3, live.ByPod: 3, live.Unmeshed: 2} {
		t.Run(string(path), func(t *testing.T) {
			t.Parallel()
			target := live.Start(t, path, "balancer.algorithm=RoundRobin", named(t, "a"), named(t, "b"))
			if got := get(t, target.AddressOf(0)) + get(t, target.AddressOf(1)); got != "ab" && (got != "ba" || !path.Balances()) {
				t.Errorf("the replies came from %q", got)
			}
			if got := len(target.Proxies()); got != proxies {
				t.Errorf("%d proxies, want %d", got, proxies)
			}
			for _, p := range target.Proxies() {
				if f := p.Figures(); f.Connections == 0 || f.Descriptors == 0 || len(f.Errors) > 0 {
					t.Errorf("%s has %+v", p, f)
				}
			}
		})
	}
}

func TestOnlyReadyServersAreCalled(t *testing.T) {
	t.Parallel()
	a, b := named(t, "a"), named(t, "b")
	for _, path := range []live.Path{live.Standalone, live.ByService} {
		target := live.Start(t, path, "balancer.algorithm=RoundRobin", a, b)
		target.SetReady(b)
		if got := get(t, target.Address()) + get(t, target.Address()); got != "bb" {
			t.Errorf("%s: the replies came from %q", path, got)
		}
		target.SetReady()
		get(t, target.Address())
		if f := target.Caller.Figures(); f.Errors["no_endpoints"] != 1 {
			t.Errorf("%s: with no server ready the proxy has %+v", path, f)
		}
	}
}

func TestStoppedProxyPassesNothingUntilItContinues(t *testing.T) {
	t.Parallel()
	target := live.Start(t, live.Standalone, "", named(t, "a"))
	target.Caller.Stop()
	c, err := net.Dial("tcp", target.Address().String())
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	if _, err := io.WriteString(c, "GET / HTTP/1.1\r\nHost: test\r\n\r\n"); err != nil {
		t.Fatal(err)
	}
	read := func(patience time.Duration) error {
		_ = c.SetReadDeadline(time.Now().Add(patience))
		_, err := c.Read(make([]byte, 1))
		return err
	}
	if err := read(100 * time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("while it was stopped, a read gave %v", err)
	}
	target.Caller.Continue()
	if err := read(time.Minute); err != nil {
		t.Error(err)
	}
}

//go:build linux

package standalone

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/e2e/internal/proc"
)

// startRoutesSample runs the sample on this test's ports, and returns its text.
func (r *rig) startRoutesSample() string {
	r.t.Helper()
	sample, err := os.ReadFile("../../config/standalone/routes.yaml")
	must(r.t, err)
	text := strings.NewReplacer("127.0.0.1:8080", r.listen.String(),
		"127.0.0.1:9001", r.namedServer("stable").Listener.Addr().String(),
		"127.0.0.1:9002", r.namedServer("canary").Listener.Addr().String()).Replace(string(sample))
	r.startFile(text)
	return text
}

func TestRoutesSampleDoesWhatItSays(t *testing.T) {
	r := newRig(t)
	r.startRoutesSample()
	for protocol, call := range r.clients() {
		want := func(got, want string) {
			t.Helper()
			if got != want {
				t.Errorf("%s: got %q, want %q", protocol, got, want)
			}
		}
		const requests = 500
		canary := 0
		for range requests {
			if got := call("/shop.Cart/Get"); got == "canary /shop.Cart/Get" {
				canary++
			} else {
				want(got, "stable /shop.Cart/Get")
			}
		}
		if canary < 12 || canary > 95 { // once in 10^9 runs
			t.Errorf("%s: the canary got %d of %d requests, want a tenth", protocol, canary, requests)
		}
		for range 50 {
			want(call("/shop.Cart/Get", "x-tester", "yes"), "canary /shop.Cart/Get")
			if protocol == "gRPC" {
				want(call("/shop.Checkout/Pay", "x-tester", "yes"), "stable /shop.Checkout/Pay")
			} else {
				want(call("/api/v2/items"), "canary /api/items")
				want(call("/basket"), fmt.Sprintf("301 http://%s/cart", r.listen))
			}
		}
	}
}

func TestEditOfRulesAppliesToOpenConnectionsAndABadOneIsLogged(t *testing.T) {
	r := newRig(t)
	text := strings.Replace(r.startRoutesSample(), "weight: 90", "weight: 0", 1)
	clients := r.clients()
	wantAllFrom := func(server string) {
		t.Helper()
		for protocol, call := range clients {
			for range 30 {
				if got := call("/shop.Cart/Get"); !strings.HasPrefix(got, server) {
					t.Fatalf("%s: got %q, want a reply from %s", protocol, got, server)
				}
			}
		}
	}
	for _, call := range clients {
		call("/shop.Cart/Get")
	}
	r.putFile(text)
	r.awaitLog(1, "file reloaded")
	wantAllFrom("canary")

	r.putFile(strings.Replace(text, "name: canary, weight", "name: canry, weight", 1))
	r.awaitLog(1, "ERROR", "the old settings stay", "weir.yaml:11: services[0].rules[0].backendRefs[1].name: no service is named")
	wantAllFrom("canary")

	// The rules go, and the service takes over the endpoints of one of its backends.
	_, stable, _ := strings.Cut(text, "  - name: stable\n    endpoints")
	stable, _, _ = strings.Cut(stable, "\n")
	r.putFile(fmt.Sprintf("services:\n  - name: shop\n    listen: %s\n    endpoints%s\n", r.listen, stable))
	r.awaitLog(2, "file reloaded")
	wantAllFrom("stable")
}

// Browsers and pools connect ahead of their requests.
func TestServiceThatOnlyRoutesServesACallerThatSpeaksLate(t *testing.T) {
	r := newRig(t)
	r.startRoutesSample()
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", r.listen.String())
	must(t, err)
	defer conn.Close()
	time.Sleep(300 * time.Millisecond) // well past the delay of protocol detection
	must(t, conn.SetDeadline(time.Now().Add(proc.Patience)))
	_, err = fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: shop\r\n\r\n")
	must(t, err)
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	must(t, err)
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		t.Errorf("got %s", reply.Status)
	}
}

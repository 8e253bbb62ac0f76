//go:build linux

package standalone

import (
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/weirmesh/weir/e2e/internal/backend"
	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/standalone"
	"github.com/weirmesh/weir/internal/debugapi"
)

// observed is a proxy with its debug routes on, in front of one server.
type observed struct {
	*rig
	debug  netip.AddrPort
	server *backend.Server
}

func startObserved(t *testing.T, flags ...string) observed {
	r := newRig(t)
	o := observed{r, r.freeAddress(), r.backend("a", backend.Behaviour{})}
	r.write(r.web(o.server))
	r.launch(exec.Command(r.program, append([]string{"run", "--config", r.file, "--debug", o.debug.String()}, flags...)...))
	must(t, standalone.AwaitReady(t.Context(), r.proxy, r.admin))
	return o
}

func (o observed) get(host, path string) *http.Response {
	o.t.Helper()
	request, err := http.NewRequestWithContext(o.t.Context(), http.MethodGet, "http://"+o.debug.String()+path, nil)
	must(o.t, err)
	request.Host = host
	reply, err := (&http.Client{Timeout: proc.Patience}).Do(request)
	must(o.t, err)
	return reply
}

func (o observed) status(host, path string) int {
	o.t.Helper()
	reply := o.get(host, path)
	defer reply.Body.Close()
	return reply.StatusCode
}

func TestDebugRoutesDescribeTheProxyToLocalhostOnly(t *testing.T) {
	o := startObserved(t)
	o.wantReply(o.caller(o.listen).Do(http.MethodGet), "a")
	reply := o.get("localhost", debugapi.ServicesPath)
	defer reply.Body.Close()
	var state debugapi.State
	must(t, json.NewDecoder(reply.Body).Decode(&state))
	if e := state.Services[0].Addresses[0].Endpoints[0]; e.Address != o.server.Address || e.Health != "healthy" || e.Attempts != 1 {
		t.Errorf("got %+v", state)
	}
	for _, c := range []struct {
		host, path string
		want       int
	}{
		{"localhost:1", "/debug/pprof/heap", http.StatusOK},
		{"127.0.0.1:1", debugapi.TapPath + "?status=9", http.StatusBadRequest},
		{"rebound.test", debugapi.ServicesPath, http.StatusForbidden},
	} {
		if got := o.status(c.host, c.path); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
	for _, path := range []string{debugapi.ServicesPath, debugapi.TapPath, "/debug/pprof/"} {
		o.wantAdmin(path, http.StatusNotFound)
	}
	if o.logged(`"method"`) > 0 {
		t.Error("the access log is on by default")
	}
}

func TestNinthTapIsRefusedUntilOneLeaves(t *testing.T) {
	o := startObserved(t)
	var taps [8]*http.Response
	for i := range taps {
		reply := o.get("localhost", debugapi.TapPath)
		defer reply.Body.Close()
		taps[i] = reply
	}
	if got := o.status("localhost", debugapi.TapPath); got != http.StatusTooManyRequests {
		t.Errorf("the ninth got %d", got)
	}
	o.wantReply(o.caller(o.listen).Do(http.MethodPost), "a")
	for i := range taps {
		var e debugapi.Event
		if err := json.NewDecoder(taps[i].Body).Decode(&e); err != nil || e.Method != http.MethodPost || e.Endpoint != o.server.Address {
			t.Errorf("tap %d got %+v, %v", i, e, err)
		}
	}
	taps[0].Body.Close()
	o.await("a tap to be free", func() bool { return o.status("localhost", debugapi.TapPath) == http.StatusOK })
}

func TestAccessLogHasEachExchangeAndNoCredentials(t *testing.T) {
	o := startObserved(t, "--access-log")
	for range 3 {
		_, _, err := standalone.Get(t.Context(), o.listen, "/cart?token=secret")
		must(t, err)
	}
	o.awaitLog(3, `"name":"web"`, `"method":"GET","path":"/cart",`, `"status":200`)
	if o.logged("secret") > 0 || o.logged(`"method"`) != 3 {
		t.Error("want three lines, with no query")
	}
}

func TestAccessLogHasWhatWasStillOpenWhenTheGraceRanOut(t *testing.T) {
	r := newRig(t)
	server := r.backend("a", backend.Behaviour{Hang: true})
	r.write(strings.Replace(r.web(server), "protocol: http", "protocol: auto", 1))
	r.launch(exec.Command(r.program, "run", "--config", r.file, "--access-log"))
	must(t, standalone.AwaitReady(t.Context(), r.proxy, r.admin))
	atWork := r.hang(r.listen, server)
	tunnel, err := new(net.Dialer).DialContext(t.Context(), "tcp", r.listen.String())
	must(t, err)
	defer tunnel.Close()
	_, err = tunnel.Write([]byte{0})
	must(t, err)
	r.awaitLog(1, `"outcome":"opened"`)

	must(t, r.proxy.Signal(syscall.SIGTERM))
	r.wantExit(0)
	<-atWork
	if r.logged(`"method":"POST"`, `"outcome":"refused"`, `"cause":"shutdown"`) != 1 || r.logged(`"requestBytes":1,`, `"closing":true`, `"cause":"shutdown"`) != 1 {
		t.Error("want a line for the request, and one for the tunnel")
	}
}

func TestReaderOfTheAccessLogCanNeitherEndTheProxyNorKeepIt(t *testing.T) {
	for name, closes := range map[string]bool{"it closes": true, "it sticks": false} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.write(r.web(r.backend("a", backend.Behaviour{})))
			unread, log, err := os.Pipe()
			must(t, err)
			cmd := exec.Command(r.program, "run", "--config", r.file, "--access-log")
			cmd.Stdout = log
			r.launch(cmd)
			must(t, errors.Join(log.Close(), standalone.AwaitReady(t.Context(), r.proxy, r.admin)))
			if closes {
				must(t, unread.Close())
			}
			c := r.caller(r.listen)
			for range 1000 { // which is more than a pipe holds
				r.wantReply(c.Do(http.MethodGet), "a")
			}
			if closes {
				r.awaitLog(1, "The access log has stopped")
			}
			must(t, r.proxy.Signal(syscall.SIGTERM))
			r.wantExit(0)
			unread.Close()
		})
	}
}

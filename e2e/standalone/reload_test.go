//go:build linux

package standalone

import (
	"errors"
	"net/http"
	"os"
	"syscall"
	"testing"

	"github.com/prometheus/common/model"

	"github.com/weirmesh/weir/e2e/internal/backend"
	"github.com/weirmesh/weir/e2e/internal/caller"
	"github.com/weirmesh/weir/e2e/internal/proc"
)

const (
	reloaded    = "file reloaded"
	notReloaded = "file not reloaded; the old settings stay"
)

func TestEditMovesCallersAndLetsWorkAndTunnelsFinish(t *testing.T) {
	r := newRig(t)
	a, b := r.backend("a", backend.Behaviour{}), r.backend("b", backend.Behaviour{})
	rawListen := r.freeAddress()
	r.start(r.web(a), service("raw", rawListen, "tcp", a.Address.String()))
	idle, tunnel := r.caller(r.listen), r.caller(rawListen)
	r.wantReply(idle.Do(http.MethodPost), "a")
	r.wantReply(tunnel.Do(http.MethodPost), "a")
	must(t, a.Set(backend.Behaviour{Hang: true}))
	atWork := r.hang(r.listen, a)

	r.write(r.web(b), service("raw", rawListen, "tcp", b.Address.String()))
	r.awaitLog(1, reloaded)
	r.wantReply(idle.Do(http.MethodPost), "b")
	r.wantReply(r.caller(rawListen).Do(http.MethodPost), "b")
	must(t, a.Set(backend.Behaviour{}))
	r.wantReply(<-atWork, "a")
	r.wantReply(tunnel.Do(http.MethodPost), "a")
}

func TestReloadsUnderLoadFailNoRequest(t *testing.T) {
	r := newRig(t)
	servers := []*backend.Server{r.backend("a", backend.Behaviour{}), r.backend("b", backend.Behaviour{})}
	r.start(r.web(servers[0]))
	results, err := caller.Load{Address: r.listen, Callers: 8, Timeout: proc.Patience}.During(func() error {
		for i := 1; i <= 10; i++ {
			next := servers[i%2]
			before := r.stats(next).Requests
			r.write(r.web(next))
			must(t, r.proxy.Signal(syscall.SIGHUP))
			r.await("traffic to move", func() bool { return r.stats(next).Requests > before+50 })
		}
		return nil
	})
	must(t, errors.Join(err, results.Check("a", "b")))
	if n := results.Failed(); n > 0 {
		t.Errorf("%d of %d requests failed", n, len(results))
	}
	// A retry would hide a connection to an endpoint that was cut.
	if n := r.metric("weir_retries_total", nil); n > 0 {
		t.Errorf("%d requests were retried", n)
	}
}

func TestUnchangedEndpointKeepsItsConnection(t *testing.T) {
	r := newRig(t)
	a, b, added := r.backend("a", backend.Behaviour{}), r.backend("b", backend.Behaviour{}), r.freeAddress()
	r.start(r.web(a))
	c := r.caller(r.listen)
	r.wantReply(c.Do(http.MethodPost), "a")

	must(t, r.proxy.Signal(syscall.SIGHUP)) // with no edit, so only the signal can cause this
	r.awaitLog(1, reloaded)
	r.wantReply(c.Do(http.MethodPost), "a")

	r.write(service("web", r.listen, "auto", a.Address.String()), service("added", added, "http", b.Address.String()))
	r.awaitLog(2, reloaded)
	r.wantReply(c.Do(http.MethodPost), "a")
	r.wantReply(r.caller(added).Do(http.MethodPost), "b")
	if stats, counted := r.stats(a), r.metric("weir_requests_total", model.LabelSet{"service": "web"}); stats.Connections != 1 || counted != 3 {
		t.Errorf("the endpoint saw %+v and the proxy counted %d requests; want 3 over one connection", stats, counted)
	}
}

func TestRemovedServiceFinishesItsWorkAndStopsListening(t *testing.T) {
	r := newRig(t)
	a, b, removed := r.backend("a", backend.Behaviour{}), r.backend("b", backend.Behaviour{Hang: true}), r.freeAddress()
	r.start(r.web(a), service("removed", removed, "http", b.Address.String()))
	atWork := r.hang(removed, b)

	r.write(r.web(a))
	r.awaitLog(1, reloaded)
	if result := r.caller(removed).Do(http.MethodGet); !errors.Is(result.Err, syscall.ECONNREFUSED) {
		t.Errorf("a new caller got %+v, want a refusal", result)
	}
	must(t, b.Set(backend.Behaviour{}))
	r.wantReply(<-atWork, "b")
}

func TestBadEditIsLoggedAndTheOldSettingsStay(t *testing.T) {
	r := newRig(t)
	a, b := r.backend("a", backend.Behaviour{}), r.backend("b", backend.Behaviour{})
	r.start(r.web(a))
	c := r.caller(r.listen)
	r.wantReply(c.Do(http.MethodPost), "a")

	r.write(r.web(b), service("other", r.freeAddress(), "smtp", b.Address.String()))
	r.awaitLog(1, notReloaded, r.file+":4: services[1].protocol", "want one of auto, http, http2, tcp")
	r.wantReply(c.Do(http.MethodPost), "a")

	must(t, os.Remove(r.file))
	r.awaitLog(1, notReloaded, "no such file")
	r.wantReply(c.Do(http.MethodPost), "a")
	r.wantAdmin("/ready", http.StatusOK)

	r.write(r.web(b))
	r.awaitLog(1, reloaded)
	r.wantReply(c.Do(http.MethodPost), "b")
	if n := r.logged(notReloaded); n != 2 {
		t.Errorf("two faults were logged %d times", n)
	}
}

func TestEditWithATakenPortChangesNothingUntilSIGHUP(t *testing.T) {
	r := newRig(t)
	a, b := r.backend("a", backend.Behaviour{}), r.backend("b", backend.Behaviour{})
	holder := r.backend("holder", backend.Behaviour{})
	r.start(r.web(a))
	c := r.caller(r.listen)

	r.write(r.web(b), service("added", holder.Address, "http", a.Address.String()))
	r.awaitLog(1, notReloaded, holder.Address.String(), "address already in use")
	r.wantReply(c.Do(http.MethodPost), "a")

	holder.Kill()
	r.await("the port to be free", func() bool { return r.refuses(holder.Address) })
	must(t, r.proxy.Signal(syscall.SIGHUP))
	r.awaitLog(1, reloaded)
	r.wantReply(c.Do(http.MethodPost), "b")
	r.wantReply(r.caller(holder.Address).Do(http.MethodPost), "a")
}

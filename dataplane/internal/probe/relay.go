// Package probe runs a pod's probes and httpGet hooks on the kubelet's behalf.
// The kubelet has no certificate, so a Strict port would refuse it, and the
// redirect would pass any TCP probe whether or not the application listens.
//
// Anyone may call the admin port. So a request chooses only among the probes
// that were fixed at injection, and learns only a status.
package probe

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/valyala/fasthttp"
	"golang.org/x/sync/singleflight"

	"github.com/weirmesh/weir/internal/mesh"
)

// kubeletAgent is the one thing that is taken from a request, since applications
// know probes by it and only the kubelet knows its version.
var kubeletAgent = regexp.MustCompile(`^kube-(probe|lifecycle)/[0-9]{1,4}\.[0-9]{1,4}\+?$`)

// Relay serves the probes of one pod. Any goroutine may use it.
type Relay struct {
	probes map[string]*relayed
}

type relayed struct {
	mesh.Probe
	log *slog.Logger
	// running holds callers to one check of each address at a time, so that a flood of them
	// neither reaches the application nor crowds out the kubelet.
	running singleflight.Group
	failing atomic.Bool
}

// NewRelay serves each probe on its path.
func NewRelay(probes mesh.Probes, log *slog.Logger) *Relay {
	r := &Relay{probes: make(map[string]*relayed, len(probes))}
	for path, p := range probes {
		r.probes[path] = &relayed{Probe: p, log: log.With("kind", p.Kind, "port", p.Port, "path", p.Path, "hook", p.Hook)}
	}
	return r
}

// Serve answers a request if its path is a probe's, and reports whether it was.
func (r *Relay) Serve(c *fasthttp.RequestCtx) bool {
	p := r.probes[string(c.Path())]
	if p == nil {
		return false
	}
	// The kubelet has dialled the address at which it would have probed the application.
	to := target{Probe: &p.Probe, address: net.JoinHostPort(c.LocalIP().String(), strconv.Itoa(int(p.Port))), agent: "kube-probe/"}
	if kubeletAgent.Match(c.UserAgent()) {
		to.agent = string(c.UserAgent())
	}
	status, own := p.share(to)
	if !own && status >= http.StatusBadRequest { // that check began before this caller asked
		status, _ = p.share(to)
	}
	if p.Hook && status != http.StatusOK { // only the lack of a reply fails a hook
		c.HijackSetNoResponse(true)
		c.Hijack(func(net.Conn) {})
		return true
	}
	c.SetStatusCode(status)
	c.SetConnectionClose()
	return true
}

// share joins the check in progress, or else runs one of its own.
func (p *relayed) share(to target) (status int, own bool) {
	// A stranger's check of an address where nothing listens must not answer for the kubelet's.
	agent, _, _ := strings.Cut(to.agent, "/")
	result, _, _ := p.running.Do(to.address+" "+agent, func() (any, error) {
		own = true
		return p.run(to), nil
	})
	return result.(int), own
}

func (p *relayed) run(to target) int {
	ctx := context.Background()
	if !p.Hook {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(max(p.TimeoutSeconds, 1))*time.Second)
		defer cancel()
	}
	status, err := to.check(ctx)
	// The kubelet's event has only our status, so the reason is told here.
	if failed := p.failing.Swap(err != nil); err != nil && !failed {
		p.log.Info("A probe of the application fails", "error", err)
	}
	switch {
	case err == nil:
		return status
	case errors.Is(err, errNotServing):
		return http.StatusServiceUnavailable
	case ctx.Err() != nil:
		return http.StatusGatewayTimeout
	}
	return http.StatusBadGateway
}

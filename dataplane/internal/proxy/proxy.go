// Package proxy joins the data plane's parts: it accepts callers, finds where
// their address leads, and hands them to the protocol that they speak.
//
// The first loop owns the listeners and the table of destinations and services,
// so those need no lock. Methods say when they must run on it; [Proxy.Do] gets
// there from any goroutine. Accepted connections go to each loop in turn.
package proxy

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/h1relay"
	"github.com/weirmesh/weir/dataplane/internal/h2relay"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/dataplane/internal/secure"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

// shutdownPoll is how often Shutdown looks whether all connections have closed.
const shutdownPoll = 10 * time.Millisecond

// Proxy is the data plane on one group of loops. A [Standalone] gives it
// listeners and services, or else a sidecar's [Outbound] and [Inbound] do.
type Proxy struct {
	group    *netpoll.Group
	workers  []worker
	next     int // the worker that gets the next caller
	services map[endpoints.ServiceID]*service
	inbound  *Inbound // optional
	rng      *rand.Rand
}

// worker is one loop's protocol servers.
type worker struct {
	*exchange.Worker
	http1  *h1relay.Server
	http2  *h2relay.Server
	visits list.List[visit]
}

// New makes a proxy. The loops write to log, which must never block.
func New(group *netpoll.Group, limits exchange.Limits, log *slog.Logger, seed uint64) *Proxy {
	p := &Proxy{
		group:    group,
		services: make(map[endpoints.ServiceID]*service),
		rng:      rand.New(rand.NewPCG(seed, 0)),
	}
	workers := exchange.NewWorkers(group, limits, log)
	for i, http2 := range h2relay.NewServers(workers) {
		p.workers = append(p.workers, worker{Worker: workers[i], http1: h1relay.NewServer(workers[i]), http2: http2})
	}
	return p
}

// Limits are those that the proxy was made with.
func (p *Proxy) Limits() exchange.Limits { return p.first().Limits }

// Identity is what the proxy shows to other sidecars.
func (p *Proxy) Identity() *secure.Identity { return p.first().Identity }

// Panics counts those that have each ended a connection.
func (p *Proxy) Panics() *exchange.Panics { return p.first().Panics }

func (p *Proxy) first() *worker { return &p.workers[0] }

// Do runs task on the first loop and waits for it. After an error the task may
// still run, so what it writes must not be read.
func (p *Proxy) Do(ctx context.Context, task func()) error { return p.first().do(ctx, task) }

func (w *worker) do(ctx context.Context, task func()) error {
	done := make(chan struct{})
	w.Loop.Post(func() {
		task()
		close(done)
	})
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// each runs task on every loop in turn.
func (p *Proxy) each(ctx context.Context, task func(*worker)) error {
	for i := range p.workers {
		w := &p.workers[i]
		if err := w.do(ctx, func() { task(w) }); err != nil {
			return err
		}
	}
	return nil
}

// Ping waits until every loop has taken a turn.
func (p *Proxy) Ping(ctx context.Context) error { return p.each(ctx, func(*worker) {}) }

// BeginShutdown has connections close as soon as they have nothing to do. Any
// goroutine but a loop's may call it.
func (p *Proxy) BeginShutdown(ctx context.Context) error { return p.each(ctx, (*worker).BeginShutdown) }

// Shutdown lets work in progress finish, and returns when no connection is left
// or ctx ends. Any goroutine but a loop's may call it.
func (p *Proxy) Shutdown(ctx context.Context) error {
	if err := p.BeginShutdown(ctx); err != nil {
		return err
	}
	tick := time.NewTicker(shutdownPoll)
	defer tick.Stop()
	for p.group.Conns() > 0 {
		select {
		case <-tick.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

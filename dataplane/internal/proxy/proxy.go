// Package proxy puts the data plane's parts together, and gives other goroutines
// a way to its loops and its figures.
package proxy

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/accept"
	"github.com/weirmesh/weir/dataplane/internal/accept/inbound"
	"github.com/weirmesh/weir/dataplane/internal/accept/outbound"
	"github.com/weirmesh/weir/dataplane/internal/accept/standalone"
	"github.com/weirmesh/weir/dataplane/internal/edge"
	"github.com/weirmesh/weir/dataplane/internal/observe"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/secure"
	"github.com/weirmesh/weir/dataplane/internal/stage"
	"github.com/weirmesh/weir/dataplane/internal/tap"
	"github.com/weirmesh/weir/dataplane/internal/upstream"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

// shutdownPoll is how often Shutdown looks whether all connections have closed.
const shutdownPoll = 10 * time.Millisecond

// Proxy is the data plane on one group of loops. It serves nobody until it has a front end:
// [Proxy.Standalone], or a sidecar's [Proxy.Outbound] and [Proxy.Inbound].
type Proxy struct {
	group      *netpoll.Group
	dispatcher *accept.Dispatcher
	inbound    *inbound.Inbound // optional
	taps       tap.Hub
	panics     *observe.Panics
}

// New makes a proxy. The loops write to log, which must never block.
func New(group *netpoll.Group, limits stage.Limits, log *slog.Logger, seed uint64) *Proxy {
	p, loops := &Proxy{group: group, panics: observe.NewPanics(log)}, group.Loops()
	dialing := &upstream.Config{Group: group, Identity: new(secure.Identity), Handshakes: secure.NewHandshakes(len(loops))}
	dialing.SetMaxConnections(limits.MaxConnections)
	edges := edge.NewTable(loops[0].Now())
	workers := make([]*stage.Worker, len(loops))
	for i, loop := range loops {
		observer := observe.New(i, &p.taps, log)
		observer.Edges = edges
		workers[i] = &stage.Worker{
			Loop: loop, Loops: len(loops), Limits: limits, Dialer: dialing.NewDialer(loop, observer), Observer: observer,
			Rand: rand.New(rand.NewPCG(seed, uint64(i+1))),
		}
		loop.OnPanic(p.panics.Survive)
		loop.OnTurn(observer.Lag.Observe)
	}
	p.dispatcher = accept.NewDispatcher(workers, route.NewTable(len(loops), seed, dialing.Capacity()))
	return p
}

// Standalone is [standalone.New].
func (p *Proxy) Standalone() *standalone.Standalone { return standalone.New(p.dispatcher) }

// Outbound is [outbound.New].
func (p *Proxy) Outbound(d outbound.Directory, networks endpoints.Networks) *outbound.Outbound {
	return outbound.New(p.dispatcher, d, networks)
}

// Inbound is [inbound.New].
func (p *Proxy) Inbound(own []netip.Addr, dial upstream.DialFunc) *inbound.Inbound {
	p.inbound = inbound.New(p.dispatcher, own, dial)
	return p.inbound
}

// Listen is [accept.Dispatcher.Listen], for a front end whose callers no kernel rule redirects.
func (p *Proxy) Listen(address netip.AddrPort, admitted func(*netpoll.Conn)) (*netpoll.Listener, error) {
	return p.dispatcher.Listen(address, admitted)
}

// MaxConnections is the limit in force.
func (p *Proxy) MaxConnections() int { return p.dispatcher.First().Dialer.MaxConnections() }

// Resize replaces that limit, and those of [netpoll.Loop.SetLimits]. Of the connections beyond it, only
// idle ones are closed. Any goroutine but a loop's may call it.
func (p *Proxy) Resize(ctx context.Context, connections, bufferBytes, socketBytes int) error {
	p.dispatcher.First().Dialer.SetMaxConnections(connections)
	return p.each(ctx, func(w *accept.Worker) {
		w.Limits.MaxConnections = connections
		w.Loop.SetLimits(bufferBytes, socketBytes)
		w.MakeRoomForCaller()
	})
}

// Identity is what the proxy shows to other sidecars.
func (p *Proxy) Identity() *secure.Identity { return p.dispatcher.First().Dialer.Identity }

// Panics counts those that have each ended a connection.
func (p *Proxy) Panics() *observe.Panics { return p.panics }

// Taps is where exchanges can be watched.
func (p *Proxy) Taps() *tap.Hub { return &p.taps }

// Do runs task on the first loop and waits for it. After an error the task may
// still run, so what it writes must not be read.
func (p *Proxy) Do(ctx context.Context, task func()) error {
	return do(ctx, p.dispatcher.First(), task)
}

func do(ctx context.Context, w *accept.Worker, task func()) error {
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
func (p *Proxy) each(ctx context.Context, task func(*accept.Worker)) error {
	for _, w := range p.dispatcher.Workers {
		if err := do(ctx, w, func() { task(w) }); err != nil {
			return err
		}
	}
	return nil
}

// Ping waits until every loop has taken a turn.
func (p *Proxy) Ping(ctx context.Context) error { return p.each(ctx, func(*accept.Worker) {}) }

// BeginShutdown has connections close as soon as they have nothing to do. Any
// goroutine but a loop's may call it.
func (p *Proxy) BeginShutdown(ctx context.Context) error {
	return p.each(ctx, (*accept.Worker).BeginShutdown)
}

// Resume follows [Proxy.Shutdown] if the proxy has a last call of its own to carry, since one that
// is shutting down sends a new HTTP/2 caller away. Any goroutine but a loop's may call it.
func (p *Proxy) Resume(ctx context.Context) error { return p.each(ctx, (*accept.Worker).Resume) }

// RecordUnfinished is [stage.Worker.RecordUnfinished]. Any goroutine but a loop's may call it.
func (p *Proxy) RecordUnfinished(ctx context.Context) error {
	return p.each(ctx, (*accept.Worker).RecordUnfinished)
}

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

package dataplane

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/netip"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weirmesh/weir/dataplane/internal/admin"
	"github.com/weirmesh/weir/dataplane/internal/looplog"
	"github.com/weirmesh/weir/dataplane/internal/proxy"
	"github.com/weirmesh/weir/dataplane/internal/stage"
	"github.com/weirmesh/weir/netpoll"
)

// Observation is what a proxy shows beyond its usual metrics and log.
type Observation struct {
	// Debug is a loopback address for the debug routes and pprof, or invalid for none.
	Debug netip.AddrPort
	// AccessLog, if set, gets a line of JSON for each exchange. Lines that it is
	// too slow for are dropped, and counted in the next.
	AccessLog io.Writer
	// EndpointMetrics adds series for each endpoint.
	EndpointMetrics bool
	// Tracing, if set, turns spans on.
	Tracing *Tracing
}

// process is what both ways of running have in common.
type process struct {
	group   *netpoll.Group
	proxy   *proxy.Proxy
	admin   *admin.Server
	log     *slog.Logger
	loopLog *looplog.Handler
	spans   *spans
	// reviewLimit, if set, is called as often as memory is reviewed, so that an idle proxy wakes once for both.
	reviewLimit func(context.Context)
}

func newProcess(loops netpoll.Config, limits stage.Limits, log *slog.Logger) (*process, error) {
	// One spare processor runs everything else; see [netpoll.Group.Run].
	runtime.GOMAXPROCS(loops.Loops + 1)
	group, err := netpoll.NewGroup(loops)
	if err != nil {
		return nil, err
	}
	p := &process{group: group, log: log, loopLog: looplog.New(log.Handler())}
	p.proxy = proxy.New(group, limits, slog.New(p.loopLog), rand.Uint64())
	p.admin = admin.New(p.proxy, log)
	log.Info("Starting", "workers", loops.Loops, "maxConnections", limits.MaxConnections, "maxBufferBytes", loops.BufferLimit)
	return p, nil
}

// run keeps the loops and the admin server going for as long as serve does.
// The context of serve ends only if one of them fails.
func (p *process) run(ctx context.Context, adminAddress string, o Observation, serve func(running context.Context) error) error {
	defer p.group.Close()
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	parts, running := errgroup.WithContext(running)
	listen := func(name, address string, serve func(net.Listener) error) error {
		ln, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		context.AfterFunc(running, func() { _ = ln.Close() })
		parts.Go(func() error { return serve(ln) })
		return nil
	}
	if o.EndpointMetrics {
		p.admin.ExportEndpoints()
	}
	if o.Tracing != nil {
		p.trace(o.Tracing)
	}
	if adminAddress != "" {
		if err := listen("admin", adminAddress, p.admin.Serve); err != nil {
			return err
		}
	}
	if o.Debug.IsValid() && !o.Debug.Addr().IsLoopback() {
		return fmt.Errorf("debug: %s is not a loopback address", o.Debug)
	} else if o.Debug.IsValid() {
		if err := listen("debug", o.Debug.String(), p.admin.ServeDebug); err != nil {
			return err
		}
	}
	if o.AccessLog != nil {
		defer p.logAccess(running, o.AccessLog)()
	}
	parts.Go(func() error { return p.group.Run(running) })
	parts.Go(func() error { p.loopLog.Run(running); return nil })
	parts.Go(func() error { p.returnMemory(running); return nil })
	parts.Go(func() error { defer stop(); defer p.spans.pause(); return serve(running) })
	return parts.Wait()
}

// try runs a task that can fail on the first loop.
func (p *process) try(ctx context.Context, task func() error) error {
	var failure error
	if err := p.proxy.Do(ctx, func() { failure = task() }); err != nil {
		return err
	}
	return failure
}

// shutDown gives work in progress up to grace to finish.
func (p *process) shutDown(running context.Context, grace time.Duration) {
	p.admin.Ready.Store(false)
	p.log.Info("Shutting down", "connections", p.group.Conns(), "grace", grace.String())
	p.spans.pause()
	ctx, cancel := context.WithTimeout(running, grace)
	defer cancel()
	if p.proxy.Shutdown(ctx) != nil {
		p.log.Warn("Closing connections that are still in use", "connections", p.group.Conns())
	}
	// Traffic goes on while spans are sent, so what is unfinished is known only after the bulk of them.
	flushing, cancel := context.WithTimeout(running, flushTime)
	defer cancel()
	p.flushSpans(flushing)
	_ = p.proxy.RecordUnfinished(running) // which fails only if the loops have
	p.flushSpans(flushing)
}

// logAccess writes until ctx ends. The function that it returns waits for the last lines, but not for a reader that is stuck.
func (p *process) logAccess(ctx context.Context, to io.Writer) (wait func()) {
	const lastLines = 2 * time.Second
	signal.Ignore(syscall.SIGPIPE) // or a reader that goes away would take the traffic with it
	accessLog, done := p.proxy.Taps().OpenLog(), make(chan struct{})
	go func() {
		defer close(done)
		if err := accessLog.Write(ctx, to); err != nil {
			p.log.Error("The access log has stopped", "error", err)
		}
	}()
	return func() {
		select {
		case <-done:
		case <-time.After(lastLines):
		}
	}
}

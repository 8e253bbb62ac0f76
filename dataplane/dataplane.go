// Package dataplane runs Weir's proxy: beside a pod with [RunSidecar], after
// [Redirect.Install], or from a file with [RunStandalone]. It runs on Linux only.
//
// Both set the Go runtime's GOMAXPROCS, and a sidecar its memory limit, so they
// expect the process to themselves.
package dataplane

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weirmesh/weir/dataplane/internal/admin"
	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/looplog"
	"github.com/weirmesh/weir/dataplane/internal/proxy"
	"github.com/weirmesh/weir/netpoll"
)

// process is what both ways of running have in common.
type process struct {
	group   *netpoll.Group
	proxy   *proxy.Proxy
	admin   *admin.Server
	log     *slog.Logger
	loopLog *looplog.Handler
}

func newProcess(workers, bufferBytes int, limits exchange.Limits, log *slog.Logger) (*process, error) {
	// One spare processor runs everything else; see [netpoll.Group.Run].
	runtime.GOMAXPROCS(workers + 1)
	group, err := netpoll.NewGroup(netpoll.Config{Loops: workers, BufferLimit: bufferBytes})
	if err != nil {
		return nil, err
	}
	p := &process{group: group, log: log, loopLog: looplog.New(log.Handler())}
	p.proxy = proxy.New(group, limits, slog.New(p.loopLog), rand.Uint64())
	p.admin = admin.New(p.proxy, log)
	log.Info("Starting", "workers", workers, "maxConnections", limits.MaxConnections, "maxBufferBytes", bufferBytes)
	return p, nil
}

// run keeps the loops and the admin server going for as long as serve does.
// The context of serve ends only if one of them fails.
func (p *process) run(ctx context.Context, adminAddress string, serve func(running context.Context) error) error {
	defer p.group.Close()
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	parts, running := errgroup.WithContext(running)
	if adminAddress != "" {
		ln, err := new(net.ListenConfig).Listen(ctx, "tcp", adminAddress)
		if err != nil {
			return fmt.Errorf("admin: %w", err)
		}
		context.AfterFunc(running, func() { _ = ln.Close() })
		parts.Go(func() error { return p.admin.Serve(ln) })
	}
	parts.Go(func() error { return p.group.Run(running) })
	parts.Go(func() error { p.loopLog.Run(running); return nil })
	parts.Go(func() error { p.returnMemory(running); return nil })
	parts.Go(func() error { defer stop(); return serve(running) })
	return parts.Wait()
}

// shutDown gives work in progress up to grace to finish.
func (p *process) shutDown(running context.Context, grace time.Duration) {
	p.admin.Ready.Store(false)
	p.log.Info("Shutting down", "connections", p.group.Conns(), "grace", grace.String())
	ctx, cancel := context.WithTimeout(running, grace)
	defer cancel()
	if p.proxy.Shutdown(ctx) != nil {
		p.log.Warn("Closing connections that are still in use", "connections", p.group.Conns())
	}
}

// either ends when a or b does.
func either(a, b context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(a)
	context.AfterFunc(b, cancel)
	return ctx, cancel
}

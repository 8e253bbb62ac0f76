package dataplane

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/probe"
	"github.com/weirmesh/weir/dataplane/internal/redirect"
	"github.com/weirmesh/weir/dataplane/internal/stage"
	"github.com/weirmesh/weir/internal/mesh"
	"github.com/weirmesh/weir/netpoll"
)

const (
	// controllerWait is how long a starting sidecar holds up its pod for want
	// of a controller.
	controllerWait = 5 * time.Second
	// sidecarGrace is short because the kubelet stops a sidecar only after the
	// application. What is left is to pass on the application's last bytes.
	sidecarGrace = 3 * time.Second
)

// Sidecar describes a proxy that runs inside a pod.
type Sidecar struct {
	// Controller is the host and port of the controller's discovery server.
	Controller string
	// TrustFile holds the certificates that the controller's must chain to, and
	// TokenFile the pod's token for it. Both are read again at each dial.
	TrustFile, TokenFile string
	// Workers is the number of event loops.
	Workers int
	// MemoryLimit is the container's, in bytes. Zero means that there is none.
	MemoryLimit int
	// MemoryLimitFile, if set, has that limit in its place, and is followed as the container is resized.
	MemoryLimitFile string
	// MaxHeadBytes limits the head of a request or a reply.
	MaxHeadBytes int
	// HeadTimeout limits how long a request's head may take. Zero is no limit.
	HeadTimeout time.Duration
	// ClusterNetworks holds all pods and Services. Without it, any address may
	// be one of theirs until the controller has been heard.
	ClusterNetworks []netip.Prefix
	// Probes is the injector's list, in JSON, of the probes and hooks that the
	// admin port relays to the application.
	Probes string
}

// RunSidecar serves the pod's redirected connections until ctx ends. It lets
// the application start once it has seen the redirect work, and has its certificate
// and its inbound rules or has waited five seconds for them.
func RunSidecar(ctx context.Context, config Sidecar, o Observation, log *slog.Logger) error {
	probes, err := mesh.ParseProbes(config.Probes)
	if err != nil {
		return err
	}
	config.Workers = max(config.Workers, 1)
	keepHeapSmall(log.Enabled(ctx, slog.LevelDebug))
	if config.MemoryLimitFile != "" {
		if config.MemoryLimit, err = readMemoryLimit(config.MemoryLimitFile); err != nil {
			return err
		}
	}
	sockets, err := socketsByDescriptors(config.Workers)
	if err != nil {
		return err
	}
	b := shareMemory(config.MemoryLimit, sockets)
	b.limitHeap()
	dialer, err := redirect.NewDialer()
	if err != nil {
		return err
	}
	defer dialer.Close()
	p, err := newProcess(netpoll.Config{Loops: config.Workers, BufferLimit: b.bufferBytes, SocketLimit: b.socketBytes}, stage.Limits{
		MaxConnections: b.connections,
		MaxHeadBytes:   config.MaxHeadBytes,
		HeadTimeout:    config.HeadTimeout,
	}, log)
	if err != nil {
		return err
	}
	if config.MemoryLimitFile != "" {
		p.reviewLimit = (&resizer{process: p, file: config.MemoryLimitFile, limit: config.MemoryLimit, sockets: sockets}).review
	}
	if guard, err := openMemoryGuard(ownCgroup(), slog.New(p.loopLog)); err == nil {
		defer guard.close()
		for _, loop := range p.group.Loops() {
			loop.Guard(guard)
		}
	} else {
		log.Debug("The cgroup's memory is not watched", "error", err)
	}
	p.admin.Probes = probe.NewRelay(probes, log)
	p.admin.CheckServing(func() error { return errNoController })
	return p.run(ctx, fmt.Sprintf(":%d", mesh.AdminPort), o, func(running context.Context) error {
		var following sync.WaitGroup
		defer following.Wait()
		running, stop := context.WithCancel(running)
		defer stop()

		pod := newPod(running, p, &config)
		if err := pod.listen(mesh.InboundPort, mesh.OutboundPort, dialer.Dial); err != nil {
			return err
		}
		p.spans.export(running, resolving(pod.outbound.Dial))
		pod.noteRedirect(dialer.Check(running))
		following.Go(func() { pod.watchReadiness(running, dialer.Check) })
		following.Go(func() { pod.client.Run(running) })
		impatient := time.AfterFunc(controllerWait, pod.stopWaiting)
		select {
		case <-ctx.Done():
		case <-running.Done():
		}
		impatient.Stop()
		p.shutDown(running, sidecarGrace)
		return nil
	})
}

package dataplane

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/probe"
	"github.com/weirmesh/weir/internal/mesh"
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
	// MaxHeadBytes limits the head of a request or a reply.
	MaxHeadBytes int
	// HeadTimeout limits how long a request's head may take. Zero is no limit.
	HeadTimeout time.Duration
	// Strict is the mesh-wide default until the controller has been heard.
	Strict bool
	// ClusterNetworks may hold pods and Services. Under a Strict default, an
	// address in them is refused while the controller cannot be asked about it.
	ClusterNetworks []netip.Prefix
	// Probes is the injector's list, in JSON, of the probes and hooks that the
	// admin port relays to the application.
	Probes string
}

// RunSidecar serves the pod's redirected connections until ctx ends. It turns
// ready once it has its certificate and its rules, or after five seconds without.
func RunSidecar(ctx context.Context, config Sidecar, o Observation, log *slog.Logger) error {
	probes, err := mesh.ParseProbes(config.Probes)
	if err != nil {
		return err
	}
	config.Workers = max(config.Workers, 1)
	keepHeapSmall(log.Enabled(ctx, slog.LevelDebug))
	connections, bufferBytes, err := config.shareMemory()
	if err != nil {
		return err
	}
	p, err := newProcess(config.Workers, bufferBytes, exchange.Limits{
		MaxConnections: connections,
		MaxHeadBytes:   config.MaxHeadBytes,
		HeadTimeout:    config.HeadTimeout,
	}, log)
	if err != nil {
		return err
	}
	p.admin.Probes = probe.NewRelay(probes, log)
	p.admin.Refusing.Store(true)
	return p.run(ctx, fmt.Sprintf(":%d", mesh.AdminPort), o, func(running context.Context) error {
		var following sync.WaitGroup
		defer following.Wait()
		running, stop := context.WithCancel(running)
		defer stop()

		pod := newPod(running, p, &config)
		if err := pod.listen(mesh.InboundPort, mesh.OutboundPort); err != nil {
			return err
		}
		following.Go(func() { pod.client.Run(running) })
		following.Go(func() { new(sweeper).run(running, p.admin.Served) })
		impatient := time.AfterFunc(controllerWait, func() {
			if !p.admin.Ready.Swap(true) {
				log.Warn("Ready without a controller; until there is one, the pod is unready, callers are refused and outgoing connections are not balanced")
			}
		})
		select {
		case <-ctx.Done():
		case <-running.Done():
		}
		impatient.Stop()
		p.shutDown(running, sidecarGrace)
		return nil
	})
}

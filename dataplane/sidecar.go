package dataplane

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/proxy"
	"github.com/weirmesh/weir/endpoints"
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
}

// shareMemory divides the container's limit. Buffers get a quarter. There is a
// connection for every 12 KiB, since the kernel's share of each is charged to
// the container too. The heap is collected hard from three fifths.
func (s *Sidecar) shareMemory() (connections, bufferBytes int, err error) {
	connections, err = connectionsByDescriptors()
	if s.MemoryLimit == 0 {
		return connections, defaultBufferBytes, err
	}
	debug.SetMemoryLimit(int64(s.MemoryLimit) / 5 * 3)
	return min(connections, s.MemoryLimit/(12<<10)), min(defaultBufferBytes, s.MemoryLimit/4), err
}

// RunSidecar serves the pod's redirected connections until ctx ends. It turns
// ready once it has reached the controller, or after five seconds without.
func RunSidecar(ctx context.Context, config Sidecar, log *slog.Logger) error {
	connections, bufferBytes, err := config.shareMemory()
	if err != nil {
		return err
	}
	p, err := newProcess(max(config.Workers, 1), bufferBytes, exchange.Limits{
		MaxConnections: connections,
		MaxHeadBytes:   config.MaxHeadBytes,
		HeadTimeout:    config.HeadTimeout,
	}, log)
	if err != nil {
		return err
	}
	return p.run(ctx, fmt.Sprintf(":%d", mesh.AdminPort), func(running context.Context) error {
		var following sync.WaitGroup
		defer following.Wait()
		running, stop := context.WithCancel(running)
		defer stop()

		sidecar, client := p.newSidecar(running, &config)
		var refused error
		if err := p.proxy.Do(running, func() { refused = sidecar.Listen(mesh.OutboundPort) }); err != nil {
			return err
		}
		if refused != nil {
			return refused
		}
		following.Go(func() { client.Run(running) })
		impatient := time.AfterFunc(controllerWait, func() {
			if !p.admin.Ready.Swap(true) {
				log.Warn("Ready without a controller; connections go to their original addresses until there is one")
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

// newSidecar wires the controller's stream to the first loop. Each callback
// waits for the loop, so a flood of updates slows the stream and queues nowhere.
func (p *process) newSidecar(running context.Context, config *Sidecar) (sidecar *proxy.Sidecar, client *endpoints.Client) {
	connected := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "weir_discovery_connected", Help: "1 while the sidecar has a stream from the controller.",
	})
	updates := prometheus.NewCounter(prometheus.CounterOpts{
		Name: "weir_discovery_updates_total", Help: "Snapshots and deltas received from the controller.",
	})
	p.admin.Metrics.MustRegister(connected, updates)
	client = endpoints.NewClient(endpoints.ClientConfig{
		Address:   config.Controller,
		TrustFile: config.TrustFile,
		TokenFile: config.TokenFile,
		Log:       p.log,
		OnUpdate: func(u endpoints.Update) {
			if p.proxy.Do(running, func() { sidecar.Apply(&u) }) == nil {
				updates.Inc()
			}
		},
		OnConnection: func(up bool) {
			if p.proxy.Do(running, func() { sidecar.SetConnected(up) }) != nil || !up {
				connected.Set(0)
				return
			}
			connected.Set(1)
			p.admin.Ready.Store(true)
		},
	})
	sidecar = proxy.NewSidecar(p.proxy, client)
	return sidecar, client
}

package dataplane

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/stage"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/endpoints/file"
	"github.com/weirmesh/weir/netpoll"
)

// standaloneGrace is how long requests and tunnels get to finish at shutdown.
const standaloneGrace = 10 * time.Second

// RunStandalone serves the services of a file until ctx ends, and then lets
// work in progress finish for up to ten seconds. It follows edits of the file,
// and reads it again on each signal from reload, which may be nil.
func RunStandalone(ctx context.Context, config *file.Config, reload <-chan os.Signal, o Observation, log *slog.Logger) error {
	sockets, err := socketsByDescriptors(config.Workers)
	if err != nil {
		return err
	}
	services, maxServices := config.Services()
	connections, listeners, err := shareSockets(sockets, services, maxServices, config.MaxConnections)
	if err != nil {
		return err
	}
	if connections < config.MaxConnections {
		log.Warn("The descriptor limit allows fewer connections than limits.maxConnections", "allowed", connections)
	}
	p, err := newProcess(netpoll.Config{Loops: config.Workers, BufferLimit: cmp.Or(config.MaxBufferBytes, defaultBufferBytes)}, stage.Limits{
		MaxConnections: connections,
		MaxHeadBytes:   config.MaxHeadBytes,
		HeadTimeout:    config.HeadTimeout,
	}, log)
	if err != nil {
		return err
	}
	adminAddress := ""
	if config.Admin.IsValid() {
		adminAddress = config.Admin.String()
	}
	standalone := p.proxy.Standalone()
	standalone.MaxListeners = listeners
	return p.run(ctx, adminAddress, o, func(running context.Context) error {
		p.spans.export(running, dialDirectly)
		watching, stop := either(ctx, running)
		defer stop()
		err := config.Watch(watching, log, reload, func(updates []endpoints.Update) error {
			err := p.try(running, func() error { return standalone.Apply(updates) })
			if err == nil && !p.admin.Ready.Load() {
				p.admin.Ready.Store(true)
				log.Info("Ready", "services", len(updates))
			}
			return err
		})
		if err != nil {
			return err
		}
		loopErr := p.proxy.Do(running, standalone.StopListening)
		if loopErr == nil { // or the loops have failed, which they report themselves
			p.shutDown(running, standaloneGrace)
		}
		return nil
	})
}

// either ends when a or b does.
func either(a, b context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(a)
	context.AfterFunc(b, cancel)
	return ctx, cancel
}

package dataplane

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/proxy"
	"github.com/weirmesh/weir/endpoints"
)

// standaloneGrace is how long requests and tunnels get to finish at shutdown.
const standaloneGrace = 10 * time.Second

// RunStandalone serves the services of a file until ctx ends, and then lets
// work in progress finish for up to ten seconds. It follows edits of the file,
// and reads it again on each signal from reload, which may be nil.
func RunStandalone(ctx context.Context, file *endpoints.File, reload <-chan os.Signal, o Observation, log *slog.Logger) error {
	connections, err := connectionsByDescriptors(file.Workers)
	if err != nil {
		return err
	}
	p, err := newProcess(file.Workers, cmp.Or(file.MaxBufferBytes, defaultBufferBytes), exchange.Limits{
		MaxConnections: cmp.Or(file.MaxConnections, connections),
		MaxHeadBytes:   file.MaxHeadBytes,
		HeadTimeout:    file.HeadTimeout,
	}, log)
	if err != nil {
		return err
	}
	adminAddress := ""
	if file.Admin.IsValid() {
		adminAddress = file.Admin.String()
	}
	standalone := proxy.NewStandalone(p.proxy)
	return p.run(ctx, adminAddress, o, func(running context.Context) error {
		watching, stop := either(ctx, running)
		defer stop()
		err := file.Watch(watching, log, reload, func(updates []endpoints.Update) error {
			err := p.try(running, func() error { return standalone.Apply(updates) })
			if err == nil && !p.admin.Ready.Swap(true) {
				log.Info("Ready", "services", len(updates))
			}
			return err
		})
		if err == nil && p.proxy.Do(running, standalone.StopListening) == nil {
			p.shutDown(running, standaloneGrace)
		}
		return err
	})
}

// either ends when a or b does.
func either(a, b context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(a)
	context.AfterFunc(b, cancel)
	return ctx, cancel
}

// Package otlp sends spans to a collector, over gRPC or HTTP. Whatever the collector does, it costs
// only one connection, a bounded queue, and spans that are dropped and counted.
package otlp

import (
	"context"
	"crypto/x509"
	"log/slog"
	"math/rand/v2"
	"net"
	"time"

	"golang.org/x/time/rate"

	"github.com/weirmesh/weir/dataplane/internal/flush"
	"github.com/weirmesh/weir/dataplane/internal/trace"
	"github.com/weirmesh/weir/internal/mesh"
	"github.com/weirmesh/weir/internal/version"
)

const (
	// These two are the defaults of OpenTelemetry's own exporters.
	batchDelay    = 5 * time.Second
	exportTimeout = 10 * time.Second
	// A batch's tries span a collector's restart of some seconds.
	maxTries             = 4
	firstPause, maxPause = time.Second, 30 * time.Second
	// maxThrottle bounds the pause that a collector may ask for.
	maxThrottle = 5 * time.Minute
	// idleTimeout spares a collector the connections of all the pods that have no traffic.
	idleTimeout = 30 * time.Second
	logInterval = time.Minute

	program = "weir-proxy"
)

// DialFunc connects to a host and port.
type DialFunc func(ctx context.Context, address string) (net.Conn, error)

// Config says where spans go, and whose they are.
type Config struct {
	Collector mesh.Collector
	// Roots vouch for a collector that has TLS. Nil means the system's.
	Roots *x509.CertPool
	Dial  DialFunc
	// Resource is asked for each export.
	Resource func() []trace.Attribute
	Log      *slog.Logger
}

// Exporter empties its Queue. Only one of Run and Flush may be in progress.
type Exporter struct {
	Queue

	config Config
	client client // nil until it is needed, after a failure, and when idle
	held   batch  // that is being sent
	logs   rate.Sometimes
}

// New does not dial.
func New(config Config) *Exporter {
	e := &Exporter{config: config, logs: rate.Sometimes{Interval: logInterval}}
	e.trigger = flush.NewTrigger(batchBytes, batchDelay)
	return e
}

// Run sends batches until ctx ends, and leaves no connection open.
func (e *Exporter) Run(ctx context.Context) {
	defer e.disconnect()
	for pause, tries := firstPause, 0; ; {
		if e.held.spans == 0 {
			e.held, tries = e.awaitBatch(ctx), 0
		}
		overflow := e.dropped[QueueFull].Load()
		failed := e.export(ctx)
		tries++
		switch {
		case ctx.Err() != nil:
			return
		case failed == nil:
			pause = firstPause
			if e.dropped[QueueFull].Load() > overflow {
				e.warn("Spans are dropped", "they come faster than the collector takes them")
			}
			continue
		case !failed.retry || tries == maxTries:
			e.dropBatch(failed)
		default:
			e.warn("Spans cannot be exported", failed.cause)
		}
		select {
		case <-time.After(max(min(failed.throttle, maxThrottle), pause+rand.N(pause/2))):
		case <-ctx.Done():
			return
		}
		pause = min(2*pause, maxPause)
	}
}

// awaitBatch returns an empty one if ctx ends, or if it has closed an idle connection.
func (e *Exporter) awaitBatch(ctx context.Context) batch {
	if e.client != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, idleTimeout)
		defer cancel()
	}
	e.trigger.Await(ctx)
	next := e.take()
	if next.spans == 0 {
		e.disconnect()
	}
	return next
}

// Flush tries once to send all that is left.
func (e *Exporter) Flush(ctx context.Context) {
	defer e.disconnect()
	rest := e.take()
	e.held = batch{append(e.held.bytes, rest.bytes...), e.held.spans + rest.spans}
	if failed := e.export(ctx); failed != nil {
		e.dropBatch(failed)
	}
}

// export keeps the batch if it fails.
func (e *Exporter) export(ctx context.Context) *failure {
	if e.held.spans == 0 {
		return nil
	} else if err := ctx.Err(); err != nil {
		return &failure{cause: err.Error(), retry: true}
	}
	if e.client == nil {
		var err error
		if e.client, err = newClient(&e.config); err != nil {
			return &failure{cause: err.Error()}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, exportTimeout)
	defer cancel()
	reply, failed := e.client.export(ctx, trace.RequestStart(e.config.Resource(), program, version.String(), len(e.held.bytes)), e.held.bytes)
	if failed != nil {
		e.disconnect() // so that the next try looks the name up again
		return failed
	}
	rejected, message := partialSuccess(reply)
	rejected = min(rejected, uint64(e.held.spans))
	e.dropped[Rejected].Add(rejected)
	e.exported.Add(uint64(e.held.spans) - rejected)
	e.releaseBatch()
	if rejected > 0 {
		e.warn("The collector has rejected some spans", message)
	} else if message != "" {
		e.warn("The collector has a warning", message)
	}
	return nil
}

func (e *Exporter) dropBatch(failed *failure) {
	why := Rejected
	if failed.retry {
		why = ExportFailed
	}
	e.Drop(why, e.held.spans)
	e.releaseBatch()
	e.warn("Spans are dropped", failed.cause)
}

func (e *Exporter) releaseBatch() {
	e.held = batch{}
	e.release()
}

func (e *Exporter) disconnect() {
	if e.client != nil {
		e.client.close()
		e.client = nil
	}
}

func (e *Exporter) warn(text, cause string) {
	const maxCause = 512
	e.logs.Do(func() {
		e.config.Log.Warn(text, "collector", e.config.Collector.String(), "error", cause[:min(len(cause), maxCause)])
	})
}

package proxy

import (
	"github.com/weirmesh/weir/dataplane/internal/observe"
	"github.com/weirmesh/weir/dataplane/internal/otlp"
)

// Trace has spans put in queue, and a trace begun for ratio of the requests that have none. The loops must not be running.
func (p *Proxy) Trace(queue *otlp.Queue, ratio float64) {
	tracing := observe.NewTracing(queue, ratio, func() string {
		_, workload := p.Identity().Self()
		return workload.Name
	})
	for _, w := range p.dispatcher.Workers {
		w.Observer.Trace(tracing)
	}
}

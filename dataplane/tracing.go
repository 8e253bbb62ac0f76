package dataplane

import (
	"cmp"
	"context"
	"crypto/x509"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/otlp"
	"github.com/weirmesh/weir/dataplane/internal/trace"
	"github.com/weirmesh/weir/internal/mesh"
)

// flushTime is how long the last spans may hold up the end of the process.
const flushTime = 2 * time.Second

// Tracing says where spans go, and whose they are.
type Tracing struct {
	Collector mesh.Collector
	// Roots vouch for a collector that has TLS. Nil means the system's.
	Roots *x509.CertPool
	// SampleRatio is the share of requests with no trace context that begin a trace.
	SampleRatio float64
	// ServiceName is for a proxy whose certificate names no workload.
	ServiceName string
	// These three are a sidecar's.
	Pod, PodUID, Node string
}

// spans is a process's exporter. Nil is none.
type spans struct {
	exporter *otlp.Exporter
	dial     otlp.DialFunc
	// stop ends the exporter's run, and waits for that.
	stop func()
}

// trace must come before the loops run.
func (p *process) trace(t *Tracing) {
	collectEarly() // since spans make garbage in a standalone proxy too
	s := &spans{dial: dialDirectly, stop: func() {}}
	s.exporter = otlp.New(otlp.Config{
		Collector: t.Collector, Roots: t.Roots, Log: p.log,
		Dial:     func(ctx context.Context, address string) (net.Conn, error) { return s.dial(ctx, address) },
		Resource: func() []trace.Attribute { return p.resource(t) },
	})
	p.spans = s
	p.proxy.Trace(&s.exporter.Queue, t.SampleRatio)
	p.admin.ExportSpans(&s.exporter.Queue)
	p.log.Info("Tracing", "collector", t.Collector.String(), "sampleRatio", t.SampleRatio)
}

func (p *process) resource(t *Tracing) []trace.Attribute {
	account, workload := p.proxy.Identity().Self()
	resource := []trace.Attribute{
		trace.String("service.name", cmp.Or(workload.Name, account.Name, t.ServiceName)),
		trace.String("service.namespace", account.Namespace),
		trace.String("k8s.namespace.name", account.Namespace),
		trace.String("k8s.pod.name", t.Pod),
		trace.String("k8s.pod.uid", t.PodUID),
		trace.String("k8s.node.name", t.Node),
	}
	switch workload.Kind {
	case "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "CronJob":
		resource = append(resource, trace.String("k8s."+strings.ToLower(workload.Kind)+".name", workload.Name))
	}
	return resource
}

// export sends spans on connections from dial until [spans.pause].
func (s *spans) export(ctx context.Context, dial otlp.DialFunc) {
	if s == nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	s.dial, s.stop = dial, func() { cancel(); running.Wait() }
	running.Go(func() { s.exporter.Run(ctx) })
}

// pause closes the connection, which a sidecar that shuts down would wait for as for any other.
func (s *spans) pause() {
	if s != nil {
		s.stop()
	}
}

func (p *process) flushSpans(ctx context.Context) {
	if p.spans == nil {
		return
	}
	_ = p.proxy.Resume(ctx) // which fails only with ctx, and then the flush says so
	p.spans.exporter.Flush(ctx)
}

func dialDirectly(ctx context.Context, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

// resolving gives a name's addresses to dial in turn, since a dial through the mesh succeeds whatever is there.
func resolving(dial func(context.Context, netip.AddrPort) (net.Conn, error)) otlp.DialFunc {
	var dials atomic.Uint32
	return func(ctx context.Context, address string) (net.Conn, error) {
		host, service, err := net.SplitHostPort(address)
		if err != nil {
			return nil, err
		}
		port, err := net.DefaultResolver.LookupPort(ctx, "tcp", service)
		if err != nil {
			return nil, err
		}
		all, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		if err != nil {
			return nil, err
		}
		return dial(ctx, netip.AddrPortFrom(all[int(dials.Add(1)-1)%len(all)].Unmap(), uint16(port)))
	}
}

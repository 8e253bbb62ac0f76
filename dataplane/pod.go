package dataplane

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirmesh/weir/dataplane/internal/proxy"
	"github.com/weirmesh/weir/endpoints"
)

// pod wires the controller's stream to a sidecar's first loop. Each callback
// waits for the loop, so a flood of updates slows the stream and queues nowhere.
type pod struct {
	*process
	running context.Context
	config  *Sidecar

	client   *endpoints.Client
	outbound *proxy.Outbound
	inbound  *proxy.Inbound

	hasRules, hasIdentity atomic.Bool
	lostAt                atomic.Pointer[time.Time] // nil while there is a controller
	connected             prometheus.Gauge
	updates               prometheus.Counter
}

func newPod(running context.Context, process *process, config *Sidecar) *pod {
	p := &pod{process: process, running: running, config: config}
	p.client = endpoints.NewClient(endpoints.ClientConfig{
		Address: config.Controller, TrustFile: config.TrustFile, TokenFile: config.TokenFile, Log: p.log,
		OnUpdate: p.onUpdate, OnConnection: p.onConnection, OnInbound: p.onInbound, OnCredentials: p.onCredentials,
	})
	p.exportStream()
	return p
}

func (p *pod) exportStream() {
	p.connected = prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "weir_discovery_connected", Help: "1 while the sidecar has a stream from the controller.",
	})
	p.updates = prometheus.NewCounter(prometheus.CounterOpts{
		Name: "weir_discovery_updates_total", Help: "Snapshots and deltas received from the controller.",
	})
	p.lostAt.Store(new(time.Now()))
	staleness := prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "weir_discovery_staleness_seconds", Help: "How long the sidecar has been without the controller; 0 while it has a stream.",
	}, func() float64 {
		if since := p.lostAt.Load(); since != nil {
			return time.Since(*since).Seconds()
		}
		return 0
	})
	p.admin.Metrics.MustRegister(p.connected, p.updates, staleness)
}

func (p *pod) listen(inbound, outbound uint16) error {
	own, err := ownAddresses()
	if err != nil {
		return err
	}
	return p.try(p.running, func() error {
		p.outbound, p.inbound = proxy.NewOutbound(p.proxy, p.client), proxy.NewInbound(p.proxy, own)
		p.outbound.SetStrict(p.config.Strict, p.config.ClusterNetworks)
		return errors.Join(p.inbound.Listen(inbound), p.outbound.Listen(outbound))
	})
}

func ownAddresses() (own []netip.Addr, err error) {
	all, err := net.InterfaceAddrs()
	if err != nil {
		return nil, fmt.Errorf("list the pod's addresses: %w", err)
	}
	for _, a := range all {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
			own = append(own, prefix.Addr())
		}
	}
	return own, nil
}

func (p *pod) onUpdate(u endpoints.Update) {
	if p.proxy.Do(p.running, func() { p.outbound.Apply(&u) }) == nil {
		p.updates.Inc()
	}
}

func (p *pod) onConnection(up bool) {
	if p.proxy.Do(p.running, func() { p.outbound.SetConnected(up) }) == nil && up {
		p.connected.Set(1)
		p.lostAt.Store(nil)
	} else {
		p.connected.Set(0)
		p.lostAt.Store(new(time.Now()))
	}
}

func (p *pod) onInbound(rules *endpoints.Inbound) {
	if p.proxy.Do(p.running, func() {
		p.inbound.Apply(rules)
		p.outbound.SetStrict(rules.MeshStrict, p.config.ClusterNetworks)
	}) == nil && p.proxy.Ping(p.running) == nil {
		p.gained(&p.hasRules)
	}
}

func (p *pod) onCredentials(c endpoints.Credentials) {
	if err := p.proxy.Identity().Set(c); err != nil {
		p.log.Error("The controller's certificate is of no use", "error", err)
		return
	}
	p.gained(&p.hasIdentity)
}

func (p *pod) gained(what *atomic.Bool) {
	if !what.Swap(true) && p.hasRules.Load() && p.hasIdentity.Load() {
		p.admin.Refusing.Store(false)
		p.admin.Ready.Store(true)
	}
}

package dataplane

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirmesh/weir/dataplane/internal/accept/inbound"
	"github.com/weirmesh/weir/dataplane/internal/accept/outbound"
	"github.com/weirmesh/weir/dataplane/internal/upstream"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/endpoints/controller"
)

// pod wires the controller's stream to a sidecar's first loop. Each callback
// waits for the loop, so a flood of updates slows the stream and queues nowhere.
type pod struct {
	*process
	running context.Context
	config  *Sidecar

	client   *controller.Client
	outbound *outbound.Outbound
	inbound  *inbound.Inbound

	inboundPort uint16

	readiness
	lostAt    atomic.Pointer[time.Time] // nil while there is a controller
	connected prometheus.Gauge
	updates   prometheus.Counter
}

func newPod(running context.Context, process *process, config *Sidecar) *pod {
	p := &pod{process: process, running: running, config: config}
	p.client = controller.NewClient(controller.Config{
		Address: config.Controller, TrustFile: config.TrustFile, TokenFile: config.TokenFile, Log: p.log,
		OnUpdate: p.onUpdate, OnConnection: p.onConnection, OnInbound: p.onInbound, OnNetworks: p.onNetworks, OnCredentials: p.onCredentials,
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

// listen takes the pod's outgoing connections, and its incoming ones from when it
// has its rules. dial opens those to the application.
func (p *pod) listen(inbound, outbound uint16, dial upstream.DialFunc) error {
	own, err := ownAddresses()
	if err != nil {
		return err
	}
	p.inboundPort = inbound
	p.admin.CheckServing(p.checkServing)
	return p.try(p.running, func() error {
		p.outbound, p.inbound = p.newOutbound(), p.proxy.Inbound(own, dial)
		return p.outbound.Listen(outbound)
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

// newOutbound must run on the first loop.
func (p *pod) newOutbound() *outbound.Outbound {
	return p.proxy.Outbound(p.client, endpoints.PresumedNetworks(p.config.ClusterNetworks))
}

func (p *pod) onNetworks(networks endpoints.Networks) {
	networks = append(networks, endpoints.Network{Prefixes: p.config.ClusterNetworks})
	err := p.proxy.Do(p.running, func() { p.outbound.SetNetworks(networks) })
	if err == nil {
		p.log.Debug("The mesh's networks", "networks", networks)
	}
}

func (p *pod) onUpdate(u endpoints.Update) {
	err := p.proxy.Do(p.running, func() { p.outbound.Apply(&u) })
	if err == nil {
		p.updates.Inc()
	}
}

func (p *pod) onConnection(up bool) {
	err := p.proxy.Do(p.running, func() { p.outbound.SetConnected(up) })
	if err == nil && up {
		p.connected.Set(1)
		p.lostAt.Store(nil)
	} else {
		p.connected.Set(0)
		p.lostAt.Store(new(time.Now()))
	}
}

func (p *pod) onInbound(rules *endpoints.Inbound) {
	err := p.proxy.Do(p.running, func() { p.inbound.Apply(rules) })
	if err == nil {
		err = p.proxy.Ping(p.running)
	}
	if err == nil {
		p.gainedRules()
	}
}

package dataplane

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/weirmesh/weir/dataplane/internal/accept/inbound"
	"github.com/weirmesh/weir/dataplane/internal/accept/outbound"
	"github.com/weirmesh/weir/dataplane/internal/admin"
	"github.com/weirmesh/weir/dataplane/internal/redirect"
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
	bypass
	discovery *admin.Discovery
}

func newPod(running context.Context, process *process, config *Sidecar) *pod {
	p := &pod{process: process, running: running, config: config, discovery: process.admin.ExportDiscovery(controller.Capabilities())}
	p.client = controller.NewClient(controller.Config{
		Address: config.Controller, TrustFile: config.TrustFile, TokenFile: config.TokenFile, Log: p.log,
		OnUpdate: p.onUpdate, OnConnection: p.onConnection, OnInbound: p.onInbound, OnNetworks: p.onNetworks, OnUnserved: p.onUnserved,
		OnCredentials: p.onCredentials,
	})
	return p
}

// listen takes the pod's outgoing connections, and its incoming ones from when it
// has its rules. dial opens those to the application.
func (p *pod) listen(inbound, outbound uint16, dial upstream.DialFunc) error {
	own, err := ownAddresses()
	if err != nil {
		return err
	}
	if p.sets, err = redirect.OpenSets(); err != nil {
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

func (p *pod) onNetworks(networks endpoints.Networks, listed endpoints.Network) {
	networks = append(networks, endpoints.Network{Prefixes: p.config.ClusterNetworks})
	p.noteSets(p.sets.BypassOutside(append(slices.Clone(networks), listed)))
	direct := p.calledBeforeInside(networks)
	err := p.proxy.Do(p.running, func() {
		p.outbound.SetNetworks(networks)
		for _, address := range direct {
			p.outbound.FollowDirect(address)
		}
	})
	if err == nil {
		p.log.Debug("The mesh's networks", "networks", networks)
	}
}

func (p *pod) onUpdate(u endpoints.Update) {
	var direct bool
	err := p.proxy.Do(p.running, func() {
		p.outbound.Apply(&u)
		direct = p.outbound.FollowsDirect(u.Address)
	})
	if err != nil {
		return
	}
	if direct {
		p.severIfMeshed(&u)
	}
	p.discovery.CountUpdate()
}

func (p *pod) onConnection(up bool) {
	err := p.proxy.Do(p.running, func() { p.outbound.SetConnected(up) })
	p.discovery.SetConnected(err == nil && up)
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

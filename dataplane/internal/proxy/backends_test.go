package proxy_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

var (
	webV1 = endpoints.ServiceID{Namespace: "shop", Name: "web-v1", Port: 80}
	webV2 = endpoints.ServiceID{Namespace: "shop", Name: "web-v2", Port: 80}
)

// route announces web at an address, with no endpoints and one rule.
func (p *pod) route(address *rig.Endpoint, backends ...endpoints.ServiceID) {
	var rule endpoints.Rule
	for _, name := range backends {
		rule.Backends = append(rule.Backends, endpoints.RuleBackend{Service: name, Weight: 1})
	}
	p.outbound.Apply(&endpoints.Update{Address: address.Address, Snapshot: true, Service: &endpoints.Service{
		ID: web, Protocol: endpoints.ProtocolAuto, Policy: p.Policy(""), Routes: &endpoints.Routes{Rules: []endpoints.Rule{rule}},
	}})
}

// answerFor says that there is no such service if member is nil.
func (p *pod) answerFor(name endpoints.ServiceID, member *rig.Endpoint) {
	p.t.Helper()
	if !p.followed[name] {
		p.t.Fatalf("the sidecar does not follow %s", name)
	}
	u := endpoints.Update{Name: name, Snapshot: true}
	if member != nil {
		u.Service, u.Added = &endpoints.Service{ID: name, Protocol: endpoints.ProtocolAuto, Policy: p.Policy("")}, []endpoints.Endpoint{member.Endpoint}
	}
	p.outbound.Apply(&u)
}

func TestFirstCallerWaitsForTheBackendsOfItsRoutes(t *testing.T) {
	p := newPod(t)
	clusterIP, v1 := p.Endpoint(), p.Endpoint()
	caller := p.call(clusterIP, rig.Get("a"))
	p.route(clusterIP, webV1)
	second := p.call(clusterIP, rig.Get("a"))
	p.Advance(time.Second)
	caller.ExpectSilence()
	second.ExpectSilence()
	p.answerFor(webV1, v1)
	v1.Receive(rig.Get("a"))
	v1.Receive(rig.Get("a"))
	clusterIP.ExpectNoDial()
}

func TestCallerIsRefusedSoonerThanServedWithoutItsRoutes(t *testing.T) {
	p := newPod(t)
	clusterIP := p.Endpoint()
	caller := p.call(clusterIP, rig.Get("a"))
	p.route(clusterIP, webV1)
	p.outbound.SetConnected(false)
	p.Advance(time.Minute)
	caller.ExpectRefusal(fault.Unverified)
}

func TestNewRoutesComeIntoForceOnceTheirBackendsAreKnown(t *testing.T) {
	p := newPod(t)
	clusterIP, v1, v2 := p.Endpoint(), p.Endpoint(), p.Endpoint()
	caller := p.call(clusterIP, rig.Get("a"))
	p.route(clusterIP, webV1)
	p.answerFor(webV1, v1)
	server := v1.Receive(rig.Get("a"))
	server.Relay(rig.OK("a"), caller)

	superseded := endpoints.ServiceID{Namespace: "shop", Name: "typo", Port: 80}
	p.route(clusterIP, superseded)
	p.route(clusterIP, webV2)
	p.answerFor(superseded, nil)
	caller.Relay(rig.Get("b"), server)
	p.answerFor(webV2, v2)
	server.Relay(rig.OK("b"), caller)
	caller.Send(rig.Get("c"))
	v2.Receive(rig.Get("c")).Relay(rig.OK("c"), caller)

	p.Advance(route.BackendLinger)
	if len(p.followed) != 1 || !p.followed[webV2] {
		t.Errorf("it follows %v", p.followed)
	}
	p.disown(clusterIP)
	p.Advance(route.BackendLinger)
	if len(p.followed) != 0 {
		t.Errorf("with no routes it follows %v", p.followed)
	}
}

func TestBackendMayComeAndGoUnderItsRule(t *testing.T) {
	p := newPod(t)
	clusterIP, v1 := p.Endpoint(), p.Endpoint()
	caller := p.call(clusterIP, rig.Get("a"))
	p.route(clusterIP, webV1)
	p.answerFor(webV1, nil)
	caller.ExpectRefusal(fault.NoBackend)
	p.answerFor(webV1, v1)
	caller.Send(rig.Get("b"))
	v1.Receive(rig.Get("b")).Relay(rig.OK("b"), caller)
	p.answerFor(webV1, nil)
	caller.Send(rig.Get("c"))
	caller.ExpectRefusal(fault.NoBackend)
}

func TestServiceWhoseRoutesGoServesFromItsOwnEndpoints(t *testing.T) {
	p := newPod(t)
	clusterIP, own := p.Endpoint(), p.Endpoint()
	caller := p.call(clusterIP, rig.Get("a"))
	p.route(clusterIP)
	caller.ExpectRefusal(fault.NoBackend)
	p.announce(clusterIP, web, "", own)
	caller.Send(rig.Get("b"))
	own.Receive(rig.Get("b"))
}

func TestBackendsThatOnlyLingerMakeRoomForNewOnes(t *testing.T) {
	const room = 4
	p := newPodWith(t, rig.Config{MaxConnections: 5 * room})
	clusterIP, member := p.Endpoint(), p.Endpoint()
	p.call(clusterIP, "")
	for i := range 3 * room {
		name := endpoints.ServiceID{Namespace: "shop", Name: fmt.Sprint("web-", i), Port: 80}
		p.route(clusterIP, name)
		p.answerFor(name, member)
	}
	if len(p.followed) != room {
		t.Errorf("it follows %v", p.followed)
	}
}

func TestAddressesOfAServiceShareTheCountsOfARuleWhileAnyHasIt(t *testing.T) {
	p := newPod(t)
	clusterIP, nodePort, v1 := p.Endpoint(), p.Endpoint(), p.Endpoint()
	for _, address := range []*rig.Endpoint{clusterIP, nodePort} {
		caller := p.call(address, rig.Get("a"))
		p.route(address, webV1)
		p.answerFor(webV1, nil)
		caller.ExpectRefusal(fault.NoBackend)
	}
	p.route(clusterIP, webV2)
	p.answerFor(webV2, v1)
	if got := p.Figures(web).Shares; len(got) != 1 || got[0].ID.Backend != "shop/web-v1:80" || got[0].Requests.ByClass[5] != 2 {
		t.Errorf("got %+v", got)
	}
	p.outbound.Apply(&endpoints.Update{Address: nodePort.Address, Snapshot: true})
	if got := p.Figures(web).Shares; len(got) != 0 {
		t.Errorf("a backend that no rule names has %+v", got)
	}
}

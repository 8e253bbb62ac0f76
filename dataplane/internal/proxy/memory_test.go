package proxy_test

import (
	"fmt"
	"net/netip"
	"runtime"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/health"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

func liveHeap() int {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

// Each round brings a pod that serves a request for a Host of its own, and one
// at an address that never comes again.
func TestReplacedBackendsLeaveNothingBehind(t *testing.T) {
	p := newPod(t)
	clusterIP, member := p.Endpoint(), p.Endpoint()
	caller := p.call(clusterIP, "")
	service := &endpoints.Service{ID: web, Protocol: endpoints.ProtocolHTTP, Policy: p.Policy("")}
	p.outbound.Apply(&endpoints.Update{Address: clusterIP.Address, Service: service, Snapshot: true})
	var current []endpoints.Endpoint
	replace := func(with endpoints.Endpoint) {
		next := []endpoints.Endpoint{with}
		p.outbound.Apply(&endpoints.Update{Address: clusterIP.Address, Service: service, Added: next, Removed: current})
		current = next
	}
	rounds := func(from, to int) {
		for n := from; n < to; n++ {
			replace(endpoints.Endpoint{Address: netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 1, byte(n >> 8), byte(n)}), 1), UID: fmt.Sprint("idle", n)})
			replace(endpoints.Endpoint{Address: member.Address, UID: fmt.Sprint("busy", n)})
			request := fmt.Sprintf("GET /%d HTTP/1.1\r\nHost: host%[1]d\r\n\r\n", n)
			caller.Send(request)
			server := member.Receive(request)
			server.Relay(rig.OK("a"), caller)
			server.Reset()
			p.Advance(time.Millisecond)
		}
	}
	rounds(0, 500)
	before := liveHeap()
	rounds(500, 10_500)
	// Ten bytes a round would show.
	if grown := liveHeap() - before; grown > 100_000 {
		t.Errorf("the heap has grown by %d bytes", grown)
	}
	// Metrics have one set of series for each service of a snapshot.
	if s := p.Snapshot(); len(s.Services) != 1 || s.Services[0].Pool.Endpoints[health.Healthy] != 1 {
		t.Errorf("the proxy reports %+v", s.Services)
	}
}

func TestMemoryFollowsTheServicesThatExist(t *testing.T) {
	p := newPod(t)
	clusterIP, member := p.Endpoint(), p.Endpoint()
	caller := p.call(clusterIP, rig.Get("a"))
	p.announce(clusterIP, web, "", member)
	member.Receive(rig.Get("a")).Relay(rig.OK("a"), caller)

	// The pod connects once to each of 5,000 more, and says nothing.
	before := liveHeap()
	for n := range 5000 {
		other := &rig.Endpoint{}
		other.Address = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 1, byte(n >> 8), byte(n)}), 1)
		passer := p.call(other, "")
		p.outbound.Apply(&endpoints.Update{Address: other.Address, Snapshot: true, Added: []endpoints.Endpoint{member.Endpoint}, Service: &endpoints.Service{
			ID: endpoints.ServiceID{Name: other.Address.String()}, Protocol: endpoints.ProtocolHTTP, Policy: p.Policy(""),
		}})
		passer.Reset()
	}
	peak := liveHeap()
	if len(p.subscribed) != 4096 {
		t.Errorf("%d addresses are followed, want the limit of 4096", len(p.subscribed))
	}
	for address := range p.subscribed {
		if address != clusterIP.Address {
			p.outbound.Apply(&endpoints.Update{Address: address, Snapshot: true, Doubt: endpoints.Reserved})
		}
	}
	p.Advance(5 * time.Minute)
	if services := len(p.Snapshot().Services); len(p.subscribed) != 1 || services != 1 {
		t.Errorf("%d addresses and %d services are left, want the one that was not deleted", len(p.subscribed), services)
	}
	after := liveHeap()
	t.Logf("the heap went from %d to %d and back to %d bytes", before, peak, after)
	// Go's maps keep their tables.
	if after-before > (peak-before)/5 {
		t.Error("most of it should have been given back")
	}
}

// The two sidecars have one budget here, since they share a loop.
func TestStalledStreamsBetweenSidecarsStayWithinTheBudgetAndLoseNothing(t *testing.T) {
	const limit, streams = 8 << 20, 100
	m := newMesh(t, rig.Config{BufferLimit: limit})
	p := m.pod(endpoints.InboundRule{Strict: true})
	caller := p.service("").Dial().Client()
	var server *rig.H2
	for id := 1; id < 2*streams; id += 2 {
		request := fmt.Sprintf("headers %d :method=POST :scheme=http :path=/ :authority=test", id)
		caller.Say(request)
		caller.HearNothing()
		caller.Flush()
		if server == nil { // its answer to any SETTINGS
			server = p.app.Accept().Server()
		}
		server.Hear(request)
		server.Pass(caller, fmt.Sprintf("headers %d :status=200", id))
	}
	transfers := []*rig.Transfer{rig.NewTransfer(caller, server, streams, 300_000), rig.NewTransfer(server, caller, streams, 300_000)}
	for _, x := range transfers {
		x.Stalled = func(id int) bool { return id%20 != 19 }
		x.Run()
	}
	m.Advance(9 * time.Second)
	for _, x := range transfers {
		x.Stalled = func(int) bool { return false }
		x.Run()
		if x.Peak > limit {
			t.Errorf("the sidecars held %d bytes", x.Peak)
		}
	}
}

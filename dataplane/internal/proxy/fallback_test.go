package proxy_test

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

// outage is a caller whose sidecar has heard of a Service and has then lost the controller.
type outage struct {
	*pod
	mesh      *mesh
	clusterIP *rig.Endpoint
	policy    string
}

func newOutage(t *testing.T, policy string) *outage {
	p := newPod(t)
	o := &outage{p, meshOn(t, p.Rig), p.Endpoint(), policy}
	p.call(o.clusterIP, "").Reset()
	o.knows()
	p.Settle()
	p.outbound.SetConnected(false)
	return o
}

func (o *outage) knows(members ...*rig.Endpoint) { o.announce(o.clusterIP, web, o.policy, members...) }

// vanished is unmeshed, since a sidecar is dialled only once another goroutine has made the ClientHello.
func (o *outage) vanished() *rig.Endpoint {
	e := o.Endpoint()
	e.Blackhole()
	return e
}

// vanishedPods has one that is meshed, as the fallback needs.
func (o *outage) vanishedPods(n int) []*rig.Endpoint {
	members := make([]*rig.Endpoint, n)
	for i := range members {
		members[i] = o.vanished()
	}
	members[0].Identity = rig.SPIFFE(serverAccount)
	return members
}

// expectFallback repeats a step, with time for that goroutine after each.
func (o *outage) expectFallback(steps int, step func()) *rig.Peer {
	o.t.Helper()
	for range steps {
		step()
		if o.Figures(web).Stats.Counts[stats.Fallbacks] > 0 {
			dialled := o.clusterIP.Accept()
			dialled.Expect(clientHello)
			return dialled
		}
		time.Sleep(10 * ms)
	}
	o.t.Fatal("the fallback was not taken")
	return nil
}

func (o *outage) expectNoFallback() {
	o.t.Helper()
	if o.Figures(web).Stats.Counts[stats.Fallbacks] > 0 {
		o.t.Fatal("the fallback was taken")
	}
}

// pass lets every review of a dial happen.
func (o *outage) pass(d time.Duration) {
	for range d / (250 * ms) {
		o.Advance(250 * ms)
	}
}

// kube-proxy could lead to the working endpoint, and past its bound.
func TestFallbackIsNotTakenBesideAnEndpointThatIsOnlyFull(t *testing.T) {
	for name, lose := range map[string]func(*rig.Endpoint){"refused": (*rig.Endpoint).Stop, "slow": (*rig.Endpoint).Blackhole} {
		t.Run(name, func(t *testing.T) {
			o := newOutage(t, "pool.maxConnections=1 pool.pendingTimeout=1m retries.attempts=0")
			working, lost := o.mesh.pod(endpoints.InboundRule{}), o.Endpoint()
			o.knows(working.outside)
			first := o.call(o.clusterIP, rig.Get("a"))
			atWork := working.app.Receive(rig.Get("a"))
			lose(lost)
			o.knows(working.outside, lost)

			second := o.call(o.clusterIP, rig.Get("b"))
			o.Advance(time.Second)
			atWork.Relay(rig.OK("a"), first)
			o.Advance(time.Second)
			atWork.Expect(rig.Get("b"))
			atWork.Relay(rig.OK("b"), second)
			o.clusterIP.ExpectNoDial()
		})
	}
}

func TestFallbackFollowsOnlyWhenEveryEndpointHasRefused(t *testing.T) {
	for policy, want := range map[string]uint64{"retries.attempts=0": 3, "retries.attempts=2": 5} {
		o, members := newOutage(t, policy), make([]*rig.Endpoint, 4)
		for i := range members {
			members[i] = o.meshedEndpoint()
			members[i].Stop()
		}
		o.knows(members...)
		o.call(o.clusterIP, rig.Post("a"))
		o.clusterIP.Accept().Expect(clientHello)
		if retries := o.Figures(web).Stats.Counts[stats.Retries]; retries != want {
			t.Errorf("under %s, %d retries came first, want %d", policy, retries, want)
		}
	}
}

// A pod that is shutting down stops listening, and may go on with a stream for long after.
func TestFallbackIsTakenBesideAnEndpointThatRefusesAndIsStillAtWork(t *testing.T) {
	for _, policy := range []string{"", "pool.maxConnections=4"} {
		t.Run(policy, func(t *testing.T) {
			o := newOutage(t, policy)
			leaving := o.mesh.pod(endpoints.InboundRule{})
			o.knows(leaving.outside)
			o.call(o.clusterIP, rig.Get("long"))
			leaving.app.Receive(rig.Get("long"))
			leaving.app.Stop()
			o.call(o.clusterIP, rig.Get("b"))
			o.clusterIP.Accept().Expect(clientHello)
		})
	}
}

func TestFallbackDoesNotWaitForAVanishedPodsConnectionsUnlessTheyAreBounded(t *testing.T) {
	o := newOutage(t, "")
	lost := o.mesh.pod(endpoints.InboundRule{})
	o.knows(lost.outside)
	o.call(o.clusterIP, rig.Get("long"))
	lost.app.Receive(rig.Get("long"))
	vanished := lost.vanish()
	o.call(o.clusterIP, rig.Get("b"))
	o.expectFallback(40, func() { o.pass(250 * ms) })
	if err := unix.Shutdown(vanished, unix.SHUT_RDWR); err != nil { // in place of the kernel's keep-alive
		t.Fatal(err)
	}
}

func TestFallbackIsNotTakenBesideAnEndpointThatIsFullOfTunnels(t *testing.T) {
	o := newOutage(t, "pool.maxTunnels=1")
	working := o.mesh.pod(endpoints.InboundRule{})
	o.knows(working.outside)
	first := openTunnel{o.call(o.clusterIP, "\x00"), working.app.Receive("\x00")}
	o.knows(working.outside, o.vanished())
	o.call(o.clusterIP, "\x00")
	o.pass(time.Second)
	o.expectNoFallback()
	first.close()
	o.pass(time.Second)
	working.app.Receive("\x00")
}

func TestFallbackIsNotTakenBesideAnEndpointThatIsFullOfNewDials(t *testing.T) {
	o := newOutage(t, "pool.maxConnections=1")
	lost, greeting := o.vanished(), o.Endpoint()
	greeting.Identity = rig.SPIFFE(serverAccount)
	o.knows(lost)
	o.call(o.clusterIP, rig.Get("a"))
	o.Advance(200 * ms)
	o.knows(lost, greeting)
	o.call(o.clusterIP, rig.Get("b"))
	greeting.Accept().Expect(clientHello)
	o.Advance(50 * ms)
	o.expectNoFallback()
	o.expectFallback(100, func() { o.pass(250 * ms) }) // once that dial is slow too
}

// No one request lives to try every endpoint.
func TestFallbackIsReachedByRequestsWithAShortTimeout(t *testing.T) {
	for name, c := range map[string]struct {
		policy    string
		endpoints int
	}{
		"balanced": {"", 4},
		"bounded":  {"pool.maxConnections=10", 4},
		"by key":   {"balancer.algorithm=ConsistentHash balancer.hashHeader=Host", 1},
	} {
		t.Run(name, func(t *testing.T) {
			o := newOutage(t, "timeouts.request=400ms "+c.policy)
			o.knows(o.vanishedPods(c.endpoints)...)
			o.expectFallback(100, func() {
				o.call(o.clusterIP, rig.Get("a"))
				time.Sleep(10 * ms)
				o.pass(500 * ms)
			})
		})
	}
}

func TestFallbackIsTakenAmongMoreEndpointsThanARequestTries(t *testing.T) {
	for _, request := range []string{rig.Get("a"), "\x00"} {
		o := newOutage(t, "pool.maxConnections=1 pool.maxTunnels=1 timeouts.connect=1m retries.attempts=0")
		members := o.vanishedPods(30)
		for _, e := range members[15:] {
			e.Stop()
		}
		o.knows(members...)
		o.call(o.clusterIP, request)
		dialled := o.expectFallback(100, func() { o.pass(250 * ms) })
		o.knows() // or it would go back to its earlier dials
		dialled.Reset()
		if !o.Await(func() bool { return o.Figures(web).Pool.Slots == 0 }) {
			t.Errorf("%q has outlived its last dial", request)
		}
	}
}

func TestFallbackIsTakenBesideAnEndpointThatRefusesAndStillHasAStream(t *testing.T) {
	o := newOutage(t, "pool.maxStreams=4")
	leaving := o.mesh.pod(endpoints.InboundRule{})
	o.knows(leaving.outside)
	o.call(o.clusterIP, "").Client().Say(h2Post)
	leaving.app.Accept().Server().Hear(h2Post)
	leaving.app.Stop()
	o.call(o.clusterIP, "").Client().Say(h2Post)
	o.clusterIP.Accept().Expect(clientHello)
}

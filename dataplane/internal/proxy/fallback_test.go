package proxy_test

import (
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

// kube-proxy could lead to the working endpoint, and past its bound.
func TestFallbackIsNotTakenBesideAnEndpointThatIsOnlyFull(t *testing.T) {
	const policy = "pool.maxConnections=1 pool.pendingTimeout=1m retries.attempts=0"
	for name, lose := range map[string]func(*rig.Endpoint){"refused": (*rig.Endpoint).Stop, "slow": (*rig.Endpoint).Blackhole} {
		t.Run(name, func(t *testing.T) {
			caller := newPod(t)
			m := meshOn(t, caller.Rig)
			clusterIP, working, lost := m.Endpoint(), m.pod(endpoints.InboundRule{}), m.Endpoint()
			caller.call(clusterIP, "").Reset()
			caller.announce(clusterIP, web, policy)
			m.Settle()
			caller.announce(clusterIP, web, policy, working.outside)
			first := caller.call(clusterIP, rig.Get("a"))
			atWork := working.app.Receive(rig.Get("a"))
			lose(lost)
			caller.announce(clusterIP, web, policy, working.outside, lost)
			caller.outbound.SetConnected(false)

			second := caller.call(clusterIP, rig.Get("b"))
			m.Advance(time.Second)
			atWork.Relay(rig.OK("a"), first)
			m.Advance(time.Second)
			atWork.Expect(rig.Get("b"))
			atWork.Relay(rig.OK("b"), second)
			clusterIP.ExpectNoDial()
		})
	}
}

func TestFallbackFollowsOnlyWhenEveryEndpointHasRefused(t *testing.T) {
	for policy, want := range map[string]uint64{"retries.attempts=0": 3, "retries.attempts=2": 5} {
		p := newPod(t)
		clusterIP, members := p.Endpoint(), make([]*rig.Endpoint, 4)
		for i := range members {
			members[i] = p.meshedEndpoint()
			members[i].Stop()
		}
		p.call(clusterIP, "").Reset()
		p.announce(clusterIP, web, policy)
		p.Settle()
		p.announce(clusterIP, web, policy, members...)
		p.outbound.SetConnected(false)
		p.call(clusterIP, rig.Post("a"))
		clusterIP.Accept().Expect(clientHello)
		if retries := p.Figures(web).Stats.Counts[stats.Retries]; retries != want {
			t.Errorf("under %s, %d retries came first, want %d", policy, retries, want)
		}
	}
}

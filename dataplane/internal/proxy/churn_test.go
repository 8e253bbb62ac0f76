package proxy_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/edge"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/debugapi"
	"github.com/weirmesh/weir/netpoll"
)

// churn has pods call one that stays. The rig's own proxy is the sidecar of each in turn.
type churn struct {
	*meshedPod
	t       *testing.T
	source  netip.Addr // of the next connection
	door    netip.AddrPort
	service *rig.Listener
	scraped map[seriesID]uint64
}

type seriesID struct {
	edge.Labels
	secured bool
}

func newChurn(t *testing.T, rule endpoints.InboundRule) *churn {
	m := newMesh(t, rig.Config{})
	c := &churn{meshedPod: m.pod(rule), t: t}
	ln, err := m.Group.Loops()[0].Listen(netip.MustParseAddrPort("127.0.0.1:0"), c)
	if err != nil {
		t.Fatal(err)
	}
	c.door = ln.Addr()
	c.service = m.Service(endpoints.ProtocolHTTP, "", &rig.Endpoint{Endpoint: endpoints.Endpoint{Address: c.door, Identity: rig.SPIFFE(serverAccount)}})
	return c
}

func (c *churn) Accepted(conn *netpoll.Conn) { c.inbound.Serve(conn, c.source, c.app.Address) }
func (c *churn) AcceptFailed(err error)      { c.t.Error(err) }

// passingPod has an address of its own, and if it is meshed a namespace, an account and a workload of its own.
func (c *churn) passingPod(n int, meshed bool) {
	c.source = netip.AddrFrom4([4]byte{10, 1, byte(n >> 8), byte(n)})
	if !meshed {
		c.callOnce(c.mesh.Dial(c.door))
		return
	}
	name := fmt.Sprintf("job-%05d", n)
	c.mesh.give(c.mesh.Proxy, c.mesh.authority.IssueToWorkload(endpoints.Account{Namespace: name, Name: name}, endpoints.Workload{Kind: "Job", Name: name}))
	c.callOnce(c.service.Dial())
}

func (c *churn) callOnce(caller *rig.Peer) {
	caller.Send(rig.Get("a"))
	server := c.app.Receive(rig.Get("a"))
	server.Relay(rig.Reply(200, "a", "Connection: close"), caller)
	server.Reset()
	caller.Reset()
}

// scrape returns the number of label sets.
func (c *churn) scrape() int {
	counts := make(map[seriesID]uint64)
	for _, s := range c.mesh.SnapshotOf(c.sidecar).Callers {
		id := seriesID{s.Labels, s.Secured}
		counts[id] = s.Connections
		if s.Connections < c.scraped[id] {
			c.t.Fatalf("%+v went from %d to %d", id, c.scraped[id], s.Connections)
		}
	}
	c.scraped = counts
	return len(counts)
}

func TestTenThousandShortLivedCallersLeaveSeriesAndHeapLevel(t *testing.T) {
	const early, all = 1000, 10_000
	silentAt, regularAt, deniedAt := netip.MustParseAddr("10.2.0.1"), netip.MustParseAddr("10.2.0.2"), netip.MustParseAddr("192.0.2.1")
	c := newChurn(t, endpoints.InboundRule{Allow: &endpoints.AllowList{Networks: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}}})
	c.source = silentAt
	c.mesh.Dial(c.door).Send("\x00")
	c.app.Receive("\x00")
	c.source = deniedAt
	denied := c.mesh.Dial(c.door)
	denied.Send(rig.Get("a"))
	denied.ExpectRefusal(fault.Denied)
	denied.Reset()
	for range 2 {
		c.source = regularAt
		c.callOnce(c.mesh.Dial(c.door))
		c.mesh.Advance(time.Minute)
	}

	type level struct{ series, edges, heap int }
	var levels []level
	var meshedPods uint64
	for n := 1; n <= all; n++ {
		meshed := n%2 == 0 && n <= early || n%20 == 0 && n > early // handshakes are most of the test's time
		if meshed {
			meshedPods++
		}
		c.passingPod(n, meshed)
		c.mesh.Advance(time.Second)
		if n%100 == 0 && c.scrape() > edge.MaxMeshedSeries+2 {
			t.Fatalf("after %d pods there are %d label sets", n, len(c.scraped))
		}
		if n == early || n == all {
			levels = append(levels, level{len(c.scraped), len(c.edges().Inbound), liveHeap()})
		}
	}
	t.Logf("after %d pods %+v, and after %d, of which %d were meshed, %+v", early, levels[0], all, meshedPods, levels[1])
	// Keeping one pointer for each pod would take more.
	const slack = (all - early) * 8
	if first, last := levels[0], levels[1]; last.series > first.series || last.edges > first.edges || last.heap > first.heap+slack {
		t.Errorf("%+v grew to %+v", first, last)
	}

	edges := c.edges()
	secured, plaintext := edges.UnlistedInbound.Secured.Connections, edges.UnlistedInbound.Plaintext.Connections
	for i := range edges.Inbound {
		if e := &edges.Inbound[i]; e.Secured {
			secured += e.Connections
		} else {
			plaintext += e.Connections
		}
	}
	if secured != meshedPods || plaintext != all-meshedPods+3 {
		t.Errorf("the edges add up to %d secured and %d plaintext connections", secured, plaintext)
	}
	for _, address := range []netip.Addr{silentAt, regularAt, deniedAt} {
		if !slices.ContainsFunc(edges.Inbound, func(e debugapi.InboundEdge) bool { return e.Address == address }) {
			t.Errorf("the edge from %s was pushed out", address)
		}
	}
}

package edge

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/debugapi"
)

type scene struct {
	*Table
	now time.Duration
}

func newScene() *scene { return &scene{Table: NewTable(0)} }

func address(n int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)})
}

func unmeshed(n int) Caller { return Caller{Address: address(n)} }

func meshed(n int) Caller {
	return Caller{Account: &endpoints.Account{Namespace: "shop", Name: "default"}, Workload: endpoints.Workload{Kind: "Job", Name: fmt.Sprint(n)}, Address: address(n)}
}

func (s *scene) open(from Caller, port uint16) *Conn {
	v := s.Accept(from, port, s.now)
	v.Admit(s.now)
	return v
}

func (s *scene) call(from Caller, port uint16) { s.open(from, port).End(s.now) }

func (s *scene) refuse(from Caller, port uint16) {
	v := s.Accept(from, port, s.now)
	v.Refuse(fault.Denied, s.now)
	v.End(s.now)
}

func (s *scene) edges() *debugapi.Edges { return s.Describe(s.now, time.Unix(1e9, 0).Add(s.now)) }

func (s *scene) lists(from Caller) bool {
	return slices.ContainsFunc(s.edges().Inbound, func(e debugapi.InboundEdge) bool { return e.Address == from.Address })
}

// connections is those of a workload's series, or -1 if it has none.
func (s *scene) connections(workload string) int {
	for _, series := range s.Series(s.now) {
		if series.Workload == workload {
			return int(series.Connections)
		}
	}
	return -1
}

func TestListSaysThatItIsNotWholeFromTheFirstLoss(t *testing.T) {
	s := newScene()
	for n := range MaxEdges {
		s.call(unmeshed(n), 80)
		s.call(meshed(MaxEdges+1+n), 80)
	}
	s.now += time.Second
	if all := s.edges(); len(all.Inbound) != 2*MaxEdges || all.UnlistedInbound != (debugapi.Unlisted{}) {
		t.Fatalf("%d are listed, and %+v not", len(all.Inbound), all.UnlistedInbound)
	}
	s.call(unmeshed(MaxEdges), 80)
	all := s.edges()
	want := debugapi.Unlisted{Plaintext: debugapi.Usage{Connections: 1, FirstSeen: all.Since, LastSeen: all.Since}}
	if all.UnlistedInbound != want || s.lists(unmeshed(0)) || !s.lists(unmeshed(MaxEdges)) {
		t.Errorf("%+v are not listed, want only the oldest", all.UnlistedInbound)
	}
}

func TestOpenEdgesAreNeverDropped(t *testing.T) {
	s := newScene()
	for n := range MaxEdges {
		s.open(unmeshed(n), 80)
	}
	s.now += 100 * protectedFor
	late := s.open(unmeshed(MaxEdges), 80)
	late.Count(Result{Protocol: message.HTTP1, Status: 403, Cause: fault.RequestDenied}, s.now)
	all := s.edges()
	usage := debugapi.Usage{Connections: 1, Open: 1, Requests: 1, FirstSeen: all.Now, LastSeen: all.Now}
	if want := (debugapi.Unlisted{Plaintext: usage, Denials: 1, LastDenial: all.Now}); all.UnlistedInbound != want || s.lists(unmeshed(MaxEdges)) {
		t.Errorf("%+v are not listed, want only the newest", all.UnlistedInbound)
	}
}

func TestFloodEvictsNeitherALongLivedNorADeniedCallerAndLeavesRoomForNewOnes(t *testing.T) {
	for name, flood := range map[string]func(s *scene, n int){
		"of passing pods": func(s *scene, n int) { s.call(unmeshed(n), 80) },
		"of denied pods":  func(s *scene, n int) { s.refuse(unmeshed(n), 80) },
		"of denied pods that stay for a while": func(s *scene, n int) {
			s.refuse(unmeshed(n), 80)
			s.refuse(unmeshed(max(n-100, 10)), 80)
		},
	} {
		s := newScene()
		s.refuse(unmeshed(1), 80)
		s.call(unmeshed(2), 80)
		s.now += longLivedAfter
		s.call(unmeshed(2), 80)
		for n := 10; n < 3000; n++ {
			s.now += time.Second
			flood(s, n)
		}
		s.call(unmeshed(3), 80)
		for n := range 3 {
			if !s.lists(unmeshed(n + 1)) {
				t.Errorf("after a flood %s, %s is not listed", name, address(n+1))
			}
		}
	}
}

func TestProtectedEdgeGivesWayOnlyOnceItsProtectionHasRunOut(t *testing.T) {
	for idle, passes := range map[time.Duration]bool{protectedFor - 1: false, protectedFor: true} {
		s := newScene()
		for n := range quotas[denied] {
			s.refuse(unmeshed(n), 80)
		}
		s.now += idle
		s.refuse(unmeshed(999), 80)
		for n := range MaxEdges {
			s.call(unmeshed(1000+n), 80)
		}
		if s.lists(unmeshed(999)) != passes || s.lists(unmeshed(0)) == passes || !s.lists(unmeshed(1)) {
			t.Errorf("after %s, want the oldest place to pass on: %v", idle, passes)
		}
	}
}

func TestPortScanTakesFewEdgesAndLeavesSeriesForOthers(t *testing.T) {
	s := newScene()
	s.call(unmeshed(1), 8080)
	for port := range uint16(5000) {
		s.refuse(unmeshed(2), port+1)
	}
	s.call(unmeshed(3), 9090)
	if all := s.edges(); len(all.Inbound) != MaxPortsOfCaller+2 || all.UnlistedInbound.Denials != 5000-MaxPortsOfCaller {
		t.Errorf("%d are listed, and %+v not", len(all.Inbound), all.UnlistedInbound)
	}
	if all := s.Series(s.now); len(all) != MaxPortsOfCaller+3 || !slices.ContainsFunc(all, func(s Series) bool { return s.Port == 9090 }) {
		t.Errorf("there are %d series", len(all))
	}
}

func TestSeriesIsSeenToBeGoneBeforeItStartsAgain(t *testing.T) {
	s := newScene()
	s.open(meshed(0), 80)
	for n := 1; n <= MaxMeshedSeries; n++ {
		s.call(meshed(n), 80)
	}
	expect := func(workload string, want int) {
		t.Helper()
		if got := s.connections(workload); got != want {
			t.Errorf("at %s the series of %s has %d, want %d", s.now, workload, got, want)
		}
	}
	expect(fmt.Sprint(MaxMeshedSeries-1), 1)
	expect(OtherWorkload, 1)
	s.now = SeriesLife - 1
	expect("1", 1)
	s.now = SeriesLife
	expect("1", -1)
	expect("0", 1)

	s.now += seriesRetention - 1
	s.call(meshed(1000), 80)
	s.call(meshed(1), 80)
	expect(OtherWorkload, 2)
	expect("1", 2)
	s.now++
	s.call(meshed(1000), 80)
	expect("1000", 1)
}

func TestWorkloadsThatDifferOnlyInKindShareASeries(t *testing.T) {
	s, other := newScene(), meshed(1)
	other.Workload.Kind = "CronJob"
	s.call(meshed(1), 80)
	s.call(other, 80)
	if edges := s.edges().Inbound; len(edges) != 2 || s.connections("1") != 2 {
		t.Errorf("the edges are %+v, and the series %+v", edges, s.Series(s.now))
	}
}

func TestServiceNamesItsLatestPlaintextEndpoints(t *testing.T) {
	s := newScene()
	connect := func(n int) debugapi.OutboundEdge {
		s.Connect(endpoints.ServiceID{Name: "web"}, netip.AddrPortFrom(address(n), 80), false, 0).Closed(0)
		return s.edges().Outbound[0]
	}
	for n := range MaxPlaintextEndpoints {
		connect(n)
	}
	if e := connect(0); len(e.PlaintextEndpoints) != MaxPlaintextEndpoints || e.MoreEndpoints {
		t.Errorf("at the limit the edge is %+v", e)
	}
	if e := connect(999); len(e.PlaintextEndpoints) != MaxPlaintextEndpoints || !e.MoreEndpoints || e.PlaintextEndpoints[0].Addr() != address(2) {
		t.Errorf("beyond the limit the edge is %+v", e)
	}
}

// sums has connections and then requests, for what was secured and for plaintext, and refusals.
type sums struct {
	inbound, outbound [2][2]uint64
	denials           uint64
}

func side(secured bool) int {
	if secured {
		return 0
	}
	return 1
}

// play is one loop's traffic. It leaves nothing open.
func play(table *Table, rng *rand.Rand) (did sums) {
	var closers []func(time.Duration)
	var now time.Duration
	for range 10_000 {
		now += time.Duration(rng.IntN(3)) * time.Second
		n, secured := rng.IntN(3*MaxEdges), rng.IntN(2) == 0
		from, service := unmeshed(n), endpoints.ServiceID{}
		if secured {
			from = meshed(n)
		}
		if n%2 == 0 {
			service.Name = fmt.Sprint(n)
		}
		v, f := table.Accept(from, uint16(rng.IntN(2)), now), table.Connect(service, netip.AddrPortFrom(address(n), 80), secured, now)
		f.CountRequest()
		did.outbound[side(secured)][0]++
		did.outbound[side(secured)][1]++
		if rng.IntN(4) == 0 {
			v.Refuse(fault.Denied, now)
			did.denials++
		} else {
			v.Admit(now)
			v.Count(Result{Protocol: message.HTTP1, Status: 200}, now)
			did.inbound[side(secured)][0]++
			did.inbound[side(secured)][1]++
		}
		for closers = append(closers, v.End, f.Closed); len(closers) > 800; {
			i := rng.IntN(len(closers))
			closers[i](now)
			closers = slices.Delete(closers, i, i+1)
		}
	}
	for _, end := range closers {
		end(now)
	}
	return did
}

func TestListedAndUnlistedAddUpToAllThatHappened(t *testing.T) {
	const seed = 1
	s := newScene()
	var loops sync.WaitGroup
	var did [3]sums
	for i := range did {
		loops.Go(func() { did[i] = play(s.Table, rand.New(rand.NewPCG(seed, uint64(i)))) })
	}
	loops.Wait()
	var want, got sums
	for _, d := range did {
		want.denials += d.denials
		for i := range 4 {
			want.inbound[i/2][i%2] += d.inbound[i/2][i%2]
			want.outbound[i/2][i%2] += d.outbound[i/2][i%2]
		}
	}
	add := func(to *[2]uint64, u debugapi.Usage) {
		to[0], to[1] = to[0]+u.Connections, to[1]+u.Requests
		if u.Open != 0 {
			t.Errorf("%d are still open", u.Open)
		}
	}
	all := s.edges()
	got.denials = all.UnlistedInbound.Denials
	add(&got.inbound[0], all.UnlistedInbound.Secured)
	add(&got.inbound[1], all.UnlistedInbound.Plaintext)
	add(&got.outbound[0], all.UnlistedOutbound.Secured)
	add(&got.outbound[1], all.UnlistedOutbound.Plaintext)
	for i := range all.Inbound {
		e := &all.Inbound[i]
		add(&got.inbound[side(e.Secured)], e.Usage)
		for _, d := range e.Denials {
			got.denials += d.Count
		}
	}
	for i := range all.Outbound {
		add(&got.outbound[0], all.Outbound[i].Secured)
		add(&got.outbound[1], all.Outbound[i].Plaintext)
	}
	if got != want || len(all.Inbound) != 2*MaxEdges || len(all.Outbound) != 2*MaxEdges {
		t.Errorf("with seed %d, %d and %d edges add up to %v, want %v", seed, len(all.Inbound), len(all.Outbound), got, want)
	}
}

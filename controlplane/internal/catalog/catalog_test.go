package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/controlplane/internal/policy"
	"github.com/weirmesh/weir/controlplane/internal/routes"
	"github.com/weirmesh/weir/endpoints"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
	"github.com/weirmesh/weir/internal/inboundpolicy"
)

var clusterAddr = netip.MustParseAddrPort("10.96.0.1:80")

func named(name string) types.NamespacedName { return types.NamespacedName{Name: name} }

func service(name string) *backends.ServiceInfo {
	return &backends.ServiceInfo{
		Name:       named(name),
		ClusterIPs: []netip.Addr{clusterAddr.Addr()},
		Ports:      []backends.Port{{Number: 80, Protocol: endpoints.ProtocolAuto}},
	}
}

func podAddr(n int) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 0, byte(n >> 8), byte(n)}), 8080)
}

// slice has a ready pod for each number, which is also its UID.
func slice(service string, pods ...int) *backends.Slice {
	s := &backends.Slice{Service: named(service), Ports: map[string]uint16{"": 8080}}
	for _, n := range pods {
		s.Members = append(s.Members, backends.Member{IP: podAddr(n).Addr(), Ready: true, UID: fmt.Sprint(n)})
	}
	return s
}

func subscribe(t testing.TB, c *Catalog, addr netip.AddrPort) *Session {
	t.Helper()
	s := c.Open(Caller{Node: "node"})
	t.Cleanup(s.Close)
	if err := s.Subscribe(1, addr); err != nil {
		t.Fatal(err)
	}
	return s
}

// expect takes the news, written like "web snapshot +1 +2" or "web -1".
func expect(t *testing.T, s *Session, want string) {
	t.Helper()
	var words []string
	select {
	case <-s.News():
		for _, update := range s.Take() {
			doubts := map[discoveryv1.Doubt]string{reserved: "reserved", unclaimed: "unclaimed", confirmed: "confirmed"}
			words = append(words, cmp.Or(update.GetService().GetName(), doubts[update.GetDoubt()], "none"))
			for _, setting := range update.GetService().GetPolicy() {
				words = append(words, setting.GetField()+"="+setting.GetValue())
			}
			if update.GetSnapshot() {
				words = append(words, "snapshot")
			}
			var changes []string
			for _, e := range update.GetAdded() {
				changes = append(changes, "+"+e.GetUid()+e.GetIdentity())
			}
			for _, e := range update.GetRemoved() {
				changes = append(changes, "-"+e.GetUid()+e.GetIdentity())
			}
			slices.Sort(changes)
			words = append(words, changes...)
		}
	default:
	}
	if got := strings.Join(words, " "); got != want {
		t.Fatalf("the news is %q, want %q", got, want)
	}
}

func TestAddressFollowsItsServiceFromBeforeCreationToAfterDeletion(t *testing.T) {
	c := New(Config{})
	s := subscribe(t, c, clusterAddr)
	expect(t, s, "none snapshot")
	c.SetSlice(named("a"), slice("web", 1, 2))
	expect(t, s, "")
	c.SetService(named("web"), service("web"))
	expect(t, s, "web snapshot +1 +2")
	c.SetService(named("web"), service("web"))
	expect(t, s, "")
	c.SetSlice(named("a"), slice("web", 2, 3))
	expect(t, s, "web +3 -1")
	c.SetSlice(named("a"), slice("relabelled", 2, 3))
	expect(t, s, "web snapshot")
	c.SetService(named("web"), nil)
	expect(t, s, "none snapshot")
}

func subscribeByName(t *testing.T, c *Catalog, name string, port uint16) *Session {
	t.Helper()
	s := c.Open(Caller{Node: "node"})
	t.Cleanup(s.Close)
	if err := s.SubscribeByName(1, named(name), port); err != nil {
		t.Fatal(err)
	}
	return s
}

func TestNameFollowsItsServiceFromBeforeCreationToAfterDeletion(t *testing.T) {
	c := New(Config{})
	s, otherPort := subscribeByName(t, c, "web", 80), subscribeByName(t, c, "web", 81)
	expect(t, s, "reserved snapshot")
	setPod(c, pod("1", 1, "@web"))
	c.SetSlice(named("a"), selected(1, 2))
	c.SetService(named("web"), service("web"))
	expect(t, s, "web snapshot +1@web") // 2 may be meshed
	expect(t, otherPort, "reserved snapshot")
	setPod(c, pod("2", 2, "@web"))
	expect(t, s, "web +2@web")
	c.SetPolicy(named("p"), policyFor("web", "p", 1))
	expect(t, s, "web from=p snapshot +1@web +2@web")
	c.SetService(named("web"), nil)
	expect(t, s, "reserved snapshot")
	s.Close()
	otherPort.Close()
	if len(c.topics) > 0 {
		t.Errorf("%d topics outlive their subscribers", len(c.topics))
	}
}

func TestNameGivesWhatTheFirstClusterIPWould(t *testing.T) {
	for spec, want := range map[string]string{
		"clusterIPs: [10.96.0.1, 'fd00:96::1'], ipFamilies: [IPv4, IPv6]": "web snapshot +1@web +2@web",
		"clusterIPs: ['fd00:96::1', 10.96.0.1], ipFamilies: [IPv6, IPv4]": "web snapshot +six",
		"clusterIPs: [None], ipFamilies: [IPv6]":                          "web snapshot +six",
		"clusterIPs: [10.96.0.1], internalTrafficPolicy: Local":           "web snapshot +1@web",
		"type: ExternalName": "reserved snapshot",
	} {
		t.Run(spec, func(t *testing.T) {
			c, six := twoNodes(t), slice("web", 0)
			six.Members[0].IP, six.Members[0].UID = netip.MustParseAddr("fd00::1"), "six"
			c.SetSlice(named("six"), six)
			c.SetService(named("web"), backends.NewServiceInfo(decode[corev1.Service](t, "{metadata: {name: web}, spec: {ports: [{port: 80, protocol: TCP}], "+spec+"}}")))
			expect(t, subscribeByName(t, c, "web", 80), want)
		})
	}
}

func TestNameThatNoServiceCanHaveIsNotKept(t *testing.T) {
	for length, kept := range map[int]bool{63: true, 64: false} {
		c, name := New(Config{}), strings.Repeat("a", length)
		expect(t, subscribeByName(t, c, name, 80), "reserved snapshot")
		if got := c.topics[host{byName: true, service: named(name)}] != nil; got != kept {
			t.Errorf("a name of %d bytes is kept: %t", length, got)
		}
	}
}

func TestEndpointMovingBetweenSlicesIsNoNews(t *testing.T) {
	c := New(Config{})
	c.SetService(named("web"), service("web"))
	c.SetSlice(named("a"), slice("web", 1, 2))
	balanced, direct := subscribe(t, c, clusterAddr), subscribe(t, c, podAddr(2))
	expect(t, balanced, "web snapshot +1 +2")
	expect(t, direct, "web snapshot +2")
	c.SetSlice(named("b"), slice("web", 2))
	c.SetSlice(named("a"), slice("web", 1))
	expect(t, balanced, "")
	expect(t, direct, "")
}

func TestReusedClusterIPSurvivesTheLateRemovalOfItsOldService(t *testing.T) {
	c := New(Config{})
	c.SetService(named("old"), service("old"))
	s := subscribe(t, c, clusterAddr)
	c.SetService(named("new"), service("new"))
	c.SetService(named("old"), nil)
	expect(t, s, "new snapshot")
}

func TestPodAddressLeadsToThatPodUntilItIsGone(t *testing.T) {
	c := New(Config{})
	headless := service("web")
	headless.ClusterIPs = nil
	c.SetSlice(named("a"), slice("web", 1, 2))
	s := subscribe(t, c, podAddr(1))
	expect(t, s, "none snapshot")
	c.SetService(named("web"), headless)
	expect(t, s, "web snapshot +1")

	unready := slice("web", 1, 2)
	unready.Members[0].Ready = false
	c.SetSlice(named("a"), unready)
	expect(t, s, "")

	reused := slice("web", 1, 2)
	reused.Members[0].UID = "successor"
	c.SetSlice(named("a"), reused)
	expect(t, s, "web snapshot +successor")
	c.SetSlice(named("a"), slice("web", 2))
	expect(t, s, "none snapshot")
}

// policyFor sets the field "from" to its own name.
func policyFor(service, name string, created int64) *policy.Policy {
	return &policy.Policy{
		Name:     named(name),
		Created:  time.Unix(created, 0),
		Targets:  []policy.Target{{Service: named(service)}},
		Settings: []endpoints.Setting{{Field: "from", Value: name}},
	}
}

func TestPolicyReachesCallersByClusterIPAndByPodIP(t *testing.T) {
	c := New(Config{Policy: []endpoints.Setting{{Field: "from", Value: "mesh"}}})
	c.SetPolicy(named("first"), policyFor("web", "first", 1))
	c.SetService(named("web"), service("web"))
	c.SetSlice(named("a"), slice("web", 1))
	balanced, direct := subscribe(t, c, clusterAddr), subscribe(t, c, podAddr(1))
	expectBoth := func(want string) {
		t.Helper()
		expect(t, balanced, want)
		expect(t, direct, want)
	}
	expectBoth("web from=mesh from=first snapshot +1")
	c.SetPolicy(named("second"), policyFor("web", "second", 2))
	expectBoth("")
	c.SetPolicy(named("first"), policyFor("elsewhere", "first", 1))
	expectBoth("web from=mesh from=second snapshot +1")
	c.SetSlice(named("a"), slice("web", 1, 2))
	expect(t, balanced, "web from=mesh from=second +2")
	c.SetPolicy(named("second"), nil)
	expect(t, balanced, "web from=mesh snapshot +1 +2")
	expect(t, direct, "web from=mesh snapshot +1")
}

func TestPodAddressMovesToTheServiceThatGetsAPolicy(t *testing.T) {
	c := New(Config{})
	for _, name := range []string{"headless", "web"} {
		c.SetService(named(name), service(name))
		c.SetSlice(named(name), slice(name, 1))
	}
	s := subscribe(t, c, podAddr(1))
	expect(t, s, "headless snapshot +1")
	c.SetPolicy(named("p"), policyFor("web", "p", 1))
	expect(t, s, "web from=p snapshot +1")
	c.SetPolicy(named("p"), nil)
	expect(t, s, "headless snapshot +1")
}

func TestCallerFollowsItsNodesZone(t *testing.T) {
	c := New(Config{})
	hinted := slice("web", 1, 2)
	hinted.Members[0].ForZones, hinted.Members[1].ForZones = []string{"a"}, []string{"b"}
	c.SetService(named("web"), service("web"))
	c.SetSlice(named("a"), hinted)
	s := subscribe(t, c, clusterAddr)
	expect(t, s, "web snapshot +1 +2")
	c.SetNode("node", &backends.Node{Name: "node", Zone: "b"})
	expect(t, s, "web snapshot +2")
	c.SetSlice(named("b"), slice("web", 3))
	expect(t, s, "web snapshot +1 +2 +3")
}

func TestSessionThatIsBehindGetsTheSumOfTheChanges(t *testing.T) {
	c := New(Config{})
	c.SetService(named("web"), service("web"))
	c.SetSlice(named("a"), slice("web", 0, 1))
	slow, prompt := subscribe(t, c, clusterAddr), subscribe(t, c, clusterAddr)
	slow.Take()
	prompt.Take()
	for n := 2; n <= 5000; n++ {
		c.SetSlice(named("a"), slice("web", 0, n))
		expect(t, prompt, fmt.Sprintf("web +%d -%d", n, n-1))
	}
	expect(t, slow, "web +5000 -1")
}

func TestBacklogOverTheLimitBecomesASnapshot(t *testing.T) {
	for _, changes := range []int{maxPending, maxPending + 1} {
		c := New(Config{})
		c.SetService(named("web"), service("web"))
		c.SetSlice(named("0"), slice("web", 0))
		s := subscribe(t, c, clusterAddr)
		s.Take()
		for n := 1; n <= changes; n++ {
			c.SetSlice(named(fmt.Sprint(n)), slice("web", n))
		}
		update, want := s.Take()[0], changes
		if changes > maxPending {
			want++
		}
		if update.GetSnapshot() != (changes > maxPending) || len(update.GetAdded()) != want || s.pending != 0 {
			t.Errorf("%d changes give %d endpoints, snapshot %t, and leave %d pending", changes, len(update.GetAdded()), update.GetSnapshot(), s.pending)
		}
	}
}

func TestSubscriptionsAreLimitedAndNothingOutlivesItsOwner(t *testing.T) {
	c := New(Config{})
	c.SetService(named("web"), service("web"))
	c.SetSlice(named("a"), slice("web", 1, 2))
	c.SetPolicy(named("p"), policyFor("web", "p", 1))
	setPod(c, pod("1", 1, "@web"))
	c.SetInboundPolicy(named("p"), &inboundpolicy.Policy{})
	s := c.Open(Caller{Node: "node"})
	for n := range MaxSubscriptions {
		if err := s.Subscribe(uint64(n), podAddr(n)); err != nil {
			t.Fatal(err)
		}
	}
	if err := s.Subscribe(MaxSubscriptions, clusterAddr); !errors.Is(err, errTooManySubscriptions) {
		t.Errorf("one too many gives %v", err)
	}
	s.Unsubscribe(0)
	if err := s.Subscribe(MaxSubscriptions, clusterAddr); err != nil {
		t.Errorf("one in place of another gives %v", err)
	}
	s.Close()
	if err := s.Subscribe(0, clusterAddr); err != nil {
		t.Error(err)
	}
	c.SetSlice(named("a"), nil)
	setRoute(t, c, "", "r", "web", "web")
	c.SetService(named("web"), nil)
	c.SetPolicy(named("p"), nil)
	c.SetPod(named("1"), nil)
	c.SetInboundPolicy(named("p"), nil)
	c.SetExternalName(named("alias"), true)
	c.SetRoute(routes.HTTP, named("r"), nil)
	c.SetExternalName(named("alias"), false)
	empty := New(Config{})
	if !proto.Equal(c.networks.Wire(), empty.networks.Wire()) {
		t.Errorf("the networks are still %v", c.networks.Wire())
	}
	c.networks = empty.networks
	c.unserved.changes, c.unserved.recent = 0, nil // a history, with a limit of its own
	for _, x := range []*Catalog{c, empty} {       // no two functions are deeply equal
		x.services.reindex, x.slices.reindex, x.pods.reindex, x.nodes.reindex, x.policies.reindex, x.routes.reindex = nil, nil, nil, nil, nil, nil
	}
	if !reflect.DeepEqual(c, empty) {
		t.Errorf("the catalog still holds %+v", c)
	}
}

// One pod is replaced in a slice of 100, and every subscriber takes the news.
func BenchmarkChange(b *testing.B) {
	for _, size := range []struct{ endpoints, subscribers int }{{500, 1}, {5000, 1}, {5000, 200}, {5000, 2000}} {
		b.Run(fmt.Sprintf("endpoints=%d/subscribers=%d", size.endpoints, size.subscribers), func(b *testing.B) {
			c := New(Config{})
			c.SetService(named("web"), service("web"))
			pods := make([]int, size.endpoints)
			for i := range pods {
				pods[i] = i
			}
			for chunk := range slices.Chunk(pods, 100) {
				c.SetSlice(named(fmt.Sprint(chunk[0])), slice("web", chunk...))
			}
			sessions := make([]*Session, size.subscribers)
			for i := range sessions {
				sessions[i] = subscribe(b, c, clusterAddr)
				sessions[i].Take()
			}
			for b.Loop() {
				pods[0] ^= 1 << 15
				c.SetSlice(named("0"), slice("web", pods[:100]...))
				for _, s := range sessions {
					s.Take()
				}
			}
		})
	}
}

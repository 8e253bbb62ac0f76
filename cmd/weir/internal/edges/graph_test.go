package edges_test

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/cmd/weir/internal/edges"
	"github.com/weirmesh/weir/cmd/weir/internal/edges/edgestest"
	"github.com/weirmesh/weir/internal/debugapi"
	"github.com/weirmesh/weir/internal/golden"
)

func TestGraphMatchesTheGoldenFiles(t *testing.T) {
	g, mesh := edgestest.Shop().Graph(t, "shop", edges.Filter{}), edgestest.Shop().Graph(t, "", edges.Filter{})
	golden.Check(t, "testdata/namespace.golden", g.String()+"\n"+strings.Join(slices.Concat(g.Caveats(), g.PlaintextFindings()), "\n")+"\n")
	golden.Check(t, "testdata/mesh.golden", mesh.String())
	golden.Check(t, "testdata/mermaid.golden", g.Mermaid())
	golden.Check(t, "testdata/dot.golden", g.DOT())
	fields, err := yaml.Marshal(edgestest.Shop().Graph(t, "shop", edges.Filter{Only: edgestest.Pattern(t, "orders")}))
	if err != nil {
		t.Fatal(err)
	}
	golden.Check(t, "testdata/json.golden", string(fields))
}

// hops is such as "deploy/web>deploy/cart:8080 x120", with the requests of each edge.
func hops(g *edges.Graph) string {
	var all []string
	for _, e := range g.Edges {
		all = append(all, fmt.Sprintf("%s>%s:%d x%d", e.From.Label("shop"), e.To.Label("shop"), e.Port, e.Requests))
	}
	return strings.Join(all, ", ")
}

func TestFiltersChooseEdges(t *testing.T) {
	for want, filter := range map[string]edges.Filter{
		"ops/deploy/monitor>deploy/orders:8080 x9, deploy/web>deploy/orders:8080 x0": {Denied: true},
		"deploy/web>deploy/orders:8080 x0":                                           {Denied: true, Since: time.Hour},
		"deploy/cart>deploy/redis:8080 x0":                                           {Plaintext: true, Only: edgestest.Pattern(t, "Deployments/cart"), Exclude: []edges.Pattern{edgestest.Pattern(t, "legacy")}},
		"deploy/legacy>deploy/cart:8080 x7":                                          {Only: edgestest.Pattern(t, "10.0.0.60")},
		"deploy/orders>default/svc/kubernetes:80 x0":                                 {Only: edgestest.Pattern(t, "default/svc/kubernetes")},
		"": {Since: time.Second, Only: edgestest.Pattern(t, "legacy")},
	} {
		if got := hops(edgestest.Shop().Graph(t, "shop", filter)); got != want {
			t.Errorf("%+v: got %q, want %q", filter, got, want)
		}
	}
	for _, name := range []string{"crat", "sts/cart", "ops/deploy/cart"} {
		if _, err := edges.NewGraph(edgestest.Shop().Evidence("shop"), edges.Filter{Only: edgestest.Pattern(t, name)}); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s, which is nothing's name, gives %v", name, err)
		}
	}
}

func TestAuditedCallerLeavesTheWindow(t *testing.T) {
	for since, want := range map[time.Duration]int{0: 1, time.Hour: 1, time.Minute: 0} {
		if g := edgestest.Shop().Graph(t, "bank", edges.Filter{Denied: true, Since: since}); len(g.Edges) != want {
			t.Errorf("since %s: got %q, want %d", since, hops(g), want)
		}
	}
}

func TestAddressIsNamedForWhoHadItWhenItWasSeen(t *testing.T) {
	w := &edgestest.World{Nodes: []corev1.Node{{
		ObjectMeta: metav1.ObjectMeta{Name: "two"}, Spec: corev1.NodeSpec{PodCIDRs: []string{"10.0.1.0/24"}},
		Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Address: "192.0.2.2"}, {Address: "two"}}},
	}}}
	w.Unmeshed("shop/heir", "10.0.1.5").Status.StartTime.Time = edgestest.Ago(time.Hour)
	for _, ip := range []string{"10.0.1.5", "10.0.1.6"} {
		job := w.Unmeshed("shop/job", ip)
		job.Status.Phase, job.Status.StartTime.Time = corev1.PodSucceeded, edgestest.Ago(5*time.Hour)
		job.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{FinishedAt: metav1.NewTime(edgestest.Ago(4 * time.Hour))}}}}
	}
	w.Unmeshed("shop/agent", "192.0.2.1").Spec.HostNetwork = true
	w.Unmeshed("shop/six", "fd00::7")
	inventory := w.Evidence("shop").Inventory
	for _, c := range []struct {
		address string
		age     time.Duration
		want    string
	}{
		{"10.0.1.5", time.Minute, "deploy/heir true"},
		{"::ffff:10.0.1.5", time.Minute, "deploy/heir true"},
		{"10.0.1.5", 2 * time.Hour, "10.0.1.5 (gone) false"},
		{"10.0.1.5", 4 * time.Hour, "deploy/job false"},
		{"10.0.1.5", 6 * time.Hour, "10.0.1.5 (gone) false"},
		{"10.0.1.6", 4 * time.Hour, "deploy/job false"},
		{"10.0.1.6", time.Minute, "10.0.1.6 (gone) false"},
		{"10.0.1.7", time.Minute, "10.0.1.7 (gone) false"},
		{"10.0.1.1", time.Minute, "node/two true"},
		{"192.0.2.2", time.Minute, "node/two true"},
		{"192.0.2.1", time.Minute, "node/one true"},
		{"fd00::7", time.Minute, "deploy/six true"},
		{"203.0.113.1", time.Minute, "203.0.113.1 true"},
	} {
		party, current := inventory.WhoHad(netip.MustParseAddr(c.address), edgestest.Ago(c.age))
		if got := fmt.Sprint(party.Label("shop"), " ", current); got != c.want {
			t.Errorf("%s, %s ago: got %s, want %s", c.address, c.age, got, c.want)
		}
	}
	if party, _ := edges.NewInventory(nil, false, w.Nodes, nil).WhoHad(netip.MustParseAddr("10.0.1.7"), edgestest.Now); party.Kind != edges.KindAddress {
		t.Errorf("a pod that the user may not list is taken for %+v", party)
	}
}

func TestOneHopIsOneRow(t *testing.T) {
	for name, c := range map[string]struct {
		change func(w *edgestest.World, web, cart *edgestest.Pod)
		want   string
	}{
		"both sides report it":      {func(*edgestest.World, *edgestest.Pod, *edgestest.Pod) {}, "deploy/web>deploy/cart:8080 x5"},
		"Services cannot be listed": {func(w *edgestest.World, _, _ *edgestest.Pod) { w.Services = nil }, "deploy/web>deploy/cart:8080 x5"},
		"the callee is unreadable":  {func(_ *edgestest.World, _, cart *edgestest.Pod) { cart.Err = errors.New("no answer") }, "deploy/web>deploy/cart:8080 x6"},
		"the callee is new":         {func(_ *edgestest.World, _, cart *edgestest.Pod) { cart.Seen.Inbound = nil }, "deploy/web>deploy/cart:8080 x6"},
		"the Service has two workloads": {func(w *edgestest.World, _, _ *edgestest.Pod) {
			w.Meshed("shop/canary", "10.0.0.3").Labels["app"] = "cart"
		},
			"deploy/web>deploy/cart:8080 x5"},
		"neither of its two reports it": {func(w *edgestest.World, _, cart *edgestest.Pod) {
			w.Meshed("shop/canary", "10.0.0.3").Labels["app"], cart.Seen.Inbound = "cart", nil
		}, "deploy/web>svc/cart:80 x6"},
		"the certificate names no workload": {func(_ *edgestest.World, web, cart *edgestest.Pod) {
			web.Seen.Self.Workload, cart.Seen.Inbound[0].Caller.Workload = "", ""
		}, "sa/web>deploy/cart:8080 x5"},
	} {
		w := &edgestest.World{}
		web, cart := w.Meshed("shop/web", "10.0.0.1"), w.Meshed("shop/cart", "10.0.0.2")
		web.Calls(debugapi.OutboundEdge{Service: w.Service("shop/cart", map[string]string{"app": "cart"}), Secured: edgestest.Used(6)})
		cart.Serves(8080, web, 5)
		c.change(w, web, cart)
		if got := hops(w.Graph(t, "shop", edges.Filter{})); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestGraphIsNotCalledEncryptedUnlessThatIsKnown(t *testing.T) {
	const unlisted = "could not list: cart-2"
	for name, c := range map[string]struct {
		change func(cart *edgestest.Pod)
		since  time.Duration
		want   string
	}{
		"all secured":           {func(*edgestest.Pod) {}, 0, ""},
		"a plaintext caller":    {func(p *edgestest.Pod) { p.ServesAddress(80, "203.0.113.1", 1) }, 0, "203.0.113.1 calls deploy/cart on port 80"},
		"one before the window": {func(p *edgestest.Pod) { p.ServesAddress(80, "203.0.113.1", 1) }, time.Second, ""},
		"a plaintext call": {func(p *edgestest.Pod) {
			p.Calls(debugapi.OutboundEdge{Address: netip.MustParseAddrPort("10.0.0.9:25"), Plaintext: edgestest.Used(0)})
		}, 0, "deploy/cart calls 10.0.0.9 on port 25"},
		"an unreadable sidecar":  {func(p *edgestest.Pod) { p.Err = errors.New("no answer") }, 0, "could not be read: cart-2"},
		"lost plaintext callers": {func(p *edgestest.Pod) { p.Seen.UnlistedInbound.Plaintext = edgestest.Used(1) }, 0, unlisted},
		"lost plaintext calls":   {func(p *edgestest.Pod) { p.Seen.UnlistedOutbound.Plaintext = edgestest.Used(1) }, time.Minute, unlisted},
		"lost denials":           {func(p *edgestest.Pod) { p.Seen.UnlistedInbound.LastDenial = edgestest.Ago(time.Hour) }, 0, unlisted},
		"lost before the window": {func(p *edgestest.Pod) { p.Seen.UnlistedInbound.Plaintext = edgestest.Used(1) }, time.Second, ""},
		"lost, but all secured":  {func(p *edgestest.Pod) { p.Seen.UnlistedInbound.Secured = edgestest.Used(1) }, 0, ""},
	} {
		w := &edgestest.World{}
		web, cart := w.Meshed("shop/web", "10.0.0.1"), w.Meshed("shop/cart", "10.0.0.2")
		cart.Serves(8080, web, 5)
		c.change(cart)
		if got := strings.Join(w.Graph(t, "shop", edges.Filter{Since: c.since}).PlaintextFindings(), "\n"); !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestTextFromTheClusterStaysText(t *testing.T) {
	w := &edgestest.World{}
	cart := w.Meshed("shop/cart", "10.0.0.2")
	e := cart.Serves(8080, w.Meshed("shop/web", "10.0.0.1"), 1)
	e.Caller = debugapi.Party{Namespace: edgestest.Hostile, Account: edgestest.Hostile, Workload: edgestest.Hostile, WorkloadKind: edgestest.Hostile}
	e.Denials = []debugapi.Denial{{Cause: edgestest.Hostile, Policy: edgestest.Hostile, Count: 1, Last: edgestest.Now}}
	g := w.Graph(t, "shop", edges.Filter{})
	golden.Check(t, "testdata/hostile-table.golden", g.String())
	golden.Check(t, "testdata/hostile-mermaid.golden", g.Mermaid())
	golden.Check(t, "testdata/hostile-dot.golden", g.DOT())
	for _, text := range []string{g.String(), g.Mermaid(), g.DOT()} {
		edgestest.ExpectEscaped(t, text)
	}
}

func FuzzParsePattern(f *testing.F) {
	for _, seed := range []string{"web", "deploy/web", "shop/Deployment/web", "a/b/c/d", "/", "", "::ffff:10.0.0.1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if p, err := edges.ParsePattern(text); err == nil && (p.Name == "" || !p.Matches(edges.Party(p))) {
			t.Errorf("%q gives %+v, which names nothing", text, p)
		}
	})
}

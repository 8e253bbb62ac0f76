package edges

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

	"github.com/weirmesh/weir/internal/debugapi"
	"github.com/weirmesh/weir/internal/golden"
)

func TestGraphMatchesTheGoldenFiles(t *testing.T) {
	g, mesh := shop(t).graph(t, "shop", Filter{}), shop(t).graph(t, "", Filter{})
	golden.Check(t, "testdata/namespace.golden", g.String()+"\n"+strings.Join(slices.Concat(g.Caveats(), g.PlaintextFindings()), "\n")+"\n")
	golden.Check(t, "testdata/mesh.golden", mesh.String())
	golden.Check(t, "testdata/mermaid.golden", g.Mermaid())
	golden.Check(t, "testdata/dot.golden", g.DOT())
	fields, err := yaml.Marshal(shop(t).graph(t, "shop", Filter{Only: pattern(t, "orders")}))
	if err != nil {
		t.Fatal(err)
	}
	golden.Check(t, "testdata/json.golden", string(fields))
}

// hops is such as "deploy/web>deploy/cart:8080 x120", with the requests of each edge.
func hops(g *Graph) string {
	var all []string
	for _, e := range g.Edges {
		all = append(all, fmt.Sprintf("%s>%s:%d x%d", e.From.label("shop"), e.To.label("shop"), e.Port, e.Requests))
	}
	return strings.Join(all, ", ")
}

func TestFiltersChooseEdges(t *testing.T) {
	for want, filter := range map[string]Filter{
		"ops/deploy/monitor>deploy/orders:8080 x9, deploy/web>deploy/orders:8080 x0": {Denied: true},
		"deploy/web>deploy/orders:8080 x0":                                           {Denied: true, Since: time.Hour},
		"deploy/cart>deploy/redis:8080 x0":                                           {Plaintext: true, Only: pattern(t, "Deployments/cart"), Exclude: []Pattern{pattern(t, "legacy")}},
		"deploy/legacy>deploy/cart:8080 x7":                                          {Only: pattern(t, "10.0.0.60")},
		"deploy/orders>default/svc/kubernetes:80 x0":                                 {Only: pattern(t, "default/svc/kubernetes")},
		"": {Since: time.Second, Only: pattern(t, "legacy")},
	} {
		if got := hops(shop(t).graph(t, "shop", filter)); got != want {
			t.Errorf("%+v: got %q, want %q", filter, got, want)
		}
	}
	for _, name := range []string{"crat", "sts/cart", "ops/deploy/cart"} {
		if _, err := NewGraph(shop(t).evidence("shop"), Filter{Only: pattern(t, name)}); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s, which is nothing's name, gives %v", name, err)
		}
	}
}

func TestAuditedCallerLeavesTheWindow(t *testing.T) {
	for since, want := range map[time.Duration]int{0: 1, time.Hour: 1, time.Minute: 0} {
		if g := shop(t).graph(t, "bank", Filter{Denied: true, Since: since}); len(g.Edges) != want {
			t.Errorf("since %s: got %q, want %d", since, hops(g), want)
		}
	}
}

func TestAddressIsNamedForWhoHadItWhenItWasSeen(t *testing.T) {
	w := &world{nodes: []corev1.Node{{
		ObjectMeta: metav1.ObjectMeta{Name: "two"}, Spec: corev1.NodeSpec{PodCIDRs: []string{"10.0.1.0/24"}},
		Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Address: "192.0.2.2"}, {Address: "two"}}},
	}}}
	w.unmeshed("shop/heir", "10.0.1.5").Status.StartTime.Time = ago(time.Hour)
	for _, ip := range []string{"10.0.1.5", "10.0.1.6"} {
		job := w.unmeshed("shop/job", ip)
		job.Status.Phase, job.Status.StartTime.Time = corev1.PodSucceeded, ago(5*time.Hour)
		job.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{FinishedAt: metav1.NewTime(ago(4 * time.Hour))}}}}
	}
	w.unmeshed("shop/agent", "192.0.2.1").Spec.HostNetwork = true
	w.unmeshed("shop/six", "fd00::7")
	inventory := w.evidence("shop").Inventory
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
		party, current := inventory.whoHad(netip.MustParseAddr(c.address), ago(c.age))
		if got := fmt.Sprint(party.label("shop"), " ", current); got != c.want {
			t.Errorf("%s, %s ago: got %s, want %s", c.address, c.age, got, c.want)
		}
	}
	if party, _ := NewInventory(nil, false, w.nodes, nil).whoHad(netip.MustParseAddr("10.0.1.7"), now); party.Kind != kindAddress {
		t.Errorf("a pod that the user may not list is taken for %+v", party)
	}
}

func TestOneHopIsOneRow(t *testing.T) {
	for name, c := range map[string]struct {
		change func(w *world, web, cart *pod)
		want   string
	}{
		"both sides report it":      {func(*world, *pod, *pod) {}, "deploy/web>deploy/cart:8080 x5"},
		"Services cannot be listed": {func(w *world, _, _ *pod) { w.services = nil }, "deploy/web>deploy/cart:8080 x5"},
		"the callee is unreadable":  {func(_ *world, _, cart *pod) { cart.err = errNoRoute }, "deploy/web>deploy/cart:8080 x6"},
		"the callee is new":         {func(_ *world, _, cart *pod) { cart.seen.Inbound = nil }, "deploy/web>deploy/cart:8080 x6"},
		"the Service has two workloads": {func(w *world, _, _ *pod) { w.meshed("shop/canary", "10.0.0.3").Labels["app"] = "cart" },
			"deploy/web>deploy/cart:8080 x5"},
		"neither of its two reports it": {func(w *world, _, cart *pod) {
			w.meshed("shop/canary", "10.0.0.3").Labels["app"], cart.seen.Inbound = "cart", nil
		}, "deploy/web>svc/cart:80 x6"},
		"the certificate names no workload": {func(_ *world, web, cart *pod) {
			web.seen.Self.Workload, cart.seen.Inbound[0].Caller.Workload = "", ""
		}, "sa/web>deploy/cart:8080 x5"},
	} {
		w := &world{}
		web, cart := w.meshed("shop/web", "10.0.0.1"), w.meshed("shop/cart", "10.0.0.2")
		web.calls(debugapi.OutboundEdge{Service: w.service("shop/cart", map[string]string{"app": "cart"}), Secured: used(6)})
		cart.serves(8080, web, 5)
		c.change(w, web, cart)
		if got := hops(w.graph(t, "shop", Filter{})); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestGraphIsNotCalledEncryptedUnlessThatIsKnown(t *testing.T) {
	const unlisted = "could not list: cart-2"
	for name, c := range map[string]struct {
		change func(cart *pod)
		since  time.Duration
		want   string
	}{
		"all secured":           {func(*pod) {}, 0, ""},
		"a plaintext caller":    {func(p *pod) { p.servesAddress(80, "203.0.113.1", 1) }, 0, "203.0.113.1 calls deploy/cart on port 80"},
		"one before the window": {func(p *pod) { p.servesAddress(80, "203.0.113.1", 1) }, time.Second, ""},
		"a plaintext call": {func(p *pod) {
			p.calls(debugapi.OutboundEdge{Address: netip.MustParseAddrPort("10.0.0.9:25"), Plaintext: used(0)})
		}, 0, "deploy/cart calls 10.0.0.9 on port 25"},
		"an unreadable sidecar":  {func(p *pod) { p.err = errors.New("no answer") }, 0, "could not be read: cart-2"},
		"lost plaintext callers": {func(p *pod) { p.seen.UnlistedInbound.Plaintext = used(1) }, 0, unlisted},
		"lost plaintext calls":   {func(p *pod) { p.seen.UnlistedOutbound.Plaintext = used(1) }, time.Minute, unlisted},
		"lost denials":           {func(p *pod) { p.seen.UnlistedInbound.LastDenial = ago(time.Hour) }, 0, unlisted},
		"lost before the window": {func(p *pod) { p.seen.UnlistedInbound.Plaintext = used(1) }, time.Second, ""},
		"lost, but all secured":  {func(p *pod) { p.seen.UnlistedInbound.Secured = used(1) }, 0, ""},
	} {
		w := &world{}
		web, cart := w.meshed("shop/web", "10.0.0.1"), w.meshed("shop/cart", "10.0.0.2")
		cart.serves(8080, web, 5)
		c.change(cart)
		if got := strings.Join(w.graph(t, "shop", Filter{Since: c.since}).PlaintextFindings(), "\n"); !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

// hostile would end a label, a comment or a line in each format, if it were not escaped.
const hostile = "a\"]\\N\x1b[2J\r\n---\nkind: Pod\u2028\u0085<b>&lt;`*x*`%%{init}%% #35;\u202e"

func TestTextFromTheClusterStaysText(t *testing.T) {
	w := &world{}
	cart := w.meshed("shop/cart", "10.0.0.2")
	e := cart.serves(8080, w.meshed("shop/web", "10.0.0.1"), 1)
	e.Caller = debugapi.Party{Namespace: hostile, Account: hostile, Workload: hostile, WorkloadKind: hostile}
	e.Denials = []debugapi.Denial{{Cause: hostile, Policy: hostile, Count: 1, Last: now}}
	g := w.graph(t, "shop", Filter{})
	golden.Check(t, "testdata/hostile-table.golden", g.String())
	golden.Check(t, "testdata/hostile-mermaid.golden", g.Mermaid())
	golden.Check(t, "testdata/hostile-dot.golden", g.DOT())
	withBadAccount, omitted := written(t, w, PolicyOptions{})
	e.Caller.Namespace, e.Caller.Account = "shop", "web"
	withBadWorkload, whole := written(t, w, PolicyOptions{})
	for _, text := range []string{g.String(), g.Mermaid(), g.DOT(), withBadAccount, withBadWorkload} {
		if strings.ContainsAny(text, "\x1b\r\u2028\u0085\u202e") || strings.Contains(text, "\nkind: Pod") {
			t.Errorf("something is not escaped in %q", text)
		}
	}
	if len(omitted) != 1 || len(whole) != 3 {
		t.Errorf("want web's policy alone in:\n%s\nand cart's two as well in:\n%s", withBadAccount, withBadWorkload)
	}
}

func FuzzParsePattern(f *testing.F) {
	for _, seed := range []string{"web", "deploy/web", "shop/Deployment/web", "a/b/c/d", "/", "", "::ffff:10.0.0.1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if p, err := ParsePattern(text); err == nil && (p.Name == "" || !p.matches(Party(p))) {
			t.Errorf("%q gives %+v, which names nothing", text, p)
		}
	})
}

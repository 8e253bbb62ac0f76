package catalog

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/controlplane/internal/routes"
)

func newRoute(t testing.TB, namespace, name, parent, backend string) *routes.Route {
	t.Helper()
	object := &unstructured.Unstructured{}
	if err := yaml.Unmarshal(fmt.Appendf(nil, `{kind: HTTPRoute, metadata: {namespace: %q, name: %s}, spec: {
		parentRefs: [{group: "", kind: Service, namespace: %q, name: %s}], rules: [{backendRefs: [{namespace: %[3]q, name: %[5]s, port: 80}]}]}}`,
		namespace, name, producerOf(namespace), parent, backend), object); err != nil {
		t.Fatal(err)
	}
	return routes.New(routes.HTTP, object)
}

// producerOf gives the namespace shop to the tests that have namespaces at all.
func producerOf(namespace string) string {
	if namespace == "" {
		return ""
	}
	return "shop"
}

func setRoute(t testing.TB, c *Catalog, namespace, name, parent, backend string) {
	t.Helper()
	c.SetRoute(routes.HTTP, types.NamespacedName{Namespace: namespace, Name: name}, newRoute(t, namespace, name, parent, backend))
}

func shopService(c *Catalog, name string, ip netip.Addr) {
	s := service(name)
	s.Name.Namespace, s.ClusterIPs = "shop", []netip.Addr{ip}
	c.SetService(s.Name, s)
}

func follow(t testing.TB, c *Catalog, namespace string, addr netip.AddrPort) *Session {
	t.Helper()
	s := c.Open(Caller{Pod: types.NamespacedName{Namespace: namespace, Name: "pod"}, Node: "node"})
	t.Cleanup(s.Close)
	s.FollowRoutes()
	if err := s.Subscribe(1, addr); err != nil {
		t.Fatal(err)
	}
	return s
}

// expectRoutes takes the news: "" for none, "unrouted", "same", or the backends of new routes.
func expectRoutes(t *testing.T, s *Session, want string) {
	t.Helper()
	var words []string
	select {
	case <-s.News():
		for _, update := range s.Take() {
			switch {
			case update.GetRoutesDigest() == nil && update.GetRoutes() == nil:
				words = append(words, "unrouted")
			case update.GetRoutes() == nil:
				words = append(words, "same")
			}
			for _, rule := range update.GetRoutes().GetRules() {
				words = append(words, ">"+rule.GetBackends()[0].GetService().GetName())
			}
		}
	default:
	}
	if got := strings.Join(words, " "); got != want {
		t.Fatalf("the news is %q, want %q", got, want)
	}
}

func TestRoutesAreSentOnlyWhenTheyChange(t *testing.T) {
	c := New(Config{})
	c.SetService(named("web"), service("web"))
	s := follow(t, c, "", clusterAddr)
	expectRoutes(t, s, "unrouted")
	setRoute(t, c, "", "r", "web", "web")
	expectRoutes(t, s, ">web")
	c.SetSlice(named("a"), slice("web", 1))
	expectRoutes(t, s, "same")
	setRoute(t, c, "", "r", "web", "web")
	expectRoutes(t, s, "")
	changed := service("web")
	changed.NodeLocal = true
	c.SetService(named("web"), changed)
	expectRoutes(t, s, "same")

	setRoute(t, c, "", "r", "web", "missing")
	setRoute(t, c, "", "r", "web", "web")
	expectRoutes(t, s, "")

	c.SetService(named("web"), nil)
	expectRoutes(t, s, "unrouted")
	c.SetService(named("web"), service("web"))
	expectRoutes(t, s, ">web")
	setRoute(t, c, "", "r", "elsewhere", "web")
	expectRoutes(t, s, "unrouted")
}

func TestRoutesApplyOnlyAtAServicesOwnAddresses(t *testing.T) {
	c := twoNodes(t)
	expose(t, c, "externalIPs: [203.0.113.1], loadBalancerSourceRanges: [192.0.2.0/24]", "{ip: 203.0.113.2}")
	setRoute(t, c, "", "r", "web", "web")
	for addr, want := range map[netip.AddrPort]string{
		clusterAddr: ">web",
		netip.MustParseAddrPort("203.0.113.1:80"):                                            ">web",
		netip.AddrPortFrom(c.node("node").IPs[0], c.Service(named("web")).Ports[0].NodePort): ">web",
		netip.MustParseAddrPort("203.0.113.2:80"):                                            "unrouted", // outside the source ranges
		podAddr(1): "unrouted",
	} {
		t.Run(addr.String(), func(t *testing.T) { expectRoutes(t, follow(t, c, "", addr), want) })
	}
	byName := follow(t, c, "", clusterAddr)
	if err := byName.SubscribeByName(1, named("web"), 80); err != nil {
		t.Fatal(err)
	}
	expectRoutes(t, byName, "unrouted")

	incapable := subscribe(t, c, clusterAddr)
	expectRoutes(t, incapable, "unrouted")
	setRoute(t, c, "", "r", "web", "missing")
	expectRoutes(t, incapable, "")
}

func TestServiceWithRoutesIsNotUnservedForTheCallersThatHaveThem(t *testing.T) {
	c := New(Config{})
	shopService(c, "web", clusterAddr.Addr())
	till, other := follow(t, c, "till", clusterAddr), follow(t, c, "other", clusterAddr)
	expectUnserved(t, till, "snapshot +10.96.0.1:80")
	expectUnserved(t, other, "snapshot +10.96.0.1:80")

	setRoute(t, c, "till", "r", "web", "web")
	expectUnserved(t, till, "-10.96.0.1:80")
	expectUnserved(t, other, "+10.96.0.1:80")
	expectUnserved(t, follow(t, c, "till", clusterAddr), "snapshot")
	expectUnserved(t, follow(t, c, "other", clusterAddr), "snapshot +10.96.0.1:80")

	setRoute(t, c, "shop", "r", "web", "web")
	expectUnserved(t, other, "-10.96.0.1:80")
	for _, namespace := range []string{"shop", "till"} {
		c.SetRoute(routes.HTTP, types.NamespacedName{Namespace: namespace, Name: "r"}, nil)
	}
	expectUnserved(t, till, "+10.96.0.1:80")
	expectUnserved(t, other, "+10.96.0.1:80")
}

func TestBackendOfAnotherProxyHasEndpointsByName(t *testing.T) {
	c := New(Config{})
	c.SetService(named("web"), &backends.ServiceInfo{Name: named("web"), Foreign: true, Ports: service("web").Ports})
	c.SetSlice(named("a"), slice("web", 1))
	expect(t, subscribeByName(t, c, "web", 80), "web snapshot +1")
}

// BenchmarkRouteChange edits one of a Service's routes, and has one sidecar take the news.
func BenchmarkRouteChange(b *testing.B) {
	for _, count := range []int{10, 1000} {
		b.Run(fmt.Sprint("routes=", count), func(b *testing.B) {
			c := New(Config{})
			c.SetService(named("web"), service("web"))
			for i := range count {
				setRoute(b, c, "", fmt.Sprint("r", i), "web", "web")
			}
			s := follow(b, c, "", clusterAddr)
			versions := []*routes.Route{newRoute(b, "", "r0", "web", "missing"), newRoute(b, "", "r0", "web", "web")}
			for i := 0; b.Loop(); i++ {
				c.SetRoute(routes.HTTP, named("r0"), versions[i%2])
				if len(s.Take()) != 1 {
					b.Fatal("there is no news")
				}
			}
		})
	}
}

package catalog

import (
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/controlplane/internal/backends"
)

func decode[T any](t *testing.T, text string) *T {
	t.Helper()
	object := new(T)
	if err := yaml.UnmarshalStrict([]byte(text), object); err != nil {
		t.Fatal(err)
	}
	return object
}

func node(t *testing.T, text string) *backends.Node {
	t.Helper()
	return backends.NewNode(decode[corev1.Node](t, text))
}

// twoNodes has the meshed pod 1 on the caller's node, 192.168.0.1, and 2 on 192.168.0.2.
func twoNodes(t *testing.T) *Catalog {
	c := New(Config{})
	c.SetNode("node", node(t, "{metadata: {name: node}, status: {addresses: [{type: InternalIP, address: 192.168.0.1}, {type: Hostname, address: node}]}}"))
	c.SetNode("other", node(t, "{metadata: {name: other}, status: {addresses: [{type: InternalIP, address: 192.168.0.2}]}}"))
	setPod(c, pod("1", 1, "@web"))
	setPod(c, pod("2", 2, "@web"))
	members := selected(1, 2)
	members.Members[0].Node, members.Members[1].Node = "node", "other"
	c.SetSlice(named("a"), members)
	return c
}

func expose(t *testing.T, c *Catalog, spec, ingress string) {
	t.Helper()
	c.SetService(named("web"), backends.NewServiceInfo(decode[corev1.Service](t, "{metadata: {name: web}, status: {loadBalancer: {ingress: ["+ingress+"]}}, "+
		"spec: {clusterIPs: [10.96.0.1], ports: [{port: 80, nodePort: 30080, protocol: TCP}], "+spec+"}}")))
}

func TestExternalAddressesLeadWhereKubeProxyWould(t *testing.T) {
	const both, nothing = "web snapshot +1@web +2@web", "none snapshot"
	for name, test := range map[string]struct{ spec, ingress, address, want string }{
		"a node port":                      {"", "", "192.168.0.2:30080", both},
		"a node port that nobody has":      {"", "", "192.168.0.2:30081", "reserved snapshot"},
		"the same port of another host":    {"", "", "192.168.0.3:30080", nothing},
		"a node's own port":                {"", "", "192.168.0.2:10250", nothing},
		"kube-proxy's health check":        {"healthCheckNodePort: 30081", "", "192.168.0.2:30081", nothing},
		"Local, at the caller's node":      {"externalTrafficPolicy: Local", "", "192.168.0.1:30080", both},
		"Local, at another node":           {"externalTrafficPolicy: Local", "", "192.168.0.2:30080", "web snapshot +2@web"},
		"Local, at a load balancer":        {"externalTrafficPolicy: Local", "{ip: 203.0.113.1}", "203.0.113.1:80", both},
		"the internal policy":              {"internalTrafficPolicy: Local", "", "192.168.0.1:30080", both},
		"an external IP":                   {"externalIPs: [203.0.113.1]", "", "203.0.113.1:80", both},
		"another port of an external IP":   {"externalIPs: [203.0.113.1]", "", "203.0.113.1:22", nothing},
		"an external IP in another family": {"externalIPs: ['2001:db8::1']", "", "[2001:db8::1]:80", nothing},
		"an external IP that is a pod's":   {"externalIPs: [10.0.0.1]", "", "10.0.0.1:80", "none timeouts.connect=0s snapshot +1@web"},
		"a load balancer that is a proxy":  {"", "{ip: 203.0.113.1, ipMode: Proxy}", "203.0.113.1:80", nothing},
		"source ranges with the caller":    {"loadBalancerSourceRanges: [' 10.0.0.0/24']", "{ip: 203.0.113.1}", "203.0.113.1:80", both},
		"source ranges without the caller": {"loadBalancerSourceRanges: [10.9.0.0/24]", "{ip: 203.0.113.1}", "203.0.113.1:80", "web snapshot"},
	} {
		t.Run(name, func(t *testing.T) {
			c := twoNodes(t)
			expose(t, c, test.spec, test.ingress)
			s := c.Open(Caller{Pod: named("1"), UID: "1", Node: "node"})
			defer s.Close()
			if err := s.Subscribe(1, netip.MustParseAddrPort(test.address)); err != nil {
				t.Fatal(err)
			}
			expect(t, s, test.want)
		})
	}
}

func TestExternalAddressesFollowTheirService(t *testing.T) {
	c := twoNodes(t)
	nodePort, balancer := subscribe(t, c, netip.MustParseAddrPort("192.168.0.2:30080")), subscribe(t, c, netip.MustParseAddrPort("203.0.113.1:80"))
	expose(t, c, "", "{ip: 203.0.113.1}")
	expect(t, nodePort, "web snapshot +1@web +2@web")
	expect(t, balancer, "web snapshot +1@web +2@web")
	c.SetSlice(named("a"), selected(1))
	expect(t, nodePort, "web -2@web")
	expect(t, balancer, "web -2@web")
	c.SetService(named("web"), nil)
	expect(t, nodePort, "reserved snapshot")
	expect(t, balancer, "none snapshot")
}

func TestHostPortLeadsToItsMeshedPod(t *testing.T) {
	c := twoNodes(t)
	here, elsewhere := subscribe(t, c, netip.MustParseAddrPort("192.168.0.1:8126")), subscribe(t, c, netip.MustParseAddrPort("192.168.0.2:8126"))
	agent := starting("agent")
	agent.HostPorts = []backends.HostPort{{Number: 8126, Target: 8080}}
	setPod(c, agent)
	expect(t, here, "reserved snapshot")
	running := *agent
	running.IPs = []netip.Addr{podAddr(9).Addr()}
	setPod(c, &running)
	expect(t, here, "none timeouts.connect=0s snapshot +agent@agent")
	expect(t, elsewhere, "none snapshot")
}

func TestServiceOfAnotherProxyIsLeftToItWhileNoEndpointIsMeshed(t *testing.T) {
	c := twoNodes(t)
	c.SetServiceRanges("kubernetes", prefixes("10.96.0.0/16"))
	setPod(c, pod("3", 3, ""))
	c.SetSlice(named("a"), selected(3))
	c.SetService(named("web"), backends.NewServiceInfo(decode[corev1.Service](t,
		"{metadata: {name: web, labels: {service.kubernetes.io/service-proxy-name: other}}, spec: {clusterIPs: [10.96.0.1], ports: [{port: 80, protocol: TCP}]}}")))
	s := subscribe(t, c, clusterAddr)
	expect(t, s, "none snapshot")
	c.SetSlice(named("a"), selected(1, 3))
	expect(t, s, "web snapshot +1@web +3")
	c.SetSlice(named("a"), selected(3))
	expect(t, s, "none snapshot")
}

// kube-proxy has no NAT rule for a Service without endpoints, so the other's applies.
func TestSharedExternalAddressGoesToTheOldestServiceWithEndpoints(t *testing.T) {
	c := twoNodes(t)
	for name, year := range map[string]string{"retired": "2020", "web": "2021"} {
		c.SetService(named(name), backends.NewServiceInfo(decode[corev1.Service](t, "{metadata: {name: "+name+", creationTimestamp: '"+year+"-01-01T00:00:00Z'}, "+
			"spec: {clusterIPs: [10.96.0."+year[3:]+"], externalIPs: [203.0.113.1], ports: [{port: 80, protocol: TCP}]}}")))
	}
	s := subscribe(t, c, netip.MustParseAddrPort("203.0.113.1:80"))
	expect(t, s, "web snapshot +1@web +2@web")
	c.SetSlice(named("b"), slice("retired", 3))
	expect(t, s, "retired snapshot +3")
	unready := slice("retired", 3)
	unready.Members[0].Ready = false
	c.SetSlice(named("b"), unready)
	expect(t, s, "web snapshot +1@web +2@web")
	c.SetSlice(named("a"), nil)
	expect(t, s, "retired snapshot")
}

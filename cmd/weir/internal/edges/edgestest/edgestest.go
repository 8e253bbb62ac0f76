// Package edgestest makes up clusters, and what their sidecars have seen, for tests.
package edgestest

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/cmd/weir/internal/edges"
	"github.com/weirmesh/weir/internal/debugapi"
	"github.com/weirmesh/weir/internal/inboundpolicy"
	"github.com/weirmesh/weir/internal/mesh"
)

// Now is the time on every sidecar's clock.
var Now = time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC)

// Ago is a time before [Now].
func Ago(d time.Duration) time.Time { return Now.Add(-d) }

// World is a cluster's objects and its sidecars' answers. Unless told otherwise, its pods started a day ago.
type World struct {
	Pods     []*Pod
	Nodes    []corev1.Node
	Services []corev1.Service
}

// Pod has its sidecar's answer, or why there is none.
type Pod struct {
	corev1.Pod
	Seen debugapi.Edges
	Err  error
}

// Unmeshed adds a pod of the Deployment "NAMESPACE/NAME", whose pods have the label app=NAME.
func (w *World) Unmeshed(deployment, ip string) *Pod {
	namespace, name, _ := strings.Cut(deployment, "/")
	p := &Pod{}
	p.Namespace, p.Name, p.Labels = namespace, name+"-"+ip[strings.LastIndexAny(ip, ".:")+1:], map[string]string{"app": name, "pod-template-hash": "5d8"}
	p.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: name + "-5d8", Controller: new(true)}}
	p.Spec = corev1.PodSpec{ServiceAccountName: name, NodeName: "one", Containers: []corev1.Container{{Name: "app"}}}
	p.Status = corev1.PodStatus{
		Phase: corev1.PodRunning, StartTime: &metav1.Time{Time: Ago(24 * time.Hour)},
		PodIPs: []corev1.PodIP{{IP: ip}}, HostIPs: []corev1.HostIP{{IP: "192.0.2.1"}},
	}
	w.Pods = append(w.Pods, p)
	return p
}

// Meshed is [World.Unmeshed] with a sidecar.
func (w *World) Meshed(deployment, ip string) *Pod {
	p := w.Unmeshed(deployment, ip)
	p.Spec.InitContainers = []corev1.Container{{Name: mesh.InitContainer}, {Name: mesh.ProxyContainer}}
	p.Seen = debugapi.Edges{Self: p.party(), Since: Ago(24 * time.Hour), Now: Now}
	return p
}

// Service adds "NAMESPACE/NAME", whose port 80 leads to 8080.
func (w *World) Service(name string, selector map[string]string) debugapi.ServiceID {
	s := corev1.Service{Spec: corev1.ServiceSpec{Selector: selector, Ports: []corev1.ServicePort{{Protocol: corev1.ProtocolTCP, Port: 80, TargetPort: intstr.FromInt32(8080)}}}}
	s.Namespace, s.Name, _ = strings.Cut(name, "/")
	w.Services = append(w.Services, s)
	return debugapi.ServiceID{Direction: debugapi.Outbound, Namespace: s.Namespace, Name: s.Name, Port: 80}
}

func (p *Pod) party() debugapi.Party {
	w := edges.WorkloadOf(&p.Pod)
	return debugapi.Party{Namespace: p.Namespace, Account: p.Spec.ServiceAccountName, Workload: w.Name, WorkloadKind: w.Kind}
}

// Used is one recent connection.
func Used(requests uint64) debugapi.Usage {
	return debugapi.Usage{Connections: 1, Requests: requests, LastSeen: Ago(5 * time.Second)}
}

// Serves returns the edge, which is valid until the next.
func (p *Pod) Serves(port uint16, caller *Pod, requests uint64) *debugapi.InboundEdge {
	e := p.ServesAddress(port, caller.Status.PodIPs[0].IP, requests)
	if inboundpolicy.IsMeshed(&caller.Pod) {
		e.Secured, e.Caller = true, caller.party()
	}
	return e
}

// ServesAddress is [Pod.Serves] for a caller with no sidecar.
func (p *Pod) ServesAddress(port uint16, address string, requests uint64) *debugapi.InboundEdge {
	p.Seen.Inbound = append(p.Seen.Inbound, debugapi.InboundEdge{Port: port, Address: netip.MustParseAddr(address), Protocols: []string{"http1"}, Usage: Used(requests)})
	return &p.Seen.Inbound[len(p.Seen.Inbound)-1]
}

// Refuses adds a caller that was never let in.
func (p *Pod) Refuses(port uint16, caller *Pod, policy string) {
	e := p.Serves(port, caller, 0)
	e.Usage, e.Denials = debugapi.Usage{}, []debugapi.Denial{{Cause: "denied", Policy: policy, Count: 3, Last: Ago(2 * time.Minute)}}
}

// Calls adds an outbound edge.
func (p *Pod) Calls(e debugapi.OutboundEdge) { p.Seen.Outbound = append(p.Seen.Outbound, e) }

// Evidence is what the CLI would read in a namespace, or in all.
func (w *World) Evidence(namespace string) *edges.Evidence {
	e := &edges.Evidence{Namespace: namespace}
	var pods []corev1.Pod
	for _, p := range w.Pods {
		pods = append(pods, p.Pod)
		if cluster.Sidecar(&p.Pod) != nil && (namespace == "" || p.Namespace == namespace) {
			e.Sidecars = append(e.Sidecars, edges.Sidecar{Pod: &p.Pod, Edges: p.Seen, Err: p.Err})
		}
	}
	e.Inventory = edges.NewInventory(pods, true, w.Nodes, w.Services)
	return e
}

// Graph is that of [World.Evidence].
func (w *World) Graph(t *testing.T, namespace string, filter edges.Filter) *edges.Graph {
	t.Helper()
	g, err := edges.NewGraph(w.Evidence(namespace), filter)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

// Shop has an edge of each sort.
func Shop() *World {
	w := &World{Nodes: []corev1.Node{{ObjectMeta: metav1.ObjectMeta{Name: "one"}, Spec: corev1.NodeSpec{PodCIDRs: []string{"10.0.0.0/24"}}}}}
	web, web2, cart, cart2 := w.Meshed("shop/web", "10.0.0.10"), w.Meshed("shop/web", "10.0.0.11"), w.Meshed("shop/cart", "10.0.0.20"), w.Meshed("shop/cart", "10.0.0.21")
	orders, monitor, ledger := w.Meshed("shop/orders", "10.0.0.30"), w.Meshed("ops/monitor", "10.0.0.40"), w.Meshed("bank/ledger", "10.0.0.50")
	legacy := w.Unmeshed("shop/legacy", "10.0.0.60")
	w.Unmeshed("shop/redis", "10.0.0.70")
	cart.Spec.Containers[0].Ports = []corev1.ContainerPort{{Protocol: corev1.ProtocolTCP, ContainerPort: 8080}, {Protocol: corev1.ProtocolTCP, ContainerPort: 6060}}
	web2.Seen.Since = Ago(20 * time.Minute)
	web2.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: mesh.ProxyContainer, RestartCount: 1}}
	web.Spec.InitContainers[0].Args = []string{"wait", mesh.SkipInboundFlag, "25"}

	toCart := w.Service("shop/cart", map[string]string{"app": "cart"})
	web.Calls(debugapi.OutboundEdge{Service: toCart, Secured: Used(70)})
	web2.Calls(debugapi.OutboundEdge{Service: toCart, Secured: Used(50)})
	cart.Serves(8080, web, 100)
	cart2.Serves(8080, web, 20)
	cart.Serves(8080, legacy, 7)
	cart.Serves(9090, monitor, 40)
	monitor.Calls(debugapi.OutboundEdge{Address: netip.MustParseAddrPort("10.0.0.20:9090"), Secured: Used(40)})
	cart.Calls(debugapi.OutboundEdge{
		Service: w.Service("shop/redis", map[string]string{"app": "redis"}), Plaintext: Used(0),
		PlaintextEndpoints: []netip.AddrPort{netip.MustParseAddrPort("10.0.0.70:8080")},
	})
	web.ServesAddress(8080, "192.0.2.1", 900)
	web.ServesAddress(8080, "203.0.113.9", 2)
	web.ServesAddress(8080, "10.0.0.99", 1)

	orders.Serves(8080, cart, 12)
	orders.Refuses(8080, web, "orders")
	probed := orders.Serves(8080, monitor, 9)
	probed.Denied, probed.Denials = 1, []debugapi.Denial{{Cause: "request_denied", Policy: "orders", Count: 1, Last: Ago(3 * time.Hour)}}
	orders.Calls(debugapi.OutboundEdge{Service: w.Service("bank/ledger", map[string]string{"app": "ledger"}), Secured: Used(12)})
	audited := ledger.Serves(8080, orders, 12)
	audited.Audited, audited.LastAudited = 12, Ago(10*time.Minute)
	orders.Calls(debugapi.OutboundEdge{
		Service: w.Service("default/kubernetes", nil), Plaintext: Used(0),
		PlaintextEndpoints: []netip.AddrPort{netip.MustParseAddrPort("192.0.2.1:6443")},
	})
	return w
}

// Pattern parses one that must be valid.
func Pattern(t *testing.T, text string) edges.Pattern {
	t.Helper()
	p, err := edges.ParsePattern(text)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// Hostile would end a label, a comment or a line in each format, if it were not escaped.
const Hostile = "a\"]\\N\x1b[2J\r\n---\nkind: Pod\u2028\u0085<b>&lt;`*x*`%%{init}%% #35;\u202e"

// ExpectEscaped fails if text has a part of [Hostile] as it was given.
func ExpectEscaped(t *testing.T, text string) {
	t.Helper()
	if strings.ContainsAny(text, "\x1b\r\u2028\u0085\u202e") || strings.Contains(text, "\nkind: Pod") {
		t.Errorf("something is not escaped in %q", text)
	}
}

package edges

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/internal/debugapi"
	"github.com/weirmesh/weir/internal/mesh"
)

var now = time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC)

func ago(d time.Duration) time.Time { return now.Add(-d) }

// world is a cluster's objects and its sidecars' answers. Unless told otherwise, its pods started a day ago.
type world struct {
	pods     []*pod
	nodes    []corev1.Node
	services []corev1.Service
	setting  Setting
}

type pod struct {
	corev1.Pod
	seen debugapi.Edges
	err  error
}

// unmeshed adds a pod of the Deployment "NAMESPACE/NAME", whose pods have the label app=NAME.
func (w *world) unmeshed(deployment, ip string) *pod {
	namespace, name, _ := strings.Cut(deployment, "/")
	p := &pod{}
	p.Namespace, p.Name, p.Labels = namespace, name+"-"+ip[strings.LastIndexAny(ip, ".:")+1:], map[string]string{"app": name, "pod-template-hash": "5d8"}
	p.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: name + "-5d8", Controller: new(true)}}
	p.Spec = corev1.PodSpec{ServiceAccountName: name, NodeName: "one", Containers: []corev1.Container{{Name: "app"}}}
	p.Status = corev1.PodStatus{
		Phase: corev1.PodRunning, StartTime: &metav1.Time{Time: ago(24 * time.Hour)},
		PodIPs: []corev1.PodIP{{IP: ip}}, HostIPs: []corev1.HostIP{{IP: "192.0.2.1"}},
	}
	owner := Owner{Kind: "Deployment", Metadata: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	owner.Spec.Selector.MatchLabels, owner.Spec.Template.Labels = map[string]string{"app": name}, map[string]string{"app": name}
	w.pods, w.setting.Owners = append(w.pods, p), append(w.setting.Owners, owner)
	return p
}

func (w *world) meshed(deployment, ip string) *pod {
	p := w.unmeshed(deployment, ip)
	p.Spec.InitContainers = []corev1.Container{{Name: mesh.InitContainer}, {Name: mesh.ProxyContainer}}
	p.seen = debugapi.Edges{Self: p.party(), Since: ago(24 * time.Hour), Now: now}
	return p
}

func (w *world) service(name string, selector map[string]string) debugapi.ServiceID {
	s := corev1.Service{Spec: corev1.ServiceSpec{Selector: selector, Ports: []corev1.ServicePort{{Protocol: corev1.ProtocolTCP, Port: 80, TargetPort: intstr.FromInt32(8080)}}}}
	s.Namespace, s.Name, _ = strings.Cut(name, "/")
	w.services = append(w.services, s)
	return debugapi.ServiceID{Direction: debugapi.Outbound, Namespace: s.Namespace, Name: s.Name, Port: 80}
}

// policy adds one to the namespace shop.
func (w *world) policy(t *testing.T, name, spec string) {
	t.Helper()
	p := v1alpha1.InboundPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}}
	if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &p.Spec); err != nil {
		t.Fatal(err)
	}
	w.setting.Policies = append(w.setting.Policies, p)
}

func (p *pod) party() debugapi.Party {
	w := workloadOf(&p.Pod)
	return debugapi.Party{Namespace: p.Namespace, Account: p.Spec.ServiceAccountName, Workload: w.Name, WorkloadKind: w.Kind}
}

func used(requests uint64) debugapi.Usage {
	return debugapi.Usage{Connections: 1, Requests: requests, LastSeen: ago(5 * time.Second)}
}

// serves returns the edge, which is valid until the next.
func (p *pod) serves(port uint16, caller *pod, requests uint64) *debugapi.InboundEdge {
	e := p.servesAddress(port, caller.Status.PodIPs[0].IP, requests)
	if isMeshed(&caller.Pod) {
		e.Secured, e.Caller = true, caller.party()
	}
	return e
}

func (p *pod) servesAddress(port uint16, address string, requests uint64) *debugapi.InboundEdge {
	p.seen.Inbound = append(p.seen.Inbound, debugapi.InboundEdge{Port: port, Address: netip.MustParseAddr(address), Protocols: []string{"http1"}, Usage: used(requests)})
	return &p.seen.Inbound[len(p.seen.Inbound)-1]
}

func (p *pod) refuses(port uint16, caller *pod, policy string) {
	e := p.serves(port, caller, 0)
	e.Usage, e.Denials = debugapi.Usage{}, []debugapi.Denial{{Cause: "denied", Policy: policy, Count: 3, Last: ago(2 * time.Minute)}}
}

func (p *pod) calls(e debugapi.OutboundEdge) { p.seen.Outbound = append(p.seen.Outbound, e) }

func (w *world) evidence(namespace string) *Evidence {
	e := &Evidence{Namespace: namespace}
	var pods []corev1.Pod
	for _, p := range w.pods {
		pods = append(pods, p.Pod)
		if !lacksSidecar(p.Pod) && (namespace == "" || p.Namespace == namespace) {
			e.Sidecars = append(e.Sidecars, Sidecar{&p.Pod, p.seen, p.err})
		}
	}
	e.Inventory = NewInventory(pods, true, w.nodes, w.services)
	return e
}

func (w *world) graph(t *testing.T, namespace string, filter Filter) *Graph {
	t.Helper()
	g, err := NewGraph(w.evidence(namespace), filter)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

// shop has an edge of each sort.
func shop(t *testing.T) *world {
	w := &world{nodes: []corev1.Node{{ObjectMeta: metav1.ObjectMeta{Name: "one"}, Spec: corev1.NodeSpec{PodCIDRs: []string{"10.0.0.0/24"}}}}}
	web, web2, cart, cart2 := w.meshed("shop/web", "10.0.0.10"), w.meshed("shop/web", "10.0.0.11"), w.meshed("shop/cart", "10.0.0.20"), w.meshed("shop/cart", "10.0.0.21")
	orders, monitor, ledger := w.meshed("shop/orders", "10.0.0.30"), w.meshed("ops/monitor", "10.0.0.40"), w.meshed("bank/ledger", "10.0.0.50")
	legacy := w.unmeshed("shop/legacy", "10.0.0.60")
	w.unmeshed("shop/redis", "10.0.0.70")
	cart.Spec.Containers[0].Ports = []corev1.ContainerPort{{Protocol: corev1.ProtocolTCP, ContainerPort: 8080}, {Protocol: corev1.ProtocolTCP, ContainerPort: 6060}}
	web2.seen.Since = ago(20 * time.Minute)
	web2.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: mesh.ProxyContainer, RestartCount: 1}}
	web.Spec.InitContainers[0].Args = []string{"wait", mesh.SkipInboundFlag, "25"}

	toCart := w.service("shop/cart", map[string]string{"app": "cart"})
	web.calls(debugapi.OutboundEdge{Service: toCart, Secured: used(70)})
	web2.calls(debugapi.OutboundEdge{Service: toCart, Secured: used(50)})
	cart.serves(8080, web, 100)
	cart2.serves(8080, web, 20)
	cart.serves(8080, legacy, 7)
	cart.serves(9090, monitor, 40)
	monitor.calls(debugapi.OutboundEdge{Address: netip.MustParseAddrPort("10.0.0.20:9090"), Secured: used(40)})
	cart.calls(debugapi.OutboundEdge{
		Service: w.service("shop/redis", map[string]string{"app": "redis"}), Plaintext: used(0),
		PlaintextEndpoints: []netip.AddrPort{netip.MustParseAddrPort("10.0.0.70:8080")},
	})
	web.servesAddress(8080, "192.0.2.1", 900)
	web.servesAddress(8080, "203.0.113.9", 2)
	web.servesAddress(8080, "10.0.0.99", 1)

	w.policy(t, "orders", `podSelector: {matchLabels: {app: orders}}, allow: {serviceAccounts: [{name: cart}, {name: nightly}],
		rules: [{namespaces: [ops], http: [{methods: [GET], path: /health}]}]}`)
	orders.serves(8080, cart, 12)
	orders.refuses(8080, web, "orders")
	probed := orders.serves(8080, monitor, 9)
	probed.Denied, probed.Denials = 1, []debugapi.Denial{{Cause: "request_denied", Policy: "orders", Count: 1, Last: ago(3 * time.Hour)}}
	orders.calls(debugapi.OutboundEdge{Service: w.service("bank/ledger", map[string]string{"app": "ledger"}), Secured: used(12)})
	audited := ledger.serves(8080, orders, 12)
	audited.Audited, audited.LastAudited = 12, ago(10*time.Minute)
	orders.calls(debugapi.OutboundEdge{
		Service: w.service("default/kubernetes", nil), Plaintext: used(0),
		PlaintextEndpoints: []netip.AddrPort{netip.MustParseAddrPort("192.0.2.1:6443")},
	})
	return w
}

func pattern(t *testing.T, text string) Pattern {
	t.Helper()
	p, err := ParsePattern(text)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

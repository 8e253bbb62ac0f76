//go:build linux

package cluster

import (
	"context"
	_ "embed"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"net/netip"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/internal/inject"
)

// The full cluster. Services and endpoints are known by number.
const (
	fullServices         = 5000
	endpointsPerService  = 10
	servicesPerNamespace = 50
	podsPerNode          = 50

	servicePort  = 80
	endpointPort = 8000 // the controller has 8080 on the same node
)

var (
	firstEndpoint = netip.MustParsePrefix(endpointNetwork).Addr()
	firstService  = offset(netip.MustParsePrefix(serviceNetwork).Addr(), 256)
)

func number(ip netip.Addr) int { return int(binary.BigEndian.Uint32(ip.AsSlice())) }

func offset(ip netip.Addr, by int) netip.Addr {
	return netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, uint32(number(ip)+by))))
}

func serviceAddress(service int) netip.AddrPort {
	return netip.AddrPortFrom(offset(firstService, service), servicePort)
}

func endpointIP(endpoint int) netip.Addr { return offset(firstEndpoint, endpoint) }
func endpointNumber(ip netip.Addr) int   { return number(ip) - number(firstEndpoint) }

func namespaceOf(service int) string { return fmt.Sprint("team-", service/servicesPerNamespace) }
func serviceName(service int) string { return fmt.Sprint("service-", service) }
func nodeOf(endpoint int) string     { return fmt.Sprint("node-", endpoint/podsPerNode) }
func podUID(endpoint int) types.UID {
	return types.UID(fmt.Sprintf("00000000-0000-4000-8000-%012d", endpoint))
}

func podName(endpoint int) string {
	return fmt.Sprintf("%s-7c9d8f6b54-%05d", serviceName(endpoint/endpointsPerService), endpoint)
}

func meta(namespace, name string, labels map[string]string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: labels, UID: uuid.NewUUID(), CreationTimestamp: metav1.Now()}
}

func each(n int, build func(int) object) iter.Seq[object] {
	return func(yield func(object) bool) {
		for i := range n {
			if !yield(build(i)) {
				return
			}
		}
	}
}

// addServices adds the first n, with their namespaces and no endpoints.
func (c *cluster) addServices(ctx context.Context, n int) error {
	namespaces := each((n-1)/servicesPerNamespace+1, func(i int) object {
		return &corev1.Namespace{ObjectMeta: meta("", namespaceOf(i*servicesPerNamespace), nil)}
	})
	// The API server would otherwise make these one by one, as a repair.
	allocations := each(n, func(i int) object {
		labels := map[string]string{networkingv1.LabelIPAddressFamily: "IPv4", networkingv1.LabelManagedBy: "ipallocator.k8s.io"}
		return &networkingv1.IPAddress{
			ObjectMeta: meta("", serviceAddress(i).Addr().String(), labels),
			Spec:       networkingv1.IPAddressSpec{ParentRef: &networkingv1.ParentReference{Resource: "services", Namespace: namespaceOf(i), Name: serviceName(i)}},
		}
	})
	services := each(n, func(i int) object {
		ip, labels := serviceAddress(i).Addr().String(), map[string]string{"app.kubernetes.io/name": serviceName(i)}
		return &corev1.Service{ObjectMeta: meta(namespaceOf(i), serviceName(i), labels), Spec: corev1.ServiceSpec{
			Selector: labels, ClusterIP: ip, ClusterIPs: []string{ip},
			IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol}, IPFamilyPolicy: new(corev1.IPFamilyPolicySingleStack),
			Ports: []corev1.ServicePort{{Name: "http", Port: servicePort, TargetPort: intstr.FromInt32(endpointPort)}},
		}}
	})
	return errors.Join(
		c.restore(ctx, resource{corev1.SchemeGroupVersion, "namespaces", "namespaces"}, namespaces),
		c.restore(ctx, resource{networkingv1.SchemeGroupVersion, "ipaddresses", "ipaddresses"}, allocations),
		c.restore(ctx, resource{corev1.SchemeGroupVersion, "services", "services/specs"}, services),
	)
}

// newSlice lists count endpoints from first on, none of which is a pod.
func newSlice(service int, name string, first, count int) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta:  meta(namespaceOf(service), name, map[string]string{discoveryv1.LabelServiceName: serviceName(service)}),
		AddressType: discoveryv1.AddressTypeIPv4,
		Ports:       []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(endpointPort)), Protocol: new(corev1.ProtocolTCP)}},
	}
	for i := first; i < first+count; i++ {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses:  []string{endpointIP(i).String()},
			Conditions: discoveryv1.EndpointConditions{Ready: new(true), Serving: new(true), Terminating: new(false)},
			NodeName:   new(nodeOf(i)),
		})
	}
	return slice
}

// usualSlice is a Service's one slice in the full cluster, and has its name.
func usualSlice(service int) *discoveryv1.EndpointSlice {
	return newSlice(service, serviceName(service), service*endpointsPerService, endpointsPerService)
}

// sliceOfPods is usualSlice as Kubernetes writes it for the pods of addPods.
func sliceOfPods(service int) *discoveryv1.EndpointSlice {
	slice := usualSlice(service)
	slice.Labels[discoveryv1.LabelManagedBy] = "endpointslice-controller.k8s.io"
	for i := range slice.Endpoints {
		pod := service*endpointsPerService + i
		slice.Endpoints[i].Zone = new("zone-a")
		slice.Endpoints[i].TargetRef = &corev1.ObjectReference{Kind: "Pod", Namespace: slice.Namespace, Name: podName(pod), UID: podUID(pod)}
	}
	return slice
}

func (c *cluster) addSlices(ctx context.Context, n int, build func(int) *discoveryv1.EndpointSlice) error {
	return c.restore(ctx, resource{discoveryv1.SchemeGroupVersion, "endpointslices", "endpointslices"}, each(n, func(i int) object { return build(i) }))
}

// addPods adds the meshed pods of the first n Services, with their nodes and a
// service account for each Service.
func (c *cluster) addPods(ctx context.Context, services int) error {
	pod, err := c.modelPod(ctx)
	if err != nil {
		return fmt.Errorf("make the model pod: %w", err)
	}
	count := services * endpointsPerService
	nodes := each((count-1)/podsPerNode+1, func(i int) object {
		return &corev1.Node{ObjectMeta: meta("", nodeOf(i*podsPerNode), map[string]string{corev1.LabelTopologyZone: "zone-a"})}
	})
	accounts := each(services, func(i int) object {
		return &corev1.ServiceAccount{ObjectMeta: meta(namespaceOf(i), serviceName(i), nil)}
	})
	pods := each(count, func(i int) object {
		service, ip := i/endpointsPerService, endpointIP(i).String()
		pod.Namespace, pod.Name, pod.UID, pod.ResourceVersion = namespaceOf(service), podName(i), podUID(i), ""
		pod.Labels["app.kubernetes.io/name"] = serviceName(service)
		pod.Spec.ServiceAccountName, pod.Spec.DeprecatedServiceAccount, pod.Spec.NodeName = serviceName(service), serviceName(service), nodeOf(i)
		pod.Status.PodIP, pod.Status.PodIPs = ip, []corev1.PodIP{{IP: ip}}
		return pod
	})
	defer progress("%d pods of %d bytes are loaded", count, pod.Size())
	return errors.Join(
		c.restore(ctx, resource{corev1.SchemeGroupVersion, "nodes", "minions"}, nodes),
		c.restore(ctx, resource{corev1.SchemeGroupVersion, "serviceaccounts", "serviceaccounts"}, accounts),
		c.restore(ctx, resource{corev1.SchemeGroupVersion, "pods", "pods"}, pods),
	)
}

//go:embed pod.yaml
var podYAML []byte

// modelPod passes a pod through the injector and the API server, so that it is
// as large as a real one.
func (c *cluster) modelPod(ctx context.Context) (*corev1.Pod, error) {
	var plain, injected corev1.Pod
	files, err := c.controllerFiles(ctx)
	if err := errors.Join(err, yaml.Unmarshal(podYAML, &plain)); err != nil {
		return nil, err
	}
	config, err := inject.ParseConfig([]byte(files["sidecar.yaml"]), controllerAddress)
	if err != nil {
		return nil, err
	}
	result, err1 := inject.Pod(&plain, &corev1.Namespace{}, config)
	before, err2 := json.Marshal(&plain)
	operations, err3 := json.Marshal(result.Patch)
	patch, err4 := jsonpatch.DecodePatch(operations)
	after, err5 := patch.Apply(before)
	if err := errors.Join(err1, err2, err3, err4, err5, json.Unmarshal(after, &injected)); err != nil {
		return nil, err
	}

	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: plain.Spec.ServiceAccountName}}
	if _, err := c.api.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Create(ctx, account, metav1.CreateOptions{}); err != nil {
		return nil, err
	}
	pods := c.api.CoreV1().Pods(metav1.NamespaceDefault)
	pod, err := pods.Create(ctx, &injected, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	plain.Status.QOSClass = pod.Status.QOSClass
	pod.Status = plain.Status
	if pod, err = pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{}); err != nil {
		return nil, err
	}
	return pod, pods.Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0))
}

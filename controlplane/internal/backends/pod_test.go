package backends

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/spiffe/go-spiffe/v2/spiffeid"
	corev1 "k8s.io/api/core/v1"

	"github.com/weirmesh/weir/internal/inboundpolicy"
)

func TestPodIsMeshedByItsContainers(t *testing.T) {
	const (
		head = `{metadata: {namespace: shop, name: a, uid: u, labels: {weirmesh.io/injected: "true"}}, spec: {serviceAccountName: till,
			containers: [{name: app, image: app, ports: [{name: web, containerPort: 80, protocol: TCP}, {name: dns, containerPort: 53, protocol: UDP}]}], `
		sidecar = `initContainers: [{name: weir-init, args: [init, --skip-inbound-ports, "443"]}, {name: weir-proxy}]`
	)
	read := func(spec, phase string) *Pod {
		whole := decode[corev1.Pod](t, head+spec+"}, status: {phase: "+phase+", podIPs: [{ip: 10.0.0.1}, {ip: 'fd00::1'}]}}")
		return NewPod(whole, spiffeid.RequireTrustDomainFromString("example.test"))
	}
	pod := read(sidecar, "Running")
	if pod.IdentityAt(80) != "spiffe://example.test/ns/shop/sa/till" || pod.IdentityAt(443) != "" || len(pod.IPs) != 2 ||
		!reflect.DeepEqual(pod.Sidecar.Ports, []inboundpolicy.Port{{Name: "web", Number: 80}}) {
		t.Errorf("got %+v with %+v", pod, pod.Sidecar)
	}
	if pod := read("", "Running"); pod.Sidecar != nil {
		t.Error("a label alone makes a pod meshed")
	}
	if pod := read(sidecar, "Succeeded"); !pod.Finished || len(pod.IPs) > 0 {
		t.Errorf("a finished pod keeps %v", pod.IPs)
	}
}

func TestOnlyPodsThatAreAlikeShareASidecar(t *testing.T) {
	reduce := PodReducer(spiffeid.RequireTrustDomainFromString("example.test"))
	sidecar := func(account string, port, skipped int) *Sidecar {
		return reduce(decode[corev1.Pod](t, fmt.Sprintf(`{metadata: {namespace: shop}, spec: {serviceAccountName: %s,
			containers: [{name: app, ports: [{name: web, containerPort: %d, protocol: TCP}]}],
			initContainers: [{name: weir-init, args: [init, --skip-inbound-ports, "%d"]}, {name: weir-proxy}]}}`, account, port, skipped))).Sidecar
	}
	first := sidecar("till", 80, 443)
	if other := sidecar("safe", 80, 443); other.Identity != "spiffe://example.test/ns/shop/sa/safe" {
		t.Errorf("a pod of another account got %+v", other)
	}
	if sidecar("till", 80, 443) != first {
		t.Error("two pods of a workload do not share")
	}
	if other := sidecar("till", 81, 443); other.Ports[0].Number != 81 {
		t.Errorf("a pod with another port got %+v", other)
	}
	if other := sidecar("till", 81, 444); !other.Inbound.Takes(443) {
		t.Errorf("a pod that skips another port got %+v", other)
	}
}

func TestWorkloadsOfOneAccountKeepTheirOwnNames(t *testing.T) {
	reduce := PodReducer(spiffeid.RequireTrustDomainFromString("example.test"))
	pod := func(deployment string) *Pod {
		return reduce(decode[corev1.Pod](t, fmt.Sprintf(`{metadata: {namespace: shop, labels: {pod-template-hash: b7c},
			ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: %s-b7c, controller: true}]},
			spec: {initContainers: [{name: weir-init, args: [init]}, {name: weir-proxy}]}}`, deployment)))
	}
	till, safe := pod("till"), pod("safe")
	if till.Workload().Name != "till" || safe.Workload().Name != "safe" || safe.Workload().Kind != "Deployment" || pod("till").Sidecar != till.Sidecar {
		t.Errorf("the sidecars are %+v and %+v, or the pods of one workload do not share", till.Sidecar, safe.Sidecar)
	}
}

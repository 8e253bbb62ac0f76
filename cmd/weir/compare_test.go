package main

import (
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/internal/debugapi"
)

func TestEachDifferenceFromTheEndpointSlicesIsNamed(t *testing.T) {
	var cluster struct {
		Service corev1.Service
		Slices  []discoveryv1.EndpointSlice
	}
	if err := yaml.UnmarshalStrict([]byte(`
service: {spec: {clusterIPs: [10.96.0.1], ports: [{name: web, port: 80, protocol: TCP}]}}
slices:
- ports: [{name: other, port: 9}, {name: web, port: 8080}]
  endpoints:
  - {addresses: [10.0.0.1]}
  - {addresses: [10.0.0.2], conditions: {ready: false}}
  - {addresses: [10.0.0.3], targetRef: {name: new, uid: new}}
  - {addresses: [10.0.0.5]}
  - {addresses: [10.0.0.6], conditions: {ready: false}}
  - {addresses: ["fd00::1"]}
`), &cluster); err != nil {
		t.Fatal(err)
	}
	address := debugapi.Address{Address: netip.MustParseAddrPort("10.96.0.1:80")}
	for i := range byte(4) {
		address.Endpoints = append(address.Endpoints, debugapi.Endpoint{Address: netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 0, 0, i + 1}), 8080), UID: "old"})
	}
	report := serviceReport{Pods: map[netip.AddrPort]string{}}
	report.Port, report.Addresses = 80, []debugapi.Address{address, {Address: netip.MustParseAddrPort("10.0.0.6:8080")}}
	report.compare(&cluster.Service, cluster.Slices)
	if want := []string{
		"10.0.0.2:8080 is in the sidecar, but not ready in the EndpointSlices.",
		"10.0.0.3:8080 (new) is another pod in the sidecar than in the EndpointSlices.",
		"10.0.0.4:8080 is in the sidecar, but not in the EndpointSlices.",
		"10.0.0.5:8080 is ready in the EndpointSlices, but not in the sidecar.",
	}; !slices.Equal(report.Differences, want) {
		t.Errorf("got %q", report.Differences)
	}
}

package main

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"
)

// compare names the endpoints' pods, and notes where the sidecar and Kubernetes differ.
func (s *serviceReport) compare(service *corev1.Service, published []discoveryv1.EndpointSlice) {
	listed := listedEndpoints(service, s.Port, published)
	for address, e := range listed {
		if e.TargetRef != nil {
			s.Pods[address] = e.TargetRef.Name
		}
	}
	differs := func(address netip.AddrPort, how string) {
		name := address.String()
		if pod := s.Pods[address]; pod != "" {
			name = fmt.Sprintf("%s (%s)", name, pod)
		}
		s.Differences = append(s.Differences, name+" "+how+".")
	}
	nodeLocal := ptr.Deref(service.Spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal
	for _, a := range s.Addresses {
		if a.Address.IsValid() && !slices.Contains(service.Spec.ClusterIPs, a.Address.Addr().String()) {
			continue // a pod's own address leads to that pod, ready or not
		}
		unused := maps.Clone(listed)
		for _, used := range a.Endpoints {
			delete(unused, used.Address)
			switch e := listed[used.Address]; {
			case e == nil:
				differs(used.Address, "is in the sidecar, but not in the EndpointSlices")
			case !ready(e):
				differs(used.Address, "is in the sidecar, but not ready in the EndpointSlices")
			case e.TargetRef != nil && used.UID != "" && used.UID != string(e.TargetRef.UID):
				differs(used.Address, "is another pod in the sidecar than in the EndpointSlices")
			}
		}
		for _, address := range slices.SortedFunc(maps.Keys(unused), netip.AddrPort.Compare) {
			switch e := unused[address]; {
			case !ready(e) || address.Addr().Is4() != a.Address.Addr().Is4():
			case nodeLocal || e.Hints != nil:
				differs(address, "is ready, but not in the sidecar, which the Service's traffic policy or distribution may explain")
			default:
				differs(address, "is ready in the EndpointSlices, but not in the sidecar")
			}
		}
	}
}

func ready(e *discoveryv1.Endpoint) bool { return ptr.Deref(e.Conditions.Ready, true) }

// listedEndpoints returns the endpoints of one TCP port of a Service.
func listedEndpoints(service *corev1.Service, port uint16, published []discoveryv1.EndpointSlice) map[netip.AddrPort]*discoveryv1.Endpoint {
	listed := map[netip.AddrPort]*discoveryv1.Endpoint{}
	at := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == int32(port) && p.Protocol == corev1.ProtocolTCP })
	if at < 0 {
		return listed
	}
	for _, slice := range published {
		for _, p := range slice.Ports {
			if p.Port == nil || ptr.Deref(p.Name, "") != service.Spec.Ports[at].Name {
				continue
			}
			for _, e := range slice.Endpoints {
				// The API demands a first address, and gives later ones no meaning.
				ip, err := netip.ParseAddr(e.Addresses[0])
				// An endpoint may be in two slices while it moves.
				if address := netip.AddrPortFrom(ip, uint16(*p.Port)); err == nil && (listed[address] == nil || ready(&e)) {
					listed[address] = &e
				}
			}
		}
	}
	return listed
}

package backends

import (
	"cmp"
	"net/netip"

	"k8s.io/apimachinery/pkg/types"

	"github.com/weirmesh/weir/endpoints"
)

// Direct is an endpoint that a caller dials by its own address, and the
// Service port whose protocol and policy it gets.
type Direct struct {
	Service *ServiceInfo
	Port    Port
	Member  *Member

	hasPolicy bool
}

// FindDirect looks for addr in slices, whatever its readiness. Among several
// Services it prefers one that knows the address as a live pod, then one that
// declares a protocol, then one with a policy, then the oldest, so that a new
// Service cannot take the address.
func FindDirect(addr netip.AddrPort, slices []*Slice, services func(types.NamespacedName) *ServiceInfo, hasPolicy func(*ServiceInfo, Port) bool) (Direct, bool) {
	var best Direct
	for _, slice := range slices {
		service := services(slice.Service)
		if service == nil || service.Foreign {
			continue
		}
		for _, port := range service.Ports {
			if number, ok := slice.Ports[port.Name]; !ok || number != addr.Port() {
				continue
			}
			d := Direct{Service: service, Port: port, hasPolicy: hasPolicy(service, port)}
			for i := range slice.Members {
				d.Member = &slice.Members[i]
				if d.Member.IP == addr.Addr() && (best.Member == nil || compareDirect(d, best) < 0) {
					best = d
				}
			}
		}
	}
	return best, best.Member != nil
}

// Declared returns the protocols that a namespace's Services declare for the
// ports of slices. Where they differ, the oldest Service holds.
func Declared(namespace string, slices []*Slice, services func(types.NamespacedName) *ServiceInfo) map[uint16]endpoints.Protocol {
	protocols, by := map[uint16]endpoints.Protocol{}, map[uint16]*ServiceInfo{}
	for _, slice := range slices {
		service := services(slice.Service)
		if service == nil || service.Foreign || service.Name.Namespace != namespace {
			continue
		}
		for _, port := range service.Ports {
			number, ok := slice.Ports[port.Name]
			if ok && port.Protocol != endpoints.ProtocolAuto && (by[number] == nil || CompareAge(service, by[number]) < 0) {
				protocols[number], by[number] = port.Protocol, service
			}
		}
	}
	return protocols
}

// CompareAge orders Services, the oldest first.
func CompareAge(a, b *ServiceInfo) int {
	return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Name.Namespace, b.Name.Namespace), cmp.Compare(a.Name.Name, b.Name.Name))
}

func compareDirect(a, b Direct) int {
	return cmp.Or(
		trueFirst(a.Member.UID != "", b.Member.UID != ""),
		// Slices learn one by one that a pod terminates, which is no reason to
		// move it between Services.
		trueFirst(!a.Member.Terminating || a.Member.UID == b.Member.UID, !b.Member.Terminating || a.Member.UID == b.Member.UID),
		trueFirst(!a.Member.Unverified, !b.Member.Unverified),
		trueFirst(a.Port.Protocol != endpoints.ProtocolAuto, b.Port.Protocol != endpoints.ProtocolAuto),
		trueFirst(a.hasPolicy, b.hasPolicy),
		CompareAge(a.Service, b.Service),
		cmp.Compare(a.Port.Number, b.Port.Number),
		compareMembers(a.Member, b.Member),
	)
}

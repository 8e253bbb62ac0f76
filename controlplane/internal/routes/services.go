package routes

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/endpoints"
)

// Services looks a Service up. It gives nil for one that is missing or of the type ExternalName.
type Services func(types.NamespacedName) (_ *backends.ServiceInfo, externalName bool)

// reasonUnsupportedParent is Weir's own: the specification has none for a parent that is there but takes no routes.
const reasonUnsupportedParent gatewayv1.RouteConditionReason = "UnsupportedParent"

func problemf(reason gatewayv1.RouteConditionReason, format string, args ...any) *problem {
	return &problem{reason: reason, sentence: fmt.Sprintf(format, args...)}
}

// parentPorts returns the ports that a parent reference selects, or why there are none.
func (services Services) parentPorts(route *Spec, ref gatewayv1.ParentReference) (ports []uint16, _ *problem) {
	name := route.serviceOf(ref)
	service, externalName := services(name)
	switch {
	case !isCore(groupOf(ref)):
		return nil, problemf(gatewayv1.RouteReasonNoMatchingParent, `A parent that is a Service needs group: "", since the default is %s.`, gatewayv1.GroupName)
	case externalName:
		return nil, problemf(reasonUnsupportedParent, "The Service %q is of the type ExternalName, so it has no address that routes could apply at.", name)
	case service == nil:
		return nil, problemf(gatewayv1.RouteReasonNoMatchingParent, "There is no Service %q.", name)
	case len(service.ClusterIPs) == 0:
		return nil, problemf(reasonUnsupportedParent, "The Service %q is headless, so it has no address that routes could apply at.", name)
	case service.Foreign:
		return nil, problemf(reasonUnsupportedParent, "The Service %q is labelled for a proxy other than kube-proxy.", name)
	}
	var tunnelled uint16
	for _, port := range service.Ports {
		switch {
		case ref.Port != nil && *ref.Port != int32(port.Number), ref.SectionName != nil && string(*ref.SectionName) != port.Name:
		case port.Protocol == endpoints.ProtocolTCP:
			tunnelled = port.Number
		default:
			ports = append(ports, port.Number)
		}
	}
	switch {
	case len(ports) > 0:
		return ports, nil
	case tunnelled != 0:
		return nil, notHTTP(name, tunnelled)
	}
	return nil, problemf(gatewayv1.RouteReasonNoMatchingParent, "The Service %q has no TCP port%s.", name, describePort(ref))
}

func describePort(ref gatewayv1.ParentReference) (text string) {
	if ref.Port != nil {
		text = fmt.Sprintf(" %d", *ref.Port)
	}
	if ref.SectionName != nil {
		text += fmt.Sprintf(" named %q", *ref.SectionName)
	}
	return text
}

func notHTTP(name types.NamespacedName, port uint16) *problem {
	return problemf(gatewayv1.RouteReasonUnsupportedProtocol, "Port %d of the Service %q has an appProtocol that is not plaintext HTTP.", port, name)
}

// checkBackend returns why no request can be sent to a port of a Service, or nil.
func (services Services) checkBackend(id endpoints.ServiceID) *problem {
	name := nameOf(id)
	service, externalName := services(name)
	switch {
	case externalName:
		return problemf(gatewayv1.RouteReasonInvalidKind, "The Service %q is of the type ExternalName, which cannot be a backend.", name)
	case service == nil:
		return problemf(gatewayv1.RouteReasonBackendNotFound, "There is no Service %q.", name)
	}
	switch i := slices.IndexFunc(service.Ports, func(p backends.Port) bool { return p.Number == id.Port }); {
	case i < 0:
		return problemf(gatewayv1.RouteReasonBackendNotFound, "The Service %q has no TCP port %d.", name, id.Port)
	case service.Ports[i].Protocol == endpoints.ProtocolTCP:
		return notHTTP(name, id.Port)
	}
	return nil
}

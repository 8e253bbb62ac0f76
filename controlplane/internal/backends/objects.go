// Package backends decides which endpoints serve a Service's port, by the rules
// that kube-proxy follows. It does no I/O and takes no locks.
//
// Each slice gives the number of a port, which is matched by name. An unset ready or serving condition is true.
// An address in several slices counts once, and a pod that is not terminating wins it. [Set.Choose] then picks
// among the endpoints for a caller, whose node comes from its token and whose zone from that Node's label.
//
// "internalTrafficPolicy: Local" applies only to cluster IPs. Under "externalTrafficPolicy: Local", another node's
// port prefers that node's ready endpoints. A caller outside loadBalancerSourceRanges gets no endpoints at the load
// balancer's IP.
//
// An endpoint is an address and a pod's UID, so a pod that reuses an IP starts with a new pool and health record.
// It has an identity if its Pod has Weir's containers and does not skip the port. Labels and annotations play no
// part in that, since they can be edited.
package backends

import (
	"iter"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	netutils "k8s.io/utils/net"
	"k8s.io/utils/ptr"

	"github.com/weirmesh/weir/endpoints"
)

// labelServiceProxyName hands a Service to a proxy other than kube-proxy, whose
// rules Weir cannot know.
const labelServiceProxyName = "service.kubernetes.io/service-proxy-name"

// sliceController is the part of Kubernetes that lists the pods that a Service selects.
const sliceController = "endpointslice-controller.k8s.io"

// ServiceInfo is what routing needs of a Kubernetes Service. It is immutable.
type ServiceInfo struct {
	Name       types.NamespacedName
	Created    time.Time
	ClusterIPs []netip.Addr // none if headless
	IPv6       bool         // its first IP family
	Ports      []Port       // TCP only
	NodeLocal  bool         // internalTrafficPolicy: Local
	Affinity   time.Duration
	// Foreign says that a proxy other than kube-proxy serves it.
	Foreign bool

	ExternalIPs []netip.Addr
	// BalancerIPs are those of its load balancer that kube-proxy answers for.
	BalancerIPs []netip.Addr
	// SourceRanges, if there are any, hold the only callers of BalancerIPs.
	SourceRanges    []netip.Prefix
	ExternalLocal   bool   // externalTrafficPolicy: Local
	HealthCheckPort uint16 // where kube-proxy itself listens on each node, or 0
}

// Port is one port of a Service.
type Port struct {
	Name     string
	Number   uint16
	NodePort uint16 // or 0
	Protocol endpoints.Protocol
}

// NewServiceInfo returns nil for a Service that creates no route.
func NewServiceInfo(from *corev1.Service) *ServiceInfo {
	if from.Spec.Type == corev1.ServiceTypeExternalName {
		return nil
	}
	_, foreign := from.Labels[labelServiceProxyName]
	s := &ServiceInfo{
		Name:            types.NamespacedName{Namespace: from.Namespace, Name: from.Name},
		Created:         from.CreationTimestamp.UTC(),
		NodeLocal:       ptr.Deref(from.Spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal,
		Affinity:        affinity(&from.Spec),
		Foreign:         foreign,
		ClusterIPs:      parseIPs(from.Spec.ClusterIPs), // not "None"
		IPv6:            len(from.Spec.IPFamilies) > 0 && from.Spec.IPFamilies[0] == corev1.IPv6Protocol,
		SourceRanges:    ParsePrefixes(from.Spec.LoadBalancerSourceRanges),
		ExternalLocal:   from.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal,
		HealthCheckPort: portNumber(from.Spec.HealthCheckNodePort),
	}
	// kube-proxy serves a Service only in the families of its cluster IPs.
	unserved := func(ip netip.Addr) bool { return !s.HasFamilyOf(ip) }
	s.ExternalIPs = slices.DeleteFunc(parseIPs(from.Spec.ExternalIPs), unserved)
	s.BalancerIPs = slices.DeleteFunc(balancerIPs(from), unserved)
	for _, p := range from.Spec.Ports {
		if p.Protocol == corev1.ProtocolTCP {
			s.Ports = append(s.Ports, Port{
				Name: p.Name, Number: portNumber(p.Port), NodePort: portNumber(p.NodePort), Protocol: protocol(ptr.Deref(p.AppProtocol, "")),
			})
		}
	}
	return s
}

// FirstFamily returns the unspecified address of the Service's first IP family.
func (s *ServiceInfo) FirstFamily() netip.Addr {
	if s.IPv6 {
		return netip.IPv6Unspecified()
	}
	return netip.IPv4Unspecified()
}

// HasFamilyOf reports whether the Service has a cluster IP in ip's family.
func (s *ServiceInfo) HasFamilyOf(ip netip.Addr) bool {
	return slices.ContainsFunc(s.ClusterIPs, func(own netip.Addr) bool { return own.Is4() == ip.Is4() })
}

// balancerIPs leaves out a load balancer that asks for pods' traffic to pass
// through it, as one does that ends TLS or adds the PROXY protocol.
func balancerIPs(from *corev1.Service) (ips []netip.Addr) {
	for _, ingress := range from.Status.LoadBalancer.Ingress {
		if ip, ok := parseIP(ingress.IP); ok && ptr.Deref(ingress.IPMode, "") != corev1.LoadBalancerIPModeProxy {
			ips = append(ips, ip)
		}
	}
	return ips
}

func affinity(spec *corev1.ServiceSpec) time.Duration {
	if spec.SessionAffinity != corev1.ServiceAffinityClientIP {
		return 0
	}
	seconds := corev1.DefaultClientIPServiceAffinitySeconds
	if c := spec.SessionAffinityConfig; c != nil && c.ClientIP != nil {
		seconds = ptr.Deref(c.ClientIP.TimeoutSeconds, seconds)
	}
	return time.Duration(seconds) * time.Second
}

// protocol reads an appProtocol. Whatever is not known to be plaintext HTTP is
// tunnelled, since the user has said that it is something else.
func protocol(appProtocol string) endpoints.Protocol {
	switch strings.ToLower(appProtocol) {
	case "":
		return endpoints.ProtocolAuto
	case "http", "ws", "kubernetes.io/ws":
		return endpoints.ProtocolHTTP
	case "http2", "h2c", "grpc", "kubernetes.io/h2c":
		return endpoints.ProtocolHTTP2
	default:
		return endpoints.ProtocolTCP
	}
}

// Slice is what routing needs of an EndpointSlice. It is immutable.
type Slice struct {
	Name    types.NamespacedName // set by whoever keeps it
	OfPods  bool                 // Kubernetes keeps it, from the Service's selector
	Service types.NamespacedName
	Ports   map[string]uint16 // TCP only, by the name of the Service's port
	Members []Member
}

// Member is one endpoint of a slice, with unset conditions resolved.
type Member struct {
	IP          netip.Addr
	Ready       bool
	Serving     bool
	Terminating bool
	UID         string // empty unless it is a pod
	Node        string
	ForZones    []string
	ForNodes    []string

	// Set by [Slice.WithPods].
	Pod        *Pod // nil if no known pod has the IP
	Unverified bool // it may be meshed, so sidecars must not hear of it
}

// Endpoint returns the member as the server at one of its addresses.
func (m *Member) Endpoint(addr netip.AddrPort) endpoints.Endpoint {
	identity := m.Pod.IdentityAt(addr.Port())
	return endpoints.Endpoint{Address: addr, UID: m.UID, Identity: identity, UnmeshedPod: identity == "" && m.Pod != nil && !m.Pod.HostNetwork}
}

// All yields the members.
func (s *Slice) All() iter.Seq[*Member] { return s.Without(nil) }

// Without yields the members that other does not have just so, behind the same
// Service and ports. Either slice may be nil.
func (s *Slice) Without(other *Slice) iter.Seq[*Member] {
	return func(yield func(*Member) bool) {
		if s == nil {
			return
		}
		var others map[netip.Addr]*Member
		if other != nil && other.Service == s.Service && maps.Equal(other.Ports, s.Ports) {
			others = make(map[netip.Addr]*Member, len(other.Members))
			for i := range other.Members {
				others[other.Members[i].IP] = &other.Members[i]
			}
		}
		for i := range s.Members {
			m := &s.Members[i]
			if same := others[m.IP]; same != nil && same.Pod == m.Pod && compareMembers(same, m) == 0 {
				continue
			}
			if !yield(m) {
				return
			}
		}
	}
}

// NewSlice returns nil for a slice that belongs to no Service or holds names
// in place of addresses.
func NewSlice(from *discoveryv1.EndpointSlice) *Slice {
	service := from.Labels[discoveryv1.LabelServiceName]
	if service == "" || from.AddressType == discoveryv1.AddressTypeFQDN {
		return nil
	}
	s := &Slice{
		OfPods:  from.Labels[discoveryv1.LabelManagedBy] == sliceController,
		Service: types.NamespacedName{Namespace: from.Namespace, Name: service},
		Ports:   make(map[string]uint16, len(from.Ports)),
		Members: make([]Member, 0, len(from.Endpoints)),
	}
	for _, p := range from.Ports {
		number := portNumber(ptr.Deref(p.Port, 0))
		if number != 0 && ptr.Deref(p.Protocol, corev1.ProtocolTCP) == corev1.ProtocolTCP {
			s.Ports[ptr.Deref(p.Name, "")] = number
		}
	}
	for i := range from.Endpoints {
		if m, ok := newMember(&from.Endpoints[i]); ok {
			s.Members = append(s.Members, m)
		}
	}
	return s
}

func newMember(from *discoveryv1.Endpoint) (Member, bool) {
	if len(from.Addresses) == 0 {
		return Member{}, false
	}
	ip, ok := parseIP(from.Addresses[0]) // the API gives later addresses no meaning
	m := Member{
		IP:          ip,
		Ready:       ptr.Deref(from.Conditions.Ready, true),
		Serving:     ptr.Deref(from.Conditions.Serving, true),
		Terminating: ptr.Deref(from.Conditions.Terminating, false),
		Node:        unique.Make(ptr.Deref(from.NodeName, "")).Value(),
	}
	if ref := from.TargetRef; ref != nil && ref.Kind == "Pod" {
		m.UID = string(ref.UID)
	}
	if from.Hints != nil {
		for _, zone := range from.Hints.ForZones {
			m.ForZones = append(m.ForZones, zone.Name)
		}
		for _, node := range from.Hints.ForNodes {
			m.ForNodes = append(m.ForNodes, node.Name)
		}
	}
	return m, ok
}

// parseIP accepts the leading zeros that older API servers let through.
func parseIP(text string) (netip.Addr, bool) {
	ip, ok := netip.AddrFromSlice(netutils.ParseIPSloppy(text))
	return ip.Unmap(), ok
}

func parseIPs(texts []string) (ips []netip.Addr) {
	for _, text := range texts {
		if ip, ok := parseIP(text); ok {
			ips = append(ips, ip)
		}
	}
	return ips
}

// ParsePrefixes reads networks that the API server has validated, which may have
// leading zeros, host bits and spaces around them.
func ParsePrefixes(texts []string) (prefixes []netip.Prefix) {
	for _, text := range texts {
		if _, network, err := netutils.ParseCIDRSloppy(strings.TrimSpace(text)); err == nil {
			if prefix, err := netip.ParsePrefix(network.String()); err == nil {
				prefixes = append(prefixes, prefix)
			}
		}
	}
	return prefixes
}

// portNumber returns 0 for a number out of range, which a slice may hold.
func portNumber(n int32) uint16 {
	if n < 0 || n > math.MaxUint16 {
		return 0
	}
	return uint16(n)
}

package backends

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Node is what routing needs of a Node. It is immutable.
type Node struct {
	Name, Zone string
	// PodRanges is empty where the network does not take pods' IPs from Kubernetes.
	PodRanges []netip.Prefix
	// IPs has the first two of each pod range too, which many networks give to
	// the node's own bridge or tunnel. Others give them to pods.
	IPs []netip.Addr
}

// NewNode reduces a Node.
func NewNode(from *corev1.Node) *Node {
	n := &Node{Name: from.Name, Zone: from.Labels[corev1.LabelTopologyZone], PodRanges: ParsePrefixes(from.Spec.PodCIDRs)}
	for _, address := range from.Status.Addresses {
		if ip, ok := parseIP(address.Address); ok { // not a name
			n.IPs = append(n.IPs, ip)
		}
	}
	for _, pods := range n.PodRanges {
		n.IPs = append(n.IPs, pods.Addr(), pods.Addr().Next())
	}
	slices.SortFunc(n.IPs, netip.Addr.Compare)
	n.IPs = slices.Compact(n.IPs)
	return n
}

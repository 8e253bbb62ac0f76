package catalog

import (
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/weirmesh/weir/controlplane/internal/backends"
)

// SetPod adds or replaces a Pod, or removes it if next is nil. It costs the size
// of the slices that list the pod's IPs.
func (c *Catalog) SetPod(name types.NamespacedName, next *backends.Pod) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old, changed := c.pods.update(name, next)
	if !changed {
		return
	}
	c.networks.ReplacePod(old, next)
	var ips []netip.Addr
	for _, pod := range present(old, next) {
		ips = append(ips, pod.IPs...)
		if node := c.node(pod.Node); node != nil && len(pod.HostPorts) > 0 {
			c.resolveIPs(node.IPs...)
		}
	}
	slices.SortFunc(ips, netip.Addr.Compare)
	for _, ip := range slices.Compact(ips) {
		for _, slice := range c.slicesByIP.find(ip) {
			c.setSlice(slice.Name, slice)
		}
		c.resolveIPs(ip)
		c.withdrawConfirmations(ip)
	}
	c.replaceStarting(old, next)
	for _, s := range c.sessionsByPod[name] {
		s.relocate()
	}
	c.reviewInbound(name)
	c.reviewNetworks()
}

// Pod returns nil for a pod that is not known.
func (c *Catalog) Pod(name types.NamespacedName, uid string) *backends.Pod {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pod(name, uid)
}

func (c *Catalog) pod(name types.NamespacedName, uid string) *backends.Pod {
	if pod := c.pods.get(name); pod != nil && pod.UID == uid {
		return pod
	}
	return nil
}

// PodsIn returns the pods of a namespace.
func (c *Catalog) PodsIn(name string) []*backends.Pod {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pods.in(name)
}

// podsAt returns the pods that report an IP.
func (c *Catalog) podsAt(ip netip.Addr) []*backends.Pod { return c.podsByIP.find(ip) }

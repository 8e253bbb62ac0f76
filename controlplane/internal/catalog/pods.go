package catalog

import (
	"net/netip"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/weirmesh/weir/controlplane/internal/backends"
)

// SetPod adds or replaces a Pod, or removes it if next is nil. It costs the size
// of the slices that list the pod's IPs.
func (c *Catalog) SetPod(name types.NamespacedName, next *backends.Pod) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.pods[name]
	if reflect.DeepEqual(old, next) {
		return
	}
	var ips []netip.Addr
	if old != nil {
		delete(c.pods, name)
		for _, ip := range old.IPs {
			unindex(c.podsByIP, ip, old)
		}
		ips = append(ips, old.IPs...)
	}
	if next != nil {
		c.pods[name] = next
		for _, ip := range next.IPs {
			c.podsByIP[ip] = append(c.podsByIP[ip], next)
		}
		ips = append(ips, next.IPs...)
	}
	c.networks.ReplacePod(old, next)
	c.replaceHostPorts(old, next)
	slices.SortFunc(ips, netip.Addr.Compare)
	for _, ip := range slices.Compact(ips) {
		for _, slice := range slices.Clone(c.slicesByIP[ip]) {
			c.setSlice(slice.Name, slice)
		}
		c.resolveIP(ip)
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
	if pod := c.pods[name]; pod != nil && pod.UID == uid {
		return pod
	}
	return nil
}

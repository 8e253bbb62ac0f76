package catalog

import (
	"net/netip"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/controlplane/internal/policy"
	"github.com/weirmesh/weir/endpoints"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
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
	slices.SortFunc(ips, netip.Addr.Compare)
	for _, ip := range slices.Compact(ips) {
		for _, slice := range slices.Clone(c.slicesByIP[ip]) {
			c.setSlice(slice.Name, slice)
		}
		c.resolveIP(ip)
	}
	c.reviewInbound(name)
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

// resolveDirect is for an address that is no cluster IP.
func (c *Catalog) resolveDirect(t *topic) {
	ip, port := t.address.Addr(), t.address.Port()
	owner := backends.Owner(c.podsByIP[ip])
	d, listed := backends.FindDirect(t.address, c.slicesByIP[ip], c.services, c.hasPolicy)
	if listed && d.Member.Terminating && owner != nil && !owner.Terminating && owner.UID != d.Member.UID {
		listed = false // the IP has passed on
	}
	switch {
	case listed && d.Member.Withheld:
		t.leadTo(c.describe(d.Service, d.Port), nil)
	case listed:
		t.leadTo(c.describe(d.Service, d.Port), encode(d.Member.Endpoint(t.address)))
	case owner.IdentityAt(port) != "":
		t.leadTo(c.describeUnlisted(owner.Name.Namespace), encode(endpoints.Endpoint{Address: t.address, UID: owner.UID, Identity: owner.IdentityAt(port)}))
	default:
		t.leadTo(nil, nil)
	}
}

// describeUnlisted is for a meshed pod's port that no Service lists. It is a
// tunnel like any to an unknown address, but for the TLS.
func (c *Catalog) describeUnlisted(namespace string) *discoveryv1.Service {
	return &discoveryv1.Service{
		Namespace: namespace,
		Protocol:  discoveryv1.Protocol_PROTOCOL_TCP,
		Policy: c.encodePolicy(policy.Layer{
			Origin:   "a port that no Service lists",
			Settings: []endpoints.Setting{{Field: "timeouts.connect", Value: "0s"}},
		}),
	}
}

package catalog

import (
	"net/netip"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weirmesh/weir/controlplane/internal/backends"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
)

// minKeptSnapshot spares the memory of the many small ones, which are quick to
// make again. It must be positive, for an empty group has no delta to evict it.
const minKeptSnapshot = 32

// host is an IP or, if byName is set, the name of a Service.
type host struct {
	ip      netip.Addr
	byName  bool
	service types.NamespacedName
}

// topic is a subscribed port of a host. Its wire messages are shared between
// streams and never change once made.
type topic struct {
	host        host
	port        uint16
	subscribers map[*subscription]struct{}
	description *discoveryv1.Service // nil for an address that is no service
	doubt       discoveryv1.Doubt    // of such an address
	unmeshedPod bool                 // such an address is a pod's

	// For an endpoint's own address:
	direct *discoveryv1.Endpoint

	// For a Service's address:
	balanced  *backends.ServiceInfo
	set       *backends.Set
	snapshots map[backends.Group][]*discoveryv1.Endpoint // made on demand
}

// address is not valid for a Service's name.
func (t *topic) address() netip.AddrPort { return netip.AddrPortFrom(t.host.ip, t.port) }

// leadTo points the topic at one endpoint, or at a service that has none.
func (t *topic) leadTo(description *discoveryv1.Service, direct *discoveryv1.Endpoint) {
	t.point(description, direct, noDoubt, false)
}

// leadNowhere points the topic at no service.
func (t *topic) leadNowhere(doubt discoveryv1.Doubt) { t.point(nil, nil, doubt, false) }

// leadToUnmeshedPod is leadNowhere for a port of a pod that no sidecar takes.
func (t *topic) leadToUnmeshedPod(doubt discoveryv1.Doubt) { t.point(nil, nil, doubt, true) }

func (t *topic) point(description *discoveryv1.Service, direct *discoveryv1.Endpoint, doubt discoveryv1.Doubt, unmeshedPod bool) {
	if t.set == nil && t.doubt == doubt && t.unmeshedPod == unmeshedPod && proto.Equal(t.description, description) && proto.Equal(t.direct, direct) {
		return
	}
	t.description, t.direct, t.doubt, t.unmeshedPod = description, direct, doubt, unmeshedPod
	t.balanced, t.set, t.snapshots = nil, nil, nil
	t.resend()
}

func (t *topic) balanceOver(service *backends.ServiceInfo, description *discoveryv1.Service, set *backends.Set) {
	t.description, t.direct, t.doubt, t.unmeshedPod = description, nil, noDoubt, false
	t.balanced, t.set, t.snapshots = service, set, map[backends.Group][]*discoveryv1.Endpoint{}
	t.resend()
}

func (t *topic) redescribe(description *discoveryv1.Service) {
	if !proto.Equal(t.description, description) {
		t.description = description
		t.resend()
	}
}

func (t *topic) resend() {
	for sub := range t.subscribers {
		sub.confirmed = false
		sub.needSnapshot()
	}
}

// apply passes on a change of the set. Even one with no delta can alter which
// group a subscriber should use, by giving the last endpoint its hint.
func (t *topic) apply(deltas map[backends.Group]backends.Delta) {
	changes := make(map[backends.Group]*change, len(deltas))
	for group, delta := range deltas {
		changes[group] = newChange(delta)
		delete(t.snapshots, group)
	}
	for sub := range t.subscribers {
		sub.follow(changes)
	}
}

func (t *topic) snapshot(group backends.Group) []*discoveryv1.Endpoint {
	if t.direct != nil {
		return []*discoveryv1.Endpoint{t.direct}
	}
	if t.set == nil {
		return nil
	}
	snapshot, ok := t.snapshots[group]
	if !ok {
		snapshot = encodeAll(t.set.Members(group))
		if len(snapshot) >= minKeptSnapshot {
			t.snapshots[group] = snapshot
		}
	}
	return snapshot
}

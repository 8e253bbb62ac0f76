package redirect

import (
	"net/netip"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/netpoll"
)

// A sidecar's news that a pod is unmeshed may be out of date: it may be cut off from the controller, perhaps
// without knowing it yet, and a meshed pod may have been given the IP since. Only that pod can tell. So a
// plaintext dial to a pod has a hop limit of its own, and a meshed pod's rules refuse such a SYN as if
// nothing listened. No byte is sent, and a pod that is still unmeshed sees an ordinary connection.
//
// The hop limit takes no capability to set, and passes NAT, overlays and NetworkPolicies. It is only for
// the cluster's own pods: another host may rightly pass a connection on to a meshed pod, as a load
// balancer does, or be a meshed pod of another cluster.
//
// Sidecars meet the rules of other releases, so these numbers must not change.
const (
	// unmeshedHopLimit is far from what is left of the usual ones, which are 64, 128 and 255.
	unmeshedHopLimit = 160
	// maxHopsBetweenPods allows for the routers between two nodes.
	maxHopsBetweenPods = 15
)

// DialUnmeshed is [netpoll.Loop.Dial] for a pod's port that no sidecar was last known to take.
// The dial is refused if one does.
func DialUnmeshed(loop *netpoll.Loop, to netip.AddrPort, h netpoll.Handler) (*netpoll.Conn, error) {
	control := markUnmeshedIPv6
	if to.Addr().Is4() {
		control = markUnmeshedIPv4
	}
	return netpoll.Dialer{Control: control}.Dial(loop, to, h)
}

func markUnmeshedIPv4(fd int) error {
	return netpoll.SetOption(fd, unix.IPPROTO_IP, unix.IP_TTL, unmeshedHopLimit)
}

func markUnmeshedIPv6(fd int) error {
	return netpoll.SetOption(fd, unix.IPPROTO_IPV6, unix.IPV6_UNICAST_HOPS, unmeshedHopLimit)
}

func refuseDialsToUnmeshed() (rules []rule) {
	for _, f := range families {
		marked := match{
			&expr.Payload{DestRegister: register, Base: expr.PayloadBaseNetworkHeader, Offset: f.hopLimit, Len: 1},
			&expr.Range{Op: expr.CmpOpEq, Register: register, FromData: []byte{unmeshedHopLimit - maxHopsBetweenPods}, ToData: []byte{unmeshedHopLimit}},
		}
		rules = append(rules, redirect(all(f.matches(), isTCP(), marked), closedPort))
	}
	return rules
}

package outbound

import (
	"net/netip"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/accept"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

// refusalTargetLife is how long a refusalTarget takes new callers, and then how long the
// last of them has to ask.
const refusalTargetLife = time.Second

// refusalTarget is the destination of callers that are refused, so that one that speaks HTTP
// is told why. It soon loses its route, which closes its callers, so that none keeps a
// connection on which it would be refused for ever.
type refusalTarget struct {
	route.Destination
	takesUntil time.Duration
}

// refuse counts the connection as no service's.
func (out *Outbound) refuse(c *netpoll.Conn, address netip.AddrPort, cause fault.Cause) {
	out.dispatcher.CountRefusal(fault.Fault{Cause: cause, Detail: address.String()})
	if out.refusalTarget == nil || out.dispatcher.First().Loop.Now() >= out.refusalTarget.takesUntil {
		out.refusalTarget = newRefusalTarget(out.dispatcher)
	}
	peer := route.NewPeer(&out.refusalTarget.Destination)
	peer.Refusal = cause
	out.forward(c, peer)
}

func newRefusalTarget(d *accept.Dispatcher) *refusalTarget {
	loop := d.First().Loop
	target := &refusalTarget{Destination: route.Destination{Listening: true}, takesUntil: loop.Now() + refusalTargetLife}
	nobody := &route.Backend{Pool: d.Table.NewPool(endpoints.Policy{}), Traffic: d.Table.NewTraffic()}
	target.SetRoute(&route.Route{Backend: nobody, Protocol: endpoints.ProtocolAuto, Endpoints: nobody.Pool.NewSet()})
	loop.NewTimer(func() {
		target.SetRoute(nil)
		d.WakeCallers(&target.Destination)
	}).Set(target.takesUntil + refusalTargetLife)
	return target
}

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

// deadEndLife is how long a dead end takes new callers, and then how long the
// last of them has to ask.
const deadEndLife = time.Second

// deadEnd is the destination of callers that are refused, so that one that speaks HTTP
// is told why. It soon loses its route, which closes its callers, so that none keeps a
// connection on which it would be refused for ever.
type deadEnd struct {
	route.Destination
	takesUntil time.Duration
}

// refuse counts the connection as no service's.
func (out *Outbound) refuse(c *netpoll.Conn, address netip.AddrPort, cause fault.Cause) {
	out.dispatcher.CountRefusal(fault.Fault{Cause: cause, Detail: address.String()})
	if out.deadEnd == nil || out.dispatcher.First().Loop.Now() >= out.deadEnd.takesUntil {
		out.deadEnd = newDeadEnd(out.dispatcher)
	}
	peer := route.NewPeer(&out.deadEnd.Destination)
	peer.Refusal = cause
	out.forward(c, peer)
}

func newDeadEnd(d *accept.Dispatcher) *deadEnd {
	loop := d.First().Loop
	end := &deadEnd{Destination: route.Destination{Listening: true}, takesUntil: loop.Now() + deadEndLife}
	nobody := &route.Backend{Pool: d.Table.NewPool(endpoints.Policy{}), Traffic: d.Table.NewTraffic()}
	end.SetRoute(&route.Route{Backend: nobody, Protocol: endpoints.ProtocolAuto, Endpoints: nobody.Pool.NewSet()})
	loop.NewTimer(func() {
		end.SetRoute(nil)
		d.WakeCallers(&end.Destination)
	}).Set(end.takesUntil + deadEndLife)
	return end
}

package proxy

import (
	"net/netip"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

// refuserLife is how long a refuser takes new callers, and then how long the
// last of them has to ask.
const refuserLife = time.Second

// refuser is a destination whose route fails every request, so that a caller
// that speaks HTTP is told why. It soon loses that route, which closes its
// callers, so that none keeps a connection on which it would be refused for ever.
type refuser struct {
	exchange.Destination
	takesUntil time.Duration
}

// refuse counts the connection as no service's.
func (out *Outbound) refuse(c *netpoll.Conn, address netip.AddrPort, cause fault.Cause) {
	out.proxy.countTurnedAway(fault.Fault{Cause: cause, Detail: address.String()})
	r := out.refusers[cause]
	if r == nil || out.proxy.first().Loop.Now() >= r.takesUntil {
		r = out.proxy.newRefuser(cause)
		out.refusers[cause] = r
	}
	out.proxy.dispatch(c, &r.Destination)
}

func (p *Proxy) newRefuser(cause fault.Cause) *refuser {
	loop := p.first().Loop
	r := &refuser{Destination: exchange.Destination{Listening: true}, takesUntil: loop.Now() + refuserLife}
	nobody := &exchange.Service{Pool: p.newLedger(endpoints.Policy{}), Stats: make([]stats.Traffic, len(p.workers))}
	r.SetRoute(&exchange.Route{Service: nobody, Protocol: endpoints.ProtocolAuto, Backends: nobody.Pool.NewSet(), Refusal: cause})
	loop.NewTimer(func() {
		r.SetRoute(nil)
		p.wakeCallers(&r.Destination)
	}).Set(r.takesUntil + refuserLife)
	return r
}

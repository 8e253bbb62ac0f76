package h2relay

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/http2"
	"github.com/weirmesh/weir/dataplane/internal/pool"
)

// settingsWait is how long a caller's requests are deferred before they are refused.
const settingsWait = 10 * time.Second

// admit begins the exchange, unless the caller may still believe in a window that
// memory cannot hold. The call is then deferred until the caller has acknowledged
// a smaller one or sent its whole request. Meanwhile it has reached no endpoint,
// and can be refused.
func (c *call) admit(route *exchange.Route) {
	from, stream := c.from, &c.caller
	if stream.former <= stream.window || stream.former <= c.server.affordableInitialWindow(0) {
		c.begin(route)
		return
	}
	from.deferred.PushBack(&c.deferredNode, c)
	if !from.deferTimer.Active() {
		from.deferTimer.Set(c.server.now() + settingsWait)
	}
	c.regulate()
}

func (c *call) isDeferred() bool { return c.deferredNode.Listed() }

func (c *call) begin(route *exchange.Route) {
	c.regulate()
	c.x.Start(route, pool.Demand{Kind: pool.Stream, Caller: &c.from.pooled}, c.idempotent, c.subject())
}

// undefer reports the route of a deferred call. If there is none, the call has ended.
func (c *call) undefer() *exchange.Route {
	c.deferredNode.Remove()
	route := c.from.route()
	if route == nil {
		c.caller.reset(http2.RefusedStream)
		c.Done()
	}
	return route
}

func (c *call) beginDeferred() {
	if route := c.undefer(); route != nil {
		c.begin(route)
	}
}

func (c *call) refuseDeferred(f fault.Fault) {
	if route := c.undefer(); route != nil {
		c.reject(route, f)
	}
}

// endDeferral takes each deferred call off the list with end.
func (c *caller) endDeferral(end func(*call)) {
	c.deferTimer.Stop()
	for c.deferred.Len() > 0 {
		first := c.deferred.Front()
		c.socket.Loop().Guard(first, func() { end(first) })
	}
}

func (c *caller) settingsOverdue() {
	c.endDeferral(func(late *call) {
		late.refuseDeferred(fault.Fault{Cause: fault.OutOfResources, Detail: "the caller has not acknowledged a smaller window"})
	})
}

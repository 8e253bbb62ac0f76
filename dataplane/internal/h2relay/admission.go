package h2relay

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/http2"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/route"
)

// settingsWait is how long a caller's requests are deferred before they are refused.
const settingsWait = 10 * time.Second

// admit begins the exchange, unless the caller may still believe in a window that
// memory cannot hold. The call is then deferred until the caller has acknowledged
// a smaller one or sent its whole request. Meanwhile it has reached no endpoint,
// and can be refused.
func (c *call) admit(to *route.Route) {
	from, stream := c.from, &c.caller
	if stream.former <= stream.window || stream.former <= c.server.affordableInitialWindow(0) {
		c.begin(to)
		return
	}
	from.sendFirstSettings()
	from.deferred.PushBack(&c.deferredNode, c)
	if !from.deferTimer.Active() {
		from.deferTimer.Set(c.server.now() + settingsWait)
	}
	c.updateWindows()
}

func (c *call) isDeferred() bool { return c.deferredNode.Listed() }

func (c *call) begin(to *route.Route) {
	c.updateWindows()
	c.r.Decide(c.from.peer, to)
	c.r.Start(c.from.peer, pool.Demand{Kind: pool.Stream}, !c.uploaded)
	if from := c.from; from != nil && c.r.Queued() { // its wait may be long, and there are endpoints
		from.sendFirstSettings()
	}
}

// undefer returns the route of a deferred call. If there is none, the call has ended.
func (c *call) undefer() *route.Route {
	c.deferredNode.Remove()
	to := c.from.peer.HTTPRoute()
	if to == nil {
		c.caller.reset(http2.RefusedStream)
		c.Done()
	}
	return to
}

func (c *call) beginDeferred() {
	to := c.undefer()
	if to != nil {
		c.begin(to)
	}
}

func (c *call) refuseDeferred(f fault.Fault) {
	to := c.undefer()
	if to != nil {
		c.reject(to, f)
	}
}

// endDeferral takes each deferred call off the list with end.
func (c *caller) endDeferral(end func(*call)) {
	c.deferTimer.Stop()
	for c.deferred.Len() > 0 {
		end(c.deferred.Front())
	}
}

func (c *caller) settingsOverdue() {
	c.endDeferral(func(late *call) {
		late.refuseDeferred(fault.Fault{Cause: fault.OutOfResources, Detail: "the caller has not acknowledged a smaller window"})
	})
}

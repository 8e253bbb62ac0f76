package h2relay

import (
	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/stage"
)

var _ stage.HTTPRelay = (*call)(nil)

// fork makes a call with the same request, which must be whole.
func (c *call) fork() *call {
	next := c.server.newCall()
	next.perRequest = c.perRequest
	next.attempt, next.isolated = attempt{}, false
	if len(c.trailers.Fields) > 0 {
		next.trailers.hold(c.server, c.trailers.Fields)
	}
	return next
}

// Copy implements [stage.HTTPRelay].
func (c *call) Copy() (*stage.Request, pool.Demand) {
	if c.method == http1.MethodConnect {
		return nil, pool.Demand{}
	}
	next := c.fork()
	next.from, next.isCopy = nil, true
	return &next.r, pool.Demand{Kind: pool.Stream}
}

// Successor implements [stage.HTTPRelay].
func (c *call) Successor() *stage.Request {
	next := c.fork()
	c.caller.moveTo(&next.caller)
	next.updateWindows()
	return &next.r
}

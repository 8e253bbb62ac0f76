package h1relay

import (
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/stage"
)

var _ stage.HTTPRelay = (*call)(nil)

// Copy implements [stage.HTTPRelay].
func (c *call) Copy() (*stage.Request, pool.Demand) {
	if c.asksForTunnel() {
		return nil, pool.Demand{}
	}
	next := c.server.newCall(nil)
	next.request, next.hasBody, next.restrictions = c.request, c.hasBody, c.restrictions
	return &next.r, pool.Demand{Kind: pool.Exclusive, Unsafe: c.unsafe()}
}

// Successor implements [stage.HTTPRelay].
func (c *call) Successor() *stage.Request {
	next := c.server.newCall(nil)
	next.perRequest = c.perRequest
	next.attempt = attempt{}
	c.detach().call = next
	return &next.r
}

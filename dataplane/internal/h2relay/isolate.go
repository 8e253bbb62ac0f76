package h2relay

import (
	"math"
	"net/http"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/http2"
	"github.com/weirmesh/weir/dataplane/internal/pool"
)

// safeHead is what any server is taken to accept. nginx's defaults are twice this.
var safeHead = pool.HeadSize{Total: 16 << 10, LargestField: 4 << 10}

// isolate returns an event if the request must go to another link than this one.
//
// A server that states no limit on header lists may end the whole connection for
// a large one, as nginx does. So a head larger than any that the endpoint has
// answered goes on a link of its own.
func (c *call) isolate(to *session, head []http2.Field) exchange.EventKind {
	size := pool.HeadSize{Total: http2.ListSize(head)}
	if to.dedicated {
		return exchange.Unserved
	} else if size.Total <= safeHead.LargestField || to.limits.ListSize != math.MaxInt32 {
		return exchange.NoEvent
	}
	for _, f := range head {
		size.LargestField = max(size.LargestField, int(f.Size()))
	}
	switch proven := c.provenHead(); {
	case size.Total <= proven.Total && size.LargestField <= proven.LargestField:
	case len(to.streams) == 0:
		c.unproven, to.dedicated = size, true
		to.link.Retire()
	case !c.isolated:
		c.isolated = true
		return exchange.NeedsOwnLink
	}
	return exchange.NoEvent
}

func (c *call) provenHead() pool.HeadSize {
	if proven := c.r.Upstream().Link().ProvenHead().Load(); proven != nil {
		return *proven
	}
	return safeHead
}

// proveHead takes the status of the reply. Servers refuse a head with one of these three.
func (c *call) proveHead(status int) {
	if c.unproven.Total == 0 || status == http.StatusBadRequest || status == http.StatusRequestURITooLong ||
		status == http.StatusRequestHeaderFieldsTooLarge {
		return
	}
	proven := c.provenHead()
	c.r.Upstream().Link().ProvenHead().Store(&pool.HeadSize{
		Total: max(proven.Total, c.unproven.Total), LargestField: max(proven.LargestField, c.unproven.LargestField),
	})
}

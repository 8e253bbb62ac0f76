package h2relay

import (
	"math"
	"net/http"

	"github.com/weirmesh/weir/dataplane/internal/pool"
)

// safeHead is what any server is taken to accept. nginx's defaults are twice this.
var safeHead = pool.HeadSize{Total: 16 << 10, LargestField: 4 << 10}

// mayShare reports whether the request can be sent on its link now. If not, it
// has been sent elsewhere.
//
// A server that states no limit on header lists may end the whole connection for
// a large one, as nginx does. So a head larger than any that the endpoint has
// answered goes on a link of its own.
func (c *call) mayShare(to *session) bool {
	if to.solo {
		c.x.Displace()
		return false
	}
	if c.head.size <= safeHead.LargestField || to.peer.ListSize != math.MaxInt32 {
		return true
	}
	size, proven := pool.HeadSize{Total: c.head.size}, c.provenHead()
	for _, f := range c.head.fields {
		size.LargestField = max(size.LargestField, int(f.Size()))
	}
	switch {
	case size.Total <= proven.Total && size.LargestField <= proven.LargestField:
	case len(to.streams) == 0:
		c.unproven, to.solo = size, true
		to.link.Retire()
	case !c.isolated:
		c.isolated = true
		c.x.Isolate()
		return false
	}
	return true
}

func (c *call) provenHead() pool.HeadSize {
	if proven := c.x.Link().ProvenHead().Load(); proven != nil {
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
	c.x.Link().ProvenHead().Store(&pool.HeadSize{
		Total: max(proven.Total, c.unproven.Total), LargestField: max(proven.LargestField, c.unproven.LargestField),
	})
}

package edge

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/weirmesh/weir/endpoints"
)

// MaxPlaintextEndpoints is how many an edge to a Service names.
const MaxPlaintextEndpoints = 16

// destination is a Service, or an address that is none's.
type destination struct {
	service endpoints.ServiceID
	address netip.AddrPort
}

func (d destination) compare(other destination) int {
	return cmp.Or(
		strings.Compare(d.service.Namespace, other.service.Namespace), strings.Compare(d.service.Name, other.service.Name),
		cmp.Compare(d.service.Port, other.service.Port), d.address.Compare(other.address),
	)
}

type destinationCounts struct {
	secured, plaintext Flow
	endpoints          []netip.AddrPort // that got plaintext, the latest last
	moreEndpoints      bool
}

// Flow is the secured or the plaintext connections of an outbound edge.
type Flow struct {
	usage
	table *Table
	lru   *lru[destination, destinationCounts]
	edge  *entry[destination, destinationCounts]
}

// Connect counts a connection that has been established to an endpoint of a service, which has no
// name if there is none. [Flow.Closed] must follow, once.
func (t *Table) Connect(service endpoints.ServiceID, endpoint netip.AddrPort, secured bool, now time.Duration) *Flow {
	r, to := &t.services, destination{service: service}
	if service.Name == "" {
		r, to = &t.addresses, destination{address: endpoint}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	e, evicted := r.hold(to, now)
	if evicted != nil {
		r.unlisted.counts.secured.add(&evicted.counts.secured.usage)
		r.unlisted.counts.plaintext.add(&evicted.counts.plaintext.usage)
	}
	f := &e.counts.plaintext
	if secured {
		f = &e.counts.secured
	} else if service.Name != "" {
		e.counts.notePlaintext(endpoint)
	}
	if f.table == nil { // or another loop may be reading it
		f.table, f.lru, f.edge = t, r, e
	}
	f.connect(now)
	return f
}

func (c *destinationCounts) notePlaintext(endpoint netip.AddrPort) {
	if i := slices.Index(c.endpoints, endpoint); i >= 0 {
		c.endpoints = slices.Delete(c.endpoints, i, i+1)
	} else if len(c.endpoints) == MaxPlaintextEndpoints {
		c.endpoints, c.moreEndpoints = slices.Delete(c.endpoints, 0, 1), true
	}
	c.endpoints = append(c.endpoints, endpoint)
}

// CountRequest counts one that is sent on any of the connections. f may be nil.
func (f *Flow) CountRequest() {
	if f != nil {
		f.requests.Add(1)
	}
}

// Closed says that one of the connections has.
func (f *Flow) Closed(now time.Duration) {
	f.table.mu.Lock()
	defer f.table.mu.Unlock()
	f.disconnect(now)
	f.lru.release(f.edge, now)
}

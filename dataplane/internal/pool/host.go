package pool

import (
	"maps"
	"sync/atomic"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/balance"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/health"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/endpoints"
)

// host is one endpoint's pool and record. It outlives its removal until its
// last slot is free, so an endpoint that flaps cannot escape its bound.
type host struct {
	service  *Service
	endpoint endpoints.Endpoint
	origin   *endpoints.Service // as it was when the endpoint was added; may be nil
	members  []*member          // its places in the service's Backends

	links         [linkStates]int
	drainingLinks int // active links all of whose requests are abandoned
	phantoms      int // closed connections that still count, see [Ticket.Outlast]
	tunnelDials   int
	slots         int // granted tickets
	streams       int // those of them that are HTTP/2 streams
	told          int // those of them whose cancellation was passed on
	idleLinks     [protocols]int
	sharedLinks   [protocols]int
	peerStreams   int // the limit that its last HTTP/2 connection stated
	loops         []shelf
	open          [kinds]bool // whether it has room, as its members last heard

	load        balance.Load
	idleLimit   idleLimit
	provenHead  atomic.Pointer[HeadSize]
	health      health.Record
	ejectedNode list.Node[host]
	onTrial     bool
	connected   bool // ever

	attempts, failures uint64
	lastFailure        fault.Cause
}

// shelf holds one loop's links that can take a request, most recent last.
type shelf struct {
	idle   [protocols]list.List[Link]
	shared [protocols]list.List[Link] // in use, with room for more
}

func (h *host) countTold(delta int) {
	h.told += delta
	h.service.told += delta
}

func (h *host) idle() int { return h.links[idle] }

// connections is the figure that maxConnections bounds.
func (h *host) connections() int {
	return h.links[dialing] + h.links[active] + h.links[idle] + h.links[closing] + h.phantoms
}

// overBound can hold only after the bound was lowered.
func (h *host) overBound(p *endpoints.PoolPolicy) bool {
	return h.connections()-h.links[closing] > p.MaxConnections
}

func (h *host) mayDial(p *endpoints.PoolPolicy) bool {
	return h.links[dialing]+h.tunnelDials < p.MaxDialing
}

// refresh tells the balancers whether the host has room. Keeping full hosts
// out of their sets is what makes a pick cost the same however many are full.
func (h *host) refresh() {
	p := &h.service.Policy().Pool
	mayDial := h.mayDial(p)
	mayOpen := mayDial && (h.connections() < p.MaxConnections || h.idle() > 0)
	var open [kinds]bool
	open[Exclusive] = mayOpen || h.idleLinks[http1] > 0
	open[Pipelined] = open[Exclusive] || h.sharedLinks[http1] > 0
	open[Stream] = h.streams < p.MaxStreams && (mayOpen || h.idleLinks[http2] > 0 || h.sharedLinks[http2] > 0)
	open[Tunnel] = mayDial
	if open != h.open {
		h.open = open
		for _, m := range h.members {
			m.refresh()
		}
	}
}

// settle follows anything that may have freed room.
func (h *host) settle(now time.Duration) {
	h.refresh()
	switch s := h.service; {
	case s.counts.Waiting == 0:
	case s.maxRequests > 0:
		s.dispatch(now, maps.Keys(s.backends))
	default:
		s.dispatch(now, h.backends)
	}
	if len(h.members) == 0 && h.slots == 0 && h.connections() == 0 && h.service.hosts[h.endpoint] == h {
		h.ejectedNode.Remove()
		delete(h.service.hosts, h.endpoint)
	}
}

func (h *host) backends(yield func(*Backends) bool) {
	for _, m := range h.members {
		if !yield(m.backends) {
			return
		}
	}
}

// evictIdle closes idle links, oldest first, until at most keep are left.
func (h *host) evictIdle(keep int) {
	for h.idle() > max(keep, 0) {
		h.oldestIdle().evict()
	}
}

func (h *host) oldestIdle() *Link {
	var oldest *Link
	for i := range h.loops {
		if l := h.loops[i].oldestIdle(); l != nil && (oldest == nil || l.since < oldest.since) {
			oldest = l
		}
	}
	return oldest
}

func (s *shelf) oldestIdle() *Link {
	a, b := s.idle[http1].Front(), s.idle[http2].Front()
	if a == nil || b != nil && b.since < a.since {
		return b
	}
	return a
}

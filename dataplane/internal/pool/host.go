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

// host is one endpoint's links and record. It outlives its removal until its
// last slot is free, so an endpoint that flaps cannot escape its bound.
type host struct {
	pool     *Pool
	endpoint endpoints.Endpoint
	origin   *endpoints.Service // as it was when the endpoint was added; may be nil
	members  []*member          // its places in the backend's Set

	links            [linkStates]int
	drainingLinks    int // active links all of whose requests are abandoned
	slotsWithoutLink int // closed connections that still count, see [Ticket.HoldSlot]
	tunnelDials      int
	heldSessions     int // HTTP/2 links that are one caller's
	slots            int // granted tickets
	streams          int // those of them that are HTTP/2 streams
	cancelled        int // those of them whose cancellation was passed on
	idleLinks        [protocols]int
	sharedLinks      [protocols]int
	peerStreams      int // the limit that its last HTTP/2 connection stated
	loops            []loopLinks
	open             [kinds]bool // whether it has room, as its members last heard

	load        balance.Load
	idleLimit   idleLimit
	provenHead  atomic.Pointer[HeadSize]
	health      health.Record
	ejectedNode list.Node[host]
	onTrial     bool
	connected   bool // ever

	strays atomic.Bool // it has sent bytes beyond a reply

	// For [Link.Unanswered]:
	unstarvedLatency time.Duration // of its last reply that cannot have waited for a thread
	newestAnswered   time.Duration // when the newest link that it has answered on was born
	sweptAt          time.Duration
	starving         bool // the last sweep found no link to close

	attempts, failures uint64
	lastFailure        fault.Cause
}

// loopLinks holds one loop's links that can take a request, most recent last.
type loopLinks struct {
	idle   [classes]list.List[Link]
	shared [protocols]list.List[Link] // in use, with room for more
}

func (h *host) countCancelled(delta int) {
	h.cancelled += delta
	h.pool.cancelled += delta
}

func (h *host) idle() int { return h.links[idle] }

// connections counts those in any state.
func (h *host) connections() int {
	return h.links[dialing] + h.links[active] + h.links[idle] + h.links[closing] + h.slotsWithoutLink
}

// bounded is the figure that maxConnections bounds.
func (h *host) bounded(p *endpoints.PoolPolicy) int {
	if p.BoundsHTTP2() {
		return h.connections()
	}
	return h.connections() - h.heldSessions
}

func (h *host) full(p *endpoints.PoolPolicy) bool { return h.bounded(p) >= p.MaxConnections }

// hasRoomFor reports whether the bound allows one more link of a kind.
func (h *host) hasRoomFor(kind Kind, p *endpoints.PoolPolicy) bool {
	return !h.full(p) || kind == Stream && !p.BoundsHTTP2()
}

// overBound can hold only after the bound was lowered.
func (h *host) overBound(p *endpoints.PoolPolicy) bool {
	return h.bounded(p)-h.links[closing] > p.MaxConnections
}

func (h *host) mayDial(p *endpoints.PoolPolicy) bool {
	return h.links[dialing]+h.tunnelDials < p.MaxDialing
}

// refresh tells the balancers whether the host has room. Keeping full hosts
// out of their sets is what makes a pick cost the same however many are full. The
// room may be on a link that not every ticket can use.
func (h *host) refresh() {
	p := &h.pool.Policy().Pool
	mayDial := h.mayDial(p)
	mayOpen := func(kind Kind) bool { return mayDial && (h.hasRoomFor(kind, p) || h.replaceable(p) > 0) }
	var open [kinds]bool
	open[Exclusive] = mayOpen(Exclusive) || h.idleLinks[http1] > 0
	open[Pipelined] = open[Exclusive] || h.sharedLinks[http1] > 0
	open[Stream] = h.streams < p.MaxStreams && (mayOpen(Stream) || h.idleLinks[http2] > 0 || h.sharedLinks[http2] > 0)
	open[Tunnel] = mayDial
	if open != h.open {
		h.open = open
		for _, m := range h.members {
			m.refresh()
		}
	}
}

// replaceable counts the idle links whose close would make room under the bound.
func (h *host) replaceable(p *endpoints.PoolPolicy) int {
	if p.BoundsHTTP2() {
		return h.idle()
	}
	return h.idleLinks[http1]
}

// settle follows anything that may have freed room.
func (h *host) settle(now time.Duration) {
	h.refresh()
	switch pl := h.pool; {
	case pl.counts.Waiting == 0:
	case pl.maxRequests > 0:
		pl.dispatch(now, maps.Keys(pl.sets))
	default:
		pl.dispatch(now, h.sets)
	}
	if len(h.members) == 0 && h.slots == 0 && h.connections() == 0 && h.pool.hosts[h.endpoint] == h {
		h.ejectedNode.Remove()
		delete(h.pool.hosts, h.endpoint)
	}
}

func (h *host) sets(yield func(*Set) bool) {
	for _, m := range h.members {
		if !yield(m.set) {
			return
		}
	}
}

// evictIdle closes idle links, oldest first, until at most keep are left.
func (h *host) evictIdle(keep int) {
	for h.idle() > max(keep, 0) {
		oldestIdle(h.loops, classes).evict()
	}
}

// oldestIdle looks among the classes below end.
func oldestIdle(loops []loopLinks, end class) (oldest *Link) {
	for i := range loops {
		for c := range end {
			if l := loops[i].idle[c].Front(); l != nil && (oldest == nil || l.since < oldest.since) {
				oldest = l
			}
		}
	}
	return oldest
}

// toReplace is the idle link that is to give up its place in a full pool, or nil.
func toReplace(loops []loopLinks, p *endpoints.PoolPolicy) *Link {
	if p.BoundsHTTP2() {
		return oldestIdle(loops, classes)
	}
	return oldestIdle(loops, multiplexed)
}

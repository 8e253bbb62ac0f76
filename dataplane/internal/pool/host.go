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
	slots            int // granted tickets
	streams          int // those of them that are HTTP/2 streams
	tunnels          int // granted tickets that are or may become one, and leases that are
	unpooled         int // open connections that have left the pool: tunnels and leases
	inUse            int // sockets that are not idle, those that have left the pool included
	cancelled        int // those of them whose cancellation was passed on
	idleLinks        [protocols]int
	sharedLinks      [protocols]int
	peerStreams      int // the limit that its last HTTP/2 connection stated
	loops            []loopLinks
	open             [kinds]bool          // whether it has room, as its members last heard
	overShare        bool                 // it has been refused a dial by [Capacity], and nothing has come free since
	pinned           list.List[heldLinks] // see pinned.go; longest idle first

	load         balance.Load
	idleLimit    idleLimit
	provenHead   atomic.Pointer[HeadSize]
	health       health.Record
	ejectedNode  list.Node[host]
	onTrial      bool
	lastAnswered time.Duration // when the newest attempt that it has answered began
	connected    bool          // ever
	trouble      DialTrouble

	strays atomic.Bool // it has sent bytes beyond a reply

	// For [Link.Unanswered]:
	unstarvedLatency time.Duration // of its last reply that cannot have waited for a thread
	newestAnswered   time.Duration // when the newest link that it has answered on was connected
	sweptAt          time.Duration
	starving         bool // the last sweep found no link to close

	attempts, failures uint64
	lastFailure        fault.Cause
	measurements       *measurements // nil until there is one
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

// connections counts those in any state, which is the figure that maxConnections bounds.
func (h *host) connections() int {
	return h.links[dialing] + h.links[active] + h.links[idle] + h.links[closing] + h.slotsWithoutLink
}

func (h *host) full(p *endpoints.PoolPolicy) bool { return h.connections() >= p.MaxConnections }

// overBound can hold only after the bound was lowered.
func (h *host) overBound(p *endpoints.PoolPolicy) bool {
	return h.excess(p) > 0
}

// excess is how many connections are beyond the bound, not counting those that are closing.
func (h *host) excess(p *endpoints.PoolPolicy) int {
	return h.connections() - h.links[closing] - p.MaxConnections
}

// byState divides [host.connections] as metrics and the CLI show them.
func (h *host) byState() (dials, busy, drains, idles int) {
	return h.links[dialing], h.links[active] - h.drainingLinks, h.drainingLinks + h.slotsWithoutLink, h.links[idle] + h.links[closing]
}

// meshed reports that the endpoint has a sidecar.
func (h *host) meshed() bool { return h.endpoint.Identity != "" }

// secured reports that the endpoint is reached over TLS.
func (h *host) secured() bool {
	return h.meshed() || h.hasOriginTLS()
}

func (h *host) hasOriginTLS() bool { return h.origin != nil && h.origin.TLS != nil }

// maxHandshakes stands in for maxDialing over TLS. More at once would only share the same CPU, and
// a request that waits is often served sooner by a link that comes free.
const maxHandshakes = 64

func (h *host) dials() int { return h.links[dialing] + h.tunnelDials }

func (h *host) mayDial(p *endpoints.PoolPolicy) bool {
	if p.MaxDialing == endpoints.Unbounded && h.secured() {
		return h.dials() < maxHandshakes
	}
	return h.dials() < p.MaxDialing
}

// hasSlotFor applies the bounds that do not depend on the link.
func (h *host) hasSlotFor(kind Kind) bool {
	p := &h.pool.Policy().Pool
	return (kind != Stream || h.streams < p.MaxStreams) && (!kind.mayTunnel() || h.tunnels < p.MaxTunnels)
}

func (h *host) countSlot(kind Kind, delta int) {
	h.slots += delta
	if kind != Tunnel {
		h.pool.requests += delta
	}
	if kind == Stream {
		h.streams += delta
	} else if kind.mayTunnel() {
		h.tunnels += delta
	}
	if kind == Tunnel {
		h.countInUse(delta)
	}
}

func (h *host) countInUse(delta int) {
	h.inUse += delta
	h.pool.inUse += delta
}

// refresh tells the balancers whether the host has room. Keeping full hosts
// out of their sets is what makes a pick cost the same however many are full. The
// room may be on a link that not every ticket can use.
func (h *host) refresh() {
	p := &h.pool.Policy().Pool
	mayDial := h.mayDial(p)
	mayOpen := mayDial && (!h.full(p) && !h.overShare || h.idle() > 0) // an idle link can give up its place
	var open [kinds]bool
	open[Exclusive] = mayOpen || h.idleLinks[http1] > 0
	open[Pipelined] = open[Exclusive] || h.sharedLinks[http1] > 0
	open[Stream] = h.streams < p.MaxStreams && (mayOpen || h.idleLinks[http2] > 0 || h.sharedLinks[http2] > 0)
	open[Tunnel] = h.tunnels < p.MaxTunnels && mayDial && !h.overShare
	open[Upgrade] = h.tunnels < p.MaxTunnels && open[Exclusive]
	if open != h.open {
		h.open = open
		for _, m := range h.members {
			m.refresh()
		}
	}
}

// settle follows anything that may have freed room.
func (h *host) settle(now time.Duration) {
	h.overShare = false
	h.refresh()
	switch pl := h.pool; {
	case pl.counts.Waiting == 0:
	case pl.maxRequests() > 0:
		pl.dispatch(now, maps.Keys(pl.sets))
	default:
		pl.dispatch(now, h.sets)
	}
	if len(h.members) == 0 && h.slots+h.connections()+h.inUse == 0 && h.pool.hosts[h.endpoint] == h {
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

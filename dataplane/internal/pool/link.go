package pool

import (
	"sync/atomic"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/endpoints"
)

// assumedStreams stands in for an HTTP/2 peer's limit until it has stated one.
// RFC 9113 §6.5.2 recommends that it be no smaller.
const assumedStreams = 100

type linkState uint8

const (
	dialing linkState = iota
	active
	idle
	closing // its owner has been told to close it
	gone    // no longer counted
	linkStates
)

// Owner holds the socket of a [Link].
type Owner interface {
	// Evict asks the owner to close its idle connection and call [Link.Closed].
	Evict()
	// Contention ranks an idle connection by the other traffic that its next exchange would have to share the wire
	// with. Zero is none that matters. It is called on the link's loop.
	Contention() int
}

// Link is the pool's entry for one connection.
type Link struct {
	owner Owner

	host     *host
	replaces *Link
	node     list.Node[Link] // in its loop's idle or shared list
	loop     int

	state           linkState
	kind            Kind
	retired         bool // takes no more requests
	windowExhausted bool // see [Link.SetWindowExhausted]
	moving          bool // on its way to another loop
	users           int
	abandoned       int // those of the users that are draining
	maxStreams      int

	holder     *heldLinks // of the one caller that may use it, or nil
	nextHeld   *Link      // to the same host, in those
	lastCaller *Caller
	lastSerial uint32 // of that caller's request
	used       bool   // it has carried an HTTP/1.1 exchange
	suspect    bool   // which may have left bytes

	born        time.Duration
	connectedAt time.Duration
	lifeShare   float32       // of maxLifetime, so that links born together do not end together
	since       time.Duration // when it last went idle or took a request
}

// Owner is nil for a new link. The first ticket holder to find it so must call [Link.SetOwner] and dial.
func (l *Link) Owner() Owner { return l.owner }

// SetOwner is called once.
func (l *Link) SetOwner(o Owner) {
	l.owner = o
	l.host.pool.capacity.unopened.Add(-1)
}

// Removed reports that no address leads to the link's endpoint any more.
func (l *Link) Removed() bool {
	l.host.pool.mu.Lock()
	defer l.host.pool.unlock()
	return len(l.host.members) == 0
}

// Endpoint is where the link leads.
func (l *Link) Endpoint() endpoints.Endpoint { return l.host.endpoint }

// Meshed reports that the endpoint has a sidecar.
func (l *Link) Meshed() bool { return l.host.meshed() }

// IsFallback reports that the endpoint's address is a Service's own, which kube-proxy balances.
func (l *Link) IsFallback() bool { return l.host.endpoint.UID == fallbackUID }

// Origin is the service as it was when the endpoint was added, or nil. Its TLS
// settings hold for all of the endpoint's links, whichever request dials one.
func (l *Link) Origin() *endpoints.Service { return l.host.origin }

// HeadSize measures an HTTP/2 header list, in bytes.
type HeadSize struct{ Total, LargestField int }

// ProvenHead is the largest that the endpoint is known to take, or nil.
func (l *Link) ProvenHead() *atomic.Pointer[HeadSize] { return &l.host.provenHead }

// TakeReplaced returns the owner, if any, of an idle connection of the same
// loop that gave up its place to this new link. Close that before dialling.
func (l *Link) TakeReplaced() Owner {
	old := l.replaces
	if old == nil {
		return nil
	}
	l.replaces = nil
	return old.owner
}

// change applies an edit, and keeps the host's counts and lists in step.
func (l *Link) change(edit func()) {
	l.count(-1)
	edit()
	l.count(+1)
}

func (l *Link) count(delta int) {
	h, protocol := l.host, l.kind.protocol()
	switch {
	case l.state == gone && l.kind == Tunnel && l.connectedAt > 0:
		h.unpooled += delta * l.users
		return
	case l.state == gone:
		return
	case l.kind == Tunnel:
		h.tunnelDials += delta
		h.countInUse(delta) // beside its ticket, which the dial may outlive
		return
	}
	h.links[l.state] += delta
	if l.state == idle {
		h.pool.capacity.idle.Add(int64(delta))
	} else {
		h.countInUse(delta)
	}
	if l.state == active && l.users > 0 && l.abandoned == l.users {
		h.drainingLinks += delta
	}
	switch lists := &h.loops[l.loop]; {
	case l.state == idle:
		h.idleLinks[protocol] += delta
		l.setListed(&lists.idle[l.class()], delta)
	case l.holder != nil && l.kind == Stream && l.hasRoom(): // which is found through its holder
		h.sharedLinks[protocol] += delta
	case delta < 0 && l.node.Listed(), delta > 0 && l.hasRoom():
		h.sharedLinks[protocol] += delta
		l.setListed(&lists.shared[protocol], delta)
	}
}

func (l *Link) setListed(on *list.List[Link], delta int) {
	switch {
	case delta < 0:
		l.node.Remove()
	case l.windowExhausted && l.state != idle:
		on.PushFront(&l.node, l)
	default:
		on.PushBack(&l.node, l)
	}
}

func (l *Link) hasRoom() bool {
	switch {
	case l.kind == Exclusive || l.retired || l.moving || l.state == closing:
		return false
	case l.kind == Stream:
		return l.users < l.maxStreams
	}
	return l.users < l.host.pool.Policy().Pool.PipelineDepth && l.abandoned == 0 && l.class() == clean
}

func (l *Link) endOfLife(p *endpoints.PoolPolicy) time.Duration {
	return l.born + time.Duration(float64(p.MaxLifetime)*float64(l.lifeShare))
}

func (l *Link) tooOld(p *endpoints.PoolPolicy, now time.Duration) bool {
	return p.MaxLifetime > 0 && now >= l.endOfLife(p)
}

func (l *Link) evict() {
	l.change(func() { l.state = closing })
	l.owner.Evict()
}

// idleIfUnused makes a link that has lost its last user idle, or evicts it. Waiters get
// their chance before maxIdle is applied, so even maxIdle 0 wastes no dial.
func (l *Link) idleIfUnused(now time.Duration) {
	h, p := l.host, &l.host.pool.Policy().Pool
	if l.state != active || l.users > 0 {
		h.settle(now)
		return
	}
	if l.retired || len(h.members) == 0 || l.tooOld(p, now) || h.overBound(p) {
		l.evict()
	} else {
		l.change(func() { l.state, l.since = idle, now })
	}
	h.settle(now)
	if h.idle() > p.MaxIdle {
		h.evictIdle(p.MaxIdle)
		h.refresh()
	}
}

func (l *Link) update(now time.Duration, edit func()) {
	l.host.pool.mu.Lock()
	defer l.host.pool.unlock()
	if l.state == dialing || l.state == active {
		l.change(edit)
		l.idleIfUnused(now)
	}
}

// Connected ends the dial, whose TCP handshake ended at since. A tunnel's link leaves the pool here.
func (l *Link) Connected(now, since time.Duration) {
	l.update(now, func() {
		l.state, l.connectedAt = active, since
		l.host.connected, l.host.trouble = true, noTrouble
		if l.kind == Tunnel {
			l.state = gone
		}
	})
}

// Arrived says that the connection has reached the loop of its new ticket.
func (l *Link) Arrived(now time.Duration) { l.update(now, func() { l.moving = false }) }

// Retire gives the link no more requests, and evicts it when its last one ends.
func (l *Link) Retire(now time.Duration) {
	l.host.pool.mu.Lock()
	defer l.host.pool.unlock()
	l.retire()
	l.host.settle(now)
}

func (l *Link) retire() {
	l.change(func() { l.retired = true })
	if l.state == idle {
		l.evict()
	}
}

// SetMaxStreams records how many streams an HTTP/2 peer allows.
func (l *Link) SetMaxStreams(now time.Duration, n int) {
	l.host.pool.mu.Lock()
	defer l.host.pool.unlock()
	l.change(func() { l.maxStreams, l.host.peerStreams = n, n })
	l.host.settle(now)
}

// SetWindowExhausted records whether an HTTP/2 peer takes no more data on the whole
// connection. Such a link gets new streams only as a last resort.
func (l *Link) SetWindowExhausted(exhausted bool) {
	l.host.pool.mu.Lock()
	defer l.host.pool.unlock()
	if l.state == idle { // which keeps its place in the order of expiry
		l.windowExhausted = exhausted
	} else {
		l.change(func() { l.windowExhausted = exhausted })
	}
}

// Closed takes the link out of the pool, because its connection is closed or
// now serves one exchange alone. Its tickets must still be released. It may be called twice.
func (l *Link) Closed(now time.Duration) {
	l.host.pool.mu.Lock()
	defer l.host.pool.unlock()
	l.change(func() {
		l.state = gone
		if l.holder != nil {
			l.holder.remove(l)
		}
	})
	l.host.settle(now)
}

// Adopt puts a connected tunnel's link, on which nothing was sent, in the pool
// as an idle HTTP/1.1 connection, if there is room.
func (l *Link) Adopt(now time.Duration) bool {
	h := l.host
	h.pool.mu.Lock()
	defer h.pool.unlock()
	if len(h.members) == 0 || h.full(&h.pool.Policy().Pool) {
		return false
	}
	l.change(func() { l.state, l.kind = active, Exclusive })
	l.idleIfUnused(now)
	return true
}

// Withdraw takes an idle link out of use so that its owner can close it. It
// reports false if the link has been granted or evicted meanwhile, and must be
// left alone. byEndpoint says that the endpoint closed it.
func (l *Link) Withdraw(now time.Duration, byEndpoint bool) bool {
	l.host.pool.mu.Lock()
	defer l.host.pool.unlock()
	if l.state != idle {
		return false
	}
	if byEndpoint {
		l.host.idleLimit.closed(now, now-l.since)
		l.passCloseOn()
	}
	l.change(func() { l.state = closing })
	l.host.refresh()
	return true
}

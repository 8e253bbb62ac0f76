package exchange

import (
	"net/netip"
	"sync/atomic"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/secure"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

// Link is a connection to an endpoint. It belongs to the pool and not to an
// exchange, so a dial outlives a request that gives up on it.
type Link struct {
	Conn *netpoll.Conn // nil early in a dial
	// Session is nil unless the link is for streams, and connected.
	Session Session

	worker   *Worker
	service  *Service
	entry    *pool.Link
	source   netip.Addr          // as for [Route.Source]
	users    list.List[Exchange] // in the order that their replies come
	idleNode list.Node[Link]
	timer    *netpoll.Timer    // the connect timeout, the wait for a first reply, and then idle expiry
	timedBy  *endpoints.Policy // that the expiry was set by

	handshake *secure.Handshake
	secured   bool // so a tunnel's has named its protocol, and is of no use for HTTP
	meshed    bool
	answered  bool // the endpoint has replied on it
	step      dialStep
	state     linkState
	kind      pool.Kind   // of the ticket that it was dialled for
	dialFault fault.Fault // why it never opened
}

// Session multiplexes exchanges over a link. It reads for all of them, and
// ends the dial by calling [Link.SetMaxStreams].
type Session interface {
	netpoll.Handler
	// Close is called just before the connection closes.
	Close()
	// Leave and Join are called on the old loop and on the new, when an idle link moves.
	Leave()
	Join(*Worker)
}

type linkState uint8

const (
	linkDialing linkState = iota
	linkOpen
	linkRetired  // finishes its requests and takes no more
	linkUnpooled // serves one last exchange, outside the ledger
	linkClosed
)

// settleOn makes the link one of w's loop.
func (l *Link) settleOn(w *Worker) {
	l.worker, l.timer = w, w.Loop.NewTimer(func() { l.guard(l.onTimer) })
}

func (l *Link) guard(step func()) { l.worker.Loop.Guard(l, step) }

// Ready implements [netpoll.Handler].
func (l *Link) Ready() {
	if l.state == linkDialing {
		l.continueDial()
	}
	switch x := l.users.Front(); {
	case l.state == linkClosed:
	case l.Session != nil:
		l.Session.Ready()
	case l.state == linkDialing:
	case x != nil:
		x.guard(x.call.Ready)
	case len(l.Conn.Input()) > 0 || l.Conn.ReadErr() != nil || l.Conn.WriteErr() != nil:
		stray := http1.Stray(l.Conn.Input())
		if stray {
			l.Strayed()
		}
		l.entry.Withdraw(l.worker.Loop.Now(), !stray)
		l.Close()
	}
}

func (l *Link) lostUser() {
	switch {
	case l.state == linkUnpooled:
		l.Close()
	case l.users.Len() == 0:
		l.rest()
	case (l.state == linkOpen || l.state == linkRetired) && l.Session == nil:
		l.Conn.Wake() // the next reply may already be here
	}
}

// rest follows the release of the last exchange's slot. The timer is set at
// most once for each idleTimeout, and not for each request.
func (l *Link) rest() {
	w := l.worker
	if l.state != linkOpen {
		return
	}
	if l.kind == pool.Tunnel {
		if l.kind = pool.Exclusive; l.secured || !l.entry.Adopt(w.Loop.Now()) {
			l.Close()
			return
		}
	}
	w.setIdle(l, true)
	if w.closing {
		w.closeOldestIdle()
	} else if policy := l.service.Pool.Policy(); !l.timer.Active() || policy != l.timedBy {
		l.timedBy = policy
		l.setExpiry()
	}
}

func (l *Link) setExpiry() {
	if when, ok := l.entry.Expiry(); ok {
		l.timer.Set(when)
	}
}

func (l *Link) awaitsFirstReply() bool {
	return !l.answered && l.users.Len() > 0 && l.kind != pool.Stream && l.kind != pool.Tunnel
}

func (l *Link) awaitFirstReply() {
	if l.awaitsFirstReply() {
		l.timedBy = nil
		l.timer.Set(l.worker.Loop.Now() + pool.StarvationDelay)
	}
}

func (l *Link) onTimer() {
	now := l.worker.Loop.Now()
	if l.state == linkDialing {
		l.dialTimedOut()
	} else if l.awaitsFirstReply() {
		if again := l.entry.Unanswered(now); again {
			l.awaitFirstReply()
		}
	} else if when, idle := l.entry.Expiry(); idle && when > now {
		l.timer.Set(when)
	} else if idle && l.entry.Withdraw(now, false) {
		l.Close()
	}
}

// Evict implements [pool.Owner].
func (l *Link) Evict() { l.worker.Loop.Post(func() { l.guard(l.Close) }) }

// Shared reports whether several exchanges are pipelined on the link, so that
// none can be broken off without the others.
func (l *Link) Shared() bool { return l.Session == nil && l.users.Len() > 1 }

// Meshed reports that the peer is a sidecar that has proved its identity.
func (l *Link) Meshed() bool { return l.meshed }

// ProvenHead is [pool.Link.ProvenHead].
func (l *Link) ProvenHead() *atomic.Pointer[pool.HeadSize] { return l.entry.ProvenHead() }

// SetStarved is [pool.Link.SetStarved].
func (l *Link) SetStarved(starved bool) { l.entry.SetStarved(starved) }

// Strayed is [pool.Link.Strayed].
func (l *Link) Strayed() { l.entry.Strayed(l.worker.Loop.Now()) }

// Retire gives the link no more requests.
func (l *Link) Retire() {
	if l.state == linkOpen {
		l.state = linkRetired
		l.entry.Retire(l.worker.Loop.Now())
	}
}

// Close closes the connection and frees its place in the pool. Exchanges that
// are still on it must be ended by the caller; [Link.Fail] does both.
func (l *Link) Close() {
	if l.state == linkClosed {
		return
	}
	l.state = linkClosed
	l.timer.Stop()
	l.worker.setIdle(l, false)
	if l.handshake != nil {
		l.handshake.Abort()
	}
	if l.Session != nil {
		l.Session.Close()
	}
	if l.Conn != nil && l.Conn.Congested() && l.kind != pool.Tunnel {
		l.Conn.Abort() // or it could stay open, uncounted, for as long as the endpoint does not read
	} else if l.Conn != nil {
		l.Conn.Close()
	}
	l.entry.Closed(l.worker.Loop.Now())
}

// Fail closes the link and ends the attempt of every exchange on it. Only the
// first counts against the endpoint, since it was one failure.
func (l *Link) Fail(f fault.Fault) {
	if l.state == linkDialing {
		l.dialFault = f
	}
	first := l.users.Front()
	if first != nil {
		first.outlastIfSuspect()
	}
	if l.Conn != nil && f.Cause.IsOfCertificate() {
		l.Conn.Close() // so that the alert tells the peer why
	} else if l.Conn != nil {
		l.Conn.Abort() // what is still queued must not arrive after all
	}
	l.Close()
	for l.users.Len() > 0 {
		x := l.users.Front()
		x.guard(func() { x.Lost(f, x == first) })
	}
}

// displaceOthers sends the pipelined requests behind x elsewhere, because their
// replies will never come on this link.
func (l *Link) displaceOthers(x *Exchange) {
	for other := l.users.Back(); other != nil && other != x; other = l.users.Back() {
		l.worker.Loop.Involve(other.party)
		other.Displace()
	}
}

// handOver brings an idle link from its loop to w's, and then calls arrived there.
func (l *Link) handOver(w *Worker, arrived func()) {
	l.worker.Loop.Post(func() {
		if l.state == linkClosed {
			w.Loop.Post(arrived)
			return
		}
		l.timer.Stop()
		l.worker.setIdle(l, false)
		if l.Session != nil {
			l.Session.Leave()
		}
		l.Conn.MoveTo(w.Loop, func() {
			l.settleOn(w)
			if l.Session != nil {
				l.Session.Join(w)
			}
			l.Conn.SetHandler(l)
			l.Conn.Wake()
			l.entry.Arrived(w.Loop.Now())
			arrived()
		})
	})
}

package exchange

import (
	"errors"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

// Link is a connection to an endpoint. It belongs to the pool and not to an
// exchange, so a dial outlives a request that gives up on it.
type Link struct {
	Conn *netpoll.Conn
	// Session is nil unless the link is for streams, and connected.
	Session Session

	worker   *Worker
	service  *Service
	entry    *pool.Link
	users    list.List[Exchange] // in the order that their replies come
	idleNode list.Node[Link]
	timer    *netpoll.Timer    // the connect timeout, and then idle expiry
	timedBy  *endpoints.Policy // that the expiry was set by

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

func (w *Worker) dial(s *Service, entry *pool.Link, kind pool.Kind) *Link {
	if old, ok := entry.TakeReplaced().(*Link); ok {
		old.Close()
	}
	l := &Link{worker: w, service: s, entry: entry, kind: kind}
	l.timer = w.Loop.NewTimer(l.onTimer)
	entry.Owner = l
	if w.AdmitDial() {
		l.Conn, _ = w.Loop.Dial(entry.Endpoint().Address, l) // fails only for want of descriptors or memory
	}
	if l.Conn == nil {
		l.dialFault.Cause = fault.OutOfResources
		l.Close()
		return l
	}
	w.StatsOf(s).Counts[stats.Dials]++
	if timeout := s.Pool.Policy().Timeouts.Connect; timeout > 0 {
		l.timer.Set(w.Loop.Now() + timeout)
	}
	return l
}

// DialCause sorts the error of a failed dial.
func DialCause(err error) fault.Cause {
	switch {
	case errors.Is(err, unix.ECONNREFUSED), errors.Is(err, unix.ECONNRESET):
		return fault.ConnectRefused
	case errors.Is(err, unix.ETIMEDOUT):
		return fault.ConnectTimeout
	case errors.Is(err, unix.EADDRNOTAVAIL), errors.Is(err, unix.ENOBUFS), errors.Is(err, unix.ENOMEM):
		return fault.OutOfResources
	}
	return fault.Unreachable
}

// Ready implements [netpoll.Handler].
func (l *Link) Ready() {
	if l.state == linkDialing && l.Session == nil {
		if l.Conn.Connecting() {
			return
		}
		// An endpoint may speak and reset before we look, and that was a connection.
		if err := l.Conn.WriteErr(); err != nil && len(l.Conn.Input()) == 0 {
			l.Fail(fault.Fault{Cause: DialCause(err)})
			return
		}
		if l.kind == pool.Stream {
			l.greet()
		} else {
			l.connected(l.users.Len())
		}
	}
	switch x := l.users.Front(); {
	case l.state == linkClosed:
	case l.Session != nil:
		l.Session.Ready()
	case x != nil:
		x.call.Ready()
	case len(l.Conn.Input()) > 0 || l.Conn.ReadErr() != nil || l.Conn.WriteErr() != nil:
		l.entry.Withdraw(l.worker.Loop.Now(), true)
		l.Close()
	}
}

// greet opens a session. No request is sent until the endpoint has answered, so
// one that is frozen, or speaks something else, has provably run none.
func (l *Link) greet() {
	l.Session = l.worker.OpenSession(l)
	l.timer.Stop()
	if timeout := l.service.Pool.Policy().Timeouts.TLSHandshake; timeout > 0 {
		l.timer.Set(l.worker.Loop.Now() + timeout)
	}
}

// SetMaxStreams takes the number of streams that the endpoint allows.
func (l *Link) SetMaxStreams(n int) {
	switch {
	case n == 0 && l.state == linkDialing:
		l.Fail(fault.Fault{Cause: fault.StreamRefused, Detail: "it allows no streams"})
	case n == 0:
		l.Retire()
	default:
		l.entry.SetMaxStreams(l.worker.Loop.Now(), n)
		if l.state == linkDialing {
			l.connected(n)
		}
	}
}

// ProvenHead is [pool.Link.ProvenHead].
func (l *Link) ProvenHead() *atomic.Pointer[pool.HeadSize] { return l.entry.ProvenHead() }

// SetStarved is [pool.Link.SetStarved].
func (l *Link) SetStarved(starved bool) { l.entry.SetStarved(starved) }

// connected sends the requests that there is room for, and the rest elsewhere.
func (l *Link) connected(room int) {
	l.state = linkOpen
	l.timer.Stop()
	l.entry.Connected(l.worker.Loop.Now())
	if l.users.Len() == 0 {
		l.rest()
	}
	for l.users.Len() > room {
		l.users.Back().Displace()
	}
	for x := l.users.Front(); x != nil && x.state == connecting; {
		next := x.node.Next()
		x.send()
		x = next
	}
}

func (l *Link) lostUser() {
	switch {
	case l.state == linkUnpooled:
		l.Close()
	case l.users.Len() == 0:
		l.rest()
	case l.state != linkClosed && l.Session == nil:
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
		if l.kind = pool.Exclusive; !l.entry.Adopt(w.Loop.Now()) {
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

func (l *Link) onTimer() {
	now := l.worker.Loop.Now()
	if l.state == linkDialing && l.Session != nil {
		l.Fail(fault.Fault{Cause: fault.HandshakeTimeout})
	} else if l.state == linkDialing {
		l.Fail(fault.Fault{Cause: fault.ConnectTimeout})
	} else if when, idle := l.entry.Expiry(); idle && when > now {
		l.timer.Set(when)
	} else if idle && l.entry.Withdraw(now, false) {
		l.Close()
	}
}

// Evict implements [pool.Owner].
func (l *Link) Evict() { l.worker.Loop.Post(l.Close) }

// Shared reports whether several exchanges are pipelined on the link, so that
// none can be broken off without the others.
func (l *Link) Shared() bool { return l.Session == nil && l.users.Len() > 1 }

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
	l.Conn.Abort() // what is still queued must not arrive after all
	l.Close()
	for l.users.Len() > 0 {
		x := l.users.Front()
		x.Lost(f, x == first)
	}
}

// displaceOthers sends the pipelined requests behind x elsewhere, because their
// replies will never come on this link.
func (l *Link) displaceOthers(x *Exchange) {
	for other := l.users.Back(); other != nil && other != x; other = l.users.Back() {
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
			l.worker, l.timer = w, w.Loop.NewTimer(l.onTimer)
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

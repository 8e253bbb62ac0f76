package upstream

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/edge"
	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/secure"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

// Conn is the connection of one link. It belongs to the pool and not to an
// exchange, so a dial outlives a request that gives up on it.
type Conn struct {
	// Socket is nil until it has been dialled, and Session unless it is for streams.
	Socket  *netpoll.Conn
	Session Session

	dialer   *Dialer
	backend  *route.Backend
	link     *pool.Link
	flow     *edge.Flow      // nil until it has been dialled, and for the pod's own application
	trunk    *trunk          // that Socket is a stream in, or nil
	dial     pendingDial     // while that is under way
	users    list.List[User] // in the order that their replies come
	standbys list.List[standby]
	idleNode list.Node[Conn]
	timer    *netpoll.Timer    // reviews of the dial, the wait for a first reply, and then idle expiry
	timedBy  *endpoints.Policy // that the expiry was set by

	opening
	dialFault fault.Fault // why it never opened
	state     state
	kind      pool.Kind // that it was dialled for
	secured   bool      // so a tunnel's has named its protocol, and is of no use for HTTP
	answered  bool      // the endpoint has replied on it
}

type state uint8

const (
	dialing state = iota
	open
	retired  // finishes its requests and takes no more
	unpooled // serves one last exchange, outside the pool
	closed
)

// Session multiplexes exchanges over a connection. It reads for all of them, and
// ends the dial by calling [Conn.SetMaxStreams].
type Session interface {
	netpoll.Handler
	// Close is called just before the connection closes.
	Close()
	// Leave and Join are called on the old loop and on the new, when an idle connection moves.
	Leave()
	Join(loop int)
}

func (c *Conn) now() time.Duration { return c.dialer.loop.Now() }

// setDialer makes the connection one of d's loop.
func (c *Conn) setDialer(d *Dialer) { c.dialer, c.timer = d, d.loop.NewTimerFor(c, c.timerFired) }

// Link is the pool's entry for it.
func (c *Conn) Link() *pool.Link { return c.link }

// Meshed reports that the peer must prove to be a sidecar.
func (c *Conn) Meshed() bool { return c.link.Meshed() }

// Secured reports that it has been dialled, and speaks TLS.
func (c *Conn) Secured() bool { return c.secured }

// Ready implements [netpoll.Handler].
func (c *Conn) Ready() {
	switch u, socket := c.users.Front(), c.Socket; {
	case c.Session != nil:
		c.Session.Ready()
	case u != nil:
		c.dialer.loop.WorkFor(u.Owner)
		c.dialer.loop.Involve(c)
		u.Handler.Ready()
	case len(socket.Input()) > 0 || socket.ReadErr() != nil || socket.WriteErr() != nil:
		stray := http1.Stray(socket.Input()) && (!c.Meshed() || !secure.IsClose(socket.Input()))
		if stray {
			c.link.Strayed(c.now())
		}
		c.link.Withdraw(c.now(), !stray)
		c.Close()
	}
}

// becomeIdle follows the release of the last exchange's slot. The timer is set about
// once a second, and not for each request.
func (c *Conn) becomeIdle() {
	if c.state != open {
		return
	}
	if c.kind == pool.Tunnel {
		c.kind = pool.Exclusive
		adopted := false
		if !c.secured {
			adopted = c.link.Adopt(c.now())
		}
		if !adopted {
			c.Close()
			return
		}
	}
	c.dialer.setIdle(c, true)
	if c.dialer.closing {
		c.closeIfIdle()
	} else if policy := c.backend.Pool.Policy(); !c.timer.Active() || policy != c.timedBy {
		c.timedBy = policy
		if when, ok := c.link.Expiry(c.now()); ok {
			c.timer.Set(when)
		}
	}
}

// closeIfIdle leaves alone a connection that the pool has granted or evicted meanwhile.
func (c *Conn) closeIfIdle() {
	c.dialer.setIdle(c, false)
	withdrawn := c.link.Withdraw(c.now(), false)
	if withdrawn {
		c.Close()
	}
}

// AwaitsFirstReply reports that idle links may yet have to close for this one: see [Conn.AwaitReply].
func (c *Conn) AwaitsFirstReply() bool {
	return !c.answered && c.users.Len() > 0 && c.kind != pool.Stream
}

// AwaitReply says that a request is being sent, or that a tunnel is in use. A new link that goes unanswered may be
// starved by idle ones: see [pool.Link.Unanswered].
func (c *Conn) AwaitReply() {
	if c.kind != pool.Tunnel {
		c.flow.CountRequest()
	}
	c.watchForStarvation()
}

func (c *Conn) watchForStarvation() {
	if c.AwaitsFirstReply() {
		c.timedBy = nil
		c.timer.Set(c.now() + pool.StarvationDelay)
	}
}

// Answered says that the head of a reply has come, or a tunnel's first byte.
func (c *Conn) Answered() { c.answered = true }

func (c *Conn) timerFired() {
	when, idle := c.link.Expiry(c.now())
	switch {
	case c.state == dialing:
		c.reviewDial()
	case c.AwaitsFirstReply():
		again := c.link.Unanswered(c.now(), c.openedAt)
		if again {
			c.watchForStarvation()
		} else if c.kind == pool.Tunnel {
			c.answered = true
			c.Socket.Wake()
		}
	case idle && when > c.now():
		c.timer.Set(when)
	case idle:
		c.closeIfIdle()
	}
}

// Evict implements [pool.Owner].
func (c *Conn) Evict() { c.dialer.loop.PostFor(c, c.Close) }

// Contention implements [pool.Owner].
func (c *Conn) Contention() int {
	if t := c.trunk; t != nil && (t.far() || t.CarriesBulk()) {
		return t.load() - t.idle
	}
	return 0
}

// Retire gives the link no more requests.
func (c *Conn) Retire() {
	if c.state == open {
		c.state = retired
		c.link.Retire(c.now())
	}
}

// Close closes the connection and frees its place in the pool. Requests that are
// still pipelined on it go elsewhere.
func (c *Conn) Close() {
	if c.state != closed {
		c.closeSocket()
		c.link.Closed(c.now())
		c.reassignBeyond(0)
	}
}

func (c *Conn) closeSocket() {
	c.state = closed
	c.timer.Stop()
	c.dialer.setIdle(c, false)
	for c.standbys.Len() > 0 {
		c.standbys.Front().end()
	}
	if c.dial != nil {
		c.dial.Cancel()
	}
	if c.Session != nil {
		c.Session.Close()
	}
	if c.Socket != nil && c.Socket.Congested() && c.kind != pool.Tunnel {
		c.Socket.Abort() // or it could stay open, uncounted, for as long as the endpoint does not read
	} else if c.Socket != nil {
		c.Socket.Close()
	}
}

// Fail resets the connection and ends the attempt of every exchange on it. Only the
// first counts against the endpoint, since it was one failure.
func (c *Conn) Fail(f fault.Fault) {
	if c.state == dialing {
		c.dialFault = f
	}
	if c.Socket != nil {
		c.Socket.Abort() // what is still queued must not arrive after all
	}
	c.closeSocket()
	for first := true; c.users.Len() > 0; first = false {
		u := c.users.Front()
		u.node.Remove()
		c.tell(u, exchange.Event{Kind: exchange.LinkFailed, Fault: f, Blame: first})
	}
	c.link.Closed(c.now())
}

// Terminate implements [netpoll.Owner]. To the exchanges that are still on the
// connection it is a failure like any other, after which they may be retried.
func (c *Conn) Terminate() {
	if c.Socket != nil {
		c.Socket.Terminate() // whose handler is a tunnel after [Conn.Hijack]
	}
	c.Fail(fault.Fault{Cause: fault.Panic})
}

// On reports whether the connection is on d's loop.
func (c *Conn) On(d *Dialer) bool { return c.dialer == d }

// MoveTo brings an idle connection from its loop to d's, and then calls arrived there.
func (c *Conn) MoveTo(d *Dialer, arrived func()) {
	c.dialer.loop.Post(func() {
		if c.state == closed {
			d.loop.Post(arrived)
			return
		}
		c.timer.Stop()
		c.dialer.setIdle(c, false)
		if c.Session != nil {
			c.Session.Leave()
		}
		c.Socket.MoveTo(d.loop, func() {
			c.setDialer(d)
			if c.Session != nil {
				c.Session.Join(d.loop.Index())
			}
			c.Socket.SetHandler(c)
			c.Socket.Wake()
			c.link.Arrived(c.now())
			arrived()
		})
	})
}

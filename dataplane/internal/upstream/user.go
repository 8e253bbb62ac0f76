package upstream

import (
	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/netpoll"
)

// User is an exchange's place on a [Conn].
type User struct {
	Handler UserHandler
	// Owner is whom a panic in its work terminates.
	Owner netpoll.Owner

	node     list.Node[User]
	standbys list.List[standby]
}

// UserHandler takes a connection's news for one exchange.
type UserHandler interface {
	Handle(exchange.Event) exchange.Actions
	// Ready says that the socket has news, if the exchange is the first on it and there is no session.
	Ready()
}

var unserved = exchange.Event{Kind: exchange.Unserved, Fault: fault.Fault{Cause: fault.ConnectionLost}}

// Attach puts a user on the connection, unless that has ended since it was granted.
// It returns the event that says which.
func (c *Conn) Attach(u *User) exchange.Event {
	// What one request has met spares the next. A link in use would keep its place in the bound, and so stays.
	if c.trunk != nil && c.users.Len() == 0 && c.trunk.Stalled() {
		c.Retire()
	}
	switch {
	case c.dialFault.Cause != fault.None:
		return exchange.Event{Kind: exchange.LinkFailed, Fault: c.dialFault, Blame: true}
	case c.state > open:
		return unserved
	}
	c.dialer.setIdle(c, false)
	c.users.PushBack(&u.node, u)
	u.endStandbyFor(c)
	if c.state == open {
		return exchange.Event{Kind: exchange.Connected}
	}
	return exchange.Event{Kind: exchange.StillDialing}
}

// Shared reports whether several exchanges are pipelined on the connection, so that
// none can be broken off without the others.
func (c *Conn) Shared() bool { return c.Session == nil && c.users.Len() > 1 }

// Behind reports that another user's reply is to come before u's.
func (c *Conn) Behind(u *User) bool { return c.Shared() && c.users.Front() != u }

// Release takes a user off the connection, once its slot has been freed. With the
// last, the connection goes idle or closes.
func (c *Conn) Release(u *User) {
	if !u.node.Listed() {
		return
	}
	u.node.Remove()
	switch {
	case c.state == unpooled:
		c.Close()
	case c.users.Len() == 0:
		c.dialer.loop.Involve(c) // which nothing else would close until it is idle
		c.becomeIdle()
	case (c.state == open || c.state == retired) && c.Session == nil:
		c.Socket.Wake() // the next reply may already be here
	}
}

// ReleaseAndClose is [Conn.Release] for a user that leaves the connection unfit for any other.
func (c *Conn) ReleaseAndClose(u *User) {
	u.node.Remove()
	c.Close()
}

// Unpool keeps the connection for its first user alone, now that the pool has let go of it.
func (c *Conn) Unpool() {
	c.state = unpooled
	c.reassignBeyond(1)
}

// Hijack takes an unpooled connection's user off it, and leaves the socket open.
func (c *Conn) Hijack(u *User) {
	u.node.Remove()
	c.Detach()
}

// Detach leaves the socket of a connection that has no user, and is no longer in the pool, to another handler.
func (c *Conn) Detach() {
	c.state = closed
	c.timer.Stop()
	c.dialer.setIdle(c, false)
}

// Abort is for a user that has panicked. An HTTP/1.1 connection or a tunnel's ends too, since
// nobody knows where its next reply begins. So does one that nobody else would make idle.
func (c *Conn) Abort(u *User) {
	if c.kind != pool.Stream || c.users.Len() == 0 {
		u.node.Remove()
		c.Terminate()
	}
}

// tell gives a user news that the others get too, and reports false if that has panicked.
func (c *Conn) tell(u *User, e exchange.Event) (completed bool) {
	return c.dialer.loop.Step(u.Owner, func() { u.Handler.Handle(e) })
}

// tellAll tells those that are users now. One that leaves at the news and comes back is not told again,
// or two such would never let it end. It may tell a user twice if another has panicked.
func (c *Conn) tellAll(e exchange.Event) {
	for u, untold := c.users.Front(), c.users.Len(); u != nil && untold > 0; {
		next := u.node.Next()
		completed := c.tell(u, e)
		if completed {
			u, untold = next, untold-1
		} else { // others may have left too
			u, untold = c.users.Front(), c.users.Len()
		}
	}
}

// reassignBeyond sends all but the first few users elsewhere. It follows an action of the
// first, which therefore shares their fate in a panic.
func (c *Conn) reassignBeyond(keep int) {
	for c.users.Len() > keep {
		u := c.users.Back()
		u.node.Remove()
		u.Handler.Handle(unserved)
	}
}

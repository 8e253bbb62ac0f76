package upstream

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/dataplane/internal/pool"
)

// This file deals with a slow dial. It has no deadline unless the policy sets one. Its users are told,
// and may dial another endpoint as well. They stand by meanwhile, and come back if this one succeeds first.

const (
	// slowConnect is RFC 8305 §5's delay between attempts. It is also how often a dial is reviewed.
	slowConnect = 250 * time.Millisecond
	// slowHandshake is the same for each later step, which costs the endpoint CPU.
	slowHandshake = time.Second
	// unwantedDial is how long a dial that nobody waits for goes on, for the pool.
	unwantedDial = 5 * time.Second
)

// pendingDial is a [Dial] or a [streamDial] that is under way.
type pendingDial interface {
	Cancel()
	state() *progress
	// review returns since when it has been waiting for the endpoint, and after how long that is
	// slow. While the next step is the proxy's own, that is now. It may end the dial.
	review() (since, patience time.Duration)
}

// opening is the state of a [Conn] until it can take a request.
type opening struct {
	wantedAt time.Duration // when it was last seen to have a user or a standby
	openedAt time.Duration // when the dial began, and then when it joined the endpoint's accept queue
	// For the wait for an HTTP/2 server's SETTINGS:
	connectedAt, prefaceAt, settingsTimeout time.Duration
}

func (c *Conn) reviewDial() {
	now, stalledAt := c.now(), c.dialer.loop.StalledAt()
	if c.users.Len()+c.standbys.Len() > 0 {
		c.wantedAt = now
	}
	if stalledAt > c.prefaceAt && c.connectedAt <= c.prefaceAt { // once, as for the dial's own timeouts
		c.connectedAt = stalledAt
	}
	since, patience := c.prefaceAt, slowHandshake
	if dial := c.dial; dial != nil {
		since, patience = dial.review()
		c.openedAt = max(c.openedAt, dial.state().connectedAt)
	}
	if c.state != dialing {
		return
	}
	if !c.Meshed() && now >= since+pool.StarvationDelay { // a sidecar needs no thread of its application's to answer
		c.link.Unanswered(now, c.openedAt)
	}
	switch {
	case c.settingsTimeout > 0 && now >= c.connectedAt+c.settingsTimeout:
		c.Fail(handshakeTimedOut)
	case now >= c.wantedAt+unwantedDial:
		c.Fail(fault.Fault{Cause: fault.ConnectTimeout})
	case now >= max(since, stalledAt)+patience:
		c.scheduleReview()
		c.tellAll(exchange.Event{Kind: exchange.DialSlow})
	default:
		c.scheduleReview()
	}
}

func (c *Conn) scheduleReview() {
	when := c.now() + slowConnect
	if c.settingsTimeout > 0 {
		when = min(when, c.connectedAt+c.settingsTimeout)
	}
	c.timer.Set(when)
}

// standby is a user's interest in a dial that it has left.
type standby struct {
	conn           *Conn
	user           *User
	ofConn, ofUser list.Node[standby]
}

func (s *standby) end() {
	s.ofConn.Remove()
	s.ofUser.Remove()
}

// StandBy has a user that is about to leave the dial hear if that succeeds.
func (c *Conn) StandBy(u *User) {
	s := &standby{conn: c, user: u}
	c.standbys.PushBack(&s.ofConn, s)
	u.standbys.PushBack(&s.ofUser, s)
}

// Standby is the link of a dial that the user stands by for, or nil.
func (u *User) Standby() *pool.Link {
	if s := u.standbys.Front(); s != nil {
		return s.conn.link
	}
	return nil
}

// EndStandby is for a user that needs no other dial.
func (u *User) EndStandby() {
	for u.standbys.Len() > 0 {
		u.standbys.Front().end()
	}
}

func (u *User) endStandbyFor(c *Conn) {
	for s := u.standbys.Front(); s != nil; s = s.ofUser.Next() {
		if s.conn == c {
			s.end()
			return
		}
	}
}

// recallStandbys comes before the pool hears that the dial has succeeded, and could give the link to another.
func (c *Conn) recallStandbys() {
	for c.standbys.Len() > 0 {
		s := c.standbys.Front()
		s.ofUser.Remove()
		s.user.standbys.PushFront(&s.ofUser, s)
		c.tell(s.user, exchange.Event{Kind: exchange.StandbyConnected})
		s.end()
	}
}

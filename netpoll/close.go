package netpoll

import (
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// deliveryPoll is how often a connection that lingers for its output's sake looks whether that has arrived.
const deliveryPoll = time.Second

// ending is how a connection that its handler has let go of is to be closed.
type ending uint8

const (
	open ending = iota
	closeEnding
	resetEnding
	lingerEnding
)

func (e ending) closesWhenFlushed() bool { return e == closeEnding || e == resetEnding }

type lingering struct {
	limit time.Duration
	timer *Timer
}

// CloseWatcher hears of a connection's end, whoever its handler is by then.
type CloseWatcher interface {
	// Closed is called once, on the connection's loop, and must not use the connection.
	Closed(now time.Duration)
}

// WatchClose gives a connection that is not closed its one watcher.
func (c *Conn) WatchClose(w CloseWatcher) { c.watcher = w }

// Close closes the connection once the queued output is with the kernel. The
// handler is not called again. If the peer may still be sending, use
// [Conn.Linger]: input that meets a closed socket resets the connection, which
// can destroy the last output. A dial that is still under way is given up, with
// its output. A peer that stops taking the output is reset after [ClosedStallLimit].
func (c *Conn) Close() {
	if c.coding != nil && c.readErr == nil { // even the peer's own close will come as input
		c.Linger(codecLinger)
	}
	c.end(closeEnding)
}

// Reset is like [Conn.Close], but the peer gets a reset in place of a FIN, so
// it cannot take what it has received for complete. The reset waits until the kernel
// has transmitted the output, unless that stalls for [ResetStallLimit].
func (c *Conn) Reset() { c.end(resetEnding) }

// Abort drops the queued output and resets the connection now.
func (c *Conn) Abort() {
	if !c.destroyed() {
		c.ending = resetEnding
		c.destroy()
	}
}

// Break makes the connection fail as if its peer had reset it, which its handler
// then sees. It is for a third party, which does not know who else holds it.
func (c *Conn) Break() {
	if c.ending == open {
		if c.transport != nil {
			c.transport.Reset()
		} else {
			resetOnClose(int(c.fd))
		}
		c.dropInput()
		c.failWriting(unix.ECONNABORTED)
		c.readErr = unix.ECONNABORTED
		c.reviewInterest()
		c.Wake()
	}
}

// Linger closes in stages: it sends the queued output and a FIN, and then
// discards input until the peer's FIN or for at most limit. Until the FIN,
// [ClosedStallLimit] applies.
func (c *Conn) Linger(limit time.Duration) {
	if c.ending == open {
		c.needDeadlines().linger = lingering{limit: limit, timer: c.loop.NewTimer(c.finish)}
		c.end(lingerEnding)
	}
}

func (c *Conn) end(how ending) {
	if c.ending != open {
		return
	}
	c.ending, c.finWanted = how, true
	c.loop.Involve(c)
	c.dropHandler()
	c.dropInput()
	c.seal()
	if c.connecting || c.out.Len() == 0 && how.closesWhenFlushed() {
		c.finish()
	} else {
		c.markDirty()
	}
}

func (c *Conn) continueLingering() {
	switch linger := &c.deadlines.linger; {
	case !c.finSent:
	case c.readErr != nil:
		c.finish()
	case !linger.timer.Active():
		linger.timer.Set(c.loop.now + linger.limit)
	}
}

// finish closes a connection that has nothing more to give the kernel, or else lingers
// until the kernel can be left alone with it.
func (c *Conn) finish() {
	if c.resetWouldDiscard() {
		c.awaitTransmission()
		return
	}
	if !c.orphanWouldFail() {
		c.destroy()
		return
	}
	linger := &c.deadlines.linger
	if linger.timer == nil {
		linger.timer = c.loop.NewTimer(c.finish)
	}
	linger.timer.Set(c.loop.now + deliveryPoll)
	c.ending = lingerEnding
	c.LimitStall(ClosedStallLimit)
	c.markDirty()
}

// resetWouldDiscard reports output that the kernel has yet to transmit, and that can be waited for.
// After a FIN or a hang-up, epoll calls a socket writable whatever it holds.
func (c *Conn) resetWouldDiscard() bool {
	if c.ending != resetEnding || c.writeErr != nil || c.finSent || c.hungUp || c.connecting || c.transport != nil {
		return false
	}
	return c.untransmitted() > 0
}

// awaitTransmission has the connection count as blocked until the kernel has nothing left to transmit.
func (c *Conn) awaitTransmission() {
	if err := unix.SetsockoptInt(int(c.fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, 1); err != nil {
		c.destroy()
		return
	}
	c.blocked = true
	c.markDirty()
}

func (c *Conn) destroy() {
	if c.ending != resetEnding {
		c.ending = closeEnding
	}
	c.deadlines.stop()
	c.dropInput()
	c.out.Release(&c.loop.buffers)
	c.coding.release(&c.loop.buffers)
	if c.transport != nil {
		c.releaseTransport()
	} else {
		c.releaseSocket()
	}
	c.dropHandler()
	c.connecting, c.blocked = false, false
	c.readErr, c.writeErr = net.ErrClosed, net.ErrClosed
	if w := c.watcher; w != nil {
		c.watcher = nil
		w.Closed(c.loop.now)
	}
}

func (c *Conn) releaseSocket() {
	if c.ending == resetEnding {
		resetOnClose(int(c.fd))
	}
	c.endAllowances()
	c.loop.disown(int(c.fd))
	c.loop.group.conns.Add(-1)
	closeFD(int(c.fd))
	c.fd, c.splicing = -1, nil
}

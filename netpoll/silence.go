package netpoll

import (
	"time"

	"golang.org/x/sys/unix"
)

// Keep-alive stands still while the kernel has output, and the kernel then waits 15 to 30
// minutes for a peer that has vanished. TCP_USER_TIMEOUT would shorten that, but it also
// ends a connection whose peer answers every probe and only does not read. So a loop
// sweeps the connections that have sent something, and fails those that get no answer.
const (
	// With these, a dead peer is found as soon as keep-alive would find it.
	sweepInterval = 10 * time.Second
	silenceLimit  = keepAliveLimit - sweepInterval
	// enoughTries is how many retransmissions or probes must have gone unanswered. The
	// last may still be on its way, and one may be lost.
	enoughTries = 3
	// tryInterval fits those within silenceLimit. The kernel's own grows to 120 s, and
	// cannot be lowered before Linux 6.15.
	tryInterval = 20 * time.Second
	// sweepBatch is how many connections one task looks at, with a system call for each.
	sweepBatch = 64
)

// sweeper is a loop's pass over the sockets that are marked as unconfirmed.
type sweeper struct {
	timer *Timer
	task  func()
	next  int // descriptor
}

// silence is what is known of a peer for which the kernel has had to try again.
type silence struct {
	watched  bool
	segments uint32 // received, as of the last sweep
	since    time.Duration
}

func (s *sweeper) init(l *Loop) {
	s.task = l.sweep
	s.timer = l.NewTimer(s.task)
}

// markUnconfirmed has the next sweep look at the connection.
func (c *Conn) markUnconfirmed() {
	l := c.loop
	l.sockets[c.fd].unconfirmed = true
	if !l.sweeper.timer.Active() {
		l.sweeper.timer.Set(l.now + sweepInterval)
	}
}

func (l *Loop) sweep() {
	s := &l.sweeper
	for budget := sweepBatch; s.next < len(l.sockets); s.next++ {
		if budget == 0 {
			l.Post(s.task)
			return
		}
		r := &l.sockets[s.next]
		if c, ok := r.socket.(*Conn); ok && r.unconfirmed {
			r.unconfirmed = false
			c.checkSilence()
			budget--
		}
	}
	s.next = 0
}

func (c *Conn) checkSilence() {
	info := tcpInfo(int(c.fd))
	if c.writeErr != nil || !hasOutput(&info) {
		return
	}
	c.markUnconfirmed()
	tries := unansweredTries(&info)
	if tries == 0 && info.Backoff == 0 {
		return
	}
	s, now := &c.needDeadlines().silence, c.loop.now
	if !s.watched {
		_ = unix.SetsockoptInt(int(c.fd), unix.IPPROTO_TCP, unix.TCP_RTO_MAX_MS, int(tryInterval.Milliseconds())) // see tryInterval
	}
	if !s.watched || info.Segs_in != s.segments {
		quiet := time.Duration(min(info.Last_ack_recv, info.Last_data_recv)) * time.Millisecond
		*s = silence{watched: true, segments: info.Segs_in, since: now - quiet}
	}
	if tries >= enoughTries && now-s.since >= silenceLimit {
		c.timeOut()
	}
}

// hasOutput reports that the kernel is still trying to deliver something, if only a FIN.
func hasOutput(info *unix.TCPInfo) bool {
	return info.State != unix.BPF_TCP_CLOSE && (info.Unacked > 0 || info.Notsent_bytes > 0)
}

// unansweredTries counts probes and retransmissions. Only progress clears the kernel's
// count of the latter, so behind a shut window it says nothing of the peer.
func unansweredTries(info *unix.TCPInfo) uint8 {
	if info.Snd_wnd > 0 {
		return max(info.Probes, info.Retransmits)
	}
	return info.Probes
}

// timeOut does as keep-alive would: what has arrived can be read, and then comes the error.
func (c *Conn) timeOut() {
	resetOnClose(int(c.fd))
	c.failWriting(unix.ETIMEDOUT)
	_ = unix.Shutdown(int(c.fd), unix.SHUT_RD) // fails only if input has ended anyway
}

// orphanWouldFail reports that closing the socket now could cut off a peer that has only
// paused. The kernel drops a closed socket whose tries have slowed to their longest
// interval, and those of a watched one soon do.
func (c *Conn) orphanWouldFail() bool {
	if c.deadlines == nil || !c.deadlines.silence.watched || c.writeErr != nil || c.ending == resetEnding {
		return false
	}
	info := tcpInfo(int(c.fd))
	return hasOutput(&info)
}

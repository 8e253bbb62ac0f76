package netpoll

import (
	"time"

	"golang.org/x/sys/unix"
)

// This file asks the kernel about a connection's TCP state, and tunes it.

// PeerClosed reports that the peer's FIN or reset has arrived, though input
// before it may be unread. It costs a system call.
func (c *Conn) PeerClosed() bool {
	if c.readErr != nil {
		return true
	}
	if c.transport != nil {
		return c.transport.PeerClosed()
	}
	fds := []unix.PollFd{{Fd: c.fd, Events: unix.POLLRDHUP}}
	ready, _ := unix.Poll(fds, 0) // an error leaves it to a later read
	return ready > 0
}

// RoundTrip is the least time that the kernel has seen a socket's peer take to answer. It costs a system call.
func (c *Conn) RoundTrip() time.Duration {
	return time.Duration(tcpInfo(int(c.fd)).Min_rtt) * time.Microsecond
}

// Retransmitting reports that a socket's retransmission timer has run out, and that
// the peer has acknowledged nothing new since. It costs a system call.
func (c *Conn) Retransmitting() bool { return tcpInfo(int(c.fd)).Retransmits > 0 }

// Unacknowledged counts the bytes that have been on the wire and that the peer's
// kernel has not confirmed. It is zero on a closed connection.
func (c *Conn) Unacknowledged() int {
	if c.transport != nil {
		return c.transport.Unacknowledged()
	}
	return c.heldByKernel() - c.untransmitted()
}

// LimitUntransmitted has a socket count as congested while the kernel holds so many bytes that it has
// yet to put on the wire. The writer then decides late what goes next.
func (c *Conn) LimitUntransmitted(bytes int) {
	_ = unix.SetsockoptInt(int(c.fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, bytes) // a sandbox may refuse
}

// leastRetransmitTimeout replaces the kernel's 200 ms. It is above the 40 ms for which Linux delays an acknowledgement on a short path.
const leastRetransmitTimeout = 60 * time.Millisecond

// RetransmitSooner shortens a socket's stalls after packet loss. From Linux 6.15 its timeout falls to
// [leastRetransmitTimeout] within about ten round trips. With fewer than four packets in flight it does not double for
// six tries, unless the socket is in its first slow start, which with BBR a quiet one never leaves. The peer must be Linux too.
func (c *Conn) RetransmitSooner() {
	_ = SetOption(int(c.fd), unix.IPPROTO_TCP, unix.TCP_RTO_MIN_US, int(leastRetransmitTimeout.Microseconds())) // an older kernel refuses
	_ = SetOption(int(c.fd), unix.IPPROTO_TCP, unix.TCP_THIN_LINEAR_TIMEOUTS, 1)                                // a sandbox may
}

// heldByKernel counts the output, sent or not, that the peer has yet to acknowledge. A
// FIN counts as a byte. Like untransmitted, it is zero for a stream, and where a sandbox does not say.
func (c *Conn) heldByKernel() int {
	if c.transport != nil {
		return 0
	}
	held, _ := unix.IoctlGetInt(int(c.fd), unix.SIOCOUTQ)
	return held
}

// untransmitted is the part of that which has not been on the wire.
func (c *Conn) untransmitted() int {
	unsent, _ := unix.IoctlGetInt(int(c.fd), unix.SIOCOUTQNSD)
	return unsent
}

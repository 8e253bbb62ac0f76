package netpoll

import (
	"time"

	"golang.org/x/sys/unix"
)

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

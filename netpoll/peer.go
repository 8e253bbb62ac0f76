package netpoll

import "golang.org/x/sys/unix"

// PeerClosed reports that the peer's FIN or reset has arrived, though input
// before it may be unread. It costs a system call.
func (c *Conn) PeerClosed() bool {
	if c.readErr != nil {
		return true
	}
	fds := []unix.PollFd{{Fd: c.fd, Events: unix.POLLRDHUP}}
	ready, _ := unix.Poll(fds, 0) // an error leaves it to a later read
	return ready > 0
}

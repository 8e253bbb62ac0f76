package testenv

import "golang.org/x/sys/unix"

// DropPackets has the kernel discard, unanswered, every IPv4 packet that comes for a TCP socket from now on.
// It asks for a TTL that none has, because a socket filter needs CAP_NET_ADMIN on recent kernels.
func DropPackets(fd int) error {
	return unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_MINTTL, 255)
}

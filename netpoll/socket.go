package netpoll

import (
	"cmp"
	"fmt"
	"net/netip"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// KeepAliveIdle is how long a quiet socket waits before its first keep-alive probe. That is soon
	// enough to keep conntrack's entry for a half-closed connection, which lasts 60 s.
	KeepAliveIdle     = 30 * time.Second
	keepAliveInterval = 10 * time.Second
	keepAliveProbes   = 6
	// keepAliveLimit is how long those take to find a dead peer, unless there is output: see silence.go.
	keepAliveLimit = KeepAliveIdle + keepAliveProbes*keepAliveInterval
)

// socketOptions go on every socket; an accepted one inherits its listener's.
var socketOptions = [...]struct{ level, name, value int }{
	{unix.IPPROTO_TCP, unix.TCP_NODELAY, 1},
	{unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, int(KeepAliveIdle / time.Second)},
	{unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, int(keepAliveInterval / time.Second)},
	{unix.IPPROTO_TCP, unix.TCP_KEEPCNT, keepAliveProbes},
	{unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1},
}

func newSocket(like netip.Addr) (int, error) {
	family := unix.AF_INET6
	if like.Is4() {
		family = unix.AF_INET
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("create socket: %w", err)
	}
	for _, o := range socketOptions {
		if err := SetOption(fd, o.level, o.name, o.value); err != nil {
			closeFD(fd)
			return -1, fmt.Errorf("set socket option: %w", err)
		}
	}
	return fd, nil
}

// useSimplestCongestionControl is for a socket whose peers are on this machine, and
// so meet no congestion. Where the default is BBR, whose pacing needs timers, it
// saves a tenth of a download's CPU. Linux always has Reno, and lets anyone use it.
func useSimplestCongestionControl(fd int) {
	_ = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno") // a sandbox may refuse
}

// SetOption is [unix.SetsockoptInt] for a loop. Like its other calls it is raw, and so does not wake the runtime's monitor.
func SetOption(fd, level, name, value int) error {
	raw := int32(value)
	_, _, errno := syscall.RawSyscall6(unix.SYS_SETSOCKOPT, uintptr(fd), uintptr(level), uintptr(name), uintptr(unsafe.Pointer(&raw)), unsafe.Sizeof(raw), 0)
	return errorOf(errno)
}

func errorOf(errno unix.Errno) error {
	if errno == 0 {
		return nil
	}
	return errno
}

// socketError takes the error that the kernel holds for a socket, if any.
func socketError(fd int) error {
	held, size := int32(0), uint32(4)
	_, _, errno := syscall.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_ERROR,
		uintptr(unsafe.Pointer(&held)), uintptr(unsafe.Pointer(&size)), 0)
	return errorOf(cmp.Or(unix.Errno(held), errno))
}

func resetOnClose(fd int) {
	_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}) // at worst the peer gets a FIN
}

// The calls below are raw: they never sleep, so the scheduler need not be told
// and no signal interrupts them. recvfrom and sendto also skip the file layer
// that read and write pass through. Together that takes about a quarter off the
// CPU of a bare relay.

// closeFD has no error to return: Linux frees the descriptor whatever happens.
func closeFD(fd int) { _, _, _ = syscall.RawSyscall(unix.SYS_CLOSE, uintptr(fd), 0, 0) }

// shutdown sends a FIN. It fails only after a reset, which epoll reports.
func shutdown(fd int32) {
	_, _, _ = syscall.RawSyscall(unix.SYS_SHUTDOWN, uintptr(fd), unix.SHUT_WR, 0)
}

func accept(listener int) (int, error) {
	fd, _, errno := syscall.RawSyscall6(unix.SYS_ACCEPT4, uintptr(listener), 0, 0, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0, 0)
	if errno != 0 {
		return -1, errno
	}
	return int(fd), nil
}

// acceptable counts the connections that are ready to be accepted, or is zero if a
// sandbox does not say. Linux gives that as a listener's tcpi_unacked. Asking is much
// cheaper than an accept that finds none, which makes a socket and frees it again: with
// a connection for each request, it saves about 5% of the CPU.
func acceptable(listener int) int { return int(tcpInfo(listener).Unacked) }

// established is false where a sandbox does not say. BPF's names for the states have TCP's numbers.
func established(fd int) bool { return tcpInfo(fd).State == unix.BPF_TCP_ESTABLISHED }

// tcpInfo is zero where a sandbox does not say. [unix.GetsockoptTCPInfo] would put it on the heap.
func tcpInfo(fd int) (info unix.TCPInfo) {
	size := uint32(unix.SizeofTCPInfo)
	_, _, _ = syscall.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.IPPROTO_TCP, unix.TCP_INFO,
		uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	return info
}

func recv(fd int32, into []byte) (int, unix.Errno) {
	n, _, errno := syscall.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(&into[0])), uintptr(len(into)), 0, 0, 0)
	return max(int(n), 0), errno
}

// send writes first and then second, either of which may be empty.
func send(fd int32, first, second []byte, flags uintptr) (int, unix.Errno) {
	if len(first) == 0 {
		first, second = second, nil
	}
	if len(second) == 0 {
		n, _, errno := syscall.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(&first[0])), uintptr(len(first)), flags|unix.MSG_NOSIGNAL, 0, 0)
		return max(int(n), 0), errno
	}
	parts := [2]unix.Iovec{{Base: &first[0]}, {Base: &second[0]}}
	parts[0].SetLen(len(first))
	parts[1].SetLen(len(second))
	message := unix.Msghdr{Iov: &parts[0], Iovlen: 2}
	n, _, errno := syscall.RawSyscall(unix.SYS_SENDMSG, uintptr(fd), uintptr(unsafe.Pointer(&message)), flags|unix.MSG_NOSIGNAL)
	return max(int(n), 0), errno
}

// splice has no MSG_NOSIGNAL. The Go runtime ignores the SIGPIPE, and EPIPE is returned.
func splice(from, to, size int) (int, unix.Errno) {
	n, _, errno := syscall.RawSyscall6(unix.SYS_SPLICE, uintptr(from), 0, uintptr(to), 0, uintptr(size), unix.SPLICE_F_NONBLOCK)
	return max(int(n), 0), errno
}

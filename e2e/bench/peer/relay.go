//go:build linux

package main

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

// relay is the floor: the least that a proxy can ask of the kernel, which is
// one read and one write for each message. It knows no HTTP, and gives each
// caller a connection of its own. Its dials and writes block, which only a load
// that always reads, on loopback, can afford.
type relay struct {
	epoll, listener int
	endpoint        unix.Sockaddr
	partner         []int // by descriptor; 0 for none
	buffer          [64 << 10]byte
}

func serveRelay(config Config) error {
	epoll, epollErr := unix.EpollCreate1(0)
	listener, socketErr := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	if err := errors.Join(epollErr, socketErr); err != nil {
		return err
	}
	r := &relay{epoll: epoll, listener: listener, endpoint: &unix.SockaddrInet4{Addr: config.Endpoint.Addr().As4(), Port: int(config.Endpoint.Port())}}
	if err := errors.Join(
		unix.SetsockoptInt(listener, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
		unix.Bind(listener, &unix.SockaddrInet4{Addr: config.Listen.Addr().As4(), Port: int(config.Listen.Port())}),
		unix.Listen(listener, unix.SOMAXCONN),
		r.watch(listener),
	); err != nil {
		return err
	}
	return r.run()
}

func (r *relay) run() error {
	var events [256]unix.EpollEvent
	for {
		n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(r.epoll), uintptr(unsafe.Pointer(&events)), uintptr(len(events)), ^uintptr(0), 0, 0)
		if errno == unix.EINTR {
			continue
		} else if errno != 0 {
			return errno
		}
		for _, event := range events[:n] {
			if fd := int(event.Fd); fd != r.listener {
				r.forward(fd)
			} else if err := r.accept(); err != nil {
				return err
			}
		}
	}
}

func (r *relay) watch(fd int) error {
	return errors.Join(
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1),
		unix.EpollCtl(r.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd)}),
	)
}

func (r *relay) accept() error {
	down, _, acceptErr := unix.Accept(r.listener)
	up, socketErr := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	if err := errors.Join(acceptErr, socketErr); err != nil {
		return err
	}
	for len(r.partner) <= max(down, up) {
		r.partner = append(r.partner, 0)
	}
	r.partner[down], r.partner[up] = up, down
	return errors.Join(unix.Connect(up, r.endpoint), r.watch(down), r.watch(up))
}

// forward allows for an event that is older than its descriptor.
func (r *relay) forward(from int) {
	to := r.partner[from]
	if to == 0 {
		return
	}
	n, errno := transfer(unix.SYS_RECVFROM, from, r.buffer[:], unix.MSG_DONTWAIT)
	if errno == unix.EAGAIN {
		return
	}
	for rest := r.buffer[:n]; len(rest) > 0 && (errno == 0 || errno == unix.EINTR); {
		var sent int
		sent, errno = transfer(unix.SYS_SENDTO, to, rest, unix.MSG_NOSIGNAL)
		rest = rest[sent:]
	}
	if n == 0 || errno != 0 {
		r.partner[from], r.partner[to] = 0, 0
		unix.Close(from)
		unix.Close(to)
	}
}

// transfer is recvfrom or sendto, without a word to Go's scheduler.
func transfer(call uintptr, fd int, data []byte, flags uintptr) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)), flags, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}

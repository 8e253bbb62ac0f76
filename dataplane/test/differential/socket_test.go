package differential

import (
	"bufio"
	"context"
	"net"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

type socket struct {
	*net.TCPConn
	input *bufio.Reader
}

// newSocket gives a connection the run's deadline, and closes it with the run.
func newSocket(ctx context.Context, c net.Conn) *socket {
	deadline, _ := ctx.Deadline()
	_ = c.SetDeadline(deadline) // it is open
	context.AfterFunc(ctx, func() { _ = c.Close() })
	return &socket{c.(*net.TCPConn), bufio.NewReader(c)}
}

func dial(ctx context.Context, to netip.AddrPort) (*socket, error) {
	c, err := new(net.Dialer).DialContext(ctx, "tcp", to.String())
	if err != nil {
		return nil, err
	}
	return newSocket(ctx, c), nil
}

func (s *socket) Read(p []byte) (int, error) { return s.input.Read(p) }

func (s *socket) end(how ending) {
	if how == byReset {
		_ = s.SetLinger(0)
	}
	_ = s.Close()
}

// control does nothing once the socket is closed.
func (s *socket) control(use func(fd int)) {
	if raw, err := s.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

// state is the kernel's, and is zero once the socket is closed.
func (s *socket) state() (state unix.TCPInfo) {
	s.control(func(fd int) {
		if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			state = *info
		}
	})
	return state
}

// open reports that neither side has ended the connection, as a client checks before it uses one again.
func (s *socket) open() bool { return s.state().State == unix.BPF_TCP_ESTABLISHED }

// flush waits until the peer's kernel has what was written, so that a reset takes none of it away.
func (s *socket) flush() {
	for s.open() && s.state().Notsent_bytes > 0 {
		time.Sleep(time.Millisecond)
	}
}

func listen(t *testing.T, h habits) *net.TCPListener {
	ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	t.Cleanup(func() { _ = ln.Close() })
	if h.smallBacklog {
		raw, err := ln.SyscallConn()
		must(t, err)
		must(t, raw.Control(func(fd uintptr) { must(t, unix.Listen(int(fd), 4)) }))
	}
	return ln
}

// accept closes each connection once it has been served.
func accept(ctx context.Context, ln net.Listener, h habits, serve func(*socket)) {
	for c, err := ln.Accept(); err == nil; c, err = ln.Accept() {
		serveAndClose := func() {
			defer c.Close()
			serve(newSocket(ctx, c))
		}
		if h.oneThread {
			serveAndClose()
		} else {
			go serveAndClose()
		}
	}
}

package oracle

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	anyPort     = "127.0.0.1:0"
	getRequest  = "GET / HTTP/1.1\r\nHost: test\r\n\r\n"
	postRequest = "POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 4\r\n\r\nbody"
	okReply     = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
	// notHTTP makes a tunnel of a connection that it opens.
	notHTTP = "\x00binary"
)

func listen(t *testing.T) *net.TCPListener {
	ln, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.MustParseAddrPort(anyPort)))
	must(t, err)
	t.Cleanup(func() { _ = ln.Close() })
	return ln
}

func addressOf(ln net.Listener) netip.AddrPort { return netip.MustParseAddrPort(ln.Addr().String()) }

func setBacklog(t *testing.T, ln *net.TCPListener, backlog int) {
	raw, err := ln.SyscallConn()
	must(t, err)
	must(t, raw.Control(func(fd uintptr) { must(t, unix.Listen(int(fd), backlog)) }))
}

// socket is a connection that is reset when its test ends, so that its port is free at once.
type socket struct {
	*net.TCPConn
	input *bufio.Reader
}

func newSocket(t *testing.T, c *net.TCPConn) *socket {
	context.AfterFunc(t.Context(), func() { reset(c) })
	return &socket{c, bufio.NewReaderSize(c, 512)}
}

// tryDial gives all that follows on the connection until d from now.
func tryDial(t *testing.T, to netip.AddrPort, d time.Duration) (*socket, error) {
	deadline := time.Now().Add(d)
	c, err := (&net.Dialer{Deadline: deadline, KeepAlive: -1}).DialContext(t.Context(), "tcp", to.String())
	if err != nil {
		return nil, err
	}
	return newSocket(t, c.(*net.TCPConn)), c.SetDeadline(deadline)
}

func dial(t *testing.T, to netip.AddrPort) *socket {
	t.Helper()
	s, err := tryDial(t, to, promptly)
	must(t, err)
	return s
}

// dialAndCall leaves the connection open.
func dialAndCall(t *testing.T, to netip.AddrPort, request string) string {
	s, err := tryDial(t, to, patience)
	if err != nil {
		return outcomeOf(nil, err)
	}
	return s.call(request)
}

func (s *socket) Read(p []byte) (int, error) { return s.input.Read(p) }

// WriteTo hides the connection's, which would pass over what has been read ahead.
func (s *socket) WriteTo(w io.Writer) (int64, error) { return io.Copy(w, struct{ io.Reader }{s.input}) }

func (s *socket) send(text string) error {
	_, err := io.WriteString(s.TCPConn, text)
	return err
}

func (s *socket) call(request string) string {
	if err := s.send(request); err != nil {
		return outcomeOf(nil, err)
	}
	return outcomeOf(http.ReadResponse(s.input, nil))
}

// head reads up to a blank line.
func (s *socket) head() (head string, err error) {
	for line := ""; line != "\r\n" && err == nil; head += line {
		line, err = s.input.ReadString('\n')
	}
	return head, err
}

func (s *socket) expectHead(t *testing.T, want string) {
	t.Helper()
	if got, err := s.head(); got != want {
		t.Fatalf("read %q and %v, want %q", got, err, want)
	}
}

// nextRequest reads one with its body, and reports whether there was one.
func (s *socket) nextRequest() (*http.Request, bool) {
	r, err := http.ReadRequest(s.input)
	if err == nil {
		_, err = io.Copy(io.Discard, r.Body)
	}
	return r, err == nil
}

func (s *socket) echo() { _, _ = s.WriteTo(struct{ io.Writer }{s.TCPConn}) }

func reset(c *net.TCPConn) {
	_ = c.SetLinger(0)
	_ = c.Close()
}

// ended reports, without reading, that the kernel has done with the connection, as after a reset.
func (s *socket) ended(t *testing.T) (ended bool) {
	raw, err := s.SyscallConn()
	must(t, err)
	must(t, raw.Control(func(fd uintptr) {
		info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
		must(t, err)
		ended = info.State == unix.BPF_TCP_CLOSE
	}))
	return ended
}

var filler = make([]byte, 32<<10)

// flood writes until that fails, or written has reached most.
func flood(w io.Writer, written *atomic.Int64, most int64) {
	for written.Load() < most {
		n, err := w.Write(filler)
		written.Add(int64(n))
		if err != nil {
			return
		}
	}
}

// serveInTurn is a server with one thread, which takes the next connection once it has done with the last.
func serveInTurn(t *testing.T, ln *net.TCPListener, serve func(*socket)) netip.AddrPort {
	go func() {
		for c, err := ln.AcceptTCP(); err == nil; c, err = ln.AcceptTCP() {
			serve(newSocket(t, c))
		}
	}()
	return addressOf(ln)
}

// serveSockets closes each connection once it has been served.
func serveSockets(t *testing.T, serve func(*socket)) netip.AddrPort {
	return serveInTurn(t, listen(t), func(s *socket) {
		go func() {
			defer s.Close()
			serve(s)
		}()
	})
}

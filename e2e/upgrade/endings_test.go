//go:build e2e

package upgrade

import (
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/proxytest"
)

// endAsTheyWereEnded has each end of a TCP connection close its side, and reset it.
func (c calls) endAsTheyWereEnded(t *testing.T, server *pod) {
	for name, end := range map[string]func(t *testing.T, first, other *net.TCPConn){"closes its side": halfClose, "resets": reset} {
		t.Run("caller "+name, func(t *testing.T) {
			calling, called := c.bothEnds(t, server)
			end(t, calling, called)
		})
		t.Run("server "+name, func(t *testing.T) {
			calling, called := c.bothEnds(t, server)
			end(t, called, calling)
		})
	}
}

// bothEnds returns a connection that has carried text each way.
func (c calls) bothEnds(t *testing.T, server *pod) (calling, called *net.TCPConn) {
	t.Helper()
	deadline := time.Now().Add(proc.Patience)
	adopt := func(conn net.Conn, err error) *net.TCPConn {
		proxytest.Must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		proxytest.Must(t, conn.SetDeadline(deadline))
		return conn.(*net.TCPConn)
	}
	listener := server.listen(t, fmt.Sprint(":", c.port(manual))).(*net.TCPListener)
	proxytest.Must(t, listener.SetDeadline(deadline))
	calling = adopt(c.from.dial(t.Context(), "tcp", c.from.node.addService(c.kind, nil, endpoint{server, manual}).address))
	text := send(t, calling)
	called = adopt(listener.Accept())
	expect(t, called, text)
	expect(t, calling, send(t, called))
	return calling, called
}

func halfClose(t *testing.T, first, other *net.TCPConn) {
	for _, direction := range []struct{ from, to *net.TCPConn }{{first, other}, {other, first}} {
		text := send(t, direction.from)
		proxytest.Must(t, direction.from.CloseWrite())
		if got, err := io.ReadAll(direction.to); err != nil || string(got) != text {
			t.Fatalf("got %q, %v; want %q and a close", got, err, text)
		}
	}
}

func reset(t *testing.T, first, other *net.TCPConn) {
	proxytest.Must(t, errors.Join(first.SetLinger(0), first.Close()))
	if got, err := io.ReadAll(other); len(got) > 0 || !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("got %q, %v; want a reset", got, err)
	}
}

func send(t *testing.T, conn net.Conn) string {
	t.Helper()
	text := newText(smallText)
	_, err := io.WriteString(conn, text)
	proxytest.Must(t, err)
	return text
}

func expect(t *testing.T, conn net.Conn, text string) {
	t.Helper()
	got := make([]byte, len(text))
	if _, err := io.ReadFull(conn, got); err != nil || string(got) != text {
		t.Fatalf("got %q, %v; want %q", got, err, text)
	}
}

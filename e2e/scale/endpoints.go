//go:build linux

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/netip"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/weirmesh/weir/e2e/internal/proc"
)

// serveEndpoints plays every endpoint, until the result is closed. A reply is
// the IP that its request came to.
func serveEndpoints(ctx context.Context) (io.Closer, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp4", fmt.Sprint(":", endpointPort))
	if err != nil {
		return nil, err
	}
	server := &fasthttp.Server{Logger: log.New(io.Discard, "", 0), Handler: func(r *fasthttp.RequestCtx) { r.SetBody(r.LocalIP().To4()) }}
	go func() { _ = server.Serve(listener) }() // a failure shows in the replies
	return listener, nil
}

const requestStart = "GET / HTTP/1.1\r\nHost: service\r\n"

// caller is one connection from a pod to a Service.
type caller struct {
	net.Conn
	reader *bufio.Reader
	reply  fasthttp.Response
}

func newCaller(from podNetwork, to netip.AddrPort) (*caller, error) {
	conn, err := from.dial(to)
	if err != nil {
		return nil, err
	}
	return &caller{Conn: conn, reader: bufio.NewReader(conn)}, nil
}

func (c *caller) send() error {
	_, err := io.WriteString(c.Conn, requestStart+"\r\n")
	return err
}

// receive returns the number of the endpoint that answered.
func (c *caller) receive() (int, error) {
	if err := errors.Join(c.SetReadDeadline(time.Now().Add(proc.Patience)), c.reply.Read(c.reader)); err != nil {
		return 0, fmt.Errorf("read a reply: %w", err)
	}
	ip, ok := netip.AddrFromSlice(c.reply.Body())
	if c.reply.StatusCode() != fasthttp.StatusOK || !ok || !ip.Is4() {
		return 0, fmt.Errorf("the reply is no endpoint's: %.300q", c.reply.String())
	}
	return endpointNumber(ip), nil
}

func (c *caller) ask() (endpoint int, err error) {
	if err := c.send(); err != nil {
		return 0, err
	}
	return c.receive()
}

// askLast has the endpoint close first, which frees the caller's port at once. A reset
// is less safe: if any packet follows it, conntrack keeps the entry, and the port's next
// connection goes to the old endpoint.
func (c *caller) askLast() (endpoint int, err error) {
	if _, err := io.WriteString(c.Conn, requestStart+"Connection: close\r\n\r\n"); err != nil {
		return 0, err
	}
	if endpoint, err = c.receive(); err == nil {
		_, err = io.Copy(io.Discard, c.reader)
	}
	return endpoint, err
}

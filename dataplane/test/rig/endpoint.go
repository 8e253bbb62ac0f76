package rig

import (
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/endpoints"
)

// Endpoint is a server that does only what the test tells it to.
type Endpoint struct {
	endpoints.Endpoint

	rig      *Rig
	holder   int // keeps the port while nothing listens on it
	listener int // or -1
}

// Endpoint starts a server.
func (r *Rig) Endpoint() *Endpoint {
	e := &Endpoint{rig: r, listener: -1}
	e.Address = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), 0)
	e.holder = e.bind()
	name, err := unix.Getsockname(e.holder)
	r.must(err)
	if bound, ok := name.(*unix.SockaddrInet4); ok {
		e.Address = netip.AddrPortFrom(e.Address.Addr(), uint16(bound.Port))
	}
	r.endpoints = append(r.endpoints, e)
	e.Start()
	return e
}

func (e *Endpoint) bind() int {
	fd := e.rig.socket()
	e.rig.must(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1))
	e.rig.must(unix.Bind(fd, sockaddr(e.Address)))
	return fd
}

// Start listens, after [Endpoint.Stop] or [Endpoint.Blackhole].
func (e *Endpoint) Start() { e.listen(1024) }

func (e *Endpoint) listen(backlog int) {
	e.Stop()
	e.listener = e.bind()
	e.rig.must(unix.Listen(e.listener, backlog))
}

// Stop refuses dials from now on. Accepted connections go on.
func (e *Endpoint) Stop() {
	if e.listener >= 0 {
		e.rig.must(unix.Close(e.listener))
		e.listener = -1
	}
}

// Blackhole leaves dials unanswered, by filling the shortest accept queue.
func (e *Endpoint) Blackhole() {
	e.listen(0)
	e.rig.Dial(e.Address)
}

func (e *Endpoint) close() {
	e.Stop()
	e.rig.must(unix.Close(e.holder))
}

// Poll takes a connection if one is waiting. It turns no loop.
func (e *Endpoint) Poll() *Peer {
	if e.listener < 0 {
		return nil
	}
	fd, _, err := unix.Accept4(e.listener, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
	if errors.Is(err, unix.EAGAIN) {
		return nil
	}
	e.rig.must(err)
	return e.rig.newPeer(fd)
}

// Accept expects a connection.
func (e *Endpoint) Accept() *Peer {
	e.rig.t.Helper()
	_, p := e.rig.AcceptAny(e)
	return p
}

// Receive expects a new connection that brings request.
func (e *Endpoint) Receive(request string) *Peer {
	e.rig.t.Helper()
	p := e.Accept()
	p.Expect(request)
	return p
}

// AcceptAny expects a connection to one of several endpoints.
func (r *Rig) AcceptAny(among ...*Endpoint) (e *Endpoint, p *Peer) {
	r.t.Helper()
	if !r.Await(func() bool {
		for _, e = range among {
			p = e.Poll()
			if p != nil {
				return true
			}
		}
		return false
	}) {
		r.t.Fatal("the proxy did not dial")
	}
	return e, p
}

// ExpectNoDial fails if a connection is waiting.
func (e *Endpoint) ExpectNoDial() {
	e.rig.t.Helper()
	e.rig.Settle()
	waiting := e.Poll()
	if waiting != nil {
		e.rig.t.Fatal("the proxy dialled")
	}
}

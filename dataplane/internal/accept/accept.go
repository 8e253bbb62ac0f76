// Package accept takes a connection from its listener to the relay that speaks its protocol.
//
// A front end listens through a [Dispatcher], finds out where each caller is going, and makes its
// [route.Peer]. The dispatcher moves the caller to a loop, where [Caller.Detect] finds its protocol
// and [Caller.Serve] hands it over. The front ends are the packages below this one.
//
// The first loop owns the listeners, the table and the front ends' own state, so those need no lock.
package accept

import (
	"net/netip"
	"sync/atomic"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/h1relay"
	"github.com/weirmesh/weir/dataplane/internal/h2relay"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/stage"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

// Worker is one loop's relays.
type Worker struct {
	*stage.Worker
	http1 *h1relay.Server
	http2 *h2relay.Server
	late  *lateSources
}

// Dispatcher admits callers and gives them to each loop in turn. Its methods must run on the first loop.
type Dispatcher struct {
	Workers []*Worker
	Table   *route.Table

	next int // the worker that gets the next caller
}

// NewDispatcher takes one worker for each loop.
func NewDispatcher(workers []*stage.Worker, table *route.Table) *Dispatcher {
	d, late := &Dispatcher{Table: table}, new(lateSources)
	for i, http2 := range h2relay.NewServers(workers) {
		d.Workers = append(d.Workers, &Worker{Worker: workers[i], http1: h1relay.NewServer(workers[i]), http2: http2, late: late})
	}
	return d
}

// First is the worker of the first loop.
func (d *Dispatcher) First() *Worker { return d.Workers[0] }

// Listen calls admitted with each connection that there is room for.
func (d *Dispatcher) Listen(address netip.AddrPort, admitted func(*netpoll.Conn)) (*netpoll.Listener, error) {
	return d.First().Loop.Listen(address, acceptor{d, admitted})
}

type acceptor struct {
	dispatcher *Dispatcher
	admitted   func(*netpoll.Conn)
}

// MakeRoomForCaller keeps an eighth of the limit from callers, so that those inside can be served.
func (w *Worker) MakeRoomForCaller() (enough bool) {
	return w.Dialer.MakeRoom(w.Limits.MaxConnections - w.Limits.MaxConnections/8)
}

func (a acceptor) Accepted(c *netpoll.Conn) {
	w := a.dispatcher.First()
	room := w.MakeRoomForCaller()
	// Or the waiters of one endpoint that hangs could keep out the callers of all the others.
	if !room && w.Dialer.InUse() <= w.Limits.MaxConnections {
		room = w.Dialer.Capacity().Shed()
	}
	if room && !w.Loop.Buffers().Scarce() {
		a.admitted(c)
	} else {
		a.dispatcher.Refuse(c, fault.Fault{Cause: fault.OutOfResources})
	}
}

func (a acceptor) AcceptFailed(err error) {
	a.dispatcher.CountRefusal(fault.Fault{Cause: fault.OutOfResources, Detail: err.Error()})
}

// Refuse resets a connection, and counts it.
func (d *Dispatcher) Refuse(c *netpoll.Conn, f fault.Fault) {
	c.Abort()
	d.CountRefusal(f)
}

// CountRefusal counts and logs a connection that is no backend's.
func (d *Dispatcher) CountRefusal(f fault.Fault) {
	d.First().Observer.Error(nil, "Connection refused", f)
}

// Dispatch calls serve on the loop whose turn it is, once the caller has got there. The
// route is read now, or a caller whose address lost it meanwhile would look unmeshed.
func (d *Dispatcher) Dispatch(socket *netpoll.Conn, peer *route.Peer, serve func(*Caller)) {
	c := &Caller{Worker: d.Workers[d.next], Socket: socket, Peer: peer, route: peer.Destination.Route()}
	d.next = (d.next + 1) % len(d.Workers)
	if c.Worker == d.First() {
		c.arrive(serve)
	} else {
		socket.MoveTo(c.Worker.Loop, func() { c.arrive(serve) })
	}
}

// Receive is [Dispatcher.Dispatch] for a stream, which stays on its trunk's loop. Its destination must have a route.
func (w *Worker) Receive(stream *netpoll.Conn, peer *route.Peer) *Caller {
	c := &Caller{Worker: w, Socket: stream, Peer: peer, route: peer.Destination.Route()}
	stream.SetHandler(c)
	return c
}

func (c *Caller) arrive(serve func(*Caller)) {
	c.Socket.SetHandler(c)
	c.Worker.Loop.Step(c.Socket, func() { serve(c) })
}

// Apply is [route.Table.Apply].
func (d *Dispatcher) Apply(to *route.Destination, u *endpoints.Update, noController *atomic.Bool) {
	review := d.Table.Apply(to, u, noController, d.First().Loop.Now())
	if review {
		d.WakeCallers(to)
	}
}

// Remove takes a destination's route away. Its HTTP callers close as they fall idle.
func (d *Dispatcher) Remove(to *route.Destination) { d.Apply(to, new(endpoints.Update), nil) }

// WakeCallers has a destination's callers look at its route again.
func (d *Dispatcher) WakeCallers(to *route.Destination) {
	if to.InUse() {
		for _, w := range d.Workers {
			w.Loop.Post(w.Loop.WakeAll)
		}
	}
}

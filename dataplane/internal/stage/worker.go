// Package stage is the request stage: what happens to every request and tunnel between the
// relay that speaks its protocol and the connection to its endpoint.
//
// A [Request] asks package route for a decision, passes events to package exchange, and carries
// out the actions that come back: on the link through package upstream, on the record through
// package observe, and on the bytes through its [Relay]. It decides nothing itself.
package stage

import (
	"errors"
	"math/rand/v2"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/dataplane/internal/observe"
	"github.com/weirmesh/weir/dataplane/internal/upstream"
	"github.com/weirmesh/weir/netpoll"
)

// lingerTime is how long a caller that may still be sending gets to read its
// last reply before the connection is reset (RFC 9112 §9.6).
const lingerTime = 5 * time.Second

// Limits are the proxy's own, as opposed to a service's.
type Limits struct {
	MaxConnections int // callers' and endpoints' together
	MaxHeadBytes   int
	HeadTimeout    time.Duration // zero means none
}

// Worker is what the requests of one loop share. Only that loop may use it.
type Worker struct {
	Loop     *netpoll.Loop
	Loops    int // that share the limits
	Limits   Limits
	Dialer   *upstream.Dialer
	Observer *observe.Observer
	Rand     *rand.Rand

	head      message.Head // that is being decided on, which would escape from the stack
	closing   bool
	watched   list.List[Request] // that are tapped or sampled
	copies    list.List[Request] // that mirrors are being sent
	copyBytes int                // of those, and of the ones that wait for the rest of their requests
}

// BeginShutdown has connections close as soon as they have nothing to do.
func (w *Worker) BeginShutdown() {
	w.closing = true
	w.abandonCopies()
	w.Dialer.StopPooling()
	w.Loop.WakeAll()
}

// Resume undoes [Worker.BeginShutdown] for the connections to come.
func (w *Worker) Resume() {
	w.closing = false
	w.Dialer.ResumePooling()
}

// RecordUnfinished gives the access log and the spans what is still open, as the proxy is about to exit.
func (w *Worker) RecordUnfinished() {
	for r := w.watched.Front(); r != nil; r = r.watchedNode.Next() {
		w.Loop.Step(r.user.Owner, func() { r.Handle(exchange.Event{Kind: exchange.Exiting}) })
	}
	w.Observer.RecordOpenTunnels()
}

// ShuttingDown reports whether [Worker.BeginShutdown] was called.
func (w *Worker) ShuttingDown() bool { return w.closing }

// CloseGently ends a caller's connection in stages, so that it gets what was written
// even if it is still sending.
func CloseGently(socket *netpoll.Conn) {
	if socket.ReadErr() == nil {
		socket.Linger(lingerTime)
	}
	socket.Close()
}

// LimitLeftovers gives a connection a deadline for taking what is left of another's input, once that
// other's peer has gone. A reset says EPIPE if the peer had ended its data before. That was a clean
// close, unless the reset was for data of ours, which is more than the one byte that a FIN counts as.
func LimitLeftovers(from, to *netpoll.Conn) {
	if err := from.WriteErr(); errors.Is(err, unix.EPIPE) && from.Unacknowledged() <= 1 {
		to.LimitStall(netpoll.ClosedStallLimit)
	} else if err != nil {
		to.LimitStall(netpoll.ResetStallLimit)
	}
}

// HeadTimer limits the time from the first byte of a caller's head to its last. The zero
// value is stopped, and takes no memory of its own until a head comes in pieces.
type HeadTimer struct{ timer *netpoll.Timer }

// HeadReader is a caller's handler.
type HeadReader interface {
	netpoll.Owner
	HeadTimedOut()
}

// Start does nothing if the timer is running.
func (t *HeadTimer) Start(w *Worker, caller HeadReader, firstByte time.Duration) {
	if t.timer == nil {
		t.timer = w.Loop.NewTimerFor(caller, caller.HeadTimedOut)
	}
	if !t.timer.Active() && w.Limits.HeadTimeout > 0 {
		t.timer.Set(firstByte + w.Limits.HeadTimeout)
	}
}

// Stop follows the end of a head, or of the connection.
func (t *HeadTimer) Stop() {
	if t.timer != nil {
		t.timer.Stop()
	}
}

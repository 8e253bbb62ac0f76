// Package stage is the request stage: what happens to every request and tunnel between the
// relay that speaks its protocol and the connection to its endpoint.
//
// A [Request] asks package route for a decision, passes events to package exchange, and carries
// out the actions that come back: on the link through package upstream, on the record through
// package observe, and on the bytes through its [Relay]. It decides nothing itself.
package stage

import (
	"math/rand/v2"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/dataplane/internal/observe"
	"github.com/weirmesh/weir/dataplane/internal/upstream"
	"github.com/weirmesh/weir/netpoll"
)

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

package exchange

import (
	"errors"
	"log/slog"
	"sync/atomic"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/netpoll"
)

// Panics judges and counts a proxy's panics. Any goroutine may use it.
type Panics struct {
	count atomic.Uint64
	log   *slog.Logger
}

// Survive reports whether the process may go on once the panic's connection has
// ended. A ledger is every connection's, and a wrong one would hang them all.
func (p *Panics) Survive(cause *netpoll.Panic) bool {
	if errors.Is(cause.Err, pool.ErrBroken) {
		return false
	}
	p.count.Add(1)
	p.log.Error("A panic has ended a connection", "error", cause.Err.Error(), "stack", string(cause.Stack))
	return true
}

// Count is how many were survived.
func (p *Panics) Count() uint64 { return p.count.Load() }

// guard runs a step of the exchange that something other than its call has set off.
func (x *Exchange) guard(step func()) { x.worker.Loop.Guard(x.party, step) }

// Abort is the exchange's part in terminating its call. It assumes no step to be
// whole, and blames no endpoint. An HTTP/1.1 link or a tunnel's ends too, since
// nobody knows where its next reply begins. [Call.Done] follows, even if the
// exchange had not started, though perhaps in a later turn.
func (x *Exchange) Abort() {
	if x.route == nil {
		x.call.Done()
		return
	}
	x.timer.Stop()
	x.caller, x.counted, x.subject, x.result = gone, true, nil, pool.Result{}
	if x.promised && (x.state != waiting || !x.cancelTicket()) {
		return
	}
	if entry := x.ticket.Link(); entry != nil {
		if entry.Owner == nil { // others may have been granted a place on it, and must hear of its end
			x.worker.newLink(x.route, entry, x.ticket.Kind)
		}
		x.hasSlot = true
		x.link, _ = entry.Owner.(*Link)
	}
	// A link that was granted and not yet boarded has nobody else to put it to rest.
	if link := x.link; link != nil && link.worker == x.worker && (!x.isStream() || link.users.Len() == 0) {
		x.node.Remove()
		link.Terminate()
	}
	x.finish()
}

// Terminate implements [netpoll.Party]. To the exchanges that are still on the
// link it is a failure like any other, after which they may be retried.
func (l *Link) Terminate() {
	if l.Conn != nil {
		l.Conn.Terminate() // whose handler is a tunnel after [Exchange.Surrender]
	}
	if l.state == linkClosed { // perhaps only in part
		l.state = linkUnpooled
	}
	l.Fail(fault.Fault{Cause: fault.Panic})
}

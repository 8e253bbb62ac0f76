package exchange

import (
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/health"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/stats"
)

// Fate is what to do with a reply.
type Fate uint8

// The fates.
const (
	Deliver Fate = iota
	Discard      // nobody wants it: pass its size to [Exchange.Discarded]
	Retry        // drop it and call [Exchange.Retry]
)

// Replied takes the final reply's head. idleTimeout is how long the endpoint
// says that it keeps an idle connection, or zero.
func (x *Exchange) Replied(status int, idleTimeout time.Duration) Fate {
	fate := x.takeHead(status, idleTimeout)
	if fate == Deliver {
		x.count(status)
	}
	return fate
}

// MayLeave says, with an HTTP/1.1 reply's head, what the exchange may leave on its link.
func (x *Exchange) MayLeave(residue pool.Residue) {
	if x.link.answered = true; x.hasSlot {
		x.ticket.Replied(x.now(), residue)
	}
}

// RepliedSoFar is [Exchange.Replied] for a reply whose status comes at its end,
// in a call of [Exchange.Settle].
func (x *Exchange) RepliedSoFar() Fate { return x.takeHead(http.StatusOK, 0) }

// Settle takes the status that a reply ended with.
func (x *Exchange) Settle(status int) {
	x.result.Outcome = outcomeOf(status)
	x.count(status)
}

func outcomeOf(status int) health.Outcome {
	if status >= http.StatusInternalServerError {
		return health.ServerError
	}
	return health.Success
}

func (x *Exchange) takeHead(status int, idleTimeout time.Duration) Fate {
	x.state, x.movedAt = replying, x.now()
	x.route.Service.spokeHTTP(x.now())
	x.result = pool.Result{Outcome: outcomeOf(status), Latency: x.now() - x.sentAt, IdleTimeout: idleTimeout}
	if x.drain.active {
		x.answeredWhileDraining()
	}
	// The rest wait for the body's end, so that a reply that breaks off is a
	// failure. A trial does not, or a long download would keep its endpoint out.
	if x.hasSlot && x.ticket.Trial() {
		x.report()
	}
	if x.caller == gone {
		return Discard
	}
	if x.caller == present && slices.Contains(x.policy.Retries.OnStatus, status) {
		if p := x.call.Progress(); x.mayRetry(Progress{Delivered: true, Replayable: p.Replayable}) {
			return Retry
		}
	}
	x.headAt = x.now()
	x.setTimer()
	return Deliver
}

// Established says that a tunnel's connection is in use as one.
func (x *Exchange) Established() {
	x.state = replying
	x.result = pool.Result{Outcome: health.Connected}
	x.publish(0)
	x.report()
}

// Moved says that a body has made progress.
func (x *Exchange) Moved() { x.movedAt = x.now() }

// Unpool frees the slot of a reply that may never end. The link serves this
// exchange alone, and closes with it.
func (x *Exchange) Unpool() {
	link := x.link
	if link.state == linkUnpooled {
		return
	}
	link.state = linkUnpooled
	link.entry.Closed(x.now())
	link.displaceOthers(x)
	x.releaseSlot()
}

// Surrender finishes the exchange and leaves its connection to the call.
func (x *Exchange) Surrender() {
	x.Unpool()
	x.link.state = linkClosed
	x.link.timer.Stop()
	x.finish()
}

// Complete finishes the exchange after its reply has ended. reusable says that
// the connection is fit for another caller.
func (x *Exchange) Complete(reusable bool) {
	x.outlastIfSuspect()
	if !reusable || x.drain.cancelled {
		x.discardLink()
	}
	x.conclude()
}

// Retry follows a fate of [Retry]. reusable is as for [Exchange.Complete].
func (x *Exchange) Retry(reusable bool) {
	if !reusable {
		x.discardLink()
	}
	x.retry()
}

// discardLink leaves a session alone: its calls reset their own streams.
func (x *Exchange) discardLink() {
	if !x.isStream() {
		x.link.Close()
		x.link.displaceOthers(x)
	}
}

// conclude ends an exchange whose endpoint has had its last word.
func (x *Exchange) conclude() {
	if x.state == outlasting {
		x.node.Remove()
		x.link.lostUser()
		x.setTimer()
		return
	}
	if x.drain.active {
		x.stats.Counts[stats.DrainsCompleted]++
	}
	x.finish()
}

func (x *Exchange) report() {
	if x.judged || x.result == (pool.Result{}) {
		return
	}
	x.judged = true
	before, after := x.ticket.Report(x.now(), x.result)
	if (before == health.Healthy) == (after == health.Healthy) {
		return
	}
	level, message := slog.LevelWarn, "Endpoint ejected"
	if after == health.Healthy {
		level, message = slog.LevelInfo, "Endpoint readmitted"
	}
	x.worker.Log(level, x.route.Service, message, slog.String("endpoint", x.link.entry.Endpoint().Address.String()))
}

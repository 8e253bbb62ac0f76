// Package exchange is the life of one request or tunnel, written once for every
// protocol: wait, dial, send, retry, time out, drain, finish.
//
// An [Exchange] does no I/O and calls nobody back. [Exchange.Step] takes an [Event]
// and the time, updates the pool and the counts, and returns the [Actions] that
// package stage is to carry out. state.go has every transition, and retry.go the one
// decision on retries. An exchange belongs to one loop.
package exchange

import (
	"cmp"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/endpoints"
)

// Exchange is one request and its reply, or one tunnel. Call [Exchange.Init] once,
// and then for each use [Exchange.Prepare], Step until [Finish], and [Exchange.Clear].
type Exchange struct {
	// Replay is filled by the relay, which may begin before Prepare.
	Replay Replay

	ticket pool.Ticket
	perRequest
}

// perRequest is the part of an exchange that starts afresh each time.
type perRequest struct {
	Record  Record
	Refusal Refusal // for the action Refuse

	route        *route.Route
	rule         *endpoints.Rule   // never nil
	endpoints    *pool.Set         // the route's own, or its fallback's
	policy       *endpoints.Policy // as it was at the start
	traffic      *stats.Traffic
	routeRefusal fault.Cause // the decision's Refusal
	redirect     *message.Redirect
	idempotent   bool

	state     State
	caller    callerState
	uploading bool          // some of the request has yet to come from the caller
	reading   bool          // the caller was half-closed when the reply began, and so has not left by that
	settled   bool          // the record has its status
	recorded  bool          // the record is finished, or is never to be reported; it need not be settled
	leftAt    time.Duration // when the caller's part ended
	resumeAt  time.Duration // in state Delayed
	retries   int           // that count against retries.attempts
	excused   int           // retries that do not, up to maxExcused

	lease pool.Lease // of a link that has left the pool

	attempt
	step
}

// attempt is the part that starts afresh with each claim on a slot.
type attempt struct {
	result   pool.Result // what it has shown of its endpoint
	reported bool        // that to the pool
	overdue  bool        // it has had its one chance to count as that
	answered bool        // some of a reply has arrived
	retry    retryKind   // in state DroppingReply
	drain    drain

	// These three are for the record.
	reached State // Starting, Granted or Sent
	status  int
	failure fault.Fault

	askedAt, grantedAt, sentAt time.Duration
	reviewedAt                 time.Duration // when it was last found to be waiting for no bound
	headAt                     time.Duration // when the reply's head went to the caller
	movedAt                    time.Duration // when a body last made progress
}

// step is the part that lasts for one call of [Exchange.Step].
type step struct {
	now     time.Duration
	link    LinkStatus
	actions Actions
}

// Init ties the exchange to a loop. notify is called on any goroutine, with the pool
// locked, when a wait in the queue has ended. It must have [Dequeued] follow on the loop.
func (x *Exchange) Init(loop int, replay Replay, notify func()) {
	x.Replay, x.ticket = replay, pool.Ticket{Loop: loop, Notify: notify}
}

// Prepare puts the exchange in state [Starting]. uploading says that some of the
// request has yet to come from the caller.
func (x *Exchange) Prepare(d *route.Decision, protocol message.Protocol, demand pool.Demand, uploading bool, now time.Duration) {
	backend := d.Route.Backend
	x.route, x.endpoints, x.routeRefusal, x.idempotent = d.Route, d.Route.Endpoints, d.Refusal, d.Idempotent
	x.rule, x.redirect = cmp.Or(d.Rule, &noRule), d.Redirect
	x.policy, x.traffic = backend.Pool.Policy(), &backend.Traffic[x.ticket.Loop]
	x.Record.Backend, x.Record.Rule, x.Record.Tally, x.Record.Protocol = backend, d.Rule, d.Tally, protocol
	x.state, x.uploading, x.Record.Began = Starting, uploading, now
	x.ticket.Reset(demand)
	if d.Route.Fallback.Preferred(now) {
		x.useFallback()
	}
}

// noRule leaves all to the backend's policy.
var noRule endpoints.Rule

// PrepareCopy is [Exchange.Prepare] for a mirror's copy of a whole request, which nobody waits for.
// It is in state [Delayed], so that the request itself goes first.
func (x *Exchange) PrepareCopy(d *route.Decision, protocol message.Protocol, demand pool.Demand, now time.Duration) {
	x.Prepare(d, protocol, demand, false, now)
	x.state, x.resumeAt, x.caller = Delayed, now, absent
	x.Record.Copy, x.Record.Dialled, x.Record.Rule = true, x.Record.Backend, nil
}

// PrepareSuccessor is [Exchange.Prepare] for the action [HandOver]. It takes the earlier exchange's request,
// and is in state [Delayed]. [HandedOver] must follow for the earlier one.
func (x *Exchange) PrepareSuccessor(earlier *Exchange) {
	x.Replay, earlier.Replay = earlier.Replay, x.Replay
	x.ticket.Inherit(&earlier.ticket)
	x.perRequest = earlier.perRequest
	x.addWait()
	x.attempt = attempt{}
	x.Record.Retries++
	x.state, x.resumeAt = Delayed, x.now+x.backoff()
}

// Clear lets go of all that a finished exchange holds.
func (x *Exchange) Clear(now time.Duration) {
	x.lease.End(now)
	x.Replay.reset()
	x.perRequest = perRequest{}
}

// State is where the exchange stands.
func (x *Exchange) State() State { return x.state }

// Link is the pool's entry for the link that it has been granted, or nil.
func (x *Exchange) Link() *pool.Link {
	if x.state == Idle || x.state == Queued { // when another loop may be granting it one
		return nil
	}
	return x.ticket.Link()
}

// Kind is what it needs of a link.
func (x *Exchange) Kind() pool.Kind { return x.ticket.Kind.OfLink() }

// Private is [pool.Ticket.Private].
func (x *Exchange) Private() bool { return x.ticket.Private() }

// ClaimTunnel is for a request that has been sent, and is about to take its link over. It reports
// whether maxTunnels has room for that. [Upgraded] may follow only if so.
func (x *Exchange) ClaimTunnel() (claimed bool) {
	if x.ticket.HasSlot() {
		return x.ticket.ClaimTunnel()
	}
	return x.lease.ClaimTunnel()
}

// TakeLease is for the action [HijackLink]. Whoever takes the socket must end the lease with it.
func (x *Exchange) TakeLease() pool.Lease {
	lease := x.lease
	x.lease = pool.Lease{}
	return lease
}

// WaitsForBound reports that it is in the queue for a bound that the user has set. Only then is a
// request dropped for a caller's FIN: any other wait is no more than a server's listen backlog.
func (x *Exchange) WaitsForBound() bool {
	return x.state == Queued && x.ticket.WaitsForBound()
}

// Reused reports whether the link had been idle before this attempt.
func (x *Exchange) Reused() bool { return x.ticket.Reused() }

// Answered reports that some of a reply has arrived in this attempt.
func (x *Exchange) Answered() bool { return x.answered }

// Traffic is where its backend's traffic is counted on this loop.
func (x *Exchange) Traffic() *stats.Traffic { return x.traffic }

func (x *Exchange) isTunnel() bool { return x.ticket.Kind == pool.Tunnel }

func (x *Exchange) isStream() bool { return x.ticket.Kind == pool.Stream }

func (x *Exchange) useFallback() {
	x.endpoints = x.route.Fallback.Endpoints
	x.traffic.Counts[stats.Fallbacks]++
}

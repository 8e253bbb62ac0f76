package exchange

import (
	"cmp"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/health"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/stats"
)

// State is where an exchange stands with its endpoint. Once [Exchange.Prepare] has begun it,
// only this file moves it on.
//
//	Starting ─▶ Queued ─▶ Granted ─▶ Connecting ─▶ Sent ─┬─▶ Replying ──────▶ Idle
//	                                                     ├─▶ HoldingSlot ───▶ Idle
//	                                                     └─▶ DroppingReply ─▶ Starting
//
// Queued and Connecting are skipped if there is nothing to wait for. An attempt that fails
// before Replying goes back to Starting if decideRetry says so, by way of Delayed if its rule
// has a backoff, and otherwise to Idle. An attempt's slot is freed exactly once: by its retry, by
// unpool, or by finish.
//
// The caller is a second dimension: see callerState.
type State uint8

// The states.
const (
	Idle          State = iota // not begun, or finished
	Delayed                    // waiting for its time to start
	Starting                   // about to ask the pool for a slot
	Queued                     // waiting for one
	Granted                    // it has one, whose link may be on its way from another loop
	Connecting                 // on a link that is being dialled
	Sent                       // waiting for the final head
	Replying                   // that has come
	DroppingReply              // and is to be followed at once by a retry
	HoldingSlot                // the link has ended, but the endpoint may still be at work
)

func (s State) String() string {
	return [...]string{"Idle", "Delayed", "Starting", "Queued", "Granted", "Connecting", "Sent", "Replying", "DroppingReply", "HoldingSlot"}[s]
}

// callerState says whether anybody waits for the reply.
type callerState uint8

const (
	present callerState = iota
	// halfClosed has sent a FIN on HTTP/1.1, which is also how a plain close looks. It may
	// still be reading, so its request goes on, but for one that waits for a bound.
	halfClosed
	// gone has reset its connection or stream, or has had its answer from the proxy, as at
	// a timeout. Its request is never sent or retried from then on.
	gone
	// absent is for a mirror's copy, which is sent though it never had a caller.
	absent
)

// Step takes an event and returns what is to be done, which must all be done before
// the next step. [Exchange.Deadline] may have changed too.
func (x *Exchange) Step(e *Event, link LinkStatus, now time.Duration) Actions {
	if x.state == Idle {
		return 0
	}
	x.step = step{now: now, link: link}
	switch e.Kind {
	case NoEvent:
	case Begin:
		x.begin()
	case Dequeued:
		x.dequeued()
	case TimerFired:
		x.timerFired(e.CallerBehind)
	case HandedOver:
		x.dropCaller()
		x.recorded, x.leftAt, x.Record.Outcome = true, now, Abandoned
		x.carryOnWithoutCaller(x.policy.OnTimeout)
	case Exiting:
		x.exiting()
	case Aborted:
		x.aborted()

	case StillDialing, Connected:
		x.attached(e.Kind == Connected)
	case DialSlow, StandbyConnected:
		x.raceDials(e)
	case LinkFailed:
		x.closeLink()
		x.attemptFailed(e)
	case Unserved, StreamFailed:
		x.attemptFailed(e)
	case NeedsOwnLink:
		x.ticket.WantFresh()
		x.attemptFailed(e)

	case RequestMoved:
		x.movedAt, x.uploading = now, !e.End
	case RequestInvalid:
		x.refuse(e.Fault, false)
		x.carryOnWithoutCaller(x.policy.OnDisconnect)
	case CallerHalfClosed:
		x.callerHalfClosed()
	case CallerGone:
		if cause := x.Record.Peer.CutOff; cause != fault.None && !x.recorded {
			x.recordFault(fault.Fault{Cause: cause})
		}
		x.dropCaller()
		x.carryOnWithoutCaller(x.policy.OnDisconnect)

	case ReplyBegan:
		x.answered = true
	case ReplyHead:
		x.replyHead(e)
	case ReplyMoved:
		x.replyMoved(e.Bytes)
	case ReplyStatus:
		x.result.Outcome, x.result.Shed = judgeStatus(e.Reply.Status)
		x.status = e.Reply.Status
		x.settleStatus(e.Reply)
	case ReplyUnbounded:
		x.unpool()
	case ReplyMisframed:
		x.replyBroke(e.Fault)
	case ReplyWhole:
		x.record(Completed)
	case ReplyEnded:
		if x.state == Replying {
			x.record(Completed)
		}
		x.replyEnded(e.Reusable)
	case Upgraded:
		x.record(Opened)
		x.unpool()
		x.actions |= HijackLink
		x.finish()
	case Established:
		x.state, x.result = Replying, pool.Result{Outcome: health.Connected, Since: x.grantedAt}
		x.record(Opened)
		x.report()
	case Declined:
		x.link.Delivered, x.drain.mayHoldSlot = false, false
		x.keepLinkIf(e.Reusable)
		x.attemptFailed(e)
	case StrayReply:
		x.answered = false
		x.closeLink()
		x.attemptFailed(e)
	case DeadlinePassed:
		x.deadlinePassed(e)
	}
	return x.actions
}

// Getting a link.

func (x *Exchange) begin() {
	x.attempt = attempt{}
	if x.routeRefusal != fault.None {
		x.fail(fault.Fault{Cause: x.routeRefusal})
		return
	}
	if x.redirect != nil {
		x.Refusal = Refusal{Redirect: x.redirect}
		x.actions |= Refuse
		x.settleStatus(Reply{Status: x.redirect.Status})
		x.record(Completed)
		x.finish()
		return
	}
	if x.caller == absent && !x.endpoints.HasRoomToSpare(x.ticket.Kind) {
		x.dropCopy()
		return
	}
	x.reached, x.askedAt = Starting, x.now
	queued := x.endpoints.Acquire(&x.ticket, x.now)
	if !queued {
		x.granted()
		return
	}
	x.state = Queued
	if (x.caller == halfClosed || x.caller == absent) && x.WaitsForBound() {
		x.leaveQueue()
	}
}

func (x *Exchange) dequeued() {
	x.addWait()
	x.state = Starting
	x.traffic.QueueWait.Observe(x.now - x.askedAt)
	x.granted()
}

// granted follows the pool's answer, which may be a refusal.
func (x *Exchange) granted() {
	if !x.ticket.HasSlot() {
		x.attemptFailed(&Event{Fault: x.ticket.Explain(x.ticket.Refusal())})
		return
	}
	x.state, x.reached, x.grantedAt = Granted, Granted, x.now
	x.actions |= Attach
}

// leaveQueue never sends a request whose caller has probably given up, and lets no copy wait.
// If the pool has just answered it is too late, and Dequeued is on its way.
func (x *Exchange) leaveQueue() {
	left := x.ticket.LeaveQueue(x.now)
	switch {
	case !left:
	case x.caller == absent:
		x.dropCopy()
	default:
		x.fail(x.ticket.Explain(fault.CallerLeft))
	}
}

func (x *Exchange) dropCopy() {
	x.traffic.Counts[stats.CopiesDropped]++
	x.recorded, x.reached = true, Idle
	x.finish()
}

func (x *Exchange) attached(connected bool) {
	switch {
	case x.state > Connecting:
	case x.caller == gone:
		x.finish()
	case !connected:
		x.state = Connecting
	default:
		x.send()
	}
}

// raceDials leaves a slow dial for another endpoint's, and goes to whichever succeeds first.
func (x *Exchange) raceDials(e *Event) {
	if x.state != Connecting {
		return
	}
	if e.Kind == DialSlow {
		x.noteUnanswered()
		x.ticket.NoteDial(pool.DialSlow)
	}
	retry := x.decideRetry(e)
	if retry != noRetry {
		x.actions |= StandBy
		x.beginAgain(retry)
	}
}

func (x *Exchange) send() {
	x.addWait()
	x.state, x.reached, x.sentAt, x.movedAt = Sent, Sent, x.now, x.now
	x.actions |= Send
	if x.isTunnel() { // whose bytes are not kept
		x.Replay.Drop()
	}
	if x.caller == halfClosed {
		x.abandon(x.policy.OnDisconnect)
	}
}

// The reply.

func (x *Exchange) replyHead(e *Event) {
	x.addWait()
	x.state, x.movedAt, x.answered, x.status = Replying, x.now, true, e.Reply.Status
	x.route.Backend.NoteHTTP(x.now)
	x.retry = x.decideRetry(e)
	if x.retry != excusedRetry { // or the reply is the proxy's own doing, and says nothing of the endpoint
		x.measure(&e.Reply)
	}
	switch {
	case x.retry != noRetry:
		x.state = DroppingReply
		x.actions |= RetryInstead
	case x.caller == gone:
		x.actions |= DiscardReply
	case x.caller == absent:
		x.acceptReply(&e.Reply, DiscardReply)
	default:
		x.acceptReply(&e.Reply, DeliverReply)
	}
}

func (x *Exchange) acceptReply(r *Reply, action Actions) {
	x.Record.Replied, x.headAt, x.reading = true, x.now, x.caller == halfClosed
	x.Replay.Drop()
	x.actions |= action
	if r.Tunnel { // which the rule's timeouts are not for
		x.rule = &noRule
	}
	if r.Status != 0 {
		x.settleStatus(*r)
	}
}

func (x *Exchange) replyMoved(bytes int) {
	x.movedAt = x.now
	if x.caller == gone {
		x.drain.discarded += bytes
	} else {
		x.Record.ReplyBytes += uint64(bytes)
	}
	if x.drain.discarded > maxDrainBytes {
		x.giveUpDrain()
	}
}

// replyBroke is for a reply whose caller can see for itself that it is not whole.
func (x *Exchange) replyBroke(f fault.Fault) {
	if !x.recorded {
		x.actions |= RecordFailure
		x.recordFault(f)
	}
}

// replyEnded stops reading the link, whether or not a reply has come.
func (x *Exchange) replyEnded(reusable bool) {
	x.keepLinkIf(reusable && !x.drain.cancelled)
	x.holdSlotIfAtWork()
	if x.state == DroppingReply {
		x.beginAgain(x.retry)
	} else {
		x.conclude()
	}
}

// unpool frees the slot of a reply that may never end.
func (x *Exchange) unpool() {
	if x.ticket.HasSlot() {
		x.lease = x.ticket.Lease(x.now)
		x.releaseSlot()
		x.actions |= UnpoolLink
	}
}

// Failures and retries.

// attemptFailed follows every end of an attempt that has no whole reply.
func (x *Exchange) attemptFailed(e *Event) {
	if x.drain.cancelled { // the endpoint's answer to the caller's FIN, and no failure unless it has begun a reply since
		if x.reading {
			x.replyBroke(e.Fault)
		}
		x.tellCaller(e.Fault, true)
		x.record(Abandoned)
		x.conclude()
		return
	}
	x.noteFailedDial(e.Fault.Cause)
	retry := x.decideRetry(e)
	x.failure = cmp.Or(x.failure, e.Fault)
	if result := x.resultOf(e, retry); result != (pool.Result{}) {
		x.result = result
	}
	if retry != noRetry {
		x.beginAgain(retry)
		return
	}
	// Callers know what to do when a server closes a kept-alive connection,
	// and would take a 502 for final (RFC 9112 §9.3.1).
	x.refuse(e.Fault, x.metIdleClose(e))
	if e.Kind == Declined || e.Kind == Unserved { // so there was nothing to drain
		x.drain.active = false
	}
	x.conclude()
}

func (x *Exchange) beginAgain(retry retryKind) {
	x.countRetry(retry)
	if x.ticket.HasSlot() {
		x.Record.Retries++
		if retry == freeRetry || retry == excusedRetry {
			x.ticket.Stay()
		}
	}
	x.addWait()
	x.recordAttempt()
	x.releaseSlot()
	x.actions |= ReleaseLink
	if retry == countedRetry && x.backoff() > 0 {
		x.state, x.resumeAt = Delayed, x.now+x.backoff()
	} else {
		x.resume()
	}
}

func (x *Exchange) resume() {
	x.state = Starting
	x.actions |= BeginAgain
}

func (x *Exchange) timerFired(callerBehind bool) {
	if when, ever := x.overdueAt(); ever && when <= x.now {
		x.noteOverdue()
	}
	cause, when := x.nextDeadline()
	f := fault.Fault{Cause: cause}
	if cause == fault.QueueTimeout && when <= x.now {
		x.ticket.ReviewLimit()
		f = x.ticket.Explain(cause)
	}
	switch {
	case cause == fault.None, when > x.now:
		if x.state == Delayed && x.resumeAt <= x.now {
			x.resume()
		}
	case x.state == HoldingSlot:
		x.finish()
	case cause == fault.QueueTimeout && !x.WaitsForBound():
		x.reviewedAt = x.now
	case cause == fault.DrainTimeout && x.link.Behind: // closing now would cut off the replies in front
		x.refuse(f, false)
		x.drain.since = x.now
	case cause == fault.DrainTimeout:
		x.blameSlowness()
		x.refuse(f, false)
		x.giveUpDrain()
	case cause == fault.Stalled && callerBehind:
		x.Record.CallerStalled = true
		x.settleStatus(Reply{}) // a gRPC caller gets a reset, and so no status
		x.timedOut(f)
	default:
		x.timedOut(f)
	}
}

// The end.

func (x *Exchange) keepLinkIf(reusable bool) {
	if !reusable && !x.isStream() { // a stream is reset, and its link goes on
		x.closeLink()
	}
}

// holdSlotIfAtWork must come before the pool hears that the link has closed.
func (x *Exchange) holdSlotIfAtWork() {
	if x.state == Sent && x.drain.mayHoldSlot {
		// A close is how servers react to part of a request, however late they get to read its end.
		x.drain.atWork = x.reactedAtOnce() || x.uploading
	}
	if x.drain.atWork && x.state != HoldingSlot && x.ticket.HasSlot() {
		x.ticket.HoldSlot(x.now)
		x.addWait()
		x.state = HoldingSlot
	}
}

// closeLink frees the link's place in the pool now, ahead of its slot, so that no
// waiter is granted it.
func (x *Exchange) closeLink() {
	x.holdSlotIfAtWork()
	if link := x.ticket.Link(); link != nil {
		link.Closed(x.now)
	}
	x.actions |= CloseLink
}

// conclude ends an exchange whose endpoint has had its last word.
func (x *Exchange) conclude() {
	if x.state == HoldingSlot {
		x.actions |= ReleaseLink
		return
	}
	if x.drain.active {
		x.traffic.Counts[stats.DrainsCompleted]++
	}
	x.finish()
}

// fail ends an exchange that has no reply to give and nothing to drain.
func (x *Exchange) fail(f fault.Fault) {
	x.refuse(f, false)
	x.finish()
}

// exiting records what the process will not see the end of.
func (x *Exchange) exiting() {
	if !x.recorded {
		x.recordFault(fault.Fault{Cause: fault.Shutdown})
	}
	x.recordAttempt()
}

// aborted assumes no earlier step to be whole, blames no endpoint and records nothing.
func (x *Exchange) aborted() {
	x.dropCaller()
	x.recorded, x.reached, x.result = true, Idle, pool.Result{}
	if x.state == Queued {
		x.leaveQueue()
	} else {
		x.finish()
	}
}

func (x *Exchange) finish() {
	x.record(Abandoned)
	x.recordAttempt()
	x.releaseSlot()
	x.state = Idle
	x.actions |= ReleaseLink | Finish
}

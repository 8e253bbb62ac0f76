package exchange

import (
	"slices"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/endpoints"
)

const (
	// maxExcused is how often a request may start over for a race that is nobody's fault,
	// unless it keeps happening.
	maxExcused = 4
	// idleCloseWindow is how soon after a request a close may have crossed it on the wire.
	idleCloseWindow = 250 * time.Millisecond
)

// retryKind says what a retry costs.
type retryKind uint8

const (
	noRetry       retryKind = iota
	freeRetry               // nothing: it is as if there had been no attempt
	excusedRetry            // one of maxExcused
	nextEndpoint            // nothing, but it needs an endpoint that has not been tried
	countedRetry            // one of retries.attempts
	fallbackRetry           // nothing, and it goes to the route's fallback
)

// decideRetry is the one place that decides on a retry, after a failure, a slow dial or a reply's head.
// It takes from the pool's budget if the request may have run. One that never reached
// an application adds no load by being sent again.
func (x *Exchange) decideRetry(e *Event) retryKind {
	cause, attempts := e.Fault.Cause, x.attempts()
	switch {
	case x.caller == gone, x.drain.cancelled, !x.Replay.Whole():
		return noRetry
	case e.Kind == DialSlow:
		return x.decideRace()
	case e.Kind == StandbyConnected, x.state < Sent && x.link.Standby != nil:
		rejoined := x.ticket.Rejoin(x.link.Standby)
		if rejoined {
			return freeRetry
		} else if e.Kind == StandbyConnected {
			return noRetry
		}
	}
	switch {
	case e.Kind == Unserved, e.Kind == NeedsOwnLink, x.metIdleClose(e) && !x.link.Delivered:
		return freeRetry
	case x.lostRace(e) && x.excused < maxExcused:
		return excusedRetry
	// When a Service scales down, many pods stop listening before the news of it
	// arrives, and a refusal takes no time and adds no load.
	case cause == fault.ConnectRefused && attempts > 0 && x.ticket.HasAlternative():
		return nextEndpoint
	// An idle close that a request has met is the pool's doing, and so not for the budget to refuse.
	case x.retries < attempts && x.mayGoBetter(e) && (!x.link.Delivered || x.idempotent && x.metIdleClose(e)):
		return countedRetry
	case x.retries < attempts && x.mayGoBetter(e) && x.idempotent:
		paid := x.route.Backend.Pool.SpendRetry(x.now)
		if paid {
			return countedRetry
		}
		x.traffic.Counts[stats.RetriesDenied]++
	case (cause == fault.NoEndpoints || x.dialFailed(cause)) && x.hasFallback():
		return x.decideFallback()
	}
	return noRetry
}

// dialFailed reports a failure that may come of an endpoint that is out of date.
func (x *Exchange) dialFailed(cause fault.Cause) bool {
	return (x.state == Granted || x.state == Connecting) && (cause.IsOutage() || cause.BlamesEndpoint())
}

// decideFallback leaves the known endpoints only when none of them is left to try or is working.
// kube-proxy could lead to one that is only full, and so past its bound.
func (x *Exchange) decideFallback() retryKind {
	switch {
	case x.ticket.HasSlot() && x.ticket.HasAlternative():
		return nextEndpoint
	case x.endpoints.Reach() == pool.SomeWorking:
		return noRetry
	}
	return fallbackRetry
}

// attempts is how many counted retries a request may have.
func (x *Exchange) attempts() int { return Attempts(x.rule, x.policy) }

// Attempts is how many counted retries a rule, which may be nil, and a policy allow.
// With none, a request that may have run is not sent again for any reason.
func Attempts(rule *endpoints.Rule, policy *endpoints.Policy) int {
	if rule != nil && rule.Retry != nil && rule.Retry.Attempts != nil {
		return *rule.Retry.Attempts
	}
	return policy.Retries.Attempts
}

// callerRetries reports a caller that is a sidecar. Only that knows whether its policy lets a request run again.
func (x *Exchange) callerRetries() bool { return x.Record.Peer.TakesVerdicts }

func (x *Exchange) retriedStatuses() []int {
	if x.rule.Retry != nil {
		return x.rule.Retry.Codes
	}
	return x.policy.Retries.OnStatus
}

// backoff is the wait before a counted retry.
func (x *Exchange) backoff() time.Duration {
	if x.rule.Retry == nil {
		return 0
	}
	return x.rule.Retry.Backoff
}

// mayBackOff reports whether the caller will still be there, as far as can be told. One that has closed its side has probably left.
func (x *Exchange) mayBackOff() bool {
	limit := x.requestTimeout()
	return x.caller != halfClosed && (limit == 0 || x.now+x.backoff() < x.Record.Began+limit)
}

// decideRace starts another dial beside a slow one, if there is anywhere else to go.
func (x *Exchange) decideRace() retryKind {
	switch {
	case x.hasFallback() && x.endpoints.Reach() == pool.AllFailing: // which a request with a short timeout could not find out alone
		return fallbackRetry
	case x.ticket.KeepsAffinity(x.now - x.grantedAt):
	case x.ticket.MayRace():
		return nextEndpoint
	case x.hasFallback() && x.endpoints.Reach() == pool.SomeUntried: // but it has tried all that it may
		return fallbackRetry
	}
	return noRetry
}

func (x *Exchange) hasFallback() bool {
	return x.route.Fallback.Allowed() && x.endpoints != x.route.Fallback.Endpoints
}

// metIdleClose reports a reused link that has ended at once, before any reply. It was
// most likely being closed as idle while the request was on its way.
func (x *Exchange) metIdleClose(e *Event) bool {
	return e.Fault.Cause == fault.ConnectionLost && x.state == Sent && x.ticket.HasSlot() && !x.isStream() &&
		x.ticket.Reused() && !x.answered && x.now-x.sentAt <= idleCloseWindow
}

// lostRace reports a failure that comes of timing or of the proxy's own use of the link.
func (x *Exchange) lostRace(e *Event) bool {
	switch e.Kind {
	case Declined: // as servers do to streams whenever they renew a connection
		return e.Fault.Cause == fault.StreamRefused
	case LinkFailed: // a sidecar's application has spoken before our ClientHello arrived
		return e.Fault == fault.SpokePlaintext && x.ticket.Link().Meshed()
	case StrayReply: // likely the late tail of the last one
		return !x.ticket.Unsafe() && x.attempts() > 0 && !x.callerRetries()
	case ReplyHead:
		return e.Reply.Endless
	default:
		return false
	}
}

// mayGoBetter reports whether another attempt could have another end.
func (x *Exchange) mayGoBetter(e *Event) bool {
	switch {
	case x.backoff() > 0 && !x.mayBackOff():
		return false
	case e.Kind == ReplyHead:
		return x.caller == present && slices.Contains(x.retriedStatuses(), e.Reply.Status)
	case x.state == Starting, x.answered: // the pool has refused it, or the caller has part of a reply
		return false
	// Inbound, retrying is for the caller, unless that has no sidecar and our pool caused the failure.
	case x.route.Backend.Inbound && x.link.Delivered && (x.callerRetries() || !x.metIdleClose(e)):
		return false
	}
	switch e.Fault.Cause {
	case fault.OutOfResources, fault.NoIdentity, fault.Denied, fault.HeadTooLarge:
		return false
	case fault.AttemptTimeout: // which goes on, and so may run even if it has not yet been delivered
		return x.rule.Retry != nil && x.idempotent && x.caller == present && !x.uploading
	case fault.PeerBusy, fault.NoPolicy:
		return x.ticket.HasAlternative()
	case fault.ConnectTimeout: // the kernel's own limit is all that the caller would have had
		return x.policy.Timeouts.Connect > 0 || x.ticket.HasAlternative()
	default:
		return true
	}
}

// countRetry takes what a retry costs.
func (x *Exchange) countRetry(retry retryKind) {
	switch retry {
	case noRetry, freeRetry:
	case excusedRetry:
		x.excused++
	case nextEndpoint:
	case countedRetry:
		x.retries++
	case fallbackRetry:
		x.route.Fallback.Prefer(x.now)
		x.useFallback()
		x.actions |= LogFallback
	}
	if isAttempt := retry == nextEndpoint || retry == countedRetry || retry == excusedRetry && x.link.Delivered; isAttempt && !x.ticket.IsProbe() {
		x.traffic.Counts[stats.Retries]++
	}
}

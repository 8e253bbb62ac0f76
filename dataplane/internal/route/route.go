// Package route says where a request goes and what is done to it on the way. It
// does no I/O.
//
// A [Peer] has dialled a [Destination]. The [Table] gives that its present [Route],
// and [Route.Decide] is asked for every request and tunnel, in every protocol. If the
// route has [Rules], they may send a request along another destination's route.
package route

import (
	"math/rand/v2"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/endpoints"
)

// Route is where an address leads. It does not change, but its endpoints do.
type Route struct {
	Backend   *Backend
	Protocol  endpoints.Protocol
	Endpoints *pool.Set
	Fallback  *Fallback // optional
	// Rules, if set, decide on each HTTP request. When they are replaced, their backends must keep their routes for [BackendLinger].
	Rules *Rules
	// Pinned says that the address is one pod's own. Its callers have chosen that pod, and get
	// its closes and refusals, so that they can choose another.
	Pinned bool
}

// Decision is what is to be done with one request.
type Decision struct {
	// Route is that of the backend that a rule has chosen, or else the destination's own.
	Route *Route
	// Rule is the one that has matched, or nil.
	Rule *endpoints.Rule
	// Tally is where the request is to be counted, if the service that was called has rules.
	Tally *Tally
	// Refusal or Redirect, if set, is what the caller is answered with. Nothing is sent on.
	Refusal  fault.Cause
	Redirect *message.Redirect
	// Idempotent says that the request may be sent twice.
	Idempotent bool
	// Key is as for [pool.Demand].
	Key uint64
	// RequestEdits apply to the request's head, and ReplyEdits to that of the final reply, be it
	// the endpoint's or the proxy's own. With none, the bytes stay as they came. Make them
	// once, as in []message.Edit{message.Add("Via", "weir")}.
	RequestEdits, ReplyEdits []message.Edit
	Mirrors                  []Mirror
}

// Decide runs on the loop for every request, and so should not allocate. A meshed call
// meets it twice: see [Backend.Inbound]. A request that cannot be read never does.
func (r *Route) Decide(peer *Peer, head *message.Head, now time.Duration, rng *rand.Rand) Decision {
	d := Decision{Route: r, Refusal: peer.Refusal, Idempotent: head.Method.Idempotent()}
	if d.Refusal != fault.None || head.Protocol == message.TCP {
		return d
	}
	d.RequestEdits = peer.IdentityEdits // only an inbound caller has any, and its route has no rules
	if peer.Guard != nil {
		var retryAfter time.Duration
		d.Refusal, retryAfter = peer.Guard.Admit(head, now)
		if d.Refusal == fault.RateLimited {
			d.ReplyEdits = message.RetryAfter(head.Protocol, retryAfter)
		}
	}
	if r.Rules != nil && d.Refusal == fault.None {
		d.follow(r.Rules, head, peer.Destination, rng)
	}
	d.Key = hashKey(&d.Route.Backend.Pool.Policy().Balancer, head)
	return d
}

// follow does what the rules say.
func (d *Decision) follow(rules *Rules, head *message.Head, dialled *Destination, rng *rand.Rand) {
	if !rules.apply(head) {
		d.Tally = rules.passed
		return
	}
	m := rules.find(head)
	if m == nil {
		d.Refusal, d.Tally = fault.NoRule, rules.unmatched
		return
	}
	a := m.rule.draw(rng)
	d.Rule, d.RequestEdits, d.ReplyEdits, d.Mirrors, d.Tally = m.rule.Rule, a.requestEdits, a.replyEdits, a.mirrors, a.tally
	// To ask for retries of a method by its name is to say that they do no harm.
	d.Idempotent = d.Idempotent || d.Rule.Retry != nil && m.method.kind == exact
	switch to := a.backend.Route(); {
	case a.redirect != nil:
		var valid bool
		if d.Redirect, valid = a.redirect.answer(head, dialled.Address); !valid {
			d.Refusal = fault.BadRequest
		}
	case to == nil:
		d.Refusal = fault.NoBackend
	default:
		d.Route = to
	}
}

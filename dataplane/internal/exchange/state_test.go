package exchange

import (
	"cmp"
	"math"
	"math/bits"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/test/testpolicy"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll/buffer"
)

// transition is one step: after so long this event comes, and leads to this state and these actions.
type transition struct {
	after   time.Duration
	event   Event
	state   State
	actions Actions
}

const bounded = "pool.maxConnections=10 pool.maxStreams=10"

const finished = ReleaseLink | Finish

var (
	begun     = transition{0, Event{Kind: Begin}, Granted, Attach}
	queued    = transition{0, Event{Kind: Begin}, Queued, 0}
	dialling  = transition{0, Event{Kind: StillDialing}, Connecting, 0}
	sent      = transition{0, Event{Kind: Connected}, Sent, Send}
	answered  = transition{0, head(200), Replying, DeliverReply}
	discarded = transition{time.Second, head(200), Replying, DiscardReply}
	ended     = transition{0, Event{Kind: ReplyEnded, Reusable: true}, Idle, RecordEnd | finished}
	drained   = transition{0, ended.event, Idle, finished}

	refused = Event{Kind: LinkFailed, Fault: fault.Fault{Cause: fault.ConnectRefused}, Blame: true}
	lost    = Event{Kind: LinkFailed, Fault: fault.Fault{Cause: fault.ConnectionLost}, Blame: true}
	left    = Event{Kind: CallerGone}
	timer   = Event{Kind: TimerFired}

	closedItsSide = Event{Kind: CallerHalfClosed}
)

const (
	failed  = RecordFailure | RecordEnd | Refuse
	retried = ReleaseLink | BeginAgain
)

func head(status int) Event {
	return Event{Kind: ReplyHead, Reply: Reply{Status: status}}
}

// scenario's zero value is a GET to one endpoint under the default policy.
type scenario struct {
	name      string
	policy    string // as "field=value field=value"
	endpoints int    // or -1 for none
	post      bool
	kind      pool.Kind
	full      bool // another request has the pool's one slot until Dequeued
	denied    bool
	fallback  bool // the endpoints are meshed, and there is no controller
	retry     *endpoints.RuleRetry
	steps     []transition
	// What the record says in the end.
	status  int
	cause   fault.Cause
	retries int
}

var scenarios = []scenario{
	{name: "a reply", steps: []transition{begun, dialling, sent, answered, ended}, status: 200},
	{
		name: "a reply that ends its link", status: 200,
		steps: []transition{begun, sent, answered, {0, Event{Kind: ReplyEnded}, Idle, RecordEnd | CloseLink | finished}},
	},
	{
		name: "a status that comes last", kind: pool.Stream, status: 503,
		steps: []transition{
			begun, sent, {0, head(0), Replying, DeliverReply}, {0, Event{Kind: ReplyStatus, Reply: Reply{Status: 503}}, Replying, 0}, ended,
		},
	},
	{
		name: "a reply that may never end gives up its slot", status: 200,
		steps: []transition{
			begun, sent, answered, {0, Event{Kind: ReplyUnbounded}, Replying, UnpoolLink}, {time.Hour, Event{Kind: ReplyEnded}, Idle, RecordEnd | CloseLink | finished},
		},
	},
	{
		name: "an early reply keeps its slot only until the request's tail stalls", policy: "timeouts.stall=1s", post: true, status: 200, cause: fault.Stalled,
		steps: []transition{begun, sent, answered, {0, Event{Kind: ReplyWhole}, Replying, RecordEnd}, {time.Second, timer, Idle, RecordFailure | Refuse | CloseLink | finished}},
	},
	{
		name: "an upgrade", status: 101,
		steps: []transition{
			begun, sent, {0, head(101), Replying, DeliverReply}, {0, Event{Kind: Upgraded}, Idle, RecordEnd | UnpoolLink | HijackLink | finished},
		},
	},
	{
		name: "a tunnel", kind: pool.Tunnel,
		steps: []transition{
			begun, dialling, sent, {0, Event{Kind: Established}, Replying, RecordEnd}, {0, Event{Kind: Upgraded}, Idle, UnpoolLink | HijackLink | finished},
		},
	},

	{name: "a denied caller", denied: true, steps: []transition{{0, Event{Kind: Begin}, Idle, failed | finished}}, status: 403, cause: fault.Denied},
	{name: "no endpoints", endpoints: -1, steps: []transition{{0, Event{Kind: Begin}, Idle, failed | finished}}, status: 503, cause: fault.NoEndpoints},
	{name: "a wait in the queue", full: true, steps: []transition{queued, {time.Second, Event{Kind: Dequeued}, Granted, Attach}, sent, answered, ended}, status: 200},
	{
		name: "too long a wait", full: true, status: 503, cause: fault.QueueTimeout,
		steps: []transition{queued, {5*time.Second - 1, timer, Queued, 0}, {1, timer, Idle, failed | finished}},
	},
	{name: "a waiter that leaves", full: true, steps: []transition{queued, {0, left, Idle, RecordEnd | finished}}},
	{
		name: "a waiter that closes its side is never sent", full: true, status: 503, cause: fault.CallerLeft,
		steps: []transition{queued, {0, closedItsSide, Idle, failed | finished}},
	},

	{
		name: "a POST whose dial is refused goes to the next endpoint", endpoints: 2, post: true, status: 200, retries: 1,
		steps: []transition{begun, dialling, {0, refused, Starting, CloseLink | retried}, begun, sent, answered, ended},
	},
	{
		name: "a GET that got no reply is sent again, twice", status: 502, cause: fault.ConnectionLost, retries: 2,
		steps: []transition{
			begun, sent, {0, lost, Starting, CloseLink | retried},
			begun, sent, {0, lost, Starting, CloseLink | retried},
			begun, sent, {0, lost, Idle, failed | CloseLink | finished},
		},
	},
	{
		name: "a POST that may have run is not", post: true, status: 502, cause: fault.ConnectionLost,
		steps: []transition{begun, sent, {0, lost, Idle, failed | CloseLink | finished}},
	},
	{
		name: "a POST that the endpoint declined is", endpoints: 2, post: true, status: 200, retries: 1,
		steps: []transition{
			begun, sent, {0, Event{Kind: Declined, Fault: fault.Fault{Cause: fault.PeerBusy}, Reusable: true}, Starting, retried},
			begun, sent, answered, ended,
		},
	},
	{
		name: "a link that will not serve costs no attempt", policy: "retries.attempts=0", status: 200, retries: 1,
		steps: []transition{begun, {0, Event{Kind: Unserved, Fault: lost.Fault}, Starting, retried}, begun, sent, answered, ended},
	},
	{
		name: "a reply that has begun is not retried", status: 200, cause: fault.ConnectionLost,
		steps: []transition{begun, sent, answered, {0, lost, Idle, failed | CloseLink | finished}},
	},
	{
		name: "a listed status is retried", policy: "retries.onStatus=503", status: 200, retries: 1,
		steps: []transition{begun, sent, {0, head(503), DroppingReply, RetryInstead}, {0, ended.event, Starting, retried}, begun, sent, answered, ended},
	},
	{
		name: "and a rule's after its backoff", retry: &endpoints.RuleRetry{Codes: []int{500}, Backoff: time.Second}, status: 200, retries: 1,
		steps: []transition{
			begun, sent, {0, head(500), DroppingReply, RetryInstead}, {0, ended.event, Delayed, ReleaseLink},
			{time.Second - 1, timer, Delayed, 0}, {1, timer, Starting, BeginAgain}, begun, sent, answered, ended,
		},
	},
	{
		name: "the fallback comes last", policy: "retries.attempts=0", fallback: true, status: 502, cause: fault.ConnectRefused, retries: 1,
		steps: []transition{
			begun, dialling, {0, refused, Starting, LogFallback | CloseLink | retried}, begun, dialling, {0, refused, Idle, failed | CloseLink | finished},
		},
	},
	{
		name: "also after slow dials", endpoints: 2, fallback: true, status: 200, retries: 2,
		steps: []transition{
			begun, dialling, {time.Second, Event{Kind: DialSlow}, Starting, StandBy | retried},
			begun, dialling, {time.Second, Event{Kind: DialSlow}, Starting, LogFallback | StandBy | retried}, begun, sent, answered, ended,
		},
	},
	{
		name: "and not for an endpoint that is busy", policy: "retries.attempts=0", fallback: true, status: 503, cause: fault.PeerBusy,
		steps: []transition{begun, dialling, {0, Event{Kind: LinkFailed, Fault: fault.Fault{Cause: fault.PeerBusy}}, Idle, failed | CloseLink | finished}},
	},

	{
		name: "a caller that leaves during a retry's dial", endpoints: 2, retries: 1,
		steps: []transition{begun, dialling, {0, refused, Starting, CloseLink | retried}, begun, dialling, {0, left, Idle, RecordEnd | finished}},
	},
	{
		name: "a caller that leaves once its retry is sent gets no other", policy: "onDisconnect=Drain", retries: 1,
		steps: []transition{
			begun, sent, {0, lost, Starting, CloseLink | retried}, begun, sent, {0, left, Sent, RecordEnd}, {0, lost, Idle, CloseLink | finished},
		},
	},
	{
		name:  "a caller that leaves while its link is on its way",
		steps: []transition{begun, {0, left, Granted, RecordEnd}, {0, sent.event, Idle, finished}},
	},
	{
		name: "a cancellation keeps the slot until the reply", policy: bounded,
		steps: []transition{begun, sent, {0, left, Sent, RecordEnd | Cancel | RetireLink}, discarded, {0, ended.event, Idle, CloseLink | finished}},
	},
	{
		name: "and for all of timeouts.drain if the endpoint hangs up at once", policy: bounded,
		steps: []transition{
			begun, sent, {0, left, Sent, RecordEnd | Cancel | RetireLink}, {reactionTime, lost, HoldingSlot, CloseLink | ReleaseLink},
			{29 * time.Second, timer, HoldingSlot, 0}, {time.Second, timer, Idle, finished},
		},
	},
	{
		name: "but the record ends when a caller that only closed its side is told", policy: bounded,
		steps: []transition{
			begun, sent, {0, closedItsSide, Sent, Cancel | RetireLink}, {reactionTime, lost, HoldingSlot, RecordEnd | Refuse | CloseLink | ReleaseLink},
			{30 * time.Second, timer, Idle, finished},
		},
	},
	{name: "with no bound a cancellation frees the slot at once", steps: []transition{begun, sent, {0, left, Idle, RecordEnd | CloseLink | finished}}},
	{
		name: "and a caller that only closed its side waits as long as it likes", status: 200,
		steps: []transition{
			begun, sent, {0, closedItsSide, Sent, Cancel | UnpoolLink}, {time.Hour, timer, Sent, 0}, answered, {0, ended.event, Idle, RecordEnd | CloseLink | finished},
		},
	},
	{
		name: "a slow dial is left for another endpoint's, until there is none", endpoints: 2, post: true, status: 200, retries: 1,
		steps: []transition{
			begun, dialling, {time.Second, Event{Kind: DialSlow}, Starting, StandBy | retried},
			begun, dialling, {time.Minute, Event{Kind: DialSlow}, Connecting, 0}, sent, answered, ended,
		},
	},
	{
		name: "a dial that the kernel has given up is not made again", status: 504, cause: fault.ConnectTimeout,
		steps: []transition{
			begun, dialling, {2 * time.Minute, Event{Kind: LinkFailed, Fault: fault.Fault{Cause: fault.ConnectTimeout}}, Idle, failed | CloseLink | finished},
		},
	},
	{
		name: "onDisconnect: Close frees the slot at once", policy: "onDisconnect=Close",
		steps: []transition{begun, sent, {0, left, Idle, RecordEnd | CloseLink | finished}},
	},
	{
		name: "a FIN that frees the slot is no retry", policy: "onDisconnect=Close", status: 200,
		steps: []transition{begun, sent, {0, closedItsSide, Sent, Cancel | UnpoolLink}, answered, {0, ended.event, Idle, RecordEnd | CloseLink | finished}},
	},
	{
		name: "a FIN during a retry's dial follows the request, as it would with no proxy", policy: bounded, endpoints: 2, retries: 1,
		steps: []transition{
			begun, dialling, {0, refused, Starting, CloseLink | retried}, begun, dialling, {time.Second, closedItsSide, Connecting, RecordEnd},
			{0, sent.event, Sent, Send | Cancel | RetireLink}, {time.Second, lost, Idle, Refuse | CloseLink | finished},
		},
	},
	{
		name: "a FIN that the endpoint has not heard of leaves a retry possible", policy: "onDisconnect=Drain", status: 200, retries: 1,
		steps: []transition{begun, sent, {0, closedItsSide, Sent, 0}, {0, lost, Starting, CloseLink | retried}, begun, sent, answered, ended},
	},
	{
		name: "a cancelled stream keeps its slot for all of timeouts.drain", policy: bounded, kind: pool.Stream,
		steps: []transition{begun, sent, {0, left, HoldingSlot, RecordEnd | Cancel | ReleaseLink}, {30 * time.Second, timer, Idle, finished}},
	},
	{
		name: "a caller that only closed its side gets its reply", policy: "onDisconnect=Drain", status: 200,
		steps: []transition{begun, sent, {0, closedItsSide, Sent, 0}, answered, ended},
	},

	{
		name: "a timeout answers the caller and keeps the link", policy: "timeouts.request=1s", status: 504, cause: fault.RequestTimeout,
		steps: []transition{begun, sent, {time.Second, timer, Sent, failed}, discarded, drained},
	},
	{
		name: "a drain has a limit in time", policy: "timeouts.request=1s", status: 504, cause: fault.RequestTimeout,
		steps: []transition{begun, sent, {time.Second, timer, Sent, failed}, {30 * time.Second, timer, Idle, CloseLink | finished}},
	},
	{
		name: "and one in bytes", policy: "timeouts.request=1s", status: 504, cause: fault.RequestTimeout,
		steps: []transition{
			begun, sent, {time.Second, timer, Sent, failed}, discarded,
			{0, Event{Kind: ReplyMoved, Bytes: maxDrainBytes}, Replying, 0}, {0, Event{Kind: ReplyMoved, Bytes: 1}, Idle, CloseLink | finished},
		},
	},
	{
		name: "a stalled reply", policy: "timeouts.stall=1s", status: 200, cause: fault.Stalled,
		steps: []transition{
			begun, sent, answered, {time.Second / 2, Event{Kind: ReplyMoved}, Replying, 0}, {time.Second / 2, timer, Replying, 0},
			{time.Second / 2, timer, Idle, failed | CloseLink | finished},
		},
	},
	{
		name: "a call whose deadline has passed keeps its slot for ten times as long", policy: bounded, kind: pool.Stream, status: 502, cause: fault.StreamReset,
		steps: []transition{
			begun, sent, {time.Second, Event{Kind: DeadlinePassed, Fault: fault.Fault{Cause: fault.StreamReset}}, HoldingSlot, failed | ReleaseLink},
			{10*time.Second - 1, timer, HoldingSlot, 0}, {1, timer, Idle, finished},
		},
	},
	{name: "a panic records nothing", steps: []transition{begun, sent, {0, Event{Kind: Aborted}, Idle, finished}, {0, head(200), Idle, 0}}},
}

func TestTransitions(t *testing.T) {
	for _, s := range scenarios {
		t.Run(s.name, s.run)
	}
}

func TestTransitionsReachEveryState(t *testing.T) {
	reached := make(map[State]bool)
	for _, s := range scenarios {
		for _, step := range s.steps {
			reached[step.state] = true
		}
	}
	for state := range HoldingSlot + 1 {
		if !reached[state] {
			t.Errorf("no scenario reaches %s", state)
		}
	}
}

func (s scenario) run(t *testing.T) {
	x, to := s.prepare(t)
	var other pool.Ticket
	if s.full {
		other.Reset(pool.Demand{Caller: new(pool.Caller)})
		to.Endpoints.Acquire(&other, 0)
	}
	var now time.Duration
	for i, step := range s.steps {
		now += step.after
		// Of what package upstream does, the pool needs to hear only this.
		if link := x.Link(); step.event.Kind == Connected {
			link.SetOwner(idleOwner{})
			link.Connected(now, now)
		}
		if step.event.Kind == Dequeued {
			other.Link().Closed(now)
			other.Release(now)
		}
		if when, ever := x.Deadline(); step.event.Kind == TimerFired && (ever && when <= now) != (step.actions != 0) {
			t.Fatalf("step %d: the deadline is %s (%t) at %s", i, when, ever, now)
		}
		actions := x.Step(&step.event, LinkStatus{Delivered: x.State() >= Sent}, now)
		if x.State() != step.state || actions != step.actions {
			t.Fatalf("step %d: got %s and %s, want %s and %s", i, x.State(), describe(actions), step.state, describe(step.actions))
		}
	}
	if r := x.Record; r.Status != s.status || r.Fault.Cause != s.cause || r.Retries != s.retries {
		t.Errorf("the record has status %d, cause %s and %d retries; want %d, %s and %d", r.Status, r.Fault.Cause, r.Retries, s.status, s.cause, s.retries)
	}
	if other.HasSlot() {
		other.Release(now)
	}
	x.Clear(now)
	if counts := to.Backend.Pool.Counts(0); counts.Slots != 0 || counts.Waiting != 0 || x.Replay.memory.InUse() != 0 {
		t.Errorf("left behind %+v and %d bytes", counts, x.Replay.memory.InUse())
	}
}

func (s scenario) prepare(t *testing.T) (*Exchange, *route.Route) {
	t.Helper()
	if s.full {
		s.policy += " pool.maxConnections=1"
	}
	update := endpoints.Update{Service: &endpoints.Service{Policy: testpolicy.Parse(t, s.policy)}}
	for i := range cmp.Or(s.endpoints, 1) {
		e := endpoints.Endpoint{Address: netip.AddrPortFrom(netip.IPv6Loopback(), uint16(i+1))}
		if s.fallback {
			e.Identity = "spiffe://test/ns/shop/sa/cart"
		}
		update.Added = append(update.Added, e)
	}
	destination := route.Destination{Address: netip.MustParseAddrPort("[::1]:80")}
	var noController atomic.Bool
	noController.Store(s.fallback)
	route.NewTable(1, 0, pool.NewCapacity(nil)).Apply(&destination, &update, &noController, 0)

	peer, request := route.NewPeer(&destination), message.Head{Protocol: message.HTTP1, Method: http1.MethodGet, Bytes: []byte("head")}
	if s.denied {
		peer.Refusal = fault.Denied
	}
	if s.post {
		request.Method = http1.MethodOther
	}
	x, memory := new(Exchange), buffer.NewPool(math.MaxInt32, true)
	x.Init(0, NewReplay(&memory), func() {})
	x.Replay.KeepHead(&request)
	decision := destination.Route().Decide(peer, &request, 0, nil)
	decision.Rule = &endpoints.Rule{Retry: s.retry}
	x.Record.Peer = peer
	x.Prepare(&decision, request.Protocol, pool.Demand{Kind: s.kind, Caller: &peer.Caller, Unsafe: s.post}, false, 0)
	return x, destination.Route()
}

type idleOwner struct{}

func (idleOwner) Evict()          {}
func (idleOwner) Contention() int { return 0 }

func describe(actions Actions) string {
	names := strings.Fields(`LogEjection LogReadmission LogFallback RecordFailure RecordAttempt RecordEnd Send Refuse Cancel StandBy RetireLink
		UnpoolLink HijackLink CloseLink ReleaseLink Attach BeginAgain HandOver Finish DeliverReply DiscardReply RetryInstead`)
	var set []string
	for ; actions != 0; actions &= actions - 1 {
		set = append(set, names[bits.TrailingZeros32(uint32(actions))])
	}
	return "[" + strings.Join(set, " ") + "]"
}

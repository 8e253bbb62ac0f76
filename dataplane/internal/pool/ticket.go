package pool

import (
	"slices"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/health"
	"github.com/weirmesh/weir/dataplane/internal/list"
)

type ticketState uint8

const (
	unused ticketState = iota
	waiting
	working
	draining
	cancelled // draining, and the endpoint knows of the cancellation
)

// Ticket is one request's claim on a slot, over all its attempts. Set Loop and
// Notify, and then [Ticket.Reset] and [Set.Acquire] it.
type Ticket struct {
	Kind Kind
	Loop int
	// Notify says that a waiting ticket has been granted or refused.
	Notify func()

	state   ticketState
	set     *Set
	node    list.Node[Ticket]
	queued  time.Duration
	refusal fault.Cause
	limit   limit // that it was queued for

	host    *host
	link    *Link // nil after [Ticket.HoldSlot]
	idleFor time.Duration
	trial   bool
	// usual is the service's latency, if the endpoint has siblings to be compared with.
	usual    time.Duration
	compared bool
	overdue  bool // the attempt has counted as that
	measured bool

	caller    *Caller // nil for a tunnel, unless its caller is isolated
	serial    uint32  // among its caller's requests, from 1
	unsafe    bool
	probe     bool
	private   bool       // it may use only links that its caller holds
	heldLinks *heldLinks // nil if there are none
	replied   bool
	residue   Residue

	attempts int       // on different endpoints
	tried    [12]*host // the last few
	fresh    bool      // the next attempt wants a new connection
	rejoins  *Link     // the next attempt goes back to this dial
	keyed
}

// Demand is what the pool needs to know of a request.
type Demand struct {
	Kind Kind
	// Caller is the connection that it came on. A tunnel needs none.
	Caller *Caller
	// Unsafe says that it has a body or may change something, and so cannot simply be sent again.
	Unsafe bool
	// Probe says that it is no request, and only makes the link for its caller's first stream.
	// It is refused where a request would wait, since it has then found that there are endpoints.
	Probe bool
	// Key is the hash of what [endpoints.ConsistentHash] balances it by, or zero.
	Key uint64
}

// Reset readies a released ticket for another request.
func (t *Ticket) Reset(d Demand) {
	*t = Ticket{Kind: d.Kind, Loop: t.Loop, Notify: t.Notify, caller: d.Caller, unsafe: d.Unsafe, probe: d.Probe, keyed: keyed{key: d.Key}}
	if c := d.Caller; c != nil && !d.Probe {
		t.serial = c.Requests() + 1
		if t.serial == 0 {
			t.serial = 2
		}
		c.requests.Store(t.serial)
	}
}

// Link is the granted connection, or nil if the ticket was refused.
func (t *Ticket) Link() *Link { return t.link }

// HasSlot reports that the ticket is granted and not yet released. It must not be
// asked of a ticket that may be waiting.
func (t *Ticket) HasSlot() bool { return t.host != nil }

// Unsafe is as [Demand] said.
func (t *Ticket) Unsafe() bool { return t.unsafe }

// WantFresh has further attempts prefer a new connection.
func (t *Ticket) WantFresh() { t.fresh = true }

// Refusal is why the ticket was refused.
func (t *Ticket) Refusal() fault.Cause { return t.refusal }

// Reused reports whether the connection was taken from the idle ones.
func (t *Ticket) Reused() bool { return t.idleFor >= 0 }

func (t *Ticket) avoid() []*host { return t.tried[:min(t.attempts, len(t.tried))] }

// HasAlternative reports whether a granted ticket has a healthy endpoint left
// that it has not tried. It stops saying so after a dozen.
func (t *Ticket) HasAlternative() bool {
	t.host.pool.mu.Lock()
	defer t.host.pool.unlock()
	if t.attempts >= len(t.tried)-1 {
		return false
	}
	tried := t.tried
	tried[t.attempts] = t.host
	return t.set.hasOtherThan(tried[:t.attempts+1])
}

// affinityPatience keeps a session or a key with its endpoint through the loss of one SYN, which is sent again after 1 s.
const affinityPatience = 1500 * time.Millisecond

// KeepsAffinity reports whether a granted ticket is to stay with a dial that has taken so long.
func (t *Ticket) KeepsAffinity(waited time.Duration) bool {
	s := t.set
	s.pool.mu.Lock()
	defer s.pool.unlock()
	return waited < affinityPatience && (t.key != 0 || s.sticky != nil && s.sticky.host == t.host)
}

// MayRace reports whether a granted ticket could start a dial to an untried endpoint at once.
func (t *Ticket) MayRace() bool {
	s := t.set
	s.pool.mu.Lock()
	defer s.pool.unlock()
	if t.attempts >= len(t.tried)-1 {
		return false
	}
	tried := t.tried
	tried[t.attempts] = t.host
	return s.open[t.Kind].HasOtherThan(tried[:t.attempts+1])
}

// Rejoin has the next attempt go back to a dial that an earlier one has left, and
// reports whether there is room for it there.
func (t *Ticket) Rejoin(l *Link) bool {
	l.host.pool.mu.Lock()
	defer l.host.pool.unlock()
	if t.mayRejoin(l) {
		t.rejoins = l
	}
	return t.rejoins != nil
}

func (t *Ticket) mayRejoin(l *Link) bool {
	return l.state == dialing && len(l.host.members) > 0 && (l.users == 0 || l.hasRoom()) && l.host.hasSlotFor(t.Kind)
}

// LeaveQueue is for a waiting ticket. It reports false if that is
// too late, and Notify is on its way.
func (t *Ticket) LeaveQueue(now time.Duration) bool {
	pl := t.set.pool
	pl.mu.Lock()
	defer pl.unlock()
	if t.state != waiting {
		return false
	}
	t.set.leaveQueue(t)
	t.set.dispatch(now) // t may have stood in the way of another kind
	return true
}

// Release frees a granted ticket's slot. If its link is left without users it
// goes idle, so call [Link.Closed] or [Link.Retire] first if it must not.
// Acquiring the ticket again is a retry, which prefers another endpoint.
func (t *Ticket) Release(now time.Duration) {
	h, link := t.host, t.link
	h.pool.mu.Lock()
	defer h.pool.unlock()
	h.applyOutcome(t, now, health.Unknown)
	if link != nil {
		t.leaveLink(now)
	} else if t.Kind != Stream {
		h.slotsWithoutLink--
	}
	if t.state == cancelled {
		h.countCancelled(-1)
	}
	h.countSlot(t.Kind, -1)
	t.endAttempt()
	if link != nil {
		link.idleIfUnused(now)
	} else {
		h.settle(now)
	}
}

// Inherit readies t for the retry of an earlier ticket's request, while that keeps its slot.
func (t *Ticket) Inherit(earlier *Ticket) {
	notify := t.Notify
	earlier.host.pool.mu.Lock()
	*t = *earlier
	earlier.host.pool.unlock()
	t.Notify, t.link, t.trial = notify, nil, false // a trial stays with the attempt that goes on
	t.endAttempt()
}

// endAttempt has the next one avoid this endpoint.
func (t *Ticket) endAttempt() {
	if !slices.Contains(t.avoid(), t.host) {
		t.tried[t.attempts%len(t.tried)] = t.host
		t.attempts++
	}
	t.state, t.host = unused, nil
}

func (t *Ticket) leaveLink(now time.Duration) {
	link, full := t.link, t.host.full(&t.host.pool.Policy().Pool)
	link.change(func() {
		if t.replied && link.state == active {
			t.retireIfStarving()
			t.assignNextUser(full)
			t.awaitClose(now)
		}
		link.users--
		if t.state != working {
			link.abandoned--
		}
	})
	t.link = nil
	t.host.load.Active--
}

// IsProbe is [Demand.Probe].
func (t *Ticket) IsProbe() bool { return t.probe }

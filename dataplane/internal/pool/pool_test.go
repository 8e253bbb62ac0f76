package pool

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/health"
	"github.com/weirmesh/weir/dataplane/test/testpolicy"
	"github.com/weirmesh/weir/endpoints"
)

// fixture plays the loops for one pool, on a clock that the test moves.
type fixture struct {
	*testing.T
	pool     *Pool
	set      *Set
	now      time.Duration
	notified []*Ticket
	evicted  []*Link // and not yet closed
	ranked   int     // calls of Contention
}

type linkOwner struct {
	*fixture
	link *Link
}

func (o linkOwner) Evict() { o.evicted = append(o.evicted, o.link) }

func (o linkOwner) Contention() int {
	o.ranked++
	return 0
}

// newFixture takes settings as "field=value field=value".
func newFixture(t *testing.T, count int, settings string) *fixture {
	t.Helper()
	f := &fixture{T: t, pool: New(testpolicy.Parse(t, settings), 2, rand.New(rand.NewPCG(1, 2)), NewCapacity(nil))}
	f.set = f.pool.NewSet()
	for i := range count {
		f.set.Apply(0, &endpoints.Update{Added: endpointNumbered(i)})
	}
	return f
}

func endpointNumbered(i int) []endpoints.Endpoint {
	return []endpoints.Endpoint{{Address: netip.AddrPortFrom(netip.IPv6Loopback(), uint16(i+1))}}
}

// acquire gives a demand with no caller one of its own.
func (f *fixture) acquire(d Demand) *Ticket {
	if d.Caller == nil && d.Kind != Tunnel {
		d.Caller = new(Caller)
	}
	t := new(Ticket)
	t.Notify = func() { f.notified = append(f.notified, t) }
	t.Reset(d)
	f.set.Acquire(t, f.now)
	return t
}

// connect dials a granted ticket's link, if that is new.
func (f *fixture) connect(t *Ticket) *Link {
	f.Helper()
	link := t.Link()
	if link == nil {
		f.Fatalf("no link, and the refusal is %s", t.Refusal())
	}
	if link.Owner() == nil {
		link.SetOwner(linkOwner{f, link})
		link.Connected(f.now, f.now)
	}
	return link
}

// finish has a granted ticket answered and released, and returns the link that it had.
func (f *fixture) finish(t *Ticket, outcome health.Outcome, residue Residue) *Link {
	f.Helper()
	link := f.connect(t)
	if t.Kind == Exclusive || t.Kind == Pipelined {
		t.Replied(f.now, residue)
	}
	t.Report(f.now, Result{Outcome: outcome, Latency: time.Millisecond})
	t.Release(f.now)
	f.closeEvicted()
	return link
}

func (f *fixture) call(d Demand, residue Residue) *Link {
	f.Helper()
	return f.finish(f.acquire(d), health.Success, residue)
}

func (f *fixture) closeEvicted() {
	for len(f.evicted) > 0 {
		link := f.evicted[0]
		f.evicted = f.evicted[1:]
		link.Closed(f.now)
	}
}

func TestBoundCountsDialsAndTheQueueHasALimit(t *testing.T) {
	f := newFixture(t, 1, "pool.maxConnections=2 pool.maxPending=2")
	var tickets []*Ticket
	for range 5 {
		tickets = append(tickets, f.acquire(Demand{}))
	}
	if c := f.pool.Counts(0); c.Dialing != 2 || c.Waiting != 2 || tickets[4].Refusal() != fault.QueueFull {
		t.Fatalf("%+v, and the fifth is refused with %s", c, tickets[4].Refusal())
	}
	if !f.acquire(Demand{Kind: Tunnel}).HasSlot() {
		t.Error("a tunnel was held up by the bound")
	}
	first, second := f.finish(tickets[0], health.Success, NoResidue), f.finish(tickets[1], health.Success, NoResidue)
	if !slices.Equal(f.notified, tickets[2:4]) || tickets[2].Link() != first || tickets[3].Link() != second {
		t.Error("the waiters did not get the freed links in their order")
	}
}

func TestLinksAreNotRankedForAWaiterWhichAnyLoopMayServe(t *testing.T) {
	f := newFixture(t, 0, "pool.maxConnections=1")
	meshed := endpointNumbered(0)
	meshed[0].Identity = "spiffe://test/ns/shop/sa/cart"
	f.set.Apply(0, &endpoints.Update{Added: meshed})
	busy, waiter := f.acquire(Demand{}), f.acquire(Demand{})
	f.finish(busy, health.Success, NoResidue)
	f.finish(waiter, health.Success, NoResidue)
	forWaiter := f.ranked
	f.acquire(Demand{})
	if forWaiter != 0 || f.ranked != 1 {
		t.Errorf("%d links were ranked for the waiter, and %d in all", forWaiter, f.ranked)
	}
}

func TestWaiterThatLeavesTooLateHasItsSlot(t *testing.T) {
	f := newFixture(t, 1, "pool.maxConnections=1")
	busy, early, late := f.acquire(Demand{}), f.acquire(Demand{}), f.acquire(Demand{})
	inTime := early.LeaveQueue(f.now)
	f.finish(busy, health.Success, NoResidue)
	tooLate := !late.LeaveQueue(f.now)
	if !inTime || early.HasSlot() || !tooLate || !late.HasSlot() || len(f.notified) != 1 {
		t.Errorf("in time: %t, too late: %t, %d notified", inTime, tooLate, len(f.notified))
	}
}

func TestStandingQueueServesTheNewestAndShedsTheOldest(t *testing.T) {
	f := newFixture(t, 1, "pool.maxConnections=1")
	busy, oldest, older, old := f.acquire(Demand{}), f.acquire(Demand{}), f.acquire(Demand{}), f.acquire(Demand{})
	f.now = time.Second
	newest := f.acquire(Demand{})
	f.finish(busy, health.Success, NoResidue)
	if oldest.Refusal() != fault.QueueShed || older.Refusal() != fault.QueueShed || old.HasSlot() || old.Refusal() != fault.None || !newest.HasSlot() {
		t.Errorf("refusals %s, %s and %s; the newest has a slot: %t", oldest.Refusal(), older.Refusal(), old.Refusal(), newest.HasSlot())
	}
}

func TestHeldSlotOutlivesItsLinkAndItsEndpointsRemoval(t *testing.T) {
	f := newFixture(t, 1, "pool.maxConnections=1")
	abandoned := f.acquire(Demand{})
	link := f.connect(abandoned)
	abandoned.Abandon(endpoints.AbandonDrain)
	abandoned.HoldSlot(f.now)
	link.Closed(f.now)
	f.set.Apply(f.now, &endpoints.Update{Removed: endpointNumbered(0)})
	f.set.Apply(f.now, &endpoints.Update{Added: endpointNumbered(0)})
	waiter := f.acquire(Demand{})
	if c := f.pool.Counts(0); waiter.HasSlot() || c.Draining != 1 {
		t.Fatalf("the slot is not held: %+v", c)
	}
	abandoned.Release(f.now)
	if !waiter.HasSlot() {
		t.Error("the waiter did not get the slot")
	}
}

func TestAutoCancelsAFifthOfTheSlots(t *testing.T) {
	f := newFixture(t, 1, "pool.maxConnections=10")
	var told []bool
	for range 3 {
		ticket := f.acquire(Demand{})
		f.connect(ticket)
		told = append(told, ticket.Abandon(endpoints.AbandonAuto))
	}
	if !slices.Equal(told, []bool{true, true, false}) {
		t.Errorf("told: %v", told)
	}
}

func TestWhoGetsAnotherCallersLink(t *testing.T) {
	for _, c := range []struct {
		name, settings string
		first          Demand
		residue        Residue
		isolated       bool
		shared         bool
	}{
		{name: "a clean link", shared: true},
		{name: "after possible residue", residue: PossibleResidue},
		{name: "after likely residue", residue: LikelyResidue},
		{name: "after a first request that is unsafe", first: Demand{Unsafe: true}},
		{name: "an HTTP/2 link", first: Demand{Kind: Stream}},
		{name: "an isolated caller's", isolated: true},
		{name: "Always, after residue", settings: "pool.sharing=Always", residue: LikelyResidue, shared: true},
		{name: "Always, an HTTP/2 link", settings: "pool.sharing=Always", first: Demand{Kind: Stream}, shared: true},
		{name: "Always, an isolated caller's", settings: "pool.sharing=Always", isolated: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := newFixture(t, 1, c.settings)
			c.first.Caller = &Caller{Isolated: c.isolated}
			link := f.call(c.first, c.residue)
			if shared := f.call(Demand{Kind: c.first.Kind}, NoResidue) == link; shared != c.shared {
				t.Errorf("shared: %t", shared)
			}
			c.first.Caller.Close(f.now)
			f.closeEvicted()
			if closed := link.state == gone; closed == c.shared {
				t.Errorf("closed with its first caller: %t", closed)
			}
		})
	}
}

func TestNextRequestFreesALinkForCallersThatKeepTheirConnections(t *testing.T) {
	f := newFixture(t, 1, "")
	first, other := Demand{Caller: new(Caller)}, Demand{Caller: new(Caller)}
	link := f.call(first, PossibleResidue)
	if f.call(first, NoResidue) != link {
		t.Error("the caller did not get its own link again")
	}
	if f.call(other, NoResidue) == link {
		t.Error("a connection's first request got a suspect link")
	}
	if f.call(other, NoResidue) != link {
		t.Error("its second did not")
	}
}

func TestEndpointThatSendsStrayBytesSharesNothing(t *testing.T) {
	f := newFixture(t, 1, "")
	f.call(Demand{}, NoResidue).Strayed(f.now)
	f.closeEvicted()
	if one, other := f.call(Demand{}, NoResidue), f.call(Demand{}, NoResidue); one == other {
		t.Error("two callers had one link")
	}
}

func TestLinkNearAnAgeAtWhichItsEndpointClosesIsPassedOver(t *testing.T) {
	f := newFixture(t, 1, "")
	link := f.call(Demand{}, NoResidue)
	f.now += time.Second
	link.Withdraw(f.now, true)
	link.Closed(f.now)
	link = f.call(Demand{}, NoResidue)
	for _, c := range []struct {
		age    time.Duration
		reused bool
	}{{700 * time.Millisecond, true}, {800 * time.Millisecond, false}} {
		f.now += c.age
		if reused := f.call(Demand{}, NoResidue) == link; reused != c.reused {
			t.Errorf("reused after %s: %t", c.age, reused)
		}
	}
}

func (f *fixture) ejectFirstEndpoint() endpoints.Endpoint {
	f.Helper()
	bad := endpointNumbered(0)[0]
	failures := 0
	for range 30 {
		ticket, outcome := f.acquire(Demand{}), health.Success
		if ticket.Link().Endpoint() == bad {
			failures, outcome = failures+1, health.Failure
		}
		f.finish(ticket, outcome, NoResidue)
	}
	if failures != 5 {
		f.Fatalf("the failing endpoint got %d requests, want 5", failures)
	}
	return bad
}

func TestEjectedEndpointGetsOneTrial(t *testing.T) {
	f := newFixture(t, 2, "balancer.algorithm=RoundRobin")
	bad := f.ejectFirstEndpoint()
	f.now += time.Minute
	trial, next := f.acquire(Demand{}), f.acquire(Demand{})
	if !trial.Trial() || trial.Link().Endpoint() != bad || next.Link().Endpoint() == bad {
		t.Fatalf("the next two went to %v and %v", trial.Link().Endpoint(), next.Link().Endpoint())
	}
	f.finish(trial, health.Success, NoResidue)
	if c := f.pool.Counts(0); c.Endpoints[health.Healthy] != 2 || c.Ejections != 1 {
		t.Errorf("after a good trial: %+v", c)
	}
}

func TestRetryOfATrialThatGoesOnIsNoTrial(t *testing.T) {
	f := newFixture(t, 2, "balancer.algorithm=RoundRobin")
	bad := f.ejectFirstEndpoint()
	f.now += time.Minute
	trial, retry := f.acquire(Demand{}), new(Ticket)
	retry.Inherit(trial)
	f.set.Acquire(retry, f.now)
	if !trial.Trial() || retry.Trial() || retry.Link().Endpoint() == bad {
		t.Errorf("trial: %t, and for its retry at %v: %t", trial.Trial(), retry.Link().Endpoint(), retry.Trial())
	}
}

func TestRetryBudgetIsAShareOfRecentRequestsAndAReserve(t *testing.T) {
	f := newFixture(t, 1, "")
	for range 100 {
		f.call(Demand{}, NoResidue)
	}
	for _, want := range []int{20 + reservePerSecond, reservePerSecond} {
		spent := 0
		for range 100 {
			paid := f.pool.SpendRetry(f.now)
			if paid {
				spent++
			}
		}
		if spent != want {
			t.Errorf("at %s: %d retries, want %d", f.now, spent, want)
		}
		f.now += time.Minute
	}
}

func TestNoOrderOfEventsPassesTheBoundOrLosesASlot(t *testing.T) {
	const bound, count = 3, 3
	for seed := range uint64(200) {
		f, rng := newFixture(t, count, "pool.maxConnections=3 pool.pipelineDepth=2"), rand.New(rand.NewPCG(seed, 0))
		callers := []*Caller{{}, {}, {}, {Isolated: true}}
		var tickets []*Ticket
		end := func(i int) {
			ticket := tickets[i]
			tickets = slices.Delete(tickets, i, i+1)
			switch {
			case !ticket.HasSlot():
				ticket.LeaveQueue(f.now)
			case rng.IntN(4) == 0:
				ticket.Link().Closed(f.now)
				ticket.Release(f.now)
			default:
				f.finish(ticket, []health.Outcome{health.Success, health.Failure}[rng.IntN(2)], Residue(rng.IntN(3)))
			}
		}
		for range 300 {
			f.now += time.Duration(rng.IntN(50)) * time.Millisecond
			switch choice := rng.IntN(10); {
			case choice < 5:
				tickets = append(tickets, f.acquire(Demand{Kind: Kind(rng.IntN(int(Tunnel))), Caller: callers[rng.IntN(len(callers))]}))
			case choice < 9 && len(tickets) > 0:
				end(rng.IntN(len(tickets)))
			case rng.IntN(2) == 0:
				f.set.Apply(f.now, &endpoints.Update{Removed: endpointNumbered(rng.IntN(count))})
			default:
				f.set.Apply(f.now, &endpoints.Update{Added: endpointNumbered(rng.IntN(count))})
			}
			for _, ticket := range tickets {
				if ticket.HasSlot() {
					f.connect(ticket)
				}
			}
			for port := range uint16(count) {
				if c := f.pool.Counts(port + 1); c.Dialing+c.Busy+c.Draining+c.Idle > bound {
					t.Fatalf("seed %d: %+v", seed, c)
				}
			}
		}
		for len(tickets) > 0 {
			end(0)
		}
		f.set.Close(f.now)
		f.closeEvicted()
		if c := f.pool.Counts(0); c != (Counts{Ejections: c.Ejections}) {
			t.Fatalf("seed %d: left behind %+v", seed, c)
		}
	}
}

package pool

import (
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/health"
	"github.com/weirmesh/weir/endpoints"
)

const byUser = "balancer.algorithm=ConsistentHash balancer.hashHeader=user "

// number is as for endpointNumbered.
func number(l *Link) int { return int(l.host.endpoint.Address.Port()) - 1 }

// places has the endpoints of the keys from 1, after a request with each.
func (f *fixture) places(keys int, kind Kind) (numbers []int) {
	f.Helper()
	for key := range keys {
		numbers = append(numbers, number(f.call(Demand{Kind: kind, Key: uint64(key + 1)}, NoResidue)))
	}
	return numbers
}

// choices is a key's order of the first count endpoints, as removing one after another shows it.
func choices(t *testing.T, count int, key uint64) (numbers []int) {
	t.Helper()
	f := newFixture(t, count, byUser)
	for range count {
		n := number(f.call(Demand{Key: key}, NoResidue))
		numbers = append(numbers, n)
		f.set.Apply(0, &endpoints.Update{Removed: endpointNumbered(n)})
	}
	return numbers
}

func TestPoolsAgreeOnAKeyWhateverTheirHistory(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 6))
	for range 20 {
		count := 2 + rng.IntN(12)
		want := newFixture(t, count, byUser).places(100, Exclusive)
		f := newFixture(t, 0, byUser+"balancer.slowStart=1h")
		for _, n := range rng.Perm(count + 3) {
			f.set.Apply(0, &endpoints.Update{Service: &endpoints.Service{Affinity: time.Hour}, Added: endpointNumbered(n)})
			f.connect(f.acquire(Demand{Key: rng.Uint64N(3)})) // which stays at work
		}
		for n := count; n < count+3; n++ {
			f.set.Apply(0, &endpoints.Update{Removed: endpointNumbered(n)})
			f.places(1, Exclusive)
		}
		for _, kind := range []Kind{Exclusive, Pipelined, Stream, Upgrade} {
			if got := f.places(100, kind); !slices.Equal(got, want) {
				t.Fatalf("with %d endpoints and kind %d, got\n%v\nwant\n%v", count, kind, got, want)
			}
		}
	}
}

func TestKeyFollowsAPodsUIDAndAnyOtherEndpointsAddress(t *testing.T) {
	places := func(service *endpoints.Service, endpoint func(n int) (ip, uid string)) []int {
		f := newFixture(t, 0, byUser)
		for n := range 5 {
			ip, uid := endpoint(n)
			f.set.Apply(0, &endpoints.Update{Service: service, Added: []endpoints.Endpoint{{Address: netip.AddrPortFrom(netip.MustParseAddr(ip), uint16(n+1)), UID: uid}}})
		}
		return f.places(100, Exclusive)
	}
	v4 := places(nil, func(n int) (string, string) { return "10.0.0.1", fmt.Sprint("pod", n) })
	v6 := places(nil, func(n int) (string, string) { return "fd00::1", fmt.Sprint("pod", n) })
	if !slices.Equal(v4, v6) {
		t.Errorf("the families of one Service give\n%v\n%v", v4, v6)
	}
	plain := places(nil, func(int) (string, string) { return "10.0.0.1", "" })
	secured := places(&endpoints.Service{TLS: new(tls.Config)}, func(int) (string, string) { return "10.0.0.1", "the digest of a certificate" })
	if !slices.Equal(plain, secured) {
		t.Errorf("TLS moves the keys from\n%v\nto\n%v", plain, secured)
	}
}

func TestKeyGivesWayToTheBoundInItsOwnOrder(t *testing.T) {
	for kind, bound := range map[Kind]string{Exclusive: "pool.maxConnections=1", Stream: "pool.maxStreams=1", Upgrade: "pool.maxTunnels=1"} {
		for key := uint64(1); key <= 10; key++ {
			const count = maxKeyChoices + 3
			f, want := newFixture(t, count, byUser+bound), choices(t, count, key)
			var tickets []*Ticket
			for _, n := range want {
				tickets = append(tickets, f.acquire(Demand{Kind: kind, Key: key}))
				if got := number(f.connect(tickets[len(tickets)-1])); got != n {
					t.Fatalf("%s: request %d of key %d went to %d, want the order %v", bound, len(tickets), key, got, want)
				}
			}
			waiter := f.acquire(Demand{Kind: kind, Key: key})
			if waiter.HasSlot() || !waiter.WaitsForBound() {
				t.Fatalf("%s: a request beyond every bound does not wait for one", bound)
			}
			f.finish(tickets[2], health.Success, NoResidue)
			if got := number(f.connect(waiter)); got != want[2] {
				t.Fatalf("%s: the waiter went to %d, want %d, which had room", bound, got, want[2])
			}
		}
	}
}

func TestKeyIsRetriedInItsOwnOrderAndThenAtItsFirstChoice(t *testing.T) {
	for key := uint64(1); key <= 10; key++ {
		f, want := newFixture(t, 4, byUser), choices(t, 4, key)
		ticket := f.acquire(Demand{Key: key})
		for attempt, n := range slices.Concat(want, want[:1]) {
			if got := number(f.finish(ticket, health.Failure, NoResidue)); got != n {
				t.Fatalf("attempt %d of key %d went to %d, want the order %v", attempt, key, got, want)
			}
			f.set.Acquire(ticket, f.now)
		}
	}
}

func TestKeyStaysThroughAFewLostConnections(t *testing.T) {
	f, want := newFixture(t, 3, byUser), choices(t, 3, 1)
	ticket := f.acquire(Demand{Key: 1})
	for attempt := range maxStays + 1 {
		link := f.connect(ticket)
		if number(link) != want[0] {
			t.Fatalf("attempt %d went to %d, want %d", attempt, number(link), want[0])
		}
		ticket.Report(f.now, Result{Stale: true})
		link.Closed(f.now)
		ticket.Release(f.now)
		f.set.Acquire(ticket, f.now)
	}
	if got := number(f.connect(ticket)); got != want[1] {
		t.Errorf("the last attempt went to %d, want %d", got, want[1])
	}
}

func TestEjectionMovesOnlyItsEndpointsKeysAndTheyComeBack(t *testing.T) {
	f := newFixture(t, 4, byUser)
	before := f.places(200, Exclusive)
	sick := before[0]
	other := slices.IndexFunc(before, func(n int) bool { return n != sick })
	for range f.pool.Policy().Ejection.ConsecutiveFailures {
		f.call(Demand{Key: uint64(other + 1)}, NoResidue)
		f.finish(f.acquire(Demand{Key: 1}), health.Failure, NoResidue)
	}

	without := newFixture(t, 4, byUser)
	without.set.Apply(0, &endpoints.Update{Removed: endpointNumbered(sick)})
	if got, want := f.places(200, Exclusive), without.places(200, Exclusive); !slices.Equal(got, want) {
		t.Fatalf("with %d ejected, got\n%v\nwant\n%v", sick, got, want)
	}

	f.now += time.Minute
	if got := number(f.call(Demand{Key: uint64(other + 1)}, NoResidue)); got != before[other] {
		t.Errorf("another endpoint's key went to %d", got)
	}
	trial, beside := f.acquire(Demand{Key: 1}), f.acquire(Demand{Key: 1})
	if !trial.Trial() || number(trial.Link()) != sick || number(beside.Link()) == sick {
		t.Fatalf("two requests went to %d and %d, want the first alone as the trial of %d", number(trial.Link()), number(beside.Link()), sick)
	}
	f.finish(trial, health.Success, NoResidue)
	if got := f.places(200, Exclusive); !slices.Equal(got, before) {
		t.Errorf("after the trial, got\n%v\nwant\n%v", got, before)
	}
}

func TestKeyWaitsAWhileForItsTurnToShakeHands(t *testing.T) {
	f := newFixture(t, 0, byUser+"pool.maxPending=0")
	for n := range 2 {
		meshed := endpointNumbered(n)
		meshed[0].Identity = "spiffe://test/ns/shop/sa/cart"
		f.set.Apply(0, &endpoints.Update{Added: meshed})
	}
	var burst []*Ticket
	for range maxHandshakes + 2 {
		burst = append(burst, f.acquire(Demand{Key: 1}))
	}
	own, next, last := number(burst[0].Link()), burst[maxHandshakes], burst[maxHandshakes+1]
	if c := f.pool.Counts(0); c.Waiting != 2 || c.Dialing != maxHandshakes {
		t.Fatalf("%+v, want two to wait", c)
	}
	f.connect(burst[0])
	if !next.HasSlot() || number(next.Link()) != own || last.HasSlot() {
		t.Fatal("the end of a handshake did not let one more go to the key's endpoint")
	}
	f.now += affinityPatience
	if !next.KeepsAffinity(affinityPatience-1) || next.KeepsAffinity(affinityPatience) || !next.MayRace() {
		t.Errorf("a slow dial does not give way after just %s", affinityPatience)
	}
	f.call(Demand{}, NoResidue)
	if !last.HasSlot() || number(last.Link()) == own {
		t.Error("the last still waits for an endpoint that does not answer")
	}
}

func TestStreamWithAKeyDoesNotFollowItsCallersProbe(t *testing.T) {
	f := newFixture(t, 5, byUser)
	for key, want := range f.places(20, Exclusive) {
		caller := new(Caller)
		f.call(Demand{Kind: Stream, Caller: caller, Probe: true}, NoResidue)
		if got := number(f.call(Demand{Kind: Stream, Caller: caller, Key: uint64(key + 1)}, NoResidue)); got != want {
			t.Errorf("key %d went to %d, want %d", key+1, got, want)
		}
	}
}

func TestRequestsWithNoKeyAreBalancedAsByDefault(t *testing.T) {
	hashed, usual := newFixture(t, 5, byUser), newFixture(t, 5, "")
	for i := range 200 {
		d := Demand{Kind: []Kind{Exclusive, Stream, Tunnel, Upgrade}[i%4]}
		a, b := hashed.acquire(d), usual.acquire(d)
		if number(a.Link()) != number(b.Link()) {
			t.Fatalf("request %d went to %d, and by default to %d", i, number(a.Link()), number(b.Link()))
		}
		for _, ticket := range []*Ticket{a, b} { // so that latency and load disagree
			ticket.Report(0, Result{Outcome: health.Success, Latency: time.Duration(number(ticket.Link())) * time.Second})
		}
	}
}

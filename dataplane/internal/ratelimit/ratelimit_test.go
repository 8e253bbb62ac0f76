package ratelimit

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirmesh/weir/endpoints"
)

var unmeshed endpoints.Account

func account(i int) endpoints.Account {
	return endpoints.Account{Namespace: "shop", Name: fmt.Sprint(i)}
}

func address(i int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)})
}

// admitted is how many of a thousand requests at one time get through.
func admitted(all *Bucket, each *Table, account endpoints.Account, source netip.Addr, now time.Duration) (n int) {
	for range 1000 {
		if Take(all, each, account, source, now) == 0 {
			n++
		}
	}
	return n
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestBurstIsAdmittedAndThenTheRate(t *testing.T) {
	limit := Limit{Requests: 10, Per: time.Second, Burst: 3}
	for _, c := range []struct {
		all  *Bucket
		each *Table
	}{{all: NewBucket(limit)}, {each: NewTable(limit)}} {
		take := func(now time.Duration) time.Duration { return Take(c.all, c.each, account(1), address(1), now) }
		want(t, "at the start", admitted(c.all, c.each, account(1), address(1), 0), 3)
		want(t, "the wait", take(0), 100*time.Millisecond)
		want(t, "just before its end", take(100*time.Millisecond-1), 1)
		want(t, "at its end", take(100*time.Millisecond), 0)
		want(t, "after a long rest", admitted(c.all, c.each, account(1), address(1), time.Hour), 3)
	}
}

func TestLimitsAtTheirExtremes(t *testing.T) {
	for limit, n := range map[Limit]int{
		{}:                               1000,
		{Requests: 5}:                    1000,
		{Requests: 5, Per: time.Second}:  5,
		{1, time.Hour, math.MaxInt}:      1000,
		{math.MaxInt, time.Second, 7}:    7,
		{1, math.MaxInt64, math.MaxInt}:  1,
		{math.MaxInt, math.MaxInt64, -1}: 1000,
	} {
		want(t, fmt.Sprint(limit), admitted(NewBucket(limit), NewTable(limit), account(1), address(1), time.Hour), n)
	}
}

func TestCallerIsItsAccountOrElseItsAddress(t *testing.T) {
	each := NewTable(Limit{Requests: 2, Per: time.Second})
	want(t, "an account", admitted(nil, each, account(1), address(1), 0), 2)
	want(t, "the same from another pod", admitted(nil, each, account(1), address(2), 0), 0)
	want(t, "another account", admitted(nil, each, account(2), address(1), 0), 2)
	want(t, "an address", admitted(nil, each, unmeshed, address(1), 0), 2)
	want(t, "the same in IPv6's form", admitted(nil, each, unmeshed, netip.AddrFrom16(address(1).As16()), 0), 0)
	want(t, "another address", admitted(nil, each, unmeshed, address(2), 0), 2)
}

func TestRefusalByOneLimitTakesNothingFromTheOther(t *testing.T) {
	all, each := NewBucket(Limit{Requests: 5, Per: time.Second}), NewTable(Limit{Requests: 3, Per: time.Hour})
	want(t, "a greedy caller", admitted(all, each, account(1), address(1), 0), 3)
	want(t, "the next, up to the pod's limit", admitted(all, each, account(2), address(1), 0), 2)
	want(t, "a third", admitted(all, each, account(3), address(1), 0), 0)
	want(t, "the wait of one that both refuse", Take(all, each, account(1), address(1), 0), 20*time.Minute)
	want(t, "the third, once the pod has room", admitted(all, each, account(3), address(1), time.Second), 3)
}

func TestLoopThatIsBehindGetsTheTokensThatAreThere(t *testing.T) {
	limit := Limit{Requests: 1000, Per: time.Second, Burst: 10}
	all, each := NewBucket(limit), NewTable(limit)
	Take(all, each, account(1), address(1), time.Second)
	want(t, "with both", Take(all, each, account(1), address(1), time.Second/2), 0)
	want(t, "with the bucket", admitted(all, nil, account(1), address(1), time.Second/2), 8)
}

func TestFullTableFreesNobodyAndLocksOutNobodyKnown(t *testing.T) {
	each := NewTable(Limit{Requests: 4, Per: 10 * time.Second})
	spent, modest, late := address(0), address(1), address(MaxCallers)
	admitted(nil, each, unmeshed, spent, 0)
	for i := 1; i < MaxCallers; i++ {
		want(t, "a caller for whom there is room", Take(nil, each, unmeshed, address(i), 0), 0)
	}
	want(t, "the first for whom there is none", admitted(nil, each, unmeshed, late, 0), 4)
	want(t, "the second", admitted(nil, each, unmeshed, address(MaxCallers+1), 0), 0)
	want(t, "one that had spent its burst", admitted(nil, each, unmeshed, spent, 0), 0)
	want(t, "a new account", admitted(nil, each, account(1), late, 0), 4)

	want(t, "the shared bucket, refilled", admitted(nil, each, unmeshed, late, Idle-1), 4)
	want(t, "a known caller after a rest", admitted(nil, each, unmeshed, modest, Idle-1), 4)
	want(t, "callers known", len(each.sources.known), MaxCallers)
	want(t, "one that moves from the shared bucket to its own", admitted(nil, each, unmeshed, late, Idle), 0)
	for range MaxCallers {
		Take(nil, each, unmeshed, late, Idle)
	}
	want(t, "callers known once the idle are forgotten", len(each.sources.known), 2)
}

func TestCallerIsKnownUntilItsBucketIsFull(t *testing.T) {
	each := NewTable(Limit{Requests: 2, Per: time.Hour})
	admitted(nil, each, account(1), address(1), 0)
	want(t, "after half the time", admitted(nil, each, account(1), address(1), 30*time.Minute), 1)
}

func TestChangedLimitRefillsNobody(t *testing.T) {
	first := Limit{Requests: 10, Per: time.Second}
	for _, c := range []struct {
		to             Limit
		after          time.Duration
		spent, wantNow int
	}{
		{first, 0, 6, 4},
		{Limit{}, 0, 6, 4},
		{Limit{Requests: 20, Per: time.Second}, 0, 6, 14},
		{Limit{Requests: 10, Per: time.Hour}, 0, 10, 0},
		{Limit{Requests: 10, Per: time.Hour}, 12 * time.Minute, 10, 2},
		{Limit{Requests: 2, Per: time.Second}, 0, 6, 0},
		{Limit{Requests: 2, Per: time.Second}, time.Second, 6, 2},
		{Limit{Requests: 1, Per: math.MaxInt64}, time.Hour, 10, 0},
	} {
		all, each := NewBucket(first), NewTable(first)
		for range c.spent {
			Take(all, each, account(1), address(1), 0)
			Take(nil, each, unmeshed, address(1), 0)
		}
		all.SetLimit(c.to, 0)
		each.SetLimit(c.to, 0)
		want(t, fmt.Sprint("the pod, ", c), admitted(all, nil, account(1), address(1), c.after), c.wantNow)
		want(t, fmt.Sprint("an account, ", c), admitted(nil, each, account(1), address(1), c.after), c.wantNow)
		want(t, fmt.Sprint("an address, ", c), admitted(nil, each, unmeshed, address(1), c.after), c.wantNow)
	}
}

// tokens is a token bucket as it is usually told, in nanoseconds' worth of refill.
type tokens struct {
	limit     Limit
	spent, at time.Duration
}

func (b *tokens) cost() time.Duration { return b.limit.Per / time.Duration(b.limit.Requests) }

func (b *tokens) wait(now time.Duration) time.Duration {
	b.spent, b.at = max(b.spent-(now-b.at), 0), now
	return max(b.spent-b.cost()*time.Duration(b.limit.Burst-1), 0)
}

func TestWaitsAreThoseOfTokenBucketsThatForgetNobody(t *testing.T) {
	for seed := range uint64(100) {
		r := rand.New(rand.NewPCG(seed, 0))
		draw := func() Limit {
			return Limit{Requests: 1 << r.IntN(8), Per: time.Second << r.IntN(9), Burst: 1 + r.IntN(20)}
		}
		pod, callers := tokens{limit: draw()}, make([]tokens, 6)
		limit := draw()
		all, each := NewBucket(pod.limit), NewTable(limit)
		var now time.Duration
		for step := range 2000 {
			if r.IntN(8) == 0 {
				now += time.Duration(r.Int64N(1 << r.IntN(39)))
			}
			i := r.IntN(len(callers))
			caller, name := &callers[i], account(i)
			caller.limit = limit
			if i%2 == 0 {
				name = unmeshed
			}
			wait := max(pod.wait(now), caller.wait(now))
			if wait == 0 {
				pod.spent += pod.cost()
				caller.spent += caller.cost()
			}
			if got := Take(all, each, name, address(i), now); got != wait {
				t.Fatalf("seed %d, step %d: got a wait of %v, want %v", seed, step, got, wait)
			}
		}
	}
}

func TestNoCallerExceedsItsLimitWhileFloodsFillTheTable(t *testing.T) {
	for seed := range uint64(5) {
		r := rand.New(rand.NewPCG(seed, 0))
		limit := Limit{Requests: 1, Per: time.Second << r.IntN(6), Burst: 1 + r.IntN(5)}
		each, watched := NewTable(limit), make([]tokens, 30)
		var now time.Duration
		shared := false
		for step := range 3000 {
			now += time.Duration(r.Int64N(int64(4 * time.Second)))
			if r.IntN(100) == 0 {
				for range 2 * MaxCallers {
					Take(nil, each, unmeshed, address(len(watched)+r.IntN(1<<20)), now)
				}
			}
			i := r.IntN(len(watched))
			caller := &watched[i]
			caller.limit = limit
			for Take(nil, each, unmeshed, address(i), now) == 0 {
				if caller.wait(now) > 0 {
					t.Fatalf("seed %d, step %d: caller %d is over its limit", seed, step, i)
				}
				caller.spent += caller.cost()
			}
			shared = shared || each.sources.known[address(i)] == nil
			if n := len(each.sources.known); n > MaxCallers || n != each.sources.bySeen.Len() {
				t.Fatalf("seed %d, step %d: %d callers are known, and %d listed", seed, step, n, each.sources.bySeen.Len())
			}
		}
		want(t, "a watched caller found no room", shared, true)
	}
}

func TestLoopsTogetherGetExactlyTheLimits(t *testing.T) {
	all := NewBucket(Limit{Requests: 700, Per: time.Hour})
	tables := []*Table{NewTable(Limit{Requests: 100, Per: time.Hour}), NewTable(Limit{Requests: 100, Per: time.Hour})}
	var counts [2][4]atomic.Int64
	var loops sync.WaitGroup
	for loop := range 8 {
		loops.Go(func() {
			for i := range 4000 {
				if i%500 == 0 { // only the rates change, and too little to matter
					all.SetLimit(Limit{Requests: 700, Per: time.Hour << (loop % 2)}, 0)
					tables[0].SetLimit(Limit{Requests: 100, Per: time.Hour << (loop % 2)}, 0)
				}
				if Take(all, tables[loop%2], account(i%4), address(1), time.Duration(i)) == 0 {
					counts[loop%2][i%4].Add(1)
				}
			}
		})
	}
	loops.Wait()
	var sum int64
	for i := range 8 {
		n := counts[i%2][i/2].Load()
		want(t, "a caller is within its limit", n <= 100, true)
		sum += n
	}
	want(t, "admitted in all", sum, 700)
}

func TestRequestsOfKnownCallersAllocateNothing(t *testing.T) {
	limit := Limit{Requests: 50, Per: time.Second}
	all, each, name := NewBucket(limit), NewTable(limit), account(1)
	want(t, "allocations", testing.AllocsPerRun(100, func() {
		Take(all, each, name, address(1), 0)
		Take(all, each, unmeshed, address(1), 0)
	}), 0)
}

func BenchmarkTake(b *testing.B) {
	limit := Limit{Requests: 1e6, Per: time.Second}
	all, each, name := NewBucket(limit), NewTable(limit), account(1)
	for now := time.Duration(0); b.Loop(); now += time.Microsecond {
		Take(all, each, name, address(1), now)
	}
}

package balance

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

// rankingOf names the endpoints as alike as addresses are.
func rankingOf(numbers []int) *Ranking[int] {
	r := new(Ranking[int])
	for _, n := range numbers {
		address := fmt.Sprintf("10.0.%d.%d:80", n/256, n%256)
		r.Add(address, address, n)
	}
	return r
}

func anyEndpoint(int) bool { return true }

func first(r *Ranking[int], key uint64) int {
	n, _, _ := r.Next(key, Rank{}, anyEndpoint)
	return n
}

func order(r *Ranking[int], key uint64) (all []int) {
	for n, at, found := r.Next(key, Rank{}, anyEndpoint); found; n, at, found = r.Next(key, at, anyEndpoint) {
		all = append(all, n)
	}
	return all
}

func TestKeysOrderOfAnySubsetIsItsOrderOfTheWhole(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		n, key := 1+rng.IntN(30), rng.Uint64()
		all, some := rankingOf(rng.Perm(n)), rng.Perm(n)[:1+rng.IntN(n)]
		want := slices.DeleteFunc(order(all, key), func(e int) bool { return !slices.Contains(some, e) })
		if got := order(rankingOf(some), key); len(got) != len(some) || !slices.Equal(got, want) {
			t.Fatalf("key %d orders %v as %v, and within %d endpoints as %v", key, some, got, n, want)
		}
		if got, _, _ := all.Next(key, Rank{}, func(e int) bool { return slices.Contains(some, e) }); got != want[0] {
			t.Fatalf("key %d chooses %d among the eligible %v, want %d", key, got, some, want[0])
		}
	}
}

// wantEven allows each count 4.5 standard deviations.
func wantEven(t *testing.T, what string, counts map[int]int, among, total int) {
	t.Helper()
	p := 1 / float64(among)
	mean := float64(total) * p
	for endpoint, got := range counts {
		if math.Abs(float64(got)-mean) > 4.5*math.Sqrt(mean*(1-p)) {
			t.Errorf("%s: endpoint %d has %d of %d, want about %.0f", what, endpoint, got, total, mean)
		}
	}
	if len(counts) != among {
		t.Errorf("%s: %d endpoints have any, want %d", what, len(counts), among)
	}
}

func TestOneKeyInNMovesWhenAnEndpointComesOrGoes(t *testing.T) {
	const keys = 60_000
	rng := rand.New(rand.NewPCG(3, 4))
	for _, n := range []int{2, 3, 10, 50} {
		numbers := rng.Perm(1000)[:n]
		with, without := rankingOf(numbers), rankingOf(numbers[1:])
		shares, heirs, moved := map[int]int{}, map[int]int{}, 0
		for key := range uint64(keys) { // as alike as keys can be
			before, after := first(with, key), first(without, key)
			shares[before]++
			if before == after {
				continue
			}
			if before != numbers[0] {
				t.Fatalf("key %d moves from %d to %d as %d goes", key, before, after, numbers[0])
			}
			heirs[after]++
			moved++
		}
		t.Logf("with %d endpoints, %.4f of the keys move", n, float64(moved)/keys)
		wantEven(t, "all keys", shares, n, keys)
		wantEven(t, "the keys that move", heirs, n-1, moved)
	}
}

func TestEndpointsOfOneNameAreOrderedByAddress(t *testing.T) {
	var forwards, backwards Ranking[int]
	for i := range 3 {
		forwards.Add("pod", fmt.Sprint(i), i)
		backwards.Add("pod", fmt.Sprint(2-i), 2-i)
	}
	if a, b := order(&forwards, 1), order(&backwards, 1); len(a) != 3 || !slices.Equal(a, b) {
		t.Errorf("got %v and %v", a, b)
	}
}

// A change here would have sidecars of two releases disagree for as long as an upgrade takes.
func TestOrderIsTheSameInEveryRelease(t *testing.T) {
	r := rankingOf([]int{0, 1, 2, 3, 4, 5})
	if got, want := fmt.Sprint(order(r, 1), order(r, 0x85944171f73967e8)), "[1 3 0 4 5 2] [1 3 5 2 0 4]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func BenchmarkRanking(b *testing.B) {
	for _, n := range []int{10, 100, 1000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			r, key := rankingOf(rand.New(rand.NewPCG(1, 2)).Perm(n)), uint64(0)
			for b.Loop() {
				key++
				first(r, key)
			}
		})
	}
}

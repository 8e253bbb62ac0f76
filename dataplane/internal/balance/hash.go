package balance

// Ranking gives each key an order of its own among endpoints, by rendezvous hashing (Thaler and
// Ravishankar, 1998): a key scores each endpoint apart from the others, and prefers the highest. So
// the order in which they were added is of no account, and one that comes or goes changes
// no key's order among the rest. Unlike a ring it needs no table, and spreads a lost endpoint's
// keys evenly. A choice takes time in proportion to the endpoints.
//
// Every sidecar must get the same scores, in every release. The zero value is empty.
type Ranking[T any] struct {
	entries []ranked[T]
}

type ranked[T any] struct {
	seed, tiebreak uint64
	value          T
}

// Rank is an endpoint's place in one key's order. The zero value is before the first.
type Rank struct {
	distance, tiebreak uint64
}

func (r Rank) before(other Rank) bool {
	return r.distance < other.distance || r.distance == other.distance && r.tiebreak < other.tiebreak
}

// Len is the number of endpoints.
func (r *Ranking[T]) Len() int { return len(r.entries) }

// Clear removes them all.
func (r *Ranking[T]) Clear() { r.entries = nil }

// Add takes an endpoint's name, which decides its keys, and an address to tell apart two of one name.
func (r *Ranking[T]) Add(name, address string, value T) {
	// Mixed, names that differ only at their end differ in all bits.
	r.entries = append(r.entries, ranked[T]{seed: mix(Hash(name)), tiebreak: max(mix(Hash(address)), 1), value: value})
}

// Next returns a key's first choice after a rank, among the endpoints that are eligible. That is asked of few of them.
func (r *Ranking[T]) Next(key uint64, after Rank, eligible func(T) bool) (value T, at Rank, found bool) {
	for i := range r.entries {
		e := &r.entries[i]
		rank := Rank{^mix(key ^ e.seed), e.tiebreak}
		if (!found || rank.before(at)) && after.before(rank) && eligible(e.value) {
			value, at, found = e.value, rank, true
		}
	}
	return value, at, found
}

// Hash is FNV-1a, for keys and for endpoints' names. It has no seed, since every sidecar must get the same.
func Hash(text string) uint64 {
	h := uint64(14695981039346656037)
	for i := range len(text) {
		h = (h ^ uint64(text[i])) * 1099511628211
	}
	return h
}

// mix is the finalizer of SplitMix64.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

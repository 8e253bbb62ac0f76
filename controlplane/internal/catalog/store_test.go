package catalog

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/types"
)

func TestStoreFindsWhatAScanWouldInTheOrderOfNames(t *testing.T) {
	type object struct{ keys []int }
	const keys = 4
	random := rand.New(rand.NewPCG(1, 0))
	s := newStore[object]()
	byKey := addIndex(s, func(o *object) []int { return o.keys })
	current := make([]*object, 6) // in the order of their names
	for step := range 1000 {
		i := random.IntN(len(current))
		current[i] = nil
		if random.IntN(4) > 0 {
			current[i] = &object{}
			for range random.IntN(4) {
				current[i].keys = append(current[i].keys, random.IntN(keys))
			}
		}
		s.put(types.NamespacedName{Namespace: fmt.Sprint(i / 3), Name: fmt.Sprint(i % 3)}, current[i])

		for key := range keys {
			want := slices.DeleteFunc(present(current...), func(o *object) bool { return !slices.Contains(o.keys, key) })
			if got := byKey.find(key); !slices.Equal(got, want) {
				t.Fatalf("step %d: the key %d finds %v, want %v", step, key, got, want)
			}
		}
		if got, want := s.in("1"), present(current[3:]...); !slices.Equal(got, want) {
			t.Fatalf("step %d: the namespace has %v, want %v", step, got, want)
		}
	}
}

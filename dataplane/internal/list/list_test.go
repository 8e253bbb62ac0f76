package list

import (
	"math/rand/v2"
	"slices"
	"testing"
)

type item struct{ node Node[item] }

func contents(l *List[item]) (forward, backward []*item) {
	for i := l.Front(); i != nil && len(forward) <= l.Len(); i = i.node.Next() {
		forward = append(forward, i)
	}
	for i := l.Back(); i != nil && len(backward) <= l.Len(); i = i.node.Prev() {
		backward = append(backward, i)
	}
	slices.Reverse(backward)
	return forward, backward
}

func TestListsKeepTheirOrderAsElementsComeAndGo(t *testing.T) {
	var (
		items [8]item
		lists [2]List[item]
		want  [2][]*item
	)
	rng := rand.New(rand.NewPCG(1, 2))
	for step := range 2000 {
		it, to := &items[rng.IntN(len(items))], rng.IntN(len(lists)+1)
		it.node.Remove()
		for i := range want {
			want[i] = slices.DeleteFunc(want[i], func(other *item) bool { return other == it })
		}
		switch {
		case to < len(lists) && step%3 == 0:
			lists[to].PushFront(&it.node, it)
			want[to] = slices.Insert(want[to], 0, it)
		case to < len(lists):
			lists[to].PushBack(&it.node, it)
			want[to] = append(want[to], it)
		case it.node.Next() != nil || it.node.Prev() != nil:
			t.Fatalf("step %d: a removed node has neighbours", step)
		}
		if it.node.Listed() != (to < len(lists)) {
			t.Fatalf("step %d: Listed is %v", step, it.node.Listed())
		}
		for i := range lists {
			forward, backward := contents(&lists[i])
			if !slices.Equal(forward, want[i]) || !slices.Equal(backward, want[i]) || lists[i].Len() != len(want[i]) {
				t.Fatalf("step %d: %v forward and %v backward, of length %d; want %v", step, forward, backward, lists[i].Len(), want[i])
			}
		}
	}
}

func TestJoiningAndLeavingAllocateNothing(t *testing.T) {
	l, it := new(List[item]), new(item)
	if n := testing.AllocsPerRun(10, func() { l.PushBack(&it.node, it); it.node.Remove() }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

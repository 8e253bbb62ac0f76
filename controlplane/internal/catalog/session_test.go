package catalog

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestNewsIsAsOldAsItsOldestChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(Config{})
		c.SetService(named("web"), service("web"))
		s := subscribe(t, c, clusterAddr)
		expect(t, s, "web snapshot")
		for pod := range 3 {
			time.Sleep(time.Second)
			c.SetSlice(named("a"), slice("web", pod))
		}
		if age := time.Since(<-s.News()); age != 2*time.Second {
			t.Errorf("the news is %v old, want 2s", age)
		}
	})
}

func TestEndedSubscriptionsLeaveTheNewsOfTheOthers(t *testing.T) {
	s := New(Config{}).Open(Caller{})
	defer s.Close()
	for id := range uint64(5) {
		if err := s.Subscribe(id, podAddr(int(id))); err != nil {
			t.Fatal(err)
		}
	}
	for _, id := range []uint64{0, 4, 2} {
		s.Unsubscribe(id)
	}
	var got []uint64
	for _, update := range s.Take() {
		got = append(got, update.GetSubscriptionId())
	}
	slices.Sort(got)
	if !slices.Equal(got, []uint64{1, 3}) {
		t.Errorf("there is news of %v, want 1 and 3", got)
	}
}

func TestKeptSnapshotFollowsItsSet(t *testing.T) {
	c := New(Config{})
	c.SetService(named("web"), service("web"))
	for n := range 2 * minKeptSnapshot {
		c.SetSlice(named(fmt.Sprint(n)), slice("web", n))
		if got := len(subscribe(t, c, clusterAddr).Take()[0].GetAdded()); got != n+1 {
			t.Fatalf("a snapshot has %d endpoints, want %d", got, n+1)
		}
	}
}

func TestSubscriptionsAreCountedForEachSidecar(t *testing.T) {
	c := New(Config{})
	a, b := subscribe(t, c, clusterAddr), subscribe(t, c, clusterAddr)
	for i, step := range []func(){func() {}, a.Close, func() { b.Unsubscribe(1) }} {
		step()
		if c.Subscriptions() != 2-i {
			t.Errorf("there are %d, want %d", c.Subscriptions(), 2-i)
		}
	}
}

package catalog

import (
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

func TestSubscriptionsAreCountedForEachSidecar(t *testing.T) {
	c := New(Config{})
	a, b := subscribe(t, c, clusterAddr), subscribe(t, c, clusterAddr)
	for i, step := range []func(){func() {}, a.Close, func() { b.Unsubscribe(1) }} {
		if step(); c.Subscriptions() != 2-i {
			t.Errorf("there are %d, want %d", c.Subscriptions(), 2-i)
		}
	}
}

package route

import (
	"cmp"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/endpoints"
)

// Table turns discovery's updates into routes. It belongs to one goroutine, while
// the routes that it publishes may be read by any.
type Table struct {
	loops    int
	capacity *pool.Capacity
	rng      *rand.Rand
	entries  map[endpoints.ServiceID]*Entry
}

// Entry lives, with its backend's pool and metrics, while some route leads to it.
type Entry struct {
	Backend      Backend
	Destinations []*Destination // that lead to it
	// Origins says where each setting of its policy comes from.
	Origins map[string]string
}

// NewTable makes an empty one for a proxy with so many loops.
func NewTable(loops int, seed uint64, capacity *pool.Capacity) *Table {
	return &Table{loops: loops, capacity: capacity, rng: rand.New(rand.NewPCG(seed, 0)), entries: make(map[endpoints.ServiceID]*Entry)}
}

// Entries yields them in no order.
func (t *Table) Entries(yield func(*Entry) bool) {
	for _, e := range t.entries {
		if !yield(e) {
			return
		}
	}
}

// Policy is that of a service's pool, or nil if no route leads there.
func (t *Table) Policy(id endpoints.ServiceID) *endpoints.Policy {
	if e := t.entries[id]; e != nil {
		return e.Backend.Pool.Policy()
	}
	return nil
}

// NewPool makes a pool that suits the table's loops and seed.
func (t *Table) NewPool(policy endpoints.Policy) *pool.Pool {
	return pool.New(policy, t.loops, rand.New(rand.NewPCG(t.rng.Uint64(), 0)), t.capacity)
}

// NewTraffic makes the counts for a [Backend].
func (t *Table) NewTraffic() []stats.Traffic { return make([]stats.Traffic, t.loops) }

// Apply gives a destination the route that an update describes. If noController is
// given, the route falls back on the address itself while that is true. Apply reports
// whether the destination's open connections must look at it again.
func (t *Table) Apply(d *Destination, u *endpoints.Update, noController *atomic.Bool, now time.Duration) (review bool) {
	if u.Service == nil {
		d.unmeshedPod.Store(u.UnmeshedPod)
		return t.Remove(d, now)
	}
	var r Route
	old := d.Route()
	if old != nil && old.Backend.ID == u.Service.ID {
		r = *old
	} else {
		r = t.newRoute(d, u.Service, noController)
		defer t.release(d, old, now)
	}
	t.entries[u.Service.ID].Origins = u.Service.Origins
	r.Protocol = u.Service.Protocol
	r.Pinned = r.Pinned || slices.ContainsFunc(u.Added, func(e endpoints.Endpoint) bool { return e.Address == d.Address })
	if p := r.Backend.Pool; !reflect.DeepEqual(p.Policy(), &u.Service.Policy) {
		p.SetPolicy(now, u.Service.Policy)
	}
	r.Endpoints.Apply(now, u)
	// Whoever kube-proxy leads to must be who the last known endpoints were.
	if identity, known := r.Endpoints.Identity(); known && r.Fallback != nil {
		if identity != "" {
			r.Fallback.Endpoints.SetFallback(now, cmp.Or(d.Address, u.Service.ClusterAddress), identity)
		}
		review = identity != "" && !d.Meshed() // since its plaintext tunnels must end
		d.meshed.Store(identity != "")
		r.Fallback.meshed.Store(identity != "")
	}
	if old == nil || r != *old {
		d.SetRoute(&r)
	}
	return review
}

func (t *Table) newRoute(d *Destination, to *endpoints.Service, noController *atomic.Bool) Route {
	e := t.entries[to.ID]
	if e == nil {
		e = &Entry{Backend: Backend{ID: to.ID, Pool: t.NewPool(to.Policy), Traffic: t.NewTraffic()}}
		t.entries[to.ID] = e
	}
	e.Destinations = append(e.Destinations, d)
	r := Route{Backend: &e.Backend, Endpoints: e.Backend.Pool.NewSet()}
	if noController != nil && cmp.Or(d.Address, to.ClusterAddress).IsValid() {
		r.Fallback = &Fallback{Endpoints: e.Backend.Pool.NewSet(), noController: noController}
	}
	return r
}

// SetRules replaces the rules of a destination that has a route. routes may be nil, and each of its rules must
// have passed its check. A rule that keeps its name and a backend keeps its counts for that backend.
func (t *Table) SetRules(d *Destination, routes *endpoints.Routes, resolve Resolver) {
	if routes == nil && !d.HasRules() {
		return
	}
	r := *d.Route()
	r.Rules = nil
	if routes != nil {
		r.Backend.tallies.CompareAndSwap(nil, newTallies(t.loops))
		r.Rules = compile(r.Backend.ID, routes, resolve, r.Backend.tallies.Load())
	}
	d.SetRoute(&r)
	t.entries[r.Backend.ID].dropTallies()
}

// dropTallies keeps only those of the rules that are in force at some destination.
func (e *Entry) dropTallies() {
	ts := e.Backend.tallies.Load()
	if ts == nil {
		return
	}
	kept := make(map[*Tally]bool)
	for _, d := range e.Destinations {
		if d.HasRules() {
			d.Route().Rules.addTallies(kept)
		}
	}
	ts.keepOnly(kept)
	if len(kept) == 0 {
		e.Backend.tallies.Store(nil)
	}
}

// Remove takes a destination's route away, and reports as [Table.Apply] does.
func (t *Table) Remove(d *Destination, now time.Duration) (review bool) {
	old := d.Route()
	d.SetRoute(nil)
	d.meshed.Store(false)
	t.release(d, old, now)
	return old != nil
}

func (t *Table) release(d *Destination, r *Route, now time.Duration) {
	if r == nil {
		return
	}
	r.Endpoints.Close(now)
	if r.Fallback != nil {
		r.Fallback.Endpoints.Close(now)
	}
	e := t.entries[r.Backend.ID]
	e.Destinations = slices.DeleteFunc(e.Destinations, func(other *Destination) bool { return other == d })
	if r.Rules != nil {
		e.dropTallies()
	}
	if len(e.Destinations) == 0 {
		delete(t.entries, r.Backend.ID)
	}
}

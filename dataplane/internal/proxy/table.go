package proxy

import (
	"math/rand/v2"
	"reflect"
	"slices"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/endpoints"
)

// service lives, with its pools and its metrics, while some route leads to it.
type service struct {
	exchange.Service
	destinations []*exchange.Destination // that lead to it
	origins      map[string]string
}

// route applies an update to a destination. With mesh set, the route falls back
// on the address itself whenever that allows.
func (p *Proxy) route(d *exchange.Destination, u *endpoints.Update, mesh *exchange.MeshState) {
	now, old := p.first().Loop.Now(), d.Route()
	if u.Service == nil {
		p.unroute(d)
		return
	}
	var r exchange.Route
	if old != nil && old.Service.ID == u.Service.ID {
		r = *old
	} else {
		r = p.newRoute(d, u.Service, mesh)
		defer p.release(d, old)
	}
	p.services[u.Service.ID].origins = u.Service.Origins
	r.Protocol = u.Service.Protocol
	if ledger := r.Service.Pool; !reflect.DeepEqual(ledger.Policy(), &u.Service.Policy) {
		ledger.SetPolicy(now, u.Service.Policy)
	}
	r.Backends.Apply(now, u)
	// Whoever kube-proxy leads to must be who the last known endpoints were.
	if identity, known := r.Backends.Identity(); known && r.Fallback != nil {
		if identity != "" {
			r.Fallback.Backends.StandIn(now, d.Address, identity)
		}
		r.Fallback.Secured.Store(identity != "")
		if was := d.Secured.Swap(identity != ""); !was && identity != "" {
			p.wakeCallers(d) // whose plain tunnels end
		}
	}
	if old == nil || r != *old {
		d.SetRoute(&r)
	}
}

func (p *Proxy) newRoute(d *exchange.Destination, to *endpoints.Service, mesh *exchange.MeshState) exchange.Route {
	s := p.services[to.ID]
	if s == nil {
		s = &service{Service: exchange.Service{
			ID:    to.ID,
			Pool:  p.newLedger(to.Policy),
			Stats: make([]stats.Traffic, len(p.workers)),
		}}
		p.services[to.ID] = s
	}
	s.destinations = append(s.destinations, d)
	r := exchange.Route{Service: &s.Service, Backends: s.Pool.NewSet()}
	if mesh != nil {
		r.Fallback = &exchange.Fallback{Backends: s.Pool.NewSet(), Mesh: mesh}
	}
	return r
}

func (p *Proxy) newLedger(policy endpoints.Policy) *pool.Pool {
	return pool.New(policy, len(p.workers), rand.New(rand.NewPCG(p.rng.Uint64(), 0)))
}

// unroute has the destination's HTTP callers closed as they fall idle.
func (p *Proxy) unroute(d *exchange.Destination) {
	old := d.Route()
	if old == nil {
		return
	}
	d.SetRoute(nil)
	d.Secured.Store(false)
	p.release(d, old)
	p.wakeCallers(d)
}

// wakeCallers has a destination's callers look at its route again.
func (p *Proxy) wakeCallers(d *exchange.Destination) {
	if d.Held() {
		for _, w := range p.workers {
			w.Loop.Post(w.Loop.WakeAll)
		}
	}
}

func (p *Proxy) release(d *exchange.Destination, r *exchange.Route) {
	if r == nil {
		return
	}
	now := p.first().Loop.Now()
	r.Backends.Close(now)
	if r.Fallback != nil {
		r.Fallback.Backends.Close(now)
	}
	s := p.services[r.Service.ID]
	s.destinations = slices.DeleteFunc(s.destinations, func(other *exchange.Destination) bool { return other == d })
	if len(s.destinations) == 0 {
		delete(p.services, s.ID)
	}
}

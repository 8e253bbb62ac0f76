package proxy

import (
	"math/rand/v2"
	"reflect"
	"sync/atomic"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/endpoints"
)

// service lives, with its pools and its metrics, while some route leads to it.
type service struct {
	exchange.Service
	routes int
}

// route applies an update to a destination. With outdated set, the route falls
// back on the address itself whenever that says so.
func (p *Proxy) route(d *exchange.Destination, u *endpoints.Update, outdated *atomic.Bool) {
	now, old := p.first().Loop.Now(), d.Route()
	if u.Service == nil {
		p.unroute(d)
		return
	}
	var r exchange.Route
	if old != nil && old.Service.ID == u.Service.ID {
		r = *old
	} else {
		r = p.newRoute(d, u.Service, outdated)
		defer p.release(old)
	}
	r.Protocol = u.Service.Protocol
	if ledger := r.Service.Pool; !reflect.DeepEqual(ledger.Policy(), &u.Service.Policy) {
		ledger.SetPolicy(now, u.Service.Policy)
	}
	r.Backends.Apply(now, u)
	if old == nil || r != *old {
		d.SetRoute(&r)
	}
}

func (p *Proxy) newRoute(d *exchange.Destination, to *endpoints.Service, outdated *atomic.Bool) exchange.Route {
	s := p.services[to.ID]
	if s == nil {
		rng := rand.New(rand.NewPCG(p.rng.Uint64(), 0))
		s = &service{Service: exchange.Service{
			ID:    to.ID,
			Pool:  pool.NewService(to.Policy, len(p.workers), rng),
			Stats: make([]stats.Service, len(p.workers)),
		}}
		p.services[to.ID] = s
	}
	s.routes++
	r := exchange.Route{Service: &s.Service, Backends: s.Pool.NewBackends()}
	if outdated != nil {
		r.Fallback = &exchange.Fallback{
			Backends: s.Pool.NewFallback(p.first().Loop.Now(), d.Address),
			Outdated: outdated,
		}
	}
	return r
}

// unroute has the destination's HTTP callers closed as they fall idle.
func (p *Proxy) unroute(d *exchange.Destination) {
	old := d.Route()
	if old == nil {
		return
	}
	d.SetRoute(nil)
	p.release(old)
	if d.Held() {
		for _, w := range p.workers {
			w.Loop.Post(w.Loop.WakeAll)
		}
	}
}

func (p *Proxy) release(r *exchange.Route) {
	if r == nil {
		return
	}
	now := p.first().Loop.Now()
	r.Backends.Close(now)
	if r.Fallback != nil {
		r.Fallback.Backends.Close(now)
	}
	s := p.services[r.Service.ID]
	if s.routes--; s.routes == 0 {
		delete(p.services, s.ID)
	}
}

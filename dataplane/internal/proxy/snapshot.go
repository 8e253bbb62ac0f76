package proxy

import (
	"context"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/accept"
	"github.com/weirmesh/weir/dataplane/internal/edge"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/debugapi"
)

// Snapshot is the proxy's figures, summed over its loops.
type Snapshot struct {
	Services []BackendSnapshot
	Callers  []edge.Series
	// Other is the traffic that belongs to no service.
	Other       stats.Traffic
	Connections int // sockets
	Trunks      int // those of them that carry streams between sidecars
	Streams     int
	BufferBytes int // on loan
	Lag         stats.Histogram
}

// BackendSnapshot is one service's figures.
type BackendSnapshot struct {
	ID          endpoints.ServiceID
	Inbound     bool
	Policy      *endpoints.Policy
	Stats       stats.Traffic
	Pool        pool.Counts
	RetryBudget int
	Shares      []ShareSnapshot
}

// ShareSnapshot is the figures of one rule of a service, and one of its backends.
type ShareSnapshot struct {
	ID       debugapi.ShareID
	Requests stats.Requests

	tally *route.Tally
}

// Snapshot asks each loop in turn for its figures. Any goroutine but a loop's may call it.
func (p *Proxy) Snapshot(ctx context.Context) (*Snapshot, error) {
	var services []*route.Backend
	var now time.Duration
	if err := p.Do(ctx, func() { services, now = p.listBackends(), p.dispatcher.First().Loop.Now() }); err != nil {
		return nil, err
	}
	all := p.newSnapshot(services, now)
	all.Callers = p.dispatcher.First().Observer.Edges.Series(now)
	if err := p.each(ctx, func(w *accept.Worker) { all.add(w, services) }); err != nil {
		return nil, err
	}
	return all, nil
}

func (p *Proxy) listBackends() []*route.Backend {
	var services []*route.Backend
	for e := range p.dispatcher.Table.Entries {
		services = append(services, &e.Backend)
	}
	if p.inbound != nil {
		services = append(services, p.inbound.Backends()...)
	}
	return services
}

func (p *Proxy) newSnapshot(services []*route.Backend, now time.Duration) *Snapshot {
	all := &Snapshot{Services: make([]BackendSnapshot, len(services)), Connections: p.group.Conns(), Streams: p.group.Streams()}
	for i, s := range services {
		var port uint16 // several of the application's ports may share a pool
		if s.Inbound {
			port = s.ID.Port
		}
		all.Services[i] = BackendSnapshot{ID: s.ID, Inbound: s.Inbound, Policy: s.Pool.Policy(), Pool: s.Pool.Counts(port), RetryBudget: s.Pool.RetryBudget(now)}
		for _, tally := range s.Tallies() {
			all.Services[i].Shares = append(all.Services[i].Shares, ShareSnapshot{ID: tally.ID, tally: tally})
		}
	}
	return all
}

// add must run on w's loop.
func (all *Snapshot) add(w *accept.Worker, services []*route.Backend) {
	for i, s := range services {
		all.Services[i].Stats.Add(w.Observer.Traffic(s))
		for j := range all.Services[i].Shares {
			share := &all.Services[i].Shares[j]
			share.Requests.Add(share.tally.Counts(w.Loop.Index()))
		}
	}
	all.Lag.Add(&w.Observer.Lag)
	all.Other.Add(&w.Observer.Other)
	all.Trunks += w.Dialer.Trunks.Trunks()
	all.BufferBytes += w.Loop.Buffers().InUse()
}

// BufferMemory is the size of all buffers, whether on loan or kept for reuse.
// Any goroutine but a loop's may call it.
func (p *Proxy) BufferMemory(ctx context.Context) (int, error) {
	total := 0
	if err := p.each(ctx, func(w *accept.Worker) { total += w.Loop.Buffers().InUse() + w.Loop.Buffers().Free() }); err != nil {
		return 0, err
	}
	return total, nil
}

package proxy

import (
	"context"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/edge"
	"github.com/weirmesh/weir/internal/debugapi"
)

// Edges is who has called the pod, and whom it has called. Any goroutine but a loop's may call it.
func (p *Proxy) Edges(ctx context.Context) (*debugapi.Edges, error) {
	first := p.dispatcher.First()
	var now time.Duration
	var wall time.Time
	if err := p.Do(ctx, func() { now, wall = first.Loop.Now(), time.Now() }); err != nil {
		return nil, err
	}
	edges := first.Observer.Edges.Describe(now, wall)
	edges.Self = edge.PartyOf(p.Identity().Self())
	return edges, nil
}

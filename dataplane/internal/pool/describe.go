package pool

import (
	"slices"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/health"
	"github.com/weirmesh/weir/internal/debugapi"
)

// Describe returns the number of waiters, and the endpoints in order of address.
func (s *Set) Describe(now time.Duration) (waiting int, all []debugapi.Endpoint) {
	s.pool.mu.Lock()
	all, waiting = make([]debugapi.Endpoint, 0, len(s.members)), s.waiting
	for _, m := range s.members {
		all = append(all, m.host.describe(now))
	}
	s.pool.mu.Unlock()
	slices.SortFunc(all, func(x, y debugapi.Endpoint) int { return x.Address.Compare(y.Address) })
	return waiting, all
}

func (h *host) describe(now time.Duration) debugapi.Endpoint {
	e := debugapi.Endpoint{
		Address: h.endpoint.Address, UID: h.endpoint.UID, Identity: h.endpoint.Identity,
		Health: h.health.State().String(), FailuresInARow: h.health.Run(),
		Streams: h.streams,
		Latency: h.load.Latency(now).Seconds(), Attempts: h.attempts, Failures: h.failures,
		Measured: h.measurements.describe(now),
	}
	e.Dialing, e.Busy, e.Draining, e.Idle = h.byState()
	if h.lastFailure != fault.None {
		e.LastFailure = h.lastFailure.String()
	} else if h.failures > 0 {
		e.LastFailure = "server_error"
	}
	if h.health.State() == health.Ejected {
		e.TrialIn = max(h.health.Until()-now, 0).Seconds()
	}
	return e
}

// RetryBudget is how many retries could be made now.
func (pl *Pool) RetryBudget(now time.Duration) int {
	pl.mu.Lock()
	defer pl.unlock()
	return pl.budget.left(now, pl.Policy().Retries.BudgetPercent)
}

package observe

import "github.com/weirmesh/weir/dataplane/internal/exchange"

// countRoute counts a request by its rule and backend, under the service that was called.
func (o *Observer) countRoute(r *exchange.Record) {
	if r.Tally != nil {
		r.Tally.Counts(o.loop).Count(r.CountedStatus(), r.Latency)
	}
}

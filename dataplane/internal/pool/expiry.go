package pool

import (
	"math"
	"time"

	"github.com/weirmesh/weir/endpoints"
)

// With no maxIdle, an endpoint keeps fewIdle links for idleTimeout. It keeps more only for
// callers that are still connected, each of which would have had one without a proxy.
const (
	fewIdle     = 8
	surplusIdle = time.Second
)

// Expiry is when to ask again about an idle link, which is to be withdrawn if that is not
// after now. ok is false if it never is, or if it is not idle.
func (l *Link) Expiry(now time.Duration) (when time.Duration, ok bool) {
	h := l.host
	h.pool.mu.Lock()
	defer h.pool.unlock()
	p := &h.pool.Policy().Pool
	when = math.MaxInt64
	if p.IdleTimeout > 0 {
		when = l.since + p.IdleTimeout
	}
	if p.MaxLifetime > 0 {
		when = min(when, l.endOfLife(p))
	}
	switch {
	case !l.used && l.kind != Stream: // a server with one thread may be waiting for its request
		when = min(when, l.since+surplusIdle)
	case p.MaxIdle < endpoints.Unbounded, l.holder != nil: // which closes with its caller
	case now < l.since+surplusIdle:
		when = min(when, l.since+surplusIdle)
	case h.idle() <= fewIdle:
	case l.lastCaller == nil || l.lastCaller.closed.Load():
		when = now
	default:
		when = min(when, now+surplusIdle)
	}
	return when, l.state == idle && when != math.MaxInt64
}

package pool

import "time"

const (
	budgetWindow = 10 // seconds of requests that count as recent
	// reservePerSecond lets a quiet service retry at all. It does not build up
	// beyond one second's worth.
	reservePerSecond = 10
)

// budget keeps retries to a share of recent requests, so that they cannot
// multiply the load on a service that is failing.
type budget struct {
	seconds [budgetWindow]budgetSecond
	// reserveFull is when the reserve will be whole again.
	reserveFull time.Duration
}

type budgetSecond struct {
	second            int64
	requests, retries int
}

func (b *budget) current(now time.Duration) *budgetSecond {
	second := int64(now / time.Second)
	s := &b.seconds[second%budgetWindow]
	if s.second != second {
		*s = budgetSecond{second: second}
	}
	return s
}

func (b *budget) earn(now time.Duration) { b.current(now).requests++ }

// earned is what recent requests have paid for and no retry has used.
func (b *budget) earned(now time.Duration, percent int) int {
	requests, retries := 0, 0
	for _, s := range b.seconds {
		if int64(now/time.Second)-s.second < budgetWindow {
			requests += s.requests
			retries += s.retries
		}
	}
	return max(requests*percent/100-retries, 0)
}

func (b *budget) left(now time.Duration, percent int) int {
	reserve := (time.Second - max(b.reserveFull-now, 0)) * reservePerSecond / time.Second
	return b.earned(now, percent) + int(reserve)
}

func (b *budget) spend(now time.Duration, percent int) bool {
	if b.earned(now, percent) > 0 {
		b.current(now).retries++
		return true
	}
	full := max(b.reserveFull, now) + time.Second/reservePerSecond
	if full-now > time.Second {
		return false
	}
	b.reserveFull = full
	return true
}

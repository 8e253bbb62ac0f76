package controller

import (
	"math/rand/v2"
	"time"
)

const (
	minBackoff = 500 * time.Millisecond
	maxBackoff = 8 * time.Second
)

// backoff spaces out tries at the controller. Each pause is random, so that
// sidecars do not return all at once, up to a ceiling that doubles from
// minBackoff to maxBackoff. The zero value has had no failure.
type backoff struct{ ceiling time.Duration }

func (b *backoff) pause() <-chan time.Time {
	b.ceiling = min(max(2*b.ceiling, minBackoff), maxBackoff)
	return time.After(rand.N(b.ceiling))
}

package http2

import "time"

const (
	// burst is how many frames that carry nothing a peer may send at once.
	burst = 1000
	// frameCost is how long the budget takes to regain one of them.
	frameCost = 10 * time.Millisecond
	// earning allows for the PING with which gRPC follows data, and a reset.
	earning = 2
)

// Budget tells a flood from traffic (§10.5). Frames that move no message spend
// it; time and frames that do move one earn it back. The zero value is full.
type Budget struct {
	full time.Duration // when it will be whole again
}

// ErrFlood is what overspending comes to.
var ErrFlood = &Error{EnhanceYourCalm, "too many frames that carry nothing"}

// Spend pays for frames, and returns [ErrFlood] if they were too many.
func (b *Budget) Spend(now time.Duration, frames int) *Error {
	if b.full = max(b.full, now) + time.Duration(frames)*frameCost; b.full-now > burst*frameCost {
		return ErrFlood
	}
	return nil
}

// Earn counts a frame that moved a message.
func (b *Budget) Earn() { b.full -= earning * frameCost }
